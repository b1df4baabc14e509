//! Keeps the results of a call readable until the graph has read them.
//!
//! Forcing a virtual string is a call too, which would replace those results. So the strings that
//! could be forced before the last read are forced before the call instead.
//!
//! Invariant: between a call and the last read of its results, no virtual string is forced.

use moonwake_ir::{Descr, Exit, Graph, Op, OpClass, Opcode, Var};
use moonwake_resume::MAX_VALUES;
use rustc_hash::FxHashSet;

use crate::analysis::{Flow, Uses};
use crate::control::bindings::Bindings;
use crate::control::lookahead;
use crate::emitter::Emitter;
use crate::facts::{Facts, Val};
use crate::rules::force::{flush_all_stores, force_if_virtual};
use crate::{Escape, Pass};

/// A snapshot with no more values than this never forces its virtuals.
const SMALL_SNAPSHOT: usize = MAX_VALUES / 2;
/// The most values that one allocation or store can add to a snapshot.
const MAX_GROWTH: usize = 66;

/// Where a raw graph reads the results of its calls.
pub struct ResultReads<'a> {
    raw: &'a Graph,
    flow: &'a Flow,
    /// By block: whether it or a successor reads results before any call is made.
    on_entry: Vec<bool>,
    /// Only for a graph that can have virtual strings.
    uses: Option<Uses>,
}

impl<'a> ResultReads<'a> {
    pub fn new(raw: &'a Graph, flow: &'a Flow) -> ResultReads<'a> {
        let has_strings = raw.descrs.functions.iter().any(|function| function.role.is_some());
        let (on_entry, uses) = (vec![false; raw.blocks.len()], has_strings.then(|| Uses::new(raw)));
        let mut reads = ResultReads { raw, flow, on_entry, uses };
        let mut work = if raw.ops().any(is_read) { flow.order.clone() } else { Vec::new() };
        while let Some(block) = work.pop() {
            if !reads.on_entry[block.index()] && !reads.window(&raw[block].ops).is_empty() {
                reads.on_entry[block.index()] = true;
                work.extend(&flow.predecessors[block.index()]);
            }
        }
        reads
    }

    /// The first of `ops`, up to the last one that needs the results of the call before them.
    pub fn window<'o>(&self, ops: &'o [Op]) -> &'o [Op] {
        let replaces_results = |op: &Op| match op.descr {
            Descr::Function(function) => self.raw.descrs[function].fold.is_none(),
            _ => op.opcode == Opcode::CallUnit,
        };
        let before = &ops[..ops.iter().position(replaces_results).unwrap_or(ops.len())];
        let last = before.iter().rposition(|op| is_read(op) || self.leads_to_read(op));
        &ops[..last.map_or(0, |last| last + 1)]
    }

    fn leads_to_read(&self, op: &Op) -> bool {
        op.edge().is_some_and(|edge| self.on_entry[edge.target.index()])
    }

    /// Forces the strings that would otherwise be in the way of reading the results of `call`.
    pub fn force_strings(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        bindings: &Bindings,
        call: &Op,
        rest: &[Op],
    ) {
        if self.uses.is_none() || !facts.has(Pass::Strings) {
            return;
        }
        let window = self.window(rest);
        if window.is_empty() {
            return;
        }
        // A store that waits past the call could force a string too.
        flush_all_stores(facts, out);
        let defined: FxHashSet<Var> =
            window.iter().chain([call]).filter_map(|op| op.result).collect();
        let values = |vars: &[Var]| {
            vars.iter().filter(|var| !defined.contains(var)).map(|&var| bindings.get(var)).collect()
        };
        let mut needed: Vec<Var> =
            window.iter().flat_map(|op| &op.args).filter_map(|arg| arg.as_var()).collect();
        if window.iter().any(|op| self.leads_to_read(op)) {
            // A join or a loop may force anything that is live.
            needed = lookahead::live_across(self.raw, self.flow, call, rest);
        } else {
            let (mut saved, size) = self.saved_in(window);
            saved.extend(&needed);
            if size + reachable(facts, values(&saved)).1 > SMALL_SNAPSHOT {
                needed = saved;
            }
        }
        out.set_escape(Escape::Results);
        for string in reachable(facts, values(&needed)).0 {
            force_if_virtual(facts, out, string);
        }
        out.set_escape(Escape::Passed);
    }

    /// The variables in the window's snapshots, and a bound on the size of any of those, without
    /// the virtuals that exist before the window.
    fn saved_in(&mut self, window: &[Op]) -> (Vec<Var>, usize) {
        let uses = self.uses.as_mut().expect("the graph has strings");
        uses.forget();
        let (mut saved, mut size) = (Vec::new(), self.raw.virtuals.len());
        for op in window {
            if let Exit::Resume(snapshot) = op.exit {
                uses.visit(self.raw, snapshot, |var| saved.push(var));
                // A pending store forces its object, whatever the size.
                size += self.raw[snapshot].pending.len() * SMALL_SNAPSHOT;
            } else if matches!(op.opcode.class(), OpClass::Allocate | OpClass::Store) {
                size += MAX_GROWTH;
            }
        }
        size += saved.len() + 1;
        (saved, size)
    }
}

fn is_read(op: &Op) -> bool {
    matches!(op.opcode, Opcode::CallResult | Opcode::FinishCall)
}

/// The virtual strings that `roots` reach, and the number of all such virtuals and of their slots.
fn reachable(facts: &Facts, mut roots: Vec<Val>) -> (Vec<Val>, usize) {
    let (mut strings, mut size, mut seen) = (Vec::new(), 0, FxHashSet::default());
    while let Some(value) = roots.pop() {
        if let Some(object) = facts.virtual_in(value).filter(|&object| seen.insert(object))
            && let Some(contents) = facts.contents_of(object)
        {
            strings.extend(contents.is_string().then_some(object));
            size += 1 + contents.slots.len();
            roots.extend(contents.slots.iter().map(|slot| slot.1));
        }
    }
    (strings, size)
}
