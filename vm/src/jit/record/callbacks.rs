//! Finds the functions that are worth a unit for each callback, and calls those units.
//!
//! Invariant: any unit of a function is right for any call of it, so all here is a guess at what pays.

use moonwake_heap::{Gc, Proto};
use moonwake_ir::Operand;
use moonwake_syntax::Instr;
use moonwake_tracer::Tracer;

use super::emit::{Recorder, Traced};
use crate::jit::anchors::Anchor;
use crate::jit::position::Link;

impl Recorder<'_, '_> {
    /// Takes note if the unit's own frame calls one of its parameters in a loop.
    pub(super) fn notice_callback(&mut self, callee: &Traced, proto: Gc<Proto>) {
        let (caller, pc) = (self.frame().proto, self.frame().pc);
        if !self.trace.is_new() || self.shadow.frames.len() > 1 || caller.function.is_vararg {
            return;
        }
        let holds_it = |&reg: &_| self.register(reg).is_ok_and(|it| it.value == callee.value);
        let is_around = |instr: &Instr| matches!(*instr, Instr::Loop { end, .. } if pc < end);
        if let Some(parameter) = (0..caller.function.params).find(holds_it)
            && caller.function.code[..pc as usize].iter().any(is_around)
        {
            self.vm.jit.note_callback(caller, parameter, proto);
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
            self.guard_function(callback, closure.proto);
            let cell = self.vm.jit.cell_for(entry, callback.value);
            return Tracer::demand(self.vm, &cell);
        }
        self.demand(entry)
    }
}
