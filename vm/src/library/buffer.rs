//! A growing string.
//!
//! Invariant: it never outgrows the longest string, and a refused allocation is a Lua error.

use crate::heap::{Gc, out_of_memory};
use crate::object::Str;
use crate::value::Value;
use crate::vm::Vm;

#[derive(Default)]
pub(super) struct Buffer(Vec<u8>);

impl Buffer {
    /// The most memory that is kept for the next call.
    const LARGEST_SPARE: usize = 1 << 20;

    /// An empty buffer, which has memory already unless another is in use.
    #[inline]
    pub fn take(vm: &mut Vm) -> Buffer {
        std::mem::take(&mut vm.library.spare)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline]
    fn reserve(&mut self, more: usize) {
        if more > self.0.capacity() - self.0.len() {
            self.grow(more);
        }
    }

    #[cold]
    fn grow(&mut self, more: usize) {
        if more > Str::MAX_LEN.saturating_sub(self.len()) || self.0.try_reserve(more).is_err() {
            out_of_memory();
        }
    }

    #[inline]
    pub fn push(&mut self, byte: u8) {
        self.reserve(1);
        self.0.push(byte);
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8]) {
        match bytes {
            [] => {}
            &[byte] => self.push(byte),
            _ => {
                self.reserve(bytes.len());
                self.0.extend_from_slice(bytes);
            }
        }
    }

    /// Adds `count` copies of `byte`, and gives them to be overwritten.
    pub fn pad(&mut self, byte: u8, count: usize) -> &mut [u8] {
        let start = self.len();
        self.reserve(count);
        self.0.resize(start + count, byte);
        &mut self.0[start..]
    }

    pub fn truncate(&mut self, len: usize) {
        self.0.truncate(len);
    }

    /// Leaves its memory to the next buffer.
    #[inline]
    pub fn release(mut self, vm: &mut Vm) {
        if self.0.capacity() <= Buffer::LARGEST_SPARE {
            self.0.clear();
            vm.library.spare = self;
        }
    }

    #[inline]
    pub fn finish(self, vm: &mut Vm) -> Value {
        let string = vm.short_or_new_string(&self.0);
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
