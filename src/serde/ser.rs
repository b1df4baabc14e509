//! From Rust to Lua.

use ::serde::ser::{self, Serialize};

use super::Failure;
use crate::{Bytes, IntoLua, Lua, Table, Value};

type Result<T = Value> = std::result::Result<T, Failure>;

#[derive(Clone, Copy)]
pub(super) struct Serializer<'a>(pub &'a Lua);

impl<'a> Serializer<'a> {
    fn builder(self, variant: Option<&'static str>) -> Result<Builder<'a>> {
        let table = self.0.create_table()?;
        Ok(Builder { serializer: self, table, variant, len: 0, key: Value::Nil })
    }

    fn tagged(self, variant: &str, content: Value) -> Result {
        Ok(Value::Table(self.0.create_table_from([(variant, content)])?))
    }
}

macro_rules! primitives {
    ($($method:ident $type:ty,)*) => {$(
        fn $method(self, value: $type) -> Result {
            Ok(value.into_lua(self.0)?)
        }
    )*};
}

impl<'a> ser::Serializer for Serializer<'a> {
    type Ok = Value;
    type Error = Failure;
    type SerializeSeq = Builder<'a>;
    type SerializeTuple = Builder<'a>;
    type SerializeTupleStruct = Builder<'a>;
    type SerializeTupleVariant = Builder<'a>;
    type SerializeMap = Builder<'a>;
    type SerializeStruct = Builder<'a>;
    type SerializeStructVariant = Builder<'a>;

    primitives! {
        serialize_bool bool, serialize_f32 f32, serialize_f64 f64, serialize_str &str,
        serialize_i8 i8, serialize_i16 i16, serialize_i32 i32, serialize_i64 i64,
        serialize_u8 u8, serialize_u16 u16, serialize_u32 u32, serialize_u64 u64,
    }

    fn serialize_char(self, letter: char) -> Result {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Result {
        Ok(Value::String(Bytes::from(bytes)))
    }

    fn serialize_none(self) -> Result {
        Ok(Value::Nil)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Result {
        Ok(Value::Nil)
    }

    fn serialize_unit_struct(self, _: &str) -> Result {
        Ok(Value::Nil)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Result {
        self.serialize_str(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, value: &T) -> Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        value: &T,
    ) -> Result {
        // A table cannot hold nil, so the name alone stands for that.
        match value.serialize(self)? {
            Value::Nil => self.serialize_str(variant),
            content => self.tagged(variant, content),
        }
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Builder<'a>> {
        self.builder(None)
    }

    fn serialize_tuple(self, _: usize) -> Result<Builder<'a>> {
        self.builder(None)
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Builder<'a>> {
        self.builder(None)
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Builder<'a>> {
        self.builder(Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Builder<'a>> {
        self.builder(None)
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Builder<'a>> {
        self.builder(None)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Builder<'a>> {
        self.builder(Some(variant))
    }
}

/// A table that is being filled.
pub(super) struct Builder<'a> {
    serializer: Serializer<'a>,
    table: Table,
    /// The variant that it is the content of.
    variant: Option<&'static str>,
    len: i64,
    /// The key whose value comes next.
    key: Value,
}

impl Builder<'_> {
    fn set(&self, key: impl IntoLua, value: &(impl Serialize + ?Sized)) -> Result<()> {
        Ok(self.table.raw_set(key, value.serialize(self.serializer)?)?)
    }

    fn finish(self) -> Result {
        match self.variant {
            Some(variant) => self.serializer.tagged(variant, Value::Table(self.table)),
            None => Ok(Value::Table(self.table)),
        }
    }
}

macro_rules! builds {
    ($($trait:ident),* => $methods:tt) => {$(builds!($trait $methods);)*};
    ($trait:ident { $($method:item)* }) => {
        impl ser::$trait for Builder<'_> {
            type Ok = Value;
            type Error = Failure;

            $($method)*

            fn end(self) -> Result {
                self.finish()
            }
        }
    };
}

builds!(SerializeSeq, SerializeTuple => {
    fn serialize_element<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        self.len += 1;
        self.set(self.len, value)
    }
});

builds!(SerializeTupleStruct, SerializeTupleVariant => {
    fn serialize_field<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        ser::SerializeSeq::serialize_element(self, value)
    }
});

builds!(SerializeStruct, SerializeStructVariant => {
    fn serialize_field<T: Serialize + ?Sized>(&mut self, name: &'static str, value: &T) -> Result<()> {
        self.set(name, value)
    }
});

builds!(SerializeMap {
    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Result<()> {
        self.key = key.serialize(self.serializer)?;
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<()> {
        let key = std::mem::take(&mut self.key);
        self.set(key, value)
    }
});
