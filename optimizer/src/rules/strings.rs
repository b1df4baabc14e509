//! `strings`: keeps a concatenation or a slice as its arguments, and reads through to those.
//!
//! Invariant: a virtual string is a slice of a plain string, a concatenation of such slices and plain
//! strings, or a slice of that. A plain one is real, or a virtual array that has all its bytes. A
//! forced string may be interned, so it is not a fresh object.

use moonwake_ir::{Const, Descr, FunctionId, Kind, Opcode, Operand, Role, TypeId};
use smallvec::SmallVec;

use crate::Pass;
use crate::emitter::Emitter;
use crate::facts::{Access, Contents, Def, Expr, Fact, Facts, Range, Val, VirtualType, prove};
use crate::rules::force::{add_param, as_slice, force, force_if_virtual, operand, operands, piece};
use crate::rules::operations::Call;
use crate::rules::{array_length, compute, load};

/// The most parts of a virtual concatenation.
const MAX_PARTS: usize = 12;
/// The longest virtual string that is compared byte by byte.
const MAX_COMPARED: i64 = 8;

type Parts = SmallVec<[Val; 4]>;

enum Structure {
    Plain,
    Slice { string: Val, start: Val, length: Val },
    Concat(TypeId, Parts),
}

fn structure(facts: &Facts, value: Val) -> Structure {
    let Some(Contents { ty: VirtualType::String(id, _), slots }) = facts.contents_of(value) else {
        return Structure::Plain;
    };
    match as_slice(facts, value) {
        Some([string, start, length]) => Structure::Slice { string, start, length },
        None => Structure::Concat(*id, slots.iter().map(|slot| slot.1).collect()),
    }
}

/// The result of a call with a role, if it need not be made.
pub fn call(facts: &mut Facts, out: &mut Emitter, call: &Call) -> Option<Val> {
    let (function, kind) = (call.function, facts.kind(call.name));
    let role = facts.descrs()[function].role?;
    if let Role::Key(_) = role {
        let &[_, string] = &call.args[..] else { return None };
        out.note_rule(Pass::Strings, "a string is its own key");
        return Some(string);
    }
    let args: Parts = call.args.iter().map(|&arg| facts.resolve(arg)).collect();
    let kinds: SmallVec<[Kind; 4]> = args.iter().map(|&arg| facts.kind(arg)).collect();
    let id = role.string_type();
    // An array that is still being filled, or a string of another type, is just a reference.
    for &arg in &args {
        if facts.contents_of(arg).is_some() && facts.virtual_string(arg, id).is_none() {
            force(facts, out, arg);
        }
    }
    let parts = match (role, &kinds[..], kind) {
        (Role::Equal(_), [Kind::Ref, Kind::Ref], Kind::Int) => {
            return strings_equal(facts, out, id, [args[0], args[1]], call.name);
        }
        (Role::Slice(_), [Kind::Ref, Kind::Int, Kind::Int], Kind::Ref) => slice(facts, out, args),
        (Role::Concat(_) | Role::Splice(_), _, Kind::Ref)
            if kinds.iter().all(|&kind| kind == Kind::Ref) =>
        {
            concatenation(facts, out, args)?
        }
        _ => return None,
    };
    out.note_rule(Pass::Strings, "built only where it escapes");
    let slots = (0..).zip(parts).collect();
    Some(facts.new_virtual(out.source(), Contents { ty: VirtualType::String(id, function), slots }))
}

/// Replaces a virtual string by its pieces, in the arguments of a function that takes those.
pub fn pass_in_pieces(facts: &mut Facts, function: FunctionId, args: &mut SmallVec<[Val; 8]>) {
    let (Some(Role::Key(id)), &[object, string]) = (facts.descrs()[function].role, &args[..])
    else {
        return;
    };
    let string = facts.resolve(string);
    let parts = match structure(facts, string) {
        Structure::Concat(_, parts) if !parts.is_empty() => parts,
        Structure::Slice { .. } => Parts::from_elem(string, 1),
        _ => return,
    };
    if facts.virtual_string(string, id).is_none() {
        return;
    }
    *args = SmallVec::from_elem(object, 1);
    args.extend(parts.into_iter().flat_map(|part| piece(facts, part)));
}

fn slice(facts: &mut Facts, out: &mut Emitter, mut args: Parts) -> Parts {
    if let Structure::Slice { string, start, .. } = structure(facts, args[0]) {
        (args[0], args[1]) = (string, compute(facts, out, Opcode::IntAdd, start, args[1]));
    }
    args
}

fn concatenation(facts: &mut Facts, out: &mut Emitter, args: Parts) -> Option<Parts> {
    let mut parts = Parts::new();
    for (position, &arg) in args.iter().enumerate() {
        let room = MAX_PARTS.checked_sub(parts.len() + args.len() - position)? + 1;
        match structure(facts, arg) {
            Structure::Concat(_, inner) if inner.len() <= room => {
                parts.extend(inner);
                continue;
            }
            Structure::Concat(..) => force_if_virtual(facts, out, arg),
            Structure::Slice { string, .. } => force_if_virtual(facts, out, string),
            Structure::Plain => {}
        }
        parts.push(arg);
    }
    Some(parts)
}

/// Compares without building. `name` stands for the call.
fn strings_equal(
    facts: &mut Facts,
    out: &mut Emitter,
    id: TypeId,
    strings @ [a, b]: [Val; 2],
    name: Val,
) -> Option<Val> {
    if a == b {
        out.note_rule(Pass::Strings, "known comparison");
        return Some(facts.int(1));
    }
    facts.contents_of(a).or(facts.contents_of(b))?;
    let lengths = strings.map(|string| array_length(facts, out, Descr::Type(id), string));
    let [left, right] = lengths.map(|length| facts.resolve(length));
    if prove::ints_equal(facts, left, right) == Some(false) {
        out.note_rule(Pass::Strings, "known comparison");
        return Some(facts.int(0));
    }
    let length =
        facts.as_int(left).or(facts.as_int(right)).filter(|n| (0..=MAX_COMPARED).contains(n))?;
    out.note_rule(Pass::Strings, "compared byte by byte");
    let byte = |facts: &mut Facts, out: &mut Emitter, index| {
        load(facts, out, Access { descr: Descr::Type(id), object: b, index })
    };
    Some(if_as_long(facts, out, [left, right], name, |facts, out| {
        bytes_equal(facts, out, id, a, length, byte)
    }))
}

/// Compares a virtual string with an interned constant whose bytes are known, without building it.
pub fn compare_with_literal(facts: &mut Facts, out: &mut Emitter, expr: &Expr) -> Option<Val> {
    (expr.opcode == Opcode::PtrEq).then_some(())?;
    let [string, literal] = expr.args;
    let Const::Ref(address) = facts.as_const(literal)? else { return None };
    let id = facts.contents_of(string).filter(|text| text.is_string())?.ty.type_id();
    let bytes = facts.descrs().literals.get(&address)?.clone();
    out.note_rule(Pass::Strings, "compared byte by byte");
    let length = array_length(facts, out, Descr::Type(id), string);
    let lengths = [facts.resolve(length), facts.int(bytes.len() as i64)];
    if prove::ints_equal(facts, lengths[0], lengths[1]) == Some(false) {
        return Some(facts.int(0));
    }
    let byte = |facts: &mut Facts, _: &mut Emitter, index| {
        facts.int(facts.as_int(index).map_or(0, |index| bytes[index as usize].into()))
    };
    let name = facts.fresh(Def::Opaque, Kind::Int);
    Some(if_as_long(facts, out, lengths, name, |facts, out| {
        bytes_equal(facts, out, id, string, bytes.len() as i64, byte)
    }))
}

/// What `compare` gives if the lengths are equal, and otherwise 0. `name` stands for that.
fn if_as_long(
    facts: &mut Facts,
    out: &mut Emitter,
    [left, right]: [Val; 2],
    name: Val,
    compare: impl FnOnce(&mut Facts, &mut Emitter) -> Val,
) -> Val {
    if prove::ints_equal(facts, left, right) == Some(true) {
        return compare(facts, out);
    }
    // The bytes may be read only if the lengths are equal, and what that arm learns stays in it.
    let test = compute(facts, out, Opcode::IntEq, left, right);
    let test = operands(facts, out, &[test]);
    let (mut before, unequal) = (facts.fork(), out.emit_branch(Opcode::GuardTrue, &test));
    let equal = compare(facts, out);
    let (equal, join) = (operand(facts, out, equal), out.new_block());
    out.emit_jump(join, vec![equal]);
    out.switch_to_block(unequal);
    out.emit_jump(join, vec![Operand::int(0)]);
    out.switch_to_block(join);
    facts.swap_state(&mut before);
    add_param(facts, out, name, Fact::Int(Range::BOOL, None));
    name
}

/// Whether a string of this length has the bytes that `other` gives by index.
fn bytes_equal(
    facts: &mut Facts,
    out: &mut Emitter,
    id: TypeId,
    string: Val,
    length: i64,
    other: impl Fn(&mut Facts, &mut Emitter, Val) -> Val,
) -> Val {
    let mut all = facts.int(1);
    for index in 0..length {
        let index = facts.int(index);
        let a = load(facts, out, Access { descr: Descr::Type(id), object: string, index });
        let b = other(facts, out, index);
        let same = compute(facts, out, Opcode::IntEq, a, b);
        all = compute(facts, out, Opcode::IntAnd, all, same);
    }
    all
}

pub fn length(facts: &mut Facts, out: &mut Emitter, access: &Access) -> Option<Val> {
    facts.contents_of(access.object).filter(|contents| contents.is_string())?;
    out.note_rule(Pass::Strings, "length of a virtual string");
    match structure(facts, access.object) {
        Structure::Slice { length, .. } => Some(length),
        Structure::Concat(id, parts) => {
            let zero = facts.int(0);
            Some(parts.iter().fold(zero, |total, &part| {
                let length = array_length(facts, out, Descr::Type(id), part);
                compute(facts, out, Opcode::IntAdd, total, length)
            }))
        }
        Structure::Plain => None,
    }
}

pub fn read(facts: &mut Facts, out: &mut Emitter, access: &Access) -> Option<Val> {
    let &Access { descr, object: string, index } = access;
    facts
        .contents_of(string)
        .filter(|text| text.is_string() && descr == Descr::Type(text.ty.type_id()))?;
    out.note_rule(Pass::Strings, "read from a part");
    let parts = match structure(facts, string) {
        Structure::Slice { string, start, .. } => {
            let index = compute(facts, out, Opcode::IntAdd, start, index);
            return Some(load(facts, out, Access { descr, object: string, index }));
        }
        Structure::Concat(_, parts) => parts,
        Structure::Plain => return None,
    };
    // Each part that may hold the byte, with the index there and the test that it does.
    let mut candidates = SmallVec::<[(Val, Val, Val); 4]>::new();
    let mut index = index;
    for (position, &part) in parts.iter().enumerate() {
        let length = array_length(facts, out, descr, part);
        let inside = prove::compare(facts, Expr::new(Opcode::IntLt, index, length));
        if inside == Some(true) || position + 1 == parts.len() {
            candidates.push((part, index, Val::NONE));
            break;
        }
        if inside.is_none() {
            candidates.push((part, index, compute(facts, out, Opcode::IntLt, index, length)));
        }
        index = compute(facts, out, Opcode::IntSub, index, length);
    }
    match candidates[..] {
        [] => None,
        [(part, index, _)] => Some(load(facts, out, Access { descr, object: part, index })),
        _ => Some(select_item(facts, out, descr, &candidates)),
    }
}

/// Branches to a load from the first candidate whose test holds. The arms learn nothing.
fn select_item(
    facts: &mut Facts,
    out: &mut Emitter,
    descr: Descr,
    candidates: &[(Val, Val, Val)],
) -> Val {
    let mut arms = SmallVec::<[_; 4]>::new();
    for &(part, index, test) in candidates {
        let (part, index) = match structure(facts, part) {
            Structure::Slice { string, start, .. } => {
                (string, compute(facts, out, Opcode::IntAdd, start, index))
            }
            _ => (part, index),
        };
        arms.push((operands(facts, out, &[part, index]), operands(facts, out, &[test])));
    }
    let mut ends = SmallVec::<[_; 4]>::new();
    for (place, test) in arms {
        let trunk = out.cursor();
        if !test.is_empty() {
            let arm = out.emit_branch(Opcode::GuardFalse, &test);
            out.switch_to_block(arm);
        }
        ends.push((out.cursor().block, out.emit_var(Opcode::GetItem, descr, &place, Kind::Int)));
        out.move_to(trunk);
    }
    let join = out.new_block();
    for (block, byte) in ends {
        out.switch_to_block(block);
        out.emit_jump(join, vec![byte.into()]);
    }
    out.switch_to_block(join);
    let byte = facts.fresh(Def::Opaque, Kind::Int);
    add_param(facts, out, byte, Fact::Int(Range::BYTE, None));
    byte
}
