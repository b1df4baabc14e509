//! `binding`: finds what is *green*, the same throughout a loop, and computes it once.
//!
//! A value's binding time is the block from which on it could be known. Arithmetic and a computable
//! call are bound as soon as their arguments are, and all else is *red*: bound where it stands.
//! Green operations that feed each other form a set, by union-find, which leaves its loops if one
//! of its members is costly. Cheap sets stay, since a register costs more than they do.
//!
//! Invariant: only what is total is computed early, so it may run where the raw graph would not.

use moonwake_ir::{Descr, Merge, Op, Opcode, Operand, UnionFind};
use rustc_hash::FxHashMap;

use crate::Pass;
use crate::analysis::{is_computable, is_number};
use crate::passes::motion::{Motion, Output};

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
        args.filter_map(|arg| output.needed.leader(arg).as_var())
    };
    for (at, op) in output.ops_from(output.first_header) {
        let Some(result) = op.result.filter(|&result| output.needed.has_var(result)) else {
            continue;
        };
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
            *arg = output.needed.leader(*arg);
            if let Operand::Var(var) = *arg
                && let Some((_, unbox)) = payloads.get(&var).filter(|p| p.0.block >= out_of.header)
            {
                let key = (out_of, output.needed.leader(unbox.args[0]), unbox.descr);
                let copy = || motion.unbox_before(output, unbox, out_of);
                *arg = (*copies.entry(key).or_insert_with(copy)).into();
            }
        }
        motion.note(&op, Pass::Binding, "the same in every iteration");
        motion.hoist(at, op, out_of, Vec::new());
    }
}
