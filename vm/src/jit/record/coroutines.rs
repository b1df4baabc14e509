//! Records coroutines that are resumed within the trace, as frames inlined into their resumer.
//!
//! A frame of the `resume` itself parts the two. The frame after it is the coroutine's *root*: the
//! outermost of its frames that the trace holds. Those further out stay on the coroutine's stack
//! until they are returned to. The trace gives its frames back when the coroutine yields, or to
//! make room for a recursive call.
//!
//! Invariant: meanwhile `Vm::thread` is the coroutine, which is active and knows its resumer, but
//! its stack stays parked. An exit completes the switch.

use moonwake_heap::{Frame, Gc, Proto, Resumer, Stack, Status, Tag, Thread, Want};
use moonwake_ir::{Kind, Opcode, Operand};
use moonwake_syntax::Instr;

use super::calls::{DEEPEST_INLINING, arrange};
use super::emit::{Recorder, Symbol, Traced};
use super::stacks::{Layout, View};
use super::{Inlined, Recorded, Sequel, Untraceable};
use crate::jit::catalog::Field;
use crate::jit::frames::Template;
use crate::jit::helpers;
use crate::jit::position::{Activity, Link, Position};

/// The most values that a frame brings from a coroutine's stack.
const MOST_VALUES: usize = 100;

/// A frame on a coroutine's stack that waits for a call.
struct Waiting {
    proto: Gc<Proto>,
    pc: u32,
    varargs: u32,
    /// The link of that call, and its live slots, with offsets from the frame's start.
    callee: Link,
    slots: Box<[u32]>,
}

/// A stack's innermost call, if it is a plain one: the caller's function, position and varargs,
/// and the link.
type Call = (Gc<Proto>, u32, u32, Link);

fn innermost_call(stack: &Stack) -> Option<Call> {
    let [.., caller, callee] = stack.frames[..] else { return None };
    let (proto, pc) = stack.position(&caller)?;
    let is_call = matches!(
        proto.instr(pc),
        Instr::Call { .. } | Instr::TailCall { .. } | Instr::IterCall { .. }
    );
    let start = (callee.start() - caller.start()) as u32;
    let link = Link { start, results: start, want: callee.want, is_tail: false };
    is_call.then_some((proto, pc, caller.varargs, link))
}

/// The frame of a function that is about to start, or with no function that of a native.
fn starting_frame(proto: Option<Gc<Proto>>, link: Link, varargs: u32) -> Template {
    let running = |proto| Activity::Running { proto, pc: 0, top: None };
    let activity = proto.map_or(Activity::Outside, running);
    let slots = if proto.is_some() { Box::default() } else { [link.start].into() };
    let mut frame = Template::new(&Position { link, varargs, activity }, slots);
    frame.nests = proto.is_some_and(|proto| proto.role.get().nests);
    frame
}

impl Recorder<'_, '_> {
    /// The index of the running coroutine's root, if the trace resumed it and it may yield here.
    pub(super) fn yieldable_root(&self) -> Option<usize> {
        let is_plain = |frame: &Inlined| frame.proto.role.get().frame_flags == 0;
        self.shadow.coroutine_root().filter(|&root| self.shadow.frames[root..].iter().all(is_plain))
    }

    /// Specializes for whether the running coroutine may yield, unless only frames that the trace
    /// does not have could tell.
    pub(super) fn is_yieldable(&mut self) -> Option<bool> {
        if self.vm.thread != self.vm.main_thread {
            return self.yieldable_root().map(|_| true);
        }
        let running = self.load(self.vm.address(), Field::Running);
        let main = self.reference(self.vm.main_thread);
        self.guard_value(running, main);
        Some(false)
    }

    /// The stack of the coroutine whose root has this index.
    fn running_view(&mut self, root: usize) -> Recorded<View> {
        let symbol = self.shadow.get(self.shadow.frames[root - 1].link.start + 1);
        let mut thread = Traced::new(symbol.ok_or(Untraceable)?, self.vm.thread.into());
        let thread = self.payload(&mut thread);
        Ok(self.view(thread))
    }

    fn waiting_frame(&mut self, call: Option<Call>) -> Recorded<Waiting> {
        let (proto, pc, varargs, callee) = call.ok_or(Untraceable)?;
        let activity = Activity::Calling { proto, pc, callee: callee.start };
        self.keep(proto);
        proto.has_yielded.set(true);
        let id = self.trace.intern(self.vm, None, Position { link: Link::ROOT, varargs, activity });
        let slots = self.trace.unit().layout(id).slots.clone();
        (slots.len() <= MOST_VALUES).then_some(()).ok_or(Untraceable)?;
        Ok(Waiting { proto, pc, varargs, callee, slots })
    }

    fn root_link(&self) -> Link {
        let start = self.frame().link.start + 2;
        Link { start, results: start, ..Link::ROOT }
    }

    /// Makes `waiting` the root, with the values on the stack, and returns `results` to it.
    fn land(&mut self, view: View, waiting: Waiting, results: &[Traced]) -> Sequel {
        let (link, Waiting { proto, pc, varargs, callee, slots }) = (self.root_link(), waiting);
        let start = self.pop_frame(view, varargs);
        for slot in slots {
            let value = self.stack_value(view.thread, start, slot);
            self.shadow.set(link.start + slot, value);
        }
        self.shadow.push(&self.vm.jit, proto, link, varargs).pc = pc;
        self.shadow.is_after_return = true;
        let start = link.start + callee.start;
        let results: Vec<_> = results.iter().map(|value| value.symbol).collect();
        self.deliver(&results, Link { start, results: start, ..callee })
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
            let thread = Symbol::unknown(self.load(native, Field::Upvalue));
            call.insert(1, Traced::new(thread, wrapped.upvalue(0)));
        }
        let thread = call.get(1).and_then(|thread| thread.value.as_thread()).ok_or(Untraceable)?;
        if thread.has_hook() || self.shadow.frames.len() > DEEPEST_INLINING || !Frame::IS_WORDS {
            return Err(Untraceable);
        }
        let reference = self.expect(&mut call[1], Tag::Thread)?;
        let status = self.status(reference, thread);
        let has_hook = self.load(reference, Field::HasHook);
        self.guard_value(has_hook, Operand::int(0));
        match status {
            Status::Suspended => {
                let waiting = self.waiting_frame(innermost_call(&thread.stack.borrow()))?;
                let view = self.view(reference);
                self.assume_caller(true, view);
                self.guard_caller(view, waiting.proto, waiting.pc, waiting.varargs);
                self.guard_nesting(view, 0);
                self.enter_coroutine(reference, &call, link, by);
                Ok(self.land(view, waiting, &call[2..]))
            }
            Status::Fresh => {
                let function = thread.stack.borrow().values[0];
                let proto = function.as_closure().ok_or(Untraceable)?.proto;
                self.vm.ensure_code(proto).or(Err(Untraceable))?;
                let mut frame = call[1..].to_vec();
                frame[0] = Traced::new(self.stack_value(reference, Operand::int(0), 0), function);
                self.guard_function(&mut frame[0], proto);
                let varargs = arrange(proto, &mut frame)?;
                let first = Link { want: Want::RESUMER, ..Link::ROOT };
                let first = starting_frame(Some(proto), first, varargs).frame_from(0);
                self.push_first_frame(reference, first);
                self.enter_coroutine(reference, &call, link, by);
                Ok(self.push_inlined(proto, &frame, self.root_link(), varargs))
            }
            _ => Err(Untraceable),
        }
    }

    /// Specializes for a coroutine's status, and gives that.
    fn status(&mut self, reference: Operand, thread: Gc<Thread>) -> Status {
        let actual = self.load(reference, Field::Status);
        self.guard_value(actual, Operand::int(thread.status.get() as i64));
        thread.status.get()
    }

    /// What `coroutine.status` gives.
    pub(super) fn status_name(&mut self, traced: &mut Traced) -> Recorded<Symbol> {
        let thread = traced.value.as_thread().ok_or(Untraceable)?;
        let reference = self.payload(traced);
        if self.status(reference, thread) == Status::Active {
            let running = self.load(self.vm.address(), Field::Running);
            self.assume(thread == self.vm.thread, Opcode::PtrEq, &[reference, running]);
        }
        let name = self.vm.vm.word(self.vm.vm.status_name(thread));
        Ok(self.constant(name).symbol)
    }

    fn enter_coroutine(&mut self, thread: Operand, call: &[Traced], link: Link, by: Resumer) {
        let resumer = self.load(self.vm.address(), Field::Running);
        // This store has a write barrier, which covers those to the coroutine's stack.
        self.store(thread, Field::Resumer, resumer);
        self.store(thread, Field::Status, Operand::int(Status::Active as i64));
        self.store(self.vm.address(), Field::Running, thread);
        self.shadow.top = None;
        (link.start..)
            .zip(&call[..2])
            .for_each(|(slot, value)| self.shadow.set(slot, value.symbol));
        let proto = self.frame().proto;
        self.shadow.push(&self.vm.jit, proto, link, 0).native = Some(Activity::Resuming(by));
    }

    /// Goes back to the resumer of the coroutine whose root has this index, with these values.
    fn leave_coroutine(
        &mut self,
        (thread, root): (Operand, usize),
        status: Status,
        values: &[Traced],
    ) -> Sequel {
        let resumer = self.load(thread, Field::Resumer);
        self.store(thread, Field::Status, Operand::int(status as i64));
        self.store(self.vm.address(), Field::Running, resumer);
        self.shadow.frames.truncate(root);
        let resume = self.shadow.frames.pop().expect("a coroutine has a resumer");
        let is_wrapped = resume.native == Some(Activity::Resuming(Resumer::Wrap));
        let success = (!is_wrapped).then(|| self.constant(true));
        let results: Vec<_> = success.iter().chain(values).map(|value| value.symbol).collect();
        self.shadow.is_after_return = true;
        self.deliver(&results, resume.link)
    }

    /// The frames from `root` on, as they wait for `awaited`.
    fn layout(&mut self, root: usize, awaited: Template) -> Layout {
        let (caller, position) = self.call_site(awaited.link.start);
        let innermost = self.trace.intern(self.vm, caller, position);
        let positions = self.trace.unit().chain(innermost).skip(root);
        let mut frames: Vec<_> = positions.map(|id| self.trace.unit().layout(id).clone()).collect();
        let slots = frames.iter().flat_map(|frame| &frame.slots);
        let values = slots.map(|&slot| self.shadow.get(slot).unwrap_or(Symbol::NIL).boxed);
        let values = values.collect();
        frames.push(awaited);
        Layout { frames, values }
    }

    pub(super) fn yield_values(&mut self, call: &[Traced], link: Link) -> Recorded<Sequel> {
        let root = self.yieldable_root().ok_or(Untraceable)?;
        let view = self.running_view(root)?;
        let mut layout = self.layout(root, starting_frame(None, link, 0));
        layout.values.push(call[0].symbol.boxed);
        self.store_frames(view, layout);
        Ok(self.leave_coroutine((view.thread, root), Status::Suspended, &call[1..]))
    }

    /// Calls a function that may yield and cannot be inlined, by making it the root.
    pub(super) fn call_as_root(
        &mut self,
        root: usize,
        proto: Gc<Proto>,
        frame: &[Traced],
        link: Link,
        varargs: u32,
    ) -> Recorded<Sequel> {
        let view = self.running_view(root)?;
        let layout = self.layout(root, starting_frame(Some(proto), link, varargs));
        self.guard_depth(view, layout.frames.len());
        let nested = layout.frames[1..].iter().filter(|frame| frame.nests).count();
        if nested > 0 {
            self.guard_nesting(view, nested as u8);
        }
        self.store_frames(view, layout);
        self.shadow.frames.truncate(root);
        self.shadow.top = None;
        Ok(self.push_inlined(proto, frame, self.root_link(), varargs))
    }

    pub(super) fn return_from_root(&mut self, values: &[Traced]) -> Recorded<Sequel> {
        let root = self.shadow.frames.len() - 1;
        let view = self.running_view(root)?;
        // The interpreter's stack is the coroutine's, and its innermost frame is the root.
        if !self.assume_caller(self.vm.stack.frames.len() > 1, view) {
            self.call_helper(Kind::Int, &helpers::RELEASE_STACK, &[view.thread]);
            return Ok(self.leave_coroutine((view.thread, root), Status::Finished, values));
        }
        let waiting = self.waiting_frame(innermost_call(&self.vm.stack))?;
        self.guard_caller(view, waiting.proto, waiting.pc, waiting.varargs);
        self.shadow.frames.pop();
        Ok(self.land(view, waiting, values))
    }
}
