//! Lets the tracer's threads ask the program's thread for attention.
//!
//! Invariant: no handle touches the flag once its connection has been dropped.

use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

/// Sets a bit of the guest's interrupt flag, from any thread.
#[derive(Clone)]
pub struct InterruptHandle {
    address: Arc<Mutex<Option<usize>>>,
    bit: u8,
}

impl InterruptHandle {
    /// Sets the bit, and tells whether the guest is still there.
    pub fn request(&self) -> bool {
        let address = self.address.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the flag outlives the connection, which removes its address under this lock.
        let flag = address.map(|address| unsafe { &*(address as *const AtomicU8) });
        flag.inspect(|flag| _ = flag.fetch_or(self.bit, Ordering::Release)).is_some()
    }
}

/// Dropping it disconnects its handles.
pub struct Connection(InterruptHandle);

impl Connection {
    /// # Safety
    /// `flag` must stay in place until the connection is dropped.
    pub unsafe fn new(flag: &AtomicU8, bit: u8) -> Connection {
        let address = Arc::new(Mutex::new(Some(std::ptr::from_ref(flag) as usize)));
        Connection(InterruptHandle { address, bit })
    }

    pub fn handle(&self) -> InterruptHandle {
        self.0.clone()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        *self.0.address.lock().unwrap_or_else(PoisonError::into_inner) = None;
    }
}
