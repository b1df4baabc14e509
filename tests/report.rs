//! `--report`. With `MOONWAKE_BROWSER=1`, `chromium` from the path also works the page.

mod support;

use std::ffi::OsStr;
use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc::channel;
use std::time::Duration;

use serde_json::Value;
use support::{moonwake, text};

const HOSTILE_NAME: &[u8] = b"<img src=x onerror=alert(1)> &\"'.lua";
const PROGRAM: &[u8] = b"local function make(i) return {x = i} end\r
local keep = {last = false} -- </script><img src=x onerror=alert(1)><!-- \xff\xfe\r
for i = 1, 200000 do\r
  local p = make(i)\r
  keep['</script>; \"'] = i\r
  if i < 199000 then keep.last = p end\r
end";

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
    serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap()
}

fn hostile_page(folder: &Path) -> String {
    let name = OsStr::from_bytes(HOSTILE_NAME);
    fs::write(folder.join(name), PROGRAM).unwrap();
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
    let optimized = &unit["traces"]["optimized"];
    assert_eq!(optimized["fates"][0].as_array().unwrap()[..2], ["removed", "virtuals"]);
    assert_eq!(optimized["blocks"][0]["rows"][0][5][1], "v0 = Node{value: i0}");
    assert_eq!(unit["steps"].as_array().unwrap().len(), moonwake_optimizer::Pass::ALL.len());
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
fn the_page_works_in_a_browser() {
    if std::env::var_os("MOONWAKE_BROWSER").is_none_or(|value| value != "1") {
        return;
    }
    let folder = folder("browser");
    let visitor = format!("<script>{}</script></body>", include_str!("report_visitor.js"));
    fs::write(folder.join("visited.html"), hostile_page(&folder).replace("</body>", &visitor))
        .unwrap();
    let mut browser = Command::new("chromium");
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    browser.args(["--disable-background-networking", "--disable-component-update"]);
    browser.args(["--window-size=1280,800", "--enable-logging=stderr"]);
    // SAFETY: this call has no conditions.
    if unsafe { libc::geteuid() } == 0 {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!("--user-data-dir={}", folder.join("profile").display()));
    browser.arg(folder.join("visited.html")).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut browser = browser.spawn().expect("chromium is on the path");
    let (log, (sender, verdicts)) = (browser.stderr.take().unwrap(), channel());
    std::thread::spawn(move || {
        let mut lines = BufReader::new(log).lines().map_while(Result::ok);
        sender.send(lines.find(|line| line.contains(":CONSOLE")))
    });
    let verdict = verdicts.recv_timeout(Duration::from_secs(90));
    browser.kill().and_then(|()| browser.wait()).unwrap();
    assert!(matches!(&verdict, Ok(Some(line)) if line.contains("\"passed\"")), "{verdict:?}");
}
