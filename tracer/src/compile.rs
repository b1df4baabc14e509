//! Turns a region into machine code.
//!
//! Invariant: a job owns all that it needs and never reads the guest's heap. Its constants are only
//! addresses, which the unit keeps alive, and an outcome whose unit is gone is dropped unused.

use std::fmt::{Display, Write};

use moonwake_backend::{self as backend, Code, Compiler, Finisher, Runtime, Settings, Slots};
use moonwake_ir::{BlockId, Graph, Opcode, Operand};
use moonwake_optimizer::{Function, OpRef, Options, Pass, Recursive, optimize_linked};
use moonwake_report::{Obstacle, marked_text, sizes};

use crate::background::processor_seconds;
use crate::census::Census;
use crate::cycles::Cycles;
use crate::observer::{Observed, Probe};
use crate::{Dumps, JitOptions, UnitId, memory, stress, word};

pub struct Job {
    pub unit: UnitId,
    /// What dumps call it.
    pub title: String,
    pub dumps: Dumps,
    pub graph: Graph,
    /// The word from which compiled calls read this unit's entry.
    pub entry_word: Operand,
    /// If better code may follow: the word that its polls count down. Unless it is a refinement, the
    /// code is then quick.
    pub heat: Option<Operand>,
    pub is_refinement: bool,
    /// What the code does not repay.
    pub spared_passes: &'static [Pass],
    pub probe: Option<Probe>,
    /// The words in which the code is to count what it runs.
    pub tally: Option<Census<Operand>>,
    pub stress: Option<stress::Plan>,
    /// The units of which its code is to have copies. Their graphs have its descriptors.
    pub callees: Vec<Job>,
}

impl Job {
    pub fn size(&self) -> usize {
        let twin = self.stress.iter().map(|plan| &plan.twin);
        let own = twin.chain([&self.graph]).map(memory::of_graph);
        own.chain(self.callees.iter().map(Job::size)).sum()
    }

    /// Has `act` work on each graph of its own.
    pub fn for_graphs(&mut self, mut act: impl FnMut(&mut Graph)) {
        act(&mut self.graph);
        self.stress.iter_mut().for_each(|plan| act(&mut plan.twin));
    }

    fn function(&self, edition: Edition) -> Function<'_> {
        let twin = self.stress.as_ref().filter(|_| edition == Edition::Twin);
        let mut function = Function::new(twin.map_or(&self.graph, |plan| &plan.twin));
        function.self_calls = calls_of(function.graph, self.entry_word);
        for callee in &self.callees {
            let calls = calls_of(function.graph, callee.entry_word);
            function.callees.push((calls, callee.function(edition)));
        }
        function
    }

    fn instrument(&self, graph: &mut Graph) {
        self.tally.inspect(|tally| tally.instrument(graph));
        self.probe.as_ref().inspect(|probe| probe.instrument(graph));
        self.stress.as_ref().inspect(|plan| plan.instrument(graph));
        self.heat.inspect(|&word| word::count_polls(graph, word));
    }
}

/// Whether a region is too much for Cranelift's register allocator. With several loops it may spill
/// in the innermost for the sake of the others, and on a large one it takes four times as long.
fn needs_frequencies(region: &Graph) -> bool {
    const LARGE: usize = 400;
    region.ops().nth(LARGE).is_some() || Cycles::of(region).headers().nth(1).is_some()
}

/// The calls that run the unit which has this entry word.
pub fn calls_of(graph: &Graph, entry_word: Operand) -> Vec<OpRef> {
    let loads = graph.ops().filter(|op| op.args[..] == [entry_word]);
    let entries: Vec<Operand> = loads.filter_map(|op| op.result.map(Operand::Var)).collect();
    let mut calls = Vec::new();
    for (block, content) in (0..).map(BlockId).zip(&graph.blocks) {
        for (index, op) in content.ops.iter().enumerate() {
            if op.opcode == Opcode::CallUnit && entries.contains(&op.args[0]) {
                calls.push(OpRef { block, index });
            }
        }
    }
    calls
}

/// The machine code of a unit.
pub struct Compiled {
    code: Code,
    /// What `code` calls in place of itself and of its callees, which must live as long.
    workers: Vec<Code>,
    /// See `stress`.
    twin: Option<Box<Compiled>>,
}

impl Compiled {
    pub fn entry(&self) -> usize {
        self.code.entry()
    }

    pub fn set_finisher(&mut self, finisher: Finisher) {
        self.code.set_finisher(finisher);
        self.twin.iter_mut().for_each(|twin| twin.set_finisher(finisher));
    }

    pub fn twin(&self) -> Option<&Compiled> {
        self.twin.as_deref()
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Code> {
        self.workers.iter().chain([&self.code])
    }

    /// The units whose exits it has.
    pub fn units(&self) -> impl Iterator<Item = UnitId> {
        let twin = self.twin().into_iter().flat_map(Compiled::pieces);
        self.pieces().chain(twin).map(|piece| UnitId(piece.token()))
    }

    pub fn footprint(&self) -> usize {
        let listings = |code: &Code| code.asm().into_iter().chain(code.clif()).map(str::len).sum();
        let own = self.pieces().flat_map(|code| [code.footprint(), listings(code)]);
        own.chain(self.twin().map(Compiled::footprint)).sum()
    }
}

/// Why there is no code.
pub struct Refusal {
    pub message: String,
    /// What will keep any other unit from having code too.
    pub obstacle: Option<Obstacle>,
}

impl Refusal {
    fn of(cause: impl Display) -> Refusal {
        Refusal { message: cause.to_string(), obstacle: None }
    }
}

impl From<backend::Error> for Refusal {
    fn from(error: backend::Error) -> Refusal {
        let obstacle = match &error {
            backend::Error::UnsupportedHost(_) => Some(Obstacle::UnsupportedHost),
            backend::Error::Memory(cause)
                if cause.kind() == std::io::ErrorKind::PermissionDenied =>
            {
                Some(Obstacle::NoExecutableMemory)
            }
            _ => None,
        };
        Refusal { message: error.to_string(), obstacle }
    }
}

/// What a job has cost and shown, whether or not it gave code.
#[derive(Default)]
pub struct Account {
    pub recorded: Census,
    pub emitted: Census,
    pub optimize_seconds: f64,
    pub seconds: f64,
    /// The stages that were asked for.
    pub dump: String,
    /// What the job's probe saw.
    pub observed: Option<Observed>,
}

impl Account {
    fn show(&mut self, job: &Job, stage: &str, text: &dyn Display) {
        let _ = writeln!(self.dump, "# ==== {}: {stage}\n{text}", job.title);
    }

    fn note_graph(
        &mut self,
        job: &Job,
        graph: &Graph,
        part: Part,
        slots: Slots,
    ) -> Result<(), Refusal> {
        if job.dumps.opt {
            let stage = format!("optimized{}, {}", part.purpose(), sizes(&job.graph, graph));
            self.show(job, &stage, &marked_text(graph));
        }
        if part == Part::Entry {
            self.emitted = Census::of(graph.ops());
            if job.dumps.resume {
                let listing = moonwake_resume::listing(graph, slots).map_err(Refusal::of)?;
                self.show(job, "resume data", &listing);
            }
        }
        Ok(())
    }

    fn show_code(&mut self, job: &Job, code: &Code, purpose: &str) {
        code.clif().inspect(|text| self.show(job, &format!("Cranelift IR{purpose}"), text));
        if let Some(text) = code.asm() {
            self.show(job, &format!("machine code{purpose}, {} bytes", code.size()), &text);
        }
    }
}

pub struct Outcome {
    pub unit: UnitId,
    pub is_refinement: bool,
    pub code: Result<Compiled, Refusal>,
    pub account: Account,
}

/// Which of a job's graphs is compiled. See `stress`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Edition {
    Real,
    Twin,
}

/// One of the graphs that a unit is optimized to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    /// The one that the interpreter and other units enter.
    Entry,
    /// What takes its place for one caller.
    Copy,
    /// The one that its calls of itself run.
    Recursion,
}

impl Part {
    fn purpose(self) -> &'static str {
        match self {
            Part::Entry => "",
            Part::Copy => " for its caller",
            Part::Recursion => " for its calls of itself",
        }
    }
}

/// The optimizer and the backend.
pub struct Pipeline {
    options: JitOptions,
    runtime: Runtime,
    backend: Option<Compiler>,
}

impl Pipeline {
    pub fn new(options: JitOptions, runtime: Runtime) -> Pipeline {
        Pipeline { options, runtime, backend: None }
    }

    pub fn run(&mut self, job: Job) -> Outcome {
        let started = processor_seconds();
        let mut account = Account { recorded: Census::of(job.graph.ops()), ..Account::default() };
        let code = self.compile(&job, &mut account).and_then(|code| {
            let twin = job.stress.as_ref().map(|_| self.compile_twin(&job));
            Ok(Compiled { twin: twin.transpose()?.map(Box::new), ..code })
        });
        account.seconds = processor_seconds() - started;
        if let Err(refusal) = &code
            && job.dumps.shows_traces()
        {
            account.show(&job, &format!("not compiled: {}", refusal.message), &"");
        }
        Outcome { unit: job.unit, is_refinement: job.is_refinement, code, account }
    }

    fn optimize(
        &self,
        job: &Job,
        edition: Edition,
        record: &mut Option<Observed>,
    ) -> Result<Recursive, Refusal> {
        let (function, passes) = (job.function(edition), self.options.passes.clone());
        debug_assert_eq!(moonwake_ir::verify(function.graph).map_err(|it| it.to_string()), Ok(()));
        let passes = job.spared_passes.iter().copied().fold(passes, Options::without);
        let optimized = match job.probe.as_ref().filter(|_| edition == Edition::Real) {
            None => optimize_linked(&function, &passes),
            Some(probe) => probe.optimize(&function, &passes, record),
        };
        // A trace that contradicts itself still serves to find its bridge, by failing.
        let unoptimized = |_| optimize_linked(&function, &Options::none());
        optimized.or_else(unoptimized).map_err(Refusal::of)
    }

    fn settings(&self, job: &Job) -> Settings {
        let (dumps, passes) = (job.dumps, &self.options.passes);
        let mut settings = Settings::default();
        settings.clif = dumps.clif;
        settings.quick = job.heat.is_some() && !job.is_refinement;
        settings.asm = dumps.asm;
        settings.slots = if passes.has(Pass::Slots) { Slots::Shared } else { Slots::Separate };
        settings
    }

    fn compile(&mut self, job: &Job, account: &mut Account) -> Result<Compiled, Refusal> {
        if job.dumps.raw {
            account.show(job, &format!("raw, {} operations", account.recorded.ops), &job.graph);
        }
        let started = processor_seconds();
        let optimized = self.optimize(job, Edition::Real, &mut account.observed)?;
        account.optimize_seconds = processor_seconds() - started;
        self.build(job, optimized, Part::Entry, Some(account))
    }

    fn compile_twin(&mut self, job: &Job) -> Result<Compiled, Refusal> {
        let optimized = self.optimize(job, Edition::Twin, &mut None)?;
        self.build(job, optimized, Part::Entry, None)
    }

    /// The code of all that a job was optimized to, callees first. A twin has no account.
    fn build(
        &mut self,
        job: &Job,
        mut optimized: Recursive,
        part: Part,
        mut account: Option<&mut Account>,
    ) -> Result<Compiled, Refusal> {
        let mut workers = Vec::new();
        for (position, copy) in optimized.take_callees() {
            let copy =
                self.build(&job.callees[position], copy, Part::Copy, account.as_deref_mut())?;
            optimized.link_callee(position, copy.entry());
            workers.extend(copy.workers.into_iter().chain([copy.code]));
        }
        if let Some(body) = optimized.worker().cloned() {
            let code =
                self.generate(job, body, Part::Recursion, &workers, account.as_deref_mut())?;
            workers.push(code);
        }
        let graph = optimized.link(workers.last().map_or(0, Code::entry));
        let code = self.generate(job, graph, part, &workers, account)?;
        Ok(Compiled { code, workers, twin: None })
    }

    fn generate(
        &mut self,
        job: &Job,
        mut graph: Graph,
        part: Part,
        workers: &[Code],
        mut account: Option<&mut Account>,
    ) -> Result<Code, Refusal> {
        let mut settings = self.settings(job);
        if let Some(account) = &mut account {
            account.note_graph(job, &graph, part, settings.slots)?;
            job.instrument(&mut graph);
        }
        let has_recursion = workers.last().is_some_and(|code| code.token() == job.unit.0);
        settings.worker = part != Part::Entry;
        settings.prioritize = part == Part::Recursion
            || has_recursion
            || job.is_refinement && needs_frequencies(&job.graph);
        let backend = match &mut self.backend {
            Some(backend) => backend,
            none => none.insert(Compiler::new(self.runtime)?),
        };
        let mut code = backend.compile_linked(&graph, &Vec::from_iter(workers), settings)?;
        code.set_token(job.unit.0);
        if let Some(account) = account {
            account.show_code(job, &code, part.purpose());
        }
        Ok(code)
    }
}
