//! Makes values exist in the output: allocates virtuals, boxes payloads, and performs delayed
//! stores.
//!
//! Invariant: nothing that exists refers to a virtual, so forcing one forces all that it reaches.
//! Once forced, it is an ordinary reference on that path.

use moonwake_ir::{
    Const, Descr, Exit, FieldId, FunctionId, Kind, Layout, Opcode, Operand, Role, TypeId, Var,
};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::Escape;
use crate::emitter::Emitter;
use crate::facts::learn::learn_length;
use crate::facts::{
    Access, Contents, Def, Entry, Fact, Facts, RefFact, Val, VirtualType, memory, tags,
};
use crate::rules::{array_length, compute, compute_with};

/// The number of items of a forced array that the heap cache remembers.
const CACHED_ITEMS: i64 = 8;

/// Makes `value` exist in the output. A virtual object escapes here.
pub fn operand(facts: &mut Facts, out: &mut Emitter, value: Val) -> Operand {
    let value = facts.resolve(value);
    if let Some(constant) = facts.as_const(value) {
        return constant.into();
    }
    if facts.kind(value) == Kind::Dyn
        && let Some((tag, payload)) = tags::split_if_available(facts, value)
    {
        return match operand(facts, out, payload) {
            Operand::Const(payload) => tags::boxed_constant(tag, payload).into(),
            payload => out.emit_var(Opcode::Box, Descr::Tag(tag), &[payload], Kind::Dyn).into(),
        };
    }
    match *facts.entry(value) {
        Entry { location: Some(var), .. } => var.into(),
        Entry { fact: Fact::Virtual(_), .. } => force(facts, out, value).into(),
        _ => emit_unbox(facts, out, value).into(),
    }
}

/// The operands for these values, leaving out [`Val::NONE`].
#[inline]
pub fn operands(facts: &mut Facts, out: &mut Emitter, values: &[Val]) -> SmallVec<[Operand; 3]> {
    let mut operands = SmallVec::new();
    for &value in values.iter().filter(|&&value| value != Val::NONE) {
        operands.push(operand(facts, out, value));
    }
    operands
}

/// Emits the operation that computes `value`, of which `fact` is then known.
pub fn emit_value(
    facts: &mut Facts,
    out: &mut Emitter,
    value: Val,
    fact: Fact,
    opcode: Opcode,
    descr: Descr,
    args: &[Val],
) {
    let args = operands(facts, out, args);
    let var = out.emit_var(opcode, descr, &args, facts.kind(value));
    facts.set_entry(value, Entry { location: Some(var), fact });
}
/// Reads out a payload that [`tags::split`] has named.
pub fn emit_unbox(facts: &mut Facts, out: &mut Emitter, payload: Val) -> Var {
    let expr = facts.values().as_expr(payload).filter(|expr| expr.opcode == Opcode::Unbox);
    let expr = expr.expect("only a payload is usable without being computed");
    let whole = operand(facts, out, expr.args[0]);
    let var = out.emit_var(expr.opcode, expr.descr, &[whole], facts.kind(payload));
    facts.set_location(payload, var);
    var
}

/// Gives the current block a parameter that holds `value`.
pub fn add_param(facts: &mut Facts, out: &mut Emitter, value: Val, fact: Fact) {
    let var = out.new_param(facts.kind(value));
    facts.set_entry(value, Entry { location: Some(var), fact });
}

pub fn emit_store(facts: &mut Facts, out: &mut Emitter, access: Access, value: Val) {
    let opcode = if access.index == Val::NONE { Opcode::SetField } else { Opcode::SetItem };
    let escape = out.escape();
    out.set_escape(Escape::Stored);
    let args = operands(facts, out, &[access.object, access.index, value]);
    out.emit(opcode, access.descr, &args, None, Exit::None);
    out.set_escape(escape);
}

/// Performs the chosen delayed stores.
pub fn flush_stores(facts: &mut Facts, out: &mut Emitter, is_due: impl Fn(&Facts, Access) -> bool) {
    while let Some(store) = facts.take_delayed_store(&is_due) {
        let current = out.set_source(store.source);
        emit_store(facts, out, store.access, store.value);
        out.set_source(current);
    }
}

pub fn flush_all_stores(facts: &mut Facts, out: &mut Emitter) {
    flush_stores(facts, out, |_, _| true);
}

pub fn force_if_virtual(facts: &mut Facts, out: &mut Emitter, value: Val) {
    if let Some(object) = facts.virtual_in(value) {
        force(facts, out, object);
    }
}

/// Allocates a virtual object and all that it reaches, the innermost first.
pub fn force(facts: &mut Facts, out: &mut Emitter, root: Val) -> Var {
    let by = out.source();
    let mut open = FxHashSet::default();
    let mut stack = vec![(root, 0)];
    // Stores that close a cycle wait until both objects exist.
    let mut cyclic_stores = Vec::new();
    loop {
        let (object, next) = stack.pop().expect("the root is finished last");
        if next == 0 {
            splice(facts, object);
            if let Some(var) = fill_concatenation(facts, out, object) {
                out.note_forcing(var, by, if object == root { out.escape() } else { Escape::Held });
                if object == root {
                    return var;
                }
                continue;
            }
        }
        let contents = facts.contents_of(object).expect("only virtuals are stacked");
        if let Some(&(_, value)) = contents.slots.get(next) {
            stack.push((object, next + 1));
            let inner = facts.virtual_in(value);
            if let Some(inner) = inner.filter(|&inner| inner != root && open.insert(inner)) {
                stack.push((inner, 0));
            }
            continue;
        }
        let contents = contents.clone();
        if let Def::Object(allocation) = facts.def(object) {
            out.set_source(allocation);
        }
        let var = materialize(facts, out, object, contents, &mut cyclic_stores);
        let reason = if object == root { out.escape() } else { Escape::Held };
        out.note_forcing(var, by, reason);
        if object == root {
            for (access, value) in cyclic_stores {
                initialize(facts, out, access, value);
            }
            out.set_source(by);
            return var;
        }
    }
}

/// The string, the start and the length of a virtual slice.
pub fn as_slice(facts: &Facts, value: Val) -> Option<[Val; 3]> {
    let Contents { ty: VirtualType::String(_, function), slots } =
        facts.contents_of(facts.resolve(value))?
    else {
        return None;
    };
    match (facts.descrs()[*function].role?, &slots[..]) {
        (Role::Slice(_), &[(_, string), (_, start), (_, length)]) => Some([string, start, length]),
        _ => None,
    }
}

/// A part of a string, as a function that takes pieces wants it.
pub fn piece(facts: &mut Facts, part: Val) -> [Val; 3] {
    as_slice(facts, part).unwrap_or_else(|| [part, facts.int(0), facts.int(-1)])
}

/// Gives a concatenation that is about to be built pieces for arguments, if that spares it a slice.
fn splice(facts: &mut Facts, string: Val) {
    let Some(Contents { ty: ty @ VirtualType::String(_, function), slots }) =
        facts.contents_of(string)
    else {
        return;
    };
    if matches!(facts.descrs()[*function].role, Some(Role::Splice(_)))
        && slots.iter().any(|&(_, part)| as_slice(facts, part).is_some())
    {
        let (ty, parts, null) = (*ty, slots.clone(), facts.constant(Const::Ref(0)));
        let pieces = parts.iter().flat_map(|&(_, part)| piece(facts, part));
        let slots = (0..).zip([null].into_iter().chain(pieces)).collect();
        facts.set_contents(string, Contents { ty, slots });
    }
}

/// Copies the parts of a concatenation into one new array, if that spares making one of them.
fn fill_concatenation(facts: &mut Facts, out: &mut Emitter, string: Val) -> Option<Var> {
    let Contents { ty: VirtualType::String(id, function), slots } = facts.contents_of(string)?
    else {
        return None;
    };
    let (id, descr) = (*id, Descr::Type(*id));
    let parts: SmallVec<[Val; 4]> = slots.iter().map(|slot| facts.resolve(slot.1)).collect();
    let spares_part = facts.has_plain_strings()
        && matches!(facts.descrs()[*function].role, Some(Role::Concat(_)))
        && parts.iter().any(|&part| facts.contents_of(part).is_some());
    spares_part.then_some(())?;

    let (zero, mut offsets) = (facts.int(0), SmallVec::<[_; 4]>::new());
    let total = parts.iter().fold(zero, |offset, &part| {
        let length = array_length(facts, out, descr, part);
        offsets.push((offset, length));
        compute(facts, out, Opcode::IntAdd, offset, length)
    });
    let var = emit_allocation(facts, out, string, id, total);
    for (part, (offset, length)) in parts.into_iter().zip(offsets) {
        let (source, start) = as_slice(facts, part).map_or((part, zero), |it| (it[0], it[1]));
        match facts.contents_of(part).filter(|contents| !contents.is_string()).cloned() {
            Some(bytes) => bytes.slots.into_iter().for_each(|(key, byte)| {
                let index = compute_with(facts, out, Opcode::IntAdd, offset, key.into());
                emit_store(facts, out, Access { descr, object: string, index }, byte);
            }),
            None => {
                let args = operands(facts, out, &[source, string, start, offset, length]);
                out.emit(Opcode::CopyItems, descr, &args, None, Exit::None);
            }
        }
    }
    Some(var)
}

fn materialize(
    facts: &mut Facts,
    out: &mut Emitter,
    object: Val,
    contents: Contents,
    cyclic_stores: &mut Vec<(Access, Val)>,
) -> Var {
    let var = match contents.ty {
        VirtualType::String(_, function) => {
            return build_string(facts, out, object, function, &contents);
        }
        VirtualType::Object(id) => emit_allocation(facts, out, object, id, Val::NONE),
        VirtualType::Array(id) => {
            let length = facts.int(contents.slots.len() as i64);
            emit_allocation(facts, out, object, id, length)
        }
    };
    for (key, value) in contents.slots {
        let (descr, index) = match contents.ty {
            VirtualType::Array(id) => (Descr::Type(id), facts.int(key.into())),
            _ => (Descr::Field(FieldId(key)), Val::NONE),
        };
        let access = Access { descr, object, index };
        if facts.virtual_in(value).is_some() {
            cyclic_stores.push((access, value));
        } else {
            initialize(facts, out, access, value);
        }
    }
    var
}

pub fn emit_allocation(
    facts: &mut Facts,
    out: &mut Emitter,
    object: Val,
    id: TypeId,
    length: Val,
) -> Var {
    let opcode = match facts.descrs()[id].layout {
        Layout::Class { .. } => Opcode::NewWithVtable,
        Layout::Struct { .. } => Opcode::New,
        Layout::Array(_) => Opcode::NewArray,
    };
    let args = operands(facts, out, &[length]);
    let var = out.emit_var(opcode, Descr::Type(id), &args, Kind::Ref);
    let fact =
        RefFact { nonnull: true, class: Some(id), allocated_before: Some(facts.values().next()) };
    facts.set_allocated(object, var, fact);
    if length != Val::NONE {
        learn_length(facts, object, length);
    }
    var
}

fn initialize(facts: &mut Facts, out: &mut Emitter, access: Access, value: Val) {
    let is_zero = tags::constant_of(facts, value) == Some(Const::zero(facts.kind(value)));
    if !is_zero {
        emit_store(facts, out, access, value);
    }
    // Long arrays would crowd out the rest of the cache.
    if facts.as_int(access.index).is_none_or(|index| !is_zero && index < CACHED_ITEMS) {
        memory::remember_store(facts, access, value, out.source());
    }
}

/// Makes the call that a virtual string stands for. Its arguments exist.
fn build_string(
    facts: &mut Facts,
    out: &mut Emitter,
    string: Val,
    function: FunctionId,
    contents: &Contents,
) -> Var {
    let args: SmallVec<[Operand; 4]> =
        contents.slots.iter().map(|&(_, arg)| operand(facts, out, arg)).collect();
    let var = out.emit_var(Opcode::Call, Descr::Function(function), &args, Kind::Ref);
    // It may be interned, so it is not known to differ from older strings.
    let fact =
        RefFact { nonnull: true, class: Some(contents.ty.type_id()), allocated_before: None };
    facts.set_allocated(string, var, fact);
    if let (Some(Role::Slice(_)), &[_, _, (_, length)]) =
        (facts.descrs()[function].role, &contents.slots[..])
    {
        learn_length(facts, string, length);
    }

    var
}
