//! The command and the VM as a Unix process: signals, terminals, descriptors, stacks and locales.
//!
//! No test sleeps for a fixed time. One that needs a process to be waiting asks Linux's `/proc`.

#![cfg(target_os = "linux")]

mod support;

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::FromRawFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use moonwake::{Error, Limit, Lua};
use support::{moonwake, text};

const MODES: [&str; 2] = ["--jit=off", "--jit=eager"];

/// A path that no other test uses, with nothing there.
fn fresh_path(name: &str) -> String {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("process-{name}"));
    _ = std::fs::remove_file(&path);
    path.to_str().unwrap().into()
}

/// The command, started by a shell that has first run `setup`.
fn after(setup: &str, arguments: &[&str]) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("{setup}; exec \"$0\" -E \"$@\""), env!("CARGO_BIN_EXE_moonwake")]);
    shell.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    shell
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    text(&output.stdout)
}

#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to pass that {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Waits until the thread with this number sleeps in the kernel.
fn wait_until_blocked(thread: u32) {
    wait_until("it waits", || {
        let status = std::fs::read_to_string(format!("/proc/{thread}/stat")).unwrap();
        status.rsplit_once(") ").unwrap().1.starts_with('S')
    });
}

/// Whether the process has no signal left to handle.
fn has_taken_signals(child: &Child) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    status.contains("ShdPnd:\t0000000000000000")
}

fn loops_compiled(stats: &str) -> u64 {
    let stats: serde_json::Value = serde_json::from_slice(&std::fs::read(stats).unwrap()).unwrap();
    stats["loops"].as_u64().unwrap()
}

/// Presses Ctrl-C once the program has written a line of errors and waits. Then ends its input.
fn interrupt_when_blocked(command: &mut Command) -> Output {
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut line = String::new();
    BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).read_line(&mut line).unwrap();
    assert_eq!(line, "ready\n");
    wait_until_blocked(child.id());
    // SAFETY: it only sends a signal, to a child that has not been waited for.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGINT) };
    wait_until("the signal arrives", || has_taken_signals(&child));
    child.wait_with_output().unwrap()
}

/// Runs `call` in a loop, 300 times on `f` and `path` that are harmless. The last time, they are
/// what `blocking` sets them to, and Ctrl-C comes while the call waits.
fn check_interruption(name: &str, blocking: &str, call: &str) {
    let (fifo, stats) = (fresh_path(&format!("{name}.fifo")), fresh_path(&format!("{name}.json")));
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let program = format!(
        "local fifo, f, path = [[{fifo}]], io.open('/dev/null', 'r+'), '/dev/null'
         local function full(file) file:setvbuf('no') file:write(('x'):rep(1 << 16)) return file end
         kept = setmetatable({{}}, {{ __gc = function() io.stderr:write('finalized\\n') end }})
         local files, paths, notes, reached = {{}}, {{}}, {{}}, 0
         for i = 1, 300 do files[i], paths[i], notes[i] = io.open(path, 'r+'), path, '' end
         {blocking}
         files[301], paths[301], notes[301] = f, path, 'ready\\n'
         local _, message = pcall(function()
           for i = 1, 301 do
             local f, path = files[i], paths[i]
             io.stderr:write(notes[i])
             do {call} end
             reached = i
           end
         end)
         io.stderr:write(reached, ' ', tostring(message), '\\n')"
    );
    for mode in MODES {
        let stats_option = format!("--stats={stats}");
        let output = interrupt_when_blocked(&mut moonwake(&[mode, &stats_option, "-e", &program]));
        let errors = text(&output.stderr);
        assert!(errors.starts_with("300 (command line):1"), "{name} {mode}: {errors}");
        assert!(errors.ends_with(": interrupted!\nfinalized\n"), "{name} {mode}: {errors}");
        assert_eq!(loops_compiled(&stats) > 1, mode == "--jit=eager", "{name}");
    }
}

#[test]
fn ctrl_c_ends_a_read() {
    for (name, call) in [
        ("line", "f:read()"),
        ("all", "f:read('a', 'a')"),
        ("number", "f:read('n')"),
        ("count", "f:read(10)"),
        ("lines", "for _ in f:lines() do end"),
        ("default", "io.input(f) io.read()"),
    ] {
        check_interruption(name, "f = io.stdin", call);
    }
    check_interruption("pipe", "f = io.popen('cat')", "f:read('a')");
}

#[test]
fn ctrl_c_ends_a_write_to_a_full_pipe() {
    let blocking = "f = full(io.open(fifo, 'r+'))";
    check_interruption("write", blocking, "f:write('a', 'b')");
    let buffered = "spare = full(io.open(fifo, 'r+')) f = io.open(fifo, 'w')";
    check_interruption("flush", buffered, "f:write('a') f:flush()");
    check_interruption("close", buffered, "f:write('a') f:close()");
    check_interruption("scope", buffered, "f:write('a') local _ <close> = f");
}

#[test]
fn ctrl_c_ends_the_opening_of_a_fifo() {
    for (name, call) in
        [("open", "io.open(path)"), ("open-lines", "io.lines(path)"), ("input", "io.input(path)")]
    {
        check_interruption(name, "path = fifo", call);
    }
}

#[test]
fn ctrl_c_is_raised_when_the_command_of_a_pipe_has_ended() {
    check_interruption("pclose", "f = io.popen('cat')", "f:close()");
}

#[test]
fn ctrl_c_at_a_question_does_nothing_more_and_finalizes() {
    let precious = fresh_path("precious");
    std::fs::write(&precious, "").unwrap();
    let program = format!(
        "kept = setmetatable({{}}, {{ __gc = function() print('finalized') end }})
         io.stderr:write('ready\\n') if io.read() ~= 'n' then os.remove [[{precious}]] end"
    );
    let output = interrupt_when_blocked(&mut moonwake(&["-e", &program]));
    assert_eq!((output.status.code(), &*text(&output.stdout)), (Some(1), "finalized\n"));
    let expected = "(command line):2: interrupted!\nstack traceback:\n\t[C]: in function 'io.read'";
    assert!(text(&output.stderr).contains(expected), "{output:?}");
    assert!(Path::new(&precious).exists());
}

/// As with C's `system`, so that Ctrl-C in a pager or an editor does not end the program too.
#[test]
fn ctrl_c_during_os_execute_is_for_the_command_alone() {
    let mut command = moonwake(&["-e", "print(os.execute('kill -INT 0; sleep 100'))"]);
    assert_eq!(printed(command.process_group(0)), "nil\tsignal\t2\n");
}

#[test]
fn a_hosts_request_is_raised_as_os_execute_returns() {
    let (fifo, lua) = (fresh_path("execute.fifo"), Lua::new());
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let (interrupter, program) = (lua.interrupter(), format!("os.execute [[cat {fifo}]] on = 1"));
    let requester = std::thread::spawn(move || {
        let _until_the_request_is_made = File::create(fifo).unwrap();
        interrupter.interrupt();
    });
    assert!(lua.load(&program).exec().unwrap_err().to_string().contains("interrupted!"));
    assert_eq!(lua.globals().get::<Option<i64>>("on"), Ok(None));
    requester.join().unwrap();
}

/// The prompt, on a terminal of its own.
struct Terminal {
    child: Child,
    keyboard: File,
}

impl Terminal {
    fn start() -> Terminal {
        let (mut master, mut slave, none) = (0, 0, std::ptr::null());
        // SAFETY: the call fills in two new descriptors, which nothing else owns.
        let (keyboard, input) = unsafe {
            let name = std::ptr::null_mut();
            assert_eq!(libc::openpty(&mut master, &mut slave, name, none, std::ptr::null()), 0);
            for descriptor in [master, slave] {
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            (File::from_raw_fd(master), File::from_raw_fd(slave))
        };
        let mut command = moonwake(&["-e", "_PROMPT = 'go$'", "-i"]);
        command.env("TERM", "xterm").stdout(input.try_clone().unwrap()).stdin(input);
        let mut terminal = Terminal { child: command.spawn().unwrap(), keyboard };
        terminal.expect("go$");
        terminal
    }

    /// Reads the screen up to `wanted`.
    fn expect(&mut self, wanted: &str) {
        let (mut screen, mut byte) = (Vec::new(), [0]);
        while !screen.ends_with(wanted.as_bytes()) {
            let outcome = self.keyboard.read_exact(&mut byte);
            assert!(outcome.is_ok(), "no {wanted:?} in {:?}", text(&screen));
            screen.push(byte[0]);
        }
    }

    fn finish(mut self, keys: &[u8]) -> Output {
        self.keyboard.write_all(keys).unwrap();
        self.child.wait_with_output().unwrap()
    }
}

#[test]
fn lines_pasted_at_the_prompt_all_run() {
    let mut terminal = Terminal::start();
    terminal.keyboard.write_all(b"a = 3\rb = 4\rprint(a * 1111)\r").unwrap();
    terminal.expect("3333");
    terminal.expect("go$");
    assert_eq!(terminal.finish(b"os.exit(a + b)\r").status.code(), Some(7));
}

#[test]
fn the_prompt_goes_on_after_a_byte_that_is_not_utf8() {
    let mut terminal = Terminal::start();
    terminal.keyboard.write_all(b"\xff\r").unwrap();
    terminal.expect("go$");
    let output = terminal.finish(b"os.exit(7)\r");
    assert_eq!(output.status.code(), Some(7));
    assert!(text(&output.stderr).contains("not UTF-8"), "{output:?}");
}

#[test]
fn the_prompt_may_come_from_a_metamethod() {
    let setup = "setmetatable(_G, { __index = function(_, name) return name:lower() end })";
    let mut child = moonwake(&["-e", setup, "-i"]).stdin(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(b"do\nend\n").unwrap();
    let output = text(&child.wait_with_output().unwrap().stdout);
    assert_eq!(output.split_once('\n').unwrap().1, "_prompt_prompt2_prompt\n");
}

#[test]
fn an_ignored_sigpipe_stays_ignored() {
    let program = "io.read() io.stdout:setvbuf('no') local ok, message, code = io.write('x')
        io.stderr:write(tostring(ok), ' ', message, ' ', code)";
    let mut child = after("trap '' PIPE", &["-e", program]).stdin(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*text(&output.stderr)), (Some(0), "nil Broken pipe 32"));
}

#[test]
fn closed_standard_files_stay_closed() {
    let show = "local function show(ok, message, code)
        io.stderr:write(tostring(ok), ' ', message, ' ', code, '\\n') end ";
    let program = format!("{show} io.write('x') show(io.flush()) show(io.read())");
    let stats = format!("--stats={}", fresh_path("closed.json"));
    let output = after("exec <&- >&-", &[&stats, "-e", &program]).output().unwrap();
    assert_eq!(text(&output.stderr), "nil Bad file descriptor 9\n".repeat(2));

    let trace = fresh_path("closed.trace");
    std::fs::write(&trace, "[]\nfinish()").unwrap();
    let output = after("exec >&-", &["--optimize", &trace]).output().unwrap();
    assert!(text(&output.stderr).contains("cannot write the trace: Bad file"), "{output:?}");
}

/// The deepest nesting of each kind that compiles, deep patterns, and deep compiled recursion.
const NEEDS_STACK: &str = "
    for _, kind in ipairs {
      { 'return function() ', 'return 1', ' end', 95 }, { 'local function f() ', '', ' end', 190 },
      { 'x = ', '{', '}', 190 }, { 'if x then ', '', ' end', 190 },
    } do
      local open, middle, close, depth = table.unpack(kind)
      local code = middle == '{' and open .. middle:rep(depth) or open:rep(depth) .. middle
      assert(load(string.dump(assert(load(code .. close:rep(depth))))))()
    end
    assert(('a'):rep(190):find(('a?'):rep(190)))
    local function depth(n) return n == 0 and 0 or 1 + depth(n - 1) end
    return depth(100000)";

#[test]
fn a_small_stack_limit_changes_nothing() {
    let program = format!("print((function() {NEEDS_STACK} end)())");
    for mode in ["--jit=off", "--jit=on", "--jit=eager"] {
        assert_eq!(printed(&mut after("ulimit -s 128", &[mode, "-e", &program])), "100000\n");
    }
}

/// Makes a locale with a decimal comma and its own names of days, and gives its folder.
fn make_locale() -> Option<String> {
    let folder = fresh_path("locales");
    std::fs::create_dir_all(&folder).unwrap();
    let characters: String = (0..128).map(|n| format!("<U{n:04X}> \\x{n:02x}\n")).collect();
    let charmap = format!("<code_set_name> ANSI_X3.4-1968\nCHARMAP\n{characters}END CHARMAP\n");
    let definition =
        "LC_NUMERIC\ndecimal_point \",\"\nthousands_sep \"\"\ngrouping -1\nEND LC_NUMERIC
        LC_TIME\nabday \"So\";\"Mo\";\"Di\";\"Mi\";\"Do\";\"Fr\";\"Sa\"\nEND LC_TIME\n";
    std::fs::write(format!("{folder}/charmap"), charmap).unwrap();
    std::fs::write(format!("{folder}/definition"), definition).unwrap();
    let mut localedef = Command::new("localedef");
    // It complains of all that is left out, and makes the locale nevertheless.
    localedef.args(["-c", "-f", "./charmap", "-i", "./definition", "./comma"]);
    localedef.current_dir(&folder).output().ok().and(Some(folder))
}

#[test]
fn a_hosts_locale_changes_nothing() {
    const NAME: &str = "a_hosts_locale_changes_nothing";
    if std::env::var_os("MOONWAKE_TEST_LOCALE").is_none() {
        let Some(folder) = make_locale() else { return eprintln!("skipped: it needs localedef") };
        let mut again = Command::new(std::env::current_exe().unwrap());
        again.args(["--exact", NAME]).env("LOCPATH", folder).env("MOONWAKE_TEST_LOCALE", "1");
        return assert!(printed(&mut again).contains("1 passed"));
    }
    let in_hosts_locale = || {
        let mut text = [0_u8; 3 + 1];
        // SAFETY: the format takes one double, and no more than the size is written.
        unsafe { libc::snprintf(text.as_mut_ptr().cast(), text.len(), c"%g".as_ptr(), 1.5) };
        text
    };
    for category in [libc::LC_NUMERIC, libc::LC_TIME] {
        // SAFETY: this process runs no other test.
        assert!(!unsafe { libc::setlocale(category, c"comma".as_ptr()) }.is_null());
    }
    let program = "local file = io.tmpfile()
        file:write(1.5e100, ' 2.5 2,5'):seek('set')
        return table.concat({
          ('%q %a %e %g %.0f %#.0f %5.1f'):format(1.5, 1.5, 1.5, 1.5e20, 1.5, 1, 1e22):sub(1, 60),
          load('return ' .. ('%q'):format(1.5))(), 1.5e100, tostring(-2.5e-10), 1.5e20 .. '',
          tonumber('1.5'), tostring(tonumber('1,5')), os.date('!%a', 0), tostring('a' < 'B'),
          file:read('n', 'n', 'n'),
        }, ' ')";
    let expected = "0x1.8p+0 0x1.8p+0 1.500000e+00 1.5e+20 2 1. 1000000000000000 \
        1.5 1.5e+100 -2.5e-10 1.5e+20 1.5 nil Thu false 1.5e+100 2.5 2";
    assert_eq!(Lua::new().load(program).eval::<String>().unwrap(), expected);
    assert_eq!(&in_hosts_locale(), b"1,5\0");
}

/// Runs `action` while a VM on another thread waits in `read`.
fn beside_a_waiting_reader(name: &str, action: impl FnOnce() + Send + 'static) {
    let fifo = fresh_path(name);
    assert!(Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    let (sender, receiver) = std::sync::mpsc::channel();
    let program = format!("file = io.open([[{fifo}]], 'r+')");
    let reader = std::thread::spawn(move || {
        let lua = Lua::new();
        lua.load(&program).exec().unwrap();
        // SAFETY: it has no preconditions.
        sender.send(unsafe { libc::gettid() } as u32).unwrap();
        lua.load("file:read()").eval::<String>().unwrap()
    });
    wait_until_blocked(receiver.recv().unwrap());
    let actor = std::thread::spawn(action);
    wait_until("the other VM is done", || actor.is_finished());
    std::fs::write(fifo, "done\n").unwrap();
    assert_eq!(reader.join().unwrap(), "done");
    actor.join().unwrap();
}

#[test]
fn a_command_sees_this_vms_output_and_waits_for_no_other() {
    beside_a_waiting_reader("popen.fifo", || {
        let path = fresh_path("flushed");
        let program = format!(
            "local file = io.open([[{path}]], 'w'):write('buffered')
             return io.popen([[cat {path}]]):read('a')"
        );
        assert_eq!(Lua::new().load(&program).eval::<String>().unwrap(), "buffered");
    });
}

#[test]
fn reading_respects_the_memory_limit() {
    for call in ["f:read('l')", "f:read('L')", "f:read('a')", "f:read(1 << 30)", "f:lines()()"] {
        let lua = Lua::new();
        lua.set_memory_limit(Some(8 << 20)).unwrap();
        // Whatever is not read is left for `wc` to count.
        let rest = fresh_path("unread");
        let program = format!(
            "f = io.popen([[head -c 100000000 /dev/zero | (trap '' PIPE; cat 2>/dev/null; wc -c >{rest})]])
             {call}"
        );
        assert_eq!(lua.load(&program).exec(), Err(Error::Limit(Limit::Memory)), "{call}");
        drop(lua);
        let unread: usize = std::fs::read_to_string(rest).unwrap().trim().parse().unwrap();
        assert!(unread > 90_000_000, "{call} left {unread}");
    }
    let fits = "print(#io.popen('head -c 3000000 /dev/zero'):read('l'))";
    assert_eq!(printed(&mut moonwake(&["--max-memory=8M", "-e", fits])), "3000000\n");
}

#[test]
fn lines_of_every_length_and_content_read_back() {
    let program = r#"
        for length = 0, 1100 do
          for _, byte in ipairs { "x", "\0" } do
            local file, line = io.tmpfile(), byte:rep(length)
            file:write(line, "\n", line, "\n", line):seek("set")
            local first, second, last = file:read("l", "L", "L")
            assert(first == line and second == line .. "\n" and last == (length > 0 and line or nil))
            assert(file:read() == nil and file:close())
          end
        end"#;
    Lua::new().load(program).exec().unwrap();
}

#[test]
fn unreachable_files_never_use_up_the_descriptors() {
    let closes = "{ __gc = function(self) self.file:close() end }";
    for (opening, count) in [
        ("assert(io.open('/dev/null'))", 3000),
        ("io.lines('/dev/null')", 3000),
        ("io.input('/dev/null')", 3000),
        ("io.output('/dev/null')", 3000),
        ("assert(io.tmpfile())", 300),
        ("assert(io.popen('true'))", 150),
        (&format!("setmetatable({{ file = assert(io.open('/dev/null')) }}, {closes})"), 3000),
        ("setmetatable({ assert(io.open('/dev/null')) }, { __gc = function() end })", 3000),
    ] {
        // The files that are kept for a while grow old, and `loadfile` needs a descriptor too.
        let program = format!(
            "local recent = {{}}
             for i = 1, {count} do recent[i % 8] = {opening} assert(loadfile('/dev/null')) end"
        );
        for mode in MODES {
            let stats = fresh_path("descriptors.json");
            printed(&mut after(
                "ulimit -n 64",
                &[mode, &format!("--stats={stats}"), "-e", &program],
            ));
            assert_eq!(loops_compiled(&stats) > 0, mode == "--jit=eager", "{opening}");
        }
    }
}

#[test]
fn a_real_shortage_of_descriptors_is_reported_and_passes() {
    let program = "local held = {}
        repeat local file = io.open('/dev/null') held[#held + 1] = file until not file
        print(#held > 50, io.open('/dev/null'))
        print(pcall(function() io.lines('/dev/null') end))
        setmetatable({}, { __gc = function() print(io.tmpfile()) end }) collectgarbage()
        held = nil
        print(io.type(io.open('/dev/null')))";
    let expected = "true\tnil\t/dev/null: Too many open files\t24\n\
        false\t(command line):4: cannot open file '/dev/null' (Too many open files)\n\
        nil\tToo many open files\t24\nfile\n";
    for mode in MODES {
        assert_eq!(printed(&mut after("ulimit -n 64", &[mode, "-e", program])), expected);
    }
}

#[test]
fn unreachable_files_do_not_pile_up_under_a_high_limit() {
    let program = "local recent = {}
        for i = 1, 3000 do
          recent[i % 300] = assert(io.open('/dev/null'))
          assert(not io.open('/proc/self/fd/900'))
        end";
    printed(&mut moonwake(&["-e", program]));
}

#[test]
fn a_loop_that_waits_for_a_dropped_pipe_ends() {
    for mode in MODES {
        let (written, done) = (fresh_path("piped"), fresh_path("piped.done"));
        let program = format!(
            "io.popen([[cat >{written}; touch {done}]], 'w'):write('text')
             repeat local _ = {{}} until os.remove [[{done}]]"
        );
        printed(&mut moonwake(&[mode, "--timeout=120", "-e", &program]));
        assert_eq!(std::fs::read(written).unwrap(), b"text");
    }
}

#[test]
fn modes_and_names_end_at_a_zero_byte() {
    let program = r#"print(io.type(io.open("/dev/null\0x", "r\0x")), io.popen("true", "r\0x"):close())
        print(os.setlocale("C\0x"), io.open("missing\0x"))
        print(pcall(io.lines, "missing\0x"))
        print(pcall(os.date, "%Q\0x"))
        print(pcall(string.format, "%\0x", 1))"#;
    let expected = "file\ttrue\texit\t0\nC\tnil\tmissing: No such file or directory\t2\n\
        false\tcannot open file 'missing' (No such file or directory)\n\
        false\tbad argument #1 to 'os.date' (invalid conversion specifier '%Q')\n\
        false\tinvalid conversion '%' to 'format'\n";
    assert_eq!(printed(&mut moonwake(&["-e", program])), expected);
}

#[test]
fn a_host_that_denies_executable_memory_gets_the_interpreter() {
    const PR_SET_MDWE: i32 = 65;
    let program = "local sum = 0 for i = 1, 3000000 do sum = sum + i % 7 end print(sum)";
    for mode in ["--jit=on", "--jit=eager"] {
        let mut command = moonwake(&[mode, "--dump=opt", "-e", program]);
        // SAFETY: between fork and exec it makes one system call, which only restricts the child.
        unsafe {
            command.pre_exec(|| {
                match libc::prctl(PR_SET_MDWE, 1_usize, 0_usize, 0_usize, 0_usize) {
                    0 => Ok(()),
                    _ => Err(std::io::Error::last_os_error()),
                }
            })
        };
        let Ok(output) = command.output() else { return eprintln!("skipped: it needs Linux 6.3") };
        assert_eq!((output.status.code(), &*text(&output.stdout)), (Some(0), "8999997\n"));
        let dump = text(&output.stderr);
        assert!(mode == "--jit=on" || dump.contains("no executable memory"), "{dump}");
    }
}

#[test]
fn ctrl_c_ends_the_loading_of_a_fifo() {
    for (name, call) in [
        ("loadfile", "loadfile(path)"),
        ("dofile", "dofile(path)"),
        ("searchpath", "package.searchpath('x', path)"),
    ] {
        check_interruption(name, "path = fifo", call);
    }
}

#[test]
fn ctrl_c_ends_a_print_to_a_full_pipe() {
    let program =
        "io.write(('x'):rep(1 << 16)):flush() io.stderr:write('ready\\n') print() done = 1";
    let output = interrupt_when_blocked(&mut moonwake(&["-e", program]));
    let expected = "interrupted!\nstack traceback:\n\t[C]: in function 'print'";
    assert!(text(&output.stderr).contains(expected), "{}", text(&output.stderr));
}

#[test]
fn an_ending_vm_flushes_its_own_files_and_waits_for_no_other() {
    beside_a_waiting_reader("close.fifo", || {
        let [closed, exited, other] = ["closed", "exited", "other"].map(|name| {
            let (path, lua) = (fresh_path(name), Lua::new());
            lua.load(&format!("file = io.open([[{path}]], 'w'):write('text')")).exec().unwrap();
            (path, lua)
        });
        closed.1.close().unwrap();
        assert_eq!(exited.1.load("os.exit(3)").exec(), Err(Error::Exit(3)));
        let contents =
            [&closed, &exited, &other].map(|(path, _)| std::fs::read_to_string(path).unwrap());
        assert_eq!(contents, ["text", "text", ""]);
    });
}

#[test]
fn a_thread_with_a_small_stack_can_have_a_vm() {
    let thread = std::thread::Builder::new().stack_size(128 << 10);
    let result = thread.spawn(|| Lua::new().load(NEEDS_STACK).eval::<i64>().unwrap());
    assert_eq!(result.unwrap().join().unwrap(), 100000);
}

#[test]
fn options_end_at_a_zero_byte() {
    let program = r#"warn("@on\0x") warn("a\0x", "b")
        print(collectgarbage("isrunning\0x"), io.tmpfile():seek("end\0x"), load("", "", "b\0t"))
        print(debug.getinfo(1, "l\0x").currentline, pcall(collectgarbage, "x\0y"))
        debug.sethook(error, "\0l")
        local strong = setmetatable({ {} }, { __mode = "\0v" }) collectgarbage() print(#strong)"#;
    let output = moonwake(&["-e", program]).output().unwrap();
    let expected = "true\t0\tnil\tattempt to load a text chunk (mode is 'b')\n\
        3\tfalse\tbad argument #1 to 'collectgarbage' (invalid option 'x')\n1\n";
    assert_eq!((&*text(&output.stdout), &*text(&output.stderr)), (expected, "Lua warning: ab\n"));
}

#[test]
fn a_hook_sees_only_the_calls_of_the_program() {
    let hook = "debug.sethook(function() print(debug.getinfo(2, 'S').what) end, 'c')";
    let output =
        printed(&mut moonwake(&["-e", hook, "-e", "x = 1", "-l", "math", "-e", "type(x)"]));
    assert_eq!(output, "main\nC\nmain\nC\n");
}
