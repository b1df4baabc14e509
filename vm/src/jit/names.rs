//! What dumps call the objects that a unit's traces name. No name depends on an address.

use moonwake_heap::{Gc, Meta, Object, Shape, Table};
use rustc_hash::FxHashMap;

use super::assemble::source_place;
use super::unit::Unit;
use crate::native::Defined;

pub fn of_constants(unit: &Unit, globals: Gc<Table>) -> FxHashMap<u64, String> {
    let name = |object: Gc<moonwake_heap::Header>| match object.classify() {
        Object::Str(string) => string.to_text().chars().take(40).collect(),
        Object::Table(table) if table == globals => "_G".into(),
        Object::Table(table) => format!("table {}", keys(table.shape(), 3)),
        Object::Closure(closure) => format!("function {}", source_place(closure.proto, 0)),
        Object::Proto(proto) => format!("proto {}", source_place(proto, 0)),
        Object::Native(native) => native.def().name.into(),
        Object::Shape(shape) => {
            let meta = if shape.meta == Meta::None { "" } else { "+mt" };
            format!("shape {}{meta}", keys(shape, 6))
        }
        Object::Values(array) if array.capacity() == 0 => "no items".into(),
        _ => format!("{:?}", object.class()).to_lowercase(),
    };
    unit.constants.iter().map(|&object| (object.address() as u64, name(object))).collect()
}

fn keys(shape: Gc<Shape>, most: usize) -> String {
    let shown: Vec<_> = (0..most).map_while(|slot| shape.key(slot)).map(Gc::to_text).collect();
    format!("{{{}{}}}", shown.join(","), if shape.key_count() > most { ",..." } else { "" })
}
