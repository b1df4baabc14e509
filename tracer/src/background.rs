//! Threads that the program does not know of, and so must not notice.
//!
//! Invariant: none of them takes a signal that is meant for the process, and the process does not
//! fork while one of them is in the middle of a step.

use std::cell::Cell;
use std::io;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Once, PoisonError, RwLock, RwLockWriteGuard};
use std::thread::{Builder, JoinHandle};

/// Steps share it, and a fork has it alone.
static STEPS: RwLock<()> = RwLock::new(());
static FORKS: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static FORKING: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

/// Starts a thread that has all signals blocked, but for its own faults. A program that blocks a
/// signal in order to wait for it would otherwise die of it on that thread.
pub fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    watch_forks();
    let builder = Builder::new().name(name.into());
    // SAFETY: zero is a valid set, and these calls write only to the sets that they are given.
    unsafe {
        let (mut blocked, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut blocked);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(&mut blocked, fault);
        }
        // A thread starts with the mask of its maker.
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let thread = builder.spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread
    }
}

/// Runs `work` on such a thread so that a child process sees all of it or none, and no lock held.
pub(crate) fn step<T>(work: impl FnOnce() -> T) -> T {
    let _step = STEPS.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// A number that is different in a child process, which has none of its parent's threads.
pub fn generation() -> u32 {
    FORKS.load(Ordering::Relaxed)
}

/// How long the calling thread has had a processor.
pub fn processor_seconds() -> f64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes to the structure given.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn watch_forks() {
    static WATCHING: Once = Once::new();
    extern "C" fn before() {
        let alone = STEPS.write().unwrap_or_else(PoisonError::into_inner);
        FORKING.try_with(|forking| forking.set(Some(alone))).ok();
    }
    extern "C" fn in_parent() {
        FORKING.try_with(Cell::take).ok();
    }
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Ordering::Relaxed);
        in_parent();
    }
    // SAFETY: the handlers are functions of the program, and do not fork.
    WATCHING.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
}
