//! Strings that stay in the VM.
//!
//! Invariant: a string neither moves nor changes, so its bytes last as long as its handle and its VM.

use std::ops::Deref;

use super::direct::{Live, View};
use super::state::{Handle, Reach};
use super::{Bytes, Error, FromLua, IntoLua, Lua, Result, Value};

/// A handle to a string, which is not copied on its way in or out.
#[derive(Clone, Debug)]
pub struct LuaString(Handle);

/// The content of a [`LuaString`], as bytes or as text. It keeps the VM from being freed.
pub struct Borrowed<'a, T: ?Sized> {
    content: &'a T,
    _vm: Lua,
}

impl<T: ?Sized> Deref for Borrowed<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.content
    }
}

impl LuaString {
    /// Its bytes, where they lie.
    #[inline]
    pub fn as_bytes(&self) -> Result<Borrowed<'_, [u8]>> {
        let lua = self.0.anchors.lua()?;
        let string = self.0.object.as_str().expect("it is a handle to a string");
        // SAFETY: the module's invariant. The result lends them only while it has both.
        let content = unsafe { &*std::ptr::from_ref(string.bytes()) };
        Ok(Borrowed { content, _vm: lua })
    }

    /// Its text, where it lies, if that is UTF-8.
    #[inline]
    pub fn to_str(&self) -> Result<Borrowed<'_, str>> {
        let Borrowed { content, _vm } = self.as_bytes()?;
        let content =
            str::from_utf8(content).map_err(|_| Error::conversion("string is not valid UTF-8"))?;
        Ok(Borrowed { content, _vm })
    }
}

impl Lua {
    /// Copies bytes into the VM, once.
    pub fn create_string(&self, bytes: impl AsRef<[u8]>) -> Result<LuaString> {
        let (bytes, anchors) = (bytes.as_ref(), &self.0.anchors);
        self.with_vm(Reach::Values, |vm| {
            View::text(bytes).import(vm, anchors).map(|string| LuaString(anchors.hold(string)))
        })
    }
}

impl IntoLua for &LuaString {
    fn into_lua(self, _: &Lua) -> Result<Value> {
        Ok(Value::String(Bytes::from(&*self.as_bytes()?)))
    }

    #[inline]
    fn view(&self) -> Option<View<'_>> {
        Some(View::object(&self.0))
    }
}

impl IntoLua for LuaString {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        (&self).into_lua(lua)
    }

    #[inline]
    fn view(&self) -> Option<View<'_>> {
        Some(View::object(&self.0))
    }
}

impl FromLua for LuaString {
    fn from_lua(value: Value, lua: &Lua) -> Result<LuaString> {
        lua.create_string(&*Bytes::from_lua(value, lua)?)
    }

    #[inline]
    fn from_live(value: Live) -> Option<LuaString> {
        value.raw.as_str().map(|_| LuaString(value.anchors.hold(value.raw)))
    }
}
