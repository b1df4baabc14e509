//! Tables.

use moonwake_heap::{Event, Gc, Naming, Unstored};

use super::direct::{Live, View, viewing};
use super::state::{Handle, Reach};
use super::{Error, FromLua, IntoLua, Lua, Result, Value};
use crate::exec::store;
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

/// How far reading a key got while it had the VM.
enum Found<V> {
    Converted(V),
    Value(Value),
    /// `__index` has a say.
    Deferred,
}

/// The value converted the short way, or else exported for the long one.
#[inline]
fn convert_live<T: FromLua>(value: Live) -> Result<T, Value> {
    T::from_live(value).ok_or_else(|| value.anchors.export(value.raw))
}

impl Table {
    /// It must be followed only while the VM is in hand.
    #[inline]
    fn object(&self) -> Gc<moonwake_heap::Table> {
        self.0.object.as_table().expect("it is a handle to a table")
    }

    fn has(&self, vm: &Vm, event: Event) -> bool {
        !vm.metamethod(self.0.object, event).is_nil()
    }

    fn with<T>(
        &self,
        action: impl FnOnce(&mut Vm, Gc<moonwake_heap::Table>) -> Result<T>,
    ) -> Result<T> {
        self.0.anchors.lua()?.with_vm(Reach::Tables, |vm| action(vm, self.object()))
    }

    /// `table[key]`, which may call `__index`.
    pub fn get<V: FromLua>(&self, key: impl IntoLua) -> Result<V> {
        self.read(key, true)
    }

    /// `table[key] = value`, which may call `__newindex`.
    pub fn set(&self, key: impl IntoLua, value: impl IntoLua) -> Result<()> {
        self.write(key, value, true)
    }

    /// `rawget(table, key)`.
    pub fn raw_get<V: FromLua>(&self, key: impl IntoLua) -> Result<V> {
        self.read(key, false)
    }

    /// `rawset(table, key, value)`.
    pub fn raw_set(&self, key: impl IntoLua, value: impl IntoLua) -> Result<()> {
        self.write(key, value, false)
    }

    #[inline(always)]
    fn read<V: FromLua>(&self, key: impl IntoLua, heeds_metatable: bool) -> Result<V> {
        let (lua, anchors) = (self.0.anchors.lua()?, &self.0.anchors);
        viewing(key, &lua, |key| {
            let found = lua.with_vm(Reach::Tables, |vm| {
                let raw = self.object().raw_get(key.import(vm, anchors)?);
                if heeds_metatable && raw.is_nil() && self.has(vm, Event::Index) {
                    return Ok(Found::Deferred);
                }
                let converted = V::from_live(Live { raw, anchors });
                Ok(converted.map_or_else(|| Found::Value(anchors.export(raw)), Found::Converted))
            });
            match found? {
                Found::Converted(value) => Ok(value),
                Found::Value(value) => V::from_lua(value, &lua),
                Found::Deferred => V::from_lua(lua.call_routine("host_get", (self, key))?, &lua),
            }
        })
    }

    #[inline(always)]
    fn write(&self, key: impl IntoLua, value: impl IntoLua, heeds_metatable: bool) -> Result<()> {
        let lua = self.0.anchors.lua()?;
        viewing(key, &lua, |key| {
            viewing(value, &lua, |value| self.write_views(&lua, key, value, heeds_metatable))
        })
    }

    fn write_views(&self, lua: &Lua, key: View, value: View, heeds_metatable: bool) -> Result<()> {
        let (table, anchors) = (self.object(), &self.0.anchors);
        let is_done = lua.with_vm(Reach::Tables, |vm| {
            let key = key.import(vm, anchors)?;
            if heeds_metatable && self.has(vm, Event::NewIndex) && table.raw_get(key).is_nil() {
                return Ok(false);
            }
            let value = value.import(vm, anchors)?;
            // A host's keys are mostly names, which programs then have as literals.
            let stored = store(&mut vm.heap, table, key, value, Naming::Literal);
            stored.and(Ok(true)).map_err(|why| match why {
                Unstored::NilKey => Error::runtime("table index is nil"),
                Unstored::NanKey => Error::runtime("table index is NaN"),
                Unstored::Frozen => Error::runtime(crate::error::FROZEN),
                Unstored::OutOfMemory => Error::out_of_memory(vm),
            })
        });
        if is_done? { Ok(()) } else { lua.call_routine("host_set", (self, key, value)) }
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

    /// Its keys and values one at a time, in the order of `next`. As with `next`, fields may be changed
    /// or cleared meanwhile. If one is added, others may be missed or come twice.
    pub fn iter<K: FromLua, V: FromLua>(&self) -> impl Iterator<Item = Result<(K, V)>> + use<K, V> {
        let (table, mut cursor) = (self.clone(), Some(0));
        std::iter::from_fn(move || table.entry_from(&mut cursor).transpose())
    }

    /// The entry at or after `cursor`, which then moves on. It is `None` once nothing can follow.
    fn entry_from<K: FromLua, V: FromLua>(
        &self,
        cursor: &mut Option<u64>,
    ) -> Result<Option<(K, V)>> {
        let Some(from) = cursor.take() else { return Ok(None) };
        let (lua, anchors) = (self.0.anchors.lua()?, &self.0.anchors);
        let entry = lua.with_vm(Reach::Tables, |_| {
            Ok(self.object().next_from(from).map(|(key, value, after)| {
                *cursor = Some(after);
                let [key, value] = [key, value].map(|raw| Live { raw, anchors });
                (convert_live::<K>(key), convert_live::<V>(value))
            }))
        });
        let Some((key, value)) = entry? else { return Ok(None) };
        let key = key.or_else(|key| K::from_lua(key, &lua))?;
        Ok(Some((key, value.or_else(|value| V::from_lua(value, &lua))?)))
    }

    /// Its items one at a time, from 1 up to the first nil, without metamethods.
    pub fn items<V: FromLua>(&self) -> impl Iterator<Item = Result<V>> + use<V> {
        let (table, mut has_failed) = (self.clone(), false);
        (1_i64..).map_while(move |index| {
            let item = (!has_failed).then(|| table.raw_get(index).transpose())??;
            has_failed = item.is_err();
            Some(item)
        })
    }

    /// Its metatable, whatever `__metatable` says.
    pub fn metatable(&self) -> Result<Option<Table>> {
        self.with(|vm, table| {
            Ok(table
                .shown_metatable(&mut vm.heap)
                .map(|meta| Table(self.0.anchors.hold(meta.into()))))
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
