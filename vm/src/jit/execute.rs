//! Entering compiled code, and turning what it leaves behind into heap frames again.
//!
//! Invariant: when this returns, no compiled frame exists. A guard that fails deep in a chain of
//! compiled calls unwinds all of them, so the collector, errors, coroutines and the debug library
//! only ever see heap frames.

use moonwake_backend::{Context, Resumed, run, take_exit};
use moonwake_ir::Slot;

use super::helpers::Unfinished;
use super::unit::{Activity, ExitId, Position, Unit, UnitId};
use crate::error::Result;
use crate::exec::{Call, DEEPEST_NESTING};
use crate::object::{Frame, Stack};
use crate::value::Value;
use crate::vm::Vm;

/// How much of the native stack compiled calls may use before they move to the heap.
const NATIVE_STACK_BUDGET: usize = 192 << 10;
/// No Lua frame, however deeply inlined, takes less native stack than this.
const SMALLEST_FRAME: usize = 2;

/// How the innermost activation left.
pub struct Departure {
    pub unit: UnitId,
    pub exit: ExitId,
    /// The index of its outermost frame.
    pub root_depth: usize,
}

/// A call that an activation was waiting for.
struct Outside {
    call: Call,
    varargs: usize,
    count: i64,
}

fn value(slot: Slot) -> Value {
    // SAFETY: every value in a frame's snapshot and every result is a dynamic value of this VM.
    unsafe { Value::from_slot(slot) }
}

/// Pushes the frame that `position` describes, with `call` saying how it hangs on its caller.
#[inline]
fn push_frame(stack: &mut Stack, position: &Position, call: Call) {
    let (proto, pc) = match position.activity {
        Activity::Running { proto, pc, .. } => (proto, pc),
        Activity::Calling { proto, pc, .. } => (proto, pc + 1),
        Activity::Outside => return,
    };
    let (inherited, mut nesting) = stack.frames.last().map_or((0, 0), |f| (f.flags, f.nesting));
    let mut flags = call.flags | inherited & Frame::INHERITED;
    if proto.chunk.is_library && pc > 0 {
        let builtin = proto.builtin.get();
        flags |= builtin.frame_flags;
        // Compiled code does not count, so the next nested call is the one to fail.
        nesting += u8::from(builtin.nests && nesting < DEEPEST_NESTING - 1);
    }
    stack.frames.push(Frame {
        pc: proto.code_at(pc),
        base: call.function as u32 + position.varargs + 1,
        results: call.results as u32,
        varargs: position.varargs,
        want: call.want,
        flags,
        nesting,
    });
}

impl Vm {
    /// Runs the code at `entry` in place of the running frame, which is at that code's anchor.
    pub(super) fn run_compiled(&mut self, entry: usize) -> Result<()> {
        let root = *self.frame();
        let start = root.start();
        let room = self.frame_limit.saturating_sub(self.stack.frames.len());
        let budget = NATIVE_STACK_BUDGET.min(room * SMALLEST_FRAME);
        let inputs = self.stack.values[start..].as_ptr().cast::<Slot>();
        let context = std::ptr::from_mut(self).cast::<Context>();
        // SAFETY: the code is installed, and was recorded for this frame's layout. The context is
        // the start of the VM, which is not used until the call returns, and helpers leave the
        // stack alone. Code is only dropped by the interpreter.
        let count = unsafe { run(context, entry, inputs, budget) };
        if let Ok(count) = usize::try_from(count) {
            self.place_results(start, count);
            return self.return_values(start, count);
        }
        self.stack.frames.pop();
        let call = Call {
            results: root.results as usize,
            flags: root.flags,
            ..Call::in_place(start, 0, root.want)
        };
        let (departure, outside) = self.rebuild_frames(call);
        let may_extend = match outside {
            Some(outside) => self.finish_outside_call(outside)?,
            None => true,
        };
        self.jit.stats.guard_failures += 1;
        self.count_exit(departure, may_extend);
        Ok(())
    }

    fn place_results(&mut self, at: usize, count: usize) {
        self.reserve_stack(at + count);
        let results = &self.heap.context.results[..count];
        self.stack.values[at..].iter_mut().zip(results).for_each(|(to, &slot)| *to = value(slot));
    }

    /// Pushes the frames of every activation that has left, the first of which `call` made.
    fn rebuild_frames(&mut self, mut call: Call) -> (Departure, Option<Outside>) {
        let mut resumed = self.jit.resumed.take().unwrap_or_default();
        let mut last = None;
        let context = |vm: &mut Vm| std::ptr::from_mut(vm).cast::<Context>();
        // SAFETY: as for `run`, and nothing has collected or dropped code since.
        while let Some(token) = unsafe { take_exit(context(self), &mut resumed) } {
            let (unit, root_depth) = (UnitId(token), self.stack.frames.len());
            let outside = restore(&mut self.stack, &self.jit.units[&unit], &resumed, call);
            call = outside.as_ref().map_or(call, |outside| outside.call);
            let exit = resumed.exit().expect("the recorder names every exit");
            last = Some((Departure { unit, exit, root_depth }, outside));
        }
        self.jit.resumed = Some(resumed);
        last.expect("compiled code left through a snapshot")
    }

    /// Ends a call whose callee left no frames, and tells whether it simply returned.
    fn finish_outside_call(&mut self, Outside { call, varargs, count }: Outside) -> Result<bool> {
        if let Ok(count) = usize::try_from(count) {
            self.place_results(call.function, count);
            self.deliver(call.function, count, call.results, call.want)?;
            return Ok(true);
        }
        let (values, unfinished) = self.jit.unfinished.take().unwrap_or_else(|| {
            // The native stack had no room. The inputs are a frame, with the varargs in front.
            let count = self.heap.context.refused.take().expect("a call fails for some reason");
            let mut values: Vec<_> =
                self.heap.context.results[..count].iter().copied().map(value).collect();
            values.rotate_left(varargs);
            (values, Unfinished::Deferred)
        });
        self.place(call.function, &values);
        let call = Call { args: values.len() - 1, ..call };
        match unfinished {
            Unfinished::Deferred => self.call(call)?,
            Unfinished::Ended(outcome) => self.finish_native(call, outcome)?,
        }
        Ok(false)
    }
}

/// Writes one activation's frames, and gives the call that it was waiting for.
fn restore(stack: &mut Stack, unit: &Unit, resumed: &Resumed, root: Call) -> Option<Outside> {
    let origin = root.function;
    for frame in resumed.frames() {
        let position = unit.position(frame.position);
        let link = position.link;
        let tail = if link.is_tail { Frame::TAIL } else { 0 };
        let call = match position.parent {
            None => Call { flags: root.flags | tail, ..root },
            Some(_) => {
                let in_place = Call::in_place(origin + link.start as usize, 0, link.want);
                Call { results: origin + link.results as usize, flags: tail, ..in_place }
            }
        };
        let base = origin + position.base() as usize;
        let end = match position.activity {
            Activity::Outside => {
                let (varargs, count) = (position.varargs as usize, frame.values[0].bits as i64);
                return Some(Outside { call, varargs, count });
            }
            Activity::Running { proto, top, .. } => {
                stack.top = origin + top.unwrap_or(0) as usize;
                stack.top.max(base + proto.frame_size as usize)
            }
            Activity::Calling { proto, .. } => base + proto.frame_size as usize,
        };
        if end > stack.values.len() {
            stack.values.resize(end.max(stack.values.len() * 3 / 2), Value::NIL);
        }
        let values = &mut stack.values[origin..];
        for (&offset, &slot) in unit.slots(frame.position).iter().zip(frame.values) {
            values[offset as usize] = value(slot);
        }
        push_frame(stack, position, call);
    }
    None
}
