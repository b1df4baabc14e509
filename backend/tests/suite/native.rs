//! Runs a graph as machine code in a world of the evaluator, and compares the two.

use std::cell::RefCell;
use std::collections::BTreeMap;

use moonwake_backend::{Code, Compiler, Error, Resumed, Settings, run, take_exit};
use moonwake_ir::eval::{End, Outcome, Random, World, evaluate};
use moonwake_ir::{BlockId, Const, Descr, Graph, Kind, Op, Opcode, Operand, Saved, Slot, Virtual};

use crate::edit::map_operands;
use crate::guest::{self, Guest, Site};

thread_local! {
    static COMPILER: RefCell<Compiler> = RefCell::new(Compiler::new(guest::RUNTIME).unwrap());
}

/// The entry by which graphs call their first worker. Those of the others follow it.
pub const WORKER_ENTRY: i64 = 8888;
/// Room for any object that a world gives a constant.
const FIXED_WORDS: usize = 300;

pub struct Native<'a> {
    graph: &'a Graph,
    /// In the order of [`generators`].
    codes: Vec<Code>,
    workers: Vec<Code>,
    sites: Vec<Site>,
    fixed: BTreeMap<u64, Vec<u64>>,
}

/// What a run asked of the collector.
#[derive(Debug, Default, PartialEq)]
pub struct Work {
    pub slow_allocations: Vec<usize>,
    pub remembered: usize,
}

fn compile(make: impl FnOnce(&mut Compiler) -> Result<Code, Error>) -> Result<Code, String> {
    COMPILER.with_borrow_mut(make).map_err(|error| error.to_string())
}

fn calls_worker(op: &Op) -> bool {
    op.opcode == Opcode::CallUnit
        && op.args[0]
            .as_int()
            .is_none_or(|entry| (WORKER_ENTRY..WORKER_ENTRY + 100).contains(&entry))
}

/// The settings for Cranelift, and for the quick generator with each of its allocators.
fn generators(settings: Settings) -> [Settings; 3] {
    [(false, false), (false, true), (true, false)].map(|choice| {
        let mut settings = settings;
        (settings.prioritize, settings.quick) = choice;
        settings
    })
}

impl<'a> Native<'a> {
    /// Compiles a copy of `graph` whose constants and calls lead to the test's guest.
    pub fn new(graph: &'a Graph) -> Result<Self, String> {
        Native::with_settings(graph, Settings::default())
    }

    pub fn with_settings(graph: &'a Graph, settings: Settings) -> Result<Self, String> {
        let mut this = Native::without_code(graph);
        let linked = this.link(graph);
        for settings in generators(settings) {
            this.codes.push(compile(|compiler| compiler.compile(&linked, settings))?);
        }
        Ok(this)
    }

    /// The same for an entry graph and its workers, each of which may call those before it. The code
    /// of each generator also calls the other's.
    pub fn with_workers(entry: &'a Graph, workers: &[&Graph]) -> Result<Self, String> {
        let mut this = Native::without_code(entry);
        let graphs: Vec<_> = workers.iter().chain([&entry]).map(|graph| this.link(graph)).collect();
        let [cranelift, _, careful] = generators(Settings::default());
        for turns in [[careful, cranelift], [cranelift, careful], [careful, careful]] {
            let mut codes: Vec<Code> = Vec::new();
            for (index, mut graph) in graphs.iter().cloned().enumerate() {
                let ops = graph.blocks.iter_mut().flat_map(|block| &mut block.ops);
                for op in ops.filter(|op| calls_worker(op)) {
                    if let Some(entry) = op.args[0].as_int() {
                        let address = codes[(entry - WORKER_ENTRY) as usize].entry();
                        op.args[..2].fill(Operand::int(address as i64));
                    }
                }
                let mut settings = turns[(workers.len() - index) % 2];
                settings.worker = index < workers.len();
                let callees = Vec::from_iter(&codes);
                let code = compile(|compiler| compiler.compile_linked(&graph, &callees, settings))?;
                codes.push(code);
            }
            this.codes.extend(codes.pop());
            this.workers.extend(codes);
        }
        Ok(this)
    }

    fn without_code(graph: &'a Graph) -> Self {
        let (codes, workers, sites, fixed) = Default::default();
        Native { graph, codes, workers, sites, fixed }
    }

    fn link(&mut self, graph: &Graph) -> Graph {
        let (mut linked, fixed) = (graph.clone(), &mut self.fixed);
        let mut real = |at| fixed.entry(at).or_insert_with(|| vec![0; FIXED_WORDS]).as_ptr() as u64;
        map_operands(&mut linked, |operand| match operand {
            Operand::Const(Const::Ref(address @ 1..)) => Const::Ref(real(address)).into(),
            Operand::Const(Const::Dyn(tag, at)) if graph.descrs[tag].payload == Some(Kind::Ref) => {
                Const::Dyn(tag, real(at)).into()
            }
            other => other,
        });
        link_calls(graph, &mut linked, &mut self.sites);
        invent_odds(&mut linked);
        linked
    }

    pub fn has_quick_code(&self) -> bool {
        self.codes[1].is_quick()
    }

    /// Gives nothing if the graph is undefined in `world`, or does not end there.
    pub fn check(&mut self, world: &World) -> Result<Option<Work>, String> {
        let [cranelift, quick, careful] = [0, 1, 2].map(|at| self.codes[at].entry());
        let work = self.check_entry(cranelift, world)?;
        for (name, entry) in [("quick", quick), ("careful", careful)] {
            if self.check_entry(entry, world).map_err(|fault| format!("{name}: {fault}"))? != work {
                return Err(format!("the {name} generator differs in its work"));
            }
        }
        Ok(work)
    }

    fn check_entry(&mut self, entry: usize, world: &World) -> Result<Option<Work>, String> {
        let descrs = &self.graph.descrs;
        let expected = evaluate(self.graph, world).ok().filter(|run| run.end != End::OutOfSteps);
        // The code has more room on its stack than the evaluator.
        let expected = expected.filter(|run| run.world.refused.is_none());
        let Some(expected) = expected else { return Ok(None) };
        self.fixed.retain(|address, _| world.heap.objects.contains_key(address));
        let mut guest = Guest::new(descrs, &self.sites, world, &mut self.fixed);
        let inputs: Vec<_> = world.inputs.iter().map(|&input| guest.lower(input)).collect();
        let (context, mut exits) = ((&raw mut guest).cast(), Vec::new());
        // SAFETY: the guest starts with its context and mirrors the world, where the graph is defined.
        let count = unsafe {
            let (count, mut resumed) =
                (run(context, entry, inputs.as_ptr(), 1 << 16), Resumed::default());
            while take_exit(context, &mut resumed).is_some() {
                exits.push(std::mem::take(&mut resumed));
            }
            count
        };

        // Slots do not know their kinds, so those come from the evaluator.
        let (results, mut exits) = (guest.context.results, exits.into_iter());
        let mut lift = |like: &[Const], slots: &[Slot]| -> Vec<Const> {
            let kinds = like.iter().map(|value| value.kind()).chain(std::iter::repeat(Kind::Int));
            kinds.zip(slots).map(|(kind, &slot)| guest.lift(kind, slot)).collect()
        };
        let mut end_like = |like: &End| match (like, usize::try_from(count)) {
            (End::Finished(like), Ok(count)) => Ok(End::Finished(lift(like, &results[..count]))),
            (End::Resumed { frames, .. }, Err(_)) if let Some(resumed) = exits.next() => {
                let like =
                    frames.iter().map(|frame| &frame.1[..]).chain(std::iter::repeat(&[][..]));
                let frames =
                    resumed.frames().zip(like).map(|(f, like)| (f.position, lift(like, f.values)));
                Ok(End::Resumed { exit: resumed.exit(), frames: frames.collect() })
            }
            (End::Unwound, Err(_)) => Ok(End::Unwound),
            (end, _) => Err(format!("{count}, not {end:?}")),
        };
        let end = end_like(&expected.end)?;
        let callees = expected.world.left.iter().rev().map(end_like);
        guest.world.left = callees.collect::<Result<_, _>>()?;
        guest.world.left.reverse();
        if exits.next().is_some() {
            return Err("too many activations have left".into());
        }
        guest.read_heap();
        let actual = Outcome { end, world: guest.world, guards_passed: 0 };
        if !actual.agrees_with(&expected, descrs) {
            let (expected, actual) = (expected.describe(descrs), actual.describe(descrs));
            let inputs = &world.inputs;
            return Err(format!(
                "on {inputs:?} the evaluator does\n{expected}but the code does\n{actual}"
            ));
        }
        match guest.faults.pop() {
            Some(fault) => Err(fault),
            None => Ok(Some(Work {
                slow_allocations: guest.slow_allocations,
                remembered: guest.remembered,
            })),
        }
    }
}

/// Odds move blocks and choose registers, and must change nothing else.
fn invent_odds(graph: &mut Graph) {
    let mut random = Random(graph.kinds.len() as u64);
    for (block, content) in (0..).map(BlockId).zip(&graph.blocks) {
        for number in 0..content.ops.iter().filter(|op| op.is_branch()).count() {
            graph.odds.insert((block, number), [0.0, 0.1, 0.5, 0.9, 1.0][random.below(5)]);
        }
    }
}

/// Sends every call to the guest, with the index of its site as a first argument.
fn link_calls(graph: &Graph, linked: &mut Graph, sites: &mut Vec<Site>) {
    let mut site = |callee, args: Vec<Kind>, result, reads| {
        sites.push(Site { callee, args, result, reads });
        Operand::int(sites.len() as i64 - 1)
    };
    for function in &mut linked.descrs.functions {
        (function.address, function.role) = (guest::function as *const () as usize, None);
    }
    for op in linked.blocks.iter_mut().flat_map(|block| &mut block.ops) {
        let kinds: Vec<_> = op.args.iter().map(|&arg| graph.kind(arg)).collect();
        let result = op.result.map_or(Kind::Int, |var| graph[var]);
        if let Descr::Function(function) = op.descr {
            op.args.insert(0, site(Ok(function), kinds, result, Vec::new()));
        } else if op.opcode == Opcode::CallUnit && !calls_worker(op) {
            let entry = op.args[0].as_const().unwrap();
            op.args[0] = Operand::int(guest::unit as *const () as i64);
            let is_read =
                |it: &&Op| it.opcode == Opcode::CallResult && it.args[0].as_var() == op.result;
            let read = |it: &Op| Some((it.args[1].as_int()? as usize, graph[it.result?]));
            let reads = graph.ops().filter(is_read).filter_map(read).collect();
            op.args.insert(1, site(Err(entry), kinds[1..].to_vec(), result, reads));
        }
    }
    for object in &mut linked.virtuals {
        if let Virtual::Call(function, args) = object {
            let kind = |arg: &Saved| match *arg {
                Saved::Value(operand) => graph.kind(operand),
                Saved::Virtual(_) => Kind::Ref,
                Saved::Boxed(..) | Saved::BoxedVirtual(..) => Kind::Dyn,
            };
            let index = site(Ok(*function), args.iter().map(kind).collect(), Kind::Ref, Vec::new());
            args.insert(0, Saved::Value(index));
        }
    }
}

/// Checks a text trace in many worlds, and gives the work of those in which it ran.
#[track_caller]
pub fn check(text: &str) -> Vec<Work> {
    let graph = moonwake_ir::parse(text).unwrap_or_else(|error| panic!("{error}\n{text}"));
    let mut native = Native::new(&graph).unwrap();
    let is_scalar = !text.contains("vec_");
    assert!(native.has_quick_code() || !is_scalar || !cfg!(target_arch = "x86_64"), "{text}");
    let runs = (0..60).map(|seed| native.check(&World::random(&graph, seed)));
    let runs: Vec<_> =
        runs.filter_map(|run| run.unwrap_or_else(|e| panic!("{e}\n{text}"))).collect();
    assert!(runs.len() >= 5, "this trace is hardly ever defined:\n{text}");
    runs
}
