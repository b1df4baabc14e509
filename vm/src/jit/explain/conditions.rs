//! What the recorder's tests of the VM's own data mean, for those who know Lua and not the VM.
//!
//! Invariant: a test is known by what it reads, under the name of that descriptor, and by how it
//! compares that.

use moonwake_heap::{Gc, Table, flag};
use moonwake_ir::Opcode;

/// What a test is about.
pub enum Topic {
    /// The value that owns what was read.
    Owner,
    /// The outcome of the function that the instruction calls.
    Outcome,
    Other(&'static str),
}

/// What a test reads.
#[derive(Clone, Copy)]
pub enum Reading<'a> {
    Field(&'a str),
    /// These flags of a table.
    Flags(u8),
    /// The capacity of a list's array.
    Room,
    /// The length of a string, or one of its bytes.
    Length,
    Byte,
    Item,
    Call(&'a str),
}

/// What a test is about, and what that is if the test comes out true and if false.
pub type Meaning = (Topic, &'static str, &'static str);

/// For a guard without a computed condition, `test` is the guard's own opcode.
pub fn meaning(reading: Reading, test: Opcode) -> Option<Meaning> {
    use Opcode::*;
    let (if_true, if_false) = match (reading, test) {
        (Reading::Flags(flags), _) => of_flags(flags),
        (Reading::Field(name), _) => return of_field(name, test),
        (Reading::Call(name), _) => return of_call(name, test),
        (Reading::Room, IntLt) => ("a list with room for another item", "a list that must grow"),
        (Reading::Room, _) => ("a list that grows for the first time", "one that grows again"),
        (Reading::Item, _) => ("a list without a hole there", "a list with a hole there"),
        (Reading::Byte, _) => return Some((Topic::Outcome, "a match", "no match")),
        (Reading::Length, _) => {
            let (topic, if_true, if_false) = match test {
                UintLt => ("the position", "within the string", "outside the string"),
                IntEq => ("the position", "that of the last byte", "that of another byte"),
                IntLt => ("the range", "one with bytes in it", "an empty one"),
                GuardValue => ("the range", "of the length that it first had", "another length"),
                _ => ("the string", "a short one", "a long one"),
            };
            return Some((Topic::Other(topic), if_true, if_false));
        }
    };
    Some((Topic::Owner, if_true, if_false))
}

fn of_flags(flags: u8) -> (&'static str, &'static str) {
    match flags {
        flag::MAY_BE_FROZEN => ("a metatable or a frozen table", "an ordinary table"),
        flag::FROM_ZERO => ("a list from 0", "a list that does not start at 0"),
        flag::WINDOW => ("a list with holes or another start than 1", "a plain list"),
        _ if flags & flag::WINDOW == 0 => {
            ("a table with scattered integer keys", "a table whose integer keys are close together")
        }
        _ => ("a table whose integer keys are no plain list", "a plain list"),
    }
}

fn of_field(name: &str, test: Opcode) -> Option<Meaning> {
    use Opcode::*;
    let other = |topic, if_true, if_false| Some((Topic::Other(topic), if_true, if_false));
    let (if_true, if_false) = match (name, test) {
        ("_metatable" | "metatable", _) => ("one with a metatable", "one without a metatable"),
        ("_hash", _) => ("a table with a hash part", "a table without a hash part"),
        ("_array", _) => ("a table that has never had items", "a list"),
        ("_len" | "count", UintLt) => ("a list that has the key", "a list that lacks the key"),
        ("_len" | "count", IntEq) => return other("the key", "at the list's end", "elsewhere"),
        ("_len" | "count", UintGt) => return other("the key", "far from the list", "near it"),
        ("_len" | "count", IntGt) => ("a list with more items", "a list that is all but empty"),
        ("_len" | "count", GuardValue) => ("a list of the length it first had", "another length"),
        ("_len" | "count", _) => ("a short list", "a long list"),
        ("first", _) => ("a list from 0", "a list that does not start at 0"),
        ("is_dictionary", _) => ("a hash table", "a table with few and fixed names"),
        ("key_count", _) => ("a table without named fields", "a table with named fields"),
        ("capacity", _) => ("a table with room for another key", "a table that must grow"),
        ("used", _) => ("a table with more entries", "a table with no more entries"),
        ("first_live", _) => return other("the key", "one that was just removed", "an older one"),
        ("event", _) => return other("the key", "the name of a metamethod", "another name"),
        ("definition", _) => ("the library function that it first was", "another"),
        ("arity", _) => ("a function that gets all its arguments", "one with more parameters"),
        ("status", _) => ("a coroutine in the state that it first had", "one in another"),
        ("has_hook", _) => ("a coroutine without a hook", "one with a hook"),
        ("running", _) => return other("the coroutine", "the running one", "another one"),
        ("frames_room" | "values_room" | "frame_limit", _) => {
            return other("the coroutine's stack", "large enough", "one that must grow");
        }
        ("frames" | "frames_end" | "values" | "resumer", _) => {
            return other("the other coroutine", "waiting where it first did", "it elsewhere");
        }
        _ if name.starts_with("type") => {
            ("a table whose field has always had this type", "one whose field has not")
        }
        _ => return None,
    };
    Some((Topic::Owner, if_true, if_false))
}

fn of_call(name: &str, test: Opcode) -> Option<Meaning> {
    Some(match (name, test) {
        ("find_entry", _) => (Topic::Owner, "a table with the key", "a table without the key"),
        ("find" | "find_plainly" | "match", Opcode::IntGt) => {
            (Topic::Outcome, "a match", "no match")
        }
        ("find" | "find_plainly" | "match", Opcode::IntEq) => {
            (Topic::Outcome, "no match", "a match")
        }
        ("match", _) => (Topic::Outcome, "a short match", "a long match"),
        ("look_up" | "look_up_inherited" | "look_up_key", _) => {
            (Topic::Owner, "a table that inherits only from tables", "one with an __index function")
        }
        ("next_entry", _) => (Topic::Owner, "a table with more entries", "one with no more"),
        ("strings_equal", _) => (Topic::Other("the strings"), "equal", "different"),
        // The rest have declined, or have given null.
        (_, Opcode::GuardTrue | Opcode::GuardNonnull) => (
            Topic::Other("the operation"),
            "a plain one",
            "one that needs a collection, a metamethod or an error",
        ),
        _ => return None,
    })
}

/// How a test of `table` would come out now, where that takes no more than a look.
pub fn outcome(reading: Reading, test: Opcode, table: Gc<Table>) -> Option<bool> {
    Some(match (reading, test) {
        (Reading::Flags(flags), _) => table.has_flags(flags),
        (Reading::Room, Opcode::IntLt) => table.run().has_place_for(table.run().keys().end),
        (Reading::Field("_metatable"), _) => table.metatable().is_some(),
        (Reading::Field("_hash"), _) => table.hash().is_some(),
        (Reading::Field("is_dictionary"), _) => table.shape().is_dictionary,
        _ => return None,
    })
}

/// How a comparison relates its first operand to its second, if it is true and if false.
pub fn relation(test: Opcode) -> Option<[&'static str; 2]> {
    use Opcode::*;
    Some(match test {
        IntEq | FloatEq | PtrEq | GuardValue => ["equal to", "other than"],
        IntNe | FloatNe | PtrNe => ["other than", "equal to"],
        IntLt | FloatLt => ["less than", "at least"],
        IntLe | FloatLe => ["at most", "more than"],
        IntGt | FloatGt => ["more than", "at most"],
        IntGe | FloatGe => ["at least", "less than"],
        UintLt => ["from 0 to below", "negative or at least"],
        UintLe => ["from 0 to", "negative or more than"],
        _ => return None,
    })
}
