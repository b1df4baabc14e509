//! Runs a graph as machine code in a world of the evaluator, and compares the two.

use std::cell::RefCell;
use std::collections::BTreeMap;

use moonwake_backend::{Code, Compiler, Resumed, Settings, run, take_exit};
use moonwake_ir::eval::{End, Outcome, World, evaluate};
use moonwake_ir::{Const, Descr, Graph, Kind, Opcode, Operand, Saved, Slot, Virtual};

use crate::edit::map_operands;
use crate::guest::{self, Guest, Site};

thread_local! {
    static COMPILER: RefCell<Compiler> = RefCell::new(Compiler::new(guest::RUNTIME).unwrap());
}

/// Room for any object that a world gives a constant.
const FIXED_WORDS: usize = 300;

pub struct Native<'a> {
    graph: &'a Graph,
    /// From Cranelift, and from the quick generator.
    codes: [Code; 2],
    sites: Vec<Site>,
    fixed: BTreeMap<u64, Vec<u64>>,
}

/// What a run asked of the collector.
#[derive(Debug, Default, PartialEq)]
pub struct Work {
    pub slow_allocations: Vec<usize>,
    pub remembered: usize,
}

impl<'a> Native<'a> {
    /// Compiles a copy of `graph` whose constants and calls lead to the test's guest.
    pub fn new(graph: &'a Graph) -> Result<Self, String> {
        Native::with_settings(graph, Settings::default())
    }

    pub fn with_settings(graph: &'a Graph, settings: Settings) -> Result<Self, String> {
        let mut linked = graph.clone();
        let mut fixed = BTreeMap::new();
        let mut real = |at| fixed.entry(at).or_insert_with(|| vec![0; FIXED_WORDS]).as_ptr() as u64;
        map_operands(&mut linked, |operand| match operand {
            Operand::Const(Const::Ref(address @ 1..)) => Const::Ref(real(address)).into(),
            Operand::Const(Const::Dyn(tag, at)) if graph.descrs[tag].payload == Some(Kind::Ref) => {
                Const::Dyn(tag, real(at)).into()
            }
            other => other,
        });
        let sites = link_calls(graph, &mut linked);
        let [best, quick] = [false, true].map(|quick| {
            let mut settings = settings;
            settings.quick = quick;
            let code = COMPILER.with_borrow_mut(|compiler| compiler.compile(&linked, settings));
            code.map_err(|error| error.to_string())
        });
        Ok(Native { graph, codes: [best?, quick?], sites, fixed })
    }

    pub fn has_quick_code(&self) -> bool {
        self.codes[1].is_quick()
    }

    /// Gives nothing if the graph is undefined in `world`, or does not end there.
    pub fn check(&mut self, world: &World) -> Result<Option<Work>, String> {
        let [best, quick] = self.codes.each_ref().map(Code::entry);
        let work = self.check_entry(best, world)?;
        let quick_work =
            self.check_entry(quick, world).map_err(|fault| format!("quick: {fault}"))?;
        (quick_work == work).then_some(work).ok_or("the two generators differ in their work".into())
    }

    fn check_entry(&mut self, entry: usize, world: &World) -> Result<Option<Work>, String> {
        let descrs = &self.graph.descrs;
        let expected = evaluate(self.graph, world).ok().filter(|run| run.end != End::OutOfSteps);
        let Some(expected) = expected else { return Ok(None) };
        self.fixed.retain(|address, _| world.heap.objects.contains_key(address));
        let mut guest = Guest::new(descrs, &self.sites, world, &mut self.fixed);
        let inputs: Vec<_> = world.inputs.iter().map(|&input| guest.lower(input)).collect();
        let mut resumed = Resumed::default();
        let context = (&raw mut guest).cast();
        // SAFETY: the guest starts with its context and mirrors the world, where the graph is defined.
        let (count, token) = unsafe {
            (run(context, entry, inputs.as_ptr(), 1 << 16), take_exit(context, &mut resumed))
        };

        // Slots do not know their kinds, so those come from the evaluator.
        let results = guest.context.results;
        let mut lift = |like: &[Const], slots: &[Slot]| -> Vec<Const> {
            let kinds = like.iter().map(|value| value.kind()).chain(std::iter::repeat(Kind::Int));
            kinds.zip(slots).map(|(kind, &slot)| guest.lift(kind, slot)).collect()
        };
        let end = match (&expected.end, usize::try_from(count)) {
            (End::Finished(like), Ok(count)) => End::Finished(lift(like, &results[..count])),
            (End::Resumed { exit, frames }, Err(_))
                if token.is_some() && resumed.exit() == *exit =>
            {
                let like =
                    frames.iter().map(|frame| &frame.1[..]).chain(std::iter::repeat(&[][..]));
                let frames =
                    resumed.frames().zip(like).map(|(f, like)| (f.position, lift(like, f.values)));
                End::Resumed { exit: *exit, frames: frames.collect() }
            }
            (End::Unwound, Err(_)) if token.is_none() => End::Unwound,
            (end, _) => return Err(format!("{count} with exit {:?}, not {end:?}", resumed.exit())),
        };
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

/// Sends every call to the guest, with the index of its site as a first argument.
fn link_calls(graph: &Graph, linked: &mut Graph) -> Vec<Site> {
    let mut sites = Vec::new();
    let mut site = |callee, args: Vec<Kind>, result| {
        sites.push(Site { callee, args, result });
        Operand::int(sites.len() as i64 - 1)
    };
    for function in &mut linked.descrs.functions {
        (function.address, function.role) = (guest::function as *const () as usize, None);
    }
    for op in linked.blocks.iter_mut().flat_map(|block| &mut block.ops) {
        let kinds: Vec<_> = op.args.iter().map(|&arg| graph.kind(arg)).collect();
        let result = op.result.map_or(Kind::Int, |var| graph[var]);
        if let Descr::Function(function) = op.descr {
            op.args.insert(0, site(Ok(function), kinds, result));
        } else if op.opcode == Opcode::CallUnit {
            let entry = op.args[0].as_const().unwrap();
            op.args[0] = Operand::int(guest::unit as *const () as i64);
            op.args.insert(1, site(Err(entry), kinds[1..].to_vec(), result));
        }
    }
    for object in &mut linked.virtuals {
        if let Virtual::Call(function, args) = object {
            let kind = |arg: &Saved| match *arg {
                Saved::Value(operand) => graph.kind(operand),
                Saved::Virtual(_) => Kind::Ref,
                Saved::Boxed(..) | Saved::BoxedVirtual(..) => Kind::Dyn,
            };
            let index = site(Ok(*function), args.iter().map(kind).collect(), Kind::Ref);
            args.insert(0, Saved::Value(index));
        }
    }
    sites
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
