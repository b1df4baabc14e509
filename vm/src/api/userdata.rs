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
use super::{
    Error, FromLua, FromLuaMulti, Function, IntoLua, IntoLuaMulti, Lua, Result, Table, Value,
};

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
/// its own `__index` and no fields has no other way to its methods. With fields, its own `__index` and
/// `__newindex` get the keys that are left.
pub struct Methods<'a, T> {
    lua: &'a Lua,
    metatable: Table,
    index: Table,
    getters: Table,
    setters: Table,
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

/// An argument whose failure to convert is not that of the call.
struct Converted<A>(Result<A>);

impl<A: FromLua> FromLua for Converted<A> {
    fn from_lua(value: Value, lua: &Lua) -> Result<Converted<A>> {
        match A::from_lua(value, lua) {
            outcome @ (Ok(_) | Err(Error::Conversion { .. })) => Ok(Converted(outcome)),
            Err(other) => Err(other),
        }
    }

    #[inline]
    fn from_live(value: Live) -> Option<Converted<A>> {
        A::from_live(value).map(|value| Converted(Ok(value)))
    }
}

/// The value of a userdata, if that is a `T`.
pub(super) fn shared_value<T: 'static>(userdata: Gc<Userdata>) -> Option<Rc<RefCell<T>>> {
    Receiver::of(userdata).map(|receiver| receiver.0)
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
    /// The VM that the type is being declared to.
    pub fn lua(&self) -> &Lua {
        self.lua
    }

    /// Adds any function, such as an operator whose first operand may be of another type.
    pub fn add_function(&self, name: &str, function: Function) -> Result<()> {
        if name.starts_with("__") { &self.metatable } else { &self.index }.raw_set(name, function)
    }

    /// Adds a field that has the same value in all values of the type.
    pub fn add_field(&self, name: &str, value: impl IntoLua) -> Result<()> {
        self.index.raw_set(name, value)
    }

    /// Lets programs read a field, as `value.name`.
    pub fn add_field_getter<R: IntoLua>(
        &self,
        name: &str,
        getter: impl Fn(&Lua, &T) -> Result<R> + 'static,
    ) -> Result<()> {
        let function = move |lua: &Lua, this: Receiver<T>| this.with(|this| getter(lua, this))?;
        self.getters.raw_set(name, self.lua.create_function(function)?)
    }

    /// Lets programs assign to a field, as `value.name = x`.
    pub fn add_field_setter<A: FromLua>(
        &self,
        name: &str,
        setter: impl Fn(&Lua, &mut T, A) -> Result<()> + 'static,
    ) -> Result<()> {
        let field = name.to_owned();
        let function = move |lua: &Lua, (this, value): (Receiver<T>, Converted<A>)| match value.0 {
            Ok(value) => this.with_mut(|this| setter(lua, this, value))?,
            Err(error) => {
                Err(Error::conversion(format!("bad value for field '{field}' ({error})")))
            }
        };
        self.setters.raw_set(name, self.lua.create_function(function)?)
    }

    /// Puts the metamethods for fields in front of the type's own, if it has fields. They are in Lua,
    /// so compiled code goes straight to the getter, the setter or the method.
    fn install_fields(&self) -> Result<()> {
        let has_any = |table: &Table| table.iter::<Value, Value>().next().is_some();
        if !has_any(&self.getters) && !has_any(&self.setters) {
            return Ok(());
        }
        let own = |name| self.metatable.raw_get::<Function>(name).ok();
        let refusal =
            self.lua.create_leaf_function(|_, (_, key): (Value, Value)| -> Result<()> {
                let key = if let Value::String(name) = key { name } else { "?".into() };
                Err(Error::conversion(format!("cannot set field '{key}' of {}", T::name())))
            })?;
        let tables =
            [("getters", &self.getters), ("setters", &self.setters), ("members", &self.index)];
        let globals = self.lua.create_table_from(tables)?;
        globals.raw_set("get_other", own("__index"))?;
        globals.raw_set("set_other", own("__newindex").unwrap_or(refusal))?;
        for (event, routine) in [("__index", "host_index"), ("__newindex", "host_newindex")] {
            let closure = self.lua.with_vm(Reach::Tables, |vm| {
                let proto =
                    vm.field(vm.private, routine).as_closure().expect("it is a routine").proto;
                let closure = vm.heap.new_closure(proto, |heap, _| heap.new_cell(globals.0.object));
                Ok(Function(self.lua.0.anchors.hold(closure.into())))
            });
            self.metatable.raw_set(event, closure?)?;
        }
        Ok(())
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
        let (getters, setters) = (self.create_table()?, self.create_table()?);
        let methods =
            Methods { lua: self, metatable, index, getters, setters, receiver: PhantomData };
        T::register(&methods)?;
        methods.install_fields()?;
        self.0.metatables.borrow_mut().insert(TypeId::of::<T>(), methods.metatable.clone());
        Ok(methods.metatable)
    }
}
