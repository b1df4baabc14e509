//! Lua's values as Rust sees them.

use std::fmt;
use std::ops::Deref;
use std::rc::Rc;

use moonwake_heap::{Tag, Value as Raw};

use super::direct::View;
use super::state::{Anchors, Handle};
use super::{AnyUserData, Error, Function, Result, Table, Thread};
use crate::vm::Vm;

/// Any Lua value. `==` compares objects by identity, and tells `1` from `1.0`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// `nil`.
    #[default]
    Nil,
    /// `true` or `false`.
    Boolean(bool),
    /// A number that is an integer.
    Integer(i64),
    /// A number that is a float.
    Number(f64),
    /// A copy of a string.
    String(Bytes),
    /// A table.
    Table(Table),
    /// A function, in Lua or in Rust.
    Function(Function),
    /// A coroutine.
    Thread(Thread),
    /// A Rust value, or a file.
    UserData(AnyUserData),
    /// A bare address, such as `debug.upvalueid` gives.
    LightUserData(usize),
}

impl Value {
    /// What Lua's `type` gives for it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Value::Nil => "nil",
            Value::Boolean(_) => "boolean",
            Value::Integer(_) | Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Table(_) => "table",
            Value::Function(_) => "function",
            Value::Thread(_) => "thread",
            Value::UserData(_) | Value::LightUserData(_) => "userdata",
        }
    }
}

impl Anchors {
    #[inline]
    pub(super) fn export(self: &Rc<Anchors>, raw: Raw) -> Value {
        match raw.tag() {
            Tag::Nil | Tag::Absent | Tag::Cell => Value::Nil,
            Tag::False | Tag::True => Value::Boolean(raw.is_truthy()),
            Tag::Int => Value::Integer(raw.bits() as i64),
            Tag::Float => Value::Number(f64::from_bits(raw.bits())),
            Tag::Light => Value::LightUserData(raw.bits() as usize),
            Tag::Str => {
                Value::String(raw.as_str().as_ref().map_or(&[][..], |text| text.bytes()).into())
            }
            Tag::Table => Value::Table(Table(self.hold(raw))),
            Tag::Closure | Tag::Native => Value::Function(Function(self.hold(raw))),
            Tag::Thread => Value::Thread(Thread(self.hold(raw))),
            Tag::Userdata => Value::UserData(AnyUserData(self.hold(raw))),
        }
    }

    #[inline]
    pub(super) fn import(self: &Rc<Anchors>, vm: &mut Vm, value: &Value) -> Result<Raw> {
        View::of(value).import(vm, self)
    }

    #[inline]
    pub(super) fn object(self: &Rc<Anchors>, handle: &Handle) -> Result<Raw> {
        let is_own = Rc::ptr_eq(self, &handle.anchors);
        is_own.then_some(handle.object).ok_or(Error::Misuse("the handle belongs to another VM"))
    }
}

/// The content of a Lua string, which need not be UTF-8. It displays with replacement characters.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bytes(pub Vec<u8>);

impl Deref for Bytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&String::from_utf8_lossy(self))
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", self.escape_ascii())
    }
}

impl PartialEq<&str> for Bytes {
    fn eq(&self, text: &&str) -> bool {
        self.0 == text.as_bytes()
    }
}

macro_rules! bytes_from {
    ($($type:ty),*) => {$(
        impl From<$type> for Bytes {
            fn from(content: $type) -> Bytes {
                Bytes(content.into())
            }
        }
    )*};
}

bytes_from!(&str, String, &[u8], Vec<u8>);
