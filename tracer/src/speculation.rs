//! Lets the optimizer test a loop's invariant guards ahead of it, for as long as that works out.
//!
//! Each loop of a region starts with `guard_future_condition`, whose exit jumps to the loop's own
//! trace. So when it fails often, the loop is explored from its start, which finds the bridge that
//! the real guard needs. Only a guard without a bridge is tested ahead.
//!
//! Invariant: a loop is invited no more once that has failed without finding a new trace, or has
//! failed in [`MOST_SETBACKS`] compilations. It gets another try when a hunch turns out wrong, since
//! that may have been what failed. Both are bounded, and so are the compilations that it causes.

use moonwake_ir::{self as ir, BlockId, Graph, Op, Opcode, Snapshot};
use rustc_hash::FxHashMap;

use crate::cycles::Cycles;
use crate::memory::of_table;
use crate::policy::ExitCounts;
use crate::unit::Exit;
use crate::{ExitId, ExitKind, Guest, Unit, UnitKind};

const MOST_SETBACKS: u32 = 3;

/// The invitations of one unit, by the exit of the poll at each loop's start.
#[derive(Default)]
pub struct Speculations(FxHashMap<u32, Speculation>);

impl Speculations {
    /// The bytes of its table.
    pub fn size(&self) -> usize {
        of_table::<(u32, Speculation)>(self.0.capacity())
    }
}

#[derive(Clone, Copy)]
struct Speculation {
    exit: ExitId,
    setbacks: u32,
}

/// Adds the invitations to a region of `unit` that is about to be compiled. An exit that has failed
/// `often` since the last time is a setback.
pub fn invite<G: Guest>(unit: &mut Unit<G>, graph: &mut Graph, often: u32, may_have_worker: bool) {
    let cycles = Cycles::of(graph);
    // A recursion repeats like a loop, if it comes to have a worker.
    let may_recurse = unit.kind() == UnitKind::Function && may_have_worker;
    let loops = cycles.headers().map(|rank| cycles.block(rank));
    for header in may_recurse.then_some(BlockId(0)).into_iter().chain(loops) {
        let Op { opcode: Opcode::GuardNoInterrupt, exit: ir::Exit::Resume(id), origin, .. } =
            graph[header].ops[0]
        else {
            continue;
        };
        if let Some(exit) = graph[id].exit.and_then(|poll| exit_for(unit, poll, often)) {
            let snapshot = Snapshot { exit: Some(exit.0), ..graph[id].clone() };
            let exit = ir::Exit::Resume(graph.add_snapshot(snapshot));
            graph[header]
                .ops
                .insert(0, Op { exit, origin, ..Op::new(Opcode::GuardFutureCondition, &[]) });
        }
    }
}

fn exit_for<G: Guest>(unit: &mut Unit<G>, poll: u32, often: u32) -> Option<ExitId> {
    let Exit { ref state, greens, .. } = unit.exits[poll as usize];
    let state = state.clone();
    unit.joins.get(&(state.position(), greens))?;
    let known = unit.speculations.0.entry(poll).or_insert_with(|| {
        let (kind, counts) = (ExitKind::Jump, ExitCounts::speculative());
        unit.exits.push(Exit {
            kind,
            state,
            greens,
            bridge: None,
            version: 0,
            counts,
            follows_effect: false,
        });
        Speculation { exit: ExitId(unit.exits.len() as u32 - 1), setbacks: 0 }
    });
    let counts = &mut unit.exits[known.exit.0 as usize].counts;
    if unit.progress.has_wrong_hunch() {
        (known.setbacks, *counts) =
            (known.setbacks.min(MOST_SETBACKS - 1), ExitCounts::speculative());
    } else if known.setbacks < MOST_SETBACKS && counts.failures() >= often {
        known.setbacks += if unit.progress.has_new_traces() { 1 } else { MOST_SETBACKS };
        *counts = ExitCounts::speculative();
    }
    (known.setbacks < MOST_SETBACKS).then_some(known.exit)
}
