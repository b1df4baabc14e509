//! The calls that compiled code makes of the runtime, for people who know Lua and not the VM.
//!
//! Invariant: a call has advice only if a program can do without it, or make it less often.

use moonwake_ir::{Descr, FunctionDescr, Graph, Op, Opcode};

pub const STORE: &str = "a general table store";

/// The name of the function that `op` calls.
pub fn callee<'a>(graph: &'a Graph, op: &Op) -> Option<&'a str> {
    Some(&function_of(graph, op)?.name)
}

fn function_of<'a>(graph: &'a Graph, op: &Op) -> Option<&'a FunctionDescr> {
    let Descr::Function(id) = op.descr else { return None };
    Some(&graph.descrs[id])
}

/// What a call that stayed does.
pub fn purpose<'a>(graph: &'a Graph, op: &Op) -> Option<&'a str> {
    if op.opcode == Opcode::CallUnit {
        return Some("a function that is not inlined");
    }
    // The backend has a load inline.
    function_of(graph, op).filter(|function| !function.is_load).map(|it| purpose_of(&it.name))
}

/// What the runtime's function of this name does. A library function has its own name.
pub fn purpose_of(name: &str) -> &str {
    match name {
        "get" | "get_unnamed" | "find_entry" | "key" => "a hash lookup",
        "get_name" | "look_up" | "look_up_inherited" => "a lookup by name",
        "look_up_key" => "a lookup through __index tables",
        "set" | "set_index" | "set_object" | "set_unnamed" | "set_list" | "push" => STORE,
        "overwrite" => "a store under a computed name",
        "join" | "concat" | "append" => "concatenation",
        "slice" => "string.sub",
        "character" | "unpack_bytes" => "string.char",
        "length" => "# on a table that is no list",
        "find" | "find_plainly" => "string.find",
        "match" => "string.match",
        "gsub_start" | "gsub_step" | "gsub_captures" => "string.gsub",
        "format_plainly" => "string.format",
        "plain_text" => "tostring",
        "print_piece" => "print",
        "concatenation" | "join_pieces" => "table.concat",
        "insertion" => "table.insert",
        "removal" => "table.remove",
        "unpacking" | "spread" => "table.unpack",
        "movement" => "table.move",
        "sorting" => "table.sort",
        "to_number" => "tonumber",
        "next_entry" | "next_after" => "next",
        "vararg" | "vararg_count" => "the varargs",
        // The natives that have no name in Lua.
        "_" => "an iterator of gmatch or lines",
        "compare_strings" | "strings_equal" | "comparand" => "string comparison",
        "compare_numbers" => "comparison of an integer with a float",
        "float_mod" => "% on floats",
        "float_pow" => "^",
        "shift_left" => "a variable shift",
        "random_float" | "random_int" => "math.random",
        "sin" => "math.sin",
        "cos" => "math.cos",
        "tan" => "math.tan",
        "exp" => "math.exp",
        "log" => "math.log",
        "grow_stack" | "release_stack" => "a coroutine's stack",
        name => name,
    }
}

/// Whether calls of this function are worth a finding even where their time is unknown.
pub fn is_always_slow(name: &str) -> bool {
    matches!(name, "get_name" | "look_up" | "join")
}

/// What happens where this function is called, and what to do about it.
pub fn describe(name: &str) -> Option<(String, &'static str)> {
    let purpose = purpose_of(name);
    let called = |advice| Some((format!("the time goes into {purpose}"), advice));
    let (text, advice) = match purpose {
        "a lookup by name" => (
            "a field is looked up by name each time, because the tables here vary too much",
            "Give these tables the same fields, in the same order, from the start.",
        ),
        "concatenation" if name == "join" => (
            "a string is allocated, because it is built from a number or is long",
            "Use numbers as keys, or collect the parts for one table.concat.",
        ),
        "a hash lookup" => (
            "a key is looked up by its hash",
            "Look it up once and keep the value, or number the keys so that the table is a list.",
        ),
        "a lookup through __index tables" => {
            return called("Copy what is found into the first table, or keep the chain short.");
        }
        STORE if matches!(name, "set_index" | "set_list" | "push") => (
            "a store makes a list grow, or changes the type of its items",
            "Refill one list instead of making new ones. Start a list of floats with 0.0, not 0.",
        ),
        STORE => (
            "a store adds a key, or must look for it",
            "Name all fields in the constructor, or reuse one table.",
        ),
        "# on a table that is no list" => return called("Keep the length in a variable."),
        "next" => return called("Keep the keys or the values in a list, and walk that."),
        "string comparison" => return called("Compare numbers that stand for the strings."),
        "comparison of an integer with a float" => return called("Make both the same type."),
        "% on floats" => return called("Use integers: math.floor and // give them, / does not."),
        "^" => return called("Multiply for a small power, shift for one of 2, or use math.sqrt."),
        "a coroutine's stack" => return called("Reuse one coroutine for many jobs."),
        "string.find" | "string.match" => {
            return called(
                "If it mostly fails, test a byte first. If subjects repeat, keep its results.",
            );
        }
        "string.gmatch" | "string.gsub" => {
            return called(
                "Go over the text once, with one pattern. If it repeats, keep the result.",
            );
        }
        "string.format" | "tostring" => return called("Format only what is shown, and only once."),
        "table.insert" | "table.remove" => {
            return called("Add and remove at the end, or keep an index of the first item.");
        }
        "table.concat" => return called("Join once, at the end. For a few parts, use .. instead."),
        "table.sort" => return called("Sort once, or keep a heap if only the least is needed."),
        "table.unpack" | "table.pack" | "select" => return called("Pass the table itself."),
        "print" | "io.write" | "file.write" => return called("Write more with each call."),
        // What else has a dot or one of these names is a library function.
        _ if purpose.contains('.') || matches!(purpose, "tonumber" | "load" | "require") => {
            return called("Call it less often: keep its result where the arguments repeat.");
        }
        _ => return None,
    };
    Some((text.into(), advice))
}
