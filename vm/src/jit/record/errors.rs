//! Records an error that one of the inlined frames catches, and the handler that it runs first.
//!
//! Any other error is left to the interpreter, as is one that closes variables on its way.

use moonwake_heap::{Catch, Gc, Proto, Str, Tag, Want};

use super::calls::DEEPEST_INLINING;
use super::emit::{Recorder, Traced};
use super::{Inlined, Recorded, Sequel, Untraceable};
use crate::error::FAILED_ASSERTION;
use crate::exec::position_prefix;
use crate::jit::position::{Activity, Link};

/// A message quotes names, which may have any length.
const LONGEST_MESSAGE: usize = 400;

/// The library's routine that calls a message handler, and the slots of its frame.
type Handling = (Gc<Proto>, [Traced; 3]);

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

    /// The instruction is about to fail, before any effect, since guards have shown that its
    /// `operands` have these tags and lack a metamethod. Its message is then a constant, unless a
    /// metatable can name a type.
    pub(super) fn fail(&mut self, operands: &[Traced]) -> Recorded<Sequel> {
        let may_be_named = |operand: &Traced| {
            matches!(operand.tag(), Tag::Table | Tag::Userdata)
                && self.vm.metatable(operand.value).is_some()
        };
        if operands.iter().any(may_be_named) || self.frame().proto.chunk.is_library {
            return Err(Untraceable);
        }
        let catcher = self.catcher()?;
        let message = self.vm.message_of_next_instruction();
        let message = message.filter(|it| it.len() <= LONGEST_MESSAGE).ok_or(Untraceable)?;
        let mut pieces = self.short_pieces(message.bytes());
        let error = Traced::new(self.join(&mut pieces)?, message.into());
        let Some(handling) = self.handling(catcher, error)? else {
            return self.catch(catcher, error);
        };
        Ok(self.handle(handling, self.base() + self.frame().proto.frame_size))
    }

    /// Constants that join to `text`. A long one would be another object in each recording.
    pub(super) fn short_pieces(&mut self, text: &[u8]) -> Vec<Traced> {
        let constant = |piece| {
            let piece = self.vm.heap.small_string(piece);
            self.constant(piece)
        };
        text.chunks(Str::LONGEST_SHORT).map(constant).collect()
    }

    /// A call of `error`, which is the first of `call`.
    pub(super) fn raise(&mut self, call: &mut [Traced], link: Link) -> Recorded<Sequel> {
        let (catcher, error) = (self.catcher()?, self.error_value(&mut call[1..])?);
        self.raise_in_native(catcher, error, call, link)
    }

    /// A call of `assert` whose first argument is false or nil.
    pub(super) fn refute(&mut self, call: &[Traced], link: Link) -> Recorded<Sequel> {
        let catcher = self.catcher()?;
        self.is_truthy(&call[1]);
        let message = call.get(2).copied().unwrap_or_else(|| {
            let message = self.vm.word(FAILED_ASSERTION);
            self.constant(message)
        });
        let error = self.error_value(&mut [message])?;
        self.raise_in_native(catcher, error, call, link)
    }

    fn raise_in_native(
        &mut self,
        catcher: usize,
        error: Traced,
        call: &[Traced],
        link: Link,
    ) -> Recorded<Sequel> {
        let Some(handling) = self.handling(catcher, error)? else {
            return self.catch(catcher, error);
        };
        // The handler runs on top of the native's frame, as it does in the interpreter.
        (link.start..).zip(call).for_each(|(slot, value)| self.shadow.set(slot, value.symbol));
        let native = Some(Activity::Raising { args: call.len() as u32 - 1 });
        self.shadow.push(&self.vm.jit, handling.0, link, 0).native = native;
        Ok(self.handle(handling, link.start + call.len() as u32))
    }

    /// The call that shows `error` to the catcher's message handler, if there is one.
    fn handling(&mut self, catcher: usize, error: Traced) -> Recorded<Option<Handling>> {
        let Inlined { proto, link: Link { start, .. }, varargs, .. } = self.shadow.frames[catcher];
        let mut handler = match proto.role.get().catch {
            Catch::WithHandler => self.slot(start + varargs + 2)?,
            _ => Traced::NIL,
        };
        if self.is_nil(&mut handler) {
            return Ok(None);
        }
        let handle = self.vm.vm.field(self.vm.vm.private, "handle").as_closure();
        let (handle, frames) = (handle.ok_or(Untraceable)?, &self.shadow.frames);
        if frames.len() >= DEEPEST_INLINING || frames.iter().any(|it| it.proto == handle.proto) {
            return Err(Untraceable);
        }
        Ok(Some((handle.proto, [self.constant(handle), handler, error])))
    }

    fn handle(&mut self, (proto, slots): Handling, start: u32) -> Sequel {
        self.shadow.top = None;
        let link = Link { start, results: start, want: Want::NONE, is_tail: false };
        self.push_inlined(proto, &slots, link, 0)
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
            let mut pieces = self.short_pieces(&position_prefix(&frame.proto, frame.pc));
            pieces.push(error);
            error.symbol = self.join(&mut pieces)?;
        }
        Ok(error)
    }
}
