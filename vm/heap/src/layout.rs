//! Where the fields of objects lie, for compiled code. Rust code uses the objects' methods.

use std::mem::offset_of;

use crate::gc::Header;
use crate::object::{
    Closure, HashPart, Native, Proto, Shape, Str, Table, Thread, Userdata, VarCell, Window,
};

pub const TABLE_FLAGS: usize = offset_of!(Header, flags);
pub const TABLE_SHAPE: usize = offset_of!(Table, shape);
pub const TABLE_ARRAY: usize = offset_of!(Table, array);
pub const TABLE_SPILL: usize = offset_of!(Table, spill);
pub const TABLE_METATABLE: usize = offset_of!(Table, metatable);
pub const TABLE_HASH: usize = offset_of!(Table, hash);
pub const HASH_USED: usize = offset_of!(HashPart, used);
pub const HASH_POSITIVE_INTS: usize = offset_of!(HashPart, ints);
pub const HASH_SEED: usize = offset_of!(HashPart, seed);
pub const HASH_FIRST_LIVE: usize = offset_of!(HashPart, first_live);
pub const WINDOW_ITEMS: usize = offset_of!(Window, items);
pub const WINDOW_ORIGIN: usize = offset_of!(Window, origin);
pub const WINDOW_FIRST: usize = offset_of!(Window, first);
pub const WINDOW_COUNT: usize = offset_of!(Window, count);
pub const SHAPE_IS_DICTIONARY: usize = offset_of!(Shape, is_dictionary);
pub const SHAPE_KEY_COUNT: usize = offset_of!(Shape, key_count);
pub const SHAPE_RESIDENTS: usize = offset_of!(Shape, residents.keys);
pub const SHAPE_FIELD_TYPES: usize = offset_of!(Shape, field_types);
pub const STRING_FLAGS: usize = offset_of!(Header, flags);
pub const STRING_HASH: usize = offset_of!(Str, hash);
pub const USERDATA_METATABLE: usize = offset_of!(Userdata, metatable);
pub const CLOSURE_PROTO: usize = offset_of!(Closure, proto);
pub const CELL_VALUE: usize = offset_of!(VarCell, value);
pub const PROTO_ENTRY: usize = offset_of!(Proto, entry);
pub const PROTO_ARITY: usize = offset_of!(Proto, arity);
pub const NATIVE_DEFINITION: usize = offset_of!(Native, definition);
pub const THREAD_STATUS: usize = offset_of!(Thread, status);
pub const THREAD_HAS_HOOK: usize = offset_of!(Thread, has_hook);
pub const THREAD_RESUMER: usize = offset_of!(Thread, resumer);
/// The frames of a parked stack, with their length and capacity in words.
pub const THREAD_FRAMES: usize = offset_of!(Thread, stack.frames.start);
pub const THREAD_FRAMES_LEN: usize = offset_of!(Thread, stack.frames.len);
pub const THREAD_FRAMES_CAPACITY: usize = offset_of!(Thread, stack.frames.capacity);
pub const THREAD_VALUES: usize = offset_of!(Thread, stack.values.start);
pub const THREAD_VALUES_LEN: usize = offset_of!(Thread, stack.values.len);
