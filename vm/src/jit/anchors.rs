//! What the JIT keeps with a function: the history and the code of each of its anchors.
//!
//! Invariant: an anchor's word holds the entry of installed code or 0, and never moves, so compiled
//! callers may hold its address.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use moonwake_heap::{Gc, Proto};
use moonwake_syntax::{Pc, RegSet};

use super::catalog::Word;
use super::unit::{Anchor, UnitId};
use crate::exec::{Op, code_of};

/// Facts about a function's bytecode that only the recorder needs.
pub struct Flow {
    pub live: Vec<RegSet>,
    pub joins: Vec<bool>,
}

/// What the JIT keeps with a function.
#[derive(Default)]
pub(super) struct ProtoProfile {
    flow: OnceCell<Rc<Flow>>,
    sites: Vec<Site>,
    /// The instructions that continuations have diverted.
    pub(super) diverted: Vec<(Pc, Op)>,
}

/// An anchor's history.
pub struct Site {
    pc: Pc,
    varargs: u32,
    pub unit: Option<UnitId>,
    /// The code for the interpreter to enter, or 0.
    pub code: usize,
    /// The code for compiled calls to enter, or 0.
    pub entry: Box<Word>,
    /// It has been counted down, or compiled code wants to call it.
    pub is_warm: bool,
    pub discards: u32,
    pub postponements: u32,
    /// What its earlier units found to be megamorphic. The functions are only compared.
    pub megamorphic: Vec<(Gc<Proto>, Pc)>,
}

pub(super) fn profile_of(proto: &Proto) -> &RefCell<ProtoProfile> {
    proto.attachment(RefCell::default)
}

pub fn has_several_anchors(proto: &Proto) -> bool {
    profile_of(proto).borrow().sites.len() > 1
}

pub fn flow_of(proto: &Proto) -> Rc<Flow> {
    let analyze =
        || Rc::new(Flow { live: proto.function.liveness(), joins: proto.function.joins() });
    Rc::clone(profile_of(proto).borrow().flow.get_or_init(analyze))
}

impl Anchor {
    #[inline]
    pub(super) fn with_site<T>(self, action: impl FnOnce(&mut Site) -> T) -> T {
        let sites = &mut profile_of(&self.proto).borrow_mut().sites;
        let found =
            sites.iter().position(|site| (site.pc, site.varargs) == (self.pc, self.varargs));
        let index = found.unwrap_or_else(|| {
            let (pc, varargs, entry) = (self.pc, self.varargs, Box::default());
            sites.push(Site {
                pc,
                varargs,
                unit: None,
                code: 0,
                entry,
                is_warm: false,
                discards: 0,
                postponements: 0,
                megamorphic: Vec::new(),
            });
            sites.len() - 1
        });
        action(&mut sites[index])
    }

    /// Lets the interpreter pass this many times without a look. A continuation has no counter,
    /// and waits for more unwinding instead.
    pub(super) fn snooze(self, passes: i64) {
        if !self.is_continuation() {
            return code_of(&self.proto)[self.pc as usize].cache.set(passes);
        }
        let has_code = |site: &Site| site.pc == self.pc && site.code != 0;
        let is_wanted = passes == 0 || profile_of(&self.proto).borrow().sites.iter().any(has_code);
        self.divert(is_wanted);
    }

    pub fn unit(self) -> Option<UnitId> {
        self.with_site(|site| site.unit)
    }

    /// Notes that compiled code calls this function, and gives the word that holds its entry.
    pub fn demand(self) -> moonwake_ir::Operand {
        self.with_site(|site| {
            if site.unit.is_none() && site.discards == 0 {
                site.is_warm = true;
                self.snooze(0);
            }
            site.entry.operand()
        })
    }

    pub(super) fn publish(self, entry: usize, from_interpreter: bool) {
        self.with_site(|site| {
            site.entry.value.set(entry as i64);
            site.code = if from_interpreter { entry } else { 0 };
        });
        if self.pc == 0 && !self.proto.function.is_vararg {
            self.proto.entry.set(entry);
        }
        self.snooze(0);
    }
}
