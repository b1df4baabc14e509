//! A growing string.
//!
//! Invariant: it never outgrows a string that could be made, and a refused allocation is a Lua error.

use crate::heap::{Gc, out_of_memory};
use crate::object::Str;
use crate::value::Value;
use crate::vm::Vm;

pub(super) struct Buffer {
    bytes: Vec<u8>,
    longest: usize,
}

impl Default for Buffer {
    fn default() -> Buffer {
        Buffer { bytes: Vec::new(), longest: Str::MAX_LEN }
    }
}

impl Buffer {
    /// The most memory that is kept for the next call.
    const LARGEST_SPARE: usize = 1 << 20;

    /// An empty buffer, which has memory already unless another is in use.
    #[inline]
    pub fn take(vm: &mut Vm) -> Buffer {
        // The buffer and the string that is made of it exist at once.
        let longest = if vm.heap.has_limit() { vm.heap.room() / 4 * 3 } else { usize::MAX };
        Buffer { bytes: std::mem::take(&mut vm.library.spare), longest: longest.min(Str::MAX_LEN) }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        if more > self.bytes.capacity() - self.bytes.len() {
            self.grow(more);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        let room = self.longest.saturating_sub(self.len());
        let wanted = more.max(self.bytes.capacity()).max(64).min(room);
        if more > room || self.bytes.try_reserve_exact(wanted).is_err() {
            out_of_memory();
        }
    }

    #[inline]
    pub fn push(&mut self, byte: u8) {
        self.reserve(1);
        self.bytes.push(byte);
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8]) {
        match bytes {
            [] => {}
            &[byte] => self.push(byte),
            _ => {
                self.reserve(bytes.len());
                self.bytes.extend_from_slice(bytes);
            }
        }
    }

    /// Adds `count` copies of `byte`, and gives them to be overwritten.
    pub fn pad(&mut self, byte: u8, count: usize) -> &mut [u8] {
        let start = self.len();
        self.reserve(count);
        self.bytes.resize(start + count, byte);
        &mut self.bytes[start..]
    }

    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
    }

    /// Leaves its memory to the next buffer.
    #[inline]
    pub fn release(mut self, vm: &mut Vm) {
        if self.bytes.capacity() <= Buffer::LARGEST_SPARE {
            self.bytes.clear();
            vm.library.spare = self.bytes;
        }
    }

    #[inline]
    pub fn finish(self, vm: &mut Vm) -> Value {
        let string = vm.short_or_new_string(&self.bytes);
        self.release(vm);
        string.into()
    }
}

impl Vm {
    /// The string with these bytes, without hashing if there is just one.
    #[inline]
    pub(super) fn short_or_new_string(&mut self, bytes: &[u8]) -> Gc<Str> {
        if let &[byte] = bytes { self.character(byte) } else { self.heap.string(bytes) }
    }
}
