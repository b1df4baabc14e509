//! Runs one raw block on the current path, and hands each operation to the rules.
//!
//! Invariant: the path has emitted everything that the raw operations so far would have done,
//! except for the allocations and stores that its state still describes. No call comes between
//! another one and the reading of its results.

use moonwake_ir::{
    BlockId, Const, Descr, Edge, Effects, Exit, Graph, Kind, Op, OpClass, Opcode, Operand,
};

use crate::analysis::{Flow, Invariants, OpId, is_removable};
use crate::control::bindings::Bindings;
use crate::control::path::Path;
use crate::control::recursion::Recursion;
use crate::control::results::ResultReads;
use crate::control::signature::shared_virtuals;
use crate::control::snapshots::Snapshots;
use crate::control::thread::Fate;
use crate::control::{Stop, lookahead, recursion, thread};
use crate::emitter::Emitter;
use crate::facts::learn::refine;
use crate::facts::names::name_expr;
use crate::facts::{Access, Condition, Expr, Fact, Facts, Val, conditions, prove, tags};
use crate::rules::force::{flush_all_stores, operand, operands};
use crate::rules::operations::{Call, Guard};
use crate::rules::{boxes, calls, fold, guards, memo, ranges};
use crate::{Error, Escape, OpRef, Pass, rules};

pub struct Interpreter<'a> {
    raw: &'a Graph,
    flow: &'a Flow,
    bindings: Bindings,
    snapshots: Snapshots<'a>,
    recursion: Recursion,
    /// By raw variable: whether `call_result_` may name it.
    result_counts: Vec<bool>,
    result_reads: ResultReads<'a>,
    /// The paths that have left the current block, with their targets.
    departures: Vec<(BlockId, Path)>,
    is_first_block: bool,
}

impl<'a> Interpreter<'a> {
    pub fn new(raw: &'a Graph, flow: &'a Flow, recursion: Recursion) -> Interpreter<'a> {
        Interpreter {
            raw,
            flow,
            bindings: Bindings::new(raw),
            snapshots: Snapshots::new(raw),
            recursion,
            result_counts: lookahead::find_result_counts(raw),
            result_reads: ResultReads::new(raw, flow),
            departures: Vec::new(),
            is_first_block: true,
        }
    }

    /// Gives the output its inputs, and the path that reaches the raw entry block.
    pub fn start(&mut self, facts: &mut Facts, out: &mut Emitter) -> Path {
        let inputs = self.recursion.declare_inputs(facts, out, self.raw);
        Path::suspend(facts, out, inputs)
    }

    /// Whether this run makes the worker, which has premises where the others hoist.
    pub fn is_worker(&self) -> bool {
        self.recursion.is_worker()
    }

    pub fn finish(self) -> Recursion {
        self.recursion
    }

    /// Runs a block, and gives the paths that leave it for other ones.
    pub fn run_block(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        block: BlockId,
        path: Path,
    ) -> Result<impl Iterator<Item = (BlockId, Path)> + use<'_>, Stop> {
        self.bindings.enter(self.raw, self.flow, block, &path.resume(facts, out));
        out.reserve(self.raw[block].ops.len() / 2 + 1);
        self.run_from(facts, out, block, 0)?;
        self.is_first_block = false;
        Ok(self.departures.drain(..))
    }

    /// A guard that the current path is sure to fail early in a block, or early in the loop that this
    /// block goes back to. It is the block's jump if the path is sure to pass the branches before that.
    pub fn failing_guard(
        &mut self,
        facts: &mut Facts,
        block: BlockId,
        args: &[Val],
    ) -> Option<OpRef> {
        self.bindings.enter(self.raw, self.flow, block, args);
        let edge = match thread::foresee(facts, &mut self.bindings, &self.raw[block].ops)? {
            Fate::Fails(index) => return Some(OpRef { block, index }),
            Fate::Follows(_, true) => {
                return Some(OpRef { block, index: self.raw[block].ops.len() - 1 });
            }
            Fate::Follows(edge, false) => edge,
        };
        let block = edge.target;
        self.flow.loops[block.index()].as_ref()?;
        let args: Vec<Val> = edge.args.iter().map(|&arg| self.bindings.value(facts, arg)).collect();
        self.bindings.enter(self.raw, self.flow, block, &args);
        match thread::foresee(facts, &mut self.bindings, &self.raw[block].ops)? {
            Fate::Fails(index) => Some(OpRef { block, index }),
            Fate::Follows(..) => None,
        }
    }

    /// Runs a loop's invariant operations on the current path, which has `args` for its head.
    pub fn hoist(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        (head, args): (BlockId, &[Val]),
        invariants: &Invariants,
    ) -> Result<(), Stop> {
        self.bindings.enter(self.raw, self.flow, head, args);
        self.snapshots.forget();
        for (id, op) in &invariants.ops {
            // The guess was wrong for this path, so the rest may not be safe.
            let [a, b, _] = self.bindings.first_args(facts, op);
            let is_mistaken = match (op.opcode, op.descr) {
                (Opcode::Unbox, Descr::Tag(tag)) => tags::known_tag(facts, a) != Some(tag),
                _ if op.exit == Exit::None => false,
                _ => {
                    let condition = guards::condition_of(facts, op, a, b);
                    conditions::decide(facts, condition) == Some(false)
                }
            };
            if is_mistaken {
                break;
            }
            out.begin_op(*id);
            out.note_rule(Pass::Hoist, "done ahead of the loop");
            self.run_op(facts, out, op, &[])?;
            out.end_op();
        }
        Ok(())
    }

    /// Runs the current path from the operation at `index` to its end in that block.
    fn run_from(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        block: BlockId,
        mut index: usize,
    ) -> Result<(), Stop> {
        let ops = &self.raw[block].ops;
        self.snapshots.forget();
        self.recursion.forget_results();
        loop {
            let (op, rest) = (&ops[index], &ops[index + 1..]);
            out.begin_op(self.flow.op_id(block, index));
            let checked = op.opcode.class() == OpClass::Overflow
                && matches!(rest[0].opcode, Opcode::GuardNoOverflow | Opcode::GuardOverflow);
            let goes_on = match checked {
                true => self.run_checked(facts, out, op, &rest[0])?,
                false => self.run_op(facts, out, op, rest)?,
            };
            out.end_op();
            if !goes_on {
                return Ok(());
            }
            index += 1 + usize::from(checked);
        }
    }

    /// Tells whether the path goes on to the next operation.
    fn run_op(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        op: &Op,
        rest: &[Op],
    ) -> Result<bool, Stop> {
        let [a, b, c] = self.bindings.first_args(facts, op);
        let kind = op.result.map_or(Kind::Int, |result| self.raw[result]);
        let access = |index| Access { descr: op.descr, object: a, index };
        let result = match (op.opcode, op.descr) {
            (Opcode::Box, Descr::Tag(tag)) => boxes::box_payload(facts, out, tag, a),
            (Opcode::Unbox, Descr::Tag(tag)) => boxes::unbox(facts, out, tag, kind, a),
            (Opcode::TagOf, _) => boxes::tag_of(facts, out, a),
            (Opcode::Lookup, _) => memo::lookup(facts, out, a, &op.args[1..], kind),
            (Opcode::IntSelect, _) => {
                let args = operands(facts, out, &[a, b, c]);
                facts.opaque(out.emit_var(op.opcode, op.descr, &args, kind), kind)
            }
            (Opcode::GuardFutureCondition, _) => {
                out.note_rule(Pass::Guards, "cannot fail");
                Val::NONE
            }
            (Opcode::GuardNoInterrupt, _) if facts.flags().has_polled => {
                out.note_rule(Pass::Strips, "has just polled");
                Val::NONE
            }
            (Opcode::GetField | Opcode::GetItem, _) => rules::load(facts, out, access(b)),
            (Opcode::ArrayLen, _) => rules::array_length(facts, out, op.descr, a),
            (Opcode::InstanceOf, Descr::Type(ty)) => fold::instance_of(facts, out, a, ty),
            (Opcode::SetField, _) => self.run_store(facts, out, access(Val::NONE), b, rest),
            (Opcode::SetItem, _) => self.run_store(facts, out, access(b), c, rest),
            (Opcode::CopyItems, _) => {
                let args = [0, 1, 2, 3, 4].map(|at| self.bindings.value(facts, op.args[at]));
                rules::copy_array(facts, out, op.descr, args);
                Val::NONE
            }
            (Opcode::New | Opcode::NewWithVtable | Opcode::NewArray, Descr::Type(ty)) => {
                rules::allocate(facts, out, ty, a)
            }
            (Opcode::Call | Opcode::CallUnit, _) => self.run_call(facts, out, op, rest)?,
            (Opcode::CallResult, _) => self.run_call_result(facts, out, op, a, kind)?,
            (opcode, _) => match opcode.class() {
                OpClass::Guard => return self.run_guard(facts, out, op, [a, b]),
                OpClass::Terminator => return self.run_terminator(facts, out, op).map(|()| false),
                _ => rules::compute(facts, out, wrapping(opcode), a, b),
            },
        };
        self.bindings.define(op, result);
        Ok(true)
    }

    fn run_store(
        &self,
        facts: &mut Facts,
        out: &mut Emitter,
        access: Access,
        value: Val,
        rest: &[Op],
    ) -> Val {
        rules::store(facts, out, access, value, &|facts| {
            lookahead::may_be_overwritten(self.raw, self.flow, &self.bindings, facts, access, rest)
        });
        Val::NONE
    }

    /// Tells whether the path goes on past the guard.
    fn run_guard(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        op: &Op,
        args: [Val; 2],
    ) -> Result<bool, Stop> {
        let condition = guards::condition_of(facts, op, args[0], args[1]);
        match conditions::decide(facts, condition) {
            Some(true) if facts.has(Pass::Guards) => {
                out.note_rule(Pass::Guards, "cannot fail");
                return Ok(true);
            }
            Some(false) => return self.fail(facts, out, op).map(|()| false),
            _ => {}
        }
        let (opcode, descr, args) = guards::restate(op, args, condition);
        let snapshot = if let Exit::Resume(id) = op.exit { Some(&self.raw[id]) } else { None };
        let exit = snapshot.and_then(|snapshot| snapshot.exit);
        let guard = Guard { opcode, descr, args: operands(facts, out, &args), exit };
        if snapshot.is_none() || !rules::avoid_guard(facts, out, &guard) {
            let exit = self.guard_exit(facts, out, op, condition);
            out.emit(opcode, descr, &guard.args, None, exit);
            facts.flags_mut().has_polled |=
                opcode == Opcode::GuardNoInterrupt && facts.has(Pass::Strips);
        }
        conditions::assume(facts, condition, true);
        Ok(true)
    }

    /// Runs an operation that tells of an overflow, together with the guard that follows it.
    fn run_checked(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        op: &Op,
        guard: &Op,
    ) -> Result<bool, Stop> {
        let [a, b, _] = self.bindings.first_args(facts, op).map(|arg| facts.resolve(arg));
        let expr = prove::ordered(facts, Expr::new(wrapping(op.opcode), a, b));
        let expected = guard.opcode == Opcode::GuardOverflow;
        let (op_id, guard_id) = (out.source(), OpId(out.source().0 + 1));
        if let Some(overflows) = prove::overflows(facts, expr).filter(|_| facts.has(Pass::Guards)) {
            self.bindings.define(op, rules::compute(facts, out, expr.opcode, a, b));
            out.note_rule(Pass::Ranges, "known overflow");
            out.end_op();
            out.set_source(guard_id);
            return match overflows == expected {
                true => Ok(true),
                false => self.fail(facts, out, guard).map(|()| false),
            };
        }
        let args = operands(facts, out, &expr.args);
        let (result, var) = (name_expr(facts, expr, Kind::Int), out.new_var(Kind::Int));
        facts.set_location(result, var);
        if let Err(fact) = ranges::predict(facts, out, expr) {
            refine(facts, result, fact);
        }
        self.bindings.define(op, result);
        // Making the exit may emit allocations, which must not come between the two.
        let condition = Condition::Overflow(expr, result, expected);
        out.set_source(guard_id);
        let exit = self.guard_exit(facts, out, guard, condition);
        out.set_source(op_id);
        out.emit(op.opcode, Descr::None, &args, Some(var), Exit::None);
        out.set_source(guard_id);
        out.emit(guard.opcode, Descr::None, &[], None, exit);
        conditions::assume(facts, condition, true);
        Ok(true)
    }

    /// Ends the current path at a guard that is sure to fail.
    fn fail(&mut self, facts: &mut Facts, out: &mut Emitter, guard: &Op) -> Result<(), Stop> {
        let is_linear = self.raw.blocks.len() == 1 && guard.edge().is_none();
        if is_linear && self.is_first_block && !self.recursion.has_signatures() {
            return Err(Stop::Error(Error::Invalid(self.flow.op_ref(out.source()))));
        }
        out.note_rule(Pass::Guards, "always fails");
        self.take_exit(facts, out, &guard.exit);
        Ok(())
    }

    /// The exit of a guard that stays. A bridge starts a path that knows the condition to be false.
    fn guard_exit(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        guard: &Op,
        condition: Condition,
    ) -> Exit {
        match &guard.exit {
            Exit::Resume(raw) => {
                Exit::Resume(self.snapshots.restate(facts, out, &self.bindings, *raw))
            }
            Exit::Edge(edge) => {
                let (mut passing, trunk, bridge) = (facts.fork(), out.cursor(), out.new_block());
                out.switch_to_block(bridge);
                conditions::assume(facts, condition, false);
                self.follow(facts, out, edge);
                facts.swap_state(&mut passing);
                out.move_to(trunk);
                Exit::Edge(Box::new(Edge { target: bridge, args: Vec::new() }))
            }
            Exit::None => Exit::None,
        }
    }

    fn run_terminator(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        op: &Op,
    ) -> Result<(), Stop> {
        if op.exit != Exit::None {
            self.take_exit(facts, out, &op.exit);
            return Ok(());
        }
        flush_all_stores(facts, out);
        out.set_escape(Escape::Returned);
        let (mut opcode, mut values) = (op.opcode, self.bindings.args(facts, op));
        if opcode == Opcode::FinishCall
            && let Some(results) = self.recursion.results_of(values[0])
        {
            (opcode, values) = (Opcode::Finish, results.into());
        }
        let args = match (self.recursion.pack_results(facts, out, opcode, &values)?, opcode) {
            (Some(leaves), _) => leaves,
            (None, Opcode::FinishCall) => vec![self.result_count(facts, out, values[0])?],
            _ => values.iter().map(|&value| operand(facts, out, value)).collect(),
        };
        out.emit(opcode, op.descr, &args, None, Exit::None);
        Ok(())
    }

    /// Ends the current path by an exit that is sure to be taken.
    fn take_exit(&mut self, facts: &mut Facts, out: &mut Emitter, exit: &Exit) {
        match exit {
            Exit::Edge(edge) => self.follow(facts, out, edge),
            Exit::Resume(raw) => {
                let exit = Exit::Resume(self.snapshots.restate(facts, out, &self.bindings, *raw));
                out.emit(Opcode::Leave, Descr::None, &[], None, exit);
            }
            Exit::None => {}
        }
    }

    /// Sends the current path to the target of a raw edge.
    fn follow(&mut self, facts: &mut Facts, out: &Emitter, edge: &Edge) {
        let live = &self.flow.live_in[edge.target.index()];
        let mut args = Vec::with_capacity(edge.args.len() + live.len());
        args.extend(edge.args.iter().map(|&arg| self.bindings.value(facts, arg)));
        args.extend(live.iter().map(|&var| self.bindings.get(var)));
        self.departures.push((edge.target, Path::suspend(facts, out, args)));
    }

    fn run_call(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        op: &Op,
        rest: &[Op],
    ) -> Result<Val, Stop> {
        let (args, kind) =
            (self.bindings.args(facts, op), op.result.map(|result| self.raw[result]));
        out.set_escape(Escape::Passed);
        if let (Descr::Function(function), Some(result)) = (op.descr, op.result)
            && !self.result_counts[result.index()]
            && is_removable(self.raw.descrs[function].effects)
        {
            let mut args = args;
            rules::strings::pass_in_pieces(facts, function, &mut args);
            let call = Call::new(facts, function, args, self.raw[result]);
            return Ok(rules::avoid_call(facts, out, &call).unwrap_or_else(|| {
                self.recursion.note_call(facts, &call);
                self.recursion.forget_results();
                calls::keep_removable(facts, out, &call)
            }));
        }
        self.result_reads.force_strings(facts, out, &self.bindings, op, rest);
        if op.opcode == Opcode::CallUnit
            && self.recursion.is_self_call(out.source())
            && let Some(count) = self.run_self_call(facts, out, op, &args, rest)?
        {
            return Ok(count);
        } else if let Some(count) = self.run_linked_call(facts, out, op, &args, rest)? {
            return Ok(count);
        }
        self.recursion.forget_results();
        Ok(calls::keep(facts, out, op.opcode, op.descr, &args, kind))
    }

    /// The count of a `call_unit` of the graph itself, if it became a call of the worker.
    fn run_self_call(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        op: &Op,
        args: &[Val],
        rest: &[Op],
    ) -> Result<Option<Val>, Stop> {
        let (inputs, summary) = (&args[1..], self.flow.summary_of(op));
        flush_all_stores(facts, out);
        let live = self.live_across(op, rest);
        let Some(leaves) = self.recursion.pack_inputs(facts, inputs, live, summary) else {
            let Some(summary) = summary else { return Ok(None) };
            let count = self.recursion.call_in_survey(facts, out, args, summary);
            return count.map(Some).ok_or(Stop::CallDoesNotFit);
        };
        if let Some(count) = self.recursion.packed_result_count()
            && !lookahead::hides_count(self.raw, self.flow, op, rest, count)
        {
            return Err(Stop::ResultsDoNotFit);
        }
        if self.recursion.is_entry() {
            self.run_refused(facts, out, op, inputs)?;
        }
        Ok(Some(self.recursion.call_worker(facts, out, inputs, &leaves, summary)))
    }

    /// The count of a `call_unit` of a known callee, if it became a call of that one's copy.
    fn run_linked_call(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        op: &Op,
        args: &[Val],
        rest: &[Op],
    ) -> Result<Option<Val>, Stop> {
        let source = out.source();
        let hides_count =
            |forms: &[_]| lookahead::hides_count(self.raw, self.flow, op, rest, forms.len());
        if !self
            .recursion
            .link_of(source)
            .is_some_and(|link| link.results().is_none_or(hides_count))
        {
            return Ok(None);
        }
        flush_all_stores(facts, out);
        let live = self.live_across(op, rest);
        let Some(leaves) = self.recursion.link_of(source).and_then(|link| {
            let inputs = &args[1..][..link.input_count()];
            link.pack(facts, inputs, &shared_virtuals(facts, inputs, live))
        }) else {
            return Ok(None);
        };
        if !self.recursion.is_worker() {
            self.run_refused(facts, out, op, &args[1..])?;
        }
        Ok(Some(self.recursion.call_link(facts, out, source, &leaves)))
    }

    fn live_across(&self, call: &Op, rest: &[Op]) -> Vec<Val> {
        let live = lookahead::live_across(self.raw, self.flow, call, rest);
        live.into_iter().map(|var| self.bindings.get(var)).collect()
    }

    /// Runs the rest of the block for a call that finds no room on the stack. Only a worker has
    /// made sure of room for all its calls.
    fn run_refused(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        call: &Op,
        inputs: &[Val],
    ) -> Result<(), Stop> {
        recursion::without_room(facts, out, inputs, |facts, out, var| {
            calls::apply_effects(facts, Effects::ANY);
            let (count, refused) = (facts.opaque(var, Kind::Int), facts.int(-1));
            facts.set_fact(count, Fact::Same(refused));
            self.bindings.define(call, count);
            // With no room, all later calls are refused too, so they stay as they are.
            let recursion = self.recursion.without_calls();
            let recursion = std::mem::replace(&mut self.recursion, recursion);
            let here = self.flow.op_ref(out.source());
            let outcome = self.run_from(facts, out, here.block, here.index + 1);
            self.recursion = recursion;
            self.snapshots.forget();
            outcome
        })
    }

    fn run_call_result(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        op: &Op,
        count: Val,
        kind: Kind,
    ) -> Result<Val, Stop> {
        if let Some(results) = self.recursion.results_of(count) {
            let result = op.args[1].as_int().and_then(|index| results.get(index as usize).copied());
            let result = result.unwrap_or_else(|| facts.constant(Const::zero(kind)));
            out.note_rule(Pass::Signatures, "given by the worker");
            return Some(result)
                .filter(|&result| facts.kind(result) == kind)
                .ok_or(Stop::ResultsDoNotFit);
        }
        let args = [self.result_count(facts, out, count)?, op.args[1]];
        Ok(facts.opaque(out.emit_var(op.opcode, op.descr, &args, kind), kind))
    }

    /// The operand by which an operation names the latest call, even if its count is known.
    fn result_count(
        &self,
        facts: &mut Facts,
        out: &mut Emitter,
        count: Val,
    ) -> Result<Operand, Stop> {
        if facts.flags().results_may_be_packed && self.recursion.has_packed_results() {
            return Err(Stop::ResultsDoNotFit);
        }
        Ok(facts.entry(count).location.map_or_else(|| operand(facts, out, count), Operand::Var))
    }
}

/// The operation that wraps where `opcode` tells of an overflow.
fn wrapping(opcode: Opcode) -> Opcode {
    match opcode {
        Opcode::IntAddOvf => Opcode::IntAdd,
        Opcode::IntSubOvf => Opcode::IntSub,
        Opcode::IntMulOvf => Opcode::IntMul,
        other => other,
    }
}
