//! Where the fields of objects lie, for compiled code. Rust code uses the objects' methods.

use std::mem::offset_of;

use crate::object::{Closure, HashPart, Native, Proto, Table, Thread, Userdata, VarCell};

pub const TABLE_SHAPE: usize = offset_of!(Table, shape);
pub const TABLE_ARRAY: usize = offset_of!(Table, array);
pub const TABLE_SPILL: usize = offset_of!(Table, spill);
pub const TABLE_METATABLE: usize = offset_of!(Table, metatable);
pub const TABLE_HASH: usize = offset_of!(Table, hash);
pub const HASH_USED: usize = offset_of!(HashPart, used);
pub const HASH_INDICES: usize = offset_of!(HashPart, indices);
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
