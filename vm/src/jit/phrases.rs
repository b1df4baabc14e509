//! Values in a few words, for those who know Lua and not the VM. No phrase has an address.

use moonwake_heap::{Class, Gc, Meta, Object, Proto, Shape, Table, Tag, Value};

use super::names;
use crate::native::Defined;

pub fn of_tag(tag: Tag) -> String {
    match tag {
        Tag::Nil | Tag::Absent => "nil".into(),
        Tag::False => "false".into(),
        Tag::True => "true".into(),
        Tag::Int => "an integer".into(),
        Tag::Float => "a float".into(),
        Tag::Native => "a library function".into(),
        _ => format!("a {}", tag.type_name()),
    }
}

fn of_fields(shape: Gc<Shape>) -> String {
    const MOST_KEYS: usize = 5;
    let mut keys: Vec<_> =
        (0..MOST_KEYS).map_while(|slot| shape.key(slot)).map(Gc::to_text).collect();
    keys.extend((shape.key_count() > MOST_KEYS).then(|| "...".into()));
    format!("a table {{{}}}", keys.join(", "))
}

pub fn of_shape(shape: Gc<Shape>) -> String {
    // A table's own shape does not know whether there is one.
    let has_metatable = shape.meta != Meta::None && !shape.is_own;
    of_fields(shape) + if has_metatable { " with a metatable" } else { "" }
}

/// Two shapes, so that they can be told apart even if their first keys are the same.
pub fn of_shapes(expected: Gc<Shape>, saw: Gc<Shape>) -> (String, String) {
    let extra_key = |shape: Gc<Shape>, other: Gc<Shape>| {
        let mut keys = (0..).map_while(|slot| shape.key(slot));
        keys.find(|&key| other.find(key).is_none()).map(Gc::to_text)
    };
    match (extra_key(expected, saw), extra_key(saw, expected)) {
        _ if of_shape(expected) != of_shape(saw) => (of_shape(expected), of_shape(saw)),
        (Some(key), _) => (format!("a table with the field '{key}'"), "one without".into()),
        (_, Some(key)) => (format!("a table without the field '{key}'"), "one with it".into()),
        _ if expected.meta != saw.meta => (of_shape(expected), "one with another metatable".into()),
        _ if (0..expected.key_count()).any(|slot| expected.key(slot) != saw.key(slot)) => {
            (of_shape(expected), "one with these fields in another order".into())
        }
        _ => (of_shape(expected), "one with the same fields from another constructor".into()),
    }
}

/// What an array of this class holds.
pub fn of_items(class: Class) -> &'static str {
    match class {
        Class::Ints => "only integers",
        Class::Floats => "only floats",
        Class::Booleans => "only booleans",
        _ => "values of any type",
    }
}

pub fn of_list(table: Gc<Table>) -> String {
    match table.run().items() {
        array if array.capacity() == 0 => "an empty list".into(),
        array => format!("a list of {}", of_items(array.class())),
    }
}

fn of_table(table: Gc<Table>) -> String {
    match table.len() {
        len @ 1.. if table.shape().key_count() == 0 => format!("a list of length {len}"),
        _ if table.shape().key_count() == 0 && table.hash().is_some() => "a hash table".into(),
        _ if table.metatable().is_some() => of_fields(table.shape()) + " with a metatable",
        _ if table.shape().key_count() == 0 => "an empty table".into(),
        _ => of_fields(table.shape()),
    }
}

fn of_function(proto: Gc<Proto>) -> String {
    const LONGEST_PATH: usize = 24;
    let path = String::from_utf8_lossy(&proto.chunk.short_name()).into_owned();
    let file = path.rsplit('/').next().filter(|_| path.len() > LONGEST_PATH).unwrap_or(&path);
    let name = names::of_function(proto).map(|name| name + " ").unwrap_or_default();
    match (proto.line(0), proto.function.first_line) {
        (Some(_), 0) if file.is_empty() => "a loaded chunk".into(),
        (Some(_), 0) => format!("the loaded chunk {file}"),
        (Some(_), line) => format!("the function {name}at {file}:{line}"),
        (None, _) => "a function without source".into(),
    }
}

pub fn of_object(object: Object) -> Option<String> {
    Some(match object {
        Object::Shape(shape) => of_shape(shape),
        Object::Table(table) => of_table(table),
        Object::Closure(closure) => of_function(closure.proto),
        Object::Proto(proto) => of_function(proto),
        Object::Native(native) => native.def().name.into(),
        Object::Str(string) => {
            format!("\"{}\"", String::from_utf8_lossy(&string.bytes()[..string.len().min(20)]))
        }
        _ => return None,
    })
}

/// An object that a unit names, and that has died.
pub fn of_dead(object: Object) -> Option<String> {
    match object {
        // A shape goes with its metatable.
        Object::Shape(shape) => match shape.meta {
            Meta::Fixed(table) | Meta::Forwarded(table) => Some(of_table(table)),
            Meta::None | Meta::Varying => None,
        },
        other => of_object(other),
    }
}

pub fn of_value(value: Value) -> String {
    let object = value.as_object().and_then(|object| of_object(object.classify()));
    let int = value.as_int().map(|int| int.to_string());
    let float = value.as_float().map(|float| format!("{float:?}"));
    object.or(int).or(float).unwrap_or_else(|| of_tag(value.tag()))
}
