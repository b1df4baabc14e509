//! The state of one Lua universe, and its roots.
//!
//! Invariant: this knows neither how instructions run nor the JIT. It reaches what lies above it
//! only through [`Services`].

mod assumptions;
mod fuel;
mod library_state;
mod outcome;
mod pins;
mod random;
mod segments;

use std::cell::RefCell;
use std::rc::Rc;

use moonwake_heap::{
    Event, Gc, Heap, List, Marker, Native, OutOfMemory, Stack, Status, Str, Table, Tag, Thread,
    Value,
};

pub use self::assumptions::{Assumptions, Broken};
pub use self::fuel::Fuel;
pub use self::library_state::{LibraryOptions, LibraryState, Linked, Linker};
pub use self::outcome::{Ret, Unfinished};
pub use self::pins::Pins;
pub use self::random::{Random, unpredictable_seed};
pub use self::segments::{Cut, Pending, Segments};
use crate::error::{Error, Result};
use crate::text::Digits;

/// What the VM's owner does for it.
#[derive(Clone, Copy)]
pub struct Services {
    /// See [`Vm::collect`].
    pub collect: fn(&mut Vm, bool, usize),
    /// Gives a native its body in Lua.
    pub compile_body: fn(&mut Vm, Gc<Native>) -> Result<()>,
    /// The innermost frame may be calling `hints.position`.
    pub note_position_hint: fn(&mut Vm),
    /// Runs the frames of a segment, until the first has returned.
    pub interpret: fn(&mut Vm) -> Result<()>,
    /// Where compiled calls of a function without code go, unless it has varargs.
    pub entry_without_code: usize,
}

/// Why the interpreter steps.
#[derive(Default)]
pub struct Recorded {
    /// The recorder must see each instruction.
    pub is_on: bool,
    /// A frame that it waited for has returned: its coroutine's address, and its depth there.
    pub returned: Option<(usize, usize)>,
}

#[repr(C)]
pub struct Vm {
    /// First, so that compiled code's context pointer is also the VM's address.
    pub heap: Heap,
    /// The stack of the running coroutine, or the innermost segment of that.
    pub stack: Stack,
    pub segments: Segments,
    pub thread: Gc<Thread>,
    pub main_thread: Gc<Thread>,
    /// How many frames a coroutine may have.
    pub frame_limit: usize,
    /// How many varargs the frame has in which the innermost compiled loop runs.
    pub varargs_on_stack: u32,
    /// The recorder or a hook must see every instruction before it runs.
    pub stepping: bool,
    /// Values in transit from a native, or between coroutines. They are not roots.
    pub returns: List<Value>,
    /// The [`Halt::Returned`](crate::error::Halt) of the host's last call, to spare the next its box.
    pub returned: Option<Error>,
    pub globals: Gc<Table>,
    pub registry: Gc<Table>,
    /// The globals of the library's own Lua code.
    pub private: Gc<Table>,
    /// The metatables that all values of a type share, by [`metatable_index`].
    pub(crate) type_metatables: [Option<Gc<Table>>; Tag::ALL.len()],
    /// The name of each tag's type.
    pub type_names: [Gc<Str>; Tag::ALL.len()],
    /// Made in advance, since it is needed when nothing can be allocated.
    pub memory_message: Gc<Str>,
    pub library: LibraryState,
    pub fuel: Fuel,
    pub assumptions: Assumptions,
    pub pins: Rc<RefCell<Pins>>,
    pub recorded: Recorded,
    /// A call of a native that compiled code has left to the interpreter, with its values.
    pub unfinished: Option<(Vec<Value>, Unfinished)>,
    /// Whether to print the bytecode of each chunk that is loaded.
    pub shows_bytecode: bool,
    /// The part of the heap's count that is the JIT's traces and code.
    pub jit_bytes: usize,
    pub services: Services,
}

pub fn metatable_index(tag: Tag) -> usize {
    let representative = match tag {
        Tag::True => Tag::False,
        Tag::Float => Tag::Int,
        Tag::Native => Tag::Closure,
        other => other,
    };
    representative as usize
}

impl Vm {
    pub const DEFAULT_FRAME_LIMIT: usize = 200_000;
    /// The most values that one call may pass or return.
    pub const MOST_VALUES: usize = 1_000_000;

    /// The memory that the program is told of. The JIT's would look like a leak of its own.
    pub fn program_bytes(&self) -> usize {
        self.heap.bytes_in_use().saturating_sub(self.jit_bytes)
    }

    /// A VM without any library.
    ///
    /// # Safety
    /// Before it is used it must be put into the owner that the services expect, and stay there.
    pub unsafe fn new(library: LibraryOptions, services: Services) -> Vm {
        // SAFETY: objects leave the VM only in handles, which check that it exists and is theirs.
        let mut heap = unsafe { Heap::new() };
        let [globals, registry, private] = [(); 3].map(|()| heap.new_table());
        globals.make_own(&mut heap);
        private.make_own(&mut heap);
        let thread = heap.new_thread(Value::NIL);
        thread.status.set(Status::Active);
        Vm {
            stack: thread.stack.take(),
            segments: Segments::default(),
            thread,
            main_thread: thread,
            frame_limit: Vm::DEFAULT_FRAME_LIMIT,
            varargs_on_stack: 0,
            stepping: false,
            returns: heap.meter().list(),
            returned: None,
            globals,
            registry,
            private,
            type_metatables: Default::default(),
            type_names: Tag::ALL.map(|tag| heap.small_string(tag.type_name().as_bytes())),
            memory_message: heap.small_string(b"not enough memory"),
            library: LibraryState::new(library, heap.meter()),
            fuel: Fuel::default(),
            assumptions: Assumptions::default(),
            pins: Rc::new(RefCell::new(Pins::new(heap.meter()))),
            recorded: Recorded::default(),
            unfinished: None,
            shows_bytecode: false,
            jit_bytes: 0,
            services,
            heap,
        }
    }

    /// Collects as much as is due, or all garbage. The running stack's values from `top` up must be dead.
    pub fn collect(&mut self, is_full: bool, top: usize) {
        (self.services.collect)(self, is_full, top);
    }

    pub fn update_stepping(&mut self) {
        let Recorded { is_on, returned } = self.recorded;
        self.stepping = is_on || returned.is_some() || self.thread.has_hook();
    }

    /// The debug library is about to change a variable behind the compiler's back.
    pub fn distrust_constant_cells(&mut self) {
        self.assumptions.note(&self.heap, Broken::ConstantCells);
    }

    /// From now on, compiled loops must keep collections coming.
    pub fn note_collections_are_observed(&mut self) {
        if self.heap.observe_collections() {
            self.assumptions.note(&self.heap, Broken::UnobservedCollections);
        }
    }

    pub fn trace_roots(&mut self, marker: &mut Marker, top: usize) {
        assert!(!self.segments.is_in_use(), "compiled frames hold objects that nothing marks");
        self.segments.clear();
        self.stack.trace(marker, top);
        self.library.trace(marker);
        self.pins.borrow().trace(marker);
        [self.thread, self.main_thread].into_iter().for_each(|thread| marker.object(thread));
        [self.globals, self.registry, self.private].into_iter().for_each(|t| marker.object(t));
        self.type_metatables.iter().for_each(|&metatable| marker.optional(metatable));
        self.type_names.iter().chain([&self.memory_message]).for_each(|&name| marker.object(name));
    }

    #[inline]
    pub fn string(&mut self, bytes: impl AsRef<[u8]>) -> std::result::Result<Value, OutOfMemory> {
        self.heap.string(bytes.as_ref()).map(Value::from)
    }

    /// A string that the VM's own source spells.
    pub fn word(&mut self, text: &'static str) -> Value {
        self.heap.small_string(text.as_bytes()).into()
    }

    /// The string itself, or the text of a number.
    #[inline]
    pub fn coerce_to_string(&mut self, value: Value) -> Option<Gc<Str>> {
        value.as_str().or_else(|| Some(self.heap.small_string(Digits::of(value)?.bytes())))
    }

    /// The value of a name in a table of the VM's own.
    pub fn field(&mut self, table: Gc<Table>, name: &str) -> Value {
        table.raw_get(self.heap.small_string(name.as_bytes()).into())
    }

    /// The metatable of `value`, for the program to see.
    #[inline]
    pub fn shown_metatable(&mut self, value: Value) -> Option<Gc<Table>> {
        match value.as_table() {
            Some(table) => table.shown_metatable(&mut self.heap),
            None => self.metatable(value),
        }
    }

    /// The same only for looking into, since it may be a stand-in.
    #[inline]
    pub fn metatable(&self, value: Value) -> Option<Gc<Table>> {
        if let Some(table) = value.as_table() {
            table.metatable()
        } else if let Some(userdata) = value.as_userdata() {
            userdata.metatable.get()
        } else {
            self.type_metatables[metatable_index(value.tag())]
        }
    }

    /// The metamethod of `value` for `event`, or nil.
    #[inline]
    pub fn metamethod(&self, value: Value, event: Event) -> Value {
        let metatable = self.metatable(value).filter(|table| table.shape().may_have(event));
        metatable.map(|table| table.get_short(self.heap.event_name(event))).into()
    }

    /// Sets the metatable of any value, and arranges for its finalizer. For a value that is not a
    /// table this may discard compiled code, so the caller must have a frame.
    pub fn set_metatable(&mut self, value: Value, metatable: Option<Gc<Table>>) {
        if let Some(table) = value.as_table() {
            table.set_metatable(&mut self.heap, metatable);
        } else if let Some(userdata) = value.as_userdata() {
            userdata.metatable.set(metatable);
            self.heap.barrier(userdata);
        } else {
            let index = metatable_index(value.tag());
            let old = std::mem::replace(&mut self.type_metatables[index], metatable);
            if old != metatable {
                self.assumptions.note(&self.heap, Broken::TypeMetatable(index));
            }
            return;
        }
        let has_finalizer = !self.metamethod(value, Event::Gc).is_nil();
        if has_finalizer {
            self.heap.add_finalizer(value);
        }
        if has_finalizer || !self.metamethod(value, Event::Mode).is_nil() {
            self.note_collections_are_observed();
        }
    }
}
