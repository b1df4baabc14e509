//! The loop that runs a program.
//!
//! `fast` runs the common cases of instructions in their lowered form, and hands the rest to
//! [`Vm::step`]. At each `poll` the loop serves requests, and may go on in compiled code.

mod collect;
mod common;
mod fast;
mod poll;

use moonwake_heap::{Value, Want};
use moonwake_syntax::Instr;

use crate::error::{Error, Fault, Halt, Result};
use crate::jit::{Engine, Jit, JitOptions};
use crate::library;
use crate::vm::{LibraryOptions, Services, Vm};

impl Engine {
    /// A VM with the standard library.
    pub fn new(jit: JitOptions, library: LibraryOptions) -> Box<Engine> {
        let services = Services {
            collect: |vm, force_major, top| Engine::of(vm).collect_garbage(force_major, top),
            compile_body: library::compile_body,
        };
        // SAFETY: it goes into an engine at once.
        let mut vm = unsafe { Vm::new(library, services) };
        vm.shows_bytecode = jit.dumps.bytecode;
        let mut engine = Box::new(Engine { jit: Jit::new(jit, vm.heap.meter()), vm });
        assert!(library::install(&mut engine).is_ok(), "no memory for the standard library");
        engine
    }

    /// Calls the first of `call` with the others, while no Lua code is running or from a native
    /// that has a frame. The function must catch its own errors, and must not yield.
    /// After [`Halt::Returned`] its results are in transit.
    pub fn call_from_host(&mut self, call: &[Value]) -> Halt {
        self.stop_recording();
        let mut outcome = self.vm.call_above(self.vm.stack.frame_end(), call, Want::HOST);
        let halt = loop {
            outcome = match outcome {
                Err(Error(fault)) => match *fault {
                    Fault::Halt(halt) => break halt,
                    Fault::OutOfMemory => Err(self.memory_error()),
                    fault => self.raise(fault),
                },
                Ok(()) => self.run(),
            };
        };
        self.stop_recording();
        halt
    }

    /// Interprets until an error or a halt.
    fn run(&mut self) -> Result<()> {
        loop {
            self.resume_recording();
            if !self.stepping {
                fast::run(self)?;
            } else if !self.call_hook()? {
                library::compile_all(self)?;
                self.record_step();
                self.step_and_poll()?;
            }
        }
    }

    /// Runs one instruction.
    #[inline(never)]
    fn step_and_poll(&mut self) -> Result<()> {
        let proto = self.closure().proto;
        let pc = proto.pc_of(self.frame().pc);
        let live = match proto.instr(pc) {
            Instr::Enter => proto.function.params,
            Instr::Loop { live, .. } => live,
            _ => return self.step(),
        };
        self.step()?;
        self.poll(proto, pc, self.frame().base as usize + usize::from(live))
    }
}
