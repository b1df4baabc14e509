//! Values: a tag and a 64-bit payload, laid out like the JIT's dynamic kind.
//!
//! Invariant: the payload is what the tag says, and is zero under a tag that has none. So two
//! values with the same tag and bits are the same value.

use moonwake_ir::Slot;
use moonwake_syntax::{Number, float_to_int, number_eq};

use crate::gc::{Gc, Header};
use crate::object::{Closure, Native, Str, Table, Thread, Userdata, VarCell};

/// The order matters: false values come first, and collectable ones last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(u8)]
pub enum Tag {
    Nil,
    False,
    True,
    Int,
    Float,
    /// A light userdata.
    Light,
    /// No value at all: a dead key, a used-up operand, or a lookup that needs a metamethod.
    Absent,
    Str,
    Table,
    Closure,
    Native,
    Userdata,
    Thread,
    /// A captured variable. It is found only in registers, and programs never see it.
    Cell,
}

impl Tag {
    pub const ALL: [Tag; 14] = {
        use Tag::*;
        [
            Nil, False, True, Int, Float, Light, Absent, Str, Table, Closure, Native, Userdata,
            Thread, Cell,
        ]
    };

    #[inline(always)]
    pub fn is_boolean(self) -> bool {
        matches!(self, Tag::False | Tag::True)
    }

    pub fn type_name(self) -> &'static str {
        match self {
            Tag::Nil | Tag::Absent | Tag::Cell => "nil",
            Tag::False | Tag::True => "boolean",
            Tag::Int | Tag::Float => "number",
            Tag::Str => "string",
            Tag::Table => "table",
            Tag::Closure | Tag::Native => "function",
            Tag::Light | Tag::Userdata => "userdata",
            Tag::Thread => "thread",
        }
    }
}

/// `==` on values is identity: it tells `1` from `1.0`. Lua's equality is [`Value::raw_equals`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Value {
    tag: Tag,
    bits: u64,
}

macro_rules! object_values {
    ($($tag:ident $type:ident $accessor:ident;)*) => {$(
        impl From<Gc<$type>> for Value {
            #[inline(always)]
            fn from(object: Gc<$type>) -> Value {
                Value { tag: Tag::$tag, bits: object.address() as u64 }
            }
        }

        impl Value {
            #[inline(always)]
            pub fn $accessor(self) -> Option<Gc<$type>> {
                // SAFETY: only the conversion above and compiled code make values with this tag.
                (self.tag == Tag::$tag).then(|| unsafe { Gc::from_address(self.bits as usize) })
            }
        }
    )*};
}

object_values! {
    Str Str as_str;
    Table Table as_table;
    Closure Closure as_closure;
    Native Native as_native;
    Userdata Userdata as_userdata;
    Thread Thread as_thread;
    Cell VarCell as_cell;
}

impl Value {
    pub const NIL: Value = Value { tag: Tag::Nil, bits: 0 };
    pub const FALSE: Value = Value { tag: Tag::False, bits: 0 };
    pub const TRUE: Value = Value { tag: Tag::True, bits: 0 };
    pub const ABSENT: Value = Value { tag: Tag::Absent, bits: 0 };

    /// # Safety
    /// `bits` must be a payload for `tag`; under a collectable tag, the address of a live object.
    #[inline(always)]
    pub unsafe fn from_parts(tag: Tag, bits: u64) -> Value {
        Value { tag, bits }
    }

    /// # Safety
    /// `slot` must hold a dynamic value that compiled code made from values of this VM.
    #[inline(always)]
    pub unsafe fn from_slot(slot: Slot) -> Value {
        // SAFETY: traces number their tags as `Tag` does.
        Value { tag: unsafe { std::mem::transmute::<u8, Tag>(slot.tag) }, bits: slot.bits }
    }

    /// Reads the tag as the single byte that compiled code has just written. The compiler would
    /// otherwise be free to load more, which stalls the processor.
    ///
    /// # Safety
    /// `place` must hold a value.
    #[inline(always)]
    pub unsafe fn read_fresh(place: *const Value) -> Value {
        // SAFETY: the caller's promise.
        unsafe { Value { tag: (&raw const (*place).tag).read_volatile(), bits: (*place).bits } }
    }

    /// A copy that is made part by part, as the value has just been written. `memmove` and vector
    /// loads would stall.
    #[inline(always)]
    pub fn copy_of(value: &Value) -> Value {
        // SAFETY: it is a reference.
        unsafe { Value::read_fresh(value) }
    }

    #[inline(always)]
    pub fn to_slot(self) -> Slot {
        Slot { tag: self.tag as u8, bits: self.bits }
    }

    #[inline]
    pub fn light(address: usize) -> Value {
        Value { tag: Tag::Light, bits: address as u64 }
    }

    #[inline(always)]
    pub fn tag(self) -> Tag {
        self.tag
    }

    #[inline(always)]
    pub fn bits(self) -> u64 {
        self.bits
    }

    #[inline(always)]
    pub fn is_nil(self) -> bool {
        self.tag == Tag::Nil
    }

    #[inline(always)]
    pub fn is_truthy(self) -> bool {
        self.tag > Tag::False
    }

    #[inline(always)]
    pub fn is_collectable(self) -> bool {
        self.tag >= Tag::Str
    }

    #[inline]
    pub fn is_function(self) -> bool {
        matches!(self.tag, Tag::Closure | Tag::Native)
    }

    pub fn type_name(self) -> &'static str {
        self.tag.type_name()
    }

    #[inline(always)]
    pub fn as_int(self) -> Option<i64> {
        (self.tag == Tag::Int).then_some(self.bits as i64)
    }

    #[inline(always)]
    pub fn as_float(self) -> Option<f64> {
        (self.tag == Tag::Float).then_some(f64::from_bits(self.bits))
    }

    #[inline(always)]
    pub fn as_number(self) -> Option<Number> {
        self.as_int().map(Number::Int).or_else(|| self.as_float().map(Number::Float))
    }

    /// Either kind of number, as a float.
    #[inline(always)]
    pub fn number_as_float(self) -> Option<f64> {
        self.as_float().or_else(|| self.as_int().map(|int| int as f64))
    }

    /// The number, or the one that a string spells.
    #[inline]
    pub fn coerce_to_number(self) -> Option<Number> {
        self.as_number().or_else(|| moonwake_syntax::parse_number(self.as_str()?.bytes()))
    }

    /// The integer that a number or a numeric string equals exactly.
    #[inline]
    pub fn coerce_to_int(self) -> Option<i64> {
        self.as_int().or_else(|| match self.coerce_to_number()? {
            Number::Int(int) => Some(int),
            Number::Float(float) => float_to_int(float),
        })
    }

    #[inline(always)]
    pub fn as_object(self) -> Option<Gc<Header>> {
        // SAFETY: every collectable object starts with a header.
        self.is_collectable().then(|| unsafe { Gc::from_address(self.bits as usize) })
    }

    /// The userdata itself, borrowed from this value.
    #[inline]
    pub fn userdata(&self) -> Option<&Userdata> {
        // SAFETY: as for following a `Gc`.
        self.as_userdata().map(|userdata| unsafe { userdata.0.as_ref() })
    }

    /// Equality without metamethods.
    #[inline]
    pub fn raw_equals(self, other: Value) -> bool {
        if let (Some(a), Some(b)) = (self.as_number(), other.as_number()) {
            number_eq(a, b)
        } else if let (Some(a), Some(b)) = (self.as_str(), other.as_str()) {
            a.equals(b)
        } else {
            self == other
        }
    }
}

impl Default for Value {
    #[inline]
    fn default() -> Value {
        Value::NIL
    }
}

impl From<bool> for Value {
    #[inline(always)]
    fn from(value: bool) -> Value {
        if value { Value::TRUE } else { Value::FALSE }
    }
}

impl From<i64> for Value {
    #[inline(always)]
    fn from(value: i64) -> Value {
        Value { tag: Tag::Int, bits: value as u64 }
    }
}

impl From<f64> for Value {
    #[inline(always)]
    fn from(value: f64) -> Value {
        Value { tag: Tag::Float, bits: value.to_bits() }
    }
}

impl From<Number> for Value {
    #[inline(always)]
    fn from(number: Number) -> Value {
        match number {
            Number::Int(int) => int.into(),
            Number::Float(float) => float.into(),
        }
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    #[inline(always)]
    fn from(value: Option<T>) -> Value {
        value.map_or(Value::NIL, Into::into)
    }
}
