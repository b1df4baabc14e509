//! Watches one compilation, and makes its code tell where it is and how often it comes there.
//!
//! Invariant: all that is added to a graph is added after the optimizer, so it changes none of its
//! decisions. The observer keeps the counters for as long as the code may run.

use std::mem::offset_of;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use moonwake_ir::{Const, Descr, Graph, Kind, Op, OpClass, Opcode, Operand};
use moonwake_optimizer::{
    Error, Function, OpRef, Options, Recursive, optimize_linked_with_journal,
};
use moonwake_report::{Compilation, Spot, Work};
use rustc_hash::FxHashMap;

use super::sampler::{MARK_OFFSET, Mark};
use crate::assemble::Region;
use crate::memory::{of_table, of_vec};
use crate::word::add_unmanaged_word;

/// To compiled code, this is an object with one field.
#[derive(Default)]
#[repr(C)]
struct Counter {
    header: u64,
    runs: AtomicU64,
    /// How many operations run each time.
    length: u64,
}

/// What the code of one unit reports. The compiler's thread adds to it.
#[derive(Default)]
pub struct Gauges {
    marks: FxHashMap<Spot, Mark>,
    /// By graph, block and stretch. A stretch ends with a guard that has a bridge.
    counters: Vec<Vec<Box<[Counter]>>>,
}

/// A unit's [`Gauges`].
#[derive(Clone, Default)]
pub struct SharedGauges(Arc<Mutex<Gauges>>);

impl SharedGauges {
    pub fn lock(&self) -> MutexGuard<'_, Gauges> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Gauges {
    /// The spots, in the order in which they were first compiled.
    pub fn spots(&self) -> Vec<(Mark, Spot)> {
        let mut all: Vec<_> = self.marks.iter().map(|(spot, &mark)| (mark, spot.clone())).collect();
        all.sort_by_key(|(mark, _)| *mark);
        all
    }

    pub fn operations_run(&self) -> u64 {
        let counters = self.counters.iter().flatten().flatten();
        counters.map(|counter| counter.runs.load(Ordering::Relaxed) * counter.length).sum()
    }

    /// See [`Compilation::runs`].
    pub fn runs(&self, graph: usize) -> Vec<Vec<u64>> {
        let read = |counter: &Counter| counter.runs.load(Ordering::Relaxed);
        let blocks = self.counters.get(graph).into_iter().flatten();
        blocks.map(|counters| counters.iter().map(read).collect()).collect()
    }

    pub fn size(&self) -> usize {
        let counters = self.counters.iter().flatten().map(|block| size_of_val(&block[..]));
        let blocks: usize = self.counters.iter().map(of_vec).sum();
        of_table::<(Spot, Mark)>(self.marks.capacity()) + blocks + counters.sum::<usize>()
    }
}

/// What a probe has seen.
pub struct Observed {
    pub compilation: Compilation,
    /// Which of the unit's graphs with counters is its optimized one.
    pub graph: usize,
}

/// Goes with a job whose compilation is watched.
pub struct Probe {
    /// All that is known before the optimizer runs.
    pub(super) known: Compilation,
    pub(super) gauges: SharedGauges,
    /// Where marks go, if time is sampled.
    pub(super) sampler: Option<Operand>,
    pub(super) counts: bool,
}

impl Probe {
    /// Notes the operations of the recorded graph that take the unit's exits.
    pub fn set_guards(&mut self, Region { graph, guards, .. }: &Region) {
        let moved = |&(exit, OpRef { block, index }): &(u32, OpRef)| {
            // `speculation` has put this in front since the region was assembled.
            let is_invited = graph[block].ops[0].opcode == Opcode::GuardFutureCondition;
            (exit, OpRef { block, index: index + usize::from(is_invited) })
        };
        self.known.guards = guards.iter().map(moved).collect();
    }

    /// Optimizes a function, and leaves a record of that. The next graph that this instruments must
    /// be the body of the result.
    pub fn optimize(
        &self,
        function: &Function,
        passes: &Options,
        record: &mut Option<Observed>,
    ) -> Result<Recursive, Error> {
        let (graphs, journal) = optimize_linked_with_journal(function, passes)?;
        let compilation = Compilation {
            raw: function.graph.clone(),
            optimized: graphs.body().clone(),
            journal,
            passes: passes.clone(),
            self_calls: function.self_calls.clone(),
            ..self.known.clone()
        };
        *record = Some(Observed { compilation, graph: self.gauges.lock().counters.len() });
        Ok(graphs)
    }

    pub fn instrument(&self, graph: &mut Graph) {
        if self.counts {
            self.add_counters(graph);
        }
        self.sampler.inspect(|&sampler| self.add_marks(graph, sampler));
    }

    fn add_counters(&self, graph: &mut Graph) {
        let offset = offset_of!(Counter, runs);
        let descr = Descr::Field(add_unmanaged_word(&mut graph.descrs, "Counter", offset));
        let mut blocks = Vec::new();
        for block in 0..graph.blocks.len() {
            let original = std::mem::take(&mut graph.blocks[block].ops);
            let stretches = || original.split_inclusive(|op| op.edge().is_some());
            let new =
                |stretch: &[Op]| Counter { length: stretch.len() as u64, ..Counter::default() };
            blocks.push(stretches().map(new).collect::<Box<[_]>>());
            for (stretch, counter) in stretches().zip(&blocks[block]) {
                let word = Const::Ref(std::ptr::from_ref(counter) as u64).into();
                let [before, after] = [(); 2].map(|()| graph.add_var(Kind::Int));
                let sum = Op::new(Opcode::IntAdd, &[before.into(), Operand::int(1)]);
                graph.blocks[block].ops.extend([
                    Op { result: Some(before), descr, ..Op::new(Opcode::GetField, &[word]) },
                    Op { result: Some(after), ..sum },
                    Op { descr, ..Op::new(Opcode::SetField, &[word, after.into()]) },
                ]);
                graph.blocks[block].ops.extend_from_slice(stretch);
            }
        }
        self.gauges.lock().counters.push(blocks);
    }

    /// Makes `graph` leave a mark wherever it comes to another spot.
    fn add_marks(&self, graph: &mut Graph, sampler: Operand) {
        let descr = Descr::Field(add_unmanaged_word(&mut graph.descrs, "Sampler", MARK_OFFSET));
        let marks = &mut self.gauges.lock().marks;
        for block in &mut graph.blocks {
            let (mut current, mut allocating) = (None, None);
            for op in std::mem::take(&mut block.ops) {
                let class = op.opcode.class();
                let fills = op.origin == allocating
                    && (class == OpClass::Store || op.opcode == Opcode::Box);
                allocating = op.origin.filter(|_| fills || class == OpClass::Allocate);
                let work = match op.descr {
                    Descr::Function(id) => Work::Call(graph.descrs[id].name.clone()),
                    _ if allocating.is_some() => Work::Allocation,
                    _ => Work::Inline,
                };
                let mark = op.origin.map(|origin| {
                    let site = &self.known.sites[origin.index()];
                    let (is_library, bridge_of) = (site.is_library, site.bridge_of);
                    let place = site.lines.first().copied();
                    let spot = Spot { place, is_library, bridge_of, work };
                    *marks.entry(spot).or_insert_with(Mark::fresh)
                });
                let must_follow = matches!(
                    op.opcode,
                    Opcode::GuardNoOverflow
                        | Opcode::GuardOverflow
                        | Opcode::CallResult
                        | Opcode::FinishCall
                );
                if let Some(new) = mark.filter(|_| mark != current && !must_follow) {
                    block
                        .ops
                        .push(Op { descr, ..Op::new(Opcode::SetField, &[sampler, new.into()]) });
                    current = mark;
                }
                // The callee leaves marks of its own.
                current = current.filter(|_| op.opcode != Opcode::CallUnit);
                block.ops.push(op);
            }
        }
    }
}
