//! Turns source into prototypes, and gives a stub its code when it is first called.
//!
//! Invariant: no frame runs a stub.

use moonwake_heap::{Chunk, Closure, Gc, Heap, Interpreter, OutOfMemory, Proto, Value};
use moonwake_syntax::{Excerpt, Function, Nested, SyntaxError};

use super::code::lower;
use crate::error::{Error, Result};
use crate::spare_stack::on_spare_stack;
use crate::vm::Vm;

impl Vm {
    /// Runs the compiler, if there is memory for that.
    pub fn compile(
        &self,
        source: &[u8],
        excerpt: Option<&Excerpt>,
        nested: Nested,
    ) -> Result<std::result::Result<Function, SyntaxError>> {
        let nested = if self.shows_bytecode { Nested::Compiled } else { nested };
        // A list that doubles needs its size again, if only for a moment.
        let allows = |bytes: usize| bytes <= self.heap.room() && self.heap.can_spare(2 * bytes);
        moonwake_syntax::compile_part(source, excerpt, nested, &allows).or(Err(OutOfMemory.into()))
    }

    fn interpreter(&self) -> Interpreter {
        Interpreter { lower, entry: self.services.entry_without_code }
    }

    /// A closure of a function of `chunk`, with fresh upvalues of which the first
    /// is `environment`.
    pub fn instantiate(
        &mut self,
        function: Function,
        chunk: Gc<Chunk>,
        environment: Value,
    ) -> Result<Gc<Closure>> {
        if self.shows_bytecode && !chunk.is_library {
            let name = String::from_utf8_lossy(&chunk.short_name()).into_owned();
            let text = format!("# ==== {name}: bytecode\n{}\n", function.listing());
            // A closed standard error is no reason to stop the program.
            let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
        }
        let proto = self.heap.new_proto(function, chunk, self.interpreter())?;
        let cell = |heap: &mut Heap, n| heap.new_cell((n == 0).then_some(environment).into());
        Ok(self.heap.new_closure(proto, cell))
    }

    /// Must precede a frame of `proto`, or a look at its instructions.
    #[inline(always)]
    pub fn ensure_code(&mut self, proto: Gc<Proto>) -> Result<()> {
        if proto.is_stub() { self.complete_stub(proto) } else { Ok(()) }
    }

    #[cold]
    #[inline(never)]
    fn complete_stub(&mut self, stub: Gc<Proto>) -> Result<()> {
        // Compiling recurses once for each level of nesting, which a small thread has no room for.
        let complete = || {
            let Function { origin, first_line, upvalues, .. } = &stub.function;
            let excerpt = Excerpt { origin, first_line: *first_line, upvalues };
            let source = &stub.chunk.source.bytes()[..origin.text.end as usize];
            let compiled = self.compile(source, Some(&excerpt), Nested::Stubs)?;
            let function = compiled.map_err(|error| Error::runtime(error.to_string()))?;
            // SAFETY: a stub has no code to borrow, and those who ask for it hold only handles.
            Ok(unsafe { self.heap.complete_stub(stub, function, self.interpreter()) }?)
        };
        on_spare_stack(complete).ok_or(OutOfMemory)?
    }
}
