//! Puts the optimizer's reasons for keeping an allocation into Lua's terms.
//!
//! Invariant: the parts of one object, such as a table and its array, get one description.

use moonwake_ir::{Descr, Op, OpClass, Opcode, Operand};
use moonwake_optimizer::{Escape, Forcing};

use crate::calls::{STORE, callee, purpose, purpose_of};
use crate::{Compilation, Profile};

pub struct Escaping {
    /// Such as `a table`.
    pub object: &'static str,
    /// Such as `a.lua:5 stores it in a table`.
    pub reason: String,
    /// Empty if the program has no say in it.
    pub advice: &'static str,
}

const GROWTH: &str = "room for a table to grow";
const REUSE: &str = "Store its fields instead, or update an object that is already there.";
const PASS_FIELDS: &str = "Pass and return its fields as separate values.";
const ONE_FORM: &str = "Keep its fields in local variables, and build it where it is needed.";

fn object(compilation: &Compilation, allocation: &Op) -> &'static str {
    let id = match (allocation.opcode, allocation.descr) {
        (opcode, Descr::Type(id)) if opcode.class() == OpClass::Allocate => id,
        (Opcode::Call, _) => return "a string",
        // It has crossed a call as its fields, and is put together again here.
        (Opcode::CallUnit, _) => return "the result of a recursive call",
        _ => return "an argument of a recursive call",
    };
    match compilation.raw.descrs[id].name.trim_end_matches(|c: char| c.is_ascii_digit()) {
        "Closure" => "a closure",
        "Cell" => "a captured variable",
        "Str" => "a string",
        "Table" => "a table",
        "Spill" | "Values" | "Ints" | "Floats" | "Booleans" | "Mixed" | "Window" | "Hash" => {
            if is_part_of_new_object(compilation, allocation) {
                "a table"
            } else {
                GROWTH
            }
        }
        _ => "an object",
    }
}

/// Whether the line that allocates `part` stores it in an object that it has also allocated, as a
/// constructor does.
fn is_part_of_new_object(compilation: &Compilation, part: &Op) -> bool {
    let on_its_line = || compilation.raw.ops().filter(|op| op.origin == part.origin);
    let is_new = |object: Operand| {
        let allocations = on_its_line().filter(|op| op.opcode.class() == OpClass::Allocate);
        allocations.filter_map(|op| op.result).any(|var| object == var.into())
    };
    let stores = on_its_line().filter(|op| op.opcode == Opcode::SetField);
    stores.filter(|op| op.args[1].as_var() == part.result).any(|op| is_new(op.args[0]))
}

pub fn describe(profile: &Profile, compilation: &Compilation, forcing: &Forcing) -> Escaping {
    let (raw, by) = (&compilation.raw, compilation.raw_op(forcing.by));
    let object = object(compilation, compilation.raw_op(forcing.allocation));
    let there = match compilation.place_of(by) {
        None if !compilation.sites.is_empty() => "a library function".into(),
        None => format!("operation {} of L{}", forcing.by.index + 1, forcing.by.block.0),
        place => profile.name_of(place),
    };
    if compilation.sites.is_empty() {
        let reason = format!("{} ({there})", forcing.reason);
        return Escaping { object: "an object", reason, advice: "" };
    }
    // What is held escapes for the reason that its holder does.
    let forcings = compilation.journal.forcings.iter();
    let mut holders =
        forcings.filter(|other| other.by == forcing.by && other.reason != Escape::Held);
    let holder = holders.next().filter(|_| forcing.reason == Escape::Held);
    let is_own_part = |holder: &Forcing| {
        let places =
            [holder, forcing].map(|f| compilation.place_of(compilation.raw_op(f.allocation)));
        places[0] == places[1]
    };
    let it = if holder.is_none_or(is_own_part) { "it" } else { "what holds it" };
    let is_variable = matches!(by.descr, Descr::Field(id) if raw.descrs[id].name == "variable");
    let (reason, advice) = match (holder.unwrap_or(forcing).reason, callee(raw, by)) {
        (Escape::Stored, _) if is_variable => (format!("{there} stores {it} in an upvalue"), REUSE),
        (Escape::Stored, _) => (format!("{there} stores {it} in a table"), REUSE),
        (Escape::Passed, Some(name)) if purpose_of(name) == STORE => {
            (format!("{there} stores {it} in a table"), REUSE)
        }
        (Escape::Passed, _) if by.opcode == Opcode::CallUnit => {
            (format!("{there} passes {it} to a function that is not inlined"), PASS_FIELDS)
        }
        (Escape::Passed, _) => (
            format!("{there} passes {it} to {}", purpose(raw, by).unwrap_or("a call")),
            "The runtime needs a real object. Make it once, outside the loop, if you can.",
        ),
        (Escape::Accessed, _) if by.opcode == Opcode::CastPtrToInt => (
            format!("{there} passes {it} to a hash lookup"),
            "A key must be a real object. Make it once, outside the loop, if you can.",
        ),
        (Escape::Returned, _) => (format!("{there} returns {it}"), PASS_FIELDS),
        (Escape::Accessed, _) if object == "a string" => (format!("{there} reads its bytes"), ""),
        (Escape::Accessed, _) => (
            format!("{there} indexes {it} with a key that varies"),
            "Use constant keys, or make it once, outside the loop.",
        ),
        (Escape::Length, _) => (
            "its length is large or varies".into(),
            "Make it once, outside the loop, and refill it.",
        ),
        (Escape::Joined, _) => {
            (format!("{it} meets another value where paths join after {there}"), ONE_FORM)
        }
        (Escape::Carried, _) => (format!("{there} carries {it} into the next iteration"), ONE_FORM),
        (other, _) => (format!("{other}, at {there}"), ONE_FORM),
    };
    let allocation = compilation.raw_op(forcing.allocation);
    let advice = match object {
        _ if compilation.site_of(allocation).is_some_and(|site| site.is_library) => "",
        GROWTH => "",
        "a string" if callee(raw, allocation) == Some("slice") => {
            "Work with positions in the whole string, or with the numbers that string.byte gives."
        }
        "a string" => "Compare or look up its parts, or collect them for one table.concat.",
        "a closure" | "a captured variable" => {
            "Define the function once, outside, and pass what it captures as arguments."
        }
        _ => advice,
    };
    Escaping { object, reason, advice }
}
