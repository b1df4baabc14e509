//! The stack of a coroutine that the interpreter is not running, laid out for compiled code.
//!
//! Invariant: the fields are the parts of a [`Stack`]'s lists, which `meter` counts. Compiled code changes the values,
//! the frames and their count, within the capacities, and leaves valid ones behind.

use std::cell::Cell;
use std::ops::{Deref, DerefMut};

use super::{Frame, Stack};
use crate::memory::{List, Meter};
use crate::value::Value;

/// A list taken apart. It counts in units of `1 / PER_ITEM` items.
#[repr(C)]
pub struct Parts<T, const PER_ITEM: usize> {
    pub(crate) start: Cell<*mut T>,
    pub(crate) len: Cell<usize>,
    pub(crate) capacity: Cell<usize>,
}

impl<T, const PER_ITEM: usize> Parts<T, PER_ITEM> {
    fn empty() -> Self {
        Parts { start: std::ptr::dangling_mut::<T>().into(), len: 0.into(), capacity: 0.into() }
    }

    /// Exchanges its items with those of `list`, which has the same meter.
    #[inline(always)]
    fn swap(&self, list: &mut List<T>) {
        // SAFETY: the module's invariant. The list is taken apart and put back with no way to
        // panic in between, and each set of parts has one owner afterwards.
        unsafe {
            let (start, len, capacity, meter) = std::ptr::read(list).into_raw_parts_with_alloc();
            let start = self.start.replace(start);
            let len = self.len.replace(len * PER_ITEM) / PER_ITEM;
            let capacity = self.capacity.replace(capacity * PER_ITEM) / PER_ITEM;
            std::ptr::write(list, List::from_raw_parts_in(start, len, capacity, meter));
        }
    }
}

#[repr(C)]
pub struct Parked {
    pub(crate) values: Parts<Value, 1>,
    /// Compiled code sees the frames as an array of words.
    pub(crate) frames: Parts<Frame, { Frame::WORDS }>,
    top: Cell<usize>,
    meter: Meter,
}

impl Parked {
    #[inline]
    pub(super) fn empty(meter: &Meter) -> Parked {
        Parked {
            values: Parts::empty(),
            frames: Parts::empty(),
            top: 0.into(),
            meter: meter.clone(),
        }
    }

    /// Whether it has just this many values, and room for just this many frames.
    #[inline]
    pub(super) fn has_room(&self, values: usize, frames: usize) -> bool {
        let Parked { values: Parts { len, capacity, .. }, .. } = self;
        [len.get(), capacity.get()] == [values; 2]
            && self.frames.capacity.get() == frames * Frame::WORDS
    }

    #[inline(always)]
    pub fn swap(&self, stack: &mut Stack) {
        self.values.swap(&mut stack.values);
        self.frames.swap(&mut stack.frames);
        stack.top = self.top.replace(stack.top);
    }

    #[inline(always)]
    pub fn take(&self) -> Stack {
        let mut stack = Stack::new(&self.meter);
        self.swap(&mut stack);
        stack
    }

    /// Until the loan ends, this is empty.
    #[inline]
    pub fn borrow(&self) -> Loan<'_> {
        Loan { stack: self.take(), lender: self }
    }
}

impl Drop for Parked {
    #[inline]
    fn drop(&mut self) {
        if self.values.capacity.get() + self.frames.capacity.get() > 0 {
            self.take();
        }
    }
}

pub struct Loan<'a> {
    stack: Stack,
    lender: &'a Parked,
}

impl Deref for Loan<'_> {
    type Target = Stack;

    fn deref(&self) -> &Stack {
        &self.stack
    }
}

impl DerefMut for Loan<'_> {
    fn deref_mut(&mut self) -> &mut Stack {
        &mut self.stack
    }
}

impl Drop for Loan<'_> {
    #[inline]
    fn drop(&mut self) {
        self.lender.swap(&mut self.stack);
    }
}
