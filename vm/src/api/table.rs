//! Tables.

use super::state::{Handle, Reach};
use super::{Error, FromLua, IntoLua, Lua, Result, Value};
use crate::heap::Gc;
use crate::object::{self, BadKey, Event};
use crate::vm::Vm;

/// A handle to a table. Its clones are handles to the same one.
#[derive(Clone, Debug, PartialEq)]
pub struct Table(pub(super) Handle);

impl Lua {
    /// An empty table.
    pub fn create_table(&self) -> Result<Table> {
        self.with_vm(Reach::Tables, |vm| Ok(Table(self.0.anchors.hold(vm.heap.new_table().into()))))
    }

    /// A table of keys and values.
    pub fn create_table_from(
        &self,
        entries: impl IntoIterator<Item = (impl IntoLua, impl IntoLua)>,
    ) -> Result<Table> {
        let table = self.create_table()?;
        entries.into_iter().try_for_each(|(key, value)| table.raw_set(key, value))?;
        Ok(table)
    }
}

impl Table {
    fn with<T>(&self, action: impl FnOnce(&mut Vm, Gc<object::Table>) -> Result<T>) -> Result<T> {
        let table = self.0.object.as_table().expect("it is a handle to a table");
        self.0.anchors.lua()?.with_vm(Reach::Tables, |vm| action(vm, table))
    }

    /// Whether `event` has a say about `key`.
    fn defers(&self, event: Event, key: &Value) -> Result<bool> {
        self.with(|vm, table| {
            let has_metamethod = !vm.metamethod(table.into(), event).is_nil();
            Ok(has_metamethod && table.raw_get(self.0.anchors.import(vm, key)?).is_nil())
        })
    }

    /// `table[key]`, which may call `__index`.
    pub fn get<V: FromLua>(&self, key: impl IntoLua) -> Result<V> {
        let lua = self.0.anchors.lua()?;
        let key = key.into_lua(&lua)?;
        if !self.defers(Event::Index, &key)? {
            return self.raw_get(key);
        }
        V::from_lua(lua.call_routine("host_get", (self, key))?, &lua)
    }

    /// `table[key] = value`, which may call `__newindex`.
    pub fn set(&self, key: impl IntoLua, value: impl IntoLua) -> Result<()> {
        let lua = self.0.anchors.lua()?;
        let key = key.into_lua(&lua)?;
        if !self.defers(Event::NewIndex, &key)? {
            return self.raw_set(key, value);
        }
        lua.call_routine("host_set", (self, key, value))
    }

    /// `rawget(table, key)`.
    pub fn raw_get<V: FromLua>(&self, key: impl IntoLua) -> Result<V> {
        let (lua, anchors) = (self.0.anchors.lua()?, &self.0.anchors);
        let key = key.into_lua(&lua)?;
        let value =
            self.with(|vm, table| Ok(anchors.export(table.raw_get(anchors.import(vm, &key)?))))?;
        V::from_lua(value, &lua)
    }

    /// `rawset(table, key, value)`.
    pub fn raw_set(&self, key: impl IntoLua, value: impl IntoLua) -> Result<()> {
        let (lua, anchors) = (self.0.anchors.lua()?, &self.0.anchors);
        let (key, value) = (key.into_lua(&lua)?, value.into_lua(&lua)?);
        self.with(|vm, table| {
            let (key, value) = (anchors.import(vm, &key)?, anchors.import(vm, &value)?);
            match key.as_str().filter(|name| name.is_short()) {
                // A host's keys are mostly names, which programs then spell.
                Some(name) => {
                    table.set_short(&mut vm.heap, name, value, true);
                    Ok(())
                }
                None => table.raw_set(&mut vm.heap, key, value).map_err(|key| match key {
                    BadKey::Nil => Error::runtime("table index is nil"),
                    BadKey::NaN => Error::runtime("table index is NaN"),
                }),
            }
        })
    }

    /// `rawlen(table)`.
    pub fn raw_len(&self) -> Result<usize> {
        self.with(|_, table| Ok(table.len()))
    }

    /// Appends to a list, without metamethods.
    pub fn push(&self, value: impl IntoLua) -> Result<()> {
        self.raw_set(self.raw_len()? + 1, value)
    }

    /// Its keys and values as they are now, in the order of `next`.
    pub fn pairs<K: FromLua, V: FromLua>(&self) -> Result<Vec<(K, V)>> {
        let (lua, anchors) = (self.0.anchors.lua()?, &self.0.anchors);
        let export = |(key, value)| (anchors.export(key), anchors.export(value));
        let entries: Vec<_> = self.with(|_, table| Ok(table.pairs().map(export).collect()))?;
        let convert = |(key, value)| Ok((K::from_lua(key, &lua)?, V::from_lua(value, &lua)?));
        entries.into_iter().map(convert).collect()
    }

    /// Its metatable, whatever `__metatable` says.
    pub fn metatable(&self) -> Result<Option<Table>> {
        self.with(|_, table| {
            Ok(table.metatable().map(|meta| Table(self.0.anchors.hold(meta.into()))))
        })
    }

    /// Sets or removes its metatable, whatever `__metatable` says.
    pub fn set_metatable(&self, metatable: Option<&Table>) -> Result<()> {
        let metatable = metatable.map(|meta| self.0.anchors.object(&meta.0)).transpose()?;
        self.with(|vm, table| {
            vm.set_metatable(table.into(), metatable.and_then(|m| m.as_table()));
            Ok(())
        })
    }
}
