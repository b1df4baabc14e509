//! How much of the native stack compiled calls may use before their frames move to the heap.

use std::ops::Range;

/// What any thread is taken to have to spare.
const MODEST: usize = 64 << 10;
/// Unwinding more than this at once would stall the program for too long.
const GENEROUS: usize = 2 << 20;
/// Left for the helpers that the deepest compiled frame calls.
const RESERVE: usize = 256 << 10;

/// Left for an interpreter that runs under compiled frames, and for the compiler that it may call.
const INTERPRETER: usize = 512 << 10;

/// Asking the system is slow, so that waits until a program needs the answer.
#[derive(Default)]
pub struct NativeStack {
    /// The addresses of the program's thread's stack, or none of them if the system does not say.
    extent: Option<Range<usize>>,
}

impl NativeStack {
    #[inline(always)]
    pub fn budget(&self) -> usize {
        let here = std::ptr::from_ref(&self).addr();
        // A host may run us on a stack of its own making.
        let extent = self.extent.as_ref().filter(|extent| extent.contains(&here));
        let spare = extent.map_or(0, |extent| (here - extent.start).saturating_sub(RESERVE));
        spare.clamp(MODEST, GENEROUS)
    }

    /// Where the stack's end is unknown, the budget is modest, and that must do.
    #[inline(always)]
    pub fn has_room_to_interpret(&mut self) -> bool {
        let here = std::ptr::from_ref(&self).addr();
        let extent = self.extent.get_or_insert_with(|| extent().unwrap_or_default());
        !extent.contains(&here) || here - extent.start > INTERPRETER
    }

    /// The budget has run out.
    pub fn find_more(&mut self) {
        self.extent.get_or_insert_with(|| extent().unwrap_or_default());
    }
}

#[cfg(target_os = "linux")]
fn extent() -> Option<Range<usize>> {
    let mut attributes = std::mem::MaybeUninit::uninit();
    let (mut lowest, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are only used once the first call has filled them in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        let status = libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        (status == 0).then(|| lowest.addr()..lowest.addr() + size)
    }
}

#[cfg(not(target_os = "linux"))]
fn extent() -> Option<Range<usize>> {
    None
}
