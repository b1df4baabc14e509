//! The short way across the API, which makes no [`Value`] and runs none of the host's code.
//!
//! The conversion traits' hidden methods take it, or give `None` for the long way. Other crates
//! cannot name these types, so they cannot override those methods.
//!
//! Invariant: a [`Live`] exists only while its maker has the VM and does not collect.

use std::rc::Rc;

use moonwake_heap::Value as Raw;

use super::state::{Anchors, Handle};
use super::{AnyUserData, Error, Function, IntoLua, Lua, Result, Table, Thread, Value};
use crate::vm::Vm;

/// A value of the VM's, on its way out.
#[derive(Clone, Copy)]
pub struct Live<'a> {
    pub(super) raw: Raw,
    pub(super) anchors: &'a Rc<Anchors>,
}

/// A value of the host's, on its way in.
#[derive(Clone, Copy)]
pub struct View<'a>(Viewed<'a>);

#[derive(Clone, Copy)]
enum Viewed<'a> {
    /// It has no object.
    Immediate(Raw),
    Text(&'a [u8]),
    Object(&'a Handle),
}

impl<'a> View<'a> {
    pub(super) const NIL: View<'a> = View(Viewed::Immediate(Raw::NIL));

    /// Of a number or a boolean.
    #[inline(always)]
    pub(super) fn immediate(value: impl Into<Raw>) -> View<'a> {
        View(Viewed::Immediate(value.into()))
    }

    #[inline(always)]
    pub(super) fn text(bytes: &'a [u8]) -> View<'a> {
        View(Viewed::Text(bytes))
    }

    #[inline(always)]
    pub(super) fn object(handle: &'a Handle) -> View<'a> {
        View(Viewed::Object(handle))
    }

    #[inline]
    pub(super) fn of(value: &'a Value) -> View<'a> {
        match value {
            Value::Nil => View::NIL,
            &Value::Boolean(truth) => View::immediate(truth),
            &Value::Integer(int) => View::immediate(int),
            &Value::Number(float) => View::immediate(float),
            &Value::LightUserData(address) => View::immediate(Raw::light(address)),
            Value::String(text) => View::text(text),
            Value::Table(Table(handle))
            | Value::Function(Function(handle))
            | Value::Thread(Thread(handle))
            | Value::UserData(AnyUserData(handle)) => View::object(handle),
        }
    }

    #[inline(always)]
    pub(super) fn import(self, vm: &mut Vm, anchors: &Rc<Anchors>) -> Result<Raw> {
        match self.0 {
            Viewed::Immediate(raw) => Ok(raw),
            Viewed::Text(text) => vm.string(text).map_err(|_| Error::out_of_memory(vm)),
            Viewed::Object(handle) => anchors.object(handle),
        }
    }
}

impl IntoLua for View<'_> {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        let anchors = &lua.0.anchors;
        Ok(match self.0 {
            Viewed::Immediate(raw) => anchors.export(raw),
            Viewed::Text(text) => Value::String(text.into()),
            Viewed::Object(handle) => anchors.export(anchors.object(handle)?),
        })
    }
}

/// Shows `action` a view of `value`, which is converted first if it has none.
#[inline(always)]
pub(super) fn viewing<T>(
    value: impl IntoLua,
    lua: &Lua,
    action: impl FnOnce(View) -> Result<T>,
) -> Result<T> {
    match value.view() {
        Some(view) => action(view),
        None => action(View::of(&value.into_lua(lua)?)),
    }
}
