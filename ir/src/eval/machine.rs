//! Runs a graph one operation at a time.
//!
//! Invariant: every variable in scope holds a constant of its kind, so only the heap, tags and
//! lengths can make an operation undefined.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::vectors::{self, Lanes};
use super::{End, Outcome, Undefined, World, undefined};
use crate::{
    BlockId, Const, Descr, Descrs, Exit, Graph, Kind, LANES, MAX_RESULTS, Op, OpClass, Opcode,
    Operand, Saved, SnapshotId, Virtual, VirtualId,
};

/// Runs `graph` in a copy of `world`.
pub fn evaluate(graph: &Graph, world: &World) -> Result<Outcome, Undefined> {
    let mut machine = Machine {
        graph,
        descrs: &graph.descrs,
        root: graph,
        units: &world.units,
        world: world.clone(),
        values: Vec::new(),
        results: None,
        depth: 0,
        overflowed: false,
        guards_passed: 0,
    };
    let end = machine.run(world.inputs.clone())?;
    Ok(Outcome { end, world: machine.world, guards_passed: machine.guards_passed })
}

/// The deepest nest of graphs, which bounds the evaluator's recursion.
const MAX_ROOM: usize = 64;

struct Machine<'a> {
    graph: &'a Graph,
    descrs: &'a Descrs,
    root: &'a Graph,
    units: &'a [(i64, Arc<Graph>)],
    world: World,
    values: Vec<Lanes>,
    /// The results of the latest call, if it ran a graph.
    results: Option<Vec<Const>>,
    depth: usize,
    overflowed: bool,
    guards_passed: usize,
}

/// Where control goes after an operation.
enum Flow {
    Next,
    Enter(BlockId, Vec<Lanes>),
    Stop(End),
}

fn bits(value: Const) -> u64 {
    value.to_slot().bits
}

impl Machine<'_> {
    fn run(&mut self, inputs: Vec<Const>) -> Result<End, Undefined> {
        let params = self.graph.blocks[0].params.iter().map(|&param| self.graph[param]);
        if !params.eq(inputs.iter().map(|input| input.kind())) {
            return undefined("the inputs do not fit the graph");
        }
        if self.world.exception {
            return undefined("the graph is entered with an exception set");
        }
        self.values = self.graph.kinds.iter().map(|&kind| [Const::zero(kind); LANES]).collect();
        let mut args: Vec<Lanes> = inputs.into_iter().map(|input| [input; LANES]).collect();
        let mut block = BlockId(0);
        loop {
            for (param, &arg) in self.graph[block].params.iter().zip(&args) {
                self.values[param.index()] = arg;
            }
            for (index, op) in self.graph[block].ops.iter().enumerate() {
                let locate = |Undefined(cause)| {
                    let name = op.opcode.name().trim_end_matches('_');
                    Undefined(format!("block L{}, operation {index} ({name}): {cause}", block.0))
                };
                match self.step(op).map_err(locate)? {
                    Flow::Next => {}
                    Flow::Enter(target, values) => {
                        (block, args) = (target, values);
                        break;
                    }
                    Flow::Stop(end) => return Ok(end),
                }
            }
        }
    }

    fn value(&self, operand: Operand) -> Const {
        self.lanes(operand)[0]
    }

    fn lanes(&self, operand: Operand) -> Lanes {
        match operand {
            Operand::Var(var) => self.values[var.index()],
            Operand::Const(constant) => [constant; LANES],
        }
    }

    fn step(&mut self, op: &Op) -> Result<Flow, Undefined> {
        let args: smallvec::SmallVec<[Const; 5]> = op.args.iter().map(|&a| self.value(a)).collect();
        let cost = match op.opcode {
            Opcode::NewArray => match u32::try_from(bits(args[0])) {
                Ok(length) => (length as usize).saturating_add(1),
                Err(_) => return undefined("the length does not fit in 32 bits"),
            },
            _ => 1,
        };
        let Some(steps) = self.world.steps.checked_sub(cost) else {
            return Ok(Flow::Stop(End::OutOfSteps));
        };
        self.world.steps = steps;
        self.world.operations += 1;
        match op.opcode.class() {
            OpClass::Terminator => {}
            OpClass::Guard => {
                let counts = matches!(op.exit, Exit::Resume(_));
                let is_forced = counts && self.world.failing_guard == Some(self.guards_passed);
                if self.holds(op, &args)? && !is_forced {
                    if counts && op.opcode == Opcode::GuardFutureCondition {
                        self.world.future_conditions.push(self.guards_passed);
                    }
                    self.guards_passed += usize::from(counts);
                    return Ok(Flow::Next);
                }
            }
            _ => {
                let value = if op.opcode.is_vector() {
                    let args: Vec<Lanes> = op.args.iter().map(|&arg| self.lanes(arg)).collect();
                    vectors::compute(&mut self.world.heap, self.descrs, op, &args)?
                } else {
                    [self.compute(op, &args)?; LANES]
                };
                op.result.inspect(|var| self.values[var.index()] = value);
                return Ok(Flow::Next);
            }
        }
        Ok(match &op.exit {
            Exit::Edge(edge) => {
                Flow::Enter(edge.target, edge.args.iter().map(|&arg| self.lanes(arg)).collect())
            }
            Exit::Resume(snapshot) => Flow::Stop(self.resume(*snapshot)?),
            Exit::None if op.opcode == Opcode::Finish => {
                self.go_on()?;
                Flow::Stop(End::Finished(args.to_vec()))
            }
            Exit::None => Flow::Stop(self.finish_call(bits(args[0]) as i64)?),
        })
    }

    fn go_on(&self) -> Result<(), Undefined> {
        match self.world.refused.is_none() && self.world.left.is_empty() {
            true => Ok(()),
            false => undefined("the graph goes on after a call that gave -1"),
        }
    }

    fn has_room(&self) -> bool {
        self.depth < self.world.room.min(MAX_ROOM)
    }

    fn call_unit(&mut self, entry: Const, inputs: &[Const]) -> Result<i64, Undefined> {
        self.go_on()?;
        self.results = None;
        self.world.unit_calls += 1;
        if !self.has_room() || self.world.refused_call == Some(self.world.unit_calls - 1) {
            self.world.refused = Some(inputs.into());
            return Ok(-1);
        }
        let units = self.units.iter().map(|(entry, graph)| (*entry, &**graph));
        let mut units = units.chain(self.world.own_entry.zip(Some(self.root)));
        let Some((_, callee)) = units.find(|unit| Const::Int(unit.0) == entry) else {
            return Ok(self.world.call_unit(self.descrs, entry, inputs));
        };
        let caller = (std::mem::replace(&mut self.graph, callee), std::mem::take(&mut self.values));
        self.depth += 1;
        let end = self.run(inputs.into())?;
        self.depth -= 1;
        (self.graph, self.values) = caller;
        match end {
            End::Finished(results) => return Ok(self.results.insert(results).len() as i64),
            End::Resumed { .. } => self.world.left.push(end),
            End::OutOfSteps => self.world.steps = 0,
            End::Unwound => {}
        }
        Ok(-1)
    }

    fn call_result(&self, index: usize, kind: Kind) -> Result<Const, Undefined> {
        match self.results.as_ref().map(|results| results.get(index)) {
            None => Ok(self.world.call_result(self.descrs, index, kind)),
            Some(Some(&result)) if result.kind() == kind => Ok(result),
            Some(_) => undefined("the call gave no such result"),
        }
    }

    fn finish_call(&self, count: i64) -> Result<End, Undefined> {
        if let Some(results) = self.results.as_ref().filter(|all| all.len() as i64 == count) {
            return Ok(End::Finished(results.clone()));
        }
        let result = |index| match self.descrs.tags.is_empty() {
            true => self.world.call_result(self.descrs, index, Kind::Int),
            false => self.world.call_result(self.descrs, index, Kind::Dyn),
        };
        match usize::try_from(count) {
            Ok(count @ ..=MAX_RESULTS) => Ok(End::Finished((0..count).map(result).collect())),
            _ if count == -1 => Ok(End::Unwound),
            _ => undefined("no call gives this count"),
        }
    }

    fn holds(&self, op: &Op, args: &[Const]) -> Result<bool, Undefined> {
        Ok(match op.opcode {
            Opcode::GuardTrue | Opcode::GuardNonnull => bits(args[0]) != 0,
            Opcode::GuardFalse | Opcode::GuardIsnull => bits(args[0]) == 0,
            Opcode::GuardValue => args[0] == args[1],
            Opcode::GuardNonnullClass if bits(args[0]) == 0 => false,
            Opcode::GuardClass | Opcode::GuardNonnullClass => {
                Descr::Type(self.world.heap.object(args[0])?.type_id) == op.descr
            }
            Opcode::GuardTag => {
                matches!(args[0], Const::Dyn(tag, _) if Descr::Tag(tag) == op.descr)
            }
            Opcode::GuardNoOverflow => !self.overflowed,
            Opcode::GuardOverflow => self.overflowed,
            Opcode::GuardNoException => !self.world.exception,
            Opcode::GuardNoInterrupt => !self.world.is_interrupted(),
            Opcode::GuardStackRoom => self.has_room(),
            Opcode::GuardFutureCondition => true,
            _ => return undefined("this is not a guard"),
        })
    }

    /// Performs an operation that does not transfer control. One without a result gives 0.
    fn compute(&mut self, op: &Op, args: &[Const]) -> Result<Const, Undefined> {
        let descrs = self.descrs;
        let heap = &mut self.world.heap;
        let kind = op.result.map_or(Kind::Int, |var| self.graph[var]);
        let index = |position: usize| bits(args[position]) as usize;
        let done = |()| Const::Int(0);
        Ok(match (op.opcode, op.descr) {
            (Opcode::Box, Descr::Tag(tag)) => boxed(tag, args[0])?,
            (Opcode::Unbox, Descr::Tag(tag)) => match args[0].to_slot() {
                slot if slot.tag == tag.0 => Const::from_slot(kind, slot),
                _ => return undefined("the value has another tag"),
            },
            (Opcode::TagOf, _) => Const::Int(args[0].to_slot().tag.into()),
            (Opcode::Lookup, _) => args[1 + index(0) % (args.len() - 1)],
            (Opcode::IntSelect, _) => args[if index(0) != 0 { 1 } else { 2 }],
            (Opcode::GetField, field) => heap.load(descrs, (args[0], field, 0))?,
            (Opcode::GetItem, array) => heap.load(descrs, (args[0], array, index(1)))?,
            (Opcode::ArrayLen, array) => Const::Int(heap.items(args[0], array)?.len() as i64),
            (Opcode::InstanceOf, Descr::Type(class)) => {
                Const::Int(descrs.is_subclass(heap.object(args[0])?.type_id, class).into())
            }
            (Opcode::SetField, field) => done(heap.store(descrs, (args[0], field, 0), args[1])?),
            (Opcode::SetItem, array) => {
                done(heap.store(descrs, (args[0], array, index(1)), args[2])?)
            }
            (Opcode::CopyItems, array) => done(self.copy_items(array, args)?),
            (Opcode::New | Opcode::NewWithVtable, Descr::Type(id)) => {
                Const::Ref(heap.allocate(descrs, id, 0))
            }
            (Opcode::NewArray, Descr::Type(id)) => Const::Ref(heap.allocate(descrs, id, index(0))),
            (Opcode::Call, Descr::Function(id)) => {
                self.results.take_if(|_| descrs[id].fold.is_none());
                self.world.call(descrs, id, args, kind)?
            }
            (Opcode::CallUnit, _) => Const::Int(self.call_unit(args[0], &args[1..])?),
            (Opcode::CallResult, _) => match (bits(args[1]) as i64) < bits(args[0]) as i64 {
                true => self.call_result(index(1), kind)?,
                false => Const::zero(kind),
            },
            (opcode, _) => {
                if let &[Const::Int(a), Const::Int(b)] = args {
                    self.overflowed = match opcode {
                        Opcode::IntAddOvf => a.checked_add(b).is_none(),
                        Opcode::IntSubOvf => a.checked_sub(b).is_none(),
                        _ => a.checked_mul(b).is_none(),
                    };
                }
                return opcode.apply(args).map_or_else(|| undefined("ill-typed arguments"), Ok);
            }
        })
    }

    fn copy_items(&mut self, array: Descr, args: &[Const]) -> Result<(), Undefined> {
        let heap = &mut self.world.heap;
        let [from, to, count] = [2, 3, 4].map(|position| bits(args[position]) as usize);
        for (object, start) in [(args[0], from), (args[1], to)] {
            if heap.items(object, array)?.get(start..).is_none_or(|rest| rest.len() < count) {
                return undefined("the range is out of bounds");
            }
        }
        let items = (0..count).map(|n| heap.load(self.descrs, (args[0], array, from + n)));
        let mut items = items.collect::<Result<Vec<_>, _>>()?.into_iter().enumerate();
        items.try_for_each(|(n, item)| heap.store(self.descrs, (args[1], array, to + n), item))
    }

    fn resume(&mut self, id: SnapshotId) -> Result<End, Undefined> {
        let graph = self.graph;
        let snapshot = &graph[id];
        let mut built = FxHashMap::default();
        let mut frames = Vec::new();
        for frame in std::iter::once(snapshot.frame).chain(graph.callers(snapshot.frame)) {
            let values = graph[frame].values.iter().map(|&saved| self.build(saved, &mut built));
            frames.push((graph[frame].position, values.collect::<Result<_, _>>()?));
        }
        frames.reverse();
        for store in &snapshot.pending {
            let value = self.build(store.value, &mut built)?;
            let index = store.index.map_or(0, |index| bits(self.value(index)) as usize);
            let place = (self.value(store.object), store.descr, index);
            self.world.heap.store(self.descrs, place, value)?;
        }
        Ok(End::Resumed { exit: snapshot.exit, frames })
    }

    /// The value of `saved`, whose virtual is in `built`.
    fn saved(&self, saved: Saved, built: &FxHashMap<VirtualId, Const>) -> Result<Const, Undefined> {
        match saved {
            Saved::Value(operand) => Ok(self.value(operand)),
            Saved::Boxed(tag, operand) => boxed(tag, self.value(operand)),
            Saved::Virtual(id) => Ok(built[&id]),
            Saved::BoxedVirtual(tag, id) => boxed(tag, built[&id]),
        }
    }

    /// Allocates each virtual on the way down, and fills or calls it on the way back.
    fn build(
        &mut self,
        root: Saved,
        built: &mut FxHashMap<VirtualId, Const>,
    ) -> Result<Const, Undefined> {
        let (graph, descrs) = (self.graph, self.descrs);
        let mut work = Vec::from_iter(root.as_virtual().map(|id| (id, false)));
        while let Some((id, has_parts)) = work.pop() {
            if has_parts {
                let parts = graph[id].parts().map(|part| self.saved(part, built));
                let parts = parts.collect::<Result<Vec<_>, _>>()?;
                let finished = self.complete(&graph[id], built[&id], &parts)?;
                built.insert(id, finished);
            } else if let std::collections::hash_map::Entry::Vacant(entry) = built.entry(id) {
                entry.insert(Const::Ref(match &graph[id] {
                    Virtual::Object(class, _) => self.world.heap.allocate(descrs, *class, 0),
                    Virtual::Array(id, items) => self.world.heap.allocate(descrs, *id, items.len()),
                    Virtual::Call(..) => 0,
                }));
                work.push((id, true));
                work.extend(graph[id].parts().filter_map(Saved::as_virtual).map(|id| (id, false)));
            }
        }
        self.saved(root, built)
    }

    fn complete(
        &mut self,
        plan: &Virtual,
        object: Const,
        parts: &[Const],
    ) -> Result<Const, Undefined> {
        for (n, &part) in parts.iter().enumerate() {
            let place = match plan {
                Virtual::Object(_, fields) => (object, Descr::Field(fields[n].0), 0),
                Virtual::Array(id, _) => (object, Descr::Type(*id), n),
                Virtual::Call(..) => break,
            };
            self.world.heap.store(self.descrs, place, part)?;
        }
        match plan {
            Virtual::Call(function, _) => self.world.call(self.descrs, *function, parts, Kind::Ref),
            Virtual::Object(..) | Virtual::Array(..) => Ok(object),
        }
    }
}

fn boxed(tag: crate::Tag, payload: Const) -> Result<Const, Undefined> {
    match payload {
        Const::Ref(0) => undefined("a null reference is boxed"),
        _ => Ok(Const::Dyn(tag, bits(payload))),
    }
}
