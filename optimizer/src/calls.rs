//! Calls: what they let escape, what they make the path forget, and when they can be left out.
//!
//! Invariant: an emitted call sees the heap as the raw graph would have left it, and no call comes
//! between another one and the reading of its results.

use moonwake_ir::{Areas, Const, Descr, Effects, Exit, Graph, Kind, Op, Opcode, Operand};
use smallvec::SmallVec;

use crate::engine::{Optimizer, Stop};
use crate::formula::is_computable;
use crate::state::Entry;
use crate::values::{Def, Val};
use crate::{Escape, Pass};

/// Whether a call matters only for its result.
pub fn is_removable(effects: Effects) -> bool {
    effects.writes == Areas::NONE && !effects.external && !effects.raises
}

/// By variable: whether it may be the count of a call whose results are read later.
pub fn find_result_counts(graph: &Graph) -> Vec<bool> {
    let mut counts = vec![false; graph.kinds.len()];
    for op in graph.ops().filter(|op| op.opcode == Opcode::CallResult) {
        if let Operand::Var(count) = op.args[0] {
            counts[count.index()] = true;
        }
    }
    if graph.blocks.iter().flat_map(|block| &block.params).any(|param| counts[param.index()]) {
        return graph.kinds.iter().map(|&kind| kind == Kind::Int).collect();
    }
    counts
}

impl Optimizer<'_> {
    pub fn run_call(&mut self, op: &Op, kind: Kind, rest: &[Op]) -> Result<Val, Stop> {
        let args: SmallVec<[Val; 8]> = op.args.iter().map(|&arg| self.value(arg)).collect();
        let (function, effects) = match (op.opcode, op.descr) {
            (Opcode::CallResult, _) => return self.run_call_result(op, args[0], kind),
            (_, Descr::Function(function)) => (Some(function), self.raw.descrs[function].effects),
            _ => (None, Effects::ANY),
        };
        self.escape = Escape::Passed;
        if function.is_none()
            && let Some(count) = self.call_worker(op, &args[1..], rest)?
        {
            return Ok(count);
        }
        let has_one_result = op.result.is_some_and(|result| !self.result_counts[result.index()]);
        let Some(function) = function.filter(|_| has_one_result && is_removable(effects)) else {
            return Ok(self.emit_call(op, &args, effects, kind, None));
        };
        let is_pure = effects.reads == Areas::NONE;
        if is_pure && let Some(result) = self.fold_call(function, &args, kind) {
            return Ok(result);
        }
        if let Some(result) = self.string_call(function, &args, kind) {
            return Ok(result);
        }
        let call = self.name_call(op.descr, &args, kind);
        let earlier =
            if is_pure { self.reuse(call) } else { self.cached(op.descr, call, Val::NONE) };
        if let Some(result) = earlier {
            self.credit(Pass::Cse, "called before");
            return Ok(result);
        }
        if is_computable(&self.raw.descrs, function) {
            if let Some(result) = self.look_up(call) {
                return Ok(result);
            }
            self.colour_call(call);
        }
        let result = self.emit_call(op, &args, effects, kind, is_pure.then_some(call));
        if !is_pure {
            self.remember(op.descr, call, Val::NONE, result, false);
        }
        Ok(result)
    }

    fn emit_call(
        &mut self,
        op: &Op,
        args: &[Val],
        effects: Effects,
        kind: Kind,
        name: Option<Val>,
    ) -> Val {
        self.flush_stores(|_, _| true);
        self.escape = Escape::Passed;
        let args: SmallVec<[Operand; 8]> = args.iter().map(|&arg| self.operand(arg)).collect();
        // The result may be one of the objects just forced, so it must be younger than they are.
        let result = name.unwrap_or_else(|| self.values.fresh(Def::Opaque, kind));
        let location = op.result.map(|_| self.out.add_var(kind));
        self.emit(op.opcode, op.descr, &args, location, Exit::None);
        self.set_entry(result, Entry { location, fact: self.entry(result).fact });
        self.after_call(effects);
        result
    }

    pub fn after_call(&mut self, effects: Effects) {
        self.forget_areas(effects.writes);
        self.state.may_have_raised |= effects.raises;
        self.state.results_lost = false;
        self.recursion.returned = None;
    }

    fn run_call_result(&mut self, op: &Op, count: Val, kind: Kind) -> Result<Val, Stop> {
        if let Some((_, results)) = self.recursion.returned.as_ref().filter(|call| call.0 == count)
        {
            let result = op.args[1].as_int().and_then(|index| results.get(index as usize).copied());
            let result = result.unwrap_or_else(|| self.values.constant(Const::zero(kind)));
            self.credit(Pass::Signatures, "given by the worker");
            return Some(result).filter(|&r| self.values.kind(r) == kind).ok_or(Stop::LostResults);
        }
        let args = [self.result_count(count)?, op.args[1]];
        let result = self.values.fresh(Def::Opaque, kind);
        let location = Some(self.emit_var(op.opcode, op.descr, &args, kind));
        self.set_entry(result, Entry { location, ..Entry::default() });
        Ok(result)
    }

    /// The operand by which an operation names the latest call, even if its count is known.
    pub fn result_count(&mut self, count: Val) -> Result<Operand, Stop> {
        if self.state.results_lost && (self.has(Pass::Strings) || self.recursion.packs_results()) {
            return Err(Stop::LostResults);
        }
        Ok(self.entry(count).location.map_or_else(|| self.operand(count), Operand::Var))
    }
}
