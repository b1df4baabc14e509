//! Memory for machine code, which cranelift-jit maps, protects and flushes.
//!
//! Invariant: a page is never writable and executable at once. It is filled, then sealed for good.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};
use std::{fmt, io};

use cranelift_jit::{BranchProtection, JITMemoryKind, JITMemoryProvider, SystemMemoryProvider};
use cranelift_module::ModuleError;

/// Code starts at a multiple of this, which is a cache line and more than any target asks for.
const ALIGNMENT: usize = 64;

/// Machine code in pages of its own, which are freed with it.
pub(crate) struct CodeMemory {
    /// A provider frees all its pages or none, so each piece of code has one. The arena provider
    /// would panic where this one fails. The lock is only there to make it `Sync`.
    provider: Mutex<SystemMemoryProvider>,
    length: usize,
    entry: usize,
}

impl CodeMemory {
    pub fn new(code: &[u8]) -> io::Result<CodeMemory> {
        // Code that always began its page would crowd into the same few sets of the cache.
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let length = code.len().max(1).next_multiple_of(region::page::size());
        let places = (length - code.len()) / ALIGNMENT + 1;
        let start = COUNT.fetch_add(1, Ordering::Relaxed).wrapping_mul(23) % places * ALIGNMENT;

        check_pipeline_flush()?;
        let provider = Mutex::new(SystemMemoryProvider::new());
        let mut memory = CodeMemory { provider, length, entry: 0 };
        let base =
            memory.provider().allocate(length, ALIGNMENT as u64, JITMemoryKind::Executable)?;
        // SAFETY: the pages are writable and ours alone, and `start + code.len() <= length`.
        unsafe { base.add(start).copy_from_nonoverlapping(code.as_ptr(), code.len()) };
        memory.entry = base.expose_provenance() + start;
        memory.provider().finalize(BranchProtection::None).map_err(system_error)?;
        Ok(memory)
    }

    fn provider(&mut self) -> &mut SystemMemoryProvider {
        self.provider.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn entry(&self) -> usize {
        self.entry
    }

    /// The size of its pages.
    pub fn footprint(&self) -> usize {
        self.length
    }
}

impl fmt::Debug for CodeMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CodeMemory({:#x}, {} bytes)", self.entry, self.length)
    }
}

impl Drop for CodeMemory {
    fn drop(&mut self) {
        // SAFETY: `run` forbids running dropped code.
        unsafe { self.provider().free_memory() };
    }
}

/// The error of the system call behind a failure to seal pages, whose number tells why.
fn system_error(error: ModuleError) -> io::Error {
    let ModuleError::Backend(cause) = error else { return io::Error::other(error) };
    match cause.downcast() {
        Ok(region::Error::SystemCall(error)) => error,
        Ok(other) => io::Error::other(other),
        Err(other) => io::Error::other(other),
    }
}

/// On aarch64 Linux the provider has every core discard what it has fetched ahead, and panics if a
/// sandbox forbids the call for that.
fn check_pipeline_flush() -> io::Result<()> {
    #[cfg(all(target_arch = "aarch64", target_os = "linux"))]
    // SAFETY: this command only asks which others there are.
    if unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_QUERY, 0, 0) } < 0 {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, io::Error::last_os_error()));
    }
    Ok(())
}

/// Elsewhere on aarch64, the core that is about to run new code must discard that for itself.
#[inline]
pub(crate) fn see_new_code() {
    #[cfg(all(target_arch = "aarch64", not(target_os = "linux")))]
    // SAFETY: the barrier changes no register and no memory.
    unsafe {
        std::arch::asm!("isb", options(nostack, preserves_flags));
    }
}
