//! `vectorize`: runs a strip on vectors, one iteration in each lane.
//!
//! Invariant: each lane computes exactly what its iteration would, in the same order. Only integer
//! reductions are regrouped, which changes nothing. Two accesses trade places only if they belong to
//! neighbouring iterations, so the test turns away the one distance at which they would meet.

use std::collections::hash_map::Entry;

use moonwake_ir::{Descr, Graph, Kind, LANES, Op, OpClass, Opcode, Operand, Storage, Var};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::writer::{Writer, edge};
use super::{Counted, Refusal, fill};
use crate::Hindrance;

/// A loop of up to this many vector operations does two vectors in each iteration.
const MAX_UNROLLED: usize = 16;

/// What becomes of the operations of a loop.
#[derive(Default)]
pub struct VectorPlan<'a> {
    /// Those that are done on vectors, in order.
    lanewise: Vec<&'a Op>,
    /// The loads of places that the loop does not write, which the test does.
    fixed_loads: Vec<&'a Op>,
    /// The stores of a counter or a reduction to a field, each with the `box` of that if it has one.
    /// They are done once, after the strip.
    last_stores: Vec<(&'a Op, Option<&'a Op>)>,
    /// The header's parameters that gather a value of each iteration, with the operation that joins two.
    reductions: Vec<(Var, Opcode)>,
    /// What the back edge passes.
    next: &'a [Operand],
    /// It only stores one byte to item after item, which needs no vectors.
    is_fill: bool,
}

/// Roughly how many instructions the vector form of an operation takes.
fn cost(opcode: Opcode) -> usize {
    match opcode {
        Opcode::IntMul => 8,
        Opcode::CastIntToFloat => 6,
        Opcode::IntRshift => 4,
        Opcode::IntMin | Opcode::IntMax => 2,
        _ => 1,
    }
}

fn is_item_access(op: &Op) -> bool {
    matches!(op.opcode, Opcode::GetItem | Opcode::SetItem)
}

/// Whether all that a loop does to items is to store a byte that it does not change, and all its
/// parameters are counters.
fn fills_bytes(graph: &Graph, counted: &Counted) -> bool {
    let Counted { body, affine, .. } = counted;
    let is_fill = |op: &Op| {
        let items = graph.descrs.place(op.descr).filter(|items| !items.unmanaged);
        op.opcode == Opcode::SetItem
            && items.is_some_and(|items| items.storage == Storage::U8)
            && op.args.iter().map(|&arg| affine.slope(arg)).eq([0, 1, 0].map(Some))
    };
    let accesses: SmallVec<[&Op; 2]> = body.ops().filter(|op| is_item_access(op)).collect();
    matches!(accesses[..], [store] if is_fill(store))
        && body.params().iter().all(|&param| affine.slope(param.into()).is_some())
}

impl<'a> VectorPlan<'a> {
    pub fn new(graph: &Graph, counted: &'a Counted) -> Result<Self, Refusal> {
        let Counted { body, affine, checks } = counted;
        let is_mixed = |op: &&Op| {
            let items = graph.descrs.place(op.descr).filter(|_| is_item_access(op));
            let holds_numbers = |storage| matches!(storage, Storage::Int | Storage::Float);
            affine.slope(*op.args.get(1).unwrap_or(&Operand::NULL)) != Some(0)
                && items.is_some_and(|items| !holds_numbers(items.storage) || items.unmanaged)
        };
        let is_fill = fills_bytes(graph, counted);
        if let Some(access) = body.ops().find(is_mixed).filter(|_| !is_fill) {
            return Err((access.origin, Hindrance::Items));
        }
        let mut ops = body.numbered_ops();
        if let Some((_, guard)) =
            ops.find(|&(at, op)| op.opcode.class() == OpClass::Guard && !checks.covers(at))
        {
            return Err((guard.origin, Hindrance::Branch));
        }
        let ([_], Some(back)) = (body.blocks(), body.edges_to(body.header()).next()) else {
            return Err((body.origin(), Hindrance::Branch));
        };
        let mut plan = VectorPlan { next: &back.args, is_fill, ..VectorPlan::default() };
        plan.sort_operations(graph, counted)?;
        plan.find_reductions(graph, counted)?;
        let is_sure_conflict = |&(first, second): &(&Op, &Op)| {
            first.args[0] == second.args[0] && distance(counted, first, second) == Some(1)
        };
        if let Some((access, _)) = plan.pairs().find(is_sure_conflict) {
            return Err((access.origin, Hindrance::Dependence));
        }
        let slowest = plan.lanewise.iter().max_by_key(|op| cost(op.opcode));
        let total: usize = plan.lanewise.iter().map(|op| cost(op.opcode)).sum();
        match slowest {
            _ if !plan.lanewise.iter().any(|op| is_item_access(op)) => {
                Err((body.origin(), Hindrance::Stride))
            }
            Some(op) if total >= LANES * plan.lanewise.len() => {
                Err((op.origin, Hindrance::Operation))
            }
            _ => Ok(plan),
        }
    }

    /// Goes backwards, so that it passes over what only the checks and the indexes need.
    fn sort_operations(&mut self, graph: &Graph, counted: &'a Counted) -> Result<(), Refusal> {
        let Counted { body, affine, .. } = counted;
        let mut needed: FxHashSet<Operand> = self.next.iter().copied().collect();
        for op in body.ops().rev() {
            let is_computed =
                |var: Var| needed.contains(&var.into()) && affine.slope(var.into()).is_none();
            if op.opcode.class() != OpClass::Store && !op.result.is_some_and(is_computed) {
                continue;
            }
            let slopes: SmallVec<[_; 3]> = op.args.iter().map(|&arg| affine.slope(arg)).collect();
            let is_alone = |class| {
                !body.ops().any(|other| other.descr == op.descr && other.opcode.class() == class)
            };
            let is_number =
                op.result.is_some_and(|var| matches!(graph[var], Kind::Int | Kind::Float));
            // Different objects that are not the collector's may overlap.
            let is_managed = graph.descrs.place(op.descr).is_some_and(|place| !place.unmanaged);
            match (op.opcode, &slopes[..]) {
                (Opcode::GetItem | Opcode::SetItem, [Some(0), Some(1), ..]) => {
                    self.lanewise.push(op)
                }
                (Opcode::GetItem, [Some(0), Some(0)]) if is_number && is_managed => {
                    self.fixed_loads.push(op)
                }
                (Opcode::GetField, [Some(0)]) if is_number && is_alone(OpClass::Store) => {
                    self.fixed_loads.push(op)
                }
                (Opcode::SetField, [Some(0), _]) if is_alone(OpClass::Load) => {
                    let boxing = op.args[1].as_var().and_then(|var| body.definition(var));
                    let boxing = boxing.filter(|op| op.opcode == Opcode::Box);
                    let stored = boxing.map_or(op.args[1], |boxing| boxing.args[0]);
                    if affine.slope(stored).is_none() && !self.next.contains(&stored) {
                        return Err((op.origin, Hindrance::Dependence));
                    }
                    self.last_stores.push((op, boxing));
                    continue;
                }
                (Opcode::GetItem | Opcode::SetItem, _) => {
                    return Err((op.origin, Hindrance::Stride));
                }
                (Opcode::GetField | Opcode::SetField, _) => {
                    return Err((op.origin, Hindrance::Dependence));
                }
                (opcode, _)
                    if opcode.lanewise().is_some_and(|vector| {
                        (0..slopes.len())
                            .all(|at| vector.takes_vector_at(at) || slopes[at] == Some(0))
                    }) =>
                {
                    self.lanewise.push(op)
                }
                _ => return Err((op.origin, Hindrance::Operation)),
            }
            needed.extend(op.args.iter().copied());
        }
        self.lanewise.reverse();
        self.last_stores.reverse();
        Ok(())
    }

    /// Each parameter without a slope must only be joined with further values, and then passed on.
    fn find_reductions(&mut self, graph: &Graph, counted: &Counted) -> Result<(), Refusal> {
        use Opcode::*;
        let body = &counted.body;
        for (&param, &next) in body.params().iter().zip(self.next) {
            if counted.affine.slope(param.into()).is_some() {
                continue;
            }
            let is_float = graph[param] == Kind::Float;
            let (mut value, mut joined_by, mut origin) = (Operand::Var(param), None, body.origin());
            loop {
                let users = self
                    .lanewise
                    .iter()
                    .flat_map(|op| op.args.iter().filter(|arg| **arg == value).map(move |_| *op));
                let users: SmallVec<[&Op; 2]> = users.collect();
                let passes = self.next.iter().filter(|arg| **arg == value).count();
                origin = users.first().map_or(origin, |op| op.origin);
                let link = match (&users[..], passes, joined_by) {
                    ([], 1, Some(_)) if value == next && is_float => {
                        return Err((origin, Hindrance::FloatReduction));
                    }
                    ([], 1, Some(opcode)) if value == next => {
                        break self.reductions.push((param, opcode));
                    }
                    (&[op], 0, _) => match op.opcode {
                        IntSub if op.args[0] == value => Some(IntAdd),
                        IntAdd | IntAnd | IntOr | IntXor | IntMin | IntMax => Some(op.opcode),
                        FloatAdd | FloatSub | FloatMul => Some(FloatAdd),
                        _ => None,
                    }
                    .zip(op.result),
                    _ => None,
                };
                let link = link.filter(|link| joined_by.is_none_or(|opcode| opcode == link.0));
                let (opcode, result) = link.ok_or((origin, Hindrance::Dependence))?;
                (value, joined_by) = (result.into(), Some(opcode));
            }
        }
        Ok(())
    }

    /// The accesses that might meet, the earlier one first.
    fn pairs(&self) -> impl Iterator<Item = (&'a Op, &'a Op)> {
        let ops = &self.lanewise;
        let pairs =
            (0..ops.len()).flat_map(move |at| ops[..at].iter().map(move |first| (*first, ops[at])));
        pairs.filter(|(first, second)| {
            first.descr == second.descr
                && [first, second].iter().any(|op| op.opcode == Opcode::SetItem)
        })
    }
}

/// How far the second index is past the first, if that is known.
fn distance(counted: &Counted, first: &Op, second: &Op) -> Option<i64> {
    let [first, second] =
        [first, second].map(|op| Some(counted.affine.as_sum(op.args[1].as_var()?)));
    first.zip(second).filter(|(a, b)| a.0 == b.0).map(|(a, b)| b.1.wrapping_sub(a.1))
}

/// Lets the test turn away arrays that overlap in a way that matters.
fn require_apart(writer: &mut Writer, counted: &Counted, plan: &VectorPlan) {
    let differ = |writer: &mut Writer, ops: [&Op; 2]| {
        let arrays = ops.map(|op| writer.first_value(op.args[0]));
        writer.compute(Opcode::PtrNe, &arrays)
    };
    let apart_by = |writer: &mut Writer, ops: [&Op; 2]| {
        let [first, second] = ops.map(|op| writer.first_value(op.args[1]));
        writer.compute(Opcode::IntSub, &[second, first])
    };
    for (first, second) in plan.pairs() {
        let is_harmless = match distance(counted, first, second) {
            Some(1) => differ(writer, [first, second]),
            Some(_) => continue,
            None => {
                let distance = apart_by(writer, [first, second]);
                let tests = [
                    writer.compute(Opcode::IntNe, &[distance, Operand::int(1)]),
                    differ(writer, [first, second]),
                ];
                writer.compute(Opcode::IntOr, &tests)
            }
        };
        writer.require(is_harmless);
    }
    for &load in &plan.fixed_loads {
        for &store in
            plan.lanewise.iter().filter(|op| (op.opcode, op.descr) == (Opcode::SetItem, load.descr))
        {
            // An item below the first that is stored is not written either.
            let indexes = [load, store].map(|op| writer.first_value(op.args[1]));
            let tests = [writer.compute(Opcode::IntLt, &indexes), differ(writer, [load, store])];
            let is_harmless = writer.compute(Opcode::IntOr, &tests);
            writer.require(is_harmless);
        }
    }
}

/// The parameters of the strip.
struct Carried {
    /// Each scalar index without its constant, by the loop's variable.
    indexes: Vec<(Var, Operand)>,
    /// Each value with a slope that is used as data, and the vector that takes it one vector further.
    counters: Vec<(Var, Operand)>,
    /// The vectors, by the operand of the loop that they stand for.
    vectors: FxHashMap<Operand, Operand>,
}

impl Carried {
    /// Computes the first values in the test.
    fn new(writer: &mut Writer, counted: &Counted, plan: &VectorPlan) -> Carried {
        let mut this =
            Carried { indexes: Vec::new(), counters: Vec::new(), vectors: FxHashMap::default() };
        let pack = |writer: &mut Writer, lanes: [Operand; LANES]| {
            writer.compute_as(Opcode::VecPack, &lanes, writer.graph.kind(lanes[0]))
        };
        for load in &plan.fixed_loads {
            let args: Vec<_> = load.args.iter().map(|&arg| writer.first_value(arg)).collect();
            let result = load.result.expect("a load has a result");
            let value = writer.emit(load.opcode, load.descr, &args, writer.graph[result]);
            this.vectors.insert(result.into(), pack(writer, [value; LANES]));
        }
        for &(param, opcode) in &plan.reductions {
            let first = writer.first_value(param.into());
            let other = if matches!(opcode, Opcode::IntAdd | Opcode::IntXor) {
                Operand::int(0)
            } else {
                first
            };
            this.vectors.insert(param.into(), pack(writer, [first, other]));
        }
        for op in &plan.lanewise {
            for (at, &arg) in op.args.iter().enumerate() {
                let Some(slope) = counted.affine.slope(arg) else { continue };
                if is_item_access(op) && at == 1 {
                    let base = counted.affine.as_sum(arg.as_var().expect("it varies")).0;
                    if this.indexes.iter().all(|index| index.0 != base) {
                        this.indexes.push((base, writer.first_value(base.into())));
                    }
                } else if !vector_form(op).takes_vector_at(at) {
                    writer.first_value(arg);
                } else if let Entry::Vacant(vector) = this.vectors.entry(arg) {
                    let first = writer.first_value(arg);
                    let lanes = [first, writer.add(first, slope)];
                    vector.insert(pack(writer, lanes));
                    if let Some(var) = arg.as_var().filter(|_| slope != 0) {
                        this.counters
                            .push((var, pack(writer, [Operand::int(slope * LANES as i64); LANES])));
                    }
                }
            }
        }
        this
    }

    /// The values that change from one iteration of the strip to the next.
    fn varying(&mut self, plan: &VectorPlan, mut visit: impl FnMut(&mut Operand)) {
        self.indexes.iter_mut().for_each(|index| visit(&mut index.1));
        let counters = self.counters.iter().map(|counter| counter.0);
        for var in counters.chain(plan.reductions.iter().map(|reduction| reduction.0)) {
            self.vectors.get_mut(&var.into()).map(&mut visit);
        }
    }

    fn arguments(&mut self, plan: &VectorPlan) -> Vec<Operand> {
        let mut args = Vec::new();
        self.varying(plan, |value| args.push(*value));
        args
    }

    /// Writes the iterations from `skipped` past the indexes on, as many as there are lanes.
    fn write_lanes(
        &mut self,
        writer: &mut Writer,
        counted: &Counted,
        plan: &VectorPlan,
        skipped: i64,
    ) {
        for op in &plan.lanewise {
            writer.origin = op.origin;
            let (opcode, mut args) = (vector_form(op), SmallVec::<[Operand; 3]>::new());
            for (at, &arg) in op.args.iter().enumerate() {
                args.push(match arg.as_var().map(|var| counted.affine.as_sum(var)) {
                    _ if opcode.takes_vector_at(at) => self.vectors[&arg],
                    Some((base, offset)) if is_item_access(op) && at == 1 => {
                        let index = self.indexes.iter().find(|index| index.0 == base);
                        writer.add(
                            index.expect("every index is carried").1,
                            offset.wrapping_add(skipped),
                        )
                    }
                    _ => writer.first_value(arg),
                });
            }
            match op.result {
                Some(var) => {
                    _ = self
                        .vectors
                        .insert(var.into(), writer.emit(opcode, op.descr, &args, writer.graph[var]))
                }
                None => writer.push(Op { descr: op.descr, ..Op::new(opcode, &args) }),
            }
        }
        for &(var, step) in &self.counters {
            let next = writer.compute(Opcode::VecIntAdd, &[self.vectors[&var.into()], step]);
            self.vectors.insert(var.into(), next);
        }
        for (&param, next) in counted.body.params().iter().zip(plan.next) {
            if plan.reductions.iter().any(|reduction| reduction.0 == param) {
                self.vectors.insert(param.into(), self.vectors[next]);
            }
        }
    }
}

fn vector_form(op: &Op) -> Opcode {
    match op.opcode {
        Opcode::GetItem => Opcode::VecLoad,
        Opcode::SetItem => Opcode::VecStore,
        opcode => opcode.lanewise().expect("the plan has only operations with a vector form"),
    }
}

pub fn write(graph: &mut Graph, counted: &Counted, plan: &VectorPlan) {
    let mut writer = Writer::new(graph, counted);
    if let (&[store], true) = (&plan.lanewise[..], plan.is_fill) {
        let count = counted.checks.write(&mut writer, fill::SEED + 1);
        fill::write(&mut writer, store, count);
        let after = |&param: &Var| writer.later_value(param.into(), count);
        let args = counted.body.params().iter().map(after).collect();
        return end_strip(&mut writer, plan, count, args);
    }
    let vectors = if plan.lanewise.len() <= MAX_UNROLLED { 2 } else { 1 };
    let width = vectors * LANES as i64;
    let count = counted.checks.write(&mut writer, 2 * LANES as i64);
    require_apart(&mut writer, counted, plan);
    let count = writer.compute(Opcode::IntAnd, &[count, Operand::int(-width)]);
    let mut carried = Carried::new(&mut writer, counted, plan);
    let end = writer.later_value(carried.indexes[0].0.into(), count);
    let (strip, done) = (writer.new_block(), writer.new_block());
    writer.jump(edge(strip, carried.arguments(plan)));

    writer.switch_to(strip);
    carried.varying(plan, |value| *value = writer.add_param(strip, *value));
    for vector in 0..vectors {
        carried.write_lanes(&mut writer, counted, plan, vector * LANES as i64);
    }
    writer.origin = counted.body.origin();
    carried.indexes.iter_mut().for_each(|index| index.1 = writer.add(index.1, width));
    let again = edge(strip, carried.arguments(plan));
    writer.repeat_until([carried.indexes[0].1, end], again, edge(done, Vec::new()));

    writer.switch_to(done);
    let after = |&param: &Var| match plan.reductions.iter().find(|reduction| reduction.0 == param) {
        None => writer.later_value(param.into(), count),
        Some(&(_, opcode)) => {
            let vector = carried.vectors[&param.into()];
            let lane = |lane| {
                writer.emit(
                    Opcode::VecUnpack,
                    Descr::None,
                    &[vector, Operand::int(lane)],
                    Kind::Int,
                )
            };
            let lanes = [0, 1].map(lane);
            writer.compute(opcode, &lanes)
        }
    };
    let args = counted.body.params().iter().map(after).collect();
    end_strip(&mut writer, plan, count, args);
}

/// Does the last stores of a strip of `count` iterations, and goes back to the test with `args`.
fn end_strip(writer: &mut Writer, plan: &VectorPlan, count: Operand, args: Vec<Operand>) {
    for &(store, boxing) in &plan.last_stores {
        let stored = boxing.map_or(store.args[1], |boxing| boxing.args[0]);
        let mut value = match plan.next.iter().position(|&next| next == stored) {
            Some(at) => args[at],
            None => {
                let last = writer.add(count, -1);
                writer.later_value(stored, last)
            }
        };
        boxing.inspect(|op| value = writer.emit(op.opcode, op.descr, &[value], Kind::Dyn));
        let object = writer.first_value(store.args[0]);
        writer.push(Op { descr: store.descr, ..Op::new(Opcode::SetField, &[object, value]) });
    }
    let exit = writer.to_test(args);
    writer.jump(exit);
}
