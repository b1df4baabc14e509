//! A growing string.
//!
//! Invariant: it never outgrows a string that could be made, and a refused allocation is a Lua error.

use moonwake_heap::{Gc, List, OutOfMemory, Str, Value, copy_bytes};

use crate::vm::Vm;

pub(super) struct Buffer {
    bytes: List<u8>,
    longest: usize,
}

type Result<T> = std::result::Result<T, OutOfMemory>;

impl Buffer {
    /// The most memory that is kept for the next call.
    const LARGEST_SPARE: usize = 1 << 20;

    /// An empty buffer, which has memory already unless another is in use.
    #[inline]
    pub fn take(vm: &mut Vm) -> Buffer {
        // The buffer and the string that is made of it exist at once.
        let longest = vm.heap.limit().map_or(usize::MAX, |_| vm.heap.room() / 4 * 3);
        let bytes = vm.library.spare.take().unwrap_or_else(|| vm.heap.meter().list());
        Buffer { bytes, longest: longest.min(Str::MAX_LEN) }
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
    fn reserve(&mut self, more: usize) -> Result<()> {
        if more > self.bytes.capacity() - self.bytes.len() { self.grow(more) } else { Ok(()) }
    }

    #[cold]
    fn grow(&mut self, more: usize) -> Result<()> {
        let room = self.longest.saturating_sub(self.len());
        if more > room {
            return Err(OutOfMemory);
        }
        let wanted = more.max(self.bytes.capacity()).max(64).min(room);
        self.bytes.try_reserve_exact(wanted).or(Err(OutOfMemory))
    }

    #[inline]
    pub fn push(&mut self, byte: u8) -> Result<()> {
        self.reserve(1).map(|()| self.bytes.push(byte))
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8]) -> Result<()> {
        match bytes {
            [] => Ok(()),
            &[byte] => self.push(byte),
            _ => self.reserve(bytes.len()).map(|()| {
                let len = self.len();
                // SAFETY: there is room. The list's own methods would copy a byte at a time.
                unsafe {
                    let end = self.bytes.as_mut_ptr().add(len);
                    copy_bytes(bytes, std::slice::from_raw_parts_mut(end, bytes.len()));
                    self.bytes.set_len(len + bytes.len());
                }
            }),
        }
    }

    /// The same for a whole string, which is faster where many are short.
    #[inline(always)]
    pub fn add_string(&mut self, string: Gc<Str>) -> Result<()> {
        let len = self.len();
        if string.len() > Str::HEAD || self.bytes.capacity() - len < Str::HEAD {
            return self.add(string.bytes());
        }
        // SAFETY: there is room for the head, which has all of the string.
        unsafe {
            self.bytes.as_mut_ptr().add(len).cast::<[u8; Str::HEAD]>().write(string.head());
            self.bytes.set_len(len + string.len());
        }
        Ok(())
    }

    /// Adds `count` copies of `byte`, and gives them to be overwritten.
    pub fn pad(&mut self, byte: u8, count: usize) -> Result<&mut [u8]> {
        let start = self.len();
        self.reserve(count)?;
        self.bytes.resize(start + count, byte);
        Ok(&mut self.bytes[start..])
    }

    pub fn truncate(&mut self, len: usize) {
        self.bytes.truncate(len);
    }

    /// Leaves its memory to the next buffer.
    #[inline]
    pub fn release(mut self, vm: &mut Vm) {
        if self.bytes.capacity() <= Buffer::LARGEST_SPARE {
            self.bytes.clear();
            vm.library.spare = Some(self.bytes);
        }
    }

    #[inline]
    pub fn finish(mut self, vm: &mut Vm) -> Result<Value> {
        if self.bytes.capacity() > Buffer::LARGEST_SPARE {
            // Its unused room would count against the string.
            self.bytes.shrink_to_fit();
        }
        let string = vm.short_or_new_string(&self.bytes);
        self.release(vm);
        string.map(Value::from)
    }
}

impl Vm {
    /// The string with these bytes, without hashing if there is just one.
    #[inline]
    pub(super) fn short_or_new_string(&mut self, bytes: &[u8]) -> Result<Gc<Str>> {
        if let &[byte] = bytes { Ok(self.heap.character(byte)) } else { self.heap.string(bytes) }
    }
}
