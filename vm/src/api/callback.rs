//! Rust closures as Lua functions.
//!
//! Invariant: no panic of theirs unwinds into the VM. It is caught here, ends Lua's frames as a
//! halt, and goes on from the Rust code that called Lua.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use moonwake_heap::{Value as Raw, allocation_cost};

use super::direct::Live;
use super::side_stack::{self, WayOut};
use super::state::{Anchors, Grant, Reach};
use super::{Error, FromLuaMulti, Function, IntoLuaMulti, Lua, Result, Values};
use crate::error::{self, Halt};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::Vm;

type Erased = dyn Fn(&mut Vm, Args, Option<WayOut>) -> error::Result<Ret>;

/// A native's first upvalue is a userdata that owns this, and its second is the address.
struct Callback(Rc<Erased>);

static PURE: NativeDef = NativeDef::new("host.pure", Access::NoTables, dispatch);
static LEAF: NativeDef = NativeDef::new("host.leaf", Access::WritesTables, dispatch);
static GENERAL: NativeDef = NativeDef {
    in_place: Some(dispatch_in_place),
    ..NativeDef::new("host.general", Access::Frames, dispatch)
};

/// Its closure's first result is false, or the step to run after a yield of the others.
pub(super) static YIELDING: NativeDef =
    NativeDef::new("host.yielding", Access::Frames, |vm, args| match dispatch(vm, args)? {
        Ret::Many if vm.returns[0].is_truthy() => {
            let routine = vm.field(vm.private, "host_steps");
            vm.returns.insert(0, routine);
            Ok(Ret::Instead)
        }
        Ret::Many => {
            vm.returns.remove(0);
            Ok(Ret::Many)
        }
        other => Ok(other),
    });

#[inline(always)]
fn callback(args: Args) -> Rc<Erased> {
    let address = args.callee().upvalue(1).bits() as usize;
    // SAFETY: only `create` makes these natives, a native's upvalues cannot be set from Lua, and a
    // userdata's value neither moves nor changes its type.
    Rc::clone(&unsafe { &*std::ptr::with_exposed_provenance::<Callback>(address) }.0)
}

fn dispatch(vm: &mut Vm, args: Args) -> error::Result<Ret> {
    callback(args)(vm, args, None)
}

fn dispatch_in_place(vm: &mut Vm, args: Args) -> i64 {
    side_stack::run(vm, args, |vm, args, way_out| callback(args)(vm, args, Some(way_out)))
}

/// Runs the host's code, which may use this much of the VM.
#[inline(always)]
fn shielded<T>(
    vm: &mut Vm,
    lua: &Lua,
    grant: Grant,
    action: impl FnOnce() -> Result<T>,
) -> error::Result<T> {
    match lua.0.lend(vm, grant, || catch_unwind(AssertUnwindSafe(action))) {
        Ok(outcome) => outcome.map_err(|error| raise(vm, lua, error)),
        Err(panic) => {
            lua.0.panic.set(Some(panic));
            Err(Halt::Panic.into())
        }
    }
}

#[inline(always)]
fn invoke<A: FromLuaMulti, R: IntoLuaMulti>(
    vm: &mut Vm,
    args: Args,
    (lua, grant): (&Lua, Grant),
    function: impl Fn(&Lua, A) -> Result<R>,
) -> error::Result<Ret> {
    let (anchors, mut rest) = (&lua.0.anchors, args.from(1));
    let mut next = || Live { raw: rest.next().unwrap_or(Raw::NIL), anchors };
    let arguments = match A::from_live_arguments(&mut next) {
        Some(arguments) => arguments,
        None => {
            // The host's code may run Lua, which may move the stack, so `args` is done with first.
            let mut values = Values::default();
            args.from(1).for_each(|argument| values.items.push(anchors.export(argument)));
            shielded(vm, lua, grant, || A::take_from(&mut values, lua))?
        }
    };
    let results = shielded(vm, lua, grant, || function(lua, arguments).map_err(without_position))?;
    if let Some(result) = results.view_result() {
        let Some(result) = result else { return Ok(Ret::None) };
        return result.import(vm, anchors).map(Ret::One).map_err(|error| raise(vm, lua, error));
    }
    if deliver_views(vm, anchors, &results) {
        return Ok(Ret::Many);
    }
    let mut values = Values::default();
    shielded(vm, lua, grant, || results.push_onto(&mut values, lua))?;
    deliver(vm, anchors, &values).map_err(|error| raise(vm, lua, error))
}

/// Only the failure to convert an argument may be blamed on one.
#[cold]
fn without_position(error: Error) -> Error {
    match error {
        Error::Conversion { position: Some(_), .. } => Error::conversion(error.to_string()),
        other => other,
    }
}

/// Puts results in transit, if all goes well and none needs converting.
#[inline(always)]
fn deliver_views(vm: &mut Vm, anchors: &Rc<Anchors>, results: &impl IntoLuaMulti) -> bool {
    vm.returns.clear();
    results.view_all(&mut |view| {
        view.import(vm, anchors).is_ok_and(|result| {
            vm.returns.push(result);
            vm.returns.len() < Vm::MOST_VALUES
        })
    })
}

#[inline]
fn deliver(vm: &mut Vm, anchors: &Rc<Anchors>, results: &Values) -> Result<Ret> {
    if results.items.len() >= Vm::MOST_VALUES {
        return Err(Error::runtime("stack overflow (too many results)"));
    }
    vm.returns.clear();
    for result in &results.items {
        let result = anchors.import(vm, result)?;
        vm.returns.push(result);
    }
    Ok(Ret::Many)
}

#[cold]
fn raise(vm: &mut Vm, lua: &Lua, error: Error) -> error::Error {
    match error {
        Error::Limit(limit) => Halt::Limit(limit).into(),
        Error::Exit(status) => Halt::Exit { status, close: lua.0.exit_closes.get() }.into(),
        Error::Load(message) | Error::Runtime { message, .. } => {
            vm.string(&*message).map_or_else(error::Error::from, error::Error::value)
        }
        Error::Conversion { position: Some(n), problem } => error::Error::argument(n, problem),
        Error::External(external) => {
            let grant = Grant { reach: Reach::Tables, way_out: None };
            match lua.0.lend(vm, grant, || lua.carrier_of(external)) {
                Ok(carrier) => error::Error::value(carrier.0.object),
                Err(error) => raise(vm, lua, error),
            }
        }
        other => error::Error::library(other.to_string()),
    }
}

impl Lua {
    /// A Lua function that runs a Rust closure, which may use the whole VM and call back into Lua.
    ///
    /// Compiled code calls it directly, on a native stack of 8 MB that is not the thread's own, and
    /// only returns to the interpreter if the closure does run Lua code or collect.
    pub fn create_function<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        function: impl Fn(&Lua, A) -> Result<R> + 'static,
    ) -> Result<Function> {
        self.create(&GENERAL, Reach::Everything, function)
    }

    /// Like [`Lua::create_function`], for a closure that changes what it has captured. A call of it
    /// while it runs fails with [`Error::Misuse`].
    pub fn create_function_mut<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        function: impl FnMut(&Lua, A) -> Result<R> + 'static,
    ) -> Result<Function> {
        let function = RefCell::new(function);
        self.create_function(move |lua, arguments| {
            let busy = Error::Misuse("a mutable function cannot be called while it runs");
            function.try_borrow_mut().or(Err(busy))?(lua, arguments)
        })
    }

    /// A Lua function that is a little cheaper to call. Its closure may use tables and userdata,
    /// but whatever would run Lua code, a metamethod included, fails with [`Error::Misuse`].
    pub fn create_leaf_function<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        function: impl Fn(&Lua, A) -> Result<R> + 'static,
    ) -> Result<Function> {
        self.create(&LEAF, Reach::Tables, function)
    }

    /// A leaf function whose results depend on its arguments alone, and that has no effect. The JIT
    /// may call it more or less often than the program does. It cannot use tables or userdata, so
    /// compiled code keeps what it knows about those across the call.
    pub fn create_pure_function<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        function: impl Fn(A) -> Result<R> + 'static,
    ) -> Result<Function> {
        self.create(&PURE, Reach::Values, move |_, arguments| function(arguments))
    }

    pub(super) fn create<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        def: &'static NativeDef,
        reach: Reach,
        function: impl Fn(&Lua, A) -> Result<R> + 'static,
    ) -> Result<Function> {
        let anchors = Rc::clone(&self.0.anchors);
        let bytes = allocation_cost(size_of::<Callback>())
            + allocation_cost(size_of_val(&function) + 4 * size_of::<usize>());
        let callback = Callback(Rc::new(move |vm, args, way_out| {
            let lua = anchors.lua().expect("whoever runs Lua code holds the state");
            invoke(vm, args, (&lua, Grant { reach, way_out }), &function)
        }));
        self.with_vm(Reach::Tables, |vm| {
            let holder = vm.heap.new_userdata(callback, None);
            holder.set_external_size(&mut vm.heap, bytes);
            let owned = holder.borrow_mut::<Callback>().expect("it was just put there");
            let address = Raw::light(std::ptr::from_ref(&*owned).expose_provenance());
            let native = vm.new_native(def, &[holder.into(), address]);
            Ok(Function(self.0.anchors.hold(native.into())))
        })
    }
}
