//! Debug hooks. A coroutine that has one is not compiled, and where the hook must see more than
//! a count, it runs an instruction at a time.

use moonwake_heap::{Frame, Gc, Hook, Stack, Thread, Want};
use moonwake_syntax::{Count, Instr};

use super::call::Call;
use super::inspect::is_hidden;
use crate::error::Result;
use crate::native::{Defined, Ret};
use crate::vm::Vm;

/// Whether an instruction does nothing that the program asked for.
fn is_marker(instr: &Instr) -> bool {
    matches!(instr, Instr::Enter | Instr::Loop { .. })
}

/// Whether C code has set the hook.
pub fn is_external(hook: Hook) -> bool {
    hook.function.as_native().is_some_and(|native| native.def().is_helper)
}

/// The values that pass into or out of the frame at `index`, if a hook is being told of that:
/// the number of the first as a local, and how many they are.
pub(super) fn transfer(stack: &Stack, index: usize) -> Option<(usize, usize)> {
    let (frame, hook) = (&stack.frames[index], stack.frames.get(index + 1)?);
    let (base, noted) = (frame.base as usize, hook.results as usize);
    let (first, count) = match (hook.want, stack.position(frame).map(|(p, pc)| (p, p.instr(pc)))) {
        (Want::NATIVE_CALL, _) => (0, frame.varargs as usize),
        (Want::NATIVE_RETURN, _) => (noted - base, base + frame.varargs as usize - noted),
        (Want::HOOK, Some((proto, Instr::Enter))) => (0, proto.function.params.into()),
        (Want::HOOK, Some((_, Instr::Return { first, count }))) => match count {
            Count::Fixed(count) => (first.into(), count.into()),
            Count::Open => (first.into(), noted - base - usize::from(first)),
        },
        _ => return None,
    };
    Some((first + 1, count))
}

impl Vm {
    /// Gives a coroutine a hook, which may be inactive.
    pub fn set_hook(&mut self, thread: Gc<Thread>, mut hook: Hook) {
        if thread == self.thread && self.frame().flags & Frame::UNHOOKED != 0 {
            Hook { last: hook.last, events_done: hook.events_done, .. } = thread.hook.get();
        }
        thread.has_hook.set(hook.is_active());
        thread.hook.set(hook);
        self.heap.barrier(thread);
    }

    /// A new coroutine gets the hook of its maker if that is C's, which programs cannot see.
    #[inline]
    pub fn inherit_hook(&mut self, maker: Gc<Thread>, thread: Gc<Thread>) {
        if maker.has_hook() && is_external(maker.hook.get()) {
            let hook = maker.hook.get();
            self.set_hook(
                thread,
                Hook { countdown: hook.count, last: (0, 0), events_done: 0, ..hook },
            );
        }
    }

    /// Whether a hook may see the native whose frame is innermost. It does not see those that the
    /// library calls for its own ends.
    fn native_is_hooked(&self) -> bool {
        let caller = self.stack.frames.iter().nth_back(1).and_then(|f| self.stack.position(f));
        let in_library = caller.filter(|(proto, _)| proto.chunk.is_library);
        let is_internal = in_library.is_some_and(|(proto, pc)| match proto.instr(pc) {
            Instr::Call { func, .. } | Instr::TailCall { func, .. } => {
                matches!(proto.function.describe_register(pc, func), Some(("global", _)))
            }
            instr => matches!(instr, Instr::IterCall { .. }),
        });
        let is_helper = is_hidden(&self.stack, self.frame());
        self.frame().flags & Frame::UNHOOKED == 0 && !is_internal && !is_helper
    }

    /// Tells the hook of the innermost frame's start, if it wants that, and says whether it does.
    #[inline]
    pub(super) fn hook_native_call(&mut self) -> Result<bool> {
        let is_wanted = self.stepping && self.thread.hook.get().on_call && self.native_is_hooked();
        if is_wanted {
            self.start_hook("call", None, 0, Want::NATIVE_CALL)?;
        }
        Ok(is_wanted)
    }

    /// Likewise for its end. The results wait in the frame, after its arguments.
    pub(super) fn hook_native_return(&mut self, ret: Ret) -> Result<bool> {
        if !self.thread.hook.get().on_return || !self.native_is_hooked() {
            return Ok(false);
        }
        match ret {
            Ret::None => self.returns.clear(),
            Ret::One(value) => _ = self.return_all([value])?,
            Ret::Many => {}
            Ret::Instead | Ret::Switched => return Ok(false),
        }
        let first = self.stack.frame_end();
        self.frame_mut().varargs += self.place_returns(first)? as u32;
        self.start_hook("return", None, first, Want::NATIVE_RETURN).and(Ok(true))
    }

    /// Calls the hook, above the values below `top`.
    fn start_hook(
        &mut self,
        event: &'static str,
        line: Option<u32>,
        top: usize,
        want: Want,
    ) -> Result<()> {
        let call = [self.thread.hook.get().function, self.word(event), line.map(i64::from).into()];
        let function = self.stack.frame_end().max(top.min(self.stack.values.len()));
        self.place(function, &call)?;
        let flags = Frame::UNHOOKED | Frame::NO_YIELD;
        self.call(Call { function, args: 2, results: top, want, flags })
    }

    /// Whether a hook is all that watches, and either only counts or is running itself. It then returns
    /// by the slow way, which a finalizer does not.
    #[inline]
    pub fn hook_needs_no_steps(&self) -> bool {
        let Hook { on_call, on_return, on_line, events_done, .. } = self.thread.hook.get();
        self.thread.has_hook()
            && !self.recorded.is_on
            && self.recorded.returned.is_none()
            && match self.frame().flags & (Frame::UNHOOKED | Frame::FINALIZING) {
                0 => !(on_call || on_return || on_line || events_done > 0),
                flags => flags == Frame::UNHOOKED,
            }
    }

    /// Calls the hook if the coming instruction has an event left, and tells whether it did.
    pub fn call_hook(&mut self) -> Result<bool> {
        let (mut hook, frame) = (self.thread.hook.get(), *self.frame());
        let proto = self.closure().proto;
        if !hook.is_active() || frame.flags & Frame::UNHOOKED != 0 || proto.is_hidden() {
            return Ok(false);
        }
        let (pc, depth) = (proto.pc_of(frame.pc), self.stack.frames.len());
        let instr = proto.instr(pc);
        if let Instr::Loop { .. } = instr {
            return Ok(false);
        }
        let mut event = None;
        while event.is_none() && hook.events_done < 3 {
            hook.events_done += 1;
            event = match (hook.events_done, instr) {
                (1, Instr::Enter) if hook.on_call => {
                    Some((if frame.flags & Frame::TAIL != 0 { "tail call" } else { "call" }, None))
                }
                (_, Instr::Enter) => None,
                (1, _) if hook.count > 0 && !proto.chunk.is_library => {
                    hook.countdown = hook.countdown.checked_sub(1).unwrap_or(hook.count - 1);
                    (hook.countdown == 0).then_some(("count", None))
                }
                (2, _) if hook.on_line && !proto.chunk.is_library => {
                    let previous = if hook.last.0 == depth { hook.last.1 } else { pc - 1 };
                    let is_first = proto.function.code[..=previous as usize].iter().all(is_marker);
                    let is_new = is_first || pc <= previous;
                    let line = proto.line(pc);
                    (is_new || proto.line(previous) != line).then_some(("line", line))
                }
                (3, Instr::Return { .. }) if hook.on_return => Some(("return", None)),
                _ => None,
            };
        }
        let Some((name, line)) = event else {
            self.thread.hook.set(Hook { events_done: 0, last: (depth, pc), ..hook });
            return Ok(false);
        };
        self.thread.hook.set(hook);
        self.frame_mut().pc = proto.code_at(pc + 1);
        self.start_hook(name, line, self.stack.top, Want::HOOK).and(Ok(true))
    }

    pub(super) fn finish_hook(&mut self, top: usize) {
        if !self.thread.has_hook() {
            self.thread.hook.take();
        }
        self.stack.top = top;
        self.repeat_instruction();
    }
}
