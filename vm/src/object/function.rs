//! Functions: prototypes, closures over cells, and natives.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use moonwake_syntax::{Constant, Function, Instr, Pc, Src};

use super::{Shape, Str};
use crate::exec::{Code, lower};
use crate::heap::{Class, Gc, Header, Heap, Marker};
use crate::jit::ProtoProfile;
use crate::native::NativeDef;
use crate::value::Value;

/// What the functions of one `load` share.
pub struct Chunk {
    /// The chunk's name, such as `@file.lua`.
    pub name: Box<[u8]>,
    /// The text, from which `string.dump` and the JIT's listings work.
    pub source: Box<[u8]>,
    /// It has no debug information to show.
    pub is_stripped: bool,
    /// It is part of the library. Its frames look native, or are hidden.
    pub is_library: bool,
}

/// What a function does with the errors raised below its frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Catch {
    /// Lets them pass.
    #[default]
    No,
    /// Returns false and the error.
    Plain,
    /// Does so once its second parameter, unless nil, has handled the error.
    WithHandler,
}

/// What sets a function of the library that is written in Lua apart.
#[derive(Clone, Copy, Default)]
pub struct Builtin {
    /// The native that its frames appear to run. Without one they are hidden.
    pub stands_for: Option<Gc<Native>>,
    pub catch: Catch,
    /// Flags that its frames get, and pass on to their callees.
    pub frame_flags: u8,
    /// Its frames count towards the limit on nested native calls.
    pub nests: bool,
}

/// A table constructor, and what has been learnt about its tables.
pub struct TableSite {
    pub shape: Gc<Shape>,
}

#[repr(C)]
pub struct Proto {
    header: Header,
    /// The address of the compiled code for calls, or 0.
    pub entry: Cell<usize>,
    /// The number of parameters, or `u32::MAX` if it takes `...`.
    pub arity: u32,
    pub frame_size: u32,
    /// What the interpreter runs: one entry for each of the function's instructions.
    pub code: Box<[Code]>,
    /// Of its children only the upvalues are left. The rest has become `children`.
    pub function: Function,
    pub constants: Box<[Value]>,
    pub children: Box<[Gc<Proto>]>,
    pub sites: Box<[TableSite]>,
    pub chunk: Rc<Chunk>,
    /// Its number among the chunk's functions, parents first.
    pub ordinal: u32,
    pub builtin: Cell<Builtin>,
    /// How many closures the interpreter has made of it, up to 255.
    pub closures_made: Cell<u8>,
    /// One of its frames has been seen waiting for a yield.
    pub has_yielded: Cell<bool>,
    pub profile: RefCell<ProtoProfile>,
}

impl Proto {
    #[inline(always)]
    pub fn instr(&self, pc: Pc) -> Instr {
        self.function.code[pc as usize]
    }

    /// The position of the instruction at `code`, which may be just past the end.
    #[inline(always)]
    pub fn pc_of(&self, code: *const Code) -> Pc {
        ((code as usize - self.code.as_ptr() as usize) / size_of::<Code>()) as Pc
    }

    #[inline(always)]
    pub fn code_at(&self, pc: Pc) -> *const Code {
        self.code.as_ptr().wrapping_add(pc as usize)
    }

    /// The value of an operand that is a constant.
    pub fn constant(&self, src: Src) -> Option<Value> {
        match src {
            Src::Const(index) => Some(self.constants[index as usize]),
            Src::Reg(_) => None,
        }
    }

    /// The source line of an instruction, if the function has lines to show.
    pub fn line(&self, pc: Pc) -> Option<u32> {
        let has_lines = !self.chunk.is_stripped && !self.chunk.is_library;
        self.function.lines.get(pc as usize).copied().filter(|_| has_lines)
    }

    pub fn trace(&self, marker: &mut Marker) {
        marker.values(self.constants.iter().copied());
        self.children.iter().for_each(|&child| marker.object(child));
        self.sites.iter().for_each(|site| marker.object(site.shape));
        marker.optional(self.builtin.get().stands_for);
    }

    pub fn forget_dead_shapes(&self) {
        self.code.iter().for_each(Code::forget_dead_shape);
    }

    pub fn external_size(&self) -> usize {
        let per_instruction = size_of::<Code>() + size_of::<Instr>() + size_of::<u32>();
        let source = if self.ordinal == 0 { self.chunk.source.len() } else { 0 };
        self.code.len() * per_instruction + self.constants.len() * 3 * size_of::<Value>() + source
    }
}

/// Its cells follow it, as many as the header's length.
#[repr(C)]
pub struct Closure {
    header: Header,
    pub proto: Gc<Proto>,
}

impl Gc<Closure> {
    #[inline(always)]
    pub fn cells<'a>(self) -> &'a [Cell<Option<Gc<VarCell>>>] {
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
    pub def: &'static NativeDef,
    /// The function in Lua that runs when the definition asks for it.
    pub body: Cell<Option<Gc<Closure>>>,
}

impl Gc<Native> {
    pub fn upvalues<'a>(self) -> &'a [Cell<Value>] {
        // SAFETY: a native is allocated with this many upvalues.
        unsafe { self.trailing(size_of::<Native>(), self.header.len.get() as usize) }
    }

    pub fn upvalue(self, index: usize) -> Value {
        self.upvalues()[index].get()
    }

    pub fn trace(self, marker: &mut Marker) {
        marker.optional(self.body.get());
        marker.values(self.upvalues().iter().map(Cell::get));
    }
}

/// The long constants of a chunk so far, which its functions share as they do the short ones.
type LongStrings<'a> = HashMap<&'a [u8], Gc<Str>>;

impl Heap {
    #[inline(always)]
    pub fn new_cell(&mut self, value: Value) -> Gc<VarCell> {
        let cell = VarCell { header: Header::new(Class::Cell, 0), value: Cell::new(value) };
        self.allocate(cell, size_of::<VarCell>())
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
        let closure = self.allocate(closure, size_of::<Closure>() + count * size_of::<usize>());
        for (index, slot) in closure.cells().iter().enumerate() {
            slot.set(Some(cell(self, index)));
        }
        proto.closures_made.set(proto.closures_made.get().saturating_add(1));
        closure
    }

    pub fn new_native(&mut self, def: &'static NativeDef, upvalues: &[Value]) -> Gc<Native> {
        let header = Header::new(Class::Native, upvalues.len() as u32);
        let native = Native { header, def, body: Cell::new(None) };
        let native = self.allocate(native, size_of::<Native>() + size_of_val(upvalues));
        native.upvalues().iter().zip(upvalues).for_each(|(slot, &value)| slot.set(value));
        native
    }

    /// Puts a compiled function and its descendants on the heap, numbering them from `ordinal`.
    pub fn new_proto(
        &mut self,
        mut function: Function,
        chunk: &Rc<Chunk>,
        ordinal: &mut u32,
        long_strings: &mut LongStrings,
    ) -> Gc<Proto> {
        let own_ordinal = *ordinal;
        *ordinal += 1;
        let outline =
            |child: &Function| Function { upvalues: child.upvalues.clone(), ..Function::default() };
        let outlines = function.children.iter().map(outline).collect();
        let children = std::mem::replace(&mut function.children, outlines).into_iter();
        let children: Box<[_]> =
            children.map(|f| self.new_proto(f, chunk, ordinal, long_strings)).collect();
        let constants: Box<[_]> =
            function.constants.iter().map(|c| self.constant(c, long_strings)).collect();
        let sites: Box<[_]> =
            function.templates.iter().map(|template| self.site(template, &constants)).collect();
        let proto = Proto {
            header: Header::new(Class::Proto, 0),
            entry: Cell::new(0),
            arity: if function.is_vararg { u32::MAX } else { function.params.into() },
            frame_size: function.frame_size.into(),
            code: lower(&function, &constants, &children, &sites),
            function,
            constants,
            children,
            sites,
            chunk: Rc::clone(chunk),
            ordinal: own_ordinal,
            builtin: Cell::default(),
            closures_made: Cell::new(0),
            has_yielded: Cell::new(false),
            profile: RefCell::default(),
        };
        let external = proto.external_size();
        self.allocate_owner(proto, external)
    }

    fn constant(&mut self, constant: &Constant, long_strings: &mut LongStrings) -> Value {
        match *constant {
            Constant::Nil => Value::NIL,
            Constant::Bool(value) => value.into(),
            Constant::Int(value) => value.into(),
            Constant::Float(value) => value.into(),
            Constant::Str(ref bytes) if bytes.len() > Str::LONGEST_SHORT => {
                let string = self.string(bytes);
                (*long_strings.entry(string.bytes()).or_insert(string)).into()
            }
            Constant::Str(ref bytes) => self.string(bytes).into(),
        }
    }

    fn site(&mut self, template: &moonwake_syntax::Template, constants: &[Value]) -> TableSite {
        let keys = template.keys.iter().filter_map(|&key| constants[key as usize].as_str());
        let keys: Vec<_> = keys.filter(|key| key.is_short()).collect();
        let slots = keys.len() + template.later_keys as usize;
        let mut shape = self.empty_shape(slots, template.second_argument);
        for key in keys {
            if shape.find(key).is_none() && shape.has_room_for_key() {
                shape = self.shape_with_key(shape, key).0;
            }
        }
        TableSite { shape }
    }
}
