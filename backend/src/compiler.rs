//! Compiles graphs for the host, and owns the code that comes out.
//!
//! Invariant: only verified graphs are lowered, and a [`Code`] keeps alive everything whose address
//! its machine code holds, other than what the guest gave.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use moonwake_ir::{Graph, OpClass};
use moonwake_resume::{ResumeData, Slots};

use crate::context::Unit;
use crate::generator::Generator;
use crate::lower::{Convention, Linkage, Lowered, Role, lower};
use crate::memory::CodeMemory;
use crate::trampolines::Trampolines;
use crate::{Error, Finisher, Runtime, Target};

/// How to compile one graph. By default Cranelift generates the code.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// Keeps Cranelift's input with the code, as text.
    pub clif: bool,
    /// Keeps the machine instructions likewise.
    pub asm: bool,
    /// Whether saved variables share the slots of the frame.
    pub slots: Slots,
    /// Prefers a quick compilation to quick code, where the host and the graph allow. It has no
    /// effect together with `asm`.
    pub quick: bool,
    /// Uses the same generator as `quick`, but gives registers out by how often each block runs. That
    /// beats Cranelift's code for workers, whose calls are many and whose leaves are short.
    pub prioritize: bool,
    /// The graph is a worker, as for [`Compiler::compile_worker`].
    pub worker: bool,
}

/// Compiles graphs for one guest. It reuses its working memory, and may move to another thread.
pub struct Compiler {
    runtime: Runtime,
    generator: Generator,
    /// Made when a graph first needs them.
    trampolines: Option<Arc<Trampolines>>,
}

impl Compiler {
    /// A compiler for the processor that this runs on.
    pub fn new(runtime: Runtime) -> Result<Compiler, Error> {
        Ok(Compiler { runtime, generator: Generator::new(Target::HOST)?, trampolines: None })
    }

    /// Verifies and compiles a graph, which need not be optimized.
    pub fn compile(&mut self, graph: &Graph, settings: Settings) -> Result<Code, Error> {
        self.compile_linked(graph, &[], settings)
    }

    /// Compiles a *worker*: a graph whose first input is its own address, which it only uses to call
    /// itself behind a `guard_stack_room`. These calls pass their inputs in registers. So only the
    /// worker and the graphs of [`compile_linked`](Self::compile_linked) may call the code. It
    /// must not get a [`Finisher`], since its callers may rely on what it writes.
    pub fn compile_worker(&mut self, graph: &Graph, settings: Settings) -> Result<Code, Error> {
        self.compile_linked(graph, &[], Settings { worker: true, ..settings })
    }

    /// Compiles a graph that calls `worker` by its address, as that calls itself.
    pub fn compile_entry(
        &mut self,
        graph: &Graph,
        worker: &Code,
        settings: Settings,
    ) -> Result<Code, Error> {
        self.compile_linked(graph, &[worker], settings)
    }

    /// Compiles a graph that calls any number of `workers` in that way. It may be one itself.
    pub fn compile_linked(
        &mut self,
        graph: &Graph,
        workers: &[&Code],
        settings: Settings,
    ) -> Result<Code, Error> {
        moonwake_ir::verify(graph).map_err(Error::Malformed)?;
        let callees = workers.iter().filter_map(|it| Some((it.entry(), it.convention.as_ref()?)));
        let role = Role { own: None, callees: &callees.collect::<Vec<_>>() };
        if !settings.worker {
            return self.compile_as(role, graph, settings);
        }
        let convention = Convention::of(graph, self.generator.convention())?;
        let role = Role { own: Some(&convention), ..role };
        let code = self.compile_as(role, &convention.prepare(graph), settings)?;
        Ok(Code { convention: Some(convention), ..code })
    }

    fn compile_as(&mut self, role: Role, graph: &Graph, settings: Settings) -> Result<Code, Error> {
        static TOKENS: AtomicU64 = AtomicU64::new(0);
        role.check(graph)?;
        let is_own = cfg!(target_arch = "x86_64")
            && (settings.quick || settings.prioritize)
            && !settings.asm
            && graph.vectors.is_empty();
        // The careful allocator gives no register to what only exits need, if others could use it.
        let encode =
            if is_own && !settings.quick { ResumeData::saving_late } else { ResumeData::new };
        let (resume, plan) = encode(graph, settings.slots).map_err(Error::Resume)?;
        let token = AtomicU64::new(TOKENS.fetch_add(1, Ordering::Relaxed));
        let unit =
            Arc::new(Unit { resume, runtime: self.runtime, token, finisher: OnceLock::new() });

        let has_slow_path = |class| matches!(class, OpClass::Allocate | OpClass::Store);
        if self.trampolines.is_none() && graph.ops().any(|op| has_slow_path(op.opcode.class())) {
            self.trampolines = Some(Arc::new(Trampolines::new(&mut self.generator, self.runtime)?));
        }
        let linkage = Linkage {
            unit: Arc::as_ptr(&unit).expose_provenance(),
            allocate: self.trampolines.as_ref().map_or(0, |all| all.allocate()),
            remember: self.trampolines.as_ref().map_or(0, |all| all.remember()),
            is_listing: false,
            role,
        };
        let Lowered { tables, odds } = lower(graph, &plan, linkage, &mut self.generator);
        let clif = settings.clif.then(|| self.generator.clif());
        let odds = (!settings.quick).then_some(&odds);
        let quick = is_own.then(|| self.generator.generate_quickly(odds)).flatten();
        let is_quick = quick.is_some() && settings.quick;
        let (bytes, asm) = match quick {
            Some(bytes) => (bytes, None),
            None => self.generator.generate(settings.asm)?,
        };
        let (size, memory) = (bytes.len(), CodeMemory::new(&bytes).map_err(Error::Memory)?);
        self.generator.trim();
        let _trampolines = self.trampolines.clone();
        Ok(Code { memory, size, unit, tables, _trampolines, clif, asm, is_quick, convention: None })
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
    is_quick: bool,
    /// If it is a worker.
    convention: Option<Convention>,
}

impl Code {
    /// The address to give to [`run`](crate::run), or to `call_unit`.
    #[inline]
    pub fn entry(&self) -> usize {
        self.memory.entry()
    }

    /// Whether [`Settings::quick`] had an effect, so that compiling again would give better code.
    pub fn is_quick(&self) -> bool {
        self.is_quick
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

    /// Has `finisher` called at each exit. Only the first that is set counts.
    pub fn set_finisher(&mut self, finisher: Finisher) {
        self.unit.finisher.get_or_init(|| finisher);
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
