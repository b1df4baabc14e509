//! Conversions between Rust's types and Lua's values. They coerce as the standard library does.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, Hash};

use moonwake_heap::Tag;
use moonwake_syntax::{Number, parse_number};
use smallvec::SmallVec;

use super::direct::{Live, View};
use super::{AnyUserData, Bytes, Error, Function, Lua, Result, Table, Thread, Value};
use crate::text::Digits;

/// A type that can become a Lua value.
pub trait IntoLua {
    /// Converts it.
    fn into_lua(self, lua: &Lua) -> Result<Value>;

    #[doc(hidden)]
    fn view(&self) -> Option<View<'_>> {
        None
    }
}

/// A type that a Lua value can become.
pub trait FromLua: Sized {
    /// Converts a value, or gives [`Error::conversion`].
    fn from_lua(value: Value, lua: &Lua) -> Result<Self>;

    #[doc(hidden)]
    fn from_live(_: Live) -> Option<Self> {
        None
    }
}

/// A type that can become the arguments or the results of a call: one value, or a tuple of them.
pub trait IntoLuaMulti {
    /// Adds its values to `values`.
    fn push_onto(self, values: &mut Values, lua: &Lua) -> Result<()>;

    #[doc(hidden)]
    fn view_result(&self) -> Option<Option<View<'_>>> {
        None
    }

    /// Shows `each` its values in turn. It fails at one that has no view, or when `each` does.
    #[doc(hidden)]
    fn view_all(&self, _each: &mut impl FnMut(View) -> bool) -> bool {
        false
    }
}

/// A type that the arguments or the results of a call can become. As in Lua, missing ones are nil
/// and extra ones are dropped.
pub trait FromLuaMulti: Sized {
    /// Takes as many of `values` as it needs.
    fn take_from(values: &mut Values, lua: &Lua) -> Result<Self>;

    #[doc(hidden)]
    fn from_live_arguments<'a>(_: &mut impl FnMut() -> Live<'a>) -> Option<Self> {
        None
    }
}

/// The arguments or the results of a call, on their way.
#[derive(Debug, Default)]
pub struct Values {
    pub(super) items: SmallVec<[Value; 4]>,
    taken: usize,
}

impl Values {
    #[inline]
    pub(super) fn of(values: impl IntoLuaMulti, lua: &Lua) -> Result<Values> {
        let mut all = Values::default();
        values.push_onto(&mut all, lua)?;
        Ok(all)
    }
}

/// Any number of values of one type. It may be the last member of a tuple.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variadic<T>(pub Vec<T>);

#[cold]
pub(super) fn mismatch(expected: &str, value: &Value) -> Error {
    Error::conversion(format!("{expected} expected, got {}", value.type_name()))
}

impl IntoLua for Value {
    #[inline]
    fn into_lua(self, _: &Lua) -> Result<Value> {
        Ok(self)
    }

    #[inline]
    fn view(&self) -> Option<View<'_>> {
        Some(View::of(self))
    }
}

impl FromLua for Value {
    #[inline]
    fn from_lua(value: Value, _: &Lua) -> Result<Value> {
        Ok(value)
    }

    #[inline]
    fn from_live(value: Live) -> Option<Value> {
        Some(value.anchors.export(value.raw))
    }
}

macro_rules! into_lua {
    ($($type:ty => $variant:ident, |$this:ident| $view:expr;)*) => {$(
        impl IntoLua for $type {
            #[inline]
            fn into_lua(self, _: &Lua) -> Result<Value> {
                Ok(Value::$variant(self.into()))
            }

            #[inline]
            fn view(&self) -> Option<View<'_>> {
                let $this = self;
                Some($view)
            }
        }
    )*};
}

into_lua! {
    bool => Boolean, |truth| View::immediate(*truth);
    f32 => Number, |float| View::immediate(f64::from(*float));
    f64 => Number, |float| View::immediate(*float);
    &str => String, |text| View::text(text.as_bytes());
    String => String, |text| View::text(text.as_bytes());
    Bytes => String, |text| View::text(text);
}

macro_rules! handles {
    ($($type:ident => $variant:ident, $name:literal, $($tag:ident)|+;)*) => {$(
        into_lua!($type => $variant, |handle| View::object(&handle.0););

        impl IntoLua for &$type {
            fn into_lua(self, _: &Lua) -> Result<Value> {
                Ok(Value::$variant(self.clone()))
            }

            #[inline]
            fn view(&self) -> Option<View<'_>> {
                Some(View::object(&self.0))
            }
        }

        impl FromLua for $type {
            #[inline]
            fn from_lua(value: Value, _: &Lua) -> Result<$type> {
                match value {
                    Value::$variant(handle) => Ok(handle),
                    other => Err(mismatch($name, &other)),
                }
            }

            #[inline]
            fn from_live(value: Live) -> Option<$type> {
                matches!(value.raw.tag(), $(Tag::$tag)|+).then(|| $type(value.anchors.hold(value.raw)))
            }
        }
    )*};
}

handles! {
    Table => Table, "table", Table;
    Function => Function, "function", Closure | Native;
    Thread => Thread, "thread", Thread;
    AnyUserData => UserData, "userdata", Userdata;
}

/// Everything is true but `nil` and `false`.
impl FromLua for bool {
    #[inline]
    fn from_lua(value: Value, _: &Lua) -> Result<bool> {
        Ok(!matches!(value, Value::Nil | Value::Boolean(false)))
    }

    #[inline]
    fn from_live(value: Live) -> Option<bool> {
        Some(value.raw.is_truthy())
    }
}

#[inline]
fn number(value: &Value) -> Result<Number> {
    let number = match value {
        &Value::Integer(int) => Some(Number::Int(int)),
        &Value::Number(float) => Some(Number::Float(float)),
        Value::String(text) => parse_number(text),
        _ => None,
    };
    number.ok_or_else(|| mismatch("number", value))
}

impl FromLua for f64 {
    #[inline]
    fn from_lua(value: Value, _: &Lua) -> Result<f64> {
        number(&value).map(Number::to_float)
    }

    #[inline]
    fn from_live(value: Live) -> Option<f64> {
        value.raw.number_as_float()
    }
}

impl FromLua for f32 {
    #[inline]
    fn from_lua(value: Value, lua: &Lua) -> Result<f32> {
        f64::from_lua(value, lua).map(|float| float as f32)
    }

    #[inline]
    fn from_live(value: Live) -> Option<f32> {
        f64::from_live(value).map(|float| float as f32)
    }
}

#[inline]
fn narrow<From: Copy + std::fmt::Display, To: TryFrom<From>>(int: From) -> Result<To> {
    To::try_from(int).map_err(|_| Error::conversion(format!("integer {int} is out of range")))
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl IntoLua for $type {
            #[inline]
            fn into_lua(self, _: &Lua) -> Result<Value> {
                narrow(self).map(Value::Integer)
            }

            #[inline]
            fn view(&self) -> Option<View<'_>> {
                i64::try_from(*self).ok().map(View::immediate)
            }
        }

        impl FromLua for $type {
            #[inline]
            fn from_lua(value: Value, _: &Lua) -> Result<$type> {
                let inexact = || Error::conversion("number has no integer representation");
                narrow(number(&value)?.to_int().ok_or_else(inexact)?)
            }

            #[inline]
            fn from_live(value: Live) -> Option<$type> {
                value.raw.as_int()?.try_into().ok()
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 isize u8 u16 u32 u64 usize);

impl FromLua for Bytes {
    fn from_lua(value: Value, _: &Lua) -> Result<Bytes> {
        match value {
            Value::String(text) => Ok(text),
            Value::Integer(int) => Ok(Digits::of_int(int).bytes().into()),
            Value::Number(float) => Ok(Digits::of_float(float).bytes().into()),
            other => Err(mismatch("string", &other)),
        }
    }

    #[inline]
    fn from_live(value: Live) -> Option<Bytes> {
        Some(value.raw.as_str()?.bytes().into())
    }
}

impl FromLua for String {
    fn from_lua(value: Value, lua: &Lua) -> Result<String> {
        let text = String::from_utf8(Bytes::from_lua(value, lua)?.0);
        text.map_err(|_| Error::conversion("string is not valid UTF-8"))
    }

    #[inline]
    fn from_live(value: Live) -> Option<String> {
        let string = value.raw.as_str()?;
        let bytes = string.bytes();
        // SAFETY: ASCII is UTF-8. Testing for it is much the quicker on short strings.
        let ascii = bytes.is_ascii().then(|| unsafe { str::from_utf8_unchecked(bytes) });
        ascii.or_else(|| str::from_utf8(bytes).ok()).map(str::to_owned)
    }
}

impl<T: IntoLua> IntoLua for Option<T> {
    #[inline]
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        self.map_or(Ok(Value::Nil), |value| value.into_lua(lua))
    }

    #[inline]
    fn view(&self) -> Option<View<'_>> {
        self.as_ref().map_or(Some(View::NIL), T::view)
    }
}

impl<T: FromLua> FromLua for Option<T> {
    #[inline]
    fn from_lua(value: Value, lua: &Lua) -> Result<Option<T>> {
        if let Value::Nil = value { Ok(None) } else { T::from_lua(value, lua).map(Some) }
    }

    #[inline]
    fn from_live(value: Live) -> Option<Option<T>> {
        if value.raw.is_nil() { Some(None) } else { T::from_live(value).map(Some) }
    }
}

/// A list.
impl<T: IntoLua> IntoLua for Vec<T> {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        lua.create_table_from((1_i64..).zip(self)).map(Value::Table)
    }
}

/// The items of a list, read without metamethods.
impl<T: FromLua> FromLua for Vec<T> {
    fn from_lua(value: Value, lua: &Lua) -> Result<Vec<T>> {
        let list = Table::from_lua(value, lua)?;
        (1..=list.raw_len()?).map(|index| list.raw_get(index)).collect()
    }
}

impl<K: IntoLua, V: IntoLua, S> IntoLua for HashMap<K, V, S> {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        lua.create_table_from(self).map(Value::Table)
    }
}

impl<K: FromLua + Eq + Hash, V: FromLua, S: BuildHasher + Default> FromLua for HashMap<K, V, S> {
    fn from_lua(value: Value, lua: &Lua) -> Result<Self> {
        Ok(Table::from_lua(value, lua)?.pairs()?.into_iter().collect())
    }
}

impl<K: IntoLua, V: IntoLua> IntoLua for BTreeMap<K, V> {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        lua.create_table_from(self).map(Value::Table)
    }
}

impl<K: FromLua + Ord, V: FromLua> FromLua for BTreeMap<K, V> {
    fn from_lua(value: Value, lua: &Lua) -> Result<Self> {
        Ok(Table::from_lua(value, lua)?.pairs()?.into_iter().collect())
    }
}

impl<T: IntoLua> IntoLuaMulti for T {
    #[inline]
    fn push_onto(self, values: &mut Values, lua: &Lua) -> Result<()> {
        values.items.push(self.into_lua(lua)?);
        Ok(())
    }

    #[inline]
    fn view_result(&self) -> Option<Option<View<'_>>> {
        self.view().map(Some)
    }

    #[inline(always)]
    fn view_all(&self, each: &mut impl FnMut(View) -> bool) -> bool {
        let Some(view) = self.view() else { return false };
        each(view)
    }
}

impl<T: FromLua> FromLuaMulti for T {
    #[inline]
    fn take_from(values: &mut Values, lua: &Lua) -> Result<T> {
        let value = values.items.get_mut(values.taken).map(std::mem::take).unwrap_or_default();
        values.taken += 1;
        T::from_lua(value, lua).map_err(|error| match error {
            Error::Conversion { problem, .. } => {
                Error::Conversion { position: Some(values.taken), problem }
            }
            other => other,
        })
    }

    #[inline]
    fn from_live_arguments<'a>(next: &mut impl FnMut() -> Live<'a>) -> Option<T> {
        T::from_live(next())
    }
}

impl<T: IntoLua> IntoLuaMulti for Variadic<T> {
    fn push_onto(self, values: &mut Values, lua: &Lua) -> Result<()> {
        self.0.into_iter().try_for_each(|value| value.push_onto(values, lua))
    }

    fn view_all(&self, each: &mut impl FnMut(View) -> bool) -> bool {
        self.0.iter().all(|value| value.view_all(each))
    }
}

/// Those that have not been taken.
impl IntoLuaMulti for Values {
    fn push_onto(self, values: &mut Values, _: &Lua) -> Result<()> {
        values.items.extend(self.items.into_iter().skip(self.taken));
        Ok(())
    }

    fn view_all(&self, each: &mut impl FnMut(View) -> bool) -> bool {
        self.items.iter().skip(self.taken).all(|value| each(View::of(value)))
    }
}

/// All that are left.
impl FromLuaMulti for Values {
    fn take_from(values: &mut Values, _: &Lua) -> Result<Values> {
        Ok(std::mem::take(values))
    }
}

impl<T: FromLua> FromLuaMulti for Variadic<T> {
    fn take_from(values: &mut Values, lua: &Lua) -> Result<Variadic<T>> {
        let rest = (values.taken..values.items.len()).map(|_| T::take_from(values, lua));
        rest.collect::<Result<_>>().map(Variadic)
    }
}

impl IntoLuaMulti for () {
    #[inline]
    fn push_onto(self, _: &mut Values, _: &Lua) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn view_result(&self) -> Option<Option<View<'_>>> {
        Some(None)
    }

    #[inline(always)]
    fn view_all(&self, _: &mut impl FnMut(View) -> bool) -> bool {
        true
    }
}

impl FromLuaMulti for () {
    #[inline]
    fn take_from(_: &mut Values, _: &Lua) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn from_live_arguments<'a>(_: &mut impl FnMut() -> Live<'a>) -> Option<()> {
        Some(())
    }
}

macro_rules! tuples {
    () => {};
    ($first:ident $first_value:ident $($type:ident $value:ident)*) => {
        impl<$first: IntoLuaMulti, $($type: IntoLuaMulti),*> IntoLuaMulti for ($first, $($type),*) {
            #[inline]
            fn push_onto(self, values: &mut Values, lua: &Lua) -> Result<()> {
                let ($first_value, $($value),*) = self;
                $first_value.push_onto(values, lua)?;
                $($value.push_onto(values, lua)?;)*
                Ok(())
            }

            #[inline(always)]
            fn view_all(&self, each: &mut impl FnMut(View) -> bool) -> bool {
                let ($first_value, $($value),*) = self;
                $first_value.view_all(each) $(&& $value.view_all(each))*
            }
        }

        impl<$first: FromLuaMulti, $($type: FromLuaMulti),*> FromLuaMulti for ($first, $($type),*) {
            #[inline]
            fn take_from(values: &mut Values, lua: &Lua) -> Result<Self> {
                Ok(($first::take_from(values, lua)?, $($type::take_from(values, lua)?),*))
            }

            #[inline]
            fn from_live_arguments<'a>(next: &mut impl FnMut() -> Live<'a>) -> Option<Self> {
                Some(($first::from_live_arguments(next)?, $($type::from_live_arguments(next)?),*))
            }
        }

        tuples!($($type $value)*);
    };
}

tuples!(A a B b C c D d E e F f G g H h);
