//! `lifetimes`: finds the objects that must exist but never escape, and lets a loop reuse them.
//!
//! Variables that edges, boxes and unboxing pass an object between form one *lifetime*, by
//! union-find. It knows where its objects are created, where they are written and where they
//! escape.
//!
//! Invariant: an object is reused only if nothing can reach the previous one. It is in no other
//! object, no function has seen it, and no variable that holds it is defined before its allocation.
//! A snapshot or a `finish` may have it, since the graph does not go on from there.

use moonwake_ir::{
    Const, Descr, Kind, Layout, Merge, Op, OpClass, Opcode, Operand, UnionFind, Var,
};

use crate::Pass;
use crate::passes::motion::{Motion, Output, OutputLoop, Position};

/// The longest array that is reused.
const MAX_LENGTH: i64 = 64;
/// The most places that are cleared to make an object new again.
const MAX_CLEARED: usize = 16;
/// The most stores in a lifetime whose objects are reused.
const MAX_STORES: usize = 256;

#[derive(Default)]
struct Lifetime {
    /// Its allocations of a constant size.
    creations: Vec<Position>,
    stores: Vec<Position>,
    /// The first operation that stores one of its objects or passes it to a call.
    escape: Option<Position>,
    /// The first block with one of its variables as a parameter.
    first_join: Option<u32>,
}

fn earliest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}

impl Merge for Lifetime {
    fn merge(&mut self, other: Lifetime) {
        self.creations.extend(other.creations);
        self.stores.extend(other.stores);
        self.escape = earliest(self.escape, other.escape);
        self.first_join = earliest(self.first_join, other.first_join);
    }
}

fn is_small_allocation(op: &Op) -> bool {
    op.opcode.class() == OpClass::Allocate
        && op.args.iter().all(|length| matches!(length.as_int(), Some(0..=MAX_LENGTH)))
}

/// The lifetimes by variable, and one variable for each allocation that a loop may repeat.
fn find(output: &Output) -> (UnionFind<Lifetime>, Vec<Var>) {
    let graph = output.graph;
    let (mut lifetimes, mut objects) = (UnionFind::<Lifetime>::new(graph.kinds.len()), Vec::new());
    let holder = |operand: &Operand| {
        let var = operand.as_var().filter(|&var| matches!(graph[var], Kind::Ref | Kind::Dyn))?;
        output.needed.leader(var.into()).as_var().map(Var::index)
    };
    for (at, op) in output.ops_from(0) {
        let mut escaping: &[Operand] = &[];
        match (op.opcode.class(), op.result) {
            (OpClass::Allocate, Some(object))
                if at.block >= output.first_header && is_small_allocation(op) =>
            {
                lifetimes.info_mut(object.index()).creations.push(at);
                objects.push(object);
            }
            (OpClass::Pure, Some(result)) if matches!(op.opcode, Opcode::Box | Opcode::Unbox) => {
                if let Some((from, to)) = holder(&op.args[0]).zip(holder(&result.into())) {
                    lifetimes.union(from, to);
                }
            }
            (OpClass::Store, _) => {
                let target = &op.args[usize::from(op.opcode == Opcode::CopyItems)];
                holder(target).inspect(|&target| lifetimes.info_mut(target).stores.push(at));
                escaping = &op.args[op.args.len() - 1..];
            }
            (OpClass::Call, _) => escaping = &op.args,
            _ => {}
        }
        for var in escaping.iter().filter_map(holder) {
            lifetimes.info_mut(var).escape.get_or_insert(at);
        }
        let Some(edge) = op.edge() else { continue };
        for (&param, arg) in graph[edge.target].params.iter().zip(&edge.args) {
            if let Some(arg) = holder(arg).filter(|_| output.needed.has_var(param)) {
                let lifetime = lifetimes.union(arg, param.index());
                lifetime.first_join = earliest(lifetime.first_join, Some(edge.target.0));
            }
        }
    }
    (lifetimes, objects)
}

pub fn reuse_objects(output: &Output, motion: &mut Motion) {
    let is_repeated = |at| output.loops_around(at).next().is_some();
    let mut ops = output.ops_from(output.first_header);
    if !ops.any(|(at, op)| is_small_allocation(op) && is_repeated(at)) {
        return;
    }
    let (mut lifetimes, objects) = find(output);
    for object in objects {
        let creations = std::mem::take(&mut lifetimes.info_mut(object.index()).creations);
        let lifetime = lifetimes.info(object.index());
        if lifetime.escape.is_some() || lifetime.stores.len() > MAX_STORES {
            continue;
        }
        for at in creations {
            let is_used = output.op(at).result.is_some_and(|object| output.needed.has_var(object));
            if is_used
                && lifetime.first_join.is_none_or(|join| join > at.block)
                && let Some(outermost) = output.loops_around(at).next()
            {
                reuse(output, lifetime, at, outermost, motion);
            }
        }
    }
}

/// A field, or an array type and an index.
type Place = (Descr, Option<i64>);

fn place_of(store: &Op) -> Option<Place> {
    match store.opcode {
        Opcode::SetField => Some((store.descr, None)),
        Opcode::SetItem => Some((store.descr, Some(store.args[1].as_int()?))),
        _ => None,
    }
}

/// The stores that fill an object before anything can read it, each to a place of its own.
fn first_stores(output: &Output, allocation: Position, object: Operand) -> Vec<(Position, Place)> {
    let mut stores: Vec<(Position, Place)> = Vec::new();
    for at in (allocation.index + 1..).map(|index| Position { index, ..allocation }) {
        let op = output.op(at);
        match place_of(op).filter(|_| op.args[0] == object) {
            Some(place) if stores.iter().all(|store| store.1 != place) => stores.push((at, place)),
            None if matches!(op.opcode, Opcode::Box | Opcode::Unbox) => {}
            _ => break,
        }
    }
    stores
}

/// Moves an allocation out of a loop, unless it takes too much to make the object new again.
fn reuse(
    output: &Output,
    lifetime: &Lifetime,
    at: Position,
    out_of: OutputLoop,
    motion: &mut Motion,
) -> Option<()> {
    let (allocation, descrs) = (output.op(at), output.descrs);
    let (object, Descr::Type(id)) = (allocation.result?.into(), allocation.descr) else {
        return None;
    };
    let length = allocation.args.first().and_then(|length| length.as_int()).unwrap_or(0);
    let is_part = |(descr, index): Place| match (descr, descrs[id].layout) {
        (Descr::Field(field), Layout::Class { size, .. } | Layout::Struct { size }) => {
            let place = descrs[field].place;
            descrs.is_subclass(id, descrs[field].owner)
                && place.offset + place.storage.size() <= size
        }
        _ => descr == allocation.descr && index.is_some_and(|index| (0..length).contains(&index)),
    };
    let first = first_stores(output, at, object);
    let mut changed: Vec<Place> = Vec::new();
    for &store in &lifetime.stores {
        let op = output.op(store);
        let places = match place_of(op) {
            Some(place) => vec![place],
            None => (0..length).map(|index| (op.descr, Some(index))).collect(),
        };
        if descrs.place(op.descr)?.immutable || !places.iter().all(|&place| is_part(place)) {
            return None;
        }
        for place in places.into_iter().filter(|_| first.iter().all(|first| first.0 != store)) {
            changed.extend(Some(place).filter(|place| !changed.contains(place)));
        }
    }
    let clear = |&(descr, index): &Place| {
        let zero = Const::zero(descrs.place(descr)?.storage.kind()).into();
        let store = match index {
            Some(index) => Op::new(Opcode::SetItem, &[object, Operand::int(index), zero]),
            None => Op::new(Opcode::SetField, &[object, zero]),
        };
        Some(Op { descr, origin: allocation.origin, ..store })
    };
    let stale = changed.iter().filter(|&&place| first.iter().all(|store| store.1 != place));
    let clearing: Vec<Op> = stale.map(clear).collect::<Option<_>>()?;
    if clearing.len() > MAX_CLEARED {
        return None;
    }
    motion.hoist(at, allocation.clone(), out_of, clearing);
    motion.note(allocation, Pass::Lifetimes, "one object serves every iteration");
    // If nothing else writes the object, its constants stay from one iteration to the next.
    for (at, _) in first.into_iter().filter(|_| changed.is_empty()) {
        let store = output.op(at);
        if store.args.last()?.as_const().is_some() {
            motion.hoist(at, store.clone(), out_of, Vec::new());
        }
    }
    Some(())
}
