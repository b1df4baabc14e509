//! Records coroutines that are resumed within the trace, as frames inlined into their resumer.
//!
//! A frame of the `resume` itself parts the two. The frame after it is the coroutine's *root*: the
//! outermost of its frames that the trace holds.

use moonwake_ir::{Descr, Kind, Opcode, Operand};
use moonwake_syntax::Instr;

use super::emit::{Recorder, Symbol, Traced};
use super::{Inlined, Recorded, Sequel, Untraceable};
use crate::heap::Gc;
use crate::jit::catalog::Field;
use crate::jit::frames::Template;
use crate::jit::helpers::{self, Helper};
use crate::jit::switching::{Landing, Layout};
use crate::jit::unit::{Activity, Link, Position};
use crate::object::{Frame, Proto, Resumer, Stack, Status, Want};
use crate::value::Tag;

/// The most values that a frame brings from a coroutine's stack.
const MOST_VALUES: usize = 100;

/// A frame on a coroutine's stack that waits for a call.
struct Waiting {
    proto: Gc<Proto>,
    pc: u32,
    varargs: u32,
    /// The link of that call, with offsets from the frame's start.
    callee: Link,
}

/// The caller of a stack's innermost frame, if it waits in a plain call.
fn waiting_frame(stack: &Stack) -> Recorded<Waiting> {
    let [.., caller, callee] = stack.frames[..] else { return Err(Untraceable) };
    let (proto, pc) = stack.position(&caller).ok_or(Untraceable)?;
    let is_call = matches!(
        proto.instr(pc),
        Instr::Call { .. } | Instr::TailCall { .. } | Instr::IterCall { .. }
    );
    let start = (callee.start() - caller.start()) as u32;
    let callee = Link { start, results: start, want: callee.want, is_tail: false };
    is_call.then_some(Waiting { proto, pc, varargs: caller.varargs, callee }).ok_or(Untraceable)
}

impl Recorder<'_> {
    /// The index of the running coroutine's root, if the trace resumed it.
    pub(super) fn coroutine_root(&self) -> Option<usize> {
        Some(self.session.frames.iter().rposition(|frame| frame.resumes.is_some())? + 1)
    }

    pub(super) fn is_at_coroutine_root(&self) -> bool {
        self.coroutine_root() == Some(self.session.frames.len() - 1)
    }

    /// Calls a helper that switches or declines, and gives its count of results.
    fn switch(&mut self, helper: &Helper, args: &[Operand]) -> Operand {
        let count = self.call_helper(Kind::Int, helper, args);
        self.guard_done(count);
        count
    }

    fn result(&mut self, count: Operand, n: usize) -> Symbol {
        let args = [count, Operand::int(n as i64)];
        Symbol::unknown(self.define(Kind::Dyn, Opcode::CallResult, &args, Descr::None).into())
    }

    /// What tells a helper to expect `waiting`, and the slots that it will give.
    fn landing(&mut self, waiting: &Waiting) -> Recorded<(Operand, Box<[u32]>)> {
        let &Waiting { proto, pc, varargs, callee } = waiting;
        let activity = Activity::Calling { proto, pc, callee: callee.start };
        let id = self.unit.intern(Position { parent: None, link: Link::ROOT, varargs, activity });
        let slots: Box<[u32]> = self.unit.slots(id).into();
        (slots.len() <= MOST_VALUES).then_some(()).ok_or(Untraceable)?;
        self.keep(proto);
        proto.has_yielded.set(true);
        let landing =
            || Box::new(Landing { pc: proto.code_at(pc + 1), varargs, slots: slots.clone() });
        let landing: *const Landing = &**self.unit.landings.entry(id).or_insert_with(landing);
        Ok((Operand::int(landing as i64), slots))
    }

    fn root_link(&self) -> Link {
        let start = self.frame().link.start + 2;
        Link { start, results: start, ..Link::ROOT }
    }

    /// Makes `waiting` the root, with the values that a helper gave, and returns `results` to it.
    fn land(
        &mut self,
        waiting: Waiting,
        slots: &[u32],
        count: Operand,
        results: &[Symbol],
    ) -> Sequel {
        let (link, Waiting { proto, pc, varargs, callee }) = (self.root_link(), waiting);
        for (n, &slot) in slots.iter().enumerate() {
            let value = self.result(count, n);
            self.session.set(link.start + slot, value);
        }
        self.session.frames.push(Inlined { pc, ..Inlined::new(proto, link, varargs) });
        self.session.is_after_return = true;
        let start = link.start + callee.start;
        self.deliver(results, Link { start, results: start, ..callee })
    }

    /// `call` is the native, and then the coroutine unless that is the native's upvalue.
    pub(super) fn resume(
        &mut self,
        mut call: Vec<Traced>,
        link: Link,
        by: Resumer,
    ) -> Recorded<Sequel> {
        if let Some(wrapped) = call[0].value.as_native().filter(|_| by == Resumer::Wrap) {
            let native = self.payload(&mut call[0]);
            call.insert(
                1,
                Traced::new(Symbol::unknown(self.load(native, Field::Upvalue)), wrapped.upvalue(0)),
            );
        }
        let thread = call.get(1).and_then(|thread| thread.value.as_thread()).ok_or(Untraceable)?;
        if thread.hook.get().is_active()
            || self.session.frames.len() > super::calls::DEEPEST_INLINING
        {
            return Err(Untraceable);
        }
        let (reference, mode) = (self.expect(&mut call[1], Tag::Thread)?, Operand::int(by as i64));
        let stack = thread.stack.borrow();
        if thread.status.get() == Status::Suspended {
            let waiting = waiting_frame(&stack)?;
            let (landing, slots) = self.landing(&waiting)?;
            let count = self.switch(&helpers::RESUME, &[reference, mode, landing]);
            self.push_resumer(&call, link, by);
            let args: Vec<_> = call[2..].iter().map(|arg| arg.symbol).collect();
            return Ok(self.land(waiting, &slots, count, &args));
        }
        let function = stack.values.first().filter(|_| thread.status.get() == Status::Fresh);
        let proto = function.and_then(|function| function.as_closure()).ok_or(Untraceable)?.proto;
        let mut frame = call[1..].to_vec();
        let varargs = super::calls::arrange(proto, &mut frame)?;
        let expected = self.reference(proto);
        let count = self.switch(&helpers::START, &[reference, mode, expected]);
        frame[varargs as usize].symbol = self.result(count, 0);
        self.push_resumer(&call, link, by);
        Ok(self.push_inlined(proto, &frame, self.root_link(), varargs))
    }

    fn push_resumer(&mut self, call: &[Traced], link: Link, by: Resumer) {
        self.session.top = None;
        (link.start..)
            .zip(&call[..2])
            .for_each(|(slot, value)| self.session.set(slot, value.symbol));
        let frame = Inlined { resumes: Some(by), ..Inlined::new(self.frame().proto, link, 0) };
        self.session.frames.push(frame);
    }

    /// Gives the coroutine's frames back to it, waiting for a call of `callee` with this link.
    fn store_frames(&mut self, root: usize, callee: Symbol, link: Link, yields: bool) {
        let innermost = self.calling_position(self.session.frames.len() - 1, link.start);
        let innermost = self.unit.intern(innermost);
        let frames = self.unit.chain(innermost).into_iter().skip(root);
        let mut layout: Vec<_> = frames.map(|id| self.unit.template(id).clone()).collect();
        let slots = layout.iter().flat_map(|frame| &frame.slots);
        let values = slots.map(|&slot| self.session.get(slot).unwrap_or(Symbol::NIL).boxed);
        let values: Vec<_> = values.chain([callee.boxed]).collect();
        let awaited = Position { parent: None, link, varargs: 0, activity: Activity::Outside };
        layout.push(Template::new(&awaited, [link.start].into()));
        let layouts = &mut self.unit.layouts;
        let layout =
            layouts.entry((innermost, link)).or_insert_with(|| Box::new(Layout::new(&layout)));
        let layout = Operand::int(std::ptr::from_ref::<Layout>(layout) as i64);
        self.switch(
            &helpers::STORE_FRAMES,
            &[&[layout, Operand::int(yields.into())], &values[..]].concat(),
        );
        self.session.frames.truncate(root);
        self.session.top = None;
    }

    /// Goes back to the resumer, whose `resume` is the innermost frame, with these values.
    fn return_to_resumer(&mut self, values: &[Traced]) -> Sequel {
        let resumer = self.session.frames.pop().expect("a coroutine has a resumer");
        let success = (resumer.resumes == Some(Resumer::Resume)).then(|| self.constant(true));
        let results: Vec<_> = success.iter().chain(values).map(|value| value.symbol).collect();
        self.session.is_after_return = true;
        self.deliver(&results, resumer.link)
    }

    pub(super) fn yield_values(&mut self, call: &[Traced], link: Link) -> Recorded<Sequel> {
        let root = self.coroutine_root().ok_or(Untraceable)?;
        let blocks = |frame: &Inlined| frame.proto.builtin.get().frame_flags & Frame::NO_YIELD != 0;
        if self.session.frames[root..].iter().any(blocks) {
            return Err(Untraceable);
        }
        self.store_frames(root, call[0].symbol, link, true);
        Ok(self.return_to_resumer(&call[1..]))
    }

    /// Calls a function that may yield and cannot be inlined, by making it the root.
    pub(super) fn call_as_root(
        &mut self,
        root: usize,
        proto: Gc<Proto>,
        frame: &[Traced],
        link: Link,
        varargs: u32,
    ) -> Sequel {
        self.store_frames(root, Symbol::NIL, link, false);
        self.push_inlined(proto, frame, self.root_link(), varargs)
    }

    pub(super) fn return_from_root(&mut self, values: &[Traced]) -> Recorded<Sequel> {
        // The interpreter's stack is the coroutine's, and its innermost frame is the root.
        if self.vm.frame().want == Want::RESUMER {
            self.switch(&helpers::FINISH, &[]);
            self.session.frames.pop();
            return Ok(self.return_to_resumer(values));
        }
        let waiting = waiting_frame(&self.vm.stack)?;
        let (landing, slots) = self.landing(&waiting)?;
        let count = self.switch(&helpers::RETURN, &[landing]);
        self.session.frames.pop();
        let results: Vec<_> = values.iter().map(|value| value.symbol).collect();
        Ok(self.land(waiting, &slots, count, &results))
    }
}
