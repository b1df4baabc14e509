//! What dumps call objects and places. No name depends on an address.

use moonwake_heap::{Gc, Header, Meta, Object, Proto, Shape, Table};
use moonwake_syntax::{Pc, Reg};

use crate::native::Defined;

pub fn of_object(object: Gc<Header>, globals: Gc<Table>) -> String {
    match object.classify() {
        Object::Str(string) => string.to_text().chars().take(40).map(visible).collect(),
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

/// Programs and tables of results are strings too, and must not reach a terminal as they are.
fn visible(c: char) -> char {
    if c.is_ascii_control() {
        char::from_u32(0x2400 + u32::from(c).min(0x21)).unwrap_or(c)
    } else {
        c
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

fn line_text(proto: Gc<Proto>, line: u32) -> Option<String> {
    let source = proto.chunk.source;
    let text = source.bytes().split(|&byte| byte == b'\n').nth(line.checked_sub(1)? as usize)?;
    Some(String::from_utf8_lossy(text.trim_ascii()).into())
}

/// The local variable in a register, unless that is one that the program cannot name.
pub fn of_local(proto: Gc<Proto>, pc: Pc, reg: Reg) -> Option<String> {
    let locals = &proto.function.locals;
    let local = locals.iter().find(|local| local.reg == reg && local.scope.contains(&pc))?;
    let is_named = !local.name.starts_with('(') && &*local.name != "_";
    (proto.line(pc).is_some() && is_named).then(|| local.name.to_string())
}

/// A function has no name of its own, so this reads the one that its first line gives it.
pub fn of_function(proto: Gc<Proto>) -> Option<String> {
    const KEYWORD: &str = "function";
    const LONGEST: usize = 60;
    proto.line(0)?;
    let text = line_text(proto, proto.function.first_line)?;
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | ':');
    let locals = proto.function.locals.iter().take(proto.function.params.into());
    let params: Vec<&str> = locals.map(|local| &*local.name).collect();
    // Each function that starts on the line: whether it has these parameters, and its name.
    let definitions = text.match_indices(KEYWORD).filter_map(|(at, _)| {
        let (before, after) = (&text[..at], &text[at + KEYWORD.len()..]);
        if before.ends_with(is_in_name) || after.starts_with(is_in_name) {
            return None;
        }
        let after = after.trim_start();
        let (declared, list) = after.split_at(after.find(|c| !is_in_name(c))?);
        let list = list.trim_start().strip_prefix('(')?.split(')').next()?;
        let list = list.split(',').map(str::trim).filter(|name| !matches!(*name, "" | "..."));
        let own = declared.contains(':').then_some("self").into_iter().chain(list);
        let target = before.trim_end().strip_suffix('=').unwrap_or_default().trim_end();
        let assigned = &target[target.trim_end_matches(is_in_name).len()..];
        Some((
            own.eq(params.iter().copied()),
            if declared.is_empty() { assigned } else { declared },
        ))
    });
    let definitions: Vec<_> = definitions.collect();
    let mut fitting = definitions.iter().filter(|(fits, _)| *fits || definitions.len() == 1);
    let name = fitting.next().filter(|_| fitting.next().is_none())?.1;
    (!name.is_empty()).then(|| name.chars().take(LONGEST).collect())
}

/// The place, and the text of its line.
pub fn source_line(proto: Gc<Proto>, pc: Pc) -> String {
    let text = proto.line(pc).and_then(|line| line_text(proto, line)).unwrap_or_default();
    let text: String = text.chars().filter(|c| !c.is_control()).take(100).collect();
    format!("{}  {text}", source_place(proto, pc)).trim_end().into()
}
