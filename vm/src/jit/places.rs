//! Where the interpreter meets the JIT at a call of `hints.position`.
//!
//! The first such call diverts its instruction, and takes over from the header of its loop. From
//! then on each combination of the arguments is counted, and is an anchor once it is hot.
//!
//! Invariant: a hint that has been given up stays so, and is ignored by the recorder too.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use moonwake_heap::{Gc, Proto, Value};
use moonwake_syntax::{Count, Instr, Pc};
use moonwake_tracer::{Assumption, AtPlace, Location, Places, Setback, Tracer};

use super::anchors::{Anchor, MOST_VARARGS, profile_of};
use super::{Engine, JitMode};
use crate::builtin::{Builtin, Hint};
use crate::error::Result;
use crate::exec::{Op, code_of};
use crate::native::Defined;

/// The places of the hint at an instruction, unless it has been given up.
pub(super) type Site = (Pc, Option<Rc<RefCell<Places<Engine>>>>);

fn site(proto: &Proto, pc: Pc) -> Option<Site> {
    profile_of(proto).borrow().sites.iter().find(|site| site.0 == pc).cloned()
}

/// That the hint at `pc` is of use, unless it has been given up.
pub(super) fn usefulness(proto: &Proto, pc: Pc) -> Option<Assumption> {
    let is_given_up = matches!(site(proto, pc), Some((_, None)));
    (!is_given_up).then(|| Assumption(proto.code_at(pc).addr() as u64))
}

/// Lets the header of the innermost loop around `pc` be passed this many times.
fn snooze_loop_around(proto: Gc<Proto>, pc: Pc, passes: i64) {
    let is_around = |&at: &Pc| matches!(proto.instr(at), Instr::Loop { end, .. } if pc < end);
    if let Some(pc) = (0..pc).rev().find(is_around) {
        Anchor { proto, pc, varargs: 0 }.snooze(passes);
    }
}

impl Engine {
    /// The arguments of the innermost frame's instruction `pc`, if that is a position hint.
    fn greens_at(&self, proto: &Proto, pc: Pc) -> Option<&[Value]> {
        let Instr::Call { func, args: Count::Fixed(count), .. } = proto.instr(pc) else {
            return None;
        };
        let call = &self.stack.values[self.frame().base as usize + usize::from(func)..];
        let is_hint = call[0].as_native()?.def().builtin == Some(Builtin::Hint(Hint::Position));
        is_hint.then(|| &call[1..=count.into()])
    }

    /// The hint has been called, by the innermost frame or in some other way.
    #[inline]
    pub fn note_position_hint(&mut self) {
        if self.jit.tracer.options().mode != JitMode::Off {
            self.divert_position_hint();
        }
    }

    fn divert_position_hint(&mut self) -> Option<()> {
        let (proto, pc) = self.stack.position(self.stack.frames.last()?)?;
        (code_of(&proto)[pc as usize].op.get() == Op::Call).then_some(())?;
        self.greens_at(&proto, pc).and(usefulness(&proto, pc))?;
        if site(&proto, pc).is_none() {
            Tracer::has_memory(self).then_some(())?;
            let places = Rc::new(RefCell::new(self.jit.tracer.new_places()));
            profile_of(&proto).borrow_mut().sites.push((pc, Some(places)));
            snooze_loop_around(proto, pc, i64::MAX);
        }
        Anchor { proto, pc, varargs: 0 }.divert(true);
        Some(())
    }

    /// The interpreter is at a diverted instruction, which is a hint or follows a call.
    pub fn look_at_diversion(&mut self, proto: Gc<Proto>, pc: Pc) -> Result<()> {
        let Some((_, Some(places))) = site(&proto, pc) else {
            return self.look_at_anchor(proto, pc);
        };
        let anchor = Anchor { proto, pc, varargs: self.frame().varargs };
        let words =
            self.greens_at(&proto, pc).map(|greens| greens.iter().map(|green| green.bits()));
        let hash = |key, word: u64| rustc_hash::FxBuildHasher.hash_one((key, word));
        let Some(key) = words.map(|words| words.fold(anchor.varargs.into(), hash)) else {
            return Ok(());
        };
        if anchor.varargs > MOST_VARARGS || !self.prepare_to_enter()? {
            return Ok(());
        }
        match Tracer::reach_place(self, &places, anchor.position(), key) {
            AtPlace::Enter(entry) => return self.run_compiled(entry, anchor.varargs),
            AtPlace::GiveUp => self.give_up_hint(anchor),
            _ => {}
        }
        Ok(())
    }

    #[cold]
    fn give_up_hint(&mut self, anchor @ Anchor { proto, pc, .. }: Anchor) {
        if let Some(assumption) = usefulness(&proto, pc) {
            let why = Setback::Refused("its position hint saw too many values".into());
            Tracer::invalidate(self, assumption, why);
        }
        Tracer::note_wasted_hint(self, "position", Location { function: proto, pc });
        profile_of(&proto)
            .borrow_mut()
            .sites
            .iter_mut()
            .filter(|s| s.0 == pc)
            .for_each(|s| s.1 = None);
        anchor.divert(false);
        snooze_loop_around(proto, pc, 0);
    }
}
