//! Records an error that one of the inlined frames catches, and the handler that it runs first.
//!
//! Any other error is left to the interpreter, as is one that closes variables on its way.

use moonwake_heap::{Catch, Tag, Want};

use super::calls::DEEPEST_INLINING;
use super::emit::{Recorder, Traced};
use super::{Inlined, Recorded, Sequel, Untraceable};
use crate::exec::position_prefix;
use crate::jit::position::{Activity, Link};

impl Recorder<'_, '_> {
    /// The index of the frame that catches an error raised here.
    fn catcher(&self) -> Recorded<usize> {
        let frames = &self.shadow.frames;
        let catches =
            |frame: &Inlined| frame.native.is_none() && frame.proto.role.get().catch != Catch::No;
        let closes = |frame: &Inlined| {
            frame.proto.function.closables.iter().any(|c| c.scope.contains(&frame.pc))
        };
        let is_usable = |&catcher: &usize| {
            Some(catcher) > self.shadow.coroutine_root()
                && (catcher > 0 || !self.anchor().is_loop())
                && !frames[catcher..].iter().any(closes)
        };
        frames.iter().rposition(catches).filter(is_usable).ok_or(Untraceable)
    }

    /// A call of `error`, which is the first of `call`.
    pub(super) fn raise(&mut self, call: &mut [Traced], link: Link) -> Recorded<Sequel> {
        let (catcher, frames) = (self.catcher()?, &self.shadow.frames);
        if frames.iter().any(|frame| matches!(frame.native, Some(Activity::Raising { .. }))) {
            return Err(Untraceable);
        }
        let Inlined { proto, link: Link { start, .. }, varargs, .. } = frames[catcher];
        let mut handler = match proto.role.get().catch {
            Catch::WithHandler => self.slot(start + varargs + 2)?,
            _ => Traced::NIL,
        };
        let error = self.error_value(&mut call[1..])?;
        if self.is_nil(&mut handler) {
            return self.catch(catcher, error);
        }
        let handle =
            self.vm.vm.field(self.vm.vm.private, "handle").as_closure().ok_or(Untraceable)?;
        if self.shadow.frames.len() >= DEEPEST_INLINING {
            return Err(Untraceable);
        }
        // The handler runs on top of the frame of `error`, as it does in the interpreter.
        self.shadow.top = None;
        (link.start..).zip(&*call).for_each(|(slot, value)| self.shadow.set(slot, value.symbol));
        let native = Some(Activity::Raising { args: call.len() as u32 - 1 });
        self.shadow.push(&self.vm.jit, handle.proto, link, 0).native = native;
        let start = link.start + call.len() as u32;
        let link = Link { start, results: start, want: Want::NONE, is_tail: false };
        let slots = [self.constant(handle), handler, error];
        Ok(self.push_inlined(handle.proto, &slots, link, 0))
    }

    /// An error that its handler has seen already.
    pub(super) fn raise_handled(&mut self, error: Option<&Traced>) -> Recorded<Sequel> {
        self.catch(self.catcher()?, error.copied().unwrap_or(Traced::NIL))
    }

    fn catch(&mut self, catcher: usize, error: Traced) -> Recorded<Sequel> {
        self.shadow.frames.truncate(catcher + 1);
        let failed = self.constant(false);
        self.return_values(&[failed, error])
    }

    /// What `error` raises, given these arguments.
    fn error_value(&mut self, args: &mut [Traced]) -> Recorded<Traced> {
        let level =
            match args.get_mut(1).filter(|level| !level.value.is_nil() || !level.is_constant()) {
                Some(level) => {
                    self.promote(level);
                    level.value.as_int().ok_or(Untraceable)?
                }
                None => 1,
            };
        let mut error = args.first().copied().unwrap_or(Traced::NIL);
        if level > 0 && self.tag(&mut error) == Tag::Str {
            let frames =
                self.shadow.frames[self.shadow.coroutine_root().unwrap_or(0)..].iter().rev();
            let frame = frames.filter(|frame| !frame.proto.is_hidden()).nth(level as usize - 1);
            let frame = frame.filter(|frame| !frame.proto.chunk.is_stripped).ok_or(Untraceable)?;
            let prefix = self.vm.heap.small_string(&position_prefix(&frame.proto, frame.pc));
            let prefix = self.constant(prefix);
            error.symbol = self.join(&mut [prefix, error])?;
        }
        Ok(error)
    }
}
