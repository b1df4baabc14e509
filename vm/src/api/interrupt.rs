//! Stopping a VM from outside: by request, or at a deadline.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, PoisonError, RwLock};
use std::thread::JoinHandle;
use std::time::Duration;

use moonwake_heap::interrupt;
use moonwake_tracer::background;

use super::{Error, Result};

/// What a VM's interrupters have in common.
#[derive(Debug)]
struct Shared {
    /// The VM's requests, or null once it is gone.
    requests: RwLock<AtomicPtr<AtomicU8>>,
    is_late: AtomicBool,
}

/// Stops a VM's code, compiled or not, from another thread or a signal handler.
///
/// Its methods never block or allocate. They act on the running call or else the next, and do
/// nothing once the VM is gone.
#[derive(Clone, Debug)]
pub struct Interrupter(Arc<Shared>);

impl Interrupter {
    /// Ends the call with [`Limit::Stopped`](super::Limit::Stopped), which Lua cannot catch.
    pub fn stop(&self) {
        self.with_requests(|requests| requests.fetch_or(interrupt::HALT, Ordering::SeqCst));
    }

    /// Raises the ordinary error "interrupted!", as Ctrl-C does in the command.
    pub fn interrupt(&self) {
        self.with_requests(|requests| requests.fetch_or(interrupt::STOP, Ordering::SeqCst));
    }

    fn with_requests(&self, change: impl FnOnce(&AtomicU8) -> u8) {
        if let Ok(pointer) = self.0.requests.try_read()
            // SAFETY: the alarm clears the pointer, under the lock, before the VM is freed.
            && let Some(requests) = unsafe { pointer.load(Ordering::Relaxed).as_ref() }
        {
            change(requests);
        }
    }
}

/// A VM's end of its interrupters, and the thread that waits for its deadline.
pub(super) struct Alarm {
    pub interrupter: Interrupter,
    timer: RefCell<Option<Timer>>,
}

struct Timer {
    /// Dropping it wakes the thread early.
    wake: Sender<()>,
    thread: JoinHandle<()>,
    generation: u32,
}

impl Alarm {
    /// # Safety
    /// `requests` must stay in place until [`Alarm::disconnect`].
    pub unsafe fn new(requests: &AtomicU8) -> Alarm {
        let requests = RwLock::new(AtomicPtr::new(std::ptr::from_ref(requests).cast_mut()));
        let shared = Shared { requests, is_late: AtomicBool::new(false) };
        Alarm { interrupter: Interrupter(Arc::new(shared)), timer: RefCell::new(None) }
    }

    pub fn is_late(&self) -> bool {
        self.interrupter.0.is_late.load(Ordering::SeqCst)
    }

    /// Withdraws the request to halt, unless the deadline has made it.
    pub fn acknowledge(&self) {
        self.interrupter.with_requests(|bits| bits.fetch_and(!interrupt::HALT, Ordering::SeqCst));
        if self.is_late() {
            self.interrupter.stop();
        }
    }

    fn cancel(&self) {
        if let Some(Timer { wake, thread, generation }) = self.timer.take() {
            if generation == background::generation() {
                drop(wake);
                thread.join().ok();
            } else {
                // The thread has stayed in the parent process.
                std::mem::forget((wake, thread));
            }
        }
        if self.interrupter.0.is_late.swap(false, Ordering::SeqCst) {
            self.acknowledge();
        }
    }

    pub fn set(&self, timeout: Option<Duration>) -> Result<()> {
        self.cancel();
        let Some(timeout) = timeout else { return Ok(()) };
        let ((wake, sleep), interrupter) = (channel(), self.interrupter.clone());
        let wait = move || {
            if sleep.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                interrupter.0.is_late.store(true, Ordering::SeqCst);
                interrupter.stop();
            }
        };
        let thread = background::spawn("moonwake-deadline", wait);
        let thread =
            thread.map_err(|cause| Error::runtime(format!("cannot keep time: {cause}")))?;
        self.timer.replace(Some(Timer { wake, thread, generation: background::generation() }));
        Ok(())
    }

    pub fn disconnect(&self) {
        self.cancel();
        let requests = &self.interrupter.0.requests;
        *requests.write().unwrap_or_else(PoisonError::into_inner) = AtomicPtr::default();
    }
}
