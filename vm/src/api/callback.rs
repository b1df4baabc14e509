//! Rust closures as Lua functions.
//!
//! Invariant: no panic of theirs unwinds into the VM. It is caught here, ends Lua's frames as a
//! halt, and goes on from the Rust code that called Lua.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use super::state::{Anchors, Reach};
use super::{Error, FromLuaMulti, Function, IntoLuaMulti, Lua, Result, Values};
use crate::error::{self, Halt};
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::Vm;

/// Takes the arguments from the first list, and adds the results to the second.
type Erased = dyn Fn(&Lua, &mut Values, &mut Values) -> Result<()>;

/// What the userdata holds that is a native's only upvalue.
#[derive(Clone)]
struct Callback(Rc<(Rc<Anchors>, Box<Erased>)>);

static PURE: NativeDef =
    NativeDef::new("host.pure", Access::NoTables, |vm, args| invoke(vm, args, Reach::Values));
static LEAF: NativeDef =
    NativeDef::new("host.leaf", Access::WritesTables, |vm, args| invoke(vm, args, Reach::Tables));
static GENERAL: NativeDef =
    NativeDef::new("host.general", Access::Frames, |vm, args| invoke(vm, args, Reach::Everything));

#[inline]
fn invoke(vm: &mut Vm, args: Args, reach: Reach) -> error::Result<Ret> {
    let holder = args.callee().upvalue(0).as_userdata();
    let callback = holder.and_then(|holder| Some(holder.borrow_mut::<Callback>()?.clone()));
    let callback = callback.expect("`create` put it there");
    let (anchors, function) = &*callback.0;
    let lua = anchors.lua().expect("whoever runs Lua code holds the state");
    // Lua code that the function runs may move the stack, so `args` is not used after this.
    let (mut arguments, mut results) = (Values::default(), Values::default());
    args.from(1).for_each(|argument| arguments.items.push(anchors.export(argument)));
    let call = AssertUnwindSafe(|| function(&lua, &mut arguments, &mut results));
    match lua.0.lend(vm, reach, || catch_unwind(call)) {
        Ok(outcome) => {
            outcome.and_then(|()| deliver(vm, anchors, &results)).map_err(|e| raise(vm, &lua, e))
        }
        Err(panic) => {
            lua.0.panic.set(Some(panic));
            Err(Halt::Panic.into())
        }
    }
}

#[inline]
fn deliver(vm: &mut Vm, anchors: &Rc<Anchors>, results: &Values) -> Result<Ret> {
    if let [only] = &results.items[..] {
        return anchors.import(vm, only).map(Ret::One);
    } else if results.items.len() >= Vm::MOST_VALUES {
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
            error::Error::value(vm.string(&*message))
        }
        Error::Conversion { position: Some(n), problem } => error::Error::argument(n, problem),
        other => error::Error::library(other.to_string()),
    }
}

impl Lua {
    /// A Lua function that runs a Rust closure, which may use the whole VM and call back into Lua.
    ///
    /// Compiled code returns to the interpreter for each call. In hot loops, prefer
    /// [`Lua::create_leaf_function`] or [`Lua::create_pure_function`].
    pub fn create_function<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        function: impl Fn(&Lua, A) -> Result<R> + 'static,
    ) -> Result<Function> {
        self.create(&GENERAL, function)
    }

    /// A Lua function that compiled code calls directly. Its closure may use tables and userdata,
    /// but whatever would run Lua code, a metamethod included, fails with [`Error::Misuse`].
    pub fn create_leaf_function<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        function: impl Fn(&Lua, A) -> Result<R> + 'static,
    ) -> Result<Function> {
        self.create(&LEAF, function)
    }

    /// A leaf function whose results depend on its arguments alone, and that has no effect. The JIT
    /// may call it more or less often than the program does. It cannot use tables or userdata, so
    /// compiled code keeps what it knows about those across the call.
    pub fn create_pure_function<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        function: impl Fn(A) -> Result<R> + 'static,
    ) -> Result<Function> {
        self.create(&PURE, move |_, arguments| function(arguments))
    }

    fn create<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        def: &'static NativeDef,
        function: impl Fn(&Lua, A) -> Result<R> + 'static,
    ) -> Result<Function> {
        let erased = move |lua: &Lua, arguments: &mut Values, results: &mut Values| {
            // Only the failure to convert an argument may be blamed on one.
            let outcome =
                function(lua, A::take_from(arguments, lua)?).map_err(|error| match error {
                    Error::Conversion { position: Some(_), .. } => {
                        Error::conversion(error.to_string())
                    }
                    other => other,
                });
            outcome?.push_onto(results, lua)
        };
        let callback = Callback(Rc::new((Rc::clone(&self.0.anchors), Box::new(erased))));
        self.with_vm(Reach::Tables, |vm| {
            let holder = vm.heap.new_userdata(callback, None).into();
            Ok(Function(self.0.anchors.hold(vm.heap.new_native(def, &[holder]).into())))
        })
    }
}
