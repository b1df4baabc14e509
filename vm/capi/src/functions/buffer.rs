//! String buffers.
//!
//! Invariant: a buffer has one slot on the stack. Once it has outgrown its own bytes, that slot holds
//! the userdata that it writes to, so an error leaks nothing.

use std::ffi::c_int;
use std::mem::MaybeUninit;

use moonwake_heap::Value;
use moonwake_vm::foreign::Error;

use super::values::{to_string, userdata_address};
use crate::abi::Text;
use crate::state::State;

/// C's `luaL_Buffer`. Macros in modules write to its first three fields.
#[repr(C)]
pub struct Buffer {
    bytes: *mut u8,
    size: usize,
    len: usize,
    state: *const State,
    own: MaybeUninit<[u8; 1024]>,
}

impl Buffer {
    pub fn unused() -> Buffer {
        let (bytes, state) = (std::ptr::null_mut(), std::ptr::null());
        Buffer { bytes, size: 0, len: 0, state, own: MaybeUninit::uninit() }
    }

    /// It must not move from now on.
    pub fn begin(&mut self, l: &State) {
        (self.bytes, self.size) = (self.own.as_mut_ptr().cast(), size_of_val(&self.own));
        (self.len, self.state) = (0, l);
        l.push(Value::light(self.bytes.addr()));
    }

    fn state<'a>(&self) -> &'a State {
        // SAFETY: `begin` has set it, and a buffer is used only while its state's function runs.
        unsafe { &*self.state }
    }

    /// Gives the address of room for `more` bytes. Its slot is at the index `slot`.
    #[inline(always)]
    fn reserve(&mut self, more: usize, slot: c_int) -> *mut u8 {
        if self.size - self.len < more {
            self.grow(more, slot);
        }
        self.bytes.wrapping_add(self.len)
    }

    #[cold]
    fn grow(&mut self, more: usize, slot: c_int) {
        let l = self.state();
        let needed = self.len.checked_add(more);
        let needed = needed.unwrap_or_else(|| l.raise(Error::library("buffer too large")));
        let size = needed.max(2 * self.size);
        let block = l.allocating(|vm| vm.heap.new_block(size, 0)).into();
        let bytes = userdata_address(block).cast();
        // SAFETY: both have room for this many, and the new one is fresh.
        unsafe { self.bytes.copy_to_nonoverlapping(bytes, self.len) };
        (self.bytes, self.size) = (bytes, size);
        l.set(slot, block);
    }

    #[inline]
    pub fn add(&mut self, bytes: &[u8], slot: c_int) {
        // SAFETY: there is room for them.
        unsafe { self.reserve(bytes.len(), slot).copy_from(bytes.as_ptr(), bytes.len()) };
        self.len += bytes.len();
    }

    /// Puts its string in place of its slot.
    pub fn finish(&mut self) -> Text {
        let l = self.state();
        // SAFETY: this many bytes have been written.
        let string = l.push_string(unsafe { std::slice::from_raw_parts(self.bytes, self.len) });
        l.replace(2, string);
        string.into()
    }
}

#[unsafe(no_mangle)]
extern "C" fn luaL_buffinit(l: &State, buffer: &mut Buffer) {
    buffer.begin(l);
}

#[unsafe(no_mangle)]
extern "C" fn luaL_prepbuffsize(buffer: &mut Buffer, more: usize) -> *mut u8 {
    buffer.reserve(more, -1)
}

#[unsafe(no_mangle)]
extern "C" fn luaL_buffinitsize(l: &State, buffer: &mut Buffer, size: usize) -> *mut u8 {
    buffer.begin(l);
    buffer.reserve(size, -1)
}

#[unsafe(no_mangle)]
extern "C" fn luaL_addlstring(buffer: &mut Buffer, text: Text, len: usize) {
    buffer.add(text.first(len), -1);
}

#[unsafe(no_mangle)]
extern "C" fn luaL_addstring(buffer: &mut Buffer, text: Text) {
    buffer.add(text.bytes(), -1);
}

#[unsafe(no_mangle)]
extern "C" fn luaL_addvalue(buffer: &mut Buffer) {
    let l = buffer.state();
    to_string(l, -1).inspect(|string| buffer.add(string.bytes(), -2));
    l.stack.drop(1);
}

#[unsafe(no_mangle)]
extern "C" fn luaL_pushresult(buffer: &mut Buffer) {
    buffer.finish();
}

#[unsafe(no_mangle)]
extern "C" fn luaL_pushresultsize(buffer: &mut Buffer, added: usize) {
    buffer.len += added;
    buffer.finish();
}

#[unsafe(no_mangle)]
extern "C" fn luaL_addgsub(buffer: &mut Buffer, text: Text, old: Text, new: Text) {
    let (mut rest, old) = (text.bytes(), old.bytes());
    while !old.is_empty()
        && let Some(at) = rest.windows(old.len()).position(|window| window == old)
    {
        buffer.add(&rest[..at], -1);
        buffer.add(new.bytes(), -1);
        rest = &rest[at + old.len()..];
    }
    buffer.add(rest, -1);
}

#[unsafe(no_mangle)]
extern "C" fn luaL_gsub(l: &State, text: Text, old: Text, new: Text) -> Text {
    let mut buffer = Buffer::unused();
    buffer.begin(l);
    luaL_addgsub(&mut buffer, text, old, new);
    buffer.finish()
}
