//! A unit for each callback of a function like `each`, whose loop calls one of its parameters.
//!
//! One unit for all of them would test for each in turn, and be compiled again for every new one. So
//! such a function is *split* once it has shown two callbacks: its entry and its loops get a cell for
//! each prototype that the parameter has.
//!
//! Invariant: a prototype only chooses a cell, and is never read. The unit there guards its callee
//! as any other does.

use std::rc::Rc;

use moonwake_heap::{Gc, Proto, Value};
use moonwake_syntax::{Pc, Reg};
use moonwake_tracer::{Entry, JitCell, Tracer};

use super::anchors::{Anchor, existing_profile, profile_of};
use super::{Engine, Jit};

/// A function that needs more cells than this is made whole again. Its callbacks are probably made as
/// the program runs, and looking for each would slow the interpreter.
const MOST_CELLS: usize = 64;

#[derive(Clone, Copy, Default)]
enum Seen {
    #[default]
    Nothing,
    /// The address of the only prototype so far.
    One(usize),
    /// In this parameter.
    Several(Reg),
    TooMany,
}

/// What is known of the callbacks of a function.
#[derive(Default)]
pub(super) struct Callbacks {
    seen: Seen,
    /// By instruction and prototype.
    cells: Vec<(Pc, usize, Rc<JitCell<Engine>>)>,
}

impl Callbacks {
    pub fn cells(&self) -> &[(Pc, usize, Rc<JitCell<Engine>>)] {
        &self.cells
    }
}

/// Splits a function, or makes it whole.
fn change(function: Gc<Proto>, seen: Seen) {
    profile_of(&function).borrow_mut().callbacks.seen = seen;
    let general = profile_of(&function).borrow().general_cells();
    general.iter().for_each(|cell| Anchor::at(cell.anchor()).relink(cell));
}

impl Anchor {
    /// The parameter whose value chooses the cell here, if the function is split.
    #[inline(always)]
    pub(super) fn callback(self) -> Option<Reg> {
        let profile = existing_profile(&self.proto)?.borrow();
        let Seen::Several(reg) = profile.callbacks.seen else { return None };
        ((self.pc == 0 || self.is_loop()) && profile.is_live(reg, self.pc)).then_some(reg)
    }
}

impl Jit {
    /// A unit of `function` calls `callback` in a loop, and has it in this `parameter`.
    pub(super) fn note_callback(&self, function: Gc<Proto>, parameter: Reg, callback: Gc<Proto>) {
        let (profile, callback) = (profile_of(&function), callback.address());
        let seen = profile.borrow().callbacks.seen;
        match seen {
            Seen::Nothing => profile.borrow_mut().callbacks.seen = Seen::One(callback),
            Seen::One(first) if first != callback => change(function, Seen::Several(parameter)),
            _ => {}
        }
    }

    /// The cell of a split function's anchor for frames that have this callback.
    pub(super) fn cell_for(&self, anchor: Anchor, callback: Value) -> Rc<JitCell<Engine>> {
        let own = callback.as_closure().and_then(|it| self.own_cell(anchor, it.proto.address()));
        own.unwrap_or_else(|| self.cell(anchor))
    }

    fn own_cell(&self, anchor: Anchor, key: usize) -> Option<Rc<JitCell<Engine>>> {
        let mut profile = profile_of(&anchor.proto).borrow_mut();
        let cells = &mut profile.callbacks.cells;
        if let Some((.., cell)) = cells.iter().find(|cell| (cell.0, cell.1) == (anchor.pc, key)) {
            return Some(Rc::clone(cell));
        } else if cells.len() >= MOST_CELLS {
            drop(profile);
            change(anchor.proto, Seen::TooMany);
            return None;
        }
        let cell = self.tracer.new_counting_cell(anchor.position(), anchor.kind());
        cells.push((anchor.pc, key, Rc::clone(&cell)));
        profile.recount(&self.tracer);
        Some(cell)
    }
}

impl Engine {
    /// The code for the running frame at an anchor of a split function. Without any, a recording may
    /// have begun.
    #[inline(never)]
    pub(super) fn reach_split(&mut self, anchor: Anchor, parameter: Reg) -> Option<Entry> {
        let callback = self.stack.values[self.frame().base as usize + usize::from(parameter)];
        let cell = self.jit.cell_for(anchor, callback);
        Tracer::reach_cell(self, &cell)
    }
}
