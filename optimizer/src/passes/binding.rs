//! `binding`: finds what is *green*, the same throughout a loop or a recursion, and computes it once.
//!
//! A value's binding time is the block from which on it could be known. Arithmetic and a computable
//! call are bound as soon as their arguments are, and all else is *red*: bound where it stands.
//! Green operations that feed each other form a set, by union-find, which leaves its loops if one
//! of its members is costly. Cheap sets stay, since a register costs more than they do.
//!
//! In a recursion, an input is green if every call passes it on. The worker then takes the results
//! of calls on green inputs as further inputs.
//!
//! Invariant: only what is total is computed early, so it may run where the raw graph would not.

use moonwake_ir::{Descr, Kind, Merge, Op, Opcode, Operand, UnionFind};
use rustc_hash::FxHashMap;

use crate::Pass;
use crate::engine::Optimizer;
use crate::formula::{Formula, is_computable, is_number};
use crate::motion::{Motion, Output};
use crate::values::Val;

/// The most results of green calls that a worker takes.
const MAX_GREEN_CALLS: usize = 4;

#[derive(Default)]
struct GreenSet {
    is_costly: bool,
}

impl Merge for GreenSet {
    fn merge(&mut self, other: GreenSet) {
        self.is_costly |= other.is_costly;
    }
}

fn is_costly(output: &Output, op: &Op) -> bool {
    use Opcode::*;
    match op.descr {
        Descr::Function(function) => {
            is_computable(output.descrs, function)
                && op.args.iter().all(|&arg| is_number(output.graph.kind(arg)))
                && op.result.is_some_and(|result| is_number(output.graph[result]))
        }
        _ => matches!(op.opcode, FloatTrueDiv | FloatSqrt | IntFloorDiv | IntFloorMod | UintDiv),
    }
}

/// Comparisons are left out, because they cost nothing at the guards that test them.
fn is_cheap(op: &Op) -> bool {
    use Opcode::*;
    matches!(op.opcode, IntAdd | IntSub | IntMul | IntNeg | IntMin | IntMax | UintMulHigh)
        || matches!(op.opcode, IntAnd | IntOr | IntXor | IntLshift | IntRshift | UintRshift)
        || matches!(op.opcode, FloatAdd | FloatSub | FloatMul | FloatNeg | FloatAbs | FloatFloor)
        || matches!(op.opcode, IntInvert | FloatCeil | CastIntToFloat | CastFloatToInt)
}

pub fn hoist_green(output: &Output, motion: &mut Motion) {
    let graph = output.graph;
    if !output.ops_from(output.first_header).any(|(_, op)| is_costly(output, op)) {
        return;
    }
    // By variable. Whatever comes before the first loop is as good as an input.
    let mut times = vec![0; graph.kinds.len()];
    for (block, content) in (0..).zip(&graph.blocks).skip(output.first_header as usize) {
        content.params.iter().for_each(|param| times[param.index()] = block);
    }
    let (mut sets, mut members) = (UnionFind::<GreenSet>::default(), FxHashMap::default());
    let (mut green, mut payloads) = (Vec::new(), FxHashMap::default());
    let variables = |op: &Op| {
        let args = op.args.clone().into_iter();
        args.filter_map(|arg| output.families.leader(arg).as_var())
    };
    for (at, op) in output.ops_from(output.first_header) {
        let Some(result) = op.result.filter(|&result| output.stays(result)) else { continue };
        let is_payload = op.opcode == Opcode::Unbox && is_number(graph[result]);
        let is_costly = is_costly(output, op);
        times[result.index()] = at.block;
        if !(is_payload || is_costly || is_cheap(op)) {
            continue;
        }
        let time = variables(op).map(|var| times[var.index()]).max().unwrap_or(0);
        if is_payload {
            times[result.index()] = time;
            payloads.insert(result, (at, op));
        } else if time < at.block
            && let Some(out_of) = output.loops_around(at).find(|around| around.header > time)
        {
            times[result.index()] = out_of.entry;
            let member = sets.add(GreenSet { is_costly });
            for &argument in variables(op).filter_map(|var| members.get(&var)) {
                sets.union(argument, member);
            }
            members.insert(result, member);
            green.push((member, at, out_of));
        }
    }
    let mut copies = FxHashMap::default();
    for (_, at, out_of) in green.into_iter().filter(|green| sets.info(green.0).is_costly) {
        let mut op = output.op(at).clone();
        for arg in &mut op.args {
            *arg = output.families.leader(*arg);
            if let Operand::Var(var) = *arg
                && let Some((_, unbox)) = payloads.get(&var).filter(|p| p.0.block >= out_of.header)
            {
                let key = (out_of, output.families.leader(unbox.args[0]), unbox.descr);
                let copy = || motion.unbox_before(output, unbox, out_of);
                *arg = (*copies.entry(key).or_insert_with(copy)).into();
            }
        }
        motion.moved.push((op.clone(), Pass::Binding, "the same in every iteration"));
        motion.hoist(at, op, out_of, Vec::new());
    }
}

/// What a survey of a recursive function finds out about binding times.
#[derive(Clone, Default)]
pub struct Colours {
    inputs: Vec<Val>,
    /// By input: whether one of the function's calls of itself passes something else.
    is_red: Vec<bool>,
    /// The calls that depend on nothing but inputs, which are their leaves.
    calls: Vec<Formula>,
}

impl Colours {
    pub fn new(inputs: &[Val]) -> Colours {
        Colours { inputs: inputs.into(), is_red: vec![false; inputs.len()], calls: Vec::new() }
    }

    /// The calls on green inputs. `is_passed` tells if the worker has an input as such a number.
    pub fn green_calls(mut self, is_passed: impl Fn(usize, Kind) -> bool) -> Vec<Formula> {
        let is_green = |input: usize, kind| !self.is_red[input] && is_passed(input, kind);
        self.calls.retain(|call| call.all_leaves(&is_green));
        self.calls.truncate(MAX_GREEN_CALLS);
        self.calls
    }
}

impl Optimizer<'_> {
    /// Notes a pure call that a survey comes to.
    pub fn colour_call(&mut self, call: Val) {
        let Colours { inputs, calls, .. } = &self.recursion.colours;
        if inputs.is_empty() || calls.len() >= 4 * MAX_GREEN_CALLS {
            return;
        }
        let formula = self.formula(call, |value| {
            let whole = self.values.args_of(Opcode::Unbox, value).map_or(value, |args| args[0]);
            inputs.iter().position(|&input| input == whole)
        });
        let is_new = |call: &Formula| matches!(call, Formula::Call(..)) && !calls.contains(call);
        let formula = formula.filter(is_new);
        self.recursion.colours.calls.extend(formula);
    }

    /// Notes what a call of the function itself passes.
    pub fn colour_inputs(&mut self, passed: &[Val]) {
        for (input, &passed) in passed.iter().enumerate().take(self.recursion.colours.inputs.len())
        {
            let is_green = self.is_same(self.recursion.colours.inputs[input], passed);
            self.recursion.colours.is_red[input] |= !is_green;
        }
    }

    /// The results of green calls on these inputs. The worker's come from `provide`.
    pub fn green_results(
        &mut self,
        calls: &[Formula],
        inputs: &[Val],
        provide: Option<fn(&mut Self, Val)>,
    ) -> Vec<Val> {
        let number = |&input: &Val| self.parts(input).map_or(input, |(_, payload)| payload);
        let leaves: Vec<_> = inputs.iter().take_while(|_| !calls.is_empty()).map(number).collect();
        calls.iter().map(|call| self.compute_formula(call, &leaves, provide)).collect()
    }
}
