//! Finds the functions that are worth a unit for each callback, and calls those units.
//!
//! Invariant: any unit of a function is right for any call of it, so all here is a guess at what pays.

use moonwake_heap::{Gc, Proto};
use moonwake_ir::Operand;
use moonwake_syntax::Reg;
use moonwake_tracer::Tracer;

use super::Inlined;
use super::emit::{Recorder, Traced};
use crate::jit::anchors::Anchor;
use crate::jit::position::Link;

impl Recorder<'_, '_> {
    /// Takes note if a loop of the unit's own function calls one of its parameters, or passes it on
    /// to be called.
    pub(super) fn notice_callback(&mut self, callee: &Traced, proto: Gc<Proto>) {
        let Inlined { proto: owner, pc, link, .. } = self.shadow.frames[0];
        if !self.trace.is_new() || owner.function.is_vararg {
            return;
        }
        let value_of = |reg| self.slot(link.start + 1 + u32::from(reg)).map(|it| it.value);
        let holds_it = |&reg: &Reg| value_of(reg).is_ok_and(|value| value == callee.value);
        if let Some(parameter) = (0..owner.function.params).find(holds_it)
            && owner.function.repeats_with_same(pc, parameter)
        {
            self.vm.jit.note_callback(owner, parameter, proto);
        }
    }

    /// Like [`demand`](Self::demand), for a call that starts with these slots.
    pub(super) fn demand_for(
        &mut self,
        entry: Anchor,
        slots: &mut [Traced],
        link: Link,
    ) -> Operand {
        let (site, parameter) = ((self.call_site(link.start), entry.proto), entry.callback());
        let decisions = &mut self.trace.notes_and_descrs().0.split_calls;
        let is_split = *decisions.entry(site).or_insert(parameter.is_some());
        if let Some(callback) = parameter.map(|reg| &mut slots[1 + usize::from(reg)])
            && let Some(closure) = callback.value.as_closure()
            && is_split
            && !self.is_megamorphic()
        {
            self.notice_callback(callback, closure.proto);
            self.guard_function(callback, closure.proto);
            let cell = self.vm.jit.cell_for(entry, callback.value);
            return Tracer::demand(self.vm, &cell);
        }
        self.demand(entry)
    }
}
