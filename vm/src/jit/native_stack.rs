//! How much of the native stack compiled calls may use before their frames move to the heap.

/// What any thread is taken to have to spare.
const MODEST: usize = 64 << 10;
/// Unwinding more than this at once would stall the program for too long.
const GENEROUS: usize = 2 << 20;
/// Left for the helpers that the deepest compiled frame calls.
const RESERVE: usize = 256 << 10;

/// Asking the system is slow, so that waits until a program has shown that it recurses deeply.
#[derive(Default)]
pub struct NativeStack {
    /// The lowest address of the VM's thread's stack, or `usize::MAX` if the system does not say.
    floor: Option<usize>,
}

impl NativeStack {
    #[inline(always)]
    pub fn budget(&self) -> usize {
        let here = std::ptr::from_ref(&self).addr();
        let spare =
            self.floor.map_or(0, |floor| here.saturating_sub(floor).saturating_sub(RESERVE));
        spare.clamp(MODEST, GENEROUS)
    }

    /// The budget has run out.
    pub fn find_more(&mut self) {
        self.floor.get_or_insert_with(|| floor().unwrap_or(usize::MAX));
    }
}

#[cfg(target_os = "linux")]
fn floor() -> Option<usize> {
    let mut attributes = std::mem::MaybeUninit::uninit();
    let (mut lowest, mut size) = (std::ptr::null_mut(), 0);
    // SAFETY: the attributes are only used once the first call has filled them in.
    unsafe {
        if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
            return None;
        }
        let status = libc::pthread_attr_getstack(attributes.as_ptr(), &mut lowest, &mut size);
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        // A host may run us on a stack of its own making, which this does not describe.
        let is_in_use = (lowest.addr()..lowest.addr() + size).contains(&(&raw const size).addr());
        (status == 0 && is_in_use).then(|| lowest.addr())
    }
}

#[cfg(not(target_os = "linux"))]
fn floor() -> Option<usize> {
    None
}
