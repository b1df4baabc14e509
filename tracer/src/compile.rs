//! Turns a region into machine code.
//!
//! Invariant: a job owns all that it needs and never reads the guest's heap. Its constants are only
//! addresses, which the unit keeps alive, and an outcome whose unit is gone is dropped unused.

use std::fmt::{Display, Write};

use moonwake_backend::{self as backend, Code, Compiler, Finisher, Runtime, Settings, Slots};
use moonwake_ir::{BlockId, Graph, Opcode, Operand};
use moonwake_optimizer::{OpRef, Options, Pass, Recursive, optimize_recursive};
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
}

impl Job {
    pub fn size(&self) -> usize {
        let twin = self.stress.iter().map(|plan| &plan.twin);
        twin.chain([&self.graph]).map(memory::of_graph).sum()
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

/// The calls by which a unit that has this entry word runs itself.
pub fn self_calls(graph: &Graph, entry_word: Operand) -> Vec<OpRef> {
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
    /// What `code` calls in place of itself, which must live as long.
    recursive_body: Option<Code>,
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
        self.recursive_body.iter().chain([&self.code])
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

/// One of the graphs that a unit is optimized to.
#[derive(Clone, Copy)]
enum Part<'a> {
    Worker,
    /// The one that others call, with the code of its worker if it has one.
    Entry(Option<&'a Code>),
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
            let twin = job.stress.as_ref().map(|plan| self.compile_twin(&job, &plan.twin));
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
        graph: &Graph,
        observed: Option<(&Probe, &mut Option<Observed>)>,
    ) -> Result<Recursive, Refusal> {
        debug_assert_eq!(moonwake_ir::verify(graph).map_err(|error| error.to_string()), Ok(()));
        let (calls, passes) = (self_calls(graph, job.entry_word), self.options.passes.clone());
        let passes = job.spared_passes.iter().copied().fold(passes, Options::without);
        let optimized = match observed {
            None => optimize_recursive(graph, &calls, &passes),
            Some((probe, record)) => probe.optimize(graph, &calls, &passes, record),
        };
        // A trace that contradicts itself still serves to find its bridge, by failing.
        let unoptimized = |_| optimize_recursive(graph, &calls, &Options::none());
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

    fn generate(&mut self, job: &Job, graph: &Graph, part: Part) -> Result<Code, Refusal> {
        let mut settings = self.settings(job);
        settings.prioritize = !matches!(part, Part::Entry(None))
            || job.is_refinement && needs_frequencies(&job.graph);
        let backend = match &mut self.backend {
            Some(backend) => backend,
            none => none.insert(Compiler::new(self.runtime)?),
        };
        let mut code = match part {
            Part::Worker => backend.compile_worker(graph, settings)?,
            Part::Entry(Some(worker)) => backend.compile_entry(graph, worker, settings)?,
            Part::Entry(None) => backend.compile(graph, settings)?,
        };
        code.set_token(job.unit.0);
        Ok(code)
    }

    fn compile(&mut self, job: &Job, account: &mut Account) -> Result<Compiled, Refusal> {
        let (dumps, before) = (job.dumps, account.recorded);
        if dumps.raw {
            account.show(job, &format!("raw, {} operations", before.ops), &job.graph);
        }
        let started = processor_seconds();
        let observed = job.probe.as_ref().map(|probe| (probe, &mut account.observed));
        let optimized = self.optimize(job, &job.graph, observed)?;
        account.optimize_seconds = processor_seconds() - started;
        let mut recursive_body = None;
        if let Some(mut body) = optimized.worker().cloned() {
            if dumps.opt {
                let stage =
                    format!("optimized for its calls of itself, {}", sizes(&job.graph, &body));
                account.show(job, &stage, &marked_text(&body));
            }
            job.instrument(&mut body);
            let code = recursive_body.insert(self.generate(job, &body, Part::Worker)?);
            account.show_code(job, code, " for its calls of itself");
        }
        let mut graph = optimized.link(recursive_body.as_ref().map_or(0, Code::entry));
        account.emitted = Census::of(graph.ops());
        if dumps.opt {
            let stage = format!("optimized, {}", sizes(&job.graph, &graph));
            account.show(job, &stage, &marked_text(&graph));
        }
        if dumps.resume {
            let listing = moonwake_resume::listing(&graph, self.settings(job).slots);
            account.show(job, "resume data", &listing.map_err(Refusal::of)?);
        }

        job.instrument(&mut graph);
        let code = self.generate(job, &graph, Part::Entry(recursive_body.as_ref()))?;
        account.show_code(job, &code, "");
        Ok(Compiled { code, recursive_body, twin: None })
    }

    fn compile_twin(&mut self, job: &Job, graph: &Graph) -> Result<Compiled, Refusal> {
        let optimized = self.optimize(job, graph, None)?;
        let recursive_body =
            optimized.worker().map(|body| self.generate(job, body, Part::Worker)).transpose()?;
        let graph = optimized.link(recursive_body.as_ref().map_or(0, Code::entry));
        let code = self.generate(job, &graph, Part::Entry(recursive_body.as_ref()))?;
        Ok(Compiled { code, recursive_body, twin: None })
    }
}
