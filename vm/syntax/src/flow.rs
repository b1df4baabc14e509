//! Control and data flow of bytecode: what instructions read and write, and what is live.
//!
//! Invariant: no temporary lives across an [`Instr::Loop`], so liveness takes one backward pass.

use std::ops::{BitOr, Range};

use crate::{Count, Function, Instr, Local, Pc, Reg, Src};

/// A set of registers.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct RegSet([u64; 4]);

impl RegSet {
    /// Whether `reg` is in the set.
    #[inline]
    pub fn contains(&self, reg: Reg) -> bool {
        self.0[usize::from(reg / 64)] >> (reg % 64) & 1 != 0
    }

    /// The registers, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = Reg> + use<> {
        let mut words = self.0;
        std::iter::from_fn(move || {
            let index = words.iter().position(|&word| word != 0)?;
            let bit = words[index].trailing_zeros();
            words[index] &= words[index] - 1;
            Some(index as u8 * 64 + bit as u8)
        })
    }

    pub(crate) fn one(reg: Reg) -> Self {
        let mut set = Self::default();
        set.0[usize::from(reg / 64)] = 1 << (reg % 64);
        set
    }

    /// `count` registers from `first` on.
    pub(crate) fn span(first: Reg, count: usize) -> Self {
        let below = |end: usize| {
            Self(std::array::from_fn(|word| match end.saturating_sub(word * 64) {
                bits @ 0..64 => (1 << bits) - 1,
                _ => u64::MAX,
            }))
        };
        below(usize::from(first) + count).without(below(first.into()))
    }

    pub(crate) fn without(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & !other.0[word]))
    }
}

impl BitOr for RegSet {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }
}

impl std::fmt::Debug for RegSet {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_set().entries(self.iter()).finish()
    }
}

impl Instr {
    /// Where it may jump to.
    pub fn target(mut self) -> Option<Pc> {
        self.target_mut().copied()
    }

    pub(crate) fn target_mut(&mut self) -> Option<&mut Pc> {
        match self {
            Instr::Jump { target }
            | Instr::Compare { target, .. }
            | Instr::Test { target, .. }
            | Instr::ForPrep { exit: target, .. }
            | Instr::ForLoop { header: target, .. }
            | Instr::IterNext { exit: target, .. } => Some(target),
            _ => None,
        }
    }

    pub(crate) fn falls_through(self) -> bool {
        !matches!(self, Instr::Jump { .. } | Instr::Return { .. })
    }

    /// The instructions that can run next, if this one is at `pc`.
    pub(crate) fn successors(self, pc: usize) -> impl Iterator<Item = usize> {
        let next = self.falls_through().then_some(pc + 1);
        next.into_iter().chain(self.target().map(|target| target as usize))
    }

    /// The first register of the open values that it produces.
    pub(crate) fn open_results(self) -> Option<Reg> {
        match self {
            Instr::Call { func, results: Count::Open, .. } | Instr::TailCall { func, .. } => {
                Some(func)
            }
            Instr::Vararg { dst, count: Count::Open } => Some(dst),
            _ => None,
        }
    }

    /// The registers that it sets or may spoil.
    pub(crate) fn overwrites(self) -> RegSet {
        let from = |first| RegSet::span(first, 256);
        match self {
            Instr::Move { dst, .. }
            | Instr::NewCell { reg: dst }
            | Instr::GetCell { dst, .. }
            | Instr::GetUpvalue { dst, .. }
            | Instr::GetGlobal { dst, .. }
            | Instr::Get { dst, .. }
            | Instr::NewTable { dst, .. }
            | Instr::Arith { dst, .. }
            | Instr::Unary { dst, .. }
            | Instr::Closure { dst, .. } => RegSet::one(dst),
            Instr::Method { dst, .. } => RegSet::span(dst, 2),
            Instr::LoadNil { first, count }
            | Instr::Concat { first, count }
            | Instr::Vararg { dst: first, count: Count::Fixed(count) } => {
                RegSet::span(first, count.into())
            }
            Instr::ForPrep { base, .. } | Instr::ForLoop { base, .. } => RegSet::span(base, 4),
            Instr::IterCall { base, .. } => from(base + 4),
            Instr::IterNext { base, .. } => RegSet::one(base + 2),
            Instr::Call { func: first, .. }
            | Instr::TailCall { func: first, .. }
            | Instr::Vararg { dst: first, count: Count::Open } => from(first),
            Instr::Enter
            | Instr::Loop { .. }
            | Instr::SetCell { .. }
            | Instr::SetUpvalue { .. }
            | Instr::SetGlobal { .. }
            | Instr::Set { .. }
            | Instr::SetList { .. }
            | Instr::SetPacked { .. }
            | Instr::Jump { .. }
            | Instr::Compare { .. }
            | Instr::Test { .. }
            | Instr::Return { .. }
            | Instr::CheckClosable { .. }
            | Instr::Close { .. } => RegSet::default(),
        }
    }
}

/// The instruction that has loaded `reg` by the end of `code`, as if to register 0. A local stands
/// for itself.
fn origin(code: &[Instr], reg: Reg) -> Instr {
    let mut latest = code.iter().rev().copied().find(|instr| instr.overwrites().contains(reg));
    match &mut latest {
        Some(
            Instr::GetUpvalue { dst, .. }
            | Instr::GetCell { dst, .. }
            | Instr::GetGlobal { dst, .. }
            | Instr::Get { dst, .. },
        ) => *dst = 0,
        _ => latest = None,
    }
    latest.unwrap_or(Instr::Move { dst: 0, src: Src::Reg(reg) })
}

impl Instr {
    /// The instruction with `reg` renamed to the highest register, if it is a step in loading or
    /// computing that one.
    fn as_part_of(mut self, reg: Reg) -> Option<Instr> {
        let rename = |it: &mut Reg| *it = if *it == reg { Reg::MAX } else { *it };
        let target = match &mut self {
            Instr::GetCell { dst, .. }
            | Instr::GetUpvalue { dst, .. }
            | Instr::GetGlobal { dst, .. } => dst,
            Instr::Get { dst, table: from, .. }
            | Instr::Unary { dst, src: from, .. }
            | Instr::Arith { dst, lhs: Src::Reg(from), .. } => {
                rename(from);
                dst
            }
            _ => return None,
        };
        rename(target);
        (*target == Reg::MAX).then_some(self)
    }
}

impl Function {
    /// For each instruction, the registers that are live before it: those whose value may still be
    /// read, and those of the locals and closables in scope. Each has been written on every path.
    ///
    /// Open values are left out, since only the frame's top tells where they end.
    pub fn liveness(&self) -> Vec<RegSet> {
        let mut live = self.registers_in_scope();
        for (pc, instr) in self.code.iter().enumerate().rev() {
            let after = instr.successors(pc).fold(RegSet::default(), |set, next| set | live[next]);
            live[pc] = live[pc] | self.reads(pc) | after.without(instr.overwrites());
        }
        live
    }

    /// If the instruction at `pc` stores under the variable of a loop that counts up by one: that
    /// loop's first register, and whether each iteration up to its limit is sure to do so.
    pub fn filling_loop(&self, pc: Pc) -> Option<(Reg, bool)> {
        let Instr::Set { key: Src::Reg(variable), .. } = self.code[pc as usize] else {
            return None;
        };
        let (base, body) = (0..pc).rev().take(64).find_map(|at| match self.code[at as usize] {
            Instr::ForPrep { base, step: 1, exit }
                if base.checked_add(3) == Some(variable) && exit > pc =>
            {
                Some((base, at..exit))
            }
            _ => None,
        })?;
        let may_skip = |at: Pc| match self.code[at as usize] {
            Instr::Jump { target } | Instr::Compare { target, .. } | Instr::Test { target, .. } => {
                target >= body.end || at < pc && target > pc
            }
            instr => matches!(instr, Instr::Return { .. } | Instr::TailCall { .. }),
        };
        Some((base, !body.clone().any(may_skip)))
    }

    /// Whether the instruction at `pc` stores under a computed key that it has just looked up in the
    /// same table, as counting, caching and collecting a set do. Keys that come with their values
    /// from another table do not count.
    pub fn stores_after_lookup(&self, pc: Pc) -> bool {
        const NEAR: usize = 32;
        let Instr::Set { table, key: Src::Reg(key), .. } = self.code[pc as usize] else {
            return false;
        };
        let near = &self.code[(pc as usize).saturating_sub(NEAR)..pc as usize];
        let is_lookup = |(at, instr): (usize, &Instr)| match *instr {
            Instr::Get { table: read, key: Src::Reg(by), .. } if by == key => {
                origin(&near[..at], read) == origin(near, table)
            }
            _ => false,
        };
        let yields_pair = |instr: &Instr| matches!(*instr, Instr::IterCall { base, results: 2.. } if base.checked_add(5) == Some(key));
        near.iter().enumerate().any(is_lookup) && !near.iter().any(yields_pair)
    }

    /// Whether the instruction at `pc` calls a function with two arguments, of which the second is
    /// a constructor with one field that only names a variable or a field of one.
    pub fn passes_new_table(&self, pc: Pc) -> bool {
        let (before, rest) = self.code.split_at(pc as usize);
        let (Instr::Call { func, args, .. } | Instr::TailCall { func, args }) = rest[0] else {
            return false;
        };
        let is_second = |reg: Reg| args == Count::Fixed(2) && func.checked_add(2) == Some(reg);
        let is_load = |instr: &&Instr| {
            use Instr::{Get, GetCell, GetGlobal, GetUpvalue};
            matches!(instr, GetCell { .. } | GetUpvalue { .. } | GetGlobal { .. } | Get { .. })
        };
        let [before @ .., Instr::Set { table, .. }] = before else { return false };
        match before.iter().rfind(|instr| !is_load(instr)) {
            Some(&Instr::NewTable { dst, template }) => {
                dst == *table && is_second(dst) && self.templates[template as usize].second_argument
            }
            _ => false,
        }
    }

    /// Whether the call at `pc` computes its last two arguments alike, as `s:sub(self.at, self.at)` does.
    pub fn repeats_argument(&self, pc: Pc) -> bool {
        const LONGEST: usize = 4;
        let [before @ .., call] = &self.code[..=pc as usize] else { return false };
        let (&Instr::Call { func, args: Count::Fixed(count @ 2..), .. }
        | &Instr::TailCall { func, args: Count::Fixed(count @ 2..) }) = call
        else {
            return false;
        };
        let last = func.saturating_add(count);
        let are_alike = |(first, second): (&Instr, &Instr)| {
            first.as_part_of(last - 1).is_some_and(|part| Some(part) == second.as_part_of(last))
        };
        (1..=LONGEST.min(before.len() / 2)).any(|len| {
            let (first, second) = before[before.len() - 2 * len..].split_at(len);
            first.iter().zip(second).all(are_alike)
        })
    }

    /// The indexes of the children whose closures it makes in a loop.
    pub fn children_in_loops(&self) -> impl Iterator<Item = usize> {
        let mut loops_end = 0;
        (0..).zip(&self.code).filter_map(move |(pc, instr)| match *instr {
            Instr::Loop { end, .. } => {
                loops_end = end.max(loops_end);
                None
            }
            Instr::Closure { child, .. } if pc < loops_end => Some(child as usize),
            _ => None,
        })
    }

    /// Whether the instruction at `pc` is in a loop, and no loop sets `reg`.
    pub fn repeats_with_same(&self, pc: Pc, reg: Reg) -> bool {
        let (mut loops_end, mut repeats) = (0, false);
        for (at, instr) in (0..).zip(&self.code) {
            if let Instr::Loop { end, .. } = *instr {
                loops_end = end.max(loops_end);
            } else if at < loops_end && instr.overwrites().contains(reg) {
                return false;
            }
            repeats |= at == pc && at < loops_end;
        }
        repeats
    }

    /// The loops that overlap without nesting, as those of `goto`s may. Gives the header of each, and
    /// the instructions of all that it is tangled with.
    pub fn tangles(&self) -> Vec<(Pc, Range<Pc>)> {
        // Nested groups of loops, each with its instructions and its headers.
        let (mut open, mut ended) = (Vec::<(Range<Pc>, Vec<Pc>)>::new(), Vec::new());
        for (pc, instr) in (0..).zip(&self.code) {
            let &Instr::Loop { end, .. } = instr else { continue };
            let (mut range, mut headers) = (pc..end, vec![pc]);
            while let Some(mut outer) = open.pop_if(|(outer, _)| outer.end < end) {
                if outer.0.end <= pc {
                    ended.push(outer);
                } else {
                    outer.1.append(&mut headers);
                    (range.start, headers) = (outer.0.start, outer.1);
                }
            }
            open.push((range, headers));
        }
        let tangles = ended.into_iter().chain(open).filter(|(_, headers)| headers.len() > 1);
        tangles
            .flat_map(|(range, all)| all.into_iter().map(move |at| (at, range.clone())))
            .collect()
    }

    /// Whether an instruction in the scope of a local, which no closure captures, may set it.
    pub fn assigns(&self, local: &Local) -> bool {
        let code = self.code.iter().take(local.scope.end as usize).skip(local.scope.start as usize);
        code.into_iter().any(|instr| instr.overwrites().contains(local.reg))
    }

    /// For each instruction, whether paths meet there. Every [`Instr::Loop`] counts as a join.
    pub fn joins(&self) -> Vec<bool> {
        let mut joins: Vec<_> =
            self.code.iter().map(|instr| matches!(instr, Instr::Loop { .. })).collect();
        let mut reached = vec![false; self.code.len()];
        let mut pending = vec![0];
        while let Some(pc) = pending.pop() {
            if std::mem::replace(&mut reached[pc], true) {
                joins[pc] = true;
            } else {
                pending.extend(self.code[pc].successors(pc));
            }
        }
        joins
    }

    pub(crate) fn registers_in_scope(&self) -> Vec<RegSet> {
        // The scopes of one register never overlap, so it is enough to mark where they change.
        fn toggle_at_ends(sets: &mut [RegSet], reg: Reg, scope: &Range<Pc>) {
            for pc in [scope.start, scope.end] {
                if let Some(set) = sets.get_mut(pc as usize) {
                    set.0[usize::from(reg / 64)] ^= 1 << (reg % 64);
                }
            }
        }
        let mut sets = vec![RegSet::default(); self.code.len()];
        for local in &self.locals {
            toggle_at_ends(&mut sets, local.reg, &local.scope);
        }
        for pc in 1..sets.len() {
            sets[pc] = RegSet(std::array::from_fn(|word| sets[pc - 1].0[word] ^ sets[pc].0[word]));
        }
        for closable in &self.closables {
            for pc in closable.scope.clone() {
                sets[pc as usize] = sets[pc as usize] | RegSet::one(closable.reg);
            }
        }
        sets
    }

    /// The first register of the open values that wait at `pc`.
    pub(crate) fn open_values_at(&self, pc: usize) -> Option<Reg> {
        self.code[..pc].iter().rfind(|instr| !matches!(instr, Instr::Close { .. }))?.open_results()
    }

    /// The registers that the instruction at `pc` reads, bar open values.
    pub(crate) fn reads(&self, pc: usize) -> RegSet {
        let one = RegSet::one;
        let operand = |src| match src {
            Src::Reg(reg) => one(reg),
            Src::Const(_) => RegSet::default(),
        };
        let values = |first: Reg, leading: usize, count| match count {
            Count::Fixed(count) => RegSet::span(first, leading + usize::from(count)),
            Count::Open => {
                let end = self.open_values_at(pc).unwrap_or(first);
                RegSet::span(first, end.saturating_sub(first).into())
            }
        };
        match self.code[pc] {
            Instr::Move { src, .. }
            | Instr::SetUpvalue { src, .. }
            | Instr::SetGlobal { src, .. } => operand(src),
            Instr::NewCell { reg }
            | Instr::GetCell { cell: reg, .. }
            | Instr::Method { object: reg, .. }
            | Instr::Unary { src: reg, .. }
            | Instr::Test { src: reg, .. }
            | Instr::SetPacked { table: reg, .. }
            | Instr::CheckClosable { reg }
            | Instr::Close { reg, .. } => one(reg),
            Instr::SetCell { cell: reg, src, .. } | Instr::Get { table: reg, key: src, .. } => {
                one(reg) | operand(src)
            }
            Instr::Set { table, key, src } => one(table) | operand(key) | operand(src),
            Instr::Arith { lhs, rhs, .. } | Instr::Compare { lhs, rhs, .. } => {
                operand(lhs) | operand(rhs)
            }
            Instr::Concat { first, count } => RegSet::span(first, count.into()),
            Instr::ForPrep { base, .. } | Instr::ForLoop { base, .. } => RegSet::span(base, 3),
            Instr::IterCall { base, .. } => RegSet::span(base, 5),
            Instr::IterNext { base, .. } => one(base + 5),
            Instr::SetList { table: first, count, .. }
            | Instr::Call { func: first, args: count, .. }
            | Instr::TailCall { func: first, args: count } => values(first, 1, count),
            Instr::Return { first, count } => values(first, 0, count),
            Instr::Closure { child, .. } => self.captured[child as usize],
            Instr::Enter
            | Instr::Loop { .. }
            | Instr::LoadNil { .. }
            | Instr::GetUpvalue { .. }
            | Instr::GetGlobal { .. }
            | Instr::NewTable { .. }
            | Instr::Jump { .. }
            | Instr::Vararg { .. } => RegSet::default(),
        }
    }
}
