//! The loop that runs a program.
//!
//! `fast` runs the common cases of instructions in their lowered form, and hands the rest to
//! [`Vm::step`]. At each `poll` the loop serves requests, and may go on in compiled code.

mod collect;
mod common;
mod fast;
mod poll;

use moonwake_heap::{Gc, Proto, Value, Want, interrupt};
use moonwake_syntax::Instr;

use crate::error::{Error, Fault, Halt, Result};
use crate::exec::{Op, code_of};
use crate::jit::{Engine, Jit, JitOptions, entry_without_code};
use crate::library;
use crate::vm::{LibraryOptions, Pending, Services, Vm};

/// What has come of [`Engine::take_shortcut`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shortcut {
    /// The frame has yet to start.
    Untaken,
    /// The frame is gone, and so many results are in [`Vm::compiled_results`].
    Returned(usize),
    /// The code has left, and [`Engine::finish_compiled`] must follow.
    Left,
}

impl Engine {
    /// A VM with the standard library.
    pub fn new(jit: JitOptions, library: LibraryOptions) -> Box<Engine> {
        let services = Services {
            collect: |vm, is_full, top| Engine::of(vm).collect_garbage(is_full, top),
            compile_body: library::compile_body,
            note_position_hint: |vm| Engine::of(vm).note_position_hint(),
            interpret: |vm| Engine::of(vm).run_segment(),
            entry_without_code: entry_without_code(0),
        };
        // SAFETY: it goes into an engine at once.
        let mut vm = unsafe { Vm::new(library, services) };
        if jit.stress_collector {
            vm.heap.stress_collector();
        }
        vm.shows_bytecode = jit.dumps.bytecode;
        let mut engine = Box::new(Engine { jit: Jit::new(jit, vm.heap.meter()), vm });
        assert!(library::install(&mut engine).is_ok(), "no memory for the standard library");
        moonwake_tracer::Tracer::open_account(&mut *engine);
        engine
    }

    /// Calls the first of `call` with the others, while no Lua code is running or from a native
    /// that has a frame. The function must catch its own errors, and must not yield.
    /// After [`Halt::Returned`] its results are in transit.
    pub fn call_from_host(&mut self, call: &[Value]) -> Halt {
        self.stop_recording();
        let outcome = self.vm.call_above(self.vm.stack.frame_end(), call, Want::HOST);
        self.run_for_host(outcome)
    }

    /// Runs the frame that has just been pushed for `proto` without the interpreter, if it has code.
    #[inline(always)]
    pub fn take_shortcut(&mut self, proto: Gc<Proto>) -> Shortcut {
        let code = &code_of(&proto)[0];
        let is_quiet = !self.stepping && self.heap.requests() == 0 && self.frame().varargs == 0;
        let entry = (code.op.get() == Op::Enter && is_quiet).then(|| self.entry_at(code));
        let Some(Some(entry)) = entry else { return Shortcut::Untaken };
        self.frame_mut().pc = proto.code_at(1);
        let Some(count) = self.enter_compiled(entry) else { return Shortcut::Left };
        self.stack.frames.pop();
        Shortcut::Returned(count)
    }

    /// The rest of a call from the host, whose start has had this `outcome`.
    #[inline]
    pub fn run_for_host(&mut self, mut outcome: Result<()>) -> Halt {
        let halt = loop {
            outcome = match outcome {
                Err(Error(fault)) => match *fault {
                    Fault::Halt(Halt::Returned) => {
                        self.returned = Some(Error(fault));
                        break Halt::Returned;
                    }
                    Fault::Halt(halt) => break halt,
                    Fault::OutOfMemory => Err(self.memory_error()),
                    fault => self.raise(fault),
                },
                Ok(()) => self.run(),
            };
        };
        if self.recorded.is_on {
            self.stop_recording();
        }
        halt
    }

    /// Interprets until an error or a halt.
    fn run(&mut self) -> Result<()> {
        loop {
            self.run_a_while()?;
        }
    }

    /// Interprets until the segment's first frame has returned. Without an error, the results are
    /// in the context, and the segment's top is their number.
    fn run_segment(&mut self) -> Result<()> {
        while !self.stack.frames.is_empty() {
            if self.segments.is_unwinding {
                return Err(self.unwind_segment(Pending::Step));
            }
            self.run_a_while()?;
        }
        Ok(())
    }

    #[inline(always)]
    fn run_a_while(&mut self) -> Result<()> {
        if !self.stepping { fast::run::<false>(self) } else { self.step_observed() }
    }

    /// Runs one instruction that the recorder or a hook must see, and then any that a hook need not.
    #[inline(never)]
    fn step_observed(&mut self) -> Result<()> {
        self.resume_recording();
        if self.stepping && !self.call_hook()? {
            library::compile_all(self)?;
            self.record_step();
            self.step_and_poll()?;
            if self.hook_needs_no_steps() {
                return fast::run::<true>(self);
            }
        }
        Ok(())
    }

    /// Runs one instruction.
    #[inline(never)]
    fn step_and_poll(&mut self) -> Result<()> {
        let proto = self.closure().proto;
        let pc = proto.pc_of(self.frame().pc);
        let live = match proto.instr(pc) {
            Instr::Enter => proto.function.params,
            Instr::Loop { live, .. } => live,
            Instr::SetGlobal { .. } | Instr::Set { .. } => {
                self.step()?;
                if self.heap.requests() & interrupt::INVALIDATED != 0 {
                    self.observe_write(proto, pc);
                }
                return Ok(());
            }
            _ => return self.step(),
        };
        self.step()?;
        self.poll(proto, pc, self.frame().base as usize + usize::from(live))
    }
}
