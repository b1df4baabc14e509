//! What dumps call objects and places. No name depends on an address.

use moonwake_heap::{Gc, Header, Meta, Object, Proto, Shape, Table};
use moonwake_syntax::Pc;

use crate::native::Defined;

pub fn of_object(object: Gc<Header>, globals: Gc<Table>) -> String {
    match object.classify() {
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
    }
}

fn keys(shape: Gc<Shape>, most: usize) -> String {
    let shown: Vec<_> = (0..most).map_while(|slot| shape.key(slot)).map(Gc::to_text).collect();
    format!("{{{}{}}}", shown.join(","), if shape.key_count() > most { ",..." } else { "" })
}

/// `file.lua:12`, or the name of the builtin.
fn source_place(proto: Gc<Proto>, pc: Pc) -> String {
    match (proto.line(pc), proto.role.get().stands_for) {
        (Some(line), _) => format!("{}:{line}", String::from_utf8_lossy(&proto.chunk.short_name())),
        (None, Some(native)) => format!("[{}]", native.def().name),
        (None, None) => "[library]".into(),
    }
}

/// The place, and the text of its line.
pub fn source_line(proto: Gc<Proto>, pc: Pc) -> String {
    let number = proto.line(pc).and_then(|line| line.checked_sub(1));
    let text = number
        .and_then(|n| proto.chunk.source.bytes().split(|&byte| byte == b'\n').nth(n as usize));
    let text = String::from_utf8_lossy(text.unwrap_or_default().trim_ascii());
    let text: String = text.chars().filter(|c| !c.is_control()).take(100).collect();
    format!("{}  {text}", source_place(proto, pc)).trim_end().into()
}
