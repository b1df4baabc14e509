//! The differential fuzzer. The evaluator on a raw trace, the evaluator on the optimized one, and
//! the machine code of both must agree on results, calls, heap and the state at every guard.
//!
//! `MOONWAKE_FUZZ=COUNT` or `MOONWAKE_FUZZ=COUNT@FIRST_SEED` sets the cases to run.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use moonwake_backend::{Settings, Slots};
use moonwake_ir::eval::{End, Outcome, Random, World, compare_in, evaluate};
use moonwake_ir::{
    BlockId, Const, Exit, Graph, Op, OpClass, Opcode, Operand, SnapshotId, parse, verify,
};
use moonwake_optimizer::{
    Error, Function, OpRef, Options, Pass, Recursive, optimize, optimize_linked, optimize_recursive,
};

use crate::edit::{map_operands, prune};
use crate::generate::{OWN_ENTRY, Theme, generate, loops, recursion, strings};
use crate::native::{Native, WORKER_ENTRY};

const WORLDS: u64 = 6;

pub fn seeds(usual_count: u64) -> Range<u64> {
    let Ok(setting) = std::env::var("MOONWAKE_FUZZ") else { return 0..usual_count };
    let (count, first) = setting.split_once('@').unwrap_or((&setting, "0"));
    let [count, first] =
        [count, first].map(|n| n.parse::<u64>().expect("COUNT or COUNT@FIRST_SEED"));
    first..first + count
}

fn parse_generated(seed: u64, text: &str) -> Graph {
    parse(text).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{text}"))
}

struct Case {
    seed: u64,
    graph: Graph,
    worlds: Vec<World>,
    /// Through how many copies of itself, which it takes for other functions, its calls may go.
    copies: usize,
}

impl Case {
    fn new(seed: u64) -> Case {
        let is_recursive = seed % 8 == 7;
        let text = generate(seed, if is_recursive { Theme::Recursion } else { Theme::Everything });
        let mut graph = parse_generated(seed, &text);
        let mut random = Random(seed);
        let world = |random: &mut Random| {
            let mut world = World::random(&graph, random.bits());
            let first = random.below(3) as i64 + i64::from(is_recursive);
            (world.steps, world.inputs[0]) = (1500, Const::Int(first));
            world.own_entry = is_recursive.then_some(OWN_ENTRY);
            *world.inputs.last_mut().unwrap() = Const::Int(0);
            world
        };
        let mut worlds: Vec<_> = (0..WORLDS).map(|_| world(&mut random)).collect();
        // As a recorder would, let the trace follow what happens in one world.
        worlds.sort_by_cached_key(|world| !progress(&graph, world));
        follow(&mut graph, &worlds[0]);
        for fuse in [1 + random.below(3), 2 + random.below(10)] {
            worlds.push(worlds[0].clone());
            *worlds.last_mut().unwrap().inputs.last_mut().unwrap() = Const::Int(fuse as i64);
        }
        Case { seed, graph, worlds, copies: 0 }
    }

    /// A loop that is counted, or that invites the optimizer to hoist its guards.
    fn of_loop(seed: u64) -> Case {
        let write = if seed.is_multiple_of(3) { loops::speculative } else { loops::counted };
        Case::of_written_loop(seed, &write(seed))
    }

    fn of_written_loop(seed: u64, text: &str) -> Case {
        let graph = parse_generated(seed, text);
        let mut random = Random(seed);
        let worlds = (0..WORLDS + 2).map(|_| {
            let mut world = World::random(&graph, random.bits());
            loops::choose_inputs(&mut world, &mut random);
            world
        });
        let mut worlds: Vec<_> = worlds.collect();
        worlds.sort_by_cached_key(|world| !progress(&graph, world));
        Case { seed, graph, worlds, copies: 0 }
    }

    /// A function that calls itself, and tests the same objects at every depth.
    fn of_recursion(seed: u64) -> Case {
        let text = recursion::over_objects(seed);
        let graph = parse_generated(seed, &text);
        let mut random = Random(seed);
        let worlds = (0..3 * WORLDS).map(|_| {
            let mut world = World::random(&graph, random.bits());
            world.inputs[0] = Const::Int(1 + random.below(3) as i64);
            (world.own_entry, world.interrupt_after) = (Some(OWN_ENTRY), None);
            world
        });
        let mut worlds: Vec<_> = worlds.collect();
        worlds.sort_by_cached_key(|world| !progress(&graph, world));
        worlds.truncate(WORLDS as usize);
        Case { seed, graph, worlds, copies: 0 }
    }

    fn of_callees(seed: u64) -> Case {
        let case =
            if seed.is_multiple_of(4) { Case::of_recursion(seed) } else { Case::new(8 * seed + 7) };
        Case { copies: 1 + seed as usize % 3, ..case }
    }

    fn function<'a>(&self, raw: &'a Graph, copies: usize) -> Function<'a> {
        let (mut function, mut random) = (Function::new(raw), Random(self.seed + copies as u64));
        let (own, others): (Vec<_>, Vec<_>) =
            self_calls(raw).into_iter().partition(|_| copies == 0 || random.one_in(4));
        function.self_calls = own;
        if !others.is_empty() {
            function.callees.push((others, self.function(raw, copies - 1)));
        }
        function
    }

    fn of_plain_strings(seed: u64) -> Case {
        let text = strings::joined(seed);
        let graph = parse_generated(seed, &text);
        let worlds = (0..WORLDS).map(|index| {
            let mut world = World::random(&graph, seed * WORLDS + index);
            world.interns = false;
            world
        });
        Case { seed, worlds: worlds.collect(), graph, copies: 0 }
    }

    /// Every pass must also be right when others are off.
    fn options(&self) -> Options {
        let mut random = Random(!self.seed);
        let has_all = !random.one_in(4);
        let off = Pass::ALL.iter().filter(|_| !has_all && random.one_in(4));
        // A peeled iteration would hide much of what happens on the way into a loop.
        let off = off.chain((self.seed % 5 == 1).then_some(&Pass::Peel));
        let options = off.fold(Options::default(), |options, &pass| options.without(pass));
        if self.worlds[0].interns { options } else { options.with_plain_strings() }
    }

    fn check(&self, raw: &Graph) -> Result<(), String> {
        let check_text =
            |graph: &Graph| if self.seed.is_multiple_of(3) { check_text(graph) } else { Ok(()) };
        check_text(raw)?;
        if self.worlds[0].own_entry.is_some() {
            return self.check_recursion(raw);
        }
        if self.seed.is_multiple_of(4) {
            self.check_native(raw)
                .map_err(|fault| format!("the raw trace's code is wrong: {fault}"))?;
        }
        let optimized = match optimize(raw, &self.options()) {
            Ok(optimized) => optimized,
            Err(Error::Invalid(_)) if !self.worlds.iter().any(|world| finishes(raw, world)) => {
                return Ok(());
            }
            Err(error) => return Err(format!("the optimizer says: {error}")),
        };
        let check_optimized = || {
            verify(&optimized).map_err(|error| format!("it is malformed: {error}"))?;
            for world in &self.worlds {
                compare_in(world, raw, &optimized)?;
            }
            check_every_guard(&self.worlds[0], raw, &optimized)?;
            check_text(&optimized)?;
            self.check_native(&optimized).map_err(|fault| format!("its code is wrong: {fault}"))
        };
        check_optimized().map_err(|fault| {
            format!("it is optimized to\n{}{fault}", optimized.to_string_without_declarations())
        })
    }

    /// Runs the entry graph and the workers together: in the evaluator, also with too little stack,
    /// and natively.
    fn check_recursion(&self, raw: &Graph) -> Result<(), String> {
        let both = match optimize_linked(&self.function(raw, self.copies), &self.options()) {
            Ok(both) => both,
            // Shrinking may leave a linear trace.
            Err(Error::Invalid(_)) if raw.blocks.len() == 1 => return Ok(()),
            Err(error) => return Err(format!("the optimizer says: {error}")),
        };
        let mut workers = Vec::new();
        let entry = link(both, &mut workers);
        let units: Vec<_> = (WORKER_ENTRY..).zip(workers.iter().cloned().map(Arc::new)).collect();
        let graphs = || std::iter::once(&entry).chain(units.iter().map(|unit| &*unit.1));
        let check = || {
            for graph in graphs() {
                verify(graph).map_err(|error| format!("it is malformed: {error}"))?;
            }
            let mut native = units
                .first()
                .map(|_| Native::with_workers(&entry, &Vec::from_iter(&workers)))
                .transpose()?;
            for (room, mut world) in (0..3).cycle().zip(self.worlds.iter().cloned()) {
                world.units.clone_from(&units);
                compare_in(&world, raw, &entry)?;
                check_refusal(world.clone(), room, raw, &entry)?;
                // The test's guest makes up what any other call does.
                world.own_entry = None;
                native.as_mut().map(|native| native.check(&world)).transpose()?;
            }
            Ok(())
        };
        check().map_err(|fault: String| {
            let texts: Vec<_> = graphs().map(Graph::to_string_without_declarations).collect();
            format!("it is optimized to\n{}{fault}", texts.join("with the worker\n"))
        })
    }

    fn check_native(&self, graph: &Graph) -> Result<(), String> {
        let mut settings = Settings::default();
        settings.slots =
            if self.options().has(Pass::Slots) { Slots::Shared } else { Slots::Separate };
        let mut native = Native::with_settings(graph, settings)?;
        self.worlds.iter().try_for_each(|world| native.check(world).map(drop))
    }

    fn fault(&self, graph: &Graph) -> Option<String> {
        catch_unwind(AssertUnwindSafe(|| self.check(graph).err())).unwrap_or(Some("a panic".into()))
    }

    /// The smallest variant that simple edits find, and that still fails.
    fn shrink(&self) -> Graph {
        let mut smallest = self.graph.clone();
        let mut has_shrunk = true;
        while std::mem::take(&mut has_shrunk) {
            let mut index = 0;
            while let Some(edit) = edits(&smallest).get(index) {
                let mut smaller = smallest.clone();
                edit(&mut smaller);
                prune(&mut smaller);
                if verify(&smaller).is_ok() && self.fault(&smaller).is_some() {
                    (smallest, has_shrunk) = (smaller, true);
                } else {
                    index += 1;
                }
            }
        }
        smallest
    }
}

/// Gives the entry graph, and adds the others to `workers`, callees first.
fn link(mut graphs: Recursive, workers: &mut Vec<Graph>) -> Graph {
    let latest = |workers: &[Graph]| WORKER_ENTRY as usize + workers.len().saturating_sub(1);
    for (position, copy) in graphs.take_callees() {
        let copy = link(copy, workers);
        workers.push(copy);
        graphs.link_callee(position, latest(workers));
    }
    workers.extend(graphs.worker().cloned());
    graphs.link(latest(workers))
}

fn self_calls(graph: &Graph) -> Vec<OpRef> {
    let mut calls = Vec::new();
    for (block, content) in (0..).map(BlockId).zip(&graph.blocks) {
        let is_own =
            |op: &Op| op.opcode == Opcode::CallUnit && op.args[0].as_int() == Some(OWN_ENTRY);
        let found = content.ops.iter().enumerate().filter(|(_, op)| is_own(op));
        calls.extend(found.map(|(index, _)| OpRef { block, index }));
    }
    calls
}

/// Lets `entry` run out of stack. The guest must be left as if `raw` had had a call refused: the
/// same one, or the one before, which a worker without room hands back.
fn check_refusal(mut world: World, room: usize, raw: &Graph, entry: &Graph) -> Result<(), String> {
    let mut cramped = world.clone();
    (cramped.room, cramped.steps) = (room, 10 * world.steps);
    let has_ended = evaluate(raw, &world).is_ok_and(|ample| ample.end != End::OutOfSteps);
    // Shrinking may have removed the guard after a call.
    let leaves_after_refusal = |room| {
        let mut world = world.clone();
        world.room = room;
        evaluate(raw, &world).is_ok()
    };
    if has_ended && (0..=room).all(leaves_after_refusal) {
        let actual =
            evaluate(entry, &cramped).map_err(|error| format!("in room {room}, {error}"))?;
        let mut agrees = |back| {
            world.refused_call = actual.world.unit_calls.checked_sub(back);
            evaluate(raw, &world).is_ok_and(|expected| expected.agrees_with(&actual, &raw.descrs))
        };
        if actual.world.refused.is_some() && !agrees(1) && !agrees(2) {
            return Err(format!("in room {room} it does\n{}", actual.describe(&raw.descrs)));
        }
    }
    Ok(())
}

fn finishes(graph: &Graph, world: &World) -> bool {
    matches!(evaluate(graph, world), Ok(Outcome { end: End::Finished(_), .. }))
}

/// How many steps a run takes, or 0 if it is undefined.
fn progress(graph: &Graph, world: &World) -> usize {
    evaluate(graph, world).map_or(0, |outcome| world.steps - outcome.world.steps)
}

/// Turns round the guards at which a run leaves early.
fn follow(graph: &mut Graph, world: &World) {
    let turn = |graph: &mut Graph, position| {
        for op in graph.blocks.iter_mut().flat_map(|block| &mut block.ops) {
            if let Exit::Resume(id) = op.exit
                && graph.frames[graph.snapshots[id.index()].frame.index()].position == position
            {
                op.opcode = match op.opcode {
                    Opcode::GuardTrue => Opcode::GuardFalse,
                    Opcode::GuardFalse => Opcode::GuardTrue,
                    Opcode::GuardNoOverflow => Opcode::GuardOverflow,
                    Opcode::GuardOverflow => Opcode::GuardNoOverflow,
                    other => other,
                };
            }
        }
    };
    // After a refused `call_unit` a trace must leave, so such guards stay as they are.
    let follows_call = |graph: &Graph, position| {
        graph.blocks.iter().flat_map(|block| block.ops.windows(3)).any(|ops| {
            let is_there = |id: SnapshotId| graph[graph[id].frame].position == position;
            matches!(ops[2].exit, Exit::Resume(id) if is_there(id))
                && ops[0].opcode == Opcode::CallUnit
        })
    };
    while let Ok(Outcome { end: End::Resumed { frames, .. }, world: end, .. }) =
        evaluate(graph, world)
    {
        let position = frames.last().unwrap().0;
        turn(graph, position);
        if follows_call(graph, position) || progress(graph, world) <= world.steps - end.steps {
            return turn(graph, position);
        }
    }
}

fn without_snapshots(graph: &Graph) -> String {
    let mut graph = graph.clone();
    let ops = graph.blocks.iter_mut().flat_map(|block| &mut block.ops);
    ops.filter(|op| op.edge().is_none()).for_each(|op| op.exit = Exit::None);
    graph.to_string_without_declarations()
}

fn check_text(graph: &Graph) -> Result<(), String> {
    let text = graph.to_string();
    match parse(&text).map_err(|error| format!("its text does not read back: {error}"))? {
        // The parser shares equal frames, which changes how snapshots are printed.
        read if without_snapshots(&read) == without_snapshots(graph) => Ok(()),
        read => Err(format!("its text reads back as\n{read}")),
    }
}

/// Makes each guard of `optimized` fail in turn. It must resume as a guard of `raw` would.
fn check_every_guard(world: &World, raw: &Graph, optimized: &Graph) -> Result<(), String> {
    const MOST: usize = 12;
    let failing = |graph, guard| {
        let mut world = world.clone();
        world.failing_guard = Some(guard);
        evaluate(graph, &world)
    };
    let (Ok(before), Ok(after)) = (evaluate(raw, world), evaluate(optimized, world)) else {
        return Ok(());
    };
    // A bridge that only leaves may become a snapshot, which is true only if its guard really fails.
    let has_bridge = raw.ops().any(|op| op.edge().is_some() && op.opcode != Opcode::Jump);
    if before.end == End::OutOfSteps || has_bridge {
        return Ok(());
    }
    let mut states =
        (0..=before.guards_passed).filter_map(|guard| failing(raw, guard).ok()).peekable();
    for guard in 0..after.guards_passed.min(MOST) {
        let state = failing(optimized, guard).map_err(|error| format!("guard {guard}: {error}"))?;
        while states.next_if(|other| !other.agrees_with(&state, &optimized.descrs)).is_some() {}
        if states.peek().is_none() {
            let state = state.describe(&optimized.descrs);
            return Err(format!(
                "on {:?}, failing guard {guard} of its run does\n{state}",
                world.inputs
            ));
        }
    }
    Ok(())
}

type Edit = Box<dyn Fn(&mut Graph)>;

/// Each makes the graph smaller, and may make it malformed.
fn edits(graph: &Graph) -> Vec<Edit> {
    let mut edits = Vec::<Edit>::new();
    for (id, block) in (0..).map(BlockId).zip(&graph.blocks) {
        for (index, op) in block.ops.iter().enumerate().rev() {
            let is_last = index + 1 == block.ops.len();
            if !is_last || op.opcode != Opcode::Finish {
                edits.push(Box::new(move |graph| {
                    graph[id].ops.truncate(index);
                    graph[id].ops.push(Op::new(Opcode::Finish, &[]));
                }));
            }
            if !is_last {
                let result = op.result.map(|var| (Operand::Var(var), Const::zero(graph[var])));
                edits.push(Box::new(move |graph| {
                    graph[id].ops.remove(index);
                    let replace = |old| result.filter(|r| r.0 == old).map_or(old, |r| r.1.into());
                    map_operands(graph, replace);
                }));
            }
            for arg in (0..op.args.len()).filter(|_| op.opcode == Opcode::Finish) {
                edits.push(Box::new(move |graph| _ = graph[id].ops[index].args.remove(arg)));
            }
            if let Exit::Resume(snapshot) = op.exit {
                let frame = graph[snapshot].frame;
                if graph[frame].parent.is_some() {
                    edits.push(Box::new(move |graph| graph[frame].parent = None));
                }
                for value in 0..graph[frame].values.len() {
                    edits.push(Box::new(move |graph| _ = graph[frame].values.remove(value)));
                }
            }
        }
        for param in (0..block.params.len()).filter(|_| id != BlockId(0)) {
            edits.push(Box::new(move |graph| {
                graph[id].params.remove(param);
                for op in graph.blocks.iter_mut().flat_map(|block| &mut block.ops) {
                    match &mut op.exit {
                        Exit::Edge(edge) if edge.target == id => _ = edge.args.remove(param),
                        _ => {}
                    }
                }
            }));
        }
    }
    edits
}

#[test]
fn random_traces_mean_the_same_raw_optimized_and_native() {
    check_all(seeds(400).map(Case::new));
}

#[test]
fn random_loops_mean_the_same_raw_optimized_and_native() {
    check_all(seeds(600).map(Case::of_loop));
}

#[test]
fn random_plain_strings_mean_the_same_raw_optimized_and_native() {
    check_all(seeds(200).map(Case::of_plain_strings));
}

#[test]
fn random_recursions_mean_the_same_raw_optimized_and_native() {
    check_all(seeds(400).map(Case::of_recursion));
}

#[test]
fn random_calls_of_copies_mean_the_same_raw_optimized_and_native() {
    check_all(seeds(200).map(Case::of_callees));
}

#[test]
fn many_random_copies_are_called_and_spare_allocations() {
    let (mut called, mut sparing) = (0, 0);
    for case in (0..100).map(Case::of_callees) {
        let [mut linked, plain] = [Pass::Slots, Pass::Signatures].map(|pass| {
            let (function, options) =
                (case.function(&case.graph, 1), Options::default().without(pass));
            optimize_linked(&function, &options).unwrap()
        });
        let allocations = |graph: &Graph| {
            graph.blocks[0].ops.iter().filter(|op| op.opcode.class() == OpClass::Allocate).count()
        };
        called += linked.take_callees().len();
        sparing += usize::from(allocations(linked.body()) < allocations(plain.body()));
    }
    assert!(called >= 50 && sparing >= 10, "{called} and {sparing}");
}

#[test]
fn many_random_workers_have_premises_and_share_loads() {
    let (mut with_premises, mut with_loads) = (0, 0);
    for Case { graph, .. } in (0..100).map(Case::of_recursion) {
        let [all, unbound, forgetful] = [Pass::Slots, Pass::Binding, Pass::Cse].map(|pass| {
            let options = Options::default().without(pass);
            optimize_recursive(&graph, &self_calls(&graph), &options).unwrap().body().clone()
        });
        let tests = |body: &Graph| body.ops().filter(|op| op.opcode == Opcode::GuardTag).count();
        with_premises += usize::from(tests(&all) < tests(&forgetful));
        with_loads += usize::from(all.blocks[0].params.len() > unbound.blocks[0].params.len());
    }
    assert!(with_premises >= 20 && with_loads >= 20, "{with_premises} and {with_loads}");
}

#[test]
fn loops_that_nearly_suit_a_pass_keep_their_meaning() {
    check_all(seeds(180).map(|seed| Case::of_written_loop(seed, &loops::near_miss(seed))));
}

fn check_all(all: impl Iterator<Item = Case>) {
    let (mut cases, mut steps, mut failures) = (0, 0, 0);
    for case in all {
        let seed = case.seed;
        if case.fault(&case.graph).is_some() {
            let graph = case.shrink();
            let off: Vec<_> = Pass::ALL.iter().filter(|&&pass| !case.options().has(pass)).collect();
            println!("seed {seed}, without {off:?}:\n{graph}{}\n", case.fault(&graph).unwrap());
            failures += 1;
            assert!(failures < 8, "too many cases fail to go on");
        }
        (cases, steps) = (cases + 1, steps + progress(&case.graph, &case.worlds[0]));
    }
    println!("{cases} cases, whose longest runs took {steps} steps");
    assert_eq!(failures, 0);
    assert!(cases < 100 || steps > 30 * cases, "the runs are too short to test much");
}

#[test]
fn every_pass_changes_some_of_the_random_traces() {
    let mut idle = Pass::ALL.to_vec();
    let mut has_green_worker = false;
    for case in (0..600).flat_map(|seed| [Case::new(seed), Case::of_loop(seed)]) {
        let (raw, calls) = (&case.graph, self_calls(&case.graph));
        let text = |options: Options| {
            let both = optimize_recursive(raw, &calls, &options).ok()?;
            let slots = if options.has(Pass::Slots) { Slots::Shared } else { Slots::Separate };
            let listing = moonwake_resume::listing(both.body(), slots).unwrap();
            Some((both.body().blocks[0].params.len(), format!("{}{listing}", both.body())))
        };
        let with_all = text(Options::default());
        let without = |pass| text(Options::default().without(pass));
        idle.retain(|&pass| without(pass) == with_all);
        has_green_worker |= !calls.is_empty()
            && without(Pass::Binding).zip(with_all.as_ref()).is_some_and(|(a, b)| a.0 < b.0);
        if idle.is_empty() && has_green_worker {
            return;
        }
    }
    panic!("idle passes: {idle:?}, a worker that takes a green call: {has_green_worker}");
}

#[test]
fn many_random_loops_spend_their_time_in_strips_or_on_vectors() {
    let (mut in_strips, mut on_vectors) = (0, 0);
    for case in (0..200).map(Case::of_loop) {
        let steps = |options: Options| {
            optimize(&case.graph, &options).map_or(0, |graph| progress(&graph, &case.worlds[0]))
        };
        let scalar = Options::default().without(Pass::Vectorize);
        let [plain, strips, vectors] =
            [scalar.clone().without(Pass::Strips), scalar, Options::default()].map(steps);
        in_strips += usize::from(strips < plain);
        on_vectors += usize::from(vectors < strips);
    }
    assert!(in_strips >= 40 && on_vectors >= 15, "{in_strips} in strips, {on_vectors} on vectors");
}

#[test]
fn damaged_text_is_refused_or_understood() {
    let pieces =
        ["\n", "(", ")", "[", "]", ",", ";", "-", "@", "\"", "é", "0", "NULL", "v0", "F0", "="];
    let mut understood = 0;
    for seed in seeds(1500) {
        let mut random = Random(seed);
        let text = match seed % 8 {
            0 => optimize(&Case::of_loop(seed).graph, &Options::default()).unwrap().to_string(),
            _ => generate(seed, Theme::Everything),
        };
        let mut words: Vec<_> = text.split_inclusive([' ', '(', ',', '\n', '[', '=']).collect();
        for _ in 0..1 + random.below(2) {
            let (at, other) = (random.below(words.len()), random.below(words.len()));
            match random.below(5) {
                0 => words[at] = random.pick(&pieces).unwrap(),
                1 => _ = words.remove(at),
                2 => words.insert(at, words[other]),
                _ => {
                    let like = |word: &&&str| word.get(..1) == words[at].get(..1);
                    words[at] = words[other..].iter().find(like).unwrap_or(&words[other]);
                }
            }
        }
        let Ok(graph) = parse(&words.concat()) else { continue };
        understood += 1;
        let text = parse(&graph.to_string()).unwrap().to_string();
        assert_eq!(parse(&text).unwrap().to_string(), text, "seed {seed}");
        if let Ok(optimized) = optimize(&graph, &Options::default()) {
            verify(&optimized).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{graph}"));
        }
        _ = evaluate(&graph, &World::random(&graph, seed));
        if graph.ops().all(|op| op.opcode != Opcode::CallUnit || op.args[0].as_int().is_some()) {
            Native::new(&graph).unwrap();
        }
    }
    assert!(understood > 0 || seeds(1500).count() < 100);
}
