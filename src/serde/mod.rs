//! Conversions between Lua's values and any type that serde knows. It needs the feature `serde`.
//!
//! | Rust | Lua |
//! |---|---|
//! | `None`, `()`, a unit struct | nil |
//! | A sequence or a tuple | A list |
//! | A map or a struct | A table |
//! | A unit variant | Its name |
//! | Any other variant | A table with its name as the only key |
//!
//! ```
//! use std::collections::BTreeMap;
//!
//! let lua = moonwake::Lua::new();
//! let value = lua.load("{ primes = { 2, 3, 5 } }").eval()?;
//! let map: BTreeMap<String, Vec<u8>> = moonwake::serde::from_value(value)?;
//! assert_eq!(map["primes"], [2, 3, 5]);
//! # Ok::<(), moonwake::Error>(())
//! ```

mod de;
mod ser;

use std::fmt;

use ::serde::Serialize;
use ::serde::de::DeserializeOwned;

use crate::{Error, FromLua, IntoLua, Lua, Result, Value};

/// Copies a Rust value into Lua.
pub fn to_value(lua: &Lua, value: &(impl Serialize + ?Sized)) -> Result<Value> {
    value.serialize(ser::Serializer(lua)).map_err(|failure| failure.0)
}

/// Copies a Lua value out, without metamethods. Tables may nest 128 deep, so a cycle is an error.
pub fn from_value<T: DeserializeOwned>(value: Value) -> Result<T> {
    T::deserialize(de::Deserializer::new(value)).map_err(|failure| failure.0)
}

/// Makes a type that serde knows an argument or a result.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Serde<T>(pub T);

impl<T: Serialize> IntoLua for Serde<T> {
    fn into_lua(self, lua: &Lua) -> Result<Value> {
        to_value(lua, &self.0)
    }
}

impl<T: DeserializeOwned> FromLua for Serde<T> {
    fn from_lua(value: Value, _: &Lua) -> Result<Serde<T>> {
        from_value(value).map(Serde)
    }
}

/// An [`Error`] that serde can make too.
#[derive(Debug)]
struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Failure {}

impl ::serde::ser::Error for Failure {
    fn custom<T: fmt::Display>(problem: T) -> Failure {
        Failure(Error::conversion(problem.to_string()))
    }
}

impl ::serde::de::Error for Failure {
    fn custom<T: fmt::Display>(problem: T) -> Failure {
        Failure(Error::conversion(problem.to_string()))
    }
}
