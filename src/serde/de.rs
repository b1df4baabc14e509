//! From Lua to Rust.

use ::serde::de::value::{MapDeserializer, SeqDeserializer};
use ::serde::de::{self, DeserializeSeed, Error as _, IntoDeserializer, Visitor};
use ::serde::forward_to_deserialize_any;

use super::Failure;
use crate::{Table, Value};

type Result<T> = std::result::Result<T, Failure>;

/// Each level takes native stack.
const DEEPEST: usize = 128;
/// A list may have this many holes, besides one for each item.
const FREE_HOLES: usize = 1024;

pub(super) struct Deserializer {
    value: Value,
    depth: usize,
}

impl<'de> IntoDeserializer<'de, Failure> for Deserializer {
    type Deserializer = Deserializer;

    fn into_deserializer(self) -> Deserializer {
        self
    }
}

/// The last index of a table whose keys are all indices, and not too sparse. `#` may stop at a hole.
fn list_len(table: &Table) -> Result<Option<usize>> {
    let (mut count, mut last) = (0, 0);
    for entry in table.iter::<Value, bool>() {
        let (Value::Integer(index @ 1..), _) = entry? else { return Ok(None) };
        (count, last) = (count + 1, last.max(index as usize));
    }
    Ok((last <= 2 * count + FREE_HOLES).then_some(last))
}

impl Deserializer {
    pub fn new(value: Value) -> Deserializer {
        Deserializer { value, depth: 0 }
    }

    /// Makes the deserializers of what its table holds.
    fn inner(&self) -> Result<impl Fn(Value) -> Deserializer + use<>> {
        let depth = self.depth + 1;
        if depth > DEEPEST {
            return Err(Failure::custom("tables are nested too deeply, or form a cycle"));
        }
        Ok(move |value| Deserializer { value, depth })
    }

    fn visit_list<'de, V: Visitor<'de>>(
        &self,
        table: &Table,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        let items =
            (1..=len).map(|index| table.raw_get(index)).collect::<crate::Result<Vec<_>>>()?;
        de::Deserializer::deserialize_any(
            SeqDeserializer::new(items.into_iter().map(self.inner()?)),
            visitor,
        )
    }

    fn visit_table<'de, V: Visitor<'de>>(&self, table: &Table, visitor: V) -> Result<V::Value> {
        let inner = self.inner()?;
        let entries = table.pairs()?.into_iter().map(|(key, value)| (inner(key), inner(value)));
        de::Deserializer::deserialize_any(MapDeserializer::new(entries), visitor)
    }
}

macro_rules! integers {
    ($($method:ident)*) => {$(
        /// As in Lua, a float will do if it is whole.
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.value {
                Value::Number(float) if float as i64 as f64 == float && float < i64::MAX as f64 => {
                    visitor.visit_i64(float as i64)
                }
                _ => self.deserialize_any(visitor),
            }
        }
    )*};
}

impl<'de> de::Deserializer<'de> for Deserializer {
    type Error = Failure;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.value {
            Value::Nil => visitor.visit_unit(),
            Value::Boolean(truth) => visitor.visit_bool(truth),
            Value::Integer(int) => visitor.visit_i64(int),
            Value::Number(float) => visitor.visit_f64(float),
            Value::String(bytes) => match String::from_utf8(bytes.0) {
                Ok(text) => visitor.visit_string(text),
                Err(invalid) => visitor.visit_byte_buf(invalid.into_bytes()),
            },
            Value::Table(ref table) => match list_len(table)? {
                Some(len @ 1..) => self.visit_list(table, len, visitor),
                _ => self.visit_table(table, visitor),
            },
            other => Err(Failure::invalid_type(de::Unexpected::Other(other.type_name()), &visitor)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if let Value::Nil = self.value { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.deserialize_tuple(0, visitor)
    }

    /// Its last members may be nil.
    fn deserialize_tuple<V: Visitor<'de>>(self, least: usize, visitor: V) -> Result<V::Value> {
        match &self.value {
            Value::Table(table) if let Some(len) = list_len(table)? => {
                self.visit_list(table, len.max(least), visitor)
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &str,
        len: usize,
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_tuple(len, visitor)
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.value {
            Value::Table(table) => self.visit_table(table, visitor),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        let inner = self.inner()?;
        let (name, content) = match self.value {
            Value::Table(table) => match <[_; 1]>::try_from(table.pairs()?) {
                Ok([entry]) => entry,
                Err(_) => {
                    return Err(Failure::custom("a variant's table must have exactly one key"));
                }
            },
            name => (name, Value::Nil),
        };
        visitor.visit_enum(Variant { name: inner(name), content: inner(content) })
    }

    /// It may be a function, or part of a cycle.
    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    integers! {
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64
    }

    forward_to_deserialize_any! {
        bool i128 u128 f32 f64 char str string bytes byte_buf unit unit_struct struct identifier
    }
}

struct Variant {
    name: Deserializer,
    content: Deserializer,
}

impl<'de> de::EnumAccess<'de> for Variant {
    type Error = Failure;
    type Variant = Deserializer;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Deserializer)> {
        Ok((seed.deserialize(self.name)?, self.content))
    }
}

impl<'de> de::VariantAccess<'de> for Deserializer {
    type Error = Failure;

    fn unit_variant(self) -> Result<()> {
        de::Deserialize::deserialize(self)
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, len: usize, visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_tuple(self, len, visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        de::Deserializer::deserialize_any(self, visitor)
    }
}
