//! Turns a recorded graph into machine code, on this thread or on one of its own.
//!
//! Invariant: a job owns all that it needs and never reads the heap. Its constants are only
//! addresses, which the unit keeps alive, and a result whose unit is gone is dropped unused.

use std::fmt::Write;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use moonwake_backend::{Code, Compiler, Settings, Slots};
use moonwake_heap::interrupt;
use moonwake_ir::{BlockId, Graph, Opcode, Operand};
use moonwake_optimizer::{OpRef, Pass, optimize_recursive};

use super::census::Census;
use super::helpers::RUNTIME;
use super::observer::Probe;
use super::options::JitOptions;
use super::unit::UnitId;

pub struct Job {
    pub unit: UnitId,
    /// What dumps call it.
    pub title: String,
    pub graph: Graph,
    /// The word from which compiled calls read this unit's entry.
    pub entry_word: Operand,
    pub probe: Option<Probe>,
    /// The words in which the code is to count what it runs.
    pub tally: Option<Census<Operand>>,
}

impl Job {
    fn instrument(&self, graph: &mut Graph) {
        self.tally.inspect(|tally| tally.instrument(graph));
        self.probe.as_ref().inspect(|probe| probe.add_marks(graph));
    }

    /// The calls by which the unit runs itself.
    fn self_calls(&self) -> Vec<OpRef> {
        let loads = self.graph.ops().filter(|op| op.args[..] == [self.entry_word]);
        let entries: Vec<Operand> = loads.filter_map(|op| op.result.map(Operand::Var)).collect();
        let mut calls = Vec::new();
        for (block, content) in (0..).map(BlockId).zip(&self.graph.blocks) {
            for (index, op) in content.ops.iter().enumerate() {
                if op.opcode == Opcode::CallUnit && entries.contains(&op.args[0]) {
                    calls.push(OpRef { block, index });
                }
            }
        }
        calls
    }
}

pub struct Outcome {
    pub unit: UnitId,
    pub code: Result<Code, String>,
    /// The body that the code's calls of itself run, if they have one of their own.
    pub recursive_body: Option<Code>,
    pub recorded: Census,
    pub emitted: Census,
    pub optimize_seconds: f64,
    pub seconds: f64,
    /// The stages that were asked for.
    pub dump: String,
    /// What the job's probe saw.
    pub compilation: Option<moonwake_report::Compilation>,
}

/// The optimizer and the backend.
pub struct Pipeline {
    options: JitOptions,
    backend: Option<Compiler>,
}

impl Pipeline {
    pub fn new(options: JitOptions) -> Pipeline {
        Pipeline { options, backend: None }
    }

    pub fn run(&mut self, job: Job) -> Outcome {
        let started = Instant::now();
        let mut outcome = Outcome {
            unit: job.unit,
            code: Err(String::new()),
            recursive_body: None,
            recorded: Census::of(job.graph.ops()),
            emitted: Census::default(),
            optimize_seconds: 0.0,
            seconds: 0.0,
            dump: String::new(),
            compilation: None,
        };
        outcome.code = self.compile(&job, &mut outcome);
        outcome.seconds = started.elapsed().as_secs_f64();
        if let Err(cause) = &outcome.code
            && self.options.dumps.shows_traces()
        {
            let _ = writeln!(outcome.dump, "# ==== {}: not compiled: {cause}\n", job.title);
        }
        outcome
    }

    fn compile(&mut self, job: &Job, outcome: &mut Outcome) -> Result<Code, String> {
        let (dumps, before, dump) = (self.options.dumps, outcome.recorded, &mut outcome.dump);
        let mut show = |stage: &str, text: &dyn std::fmt::Display| {
            let _ = writeln!(dump, "# ==== {}: {stage}\n{text}", job.title);
        };
        if dumps.raw {
            show(&format!("raw, {} operations", before.ops), &job.graph);
        }
        debug_assert_eq!(
            moonwake_ir::verify(&job.graph).map_err(|error| error.to_string()),
            Ok(())
        );
        let started = Instant::now();
        let (calls, passes) = (job.self_calls(), &self.options.passes);
        let optimized = match &job.probe {
            None => optimize_recursive(&job.graph, &calls, passes),
            Some(probe) => probe.optimize(&job.graph, &calls, passes, &mut outcome.compilation),
        };
        outcome.optimize_seconds = started.elapsed().as_secs_f64();
        // A trace that contradicts itself still serves to find its bridge, by failing.
        let unoptimized =
            |_| optimize_recursive(&job.graph, &calls, &moonwake_optimizer::Options::none());
        let optimized = optimized.or_else(unoptimized).map_err(|error| error.to_string())?;
        let backend = match &mut self.backend {
            Some(backend) => backend,
            none => none.insert(Compiler::new(RUNTIME).map_err(|error| error.to_string())?),
        };
        let asm = dumps.asm || job.probe.as_ref().is_some_and(|probe| probe.wants_machine_code);
        let mut settings = Settings::default();
        (settings.clif, settings.asm) = (dumps.clif, asm);
        settings.slots = if passes.has(Pass::Slots) { Slots::Shared } else { Slots::Separate };
        if let Some(mut body) = optimized.worker().cloned() {
            if dumps.opt {
                show("optimized for its calls of itself", &body);
            }
            job.instrument(&mut body);
            let code = backend.compile(&body, settings).map_err(|error| error.to_string())?;
            outcome.recursive_body.insert(code).set_token(job.unit.0);
        }
        let mut graph = optimized.link(outcome.recursive_body.as_ref().map_or(0, Code::entry));
        let after = Census::of(graph.ops());
        outcome.emitted = after;
        if dumps.opt {
            let stage = format!(
                "optimized, operations {} -> {}, guards {} -> {}, allocations {} -> {}",
                before.ops,
                after.ops,
                before.guards,
                after.guards,
                before.allocations,
                after.allocations
            );
            show(&stage, &graph);
        }
        if dumps.resume {
            let listing = moonwake_resume::listing(&graph, settings.slots);
            show("resume data", &listing.map_err(|error| error.to_string())?);
        }

        job.instrument(&mut graph);
        let mut code = backend.compile(&graph, settings).map_err(|error| error.to_string())?;
        code.set_token(job.unit.0);
        code.clif().inspect(|text| show("Cranelift IR", text));
        let hottest = outcome.recursive_body.as_ref().unwrap_or(&code);
        if let (Some(compilation), Some(text)) = (&mut outcome.compilation, hottest.asm()) {
            compilation.machine_code = text.into();
        }
        code.asm()
            .filter(|_| dumps.asm)
            .inspect(|text| show(&format!("machine code, {} bytes", code.size()), text));
        Ok(code)
    }
}

/// The VM's interrupt byte, for as long as the VM exists.
#[derive(Clone)]
pub struct Bell(Arc<Mutex<Option<usize>>>);

impl Bell {
    /// Its owner, which the VM must own, silences it on being dropped.
    pub fn new(interrupt: &AtomicU8) -> Bell {
        Bell(Arc::new(Mutex::new(Some(std::ptr::from_ref(interrupt) as usize))))
    }

    pub fn silence(&self) {
        if let Ok(mut address) = self.0.lock() {
            *address = None;
        }
    }

    /// Rings, and tells whether the VM is still there.
    pub fn ring(&self) -> bool {
        let Ok(address) = self.0.lock() else { return false };
        // SAFETY: its owner, which the VM owns, removes the address under this lock on being dropped.
        let byte = address.map(|address| unsafe { &*(address as *const AtomicU8) });
        byte.inspect(|byte| _ = byte.fetch_or(interrupt::COMPILED, Ordering::Release)).is_some()
    }
}

/// A thread that compiles. It ends by itself once this is dropped.
pub struct Worker {
    jobs: Sender<Job>,
    outcomes: Receiver<Outcome>,
    bell: Bell,
}

impl Worker {
    /// `interrupt` must belong to the VM that will own the worker. Gives `None` without threads.
    pub fn start(options: JitOptions, interrupt: &AtomicU8) -> Option<Worker> {
        let ((jobs, queue), (results, outcomes)) = (channel::<Job>(), channel());
        let bell = Bell::new(interrupt);
        let ringer = bell.clone();
        let work = move || {
            let mut pipeline = Pipeline::new(options);
            let _ =
                queue.iter().all(|job| results.send(pipeline.run(job)).is_ok() && ringer.ring());
        };
        std::thread::Builder::new().name("moonwake-compiler".into()).spawn(work).ok()?;
        Some(Worker { jobs, outcomes, bell })
    }

    pub fn submit(&self, job: Job) {
        let _ = self.jobs.send(job);
    }

    pub fn finished(&self) -> Option<Outcome> {
        self.outcomes.try_recv().ok()
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.bell.silence();
    }
}
