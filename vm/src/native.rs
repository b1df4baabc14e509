//! The interface between the VM and the functions that are written in Rust.
//!
//! Invariant: a native never runs Lua code. One that would have to has a *body* in Lua, which runs
//! in its place, so that traces, errors and yields go through it like any other function. Or it
//! starts a call, and leaves the rest of its work to its *continuation*.

use std::ops::Range;
use std::ptr::NonNull;

use moonwake_backend::Context;
use moonwake_heap::{Catch, Gc, Native, Str, Table, Value};
use moonwake_ir::Slot;

use crate::builtin::Builtin;
use crate::error::{Error, FROZEN, Result};
use crate::vm::Vm;
pub use crate::vm::{Ret, Unfinished};

/// What a native may touch. Compiled code relies on it. Any native may allocate and raise errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// It reads no table and changes none, bar those that it makes. It may use the outside world,
    /// its own upvalues, userdata and the library's state.
    NoTables,
    /// It may also read tables.
    ReadsTables,
    /// It may also change tables and cells.
    WritesTables,
    /// It looks at frames, switches coroutines, collects, sets hooks, changes what compiled code
    /// assumes, or returns [`Ret::Instead`]. It runs in a frame of its own, and compiled callers
    /// unwind into heap frames first.
    Frames,
}

pub type NativeFn = fn(&mut Vm, Args) -> Result<Ret>;
pub type Entry = unsafe extern "C" fn(*mut Context, *const Slot, usize) -> Slot;
pub type Continuation = fn(&mut Vm, Range<usize>) -> Result<Ret>;

/// When a native's body in Lua runs instead of its Rust function, and how its frames behave.
#[derive(Clone, Copy)]
pub struct Body {
    /// Has no effect of its own. Traces assume that the body is also right for any other call
    /// with as many arguments whose first three have the same tags, whatever this would say.
    pub when: fn(&Vm, Args) -> bool,
    pub may_yield: bool,
    pub catch: Catch,
}

pub struct NativeDef {
    /// Its name as the manual has it, such as `string.rep`.
    pub name: &'static str,
    /// What the recorder knows it as.
    pub builtin: Option<Builtin>,
    pub call: NativeFn,
    pub access: Access,
    pub body: Option<Body>,
    /// Only the library's own Lua code calls it, and its errors are those of that caller.
    pub is_helper: bool,
    /// It changes nothing before it runs out of memory, so it is tried again after a collection.
    pub is_repeatable: bool,
    /// What compiled code calls, although the access is [`Access::Frames`]. That keeps to
    /// [`Access::WritesTables`], and waits for its frame before it does more. Its result is like
    /// that of [`Vm::run_for_compiled_code`].
    pub in_place: Option<fn(&mut Vm, Args) -> i64>,
    /// The same with the convention of compiled code, where one call less is worth having.
    pub entry: Option<Entry>,
    /// Runs in the native's frame once a call by [`Vm::call_and_continue`] has returned. It is told
    /// where on the stack the results are.
    pub continuation: Option<Continuation>,
    /// Its first upvalue is the address of C code. The others are the program's to see and set.
    pub is_foreign: bool,
}

impl NativeDef {
    pub const fn new(name: &'static str, access: Access, call: NativeFn) -> NativeDef {
        NativeDef {
            name,
            builtin: Builtin::named(name),
            call,
            access,
            body: None,
            is_helper: false,
            is_repeatable: false,
            in_place: None,
            entry: None,
            continuation: None,
            is_foreign: false,
        }
    }

    pub const fn helper(name: &'static str, access: Access, call: NativeFn) -> NativeDef {
        NativeDef { is_helper: true, ..NativeDef::new(name, access, call) }
    }

    pub const fn repeatable(self) -> NativeDef {
        NativeDef { is_repeatable: true, ..self }
    }

    /// Adds a body that a coroutine cannot yield across.
    pub const fn with_body(self, when: fn(&Vm, Args) -> bool) -> NativeDef {
        NativeDef { body: Some(Body { when, may_yield: false, catch: Catch::No }), ..self }
    }

    pub const fn with_yielding_body(self, when: fn(&Vm, Args) -> bool, catch: Catch) -> NativeDef {
        NativeDef { body: Some(Body { when, may_yield: true, catch }), ..self }
    }
}

/// Leads from a native on the heap to what it does.
pub trait Defined {
    fn def(&self) -> &'static NativeDef;
}

impl Defined for Native {
    #[inline(always)]
    fn def(&self) -> &'static NativeDef {
        // SAFETY: only `Vm::new_native` makes natives.
        unsafe { self.definition.cast().as_ref() }
    }
}

/// The function and the arguments of a call. Arguments count from 1, as in error messages.
#[derive(Clone, Copy)]
pub struct Args {
    function: *const Value,
    count: usize,
}

#[expect(clippy::len_without_is_empty)]
impl Args {
    /// # Safety
    /// `function` must point to a native and `count` more values, which stay in place while the
    /// result is in use. A native upholds that by not growing or shrinking the stack that it was
    /// called on, or by being done with its arguments first.
    #[inline(always)]
    pub unsafe fn new(function: *const Value, count: usize) -> Args {
        Args { function, count }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.count
    }

    /// The native being called, for its upvalues.
    #[inline(always)]
    pub fn callee(self) -> Gc<Native> {
        self.get(0).as_native().expect("a native is being called")
    }

    /// Argument `n`, or nil if there is none.
    #[inline(always)]
    pub fn get(self, n: usize) -> Value {
        if n <= self.count {
            // SAFETY: the promise made to `new`.
            unsafe { Value::read_fresh(self.function.add(n)) }
        } else {
            Value::NIL
        }
    }

    /// The native and then its arguments.
    #[inline(always)]
    pub fn all(&self) -> &[Value] {
        // SAFETY: the promise made to `new`.
        unsafe { std::slice::from_raw_parts(self.function, 1 + self.count) }
    }

    /// The arguments from `n` on.
    #[inline]
    pub fn from(self, n: usize) -> impl ExactSizeIterator<Item = Value> + Clone {
        (n..self.count + 1).map(move |n| self.get(n))
    }

    /// "bad argument #n to 'f' (`expected` expected, got …)"
    #[cold]
    pub fn type_error(self, n: usize, expected: &'static str) -> Error {
        Error::argument_type(n, expected, (n <= self.count).then(|| self.get(n)))
    }

    /// Argument `n`, which may be nil but not missing.
    #[inline]
    pub fn any(self, n: usize) -> Result<Value> {
        if n <= self.count { Ok(self.get(n)) } else { Err(Error::argument(n, "value expected")) }
    }

    #[inline]
    pub fn int(self, n: usize) -> Result<i64> {
        self.get(n).coerce_to_int().ok_or_else(|| match self.get(n).coerce_to_number() {
            Some(_) => Error::argument(n, "number has no integer representation"),
            None => self.type_error(n, "number"),
        })
    }

    #[inline]
    pub fn int_or(self, n: usize, default: i64) -> Result<i64> {
        if self.get(n).is_nil() { Ok(default) } else { self.int(n) }
    }

    #[inline]
    pub fn float(self, n: usize) -> Result<f64> {
        let coerced = || Value::from(self.get(n).coerce_to_number()).number_as_float();
        self.get(n).number_as_float().or_else(coerced).ok_or_else(|| self.type_error(n, "number"))
    }

    /// A string, or a number turned into one.
    #[inline]
    pub fn string(self, vm: &mut Vm, n: usize) -> Result<Gc<Str>> {
        vm.coerce_to_string(self.get(n)).ok_or_else(|| self.type_error(n, "string"))
    }

    #[inline]
    pub fn table(self, n: usize) -> Result<Gc<Table>> {
        self.get(n).as_table().ok_or_else(|| self.type_error(n, "table"))
    }

    /// A table that is about to be changed.
    #[inline]
    pub fn writable_table(self, n: usize) -> Result<Gc<Table>> {
        Some(self.table(n)?)
            .filter(|table| !table.is_frozen())
            .ok_or_else(|| Error::library(FROZEN))
    }

    pub fn function(self, n: usize) -> Result<Value> {
        Some(self.get(n)).filter(|f| f.is_function()).ok_or_else(|| self.type_error(n, "function"))
    }
}

impl Vm {
    pub fn new_native(&mut self, def: &'static NativeDef, upvalues: &[Value]) -> Gc<Native> {
        self.heap.new_native(NonNull::from(def).cast(), upvalues)
    }

    /// Ends a native with any number of results.
    #[inline]
    pub fn return_all(&mut self, values: impl IntoIterator<Item = Value>) -> Result<Ret> {
        let values = values.into_iter();
        self.returns.clear();
        if values.size_hint().0 > self.returns.capacity() {
            self.heap.reserve(&mut self.returns, values.size_hint().0)?;
        }
        self.returns.extend(values);
        Ok(Ret::Many)
    }

    /// Ends a native by a call of `function`.
    pub fn call_instead(
        &mut self,
        function: Value,
        args: impl IntoIterator<Item = Value>,
    ) -> Result<Ret> {
        self.return_all([function].into_iter().chain(args)).and(Ok(Ret::Instead))
    }
}
