//! The stack of a coroutine that the interpreter is not running, laid out for compiled code.
//!
//! Invariant: the fields are the parts of a [`Stack`]'s vectors. Compiled code changes the values,
//! the frames and their count, within the capacities, and leaves valid ones behind.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};

use super::{Frame, Stack};
use crate::value::Value;

/// A vector taken apart. It counts in units of `1 / PER_ITEM` items.
#[repr(C)]
pub struct Parts<T, const PER_ITEM: usize> {
    pub(crate) start: Cell<*mut T>,
    pub(crate) len: Cell<usize>,
    pub(crate) capacity: Cell<usize>,
}

impl<T, const PER_ITEM: usize> Parts<T, PER_ITEM> {
    #[inline(always)]
    fn new(vector: Vec<T>) -> Self {
        let mut vector = ManuallyDrop::new(vector);
        Parts {
            start: vector.as_mut_ptr().into(),
            len: (vector.len() * PER_ITEM).into(),
            capacity: (vector.capacity() * PER_ITEM).into(),
        }
    }

    #[inline(always)]
    fn replace(&self, vector: Vec<T>) -> Vec<T> {
        let new = ManuallyDrop::new(Self::new(vector));
        let start = self.start.replace(new.start.get());
        let len = self.len.replace(new.len.get()) / PER_ITEM;
        let capacity = self.capacity.replace(new.capacity.get()) / PER_ITEM;
        // SAFETY: the module's invariant, and these parts have just been given up.
        unsafe { Vec::from_raw_parts(start, len, capacity) }
    }
}

impl<T, const PER_ITEM: usize> Drop for Parts<T, PER_ITEM> {
    fn drop(&mut self) {
        self.replace(Vec::new());
    }
}

#[repr(C)]
pub struct Parked {
    pub(crate) values: Parts<Value, 1>,
    /// Compiled code sees the frames as an array of words.
    pub(crate) frames: Parts<Frame, { Frame::WORDS }>,
    top: Cell<usize>,
}

impl Parked {
    pub fn new(stack: Stack) -> Parked {
        let (values, frames) = (Parts::new(stack.values), Parts::new(stack.frames));
        Parked { values, frames, top: stack.top.into() }
    }

    #[inline(always)]
    pub fn replace(&self, stack: Stack) -> Stack {
        Stack {
            values: self.values.replace(stack.values),
            frames: self.frames.replace(stack.frames),
            top: self.top.replace(stack.top),
        }
    }

    #[inline(always)]
    pub fn take(&self) -> Stack {
        self.replace(Stack::default())
    }

    /// Until the loan ends, this is empty.
    #[inline]
    pub fn borrow(&self) -> Loan<'_> {
        Loan { stack: self.take(), lender: self }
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
        self.lender.replace(std::mem::take(&mut self.stack));
    }
}
