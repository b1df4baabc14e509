//! Where the interpreter meets the JIT at the entry of a function that has call families.
//!
//! A compiled call of a family without code comes to the interpreter, which counts and records it.
//!
//! Invariant: while a function has families, the interpreter looks at every one of its entries.

use std::cell::RefCell;
use std::rc::Rc;

use moonwake_ir::Const;
use moonwake_tracer::{Entry, Families, Tracer};

use super::anchors::{Anchor, MOST_VARARGS, profile_of};
use super::catalog::ir_tag;
use super::{Engine, Jit};

pub(super) type SharedFamilies = Rc<RefCell<Families<Engine>>>;

impl Jit {
    /// The families of the function that starts at `entry`, which is about to get one.
    pub(super) fn families(&self, entry: Anchor) -> SharedFamilies {
        entry.families().unwrap_or_else(|| {
            let families = Rc::new(RefCell::new(self.tracer.new_families()));
            profile_of(&entry.proto).borrow_mut().families = Some(Rc::clone(&families));
            entry.relink(&self.cell(entry));
            families
        })
    }
}

impl Engine {
    /// The code for the frame that is starting at `entry`. Without any, a recording may have begun.
    #[inline(never)]
    pub(super) fn reach_family(&mut self, entry: Anchor, all: &SharedFamilies) -> Option<Entry> {
        (entry.varargs <= MOST_VARARGS).then_some(())?;
        let general = self.jit.cell(entry);
        let slots = entry.varargs + 1 + u32::from(entry.proto.function.params);
        let slot = |vm: &Engine, slot: u32| {
            let value =
                (slot < slots).then(|| vm.stack.values[vm.frame().start() + slot as usize])?;
            Some(Const::Dyn(ir_tag(value.tag()), value.bits()))
        };
        let code = Tracer::reach_family(self, all, &general, slot);
        if all.borrow().is_empty() {
            profile_of(&entry.proto).borrow_mut().families = None;
            if !self.jit.collects_at_every_poll() {
                entry.link(&general);
            }
        }
        code
    }
}
