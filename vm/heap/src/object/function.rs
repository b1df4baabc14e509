//! Functions as values: closures over cells, and natives.

use std::cell::Cell;
use std::ptr::NonNull;

use super::Proto;
use crate::collector::Marker;
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::value::Value;

/// Its cells follow it, as many as the header's length.
#[repr(C)]
pub struct Closure {
    header: Header,
    pub proto: Gc<Proto>,
}

impl Gc<Closure> {
    #[inline(always)]
    pub fn cells(&self) -> &[Cell<Option<Gc<VarCell>>>] {
        // SAFETY: a closure is allocated with this many cells.
        unsafe { self.trailing(size_of::<Closure>(), self.header.len.get() as usize) }
    }

    #[inline(always)]
    pub fn cell(self, upvalue: usize) -> Gc<VarCell> {
        self.cells()[upvalue].get().expect("set when the closure was made")
    }
}

/// A captured variable.
#[repr(C)]
pub struct VarCell {
    header: Header,
    pub value: Cell<Value>,
}

impl Gc<VarCell> {
    #[inline(always)]
    pub fn set(self, heap: &mut Heap, value: Value) {
        self.value.set(value);
        heap.barrier_for(self, value);
    }
}

/// A function that is written in Rust.
#[repr(C)]
pub struct Native {
    /// Its length is the number of upvalues, which follow.
    header: Header,
    /// What its maker says that it does. The heap never follows this.
    pub definition: NonNull<()>,
    /// The function in Lua that runs when the definition asks for it.
    pub body: Cell<Option<Gc<Closure>>>,
}

impl Gc<Native> {
    #[inline]
    pub fn upvalues(&self) -> &[Cell<Value>] {
        // SAFETY: a native is allocated with this many upvalues.
        unsafe { self.trailing(size_of::<Native>(), self.header.len.get() as usize) }
    }

    #[inline]
    pub fn upvalue(self, index: usize) -> Value {
        self.upvalues()[index].get()
    }

    #[inline]
    pub fn set_upvalue(self, heap: &mut Heap, index: usize, value: Value) {
        self.upvalues()[index].set(value);
        heap.barrier_for(self, value);
    }

    pub(crate) fn trace(self, marker: &mut Marker) {
        marker.optional(self.body.get());
        marker.values(self.upvalues().iter().map(Cell::get));
    }
}

impl Heap {
    #[inline(always)]
    pub fn new_cell(&mut self, value: Value) -> Gc<VarCell> {
        let cell = VarCell { header: Header::new(Class::Cell, 0), value: Cell::new(value) };
        self.allocate(cell, 0)
    }

    /// A closure of `proto`, whose upvalue `n` is `cell(heap, n)`.
    #[inline(always)]
    pub fn new_closure(
        &mut self,
        proto: Gc<Proto>,
        mut cell: impl FnMut(&mut Heap, usize) -> Gc<VarCell>,
    ) -> Gc<Closure> {
        let count = proto.function.upvalues.len();
        let closure = Closure { header: Header::new(Class::Closure, count as u32), proto };
        let closure = self.allocate(closure, count * size_of::<usize>());
        for (index, slot) in closure.cells().iter().enumerate() {
            slot.set(Some(cell(self, index)));
        }
        proto.closures_made.set(proto.closures_made.get().saturating_add(1));
        closure
    }

    pub fn new_native(&mut self, definition: NonNull<()>, upvalues: &[Value]) -> Gc<Native> {
        let header = Header::new(Class::Native, upvalues.len() as u32);
        let native = Native { header, definition, body: Cell::new(None) };
        let native = self.allocate(native, size_of_val(upvalues));
        native.upvalues().iter().zip(upvalues).for_each(|(slot, &value)| slot.set(value));
        native
    }
}
