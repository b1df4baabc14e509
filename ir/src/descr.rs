//! Descriptors: what a guest tells the JIT about its objects, tags and functions.
//!
//! Invariant: accesses through two different field or array descriptors never touch the same
//! memory, even when their offsets are equal. The guest upholds this; alias analysis relies on it.
//!
//! Every object starts with an 8-byte header: its class number (16 bits), a byte that is non-zero
//! when a store of a reference must tell the collector, a spare byte, and 32 bits that hold an
//! array's length and are free for a field otherwise.

use rustc_hash::FxHashMap;

use crate::{Kind, Tag, index_type};

/// Where the header keeps the byte that the write barrier tests.
pub const BARRIER_OFFSET: u32 = 2;
/// Where the header keeps an array's length.
pub const LENGTH_OFFSET: u32 = 4;
/// The size of an object's header.
pub const HEADER_SIZE: u32 = 8;
/// The largest size of a class or a struct, and the largest offset of a place.
pub const MAX_OFFSET: u32 = 1 << 30;

index_type! {
    /// Names a [`TypeDescr`].
    TypeId
}
index_type! {
    /// Names a [`FieldDescr`].
    FieldId
}
index_type! {
    /// Names a [`FunctionDescr`].
    FunctionId
}

/// The descriptor that an operation carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Descr {
    /// The operation needs none.
    None,
    /// A class, struct or array type.
    Type(TypeId),
    /// A field.
    Field(FieldId),
    /// A function of the guest's runtime.
    Function(FunctionId),
    /// A tag of dynamic values.
    Tag(Tag),
}

/// How a field or an item lies in memory. Narrow integers are truncated by stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// An unsigned byte.
    U8,
    /// An unsigned 32-bit integer.
    U32,
    /// A 64-bit integer.
    Int,
    /// A double.
    Float,
    /// A reference.
    Ref,
    /// A [`Slot`](crate::Slot).
    Dyn,
}

impl Storage {
    /// The kind of a loaded value.
    pub fn kind(self) -> Kind {
        match self {
            Storage::U8 | Storage::U32 | Storage::Int => Kind::Int,
            Storage::Float => Kind::Float,
            Storage::Ref => Kind::Ref,
            Storage::Dyn => Kind::Dyn,
        }
    }

    /// The size in bytes.
    pub fn size(self) -> u32 {
        match self {
            Storage::U8 => 1,
            Storage::U32 => 4,
            Storage::Int | Storage::Float | Storage::Ref => 8,
            Storage::Dyn => 16,
        }
    }
}

/// A set of up to 64 parts of the heap. Fields and arrays lie in areas, and calls touch areas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Areas(pub u64);

impl Areas {
    /// No part of the heap.
    pub const NONE: Areas = Areas(0);
    /// The whole heap.
    pub const ALL: Areas = Areas(u64::MAX);

    /// Whether the two sets share an area.
    pub fn overlaps(self, other: Areas) -> bool {
        self.0 & other.0 != 0
    }
}

/// A place that loads and stores name: a field, or all the items of an array type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Place {
    /// The distance in bytes from the object's address to the field, or to the first item.
    pub offset: u32,
    /// How the content lies in memory.
    pub storage: Storage,
    /// Written at most once, before it is first read, by the code that allocated the object.
    pub immutable: bool,
    /// The area that a call must declare in order to touch it.
    pub area: Areas,
    /// It is no part of a collected object, such as a stack of the guest's. Its object needs no
    /// header, since stores to it have no write barrier and are never left to resume data.
    pub unmanaged: bool,
}

impl Place {
    /// A mutable part of a collected object, which lies in all areas.
    pub fn new(offset: u32, storage: Storage) -> Place {
        Place { offset, storage, immutable: false, area: Areas::ALL, unmanaged: false }
    }
}

/// The form of a type's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Made by `new_with_vtable`.
    Class {
        /// The class that it extends, whose fields it has too.
        parent: Option<TypeId>,
        /// The size in bytes, header included.
        size: u32,
    },
    /// Made by `new`.
    Struct {
        /// The size in bytes, header included.
        size: u32,
    },
    /// Made by `new_array`. The length never changes.
    Array(Place),
}

/// A class, struct or array type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeDescr {
    /// An identifier, unique among the types.
    pub name: String,
    /// The number in its objects' headers. Types that `guard_class` names do not share theirs.
    pub class: u16,
    /// The form of its objects.
    pub layout: Layout,
}

/// A field of a class or a struct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldDescr {
    /// The type that declares it. The field may lie in the larger size of a subclass.
    pub owner: TypeId,
    /// An identifier, unique among the owner's fields.
    pub name: String,
    /// Where and how it is stored.
    pub place: Place,
}

/// What a call may do. Any call may allocate, and may read immutable places.
///
/// A call that writes nothing, does nothing outside and cannot raise is dropped when its result
/// is unused, and shared with an equal call until something that it reads is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Effects {
    /// The mutable places that it may read.
    pub reads: Areas,
    /// The places that it may write.
    pub writes: Areas,
    /// It has an effect beyond the heap, or its result depends on something there.
    pub external: bool,
    /// It may set the exception that `guard_no_exception` tests.
    pub raises: bool,
}

impl Effects {
    /// The result depends on the arguments alone.
    pub const PURE: Effects =
        Effects { reads: Areas::NONE, writes: Areas::NONE, external: false, raises: false };
    /// It may do anything.
    pub const ANY: Effects =
        Effects { reads: Areas::ALL, writes: Areas::ALL, external: true, raises: true };
}

/// A meaning that the optimizer knows. Strings are immutable arrays of bytes, of the given type.
///
/// The guest may intern them, so only `ptr_eq` on real strings tells whether two are one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// `(strings…) -> string`: joins any number of strings.
    Concat(TypeId),
    /// `(string, start, length) -> string`: the caller has checked the zero-based range.
    Slice(TypeId),
    /// `(string, string) -> 0 or 1`: compares contents.
    Equal(TypeId),
    /// `(object, string) -> string`: gives the string. In its place the function also takes pieces
    /// that join to it, each a string, a start, and a length or -1 for all of it. It then gives any
    /// string that the guest, in the ways in which it uses the result, cannot tell from that one.
    Key(TypeId),
    /// Like [`Concat`](Role::Concat). In place of the strings it also takes null and then such pieces,
    /// so a slice need not be made only to be joined.
    Splice(TypeId),
}

impl Role {
    /// The type of the strings.
    pub fn string_type(self) -> TypeId {
        match self {
            Role::Concat(id)
            | Role::Slice(id)
            | Role::Equal(id)
            | Role::Key(id)
            | Role::Splice(id) => id,
        }
    }

    /// The same meaning for strings of another type.
    pub fn with_type(self, id: TypeId) -> Role {
        match self {
            Role::Concat(_) => Role::Concat(id),
            Role::Slice(_) => Role::Slice(id),
            Role::Equal(_) => Role::Equal(id),
            Role::Key(_) => Role::Key(id),
            Role::Splice(_) => Role::Splice(id),
        }
    }
}

/// How to search a chain of a hash table: `(object, link, dynamic key) -> link`.
///
/// A link counts the object's entries from 1, and 0 ends a chain. An entry starts with its key. The
/// result is the link of the first entry with the key's tag and payload, or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ChainSearch {
    /// The distance in bytes from the object's address to its first entry.
    pub first: u32,
    /// The size of an entry in bytes, which is a power of two.
    pub size: u32,
    /// Where in an entry the link to the next is, as an unsigned 32-bit integer.
    pub link: u32,
}

impl ChainSearch {
    /// A search of entries that are laid out as the fields of these names say.
    pub const fn new(first: u32, size: u32, link: u32) -> ChainSearch {
        ChainSearch { first, size, link }
    }
}

/// Where a function `(object, key) -> dynamic value` has left results, by the key and by one word
/// of the object, such as its shape.
///
/// An entry is that word, the key's address and the value. The function gives an entry's value
/// whenever the other two agree, and the guest keeps that true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResultCache {
    /// The address of the first entry.
    pub address: usize,
    /// How many entries there are, which is a power of two.
    pub entries: u32,
    /// The distance in bytes from the object's address to its word.
    pub word: u32,
}

impl ResultCache {
    /// The size of an entry in bytes.
    pub const ENTRY_SIZE: usize = 32;
    /// The entry's distance from the first comes from the bits of `word ^ key << KEY_SHIFT`.
    pub const KEY_SHIFT: u32 = 2;

    /// The cache that has these fields.
    pub fn new(address: usize, entries: u32, word: u32) -> ResultCache {
        ResultCache { address, entries, word }
    }

    /// Which of those bits count.
    pub fn mask(self) -> usize {
        (self.entries as usize).saturating_sub(1) * ResultCache::ENTRY_SIZE
    }
}

/// A function of the guest's runtime.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FunctionDescr {
    /// Unique among the functions: identifiers, joined by dots.
    pub name: String,
    /// The address of an `extern "C" fn(context, arguments: *const Slot, count: usize) -> Slot`.
    pub address: usize,
    /// What a call may do.
    pub effects: Effects,
    /// A call touches nothing beyond its `effects`, not even in ways that cannot change its result
    /// or on the way to an error. Stores to other areas may then wait until after it. This holds for
    /// the functions of a text trace.
    pub has_exact_effects: bool,
    /// What it means, if the optimizer knows.
    pub role: Option<Role>,
    /// Computes a pure call of constant arguments on any thread, without the guest's heap.
    ///
    /// The optimizer may then make a call of numbers where the graph would not, so the function and
    /// the folder accept any. It gives one value, and leaves an earlier call's results readable.
    pub fold: Option<fn(&[crate::Const]) -> crate::Const>,
    /// The function is this search, which the backend may therefore emit in place of a call.
    pub search: Option<ChainSearch>,
    /// The function takes an object and a distance in bytes, and gives the dynamic value that lies
    /// there. The backend may emit that load, which unlike others may read any field of its areas.
    pub is_load: bool,
    /// The backend may look here first, and call the function only if that fails.
    pub cache: Option<ResultCache>,
}

impl FunctionDescr {
    /// A function without a role or a folder.
    pub fn new(name: impl Into<String>, address: usize, effects: Effects) -> FunctionDescr {
        FunctionDescr {
            name: name.into(),
            address,
            effects,
            has_exact_effects: false,
            role: None,
            fold: None,
            search: None,
            is_load: false,
            cache: None,
        }
    }
}

/// A tag of dynamic values.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TagDescr {
    /// An identifier, unique among tags and types.
    pub name: String,
    /// The payload's kind, never [`Kind::Dyn`]. A reference under a tag is never null.
    pub payload: Option<Kind>,
}

/// Every descriptor that a graph uses, and the names by which it is printed.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Descrs {
    /// Indexed by [`TypeId`].
    pub types: Vec<TypeDescr>,
    /// Indexed by [`FieldId`].
    pub fields: Vec<FieldDescr>,
    /// Indexed by [`FunctionId`].
    pub functions: Vec<FunctionDescr>,
    /// Indexed by [`Tag`].
    pub tags: Vec<TagDescr>,
    /// The names of the areas, by bit.
    pub areas: Vec<String>,
    /// What to call constant references, by address. Any text; need not be unique or complete.
    pub ref_names: FxHashMap<u64, String>,
    /// The bytes of some constant strings, by address. These are interned: no other string has them.
    pub literals: FxHashMap<u64, Box<[u8]>>,
    /// The guest cannot tell NaNs apart, so `float_add` and `float_mul` commute. This holds for a
    /// text trace that does not declare `signed_nans`.
    pub ignores_nan_signs: bool,
}

macro_rules! descr_table {
    ($id:ident, $descr:ident, $table:ident, $add:ident, $index:ty) => {
        impl Descrs {
            /// Appends a descriptor and names it.
            pub fn $add(&mut self, descr: $descr) -> $id {
                self.$table.push(descr);
                $id((self.$table.len() - 1) as $index)
            }
        }

        impl std::ops::Index<$id> for Descrs {
            type Output = $descr;

            fn index(&self, id: $id) -> &$descr {
                &self.$table[id.0 as usize]
            }
        }
    };
}

descr_table!(TypeId, TypeDescr, types, add_type, u32);
descr_table!(FieldId, FieldDescr, fields, add_field, u32);
descr_table!(FunctionId, FunctionDescr, functions, add_function, u32);
descr_table!(Tag, TagDescr, tags, add_tag, u8);

impl Descrs {
    /// The field, or the items of the array type, that `descr` names.
    #[inline]
    pub fn place(&self, descr: Descr) -> Option<Place> {
        match descr {
            Descr::Field(field) => Some(self[field].place),
            Descr::Type(id) => match self[id].layout {
                Layout::Array(items) => Some(items),
                Layout::Class { .. } | Layout::Struct { .. } => None,
            },
            Descr::None | Descr::Function(_) | Descr::Tag(_) => None,
        }
    }

    /// Whether the type is an immutable array of bytes.
    pub fn is_string(&self, id: TypeId) -> bool {
        self.place(Descr::Type(id)).is_some_and(|p| p.immutable && p.storage == Storage::U8)
    }

    /// Whether `class` is `ancestor` or extends it.
    pub fn is_subclass(&self, class: TypeId, ancestor: TypeId) -> bool {
        let parent = |id: &TypeId| match self[*id].layout {
            Layout::Class { parent, .. } => parent,
            Layout::Struct { .. } | Layout::Array(_) => None,
        };
        std::iter::successors(Some(class), parent).any(|id| id == ancestor)
    }
}
