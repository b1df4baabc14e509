//! Prototypes: compiled functions, and the chunks that they come from.

use std::any::Any;
use std::cell::{Cell, OnceCell, UnsafeCell};

use moonwake_syntax::{Constant, Function, Instr, Pc, Src, Template};

use super::{Native, Str, TableSite};
use crate::collector::Marker;
use crate::gc::{Class, Gc, Header};
use crate::heap::Heap;
use crate::memory::{Charge, List, Map, OutOfMemory, allocation_cost};
use crate::value::Value;

/// What the functions of one `load` share.
#[repr(C)]
pub struct Chunk {
    header: Header,
    /// It is 0 in the library. No other chunk of its heap has the same, dead or alive.
    pub number: u64,
    /// The chunk's name, such as `@file.lua`.
    pub name: Gc<Str>,
    /// The text, from which `string.dump` and the JIT's listings work.
    pub source: Gc<Str>,
    /// It has no debug information to show.
    pub is_stripped: bool,
    /// It is part of the library. Its frames look native, or are hidden.
    pub is_library: bool,
}

impl Chunk {
    /// The name that messages use, of at most 59 bytes.
    #[expect(clippy::disallowed_types, reason = "the heap does not keep it")]
    pub fn short_name(&self) -> Vec<u8> {
        const ROOM: usize = 59;
        let whole = self.name.bytes();
        match whole.split_first() {
            _ if self.is_stripped => b"?".to_vec(),
            Some((b'=', name)) => name[..name.len().min(ROOM)].to_vec(),
            Some((b'@', path)) if path.len() <= ROOM => path.to_vec(),
            Some((b'@', path)) => [b"...", &path[path.len() - (ROOM - 3)..]].concat(),
            _ => {
                let room = ROOM - r#"[string "..."]"#.len();
                let line = whole.split(|&byte| byte == b'\n').next().unwrap_or_default();
                let is_whole = line.len() == whole.len() && line.len() < room;
                let rest: &[u8] = if is_whole { b"" } else { b"..." };
                [b"[string \"", &line[..line.len().min(room)], rest, b"\"]"].concat()
            }
        }
    }

    pub(crate) fn trace(&self, marker: &mut Marker) {
        marker.values([self.name, self.source].map(Value::from).into_iter());
    }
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
pub struct Role {
    /// The native that its frames appear to run. Without one they are hidden.
    pub stands_for: Option<Gc<Native>>,
    pub catch: Catch,
    /// Flags that its frames get, and pass on to their callees.
    pub frame_flags: u8,
    /// Its frames count towards the limit on nested native calls.
    pub nests: bool,
}

/// An instruction in the form that the interpreter runs. The heap does not look inside.
#[repr(C)]
pub struct Lowered(pub UnsafeCell<[u64; 3]>);

#[repr(C)]
pub struct Proto {
    header: Header,
    /// Where compiled calls of it go.
    pub entry: Cell<usize>,
    /// The number of parameters, or `u32::MAX` if it takes `...`.
    pub arity: u32,
    /// No stack has room for that of a stub, so the quick ways to call one all fail.
    pub frame_size: u32,
    /// One entry for each of the function's instructions.
    pub code: List<Lowered>,
    /// Its children have become `children`.
    pub function: Function,
    /// Counts `function`.
    charge: Charge,
    pub constants: List<Value>,
    pub children: List<Gc<Proto>>,
    pub sites: List<TableSite>,
    pub chunk: Gc<Chunk>,
    pub role: Cell<Role>,
    /// How many closures the interpreter has made of it, up to 255. If a loop makes them, the
    /// next one is counted in advance.
    pub closures_made: Cell<u8>,
    /// One of its frames has been seen waiting for a yield.
    pub has_yielded: Cell<bool>,
    #[expect(clippy::disallowed_types, reason = "whoever attaches it counts it")]
    attachment: OnceCell<Box<dyn Any>>,
}

const STUB_FRAME_SIZE: u32 = 1 << 31;

impl Proto {
    /// Whether it has no code yet. It must be given that before it gets a frame.
    #[inline(always)]
    pub fn is_stub(&self) -> bool {
        self.frame_size == STUB_FRAME_SIZE
    }

    #[inline(always)]
    pub fn instr(&self, pc: Pc) -> Instr {
        self.function.code[pc as usize]
    }

    /// The position of the instruction at `code`, which may be just past the end.
    #[inline(always)]
    pub fn pc_of(&self, code: *const Lowered) -> Pc {
        ((code as usize - self.code.as_ptr() as usize) / size_of::<Lowered>()) as Pc
    }

    #[inline(always)]
    pub fn code_at(&self, pc: Pc) -> *const Lowered {
        self.code.as_ptr().wrapping_add(pc as usize)
    }

    /// The value of an operand that is a constant.
    #[inline]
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

    /// Whether programs see nothing of its frames.
    #[inline]
    pub fn is_hidden(&self) -> bool {
        self.chunk.is_library && self.role.get().stands_for.is_none()
    }

    /// What one layer above keeps with the function, made on first use and dropped with it. It
    /// keeps no object alive.
    #[inline]
    #[expect(clippy::disallowed_types, reason = "whoever attaches it counts it")]
    pub fn attachment<T: Any>(&self, make: impl FnOnce() -> T) -> &T {
        let attached = self.attachment.get_or_init(|| Box::new(make()));
        attached.downcast_ref().expect("all attachments have one type")
    }

    /// The attachment, if it has been made.
    #[inline]
    pub fn attached<T: Any>(&self) -> Option<&T> {
        self.attachment.get()?.downcast_ref()
    }

    pub(crate) fn trace(&self, marker: &mut Marker) {
        marker.object(self.chunk);
        marker.values(self.constants.iter().copied());
        self.children.iter().for_each(|&child| marker.object(child));
        self.sites.iter().for_each(|site| marker.object(site.shape()));
        marker.optional(self.role.get().stands_for);
    }

    pub(crate) fn owned_bytes(&self) -> usize {
        self.charge.bytes() + size_of_val(&self.code[..]) + size_of_val(&self.constants[..])
    }
}

/// Gives up the spare room in `function`, and says what memory it then owns. Every field is named,
/// so that a new one cannot be forgotten.
#[expect(clippy::disallowed_types, reason = "this is what counts them")]
fn compact(function: &mut Function) -> usize {
    fn list<T>(list: &mut Vec<T>, owned: impl Fn(&mut T) -> usize) -> usize {
        // Shrinking takes time, and a few bytes would be of no use to anyone.
        if (list.capacity() - list.len()) * size_of::<T>() > 96 {
            // A small block that stays whole serves the next function.
            match size_of_val(&list[..]) < 1024 {
                true => *list = list.split_off(0),
                false => list.shrink_to_fit(),
            }
        }
        allocation_cost(list.capacity() * size_of::<T>())
            + list.iter_mut().map(owned).sum::<usize>()
    }
    let Function {
        code,
        lines,
        constants,
        templates,
        packed,
        origin,
        children: _,
        captured,
        upvalues,
        locals,
        closables,
        params: _,
        is_vararg: _,
        frame_size: _,
        first_line: _,
        last_line: _,
    } = function;
    let text = |constant: &mut Constant| match constant {
        Constant::Str(bytes) => allocation_cost(bytes.allocated()),
        _ => 0,
    };
    list(code, |_| 0)
        + list(lines, |_| 0)
        + list(constants, text)
        + list(templates, |template| list(&mut template.keys, |_| 0))
        + list(packed, |_| 0)
        + list(&mut origin.folded, |(name, value)| {
            allocation_cost(name.0.allocated()) + text(value)
        })
        + list(captured, |_| 0)
        + list(upvalues, |upvalue| allocation_cost(upvalue.name.0.allocated()))
        + list(locals, |local| allocation_cost(local.name.0.allocated()))
        + list(closables, |_| 0)
}

/// A function with its parts on the heap, from which the interpreter makes its own form.
pub struct Lowering<'a> {
    pub function: &'a Function,
    pub constants: &'a [Value],
    pub children: &'a [Gc<Proto>],
    pub sites: &'a [TableSite],
}

/// How prototypes are run until they have compiled code.
#[derive(Clone, Copy)]
pub struct Interpreter {
    /// Appends an entry for each instruction.
    pub lower: fn(&Lowering, &mut List<Lowered>),
    /// Their first [`Proto::entry`].
    pub entry: usize,
}

/// Puts the functions of one chunk on the heap.
struct Loader<'a> {
    heap: &'a mut Heap,
    chunk: Gc<Chunk>,
    /// The long constants so far by their hash, which functions share as they do the short ones.
    long_strings: Map<u32, Gc<Str>>,
    interpreter: Interpreter,
}

impl Loader<'_> {
    fn list<T>(&self, len: usize) -> Result<List<T>, OutOfMemory> {
        let mut list = self.heap.meter.list();
        self.heap.reserve(&mut list, len).and(Ok(list))
    }

    #[inline(always)]
    fn proto(&mut self, mut function: Function) -> Result<Proto, OutOfMemory> {
        let mut children = self.list(function.children.len())?;
        for child in std::mem::take(&mut function.children) {
            children.push(self.new_proto(child)?);
        }
        if !children.is_empty() {
            function.children_in_loops().for_each(|child| children[child].closures_made.set(1));
        }
        let charge = self.heap.meter.charge(compact(&mut function));
        let mut constants = self.list(function.constants.len())?;
        for constant in &function.constants {
            constants.push(self.constant(constant)?);
        }
        let mut sites = self.list(function.templates.len())?;
        sites.extend(function.templates.iter().map(|template| self.site(template, &constants)));
        let mut code = self.list(function.code.len())?;
        let lowering = Lowering {
            function: &function,
            constants: &constants,
            children: &children,
            sites: &sites,
        };
        (self.interpreter.lower)(&lowering, &mut code);
        Ok(Proto {
            header: Header::new(Class::Proto, 0),
            entry: Cell::new(self.interpreter.entry),
            arity: if function.is_vararg { u32::MAX } else { function.params.into() },
            frame_size: if function.is_stub() {
                STUB_FRAME_SIZE
            } else {
                function.frame_size.into()
            },
            code,
            function,
            charge,
            constants,
            children,
            sites,
            chunk: self.chunk,
            role: Cell::default(),
            closures_made: Cell::new(0),
            has_yielded: Cell::new(false),
            attachment: OnceCell::new(),
        })
    }

    fn new_proto(&mut self, function: Function) -> Result<Gc<Proto>, OutOfMemory> {
        let proto = self.proto(function)?;
        Ok(self.heap.allocate_owner(proto))
    }

    fn constant(&mut self, constant: &Constant) -> Result<Value, OutOfMemory> {
        Ok(match *constant {
            Constant::Nil => Value::NIL,
            Constant::Bool(value) => value.into(),
            Constant::Int(value) => value.into(),
            Constant::Float(value) => value.into(),
            Constant::Str(ref bytes) => {
                let string = self.heap.string(bytes)?;
                if string.is_short() {
                    return Ok(string.into());
                }
                let known = *self.long_strings.entry(self.heap.hash_of(string)).or_insert(string);
                if known.equals(string) { known } else { string }.into()
            }
        })
    }

    fn site(&mut self, template: &Template, constants: &[Value]) -> TableSite {
        let keys = template.keys.iter().filter_map(|&key| constants[key as usize].as_str());
        self.heap.new_site(keys, template.later_keys as usize, template.second_argument)
    }
}

impl Heap {
    pub fn new_chunk(&mut self, name: Gc<Str>, source: Gc<Str>, is_stripped: bool) -> Gc<Chunk> {
        self.chunks_made += 1;
        let (header, number) = (Header::new(Class::Chunk, 0), self.chunks_made);
        self.allocate(Chunk { header, number, name, source, is_stripped, is_library: false }, 0)
    }

    /// A chunk of the library, which has no text to show.
    pub fn new_library_chunk(&mut self) -> Gc<Chunk> {
        let [name, source] = [&b"=[C]"[..], b""].map(|text| self.small_string(text));
        let header = Header::new(Class::Chunk, 0);
        let chunk = Chunk { header, number: 0, name, source, is_stripped: false, is_library: true };
        self.allocate(chunk, 0)
    }

    /// Puts a compiled function and its descendants on the heap.
    pub fn new_proto(
        &mut self,
        function: Function,
        chunk: Gc<Chunk>,
        interpreter: Interpreter,
    ) -> Result<Gc<Proto>, OutOfMemory> {
        let long_strings = self.meter.map();
        Loader { heap: self, chunk, long_strings, interpreter }.new_proto(function)
    }

    /// Gives a stub the code of `function`, which was compiled from its origin.
    ///
    /// # Safety
    /// Nothing may be borrowed from the stub.
    pub unsafe fn complete_stub(
        &mut self,
        stub: Gc<Proto>,
        mut function: Function,
        interpreter: Interpreter,
    ) -> Result<(), OutOfMemory> {
        assert!(stub.is_stub() && function.upvalues.len() == stub.function.upvalues.len());
        // Only the enclosing function knew where their cells come from.
        function.upvalues.clone_from(&stub.function.upvalues);
        let (chunk, long_strings) = (stub.chunk, self.meter.map());
        let new = Loader { heap: self, chunk, long_strings, interpreter }.proto(function)?;
        self.barrier(stub);
        // SAFETY: the caller's promise.
        let old = unsafe { &mut *stub.0.as_ptr() };
        (old.frame_size, old.code, old.function) = (new.frame_size, new.code, new.function);
        (old.constants, old.children) = (new.constants, new.children);
        (old.sites, old.charge) = (new.sites, new.charge);
        self.notice_growth();
        Ok(())
    }
}
