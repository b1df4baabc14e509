//! Memory for machine code.
//!
//! Invariant: a page is never writable and executable at once. It is filled, then sealed for good.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Code starts at a multiple of this, which is a cache line and more than any target asks for.
const ALIGNMENT: usize = 64;
/// No host has smaller pages.
const MIN_PAGE_SIZE: usize = 4096;

/// Machine code in pages of its own, which are freed with it.
#[derive(Debug)]
pub(crate) struct CodeMemory {
    base: usize,
    length: usize,
    start: usize,
}

impl CodeMemory {
    pub fn new(code: &[u8]) -> io::Result<CodeMemory> {
        // Code that always began its page would crowd into the same few sets of the cache.
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let length = code.len().max(1).next_multiple_of(MIN_PAGE_SIZE);
        let places = (length - code.len()) / ALIGNMENT + 1;
        let start = COUNT.fetch_add(1, Ordering::Relaxed).wrapping_mul(23) % places * ALIGNMENT;

        let (writable, private) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping disturbs no other memory.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), length, writable, private, -1, 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let memory = CodeMemory { base: base.expose_provenance(), length, start };
        // SAFETY: the mapping is ours alone, and `start + code.len() <= length`.
        unsafe {
            let first = base.cast::<u8>().add(start);
            first.copy_from_nonoverlapping(code.as_ptr(), code.len());
            flush_instruction_cache(first, code.len());
            if libc::mprotect(base, length, libc::PROT_READ | libc::PROT_EXEC) != 0 {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(memory)
    }

    pub fn entry(&self) -> usize {
        self.base + self.start
    }

    /// The size of its pages.
    pub fn footprint(&self) -> usize {
        self.length
    }
}

impl Drop for CodeMemory {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and `run` forbids running dropped code.
        unsafe { libc::munmap(std::ptr::with_exposed_provenance_mut(self.base), self.length) };
    }
}

/// Makes the instruction caches of all cores agree with what was written.
///
/// # Safety
///
/// The range is mapped and readable.
unsafe fn flush_instruction_cache(start: *mut u8, length: usize) {
    #[cfg(target_arch = "x86_64")]
    let _ = (start, length);
    #[cfg(all(not(target_arch = "x86_64"), target_vendor = "apple"))]
    {
        unsafe extern "C" {
            fn sys_icache_invalidate(start: *mut u8, length: usize);
        }
        // SAFETY: the caller vouches for the range.
        unsafe { sys_icache_invalidate(start, length) };
    }
    #[cfg(all(not(target_arch = "x86_64"), not(target_vendor = "apple")))]
    {
        unsafe extern "C" {
            fn __clear_cache(start: *mut u8, end: *mut u8);
        }
        // SAFETY: the caller vouches for the range.
        unsafe { __clear_cache(start, start.add(length)) };
    }
}

/// Discards what this core has fetched ahead, since another one may have written the code.
#[inline]
pub(crate) fn see_new_code() {
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("isb", options(nostack, preserves_flags));
    }
}
