//! The state of one Lua universe, and its roots.

use moonwake_heap::{
    Chunk, Closure, Event, Gc, Heap, List, Marker, OutOfMemory, Stack, Status, Str, Table, Tag,
    Thread, Value,
};
use moonwake_syntax::Function;

use crate::error::Result;
use crate::exec::{Fuel, lower};
use crate::jit::{Jit, JitOptions};
use crate::library::{self, LibraryOptions, LibraryState};
use crate::text::Digits;

#[repr(C)]
pub struct Vm {
    /// First, so that compiled code's context pointer is also the VM's address.
    pub heap: Heap,
    /// The stack of the running coroutine.
    pub stack: Stack,
    pub thread: Gc<Thread>,
    pub main_thread: Gc<Thread>,
    /// How many frames a coroutine may have.
    pub frame_limit: usize,
    /// The recorder or a hook must see every instruction before it runs.
    pub stepping: bool,
    /// Values in transit from a native, or between coroutines. They are not roots.
    pub returns: List<Value>,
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
    pub jit: Jit,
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

    /// A VM with the standard library. It is boxed because compiled code holds its address.
    pub fn new(jit: JitOptions, library: LibraryOptions) -> Box<Vm> {
        // SAFETY: objects leave the VM only in handles, which check that it exists and is theirs.
        let mut heap = unsafe { Heap::new() };
        let [globals, registry, private] = [(); 3].map(|()| heap.new_table());
        globals.make_own(&mut heap);
        private.make_own(&mut heap);
        let thread = heap.new_thread(Value::NIL);
        thread.status.set(Status::Active);
        let mut vm = Box::new(Vm {
            stack: thread.stack.take(),
            thread,
            main_thread: thread,
            frame_limit: Vm::DEFAULT_FRAME_LIMIT,
            stepping: false,
            returns: heap.meter().list(),
            globals,
            registry,
            private,
            type_metatables: Default::default(),
            type_names: Tag::ALL.map(|tag| heap.small_string(tag.type_name().as_bytes())),
            memory_message: heap.small_string(b"not enough memory"),
            library: LibraryState::new(library, heap.meter()),
            fuel: Fuel::default(),
            jit: Jit::new(jit, heap.meter()),
            heap,
        });
        assert!(library::install(&mut vm).is_ok(), "no memory for the standard library");
        vm
    }

    pub fn trace_roots(&mut self, marker: &mut Marker, top: usize) {
        self.stack.trace(marker, top);
        self.library.trace(marker);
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
    /// table this may discard compiled code, so the caller must have [`Access::Frames`].
    ///
    /// [`Access::Frames`]: crate::native::Access::Frames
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
                self.note_type_metatable_changed(index);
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

    /// A closure of the chunk's function number `ordinal`, with fresh upvalues of which the first
    /// is `environment`.
    pub fn instantiate(
        &mut self,
        function: Function,
        chunk: Gc<Chunk>,
        ordinal: u32,
        environment: Value,
    ) -> Result<Gc<Closure>> {
        self.jit.show_bytecode(&function, &chunk);
        let proto = self.heap.new_proto(function, chunk, ordinal, lower)?;
        let cell = |heap: &mut Heap, n| heap.new_cell((n == 0).then_some(environment).into());
        Ok(self.heap.new_closure(proto, cell))
    }
}
