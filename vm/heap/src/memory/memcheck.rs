//! Shows objects to valgrind's memcheck, which otherwise sees only whole chunks. Without the
//! feature `memcheck` it does nothing.
//!
//! Invariant: of the pages that a space has taken, only live objects are addressable.

use super::{List, Meter};

pub const IS_ON: bool = cfg!(feature = "memcheck");

/// The numbers of valgrind's client requests.
const MALLOCLIKE_BLOCK: usize = 0x1301;
const FREELIKE_BLOCK: usize = 0x1302;
const MAKE_MEM_NOACCESS: usize = 0x4d43_0000;
const MAKE_MEM_DEFINED: usize = 0x4d43_0002;

/// Valgrind recognises these instructions, which do nothing on a processor.
#[inline(always)]
fn request(words: [usize; 6]) {
    if !IS_ON {
        return;
    }
    #[cfg(target_arch = "x86_64")]
    // SAFETY: the rotations add up to a multiple of 64, and valgrind only reads the words.
    unsafe {
        std::arch::asm!(
            "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
            in("rax") words.as_ptr(), inout("rdx") 0_usize => _,
        );
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the rotations add up to a multiple of 64, and valgrind only reads the words.
    unsafe {
        std::arch::asm!(
            "ror x12, x12, #3", "ror x12, x12, #13", "ror x12, x12, #51", "ror x12, x12, #61",
            "orr x10, x10, x10",
            in("x4") words.as_ptr(), inout("x3") 0_usize => _,
        );
    }
    let _ = words;
}

#[inline(always)]
pub fn forbid(start: usize, len: usize) {
    request([MAKE_MEM_NOACCESS, start, len, 0, 0, 0]);
}

#[inline(always)]
pub fn allow(start: usize, len: usize) {
    request([MAKE_MEM_DEFINED, start, len, 0, 0, 0]);
}

/// The objects that valgrind has been told of.
pub struct Objects {
    live: List<usize>,
    /// Those that are dead, and that the collector may still look at.
    condemned: List<usize>,
}

impl Objects {
    pub fn new(meter: &Meter) -> Objects {
        Objects { live: meter.list(), condemned: meter.list() }
    }

    /// Declares an object of `size` bytes, at the start of `room` bytes that have been zeroed.
    #[inline(always)]
    pub fn add(&mut self, address: usize, size: usize, room: usize) {
        if IS_ON {
            forbid(address, room);
            request([MALLOCLIKE_BLOCK, address, size, 0, 1, 0]);
            self.live.push(address);
        }
    }

    pub fn free_unless(&mut self, is_live: impl Fn(usize) -> bool) {
        self.live.iter().copied().filter(|&address| !is_live(address)).for_each(free);
        self.live.retain(|&address| is_live(address));
    }

    pub fn condemn_unless(&mut self, is_live: impl Fn(usize) -> bool) {
        self.condemned.extend(self.live.iter().filter(|&&address| !is_live(address)));
        self.live.retain(|&address| is_live(address));
    }

    /// A string may have been found again meanwhile.
    pub fn free_condemned_unless(&mut self, is_live: impl Fn(usize) -> bool) {
        for address in self.condemned.drain(..) {
            if is_live(address) { self.live.push(address) } else { free(address) }
        }
    }
}

fn free(address: usize) {
    request([FREELIKE_BLOCK, address, 0, 0, 0, 0]);
}

impl Drop for Objects {
    fn drop(&mut self) {
        self.free_condemned_unless(|_| false);
        self.free_unless(|_| false);
    }
}
