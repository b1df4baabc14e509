//! Rust values that live in Lua.
//!
//! Invariant: the userdata shares its value with whoever borrows it, so a borrow depends neither on
//! the collector nor on the VM.

use std::any::{TypeId, type_name};
use std::cell::RefCell;
use std::marker::PhantomData;
use std::rc::Rc;

use moonwake_heap::{Event, Gc, Userdata, allocation_cost};

use super::convert::mismatch;
use super::direct::Live;
use super::state::{Handle, Reach};
use super::{Error, FromLua, FromLuaMulti, Function, IntoLuaMulti, Lua, Result, Table, Value};

/// A Rust type that Lua programs can hold and call methods on.
pub trait UserData: Sized + 'static {
    /// What messages and `tostring` call it.
    fn name() -> &'static str {
        type_name::<Self>()
    }

    /// Declares its methods. This runs once for each VM.
    fn register(methods: &Methods<Self>) -> Result<()>;
}

/// The methods of a [`UserData`] type. A name that starts with `__` is a metamethod's. A type with
/// its own `__index` has no other way to its methods.
pub struct Methods<'a, T> {
    lua: &'a Lua,
    metatable: Table,
    index: Table,
    receiver: PhantomData<T>,
}

/// The first argument of a method.
struct Receiver<T>(Rc<RefCell<T>>);

impl<T: UserData> FromLua for Receiver<T> {
    fn from_lua(value: Value, _: &Lua) -> Result<Receiver<T>> {
        match value {
            Value::UserData(userdata) => userdata.receiver(),
            other => Err(mismatch(T::name(), &other)),
        }
    }

    #[inline]
    fn from_live(value: Live) -> Option<Receiver<T>> {
        Receiver::of(value.raw.as_userdata()?)
    }
}

impl<T: 'static> Receiver<T> {
    const BUSY: Error = Error::Misuse("the userdata is already borrowed");

    #[inline]
    fn of(userdata: Gc<Userdata>) -> Option<Receiver<T>> {
        userdata.borrow_mut::<Rc<RefCell<T>>>().map(|shared| Receiver(shared.clone()))
    }

    fn with<R>(&self, action: impl FnOnce(&T) -> R) -> Result<R> {
        self.0.try_borrow().map(|value| action(&value)).or(Err(Self::BUSY))
    }

    fn with_mut<R>(&self, action: impl FnOnce(&mut T) -> R) -> Result<R> {
        self.0.try_borrow_mut().map(|mut value| action(&mut value)).or(Err(Self::BUSY))
    }
}

impl<T: UserData> Methods<'_, T> {
    /// Adds any function, such as an operator whose first operand may be of another type.
    pub fn add_function(&self, name: &str, function: Function) -> Result<()> {
        if name.starts_with("__") { &self.metatable } else { &self.index }.raw_set(name, function)
    }

    /// Adds a method that reads its value, and that may call back into Lua.
    pub fn add_method<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &str,
        method: impl Fn(&Lua, &T, A) -> Result<R> + 'static,
    ) -> Result<()> {
        let function = self.lua.create_function(move |lua, (this, arguments): (Receiver<T>, A)| {
            this.with(|this| method(lua, this, arguments))?
        });
        self.add_function(name, function?)
    }

    /// Adds a method that changes its value, and that may call back into Lua. Meanwhile the value's
    /// other methods fail.
    pub fn add_method_mut<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &str,
        method: impl Fn(&Lua, &mut T, A) -> Result<R> + 'static,
    ) -> Result<()> {
        let function = self.lua.create_function(move |lua, (this, arguments): (Receiver<T>, A)| {
            this.with_mut(|this| method(lua, this, arguments))?
        });
        self.add_function(name, function?)
    }

    /// Adds a method that may change its value, as a [leaf function](Lua::create_leaf_function).
    pub fn add_leaf_method<A: FromLuaMulti, R: IntoLuaMulti>(
        &self,
        name: &str,
        method: impl Fn(&Lua, &mut T, A) -> Result<R> + 'static,
    ) -> Result<()> {
        let function =
            self.lua.create_leaf_function(move |lua, (this, arguments): (Receiver<T>, A)| {
                this.with_mut(|this| method(lua, this, arguments))?
            });
        self.add_function(name, function?)
    }
}

/// A handle to a userdata of any type.
#[derive(Clone, Debug, PartialEq)]
pub struct AnyUserData(pub(super) Handle);

impl AnyUserData {
    fn receiver<T: UserData>(&self) -> Result<Receiver<T>> {
        let userdata = self.0.object.as_userdata().expect("it is a handle to a userdata");
        self.0.anchors.lua()?.with_vm(Reach::Tables, |vm| {
            let wrong = || format!("{} expected, got {}", T::name(), vm.type_name(userdata.into()));
            Receiver::of(userdata).ok_or_else(|| Error::conversion(wrong()))
        })
    }

    /// Shows `action` the value, if that is a `T` and is not being changed.
    pub fn with<T: UserData, R>(&self, action: impl FnOnce(&T) -> R) -> Result<R> {
        self.receiver()?.with(action)
    }

    /// Lets `action` change the value, if that is a `T` and is not in use.
    pub fn with_mut<T: UserData, R>(&self, action: impl FnOnce(&mut T) -> R) -> Result<R> {
        self.receiver()?.with_mut(action)
    }
}

impl Lua {
    /// Moves a value into the VM. It is dropped when it is collected, or with the VM. Its `Drop`
    /// cannot use the VM, and must not panic.
    pub fn create_userdata<T: UserData>(&self, value: T) -> Result<AnyUserData> {
        let metatable = self.metatable_of::<T>()?;
        self.with_vm(Reach::Tables, |vm| {
            let (shared, metatable) = (Rc::new(RefCell::new(value)), metatable.0.object.as_table());
            let userdata = vm.heap.new_userdata(shared, metatable);
            // Its box holds an `Rc`, which holds two counts and the value.
            let bytes = allocation_cost(size_of::<usize>())
                + allocation_cost(size_of::<(usize, usize, RefCell<T>)>());
            userdata.set_external_size(&mut vm.heap, bytes);
            let has_finalizer = !vm.metamethod(userdata.into(), Event::Gc).is_nil();
            if has_finalizer {
                vm.heap.add_finalizer(userdata.into());
            }
            if has_finalizer || std::mem::needs_drop::<T>() {
                vm.note_collections_are_observed();
            }
            Ok(AnyUserData(self.0.anchors.hold(userdata.into())))
        })
    }

    fn metatable_of<T: UserData>(&self) -> Result<Table> {
        if let Some(known) = self.0.metatables.borrow().get(&TypeId::of::<T>()) {
            return Ok(known.clone());
        }
        let (metatable, index) = (self.create_table()?, self.create_table()?);
        metatable.raw_set("__name", T::name())?;
        metatable.raw_set("__index", &index)?;
        // All values of the type share it, so one program must not change it for the others.
        metatable.raw_set("__metatable", false)?;
        let methods = Methods { lua: self, metatable, index, receiver: PhantomData };
        T::register(&methods)?;
        self.0.metatables.borrow_mut().insert(TypeId::of::<T>(), methods.metatable.clone());
        Ok(methods.metatable)
    }
}
