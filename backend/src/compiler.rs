//! Drives Cranelift, and owns the code that comes out.
//!
//! Invariant: only verified graphs are lowered, and a [`Code`] keeps alive everything whose address
//! its machine code holds, other than what the guest gave.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use moonwake_ir::{Graph, OpClass};
use moonwake_resume::{ResumeData, Slots};

use crate::context::Unit;
use crate::lower::{Linkage, lower};
use crate::memory::CodeMemory;
use crate::trampolines::Trampolines;
use crate::{Error, Runtime};

/// How to compile one graph. The default is the fastest.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Keeps Cranelift's input with the code, as text.
    pub clif: bool,
    /// Keeps the machine instructions likewise.
    pub asm: bool,
    /// Whether saved variables share the slots of the frame.
    pub slots: Slots,
}

/// Compiles graphs for one guest. It reuses its working memory, and may move to another thread.
pub struct Compiler {
    runtime: Runtime,
    generator: Generator,
    /// Made when a graph first needs them.
    trampolines: Option<Arc<Trampolines>>,
}

/// Cranelift, set up for the host.
pub(crate) struct Generator {
    pub isa: OwnedTargetIsa,
    pub context: cranelift_codegen::Context,
}

impl Generator {
    fn new() -> Result<Generator, Error> {
        let unsupported = |cause: &dyn ToString| Error::UnsupportedHost(cause.to_string());
        let mut flags = settings::builder();
        let checks = if cfg!(debug_assertions) { "true" } else { "false" };
        // The optimizer has done all folding and hoisting, and Cranelift's would only cost time.
        for (name, value) in [
            ("opt_level", "none"),
            ("enable_verifier", checks),
            ("unwind_info", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).map_err(|cause| unsupported(&cause))?;
        }
        let builder = cranelift_native::builder().map_err(|cause| unsupported(&cause))?;
        let isa = builder.finish(settings::Flags::new(flags)).map_err(|e| unsupported(&e))?;
        if isa.pointer_bits() != 64 || !cfg!(unix) {
            return Err(unsupported(&"it is not a 64-bit Unix"));
        }
        Ok(Generator { isa, context: cranelift_codegen::Context::new() })
    }

    /// Compiles the function in the context, and gives its machine code.
    pub fn generate(&mut self) -> Result<&[u8], Error> {
        let compiled = self.context.compile(&*self.isa, &mut ControlPlane::default());
        let compiled = compiled.map_err(|error| Error::Codegen(format!("{:?}", error.inner)))?;
        match compiled.buffer.relocs() {
            [] => Ok(compiled.code_buffer()),
            _ => Err(Error::Codegen("the processor lacks an instruction".into())),
        }
    }
}

impl Compiler {
    /// A compiler for the processor that this runs on.
    pub fn new(runtime: Runtime) -> Result<Compiler, Error> {
        Ok(Compiler { runtime, generator: Generator::new()?, trampolines: None })
    }

    /// Verifies and compiles a graph, which need not be optimized.
    pub fn compile(&mut self, graph: &Graph, settings: Settings) -> Result<Code, Error> {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        moonwake_ir::verify(graph).map_err(Error::Malformed)?;
        let (resume, plan) = ResumeData::new(graph, settings.slots).map_err(Error::Resume)?;
        let token = AtomicU64::new(TOKENS.fetch_add(1, Ordering::Relaxed));
        let unit = Arc::new(Unit { resume, runtime: self.runtime, token });

        let has_slow_path = |class| matches!(class, OpClass::Allocate | OpClass::Store);
        if self.trampolines.is_none() && graph.ops().any(|op| has_slow_path(op.opcode.class())) {
            self.trampolines = Some(Arc::new(Trampolines::new(&mut self.generator, self.runtime)?));
        }
        let linkage = Linkage {
            unit: &unit,
            convention: self.generator.isa.default_call_conv(),
            allocate: self.trampolines.as_ref().map_or(0, |all| all.allocate()),
            remember: self.trampolines.as_ref().map_or(0, |all| all.remember()),
        };
        let context = &mut self.generator.context;
        context.clear();
        context.set_disasm(settings.asm);
        let tables = lower(graph, &plan, linkage, &mut context.func);
        let clif = settings.clif.then(|| context.func.display().to_string());

        let bytes = self.generator.generate()?;
        let (size, memory) = (bytes.len(), CodeMemory::new(bytes).map_err(Error::Memory)?);
        let asm = self.generator.context.take_compiled_code().and_then(|code| code.vcode);
        let _trampolines = self.trampolines.clone();
        Ok(Code { memory, size, unit, tables, _trampolines, clif, asm })
    }
}

/// A compiled graph. Dropping it frees its machine code.
#[derive(Debug)]
pub struct Code {
    memory: CodeMemory,
    size: usize,
    unit: Arc<Unit>,
    /// The entries of its lookups.
    tables: Vec<Vec<u64>>,
    _trampolines: Option<Arc<Trampolines>>,
    clif: Option<String>,
    asm: Option<String>,
}

impl Code {
    /// The address to give to [`run`](crate::run), or to `call_unit`.
    #[inline]
    pub fn entry(&self) -> usize {
        self.memory.entry()
    }

    /// The length of the machine code in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The bytes that its pages, its tables and its resume data take.
    pub fn footprint(&self) -> usize {
        let tables: usize = self.tables.iter().map(|table| size_of_val(&table[..])).sum();
        self.memory.footprint() + tables + self.unit.resume.size()
    }

    /// What [`take_exit`](crate::take_exit) gives for this code. It is unique until it is set.
    #[inline]
    pub fn token(&self) -> u64 {
        self.unit.token.load(Ordering::Relaxed)
    }

    /// Replaces the token, for example by an index into the guest's own table.
    pub fn set_token(&mut self, token: u64) {
        self.unit.token.store(token, Ordering::Relaxed);
    }

    /// Cranelift's input, if [`Settings::clif`] asked for it.
    pub fn clif(&self) -> Option<&str> {
        self.clif.as_deref()
    }

    /// The machine instructions, if [`Settings::asm`] asked for them.
    pub fn asm(&self) -> Option<&str> {
        self.asm.as_deref()
    }
}
