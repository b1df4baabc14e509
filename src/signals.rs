//! Signals. While Lua code runs, the first Ctrl-C is an error in it. Any other ends the process.

use std::ffi::c_int;
use std::sync::OnceLock;

use moonwake::{Error, Interrupter, Lua, Result};
use moonwake_vm::command::take_interrupt;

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

/// Ends the process without flushing, which could wait for a lock that another thread holds.
pub fn exit_at_once(status: c_int) -> ! {
    // SAFETY: it has no preconditions.
    unsafe { libc::_exit(status) }
}

pub fn interrupt_with(interrupter: Interrupter) {
    TARGET.get_or_init(|| interrupter);
}

/// Runs Lua code that Ctrl-C interrupts. One that comes after its last poll still fails this call,
/// and not the next code that runs, such as the finalizers.
pub fn interruptibly<T>(lua: &Lua, run_lua: impl FnOnce() -> Result<T>) -> Result<T> {
    set_action(libc::SIGINT, on_interrupt as extern "C" fn(c_int) as libc::sighandler_t);
    let outcome = run_lua();
    set_action(libc::SIGINT, libc::SIG_DFL);
    if take_interrupt(lua) { outcome.and(Err(Error::runtime("interrupted!"))) } else { outcome }
}
