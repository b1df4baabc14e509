//! The VM's objects and helpers as descriptors, made as a unit comes to need them.
//!
//! Invariant: two descriptors never name the same memory. A slot is described by its key as well
//! as its location, and a table's slot never changes its key, so stores to `x` leave `y` alone.

use std::mem::offset_of;

use moonwake_heap::{
    Array, Class, Closure, Gc, HashPart, Location, Native, Proto, Shape, Str, Table, Tag, Thread,
    Userdata, Value, VarCell, Window, layout,
};
use moonwake_ir::{
    Areas, Descrs, FieldDescr, FieldId, FunctionDescr, FunctionId, Kind, LENGTH_OFFSET, Layout,
    Place, Storage, TagDescr, TypeDescr, TypeId,
};
use moonwake_tracer::Word;
use rustc_hash::FxHashMap;

use super::helpers::Helper;
use crate::vm::Vm;

/// The parts of the heap that calls declare.
pub mod area {
    use moonwake_ir::Areas;

    pub const NAMES: [&str; 9] =
        ["fields", "items", "hash", "metatables", "cells", "runtime", "stacks", "keys", "hints"];
    /// Shapes, slots and spills.
    pub const FIELDS: Areas = Areas(1);
    /// Array parts and their lengths.
    pub const ITEMS: Areas = Areas(2);
    /// The values in hash parts.
    pub const HASH: Areas = Areas(4);
    pub const METATABLES: Areas = Areas(8);
    pub const CELLS: Areas = Areas(16);
    pub const RUNTIME: Areas = Areas(32);
    /// The frames and values of parked coroutines.
    pub const STACKS: Areas = Areas(64);
    /// All else of hash parts. A search reads only this, so it outlasts a store of a value.
    pub const KEYS: Areas = Areas(128);
    /// What traversals note in tables.
    pub const HINTS: Areas = Areas(256);
    pub const KEYS_AND_HASH: Areas = Areas(KEYS.0 | HASH.0);
    pub const FIELDS_AND_HASH: Areas = Areas(FIELDS.0 | KEYS_AND_HASH.0);
    pub const ITEMS_AND_HASH: Areas = Areas(ITEMS.0 | KEYS_AND_HASH.0);
    pub const CONTENTS: Areas = Areas(FIELDS.0 | ITEMS_AND_HASH.0);
    pub const TABLES: Areas = Areas(CONTENTS.0 | METATABLES.0);
    pub const TABLES_AND_CELLS: Areas = Areas(TABLES.0 | CELLS.0);
}

/// A variable-sized object has a type for each size, which extends the one of size 0.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Type {
    Table(usize),
    Spill(usize),
    Closure(usize),
    Cell,
    Proto,
    Native,
    Userdata,
    /// A word outside the heap.
    Word,
    Array(Class),
    Window,
    Shape,
    /// A shape, as the array of the keys at its first locations.
    Residents,
    /// The heap's strings of one byte.
    Characters,
    /// A string, for its fields.
    Name,
    /// A hash part, and the same as arrays. The entry with link `n` has its key and its value at
    /// `2 * n`, and its own link at `8 * n`. The buckets are links that follow the last entry.
    Hash,
    Keys,
    HashedValues,
    Links,
    Buckets,
    Thread,
    Vm,
    /// The vectors of a parked stack. The first word of each frame is an address.
    FramePcs,
    FrameWords,
    StackValues,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Field {
    Len,
    Flags,
    Shape,
    Array,
    Spill,
    Metatable,
    UserdataMetatable,
    TypeMetatable(usize),
    Hash,
    EntryCount,
    PositiveInts,
    Capacity,
    FirstLive,
    Seed,
    /// Of a window.
    Items,
    Origin,
    First,
    Count,
    /// Of a shape.
    IsDictionary,
    KeyCount,
    InlineSlots,
    Resident(usize),
    SlotType(usize),
    /// Of a string.
    StringHash,
    EventNumber,
    Slot(Gc<Str>, Location),
    SpillSize,
    Proto,
    CellCount,
    /// Closures' cells are immutable unless the debug library has joined some.
    Cell {
        index: u8,
        immutable: bool,
    },
    Content {
        immutable: bool,
    },
    Entry,
    Arity,
    Definition,
    /// The first upvalue of a native that never changes it.
    Upvalue,
    Word,
    /// A coroutine's state, and the parts of its parked stack. Frames are counted in words.
    Status,
    HasHook,
    Resumer,
    Frames,
    FramesEnd,
    FramesRoom,
    Values,
    ValuesRoom,
    /// The VM's running coroutine.
    Running,
    FrameLimit,
    /// The VM's word of fuel, and what that holds.
    Tank,
    Fuel,
}

/// What a unit has descriptors for.
#[derive(Default)]
pub struct Known {
    types: FxHashMap<Type, TypeId>,
    fields: FxHashMap<Field, FieldId>,
    functions: FxHashMap<&'static str, FunctionId>,
}

impl Known {
    /// The descriptors that it and `other` have for one field.
    pub fn same_fields(&self, other: &Known) -> Vec<(FieldId, FieldId)> {
        self.fields.iter().filter_map(|(key, &id)| Some((id, *other.fields.get(key)?))).collect()
    }

    /// The bytes of its tables.
    pub fn size(&self) -> usize {
        let entries = self.types.capacity() + self.fields.capacity() + self.functions.capacity();
        entries * size_of::<(Field, FieldId)>() * 8 / 7
    }
}

/// Finds or adds the descriptors of one unit.
pub struct Catalog<'a> {
    known: &'a mut Known,
    descrs: &'a mut Descrs,
}

pub fn ir_tag(tag: Tag) -> moonwake_ir::Tag {
    moonwake_ir::Tag(tag as u8)
}

pub fn payload_kind(tag: Tag) -> Option<Kind> {
    match tag {
        Tag::Nil | Tag::False | Tag::True | Tag::Absent => None,
        Tag::Int | Tag::Light => Some(Kind::Int),
        Tag::Float => Some(Kind::Float),
        _ => Some(Kind::Ref),
    }
}

/// The descriptors that every unit has.
pub fn tags_and_areas() -> Descrs {
    let describe = |tag: Tag| TagDescr {
        name: format!("{tag:?}").to_lowercase() + "_tag",
        payload: payload_kind(tag),
    };
    let mut descrs = Descrs::default();
    descrs.tags = Tag::ALL.map(describe).into();
    descrs.areas = area::NAMES.map(String::from).into();
    descrs
}

fn place(offset: usize, storage: Storage, area: Option<Areas>) -> Place {
    let mut place = Place::new(offset as u32, storage);
    (place.immutable, place.area) = (area.is_none(), area.unwrap_or(area::RUNTIME));
    place
}

fn unmanaged(offset: usize, storage: Storage, area: Areas) -> Place {
    let mut place = place(offset, storage, Some(area));
    place.unmanaged = true;
    place
}

impl<'a> Catalog<'a> {
    pub fn new(known: &'a mut Known, descrs: &'a mut Descrs) -> Self {
        Catalog { known, descrs }
    }

    pub fn type_id(&mut self, key: Type) -> TypeId {
        if let Some(&id) = self.known.types.get(&key) {
            return id;
        }
        let mut sized = |name: &str, class, of: fn(usize) -> Type, count, fixed, each: usize| {
            let parent = (count > 0).then(|| self.type_id(of(0)));
            let name = if count > 0 { format!("{name}{count}") } else { name.into() };
            (name, class, Layout::Class { parent, size: (fixed + count * each) as u32 })
        };
        let plain =
            |name: &str, class, size| (name.into(), class, Layout::Struct { size: size as u32 });
        let vector = |name: &str, storage| {
            (name.into(), Class::Shape, Layout::Array(unmanaged(0, storage, area::STACKS)))
        };
        let references = |name: &str, offset| {
            (name.into(), Class::Shape, Layout::Array(place(offset, Storage::Ref, None)))
        };
        let of_hash = |name: &str, offset, storage, area| {
            (name.into(), Class::Hash, Layout::Array(place(offset, storage, Some(area))))
        };
        let (value, entry_0) = (size_of::<Value>(), size_of::<HashPart>() - HashPart::ENTRY_SIZE);
        let (name, class, layout) = match key {
            Type::Table(n) => {
                sized("Table", Class::Table, Type::Table, n, size_of::<Table>(), value)
            }
            Type::Spill(n) => {
                sized("Spill", Class::Values, Type::Spill, n, Array::ITEMS_OFFSET, value)
            }
            Type::Closure(n) => {
                sized("Closure", Class::Closure, Type::Closure, n, size_of::<Closure>(), 8)
            }
            Type::Cell => plain("Cell", Class::Cell, size_of::<VarCell>()),
            Type::Proto => plain("Proto", Class::Proto, size_of::<Proto>()),
            Type::Native => plain("Native", Class::Native, size_of::<Native>() + value),
            Type::Userdata => plain("Userdata", Class::Userdata, size_of::<Userdata>()),
            Type::Word => plain("Word", Class::Shape, size_of::<Word>()),
            Type::Hash => plain("Hash", Class::Hash, size_of::<HashPart>()),
            Type::Keys => of_hash("Keys", entry_0, Storage::Dyn, area::KEYS),
            Type::HashedValues => {
                of_hash("HashedValues", entry_0 + HashPart::VALUE_OFFSET, Storage::Dyn, area::HASH)
            }
            Type::Links => {
                of_hash("Links", entry_0 + HashPart::LINK_OFFSET, Storage::U32, area::KEYS)
            }
            Type::Buckets => of_hash("Buckets", size_of::<HashPart>(), Storage::U32, area::KEYS),
            Type::Window => plain("Window", Class::Window, size_of::<Window>()),
            Type::Shape => plain("Shape", Class::Shape, size_of::<Shape>()),
            Type::Residents => references("Residents", layout::SHAPE_RESIDENTS),
            Type::Characters => references("Characters", 0),
            Type::Name => plain("Name", Class::Str, size_of::<Str>()),
            Type::Thread => plain("Thread", Class::Thread, size_of::<Thread>()),
            Type::Vm => plain("Vm", Class::Shape, size_of::<Vm>()),
            Type::FramePcs => vector("FramePcs", Storage::Ref),
            Type::FrameWords => vector("FrameWords", Storage::Int),
            Type::StackValues => vector("StackValues", Storage::Dyn),
            Type::Array(class) => {
                let items = |storage| place(Array::ITEMS_OFFSET, storage, Some(area::ITEMS));
                let items = match class {
                    Class::Ints => items(Storage::Int),
                    Class::Floats => items(Storage::Float),
                    Class::Booleans => items(Storage::U8),
                    Class::Str => place(Str::BYTES_OFFSET, Storage::U8, None),
                    _ => items(Storage::Dyn),
                };
                (format!("{class:?}"), class, Layout::Array(items))
            }
        };
        let id = self.descrs.add_type(TypeDescr { name, class: class as u16, layout });
        self.known.types.insert(key, id);
        id
    }

    pub fn field(&mut self, key: Field) -> FieldId {
        if let Some(&id) = self.known.fields.get(&key) {
            return id;
        }
        let (owner, name, place) = describe_field(key);
        let owner = self.type_id(owner);
        let is_free = |name: &String| !self.descrs.fields.iter().any(|field| field.name == *name);
        let numbered = (2..).map(|n| format!("{name}_{n}"));
        let name = [name.clone()].into_iter().chain(numbered).find(is_free).expect("endless");
        let id = self.descrs.add_field(FieldDescr { owner, name, place });
        self.known.fields.insert(key, id);
        id
    }

    pub fn function(&mut self, helper: &Helper) -> FunctionId {
        if let Some(&id) = self.known.functions.get(helper.name) {
            return id;
        }
        let role = helper.role.map(|role| role(self.type_id(Type::Array(Class::Str))));
        let words: Vec<_> = helper.name.split('.').map(|w| identifier(w.as_bytes())).collect();
        let mut descr =
            FunctionDescr::new(words.join("."), helper.function as usize, helper.effects);
        (descr.role, descr.fold, descr.search) = (role, helper.fold, helper.search);
        (descr.is_load, descr.cache) = (helper.is_load, helper.cache);
        let id = self.descrs.add_function(descr);
        self.known.functions.insert(helper.name, id);
        id
    }
}

fn identifier(text: &[u8]) -> String {
    let letter = |&byte: &u8| if byte.is_ascii_alphanumeric() { char::from(byte) } else { '_' };
    let prefix = if text.first().is_none_or(u8::is_ascii_digit) { "_" } else { "" };
    prefix.chars().chain(text.iter().map(letter)).collect()
}

fn describe_field(key: Field) -> (Type, String, Place) {
    let part = |name: &str, offset, area| {
        (Type::Table(0), name.into(), place(offset, Storage::Ref, Some(area)))
    };
    let of_hash = |name: &str, offset, area| {
        (Type::Hash, name.into(), place(offset, Storage::U32, Some(area)))
    };
    let of_window = |name: &str, offset, storage| {
        (Type::Window, name.into(), place(offset, storage, Some(area::ITEMS)))
    };
    let length = LENGTH_OFFSET as usize;
    let fixed =
        |owner, name: &str, offset, storage| (owner, name.into(), place(offset, storage, None));
    let state = |name: &str, offset, storage| {
        (Type::Thread, name.into(), place(offset, storage, Some(area::RUNTIME)))
    };
    let stack = |name: &str, offset, storage| {
        (Type::Thread, name.into(), unmanaged(offset, storage, area::STACKS))
    };
    let of_vm = |name: &str, offset, storage| {
        (Type::Vm, name.into(), unmanaged(offset, storage, area::RUNTIME))
    };
    let cells_unless = |immutable: bool| (!immutable).then_some(area::CELLS);
    match key {
        Field::Len => {
            (Type::Table(0), "_len".into(), place(length, Storage::U32, Some(area::ITEMS)))
        }
        Field::Shape => part("_shape", layout::TABLE_SHAPE, area::FIELDS),
        Field::Array => part("_array", layout::TABLE_ARRAY, area::ITEMS),
        Field::Spill => part("_spill", layout::TABLE_SPILL, area::FIELDS),
        Field::Metatable => part("_metatable", layout::TABLE_METATABLE, area::METATABLES),
        Field::UserdataMetatable => {
            let offset = layout::USERDATA_METATABLE;
            (
                Type::Userdata,
                "metatable".into(),
                place(offset, Storage::Ref, Some(area::METATABLES)),
            )
        }
        Field::TypeMetatable(index) => {
            let offset = offset_of!(Vm, type_metatables) + index * size_of::<usize>();
            (Type::Vm, "metatable".into(), unmanaged(offset, Storage::Ref, area::METATABLES))
        }
        Field::Flags => {
            let areas = Some(Areas(area::ITEMS.0 | area::HINTS.0));
            (Type::Table(0), "_flags".into(), place(layout::TABLE_FLAGS, Storage::U8, areas))
        }
        Field::Hash => part("_hash", layout::TABLE_HASH, area::KEYS),
        Field::EntryCount => of_hash("used", layout::HASH_USED, area::KEYS),
        Field::PositiveInts => of_hash("positive_ints", layout::HASH_POSITIVE_INTS, area::KEYS),
        // Any native may traverse a table that it reads.
        Field::FirstLive => {
            let areas = Areas(area::KEYS.0 | area::HINTS.0 | area::RUNTIME.0);
            of_hash("first_live", layout::HASH_FIRST_LIVE, areas)
        }
        Field::Capacity => fixed(Type::Hash, "capacity", length, Storage::U32),
        Field::Seed => fixed(Type::Hash, "seed", layout::HASH_SEED, Storage::Int),
        Field::Items => of_window("items", layout::WINDOW_ITEMS, Storage::Ref),
        Field::Origin => of_window("origin", layout::WINDOW_ORIGIN, Storage::Int),
        Field::First => of_window("first", layout::WINDOW_FIRST, Storage::Int),
        Field::Count => of_window("count", layout::WINDOW_COUNT, Storage::U32),
        Field::IsDictionary => {
            fixed(Type::Shape, "is_dictionary", layout::SHAPE_IS_DICTIONARY, Storage::U8)
        }
        Field::KeyCount => {
            let count = place(layout::SHAPE_KEY_COUNT, Storage::U32, Some(area::FIELDS));
            (Type::Shape, "key_count".into(), count)
        }
        Field::InlineSlots => fixed(Type::Shape, "inline_slots", length, Storage::U32),
        Field::Resident(number) => {
            let offset = layout::SHAPE_RESIDENTS + number * size_of::<usize>();
            fixed(Type::Shape, &format!("key{number}"), offset, Storage::Ref)
        }
        Field::SlotType(index) => {
            let ty = place(layout::SHAPE_FIELD_TYPES + index, Storage::U8, Some(area::FIELDS));
            (Type::Shape, format!("type{index}"), ty)
        }
        Field::StringHash => fixed(Type::Name, "hash", layout::STRING_HASH, Storage::U32),
        Field::EventNumber => fixed(Type::Name, "event", layout::STRING_FLAGS, Storage::U8),
        Field::Slot(key, location) => {
            let owner = if location.is_spilled() { Type::Spill(0) } else { Type::Table(0) };
            (
                owner,
                identifier(key.bytes()),
                place(location.offset(), Storage::Dyn, Some(area::FIELDS)),
            )
        }
        Field::SpillSize => fixed(Type::Spill(0), "_size", length, Storage::U32),
        Field::Proto => fixed(Type::Closure(0), "proto", layout::CLOSURE_PROTO, Storage::Ref),
        Field::CellCount => fixed(Type::Closure(0), "cells", length, Storage::U32),
        Field::Cell { index, immutable } => {
            let offset = size_of::<Closure>() + usize::from(index) * size_of::<usize>();
            (
                Type::Closure(0),
                format!("cell{index}"),
                place(offset, Storage::Ref, cells_unless(immutable)),
            )
        }
        Field::Content { immutable } => {
            let content = place(layout::CELL_VALUE, Storage::Dyn, cells_unless(immutable));
            (Type::Cell, if immutable { "constant" } else { "variable" }.into(), content)
        }
        Field::Entry => {
            let entry = place(layout::PROTO_ENTRY, Storage::Int, Some(area::RUNTIME));
            (Type::Proto, "entry".into(), entry)
        }
        Field::Arity => fixed(Type::Proto, "arity", layout::PROTO_ARITY, Storage::U32),
        Field::Definition => {
            let mut definition = place(layout::NATIVE_DEFINITION, Storage::Ref, None);
            definition.unmanaged = true;
            (Type::Native, "definition".into(), definition)
        }
        Field::Upvalue => fixed(Type::Native, "upvalue", size_of::<Native>(), Storage::Dyn),
        Field::Status => state("status", layout::THREAD_STATUS, Storage::U8),
        Field::HasHook => state("has_hook", layout::THREAD_HAS_HOOK, Storage::U8),
        Field::Resumer => state("resumer", layout::THREAD_RESUMER, Storage::Ref),
        Field::Frames => stack("frames", layout::THREAD_FRAMES, Storage::Ref),
        Field::FramesEnd => stack("frames_end", layout::THREAD_FRAMES_LEN, Storage::Int),
        Field::FramesRoom => stack("frames_room", layout::THREAD_FRAMES_CAPACITY, Storage::Int),
        Field::Values => stack("values", layout::THREAD_VALUES, Storage::Ref),
        Field::ValuesRoom => stack("values_room", layout::THREAD_VALUES_LEN, Storage::Int),
        Field::Running => of_vm("running", offset_of!(Vm, thread), Storage::Ref),
        Field::FrameLimit => of_vm("frame_limit", offset_of!(Vm, frame_limit), Storage::Int),
        Field::Tank => fixed(Type::Vm, "tank", offset_of!(Vm, fuel.left), Storage::Ref),
        Field::Fuel => {
            (Type::Word, "fuel".into(), place(Word::OFFSET, Storage::Int, Some(area::RUNTIME)))
        }
        Field::Word => {
            (Type::Word, "word".into(), place(Word::OFFSET, Storage::Int, Some(area::RUNTIME)))
        }
    }
}

impl Vm {
    /// It never changes.
    pub(super) fn address(&self) -> moonwake_ir::Operand {
        moonwake_ir::Const::Ref(std::ptr::from_ref(self) as u64).into()
    }
}
