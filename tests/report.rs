//! `--report`. With `MOONWAKE_BROWSER=1`, `chromium` from the path also works the page, and with
//! `MOONWAKE_FIREFOX=1` so does `firefox`.

mod support;

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::mpsc::channel;
use std::time::Duration;

use base64::Engine;
use serde_json::Value;
use support::{moonwake, text};

const HOSTILE_NAME: &[u8] = b"<img src=x onerror=alert(1)> &\"'.lua";
const PROGRAM: &[u8] = b"local function make(i) return {x = i} end\r
local keep = {last = false} -- </script><img src=x onerror=alert(1)><!-- \xff\xfe\r
local function fill(scale)\r
for i = 1, 200000 do\r
  local p = make(i)\r
  keep['</script>; \"'] = i * scale\r
  if i < 199000 then keep.last = p else keep.late = i end\r
end end\r
fill(0.3) for _ = 1, 99 do end";

fn folder(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("report-{name}"));
    fs::remove_dir_all(&folder).ok();
    fs::create_dir_all(&folder).unwrap();
    folder
}

fn reporting(folder: &Path) -> Command {
    let mut command = moonwake(&["--jit=eager", "--report=report.html"]);
    command.current_dir(folder);
    command
}

fn page(folder: &Path) -> String {
    fs::read_to_string(folder.join("report.html")).unwrap()
}

fn data(page: &str, id: &str) -> Value {
    let rest = page.split_once(&format!("id=\"{id}\">")).unwrap().1;
    let content = rest.split_once("</script>").unwrap().0;
    if id == "run" {
        return serde_json::from_str(content).unwrap();
    }
    let packed = base64::engine::general_purpose::STANDARD.decode(content).unwrap();
    serde_json::from_slice(&miniz_oxide::inflate::decompress_to_vec_zlib(&packed).unwrap()).unwrap()
}

fn hostile_page(folder: &Path) -> String {
    let name = OsStr::from_bytes(HOSTILE_NAME);
    // The empty lines give the source something to scroll.
    fs::write(folder.join(name), [PROGRAM, &[b'\n'; 99]].concat()).unwrap();
    let output = reporting(folder).arg(name).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", text(&output.stderr));
    page(folder)
}

#[test]
fn the_programs_text_stays_text() {
    let page = hostile_page(&folder("text"));
    assert!(!page.contains("<img") && !page.contains("<!--"));
    assert_eq!(page.matches("<script").count(), page.matches("</script").count());
    let file = &data(&page, "run")["files"][0];
    assert_eq!(file["name"], text(HOSTILE_NAME));
    assert_eq!(file["lines"][1], text(PROGRAM).lines().nth(1).unwrap());
}

#[test]
fn it_is_written_however_the_program_ends() {
    let folder = folder("endings");
    for (ending, status) in [("error('no')", 1), ("os.exit(7)", 7), ("os.exit(0, true)", 0)] {
        let code = format!("for i = 1, 99 do end {ending}");
        assert_eq!(
            reporting(&folder).args(["-e", &code]).output().unwrap().status.code(),
            Some(status)
        );
        assert_eq!(data(&page(&folder), "run")["units"][0]["kind"], "loop");
    }
    let code = "for i = 1, math.huge do if i == 99 then print() io.flush() end end";
    let mut child = reporting(&folder).args(["-e", code]).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    // SAFETY: the child has not been waited for, so the number is still its own.
    unsafe { libc::kill(child.id() as i32, libc::SIGINT) };
    assert!(text(&child.wait_with_output().unwrap().stderr).contains("interrupted!"));
    assert_eq!(data(&page(&folder), "run")["units"][0]["kind"], "loop");
}

#[test]
fn a_bad_path_fails_before_the_program_runs() {
    let output = moonwake(&["--report=/no/such/folder.html", "-e", "print(1)"]).output().unwrap();
    assert!(output.stdout.is_empty() && !output.status.success());
    assert!(text(&output.stderr).contains("cannot write the report to /no/such/folder.html"));
}

#[test]
fn a_text_trace_gets_its_passes_and_its_resume_data() {
    let folder = folder("trace");
    let trace = "class Node { value: int }\n[i0]\np1 = new_with_vtable(descr=Node)
        setfield_gc(p1, i0, descr=Node.value)\nguard_true(i0) [p1]\nfinish(i0)";
    fs::write(folder.join("a.trace"), trace).unwrap();
    let output = reporting(&folder).args(["--optimize", "a.trace"]).output().unwrap();
    assert!(text(&output.stdout).contains("guard_true(i0)"));
    let unit = data(&page(&folder), "unit-1");
    let steps = unit["traces"]["steps"].as_array().unwrap();
    let optimized = &steps.last().unwrap()[1];
    assert_eq!(optimized["fates"][0].as_array().unwrap()[..2], ["removed", "virtuals"]);
    assert_eq!(optimized["blocks"][0]["rows"][0][5][1], "v0 = Node{value: i0}");
    assert_eq!(steps.len(), moonwake_optimizer::Pass::ALL.len());
}

#[test]
fn a_huge_source_is_left_out() {
    let folder = folder("huge");
    let code = "load('for i = 1, 99 do end --' .. ('<'):rep(5e6))()";
    assert!(reporting(&folder).args(["-e", code]).output().unwrap().status.success());
    let page = page(&folder);
    assert!(page.len() < 1_000_000);
    assert!(data(&page, "unit-1")["traces"].is_object());
}

#[test]
fn functions_have_the_names_that_their_lines_give_them() {
    let folder = folder("names");
    let code = "local M, sum = {}, 0
        local function plain(n) for i = 1, n do sum = sum + i end end
        function M.dotted(n) for i = 1, n do sum = sum + i end end
        function M:method(n) for i = 1, n do sum = sum + i end end
        M.first, M.x = 1, 2; M.a = function(k) return k end; M.b = function(n) for i = 1, n do end end
        plain(99) M.dotted(99) M:method(99) M.b(99)
        pcall(function() for i = 1, 99 do end end)";
    assert!(reporting(&folder).args(["-e", code]).output().unwrap().status.success());
    let mut units = data(&page(&folder), "run")["units"].as_array().unwrap().clone();
    units.sort_by_key(|unit| unit["id"].as_u64());
    let names: Vec<_> = units.iter().map(|unit| unit["name"].as_str().unwrap_or("")).collect();
    assert_eq!(names, ["plain", "M.dotted", "M:method", "M.b", ""]);
}

#[test]
fn each_of_many_units_has_its_traces_and_its_code() {
    let folder = folder("many");
    let body = "t[1] = t[2] + i t[2] = t[1] ~ i ".repeat(5);
    let code = format!("t = {{1, 2}} {}", format!("for i = 1, 30 do {body} end\n").repeat(100));
    assert!(reporting(&folder).args(["-e", &code]).output().unwrap().status.success());
    let page = page(&folder);
    let units = data(&page, "run")["units"].as_array().unwrap().clone();
    assert!(units.len() >= 100 && page.len() < 4_000_000, "{}, {}", units.len(), page.len());
    for unit in units.iter().filter(|unit| unit["balance"].is_string()) {
        let code = &data(&page, &format!("unit-{}", unit["id"]))["traces"]["code"];
        assert!(code.as_array().unwrap().iter().any(|line| line[1].is_number()), "{code}");
    }
}

/// Has the browser that `start` sets up run `visitor` in the page, if `variable` asks for that.
fn visit(variable: &str, name: &str, visitor: &str, start: impl Fn(&Path) -> Command) {
    static ONE_BROWSER: Mutex<()> = Mutex::new(());
    if std::env::var_os(variable).is_none_or(|value| value != "1") {
        return;
    }
    let _turn = ONE_BROWSER.lock();
    let folder = folder(name);
    let script = format!("<script>{}{visitor}</script></body>", include_str!("report/helpers.js"));
    fs::write(folder.join("visited.html"), hostile_page(&folder).replace("</body>", &script))
        .unwrap();
    fs::create_dir(folder.join("profile")).unwrap();
    let (log, output) = std::io::pipe().unwrap();
    let mut browser = start(&folder.join("profile"));
    browser.arg(folder.join("visited.html")).stdout(output.try_clone().unwrap()).stderr(output);
    let mut browser = browser.spawn().expect("the browser is on the path");
    let (sender, verdicts) = channel();
    std::thread::spawn(move || {
        let mut lines = BufReader::new(log).lines().map_while(Result::ok);
        sender.send(lines.find(|line| line.contains("verdict: ") || line.contains("Uncaught")))
    });
    let verdict = verdicts.recv_timeout(Duration::from_secs(120));
    browser.kill().and_then(|()| browser.wait()).unwrap();
    assert!(matches!(&verdict, Ok(Some(line)) if line.contains("verdict: passed")), "{verdict:?}");
}

fn chromium(profile: &Path, size: &str) -> Command {
    let mut browser = Command::new("chromium");
    browser.args(["--headless", "--disable-gpu", "--no-first-run", "--enable-logging=stderr"]);
    browser.args(["--disable-background-networking", "--disable-component-update"]);
    browser.args(["--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]);
    // SAFETY: this call has no conditions.
    if unsafe { libc::geteuid() } == 0 {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!("--user-data-dir={}", profile.display()));
    browser.arg(format!("--window-size={size}"));
    browser
}

#[test]
fn the_page_works_in_a_wide_window() {
    let visitor = include_str!("report/wide.js");
    visit("MOONWAKE_BROWSER", "wide", visitor, |profile| chromium(profile, "1280,800"));
}

#[test]
fn the_page_works_in_a_narrow_window() {
    let visitor = include_str!("report/narrow.js");
    visit("MOONWAKE_BROWSER", "narrow", visitor, |profile| chromium(profile, "500,800"));
}

#[test]
fn the_page_works_in_firefox() {
    visit("MOONWAKE_FIREFOX", "firefox", include_str!("report/short.js"), |profile| {
        let settings = [
            ("devtools.console.stdout.content", true),
            ("network.dns.disabled", true),
            ("network.manage-offline-status", false),
            ("network.captive-portal-service.enabled", false),
            ("network.connectivity-service.enabled", false),
        ];
        let lines = settings.map(|(name, value)| format!("user_pref(\"{name}\", {value});\n"));
        fs::write(profile.join("user.js"), lines.concat()).unwrap();
        let mut browser = Command::new("firefox");
        browser.args(["--headless", "--offline", "--no-remote", "--profile"]).arg(profile);
        browser.env("HOME", profile);
        browser
    });
}
