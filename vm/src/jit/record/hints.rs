//! Records the functions of `moonwake.hints`, which make values green and fold what depends on them.
//!
//! Invariant: a value only becomes a constant under a guard, or by being read from a place that
//! never changes.

use moonwake_heap::{Tag, Value, flag};
use moonwake_syntax::{Instr, Reg, Src};
use moonwake_tracer::{Location, Tracer};

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use crate::builtin::Hint;
use crate::jit::places::usefulness;
use crate::library::MOST_GREENS;

impl Recorder<'_, '_> {
    pub(super) fn hint(
        &mut self,
        hint: Hint,
        args: &mut [Traced],
    ) -> Recorded<Option<Vec<Symbol>>> {
        let at = Location { function: self.frame().proto, pc: self.frame().pc };
        Ok(Some(match (hint, args) {
            (Hint::MaySkip, args) => {
                let mut function = self.slot(self.base() - 1)?;
                if !self.is_megamorphic() {
                    self.promote(&mut function);
                }
                let constants =
                    args.iter().chain([&function]).filter_map(|a| a.symbol.boxed.as_const());
                constants.for_each(|constant| self.trace.promote(constant));
                vec![self.constant(!self.vm.fuel.is_metered()).symbol]
            }
            (Hint::Promote, [value, ..]) => {
                if value.is_constant() || !self.is_megamorphic() {
                    let green = self.make_green(value);
                    self.trace.promote(green);
                } else {
                    Tracer::note_wasted_hint(self.vm, "promote", at);
                }
                vec![value.symbol]
            }
            (Hint::Position, greens) if (1..=MOST_GREENS).contains(&greens.len()) => {
                if let Some(assumption) = usefulness(&at.function, at.pc) {
                    self.trace.assume(assumption);
                    for source in self.copied_variables(greens.len()) {
                        self.make_green(&mut self.register(source)?);
                    }
                    let greens: Vec<_> = greens.iter_mut().map(|g| self.make_green(g)).collect();
                    self.trace.position(&greens, self.shadow.frames.len());
                }
                Vec::new()
            }
            (Hint::Recall, [node, key]) if node.tag() == Tag::Table => {
                let known = node.value.as_table().map(|node| node.raw_get(key.value));
                match known
                    .filter(|value| !value.is_nil() && node.is_constant() && key.is_constant())
                {
                    Some(value) => {
                        let found = self.constant(value).symbol;
                        found.boxed.as_const().inspect(|&constant| self.trace.promote(constant));
                        vec![found]
                    }
                    None => vec![self.raw_get(node, key)?.symbol],
                }
            }
            _ => return Ok(None),
        }))
    }

    /// The variables that the instructions before this call have copied into its arguments. A unit
    /// that starts at the call has not seen that.
    fn copied_variables(&self, count: usize) -> Vec<Reg> {
        let (proto, pc) = (self.frame().proto, self.frame().pc);
        let Instr::Call { func, .. } = proto.instr(pc) else { return Vec::new() };
        let source = |pc| match proto.instr(pc) {
            Instr::Move { dst, src: Src::Reg(src) } if dst > func && src < func => Some(src),
            _ => None,
        };
        let is_live = |&reg: &Reg| self.register(reg).is_ok();
        (0..pc).rev().take(count).filter_map(source).filter(is_live).collect()
    }

    /// Specializes for a value, in every slot of the frame that holds it.
    fn make_green(&mut self, traced: &mut Traced) -> moonwake_ir::Const {
        let copies = self.shadow.slots_holding(traced.symbol.boxed);
        self.promote(traced);
        copies.into_iter().for_each(|slot| self.shadow.set(slot, traced.symbol));
        traced.symbol.boxed.as_const().expect("it has been promoted")
    }

    /// Specializes for whether a table may be frozen, and tells. Stores are left to helpers then.
    pub(super) fn may_be_frozen(&mut self, traced: &mut Traced) -> Recorded<bool> {
        if !self.vm.assumptions.has_frozen_tables() {
            return Ok(false);
        }
        let (reference, table) = self.table(traced)?;
        Ok(self.has_flags(reference, table, flag::MAY_BE_FROZEN))
    }

    /// What a frozen table holds, if that and the key are constants.
    pub(super) fn frozen_entry(&mut self, traced: &Traced, key: &Traced) -> Option<Traced> {
        let table = traced.value.as_table().filter(|table| table.is_frozen())?;
        let value =
            (traced.is_constant() && key.is_constant()).then(|| table.raw_get(key.value))?;
        Some(Traced::new(self.constant_from(value, [traced, key]), value))
    }

    /// A constant that was found under constants. It is green if one of them is.
    fn constant_from(&mut self, value: Value, sources: [&Traced; 2]) -> Symbol {
        let symbol = self.constant(value).symbol;
        if sources.iter().any(|source| self.trace.is_green(source.symbol.boxed)) {
            symbol.boxed.as_const().inspect(|&constant| self.trace.promote(constant));
        }
        symbol
    }
}
