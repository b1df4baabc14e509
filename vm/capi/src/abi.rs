//! The constants and types that Lua's headers compile into modules.
//!
//! Invariant: only C code makes a [`Text`], and it promises what the manual asks of that argument.

use std::ffi::{CStr, c_char, c_int};

use moonwake_heap::{Gc, Str, Tag, Value};

pub const VERSION: f64 = 504.0;
pub const ALL_RESULTS: c_int = -1;
/// The most values on one stack.
pub const LARGEST_STACK: usize = 1_000_000;
/// The pseudo-index of the registry. Those of upvalues are below it.
pub const REGISTRY: c_int = -(LARGEST_STACK as c_int) - 1000;
/// The registry's key for the globals.
pub const GLOBALS: i64 = 2;

pub mod status {
    use std::ffi::c_int;

    pub const OK: c_int = 0;
    pub const YIELD: c_int = 1;
    pub const RUNTIME: c_int = 2;
    pub const SYNTAX: c_int = 3;
    pub const MEMORY: c_int = 4;
    pub const HANDLER: c_int = 5;
    pub const FILE: c_int = 6;
}

/// The number of the type of an index that has no value.
pub const NO_TYPE: c_int = -1;

#[inline(always)]
pub fn type_number(value: Value) -> c_int {
    match value.tag() {
        Tag::Nil | Tag::Absent | Tag::Cell => 0,
        Tag::False | Tag::True => 1,
        Tag::Light => 2,
        Tag::Int | Tag::Float => 3,
        Tag::Str => 4,
        Tag::Table => 5,
        Tag::Closure | Tag::Native => 6,
        Tag::Userdata => 7,
        Tag::Thread => 8,
    }
}

pub fn type_name(number: c_int) -> &'static CStr {
    match number {
        0 => c"nil",
        1 => c"boolean",
        2 | 7 => c"userdata",
        3 => c"number",
        4 => c"string",
        5 => c"table",
        6 => c"function",
        8 => c"thread",
        _ => c"no value",
    }
}

/// A `const char *` that lasts for the call that it is given to.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    pub const NULL: Text = Text(std::ptr::null());

    #[inline(always)]
    pub fn pointer(self) -> *const c_char {
        self.0
    }

    /// Itself, unless it is null.
    #[inline(always)]
    pub fn given(self) -> Option<Text> {
        (!self.0.is_null()).then_some(self)
    }

    /// The bytes before its closing zero. Null has none.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the module's invariant.
        self.given().map_or(&[], |_| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// Its bytes, where the caller has given their number.
    #[inline(always)]
    pub fn first(&self, len: usize) -> &[u8] {
        // SAFETY: the module's invariant.
        if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.0.cast(), len) } }
    }

    /// Whether it reads the same as a string that has no zero in it.
    #[inline(always)]
    pub fn spells(self, string: Gc<Str>) -> bool {
        // SAFETY: the module's invariant, and every string ends in a zero.
        unsafe { libc::strcmp(self.0, string.as_c_str()) == 0 }
    }
}

/// It lasts as long as the string.
impl From<Gc<Str>> for Text {
    #[inline(always)]
    fn from(string: Gc<Str>) -> Text {
        Text(string.as_c_str())
    }
}

impl From<&'static CStr> for Text {
    fn from(text: &'static CStr) -> Text {
        Text(text.as_ptr())
    }
}
