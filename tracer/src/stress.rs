//! For testing: takes each exit of compiled code in turn, although its guard holds.
//!
//! Traces are recorded, joined and optimized as always. Then each guard that merely retries its
//! instruction or polls gets a countdown, so the resume data under test is that of production.
//!
//! The other exits are only right under some condition, which the optimized graph no longer shows:
//! a branch has gone that way, an effect is yet to come, or a call's results are unpacked. So each
//! unit is also compiled as a *twin*, to which `assemble` adds countdowns for every exit, and the
//! interpreter enters the two by turns.

use moonwake_ir::{self as ir, Graph, OpClass, Operand, Origin};

use crate::observer::Origins;
use crate::word::{Countdown, add_unmanaged_word};
use crate::{ExitId, ExitKind, Guest, Unit, Word};

/// Each entry gets one exit further than the one before, up to this many.
const LONGEST: u64 = 211;

#[derive(Default)]
pub struct Stress {
    countdown: Word,
    entries: u64,
    /// How many exits of each kind were forced.
    forced: [u64; 4],
}

impl Stress {
    pub fn word(&self) -> Operand {
        self.countdown.operand()
    }

    /// Prepares to enter compiled code, and tells whether it is the twin's turn.
    pub fn arm(&mut self) -> bool {
        self.entries += 1;
        // The periods are odd, so that a program whose entries alternate still gets both.
        self.countdown.value.set((self.entries % LONGEST) as i64 + 2);
        self.entries % 5 < 2
    }

    /// Tells whether the exit that was just taken was forced.
    pub fn count_exit(&mut self, kind: ExitKind) -> bool {
        let is_forced = self.countdown.value.get() <= 0;
        self.forced[kind as usize] += u64::from(is_forced);
        is_forced
    }

    pub fn forced(&self, kind: ExitKind) -> u64 {
        self.forced[kind as usize]
    }

    /// What goes with the job for `unit`. Unless each step has an origin of its own, only the twin
    /// is made to leave.
    pub fn plan<G: Guest>(&self, unit: &Unit<G>, steps: Option<&Origins>, twin: Graph) -> Plan {
        let mut harmless = vec![None; unit.exits.len()];
        for (trace, origins) in unit.traces.iter().zip(steps.iter().flat_map(|s| &s.of_steps)) {
            for (step, &origin) in origins.iter().enumerate() {
                for id in trace.ops[trace.ops_of(step)].iter().filter_map(ExitId::of) {
                    let exit = unit.exit(id);
                    let retries = matches!(exit.kind, ExitKind::Retry | ExitKind::Poll);
                    harmless[id.0 as usize] = (retries && !exit.follows_effect).then_some(origin);
                }
            }
        }
        Plan { word: self.word(), harmless, twin }
    }
}

pub struct Plan {
    word: Operand,
    /// By exit: the step whose guards may take it although they hold. A branch may have come to
    /// have the exit of a later step, if its other way does nothing but leave there.
    harmless: Vec<Option<Origin>>,
    pub twin: Graph,
}

impl Plan {
    /// Adds the countdowns to an optimized graph.
    pub fn instrument(&self, graph: &mut Graph) {
        let field = add_unmanaged_word(&mut graph.descrs, "Stress", Word::OFFSET);
        let countdown = Countdown { word: self.word, field };
        for block in 0..graph.blocks.len() {
            let mut ops = Vec::new();
            for op in std::mem::take(&mut graph.blocks[block].ops) {
                let is_harmless = |id: ir::SnapshotId| {
                    op.origin.is_some()
                        && graph[id].exit.is_some_and(|n| self.harmless[n as usize] == op.origin)
                };
                let exit = match op.exit {
                    ir::Exit::Resume(id) if op.opcode.class() == OpClass::Guard => {
                        is_harmless(id).then_some(ir::Exit::Resume(id))
                    }
                    _ => None,
                };
                ops.push(op);
                ops.extend(exit.into_iter().flat_map(|exit| countdown.ops(graph, exit)));
            }
            graph.blocks[block].ops = ops;
        }
    }
}
