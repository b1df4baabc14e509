//! Signals. While Lua code runs, the first Ctrl-C is an error in it. Any other ends the process.

use std::ffi::c_int;
use std::sync::OnceLock;

use moonwake::Interrupter;

static TARGET: OnceLock<Interrupter> = OnceLock::new();

fn set_action(signal: c_int, handler: libc::sighandler_t) {
    // SAFETY: zero is a valid `sigaction` that blocks nothing. The handler is the default action
    // or `on_interrupt`, which is safe to run at any moment.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler, libc::SA_RESETHAND);
        libc::sigaction(signal, &action, std::ptr::null_mut());
    }
}

extern "C" fn on_interrupt(_: c_int) {
    TARGET.get().inspect(|target| target.interrupt());
}

/// Undoes Rust's ignoring of the signal, so that `moonwake script | head` ends quietly.
pub fn die_on_closed_pipe() {
    set_action(libc::SIGPIPE, libc::SIG_DFL);
}

/// Ends the process without flushing, which could wait for a lock that another thread holds.
pub fn exit_at_once(status: c_int) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

pub fn interrupt_with(interrupter: Interrupter) {
    TARGET.get_or_init(|| interrupter);
}

pub fn interruptibly<T>(run_lua: impl FnOnce() -> T) -> T {
    set_action(libc::SIGINT, on_interrupt as extern "C" fn(c_int) as libc::sighandler_t);
    let result = run_lua();
    set_action(libc::SIGINT, libc::SIG_DFL);
    result
}
