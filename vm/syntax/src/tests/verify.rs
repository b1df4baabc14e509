//! Checks a compiled function against the invariants that the VM relies on.

use crate::{Capture, Constant, Count, Function, Instr, RegSet, Src};

/// Panics unless `function` and all those inside it are well formed.
pub fn verify(function: &Function) {
    assert_eq!(function.code[0], Instr::Enter);
    assert_eq!(function.code.len(), function.lines.len());
    assert!(function.locals.is_sorted_by_key(|local| local.scope.start));
    for pc in 0..function.code.len() {
        check_operands(function, pc);
        check_open_values(function, pc);
    }
    check_flow(function);
    function.children.iter().for_each(verify);
}

macro_rules! require {
    ($function:expr, $pc:expr, $condition:expr) => {
        assert!($condition, "at {}: {}\n{}", $pc, stringify!($condition), $function.listing())
    };
}

fn is_subset(part: RegSet, whole: RegSet) -> bool {
    part.without(whole) == RegSet::default()
}

fn common(a: RegSet, b: RegSet) -> RegSet {
    a.without(a.without(b))
}

/// The registers that hold a meaningful value once `instr` has run.
fn results(instr: Instr) -> RegSet {
    match instr {
        Instr::Call { func, results: Count::Fixed(count), .. } => RegSet::span(func, count.into()),
        Instr::IterCall { base, results } => RegSet::span(base + 4, 1 + usize::from(results)),
        Instr::Concat { first, .. } => RegSet::one(first),
        _ if instr.open_results().is_some() => RegSet::default(),
        _ => instr.overwrites(),
    }
}

fn check_operands(function: &Function, pc: usize) {
    let instr = function.code[pc];
    let value = |src| !matches!(src, Src::Const(k) if k as usize >= function.constants.len());
    let string = |key: u32| matches!(function.constants[key as usize], Constant::Str(_));
    let has_upvalue = |index: u8| usize::from(index) < function.upvalues.len();
    let in_range = match instr {
        Instr::Move { src, .. } | Instr::SetCell { src, .. } | Instr::Get { key: src, .. } => {
            value(src)
        }
        Instr::Set { key: lhs, src: rhs, .. }
        | Instr::Arith { lhs, rhs, .. }
        | Instr::Compare { lhs, rhs, .. } => value(lhs) && value(rhs),
        Instr::GetUpvalue { upvalue, .. } => has_upvalue(upvalue),
        Instr::SetUpvalue { upvalue, src } => {
            value(src) && !function.upvalues[usize::from(upvalue)].constant
        }
        Instr::GetGlobal { upvalue, key, .. } => has_upvalue(upvalue) && string(key),
        Instr::SetGlobal { upvalue, key, src } => has_upvalue(upvalue) && string(key) && value(src),
        Instr::Method { key, .. } => string(key),
        Instr::NewTable { template, .. } => {
            function.templates[template as usize].keys.iter().all(|&key| string(key))
        }
        Instr::Closure { child, .. } => (function.children[child as usize].upvalues.iter())
            .all(|upvalue| !matches!(upvalue.capture, Capture::Upvalue(i) if !has_upvalue(i))),
        Instr::IterCall { base, .. } => usize::from(base) + 8 <= function.frame_size.into(),
        Instr::Loop { end, .. } => pc < end as usize && end as usize <= function.code.len(),
        Instr::Enter => pc == 0,
        _ => instr.open_results().is_none_or(|first| first < function.frame_size),
    };
    require!(function, pc, in_range);
    let frame = RegSet::span(0, function.frame_size.into());
    require!(function, pc, is_subset(function.reads(pc) | results(instr), frame));
    for next in instr.successors(pc) {
        let header = function.code[next];
        let closes_loop = matches!(header, Instr::Loop { end, .. } if pc < end as usize);
        require!(function, pc, next > pc || closes_loop);
    }
}

fn check_open_values(function: &Function, pc: usize) {
    let expects_them = matches!(
        function.code[pc],
        Instr::Call { args: Count::Open, .. }
            | Instr::TailCall { args: Count::Open, .. }
            | Instr::Return { count: Count::Open, .. }
            | Instr::SetList { count: Count::Open, .. }
            | Instr::Close { open: true, .. }
    );
    require!(function, pc, expects_them == function.open_values_at(pc).is_some());
    if let Some(target) = function.code[pc].target() {
        require!(function, pc, function.open_values_at(target as usize).is_none());
    }
}

/// What is known before an instruction, on all the paths to it.
#[derive(Clone, Copy, PartialEq)]
struct State {
    /// The registers that surely hold values.
    values: RegSet,
    /// The registers that surely hold cells.
    cells: RegSet,
    /// The registers that may be waiting for a [`Instr::Close`].
    unclosed: RegSet,
}

impl State {
    fn after(self, instr: Instr) -> State {
        let mut next = State {
            values: self.values.without(instr.overwrites()),
            cells: self.cells.without(instr.overwrites()),
            unclosed: self.unclosed,
        };
        match instr {
            Instr::NewCell { reg } => next.cells = next.cells | RegSet::one(reg),
            Instr::CheckClosable { reg } => next.unclosed = next.unclosed | RegSet::one(reg),
            Instr::Close { reg, .. } => next.unclosed = next.unclosed.without(RegSet::one(reg)),
            _ => next.values = next.values | results(instr),
        }
        next
    }

    fn meet(self, other: State) -> State {
        State {
            values: common(self.values, other.values),
            cells: common(self.cells, other.cells),
            unclosed: self.unclosed | other.unclosed,
        }
    }
}

fn states(function: &Function) -> Vec<Option<State>> {
    let none = RegSet::default();
    let mut states = vec![None; function.code.len()];
    let values = RegSet::span(0, function.params.into());
    states[0] = Some(State { values, cells: none, unclosed: none });
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (pc, &instr) in function.code.iter().enumerate() {
            let Some(after) = states[pc].map(|state| state.after(instr)) else { continue };
            for next in instr.successors(pc) {
                let merged = Some(states[next].map_or(after, |state| state.meet(after)));
                changed |= std::mem::replace(&mut states[next], merged) != merged && next <= pc;
            }
        }
    }
    states
}

fn check_flow(function: &Function) {
    let (live, in_scope) = (function.liveness(), function.registers_in_scope());
    for (pc, state) in states(function).into_iter().enumerate() {
        let (Some(state), instr) = (state, function.code[pc]) else { continue };
        require!(function, pc, is_subset(live[pc], state.values | state.cells));
        let cells = match instr {
            Instr::GetCell { cell, .. } | Instr::SetCell { cell, .. } => RegSet::one(cell),
            Instr::Closure { .. } => function.reads(pc),
            _ => RegSet::default(),
        };
        require!(function, pc, is_subset(cells, state.cells));
        require!(function, pc, is_subset(function.reads(pc).without(cells), state.values));
        for reg in state.unclosed.iter() {
            let mut closables = function.closables.iter();
            require!(
                function,
                pc,
                closables.any(|c| c.reg == reg && c.scope.contains(&(pc as u32)))
            );
        }
        match instr {
            Instr::Loop { live: count, .. } => {
                require!(function, pc, live[pc] == in_scope[pc]);
                require!(function, pc, live[pc] == RegSet::span(0, count.into()));
            }
            Instr::Call { func, .. } => {
                require!(function, pc, is_subset(in_scope[pc], RegSet::span(0, func.into())));
            }
            Instr::Return { .. } | Instr::TailCall { .. } => {
                require!(function, pc, state.unclosed == RegSet::default());
            }
            _ => {}
        }
    }
}
