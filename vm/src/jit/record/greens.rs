//! Carries green values into callees.
//!
//! A call with green arguments is inlined, even into itself while it walks on through green data.
//! Where that must end, it calls the unit of its family.
//!
//! Invariant: a family is only called with constants. All else here is a guess at what pays.

use moonwake_heap::{Closure, Gc, Proto, Tag, Value};
use moonwake_ir::{Const, Operand};
use moonwake_optimizer::Pass;
use moonwake_syntax::{Count, Instr, Pc, Reg, Src};
use moonwake_tracer::{Location, Tracer};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::calls::Write;
use super::emit::{Recorder, Traced};
use super::{CallSite, Sequel};
use crate::builtin::{Builtin, Hint};
use crate::jit::anchors::Anchor;
use crate::jit::catalog::Field;
use crate::jit::position::Link;
use crate::native::Defined;

/// A walk through green data is inlined to this depth, and until the unit has this size.
const DEEPEST_WALK: usize = 12;
const ROOM_FOR_BRANCHES: usize = 4000;
/// A leaf of that data costs less to inline than to call, and so may a function that is no walk.
pub(super) const ROOM_FOR_LEAVES: usize = 9000;

/// Slots of a callee's frame, and their constants.
type Arguments = SmallVec<[(u32, Const); 4]>;

#[derive(Clone, Copy, PartialEq)]
pub enum GreenCall {
    Inline,
    /// Of the unit whose entry is in this word.
    Unit(Operand),
}

/// What has become of a unit's calls with green arguments. It stands, so that recordings agree.
pub type GreenCalls = FxHashMap<(CallSite, Gc<Proto>, Arguments), GreenCall>;

pub(super) fn is_frozen(value: Value) -> bool {
    value.as_table().is_some_and(|table| table.is_frozen())
}

/// Whether a value is a frozen table with no other among its first entries.
fn is_leaf(value: Value) -> bool {
    let Some(table) = value.as_table().filter(|table| table.is_frozen()) else { return false };
    let entries = std::iter::successors(table.next_from(0), |entry| table.next_from(entry.2));
    !entries.take(16).any(|(_, value, _)| is_frozen(value))
}

/// The parameters that a function begins by giving to `promote` or `position`, and where it does.
fn promoted_parameters(closure: Gc<Closure>) -> SmallVec<[(Reg, Pc); 4]> {
    #[derive(Clone, Copy)]
    enum Holds {
        Parameter(Reg),
        Known(Value),
    }
    let proto = closure.proto;
    let mut registers: FxHashMap<Reg, Holds> =
        (0..proto.function.params).map(|reg| (reg, Holds::Parameter(reg))).collect();
    let mut found = SmallVec::new();
    for (pc, &instr) in (0..).zip(&proto.function.code).skip(1) {
        let known = |reg: Reg| match registers.get(&reg) {
            Some(&Holds::Known(value)) => Some(value),
            _ => None,
        };
        let upvalue = |index: u8| closure.cell(index.into()).value.get();
        let field = |table: Option<Value>, key: u32| {
            Some(Holds::Known(table?.as_table()?.raw_get(proto.constants[key as usize])))
        };
        let (dst, holds) = match instr {
            Instr::GetUpvalue { dst, upvalue: index } => (dst, Some(Holds::Known(upvalue(index)))),
            Instr::GetGlobal { dst, upvalue: index, key } => {
                (dst, field(Some(upvalue(index)), key))
            }
            Instr::Get { dst, table, key: Src::Const(key) } => (dst, field(known(table), key)),
            Instr::Move { dst, src: Src::Reg(src) } => (dst, registers.get(&src).copied()),
            Instr::Call { func, args: Count::Fixed(count), .. } => {
                let builtin = known(func).and_then(|callee| callee.as_native()?.def().builtin);
                if !matches!(builtin, Some(Builtin::Hint(Hint::Promote | Hint::Position))) {
                    break;
                }
                for offset in 1..=count {
                    if let Some(&Holds::Parameter(reg)) = registers.get(&(func + offset)) {
                        found.push((reg, pc));
                    }
                }
                (func, None)
            }
            _ => break,
        };
        match holds {
            Some(holds) => registers.insert(dst, holds),
            None => registers.remove(&dst),
        };
    }
    found
}

impl Recorder<'_, '_> {
    pub(super) fn follows_greens(&self) -> bool {
        self.vm.library.has_hints && self.vm.jit.options().passes.has(Pass::Binding)
    }

    /// Records the call that starts with these slots, if any of them is green.
    pub(super) fn call_with_greens(
        &mut self,
        slots: &mut [Traced],
        link: Link,
        varargs: u32,
        write: Write,
    ) -> Option<Sequel> {
        let closure = slots[varargs as usize].value.as_closure()?;
        let proto = closure.proto;
        (self.follows_greens() && !proto.chunk.is_library).then_some(())?;
        // Each call site sees fewer values than the callee's own hint would.
        let promoted = promoted_parameters(closure);
        for &(reg, pc) in &promoted {
            let argument = &mut slots[varargs as usize + 1 + usize::from(reg)];
            if argument.is_constant() || !self.is_megamorphic() {
                let green = self.make_green(argument);
                self.trace.promote(green);
            } else {
                self.forgo_promotion(proto, pc);
            }
        }
        let (mut arguments, mut walks, mut has_branch) = (Arguments::new(), false, false);
        for (slot, traced) in (0..).zip(&*slots) {
            let Some(constant) = traced.symbol.boxed.as_const() else { continue };
            if is_frozen(traced.value) {
                self.trace.promote(constant);
            }
            let is_implied = slot == varargs && proto.closures_made.get() == 1;
            if self.trace.is_green(constant.into()) && traced.tag() != Tag::Nil && !is_implied {
                arguments.push((slot, constant));
                let is_data = is_frozen(traced.value)
                    || slot == varargs && self.trace.is_promoted(constant.into())
                    || promoted.iter().any(|&(reg, _)| slot == varargs + 1 + u32::from(reg));
                walks |= is_data;
                has_branch |= is_data && !is_leaf(traced.value);
            }
        }
        (!arguments.is_empty()).then_some(())?;

        let key = (self.call_site(link.start), proto, arguments);
        let known = self.trace.unit().notes().green_calls.get(&key).copied();
        let decision = known.unwrap_or_else(|| {
            let room = if has_branch { ROOM_FOR_BRANCHES } else { ROOM_FOR_LEAVES };
            let has_room = self.trace.unit().size() < room;
            let is_inlined = match walks {
                _ if link.is_tail && self.frame().proto == proto => true,
                true => has_room && !self.has_walked_far(proto, &key.2, link),
                false => has_room && self.inlines(proto, link, true),
            };
            self.keep(proto);
            let decision = match is_inlined {
                true => GreenCall::Inline,
                false => {
                    GreenCall::Unit(self.family(Anchor { proto, pc: 0, varargs }, &key.2, slots))
                }
            };
            self.trace.notes_and_descrs().0.green_calls.insert(key, decision);
            decision
        });
        Some(match decision {
            GreenCall::Inline => {
                let link = self.start_call(link, write);
                self.push_inlined(proto, slots, link, varargs)
            }
            GreenCall::Unit(word) => {
                let entry = self.load(word, Field::Word);
                self.call_unit(entry, slots, link, varargs, write)
            }
        })
    }

    /// This call site has too many versions to act on the hints that its callee begins with.
    pub(super) fn forgo_promotions(&mut self, callee: &Traced) {
        if let Some(closure) = callee.value.as_closure().filter(|_| self.follows_greens()) {
            for (_, pc) in promoted_parameters(closure) {
                self.forgo_promotion(closure.proto, pc);
            }
        }
    }

    fn forgo_promotion(&mut self, function: Gc<Proto>, pc: Pc) {
        if self.anchor().proto != function {
            Tracer::note_wasted_hint(self.vm, "promote", Location { function, pc });
        }
    }

    /// Whether this hint is for the function's callers to act on. Its own general unit sees every
    /// node of a tree, and that is no mistake.
    pub(super) fn is_left_to_callers(&self, value: &Traced) -> bool {
        let is_here =
            |closure| promoted_parameters(closure).iter().any(|it| it.1 == self.frame().pc);
        self.follows_greens()
            && matches!(value.tag(), Tag::Table | Tag::Closure)
            && self.anchor().proto == self.frame().proto
            && is_here(self.vm.closure())
    }

    /// Whether the frames are deep, or one of them has had these arguments: then the green data is
    /// a program that recurses.
    fn has_walked_far(&mut self, proto: Gc<Proto>, arguments: &Arguments, link: Link) -> bool {
        let callers = self.shadow.frames.len() - usize::from(link.is_tail);
        let is_own_family =
            self.anchor().proto == proto && self.trace.unit().green_arguments() == &arguments[..];
        let has_had_them = |index: usize| {
            let start = self.shadow.frames[index].link.start;
            let site = self.shadow.call_site(self.vm, self.trace, index - 1, start);
            let calls = &self.trace.unit().notes().green_calls;
            calls.get(&(site, proto, arguments.clone())) == Some(&GreenCall::Inline)
        };
        callers >= DEEPEST_WALK || is_own_family && callers > 0 || (1..callers).any(has_had_them)
    }

    /// The word with the entry of a family's unit, or of the general one if there are too many.
    fn family(&mut self, entry: Anchor, arguments: &Arguments, slots: &[Traced]) -> Operand {
        let object = |&(slot, _): &(u32, Const)| slots[slot as usize].value.as_object();
        let objects: Vec<_> = arguments.iter().filter_map(object).collect();
        let families = self.vm.jit.families(entry);
        let word =
            self.trace.family(&mut families.borrow_mut(), entry.position(), arguments, &objects);
        word.unwrap_or_else(|| {
            let at = Location { function: self.frame().proto, pc: self.frame().pc };
            Tracer::note_wasted_hint(self.vm, "promote", at);
            self.demand(entry)
        })
    }
}
