//! The values that the C functions of one coroutine index. They are apart from the VM's stack,
//! which compiled code does not keep up to date.
//!
//! Invariant: `start < base <= top`, and those and `limit` are within `storage`. The running function's values
//! are those from `base` to `top`, and the function itself is just below them. No reference to a
//! value outlives the method that made it, bar the one that [`Stack::last`] explains.

use std::cell::{Cell, RefCell};
use std::ffi::c_int;

use moonwake_heap::{Heap, List, Marker, Meter, OutOfMemory, Value};

use crate::abi::LARGEST_STACK;

/// A C function may count on 20 free slots. Pushing makes room anyway.
const FIRST_SIZE: usize = 24;

/// Where the running function's values were at some time, in bytes from the start.
#[derive(Clone, Copy)]
pub struct Window {
    base: usize,
    top: usize,
}

impl Window {
    /// The offset after its last value.
    pub fn end(self) -> usize {
        self.top / size_of::<Value>()
    }

    /// One that starts where this does, and ends where `other` does.
    pub fn up_to(self, other: Window) -> Window {
        Window { top: other.top, ..self }
    }
}

pub struct Stack {
    base: Cell<*mut Value>,
    top: Cell<*mut Value>,
    /// The end of `storage`, unless the stack is armed.
    limit: Cell<*mut Value>,
    start: Cell<*mut Value>,
    storage: RefCell<List<Value>>,
}

impl Stack {
    pub fn new(meter: &Meter) -> Stack {
        let mut storage = meter.list_of([Value::NIL; FIRST_SIZE]);
        let start = storage.as_mut_ptr();
        let at = |offset| Cell::new(start.wrapping_add(offset));
        Stack {
            base: at(1),
            top: at(1),
            limit: at(FIRST_SIZE),
            start: at(0),
            storage: storage.into(),
        }
    }

    #[inline(always)]
    fn offset_of(&self, place: *mut Value) -> usize {
        (place.addr() - self.start.get().addr()) / size_of::<Value>()
    }

    /// The offset of the first of the running function's values.
    #[inline(always)]
    pub fn base(&self) -> usize {
        self.offset_of(self.base.get())
    }

    #[inline(always)]
    pub fn top(&self) -> usize {
        self.offset_of(self.top.get())
    }

    /// How many values the running function has.
    #[inline(always)]
    pub fn len(&self) -> usize {
        (self.top.get().addr() - self.base.get().addr()) / size_of::<Value>()
    }

    #[inline(always)]
    pub fn window(&self) -> Window {
        let start = self.start.get().addr();
        Window { base: self.base.get().addr() - start, top: self.top.get().addr() - start }
    }

    /// Goes back to an earlier window of this stack, and drops the values above that.
    #[inline(always)]
    pub fn restore(&self, window: Window) {
        let top = self.start.get().wrapping_byte_add(window.top).min(self.top.get());
        self.top.set(top);
        self.base.set(self.start.get().wrapping_byte_add(window.base).min(top));
    }

    /// The same for the window that [`Stack::try_enter`] gave for the running function.
    #[inline(always)]
    pub fn leave(&self, outer: Window) {
        debug_assert!(outer.top < self.window().base);
        self.top.set(self.start.get().wrapping_byte_add(outer.top));
        self.base.set(self.start.get().wrapping_byte_add(outer.base));
    }

    /// Hides all its values, until the window that this gives is restored.
    #[inline(always)]
    pub fn hide(&self) -> Window {
        let window = self.window();
        self.base.set(self.top.get());
        window
    }

    /// Drops every value, in whichever window.
    pub fn clear(&self) {
        self.restore(Window { base: size_of::<Value>(), top: size_of::<Value>() });
    }

    /// Where the value at an index of the API's is, if there is one.
    #[inline(always)]
    fn place(&self, index: c_int) -> Option<*mut Value> {
        let origin = if index > 0 { self.base.get().wrapping_sub(1) } else { self.top.get() };
        let place = origin.wrapping_offset(index as isize);
        (self.base.get()..self.top.get()).contains(&place).then_some(place)
    }

    pub fn offset(&self, index: c_int) -> Option<usize> {
        self.place(index).map(|place| self.offset_of(place))
    }

    #[inline(always)]
    pub fn get(&self, index: c_int) -> Option<Value> {
        // SAFETY: the module's invariant.
        self.place(index).map(|place| unsafe { Value::read_fresh(place) })
    }

    /// Stores at an index, and tells whether that has a value.
    #[inline(always)]
    pub fn set(&self, index: c_int, value: Value) -> bool {
        // SAFETY: the module's invariant.
        self.place(index).map(|place| unsafe { place.write(value) }).is_some()
    }

    pub fn at_offset(&self, offset: usize) -> Value {
        // SAFETY: the module's invariant.
        (offset < self.top()).then(|| unsafe { self.start.get().add(offset).read() }).into()
    }

    /// The running function.
    #[inline(always)]
    pub fn function(&self) -> Value {
        // SAFETY: the module's invariant.
        unsafe { Value::read_fresh(self.base.get().sub(1)) }
    }

    #[inline(always)]
    pub fn has_room(&self, more: usize) -> bool {
        self.top.get().wrapping_add(more) <= self.limit.get()
    }

    /// Pushes a value, and tells whether there was room.
    #[inline(always)]
    pub fn try_push(&self, value: Value) -> bool {
        let top = self.top.get();
        let has_room = top < self.limit.get();
        if has_room {
            // SAFETY: the module's invariant.
            unsafe { top.write(value) };
            self.top.set(top.wrapping_add(1));
        }
        has_room
    }

    /// Pushes these values, if there is room for them all.
    #[inline(always)]
    pub fn try_push_all(&self, values: &[Value]) -> bool {
        let (first, has_room) = (self.top.get(), self.has_room(values.len()));
        if has_room {
            for (n, value) in values.iter().enumerate() {
                // SAFETY: there is room for this many.
                unsafe { first.add(n).write(Value::copy_of(value)) };
            }
            self.top.set(first.wrapping_add(values.len()));
        }
        has_room
    }

    /// Starts a function's window, with the function and its arguments, if there is room for them.
    #[inline(always)]
    pub fn try_enter(&self, call: &[Value]) -> Option<Window> {
        let (outer, first) = (self.window(), self.top.get());
        let has_room = match call {
            [] => false,
            // Most calls are short, and a loop would cost them more than their values.
            [_] => self.try_push_all(&call[..1]),
            [_, _] => self.try_push_all(&call[..2]),
            [_, _, _] => self.try_push_all(&call[..3]),
            _ => self.try_push_all(call),
        };
        has_room.then(|| {
            self.base.set(first.wrapping_add(1));
            outer
        })
    }

    #[inline(always)]
    pub fn drop(&self, count: usize) {
        self.top.set(self.top.get().wrapping_sub(count).max(self.base.get()));
    }

    /// Shows `look` the last `count` values, or as many as there are. It must not use this stack.
    #[inline(always)]
    pub fn last<T>(&self, count: usize, look: impl FnOnce(&mut [Value]) -> T) -> T {
        let count = count.min(self.len());
        // SAFETY: the module's invariant.
        look(unsafe { std::slice::from_raw_parts_mut(self.top.get().sub(count), count) })
    }

    /// Makes the next push fail, until [`Stack::disarm`].
    pub fn arm(&self) {
        self.limit.set(self.start.get());
    }

    /// Tells whether it was armed.
    pub fn disarm(&self) -> bool {
        let end = self.start.get().wrapping_add(self.storage.borrow().len());
        self.limit.replace(end) != end
    }

    /// Makes room for this many `more` values.
    pub fn reserve(&self, heap: &Heap, more: usize) -> Result<(), OutOfMemory> {
        let (base, top, len) = (self.base(), self.top(), self.storage.borrow().len());
        if top + more <= len {
            return Ok(());
        }
        let (was_armed, wanted) =
            (self.limit == self.start, (top + more).max(LARGEST_STACK.min(2 * len)));
        let mut storage = self.storage.borrow_mut();
        heap.reserve(&mut storage, wanted - len)?;
        storage.resize(wanted, Value::NIL);
        let start = storage.as_mut_ptr();
        self.start.set(start);
        self.base.set(start.wrapping_add(base));
        self.top.set(start.wrapping_add(top));
        self.limit.set(start.wrapping_add(if was_armed { 0 } else { wanted }));
        Ok(())
    }

    pub fn trace(&self, marker: &mut Marker) {
        marker.values((0..self.top()).map(|offset| self.at_offset(offset)));
    }
}

/// Moves the last value to the front. There are mostly too few for `rotate_right` to pay.
#[inline(always)]
pub fn sink_last(values: &mut [Value]) {
    let Some(mut carried) = values.last().map(Value::copy_of) else { return };
    values.iter_mut().for_each(|place| carried = std::mem::replace(place, carried));
}

/// Moves the first value to the end.
#[inline(always)]
pub fn raise_first(values: &mut [Value]) {
    let Some(mut carried) = values.first().map(Value::copy_of) else { return };
    values.iter_mut().rev().for_each(|place| carried = std::mem::replace(place, carried));
}
