//! Everything around a graph: its inputs, the heap, and functions that do all that they may do.
//!
//! Invariant: a made-up function's result and writes depend on exactly what its effects let it see.
//! So a call that was moved, shared or dropped without the right to do so shows as a difference.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::heap::{FIRST_NEW, Heap, Object};
use super::palette::{Palette, Random, Source};
use super::view::View;
use super::{Undefined, undefined};
use crate::{Areas, Const, Descr, Descrs, Effects, FunctionId, Graph, Kind, Role, TypeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Callee {
    Function(FunctionId),
    Unit(Const),
}

impl Callee {
    pub fn name(self, descrs: &Descrs) -> String {
        match self {
            Callee::Function(id) => descrs[id].name.clone(),
            Callee::Unit(entry) => format!("unit {}", entry.to_slot().bits),
        }
    }
}

/// The state that a graph runs in.
#[derive(Clone, Debug)]
pub struct World {
    /// The values of the entry block's parameters.
    pub inputs: Vec<Const>,
    /// The objects.
    #[doc(hidden)]
    pub heap: Heap,
    /// How much may still be done. An operation costs one step, and so does an item of a new array.
    pub steps: usize,
    /// Whether a call has raised an exception.
    pub exception: bool,
    /// Someone asks the graph to stop, once this many calls with effects have been made.
    pub interrupt_after: Option<usize>,
    /// Makes the guard with a snapshot fail that is reached after this many have been passed.
    pub failing_guard: Option<usize>,
    /// The entry by which `call_unit` runs the graph under evaluation itself.
    pub own_entry: Option<i64>,
    /// Further graphs that `call_unit` runs, by entry. They number their descriptors alike. What
    /// any other entry does is made up.
    pub units: Vec<(i64, Arc<Graph>)>,
    /// How deeply those calls may nest before they are refused, at most 64.
    pub room: usize,
    /// Whether functions give a string that they know in place of an equal new one.
    #[doc(hidden)]
    pub interns: bool,
    /// Refuses the `call_unit` that is reached after this many others.
    #[doc(hidden)]
    pub refused_call: Option<usize>,
    /// How many times `call_unit` has been reached.
    #[doc(hidden)]
    pub unit_calls: usize,
    /// The inputs of the call that was refused.
    pub refused: Option<Vec<Const>>,
    /// How many operations have run, whatever they cost in steps.
    pub(super) operations: usize,
    /// For each `guard_future_condition` that was passed, how many guards had been before it.
    pub(super) future_conditions: Vec<usize>,
    /// How the called graphs ended that left through a snapshot, innermost first.
    #[doc(hidden)]
    pub left: Vec<super::End>,
    /// The calls with effects, and what each could see.
    pub(super) calls: Vec<(Callee, View)>,
    /// The new objects that such calls have seen, and may have kept.
    kept: Vec<u64>,
    /// The strings that functions may give instead of an equal new one.
    interned: Vec<u64>,
    seed: u64,
    /// What the results of the latest call are drawn from.
    latest_call: u64,
    palette: Arc<Palette>,
}

impl World {
    /// Makes up inputs for `graph`, and a few objects of each type that they may alias.
    pub fn random(graph: &Graph, seed: u64) -> World {
        let descrs = &graph.descrs;
        let mut random = Random(seed);
        let palette = Palette::new(graph);
        let any_type = |random: &mut Random| TypeId(random.below(descrs.types.len()) as u32);
        let constants = palette.constants.iter().filter(|_| !descrs.types.is_empty());
        let mut plan: Vec<_> =
            constants.map(|(&at, id)| (at, id.unwrap_or_else(|| any_type(&mut random)))).collect();
        let unused = (1..).filter(|address| !palette.constants.contains_key(address));
        plan.extend(unused.zip((0..descrs.types.len() as u32).flat_map(|id| [TypeId(id); 2])));

        let mut heap = Heap::default();
        for &(address, type_id) in &plan {
            let is_array = descrs.place(Descr::Type(type_id)).is_some();
            let length = if random.one_in(4) { random.below(5) } else { palette.length };
            let items = vec![Const::Int(0); if is_array { length } else { 0 }];
            heap.objects.insert(address, Object { type_id, fields: Default::default(), items });
        }
        let mut world = World {
            inputs: Vec::new(),
            heap,
            steps: 5000,
            exception: false,
            interrupt_after: random.one_in(4).then(|| random.below(3)),
            failing_guard: None,
            own_entry: None,
            units: Vec::new(),
            room: 16,
            interns: true,
            refused_call: None,
            unit_calls: 0,
            refused: None,
            operations: 0,
            future_conditions: Vec::new(),
            left: Vec::new(),
            calls: Vec::new(),
            kept: Vec::new(),
            interned: Vec::new(),
            seed,
            latest_call: 0,
            palette: Arc::new(palette),
        };
        let existing = world.existing();
        for &(address, type_id) in &plan {
            world.scramble(descrs, address, &existing, &mut random, |_, _| true);
            if descrs.is_string(type_id) {
                world.make_unique(address);
            }
        }
        for &param in &graph.blocks[0].params {
            let wanted = (Source::Operand(param.into()), graph[param]);
            let input = world.palette.draw(descrs, (&world.heap, &existing), wanted, &mut random);
            world.inputs.push(input);
        }
        world
    }

    /// The addresses of the objects that existed before the run.
    fn existing(&self) -> Vec<u64> {
        self.heap.objects.range(..FIRST_NEW).map(|(&address, _)| address).collect()
    }

    /// Draws new contents for the chosen places of an object.
    fn scramble(
        &mut self,
        descrs: &Descrs,
        address: u64,
        offered: &[u64],
        random: &mut Random,
        is_chosen: impl Fn(crate::Place, &mut Random) -> bool,
    ) {
        for (descr, index) in self.heap.places(descrs, address) {
            if let Some(place) = descrs.place(descr).filter(|&place| is_chosen(place, random)) {
                let wanted = (Source::Descr(descr), place.storage.kind());
                let value = self.palette.draw(descrs, (&self.heap, offered), wanted, random);
                self.heap.overwrite(descrs, (address, descr, index), value);
            }
        }
    }

    fn find_interned(&self, string: &Object) -> Option<u64> {
        self.interned.iter().copied().find(|address| self.heap.objects[address] == *string)
    }

    /// Lengthens an existing string until no other has its content.
    fn make_unique(&mut self, address: u64) {
        while self.find_interned(&self.heap.objects[&address]).is_some() {
            self.heap.objects.entry(address).and_modify(|string| string.items.push(Const::Int(1)));
        }
        self.interned.push(address);
    }

    /// What can be seen from `roots` through `areas`. Whoever may read anything also sees the
    /// objects that existed before, and whoever `remembers` sees the kept ones.
    pub(super) fn view(
        &self,
        descrs: &Descrs,
        roots: &[Const],
        areas: Areas,
        remembers: bool,
    ) -> (View, Vec<u64>) {
        let mut also = if areas != Areas::NONE { self.existing() } else { Vec::new() };
        also.extend(self.kept.iter().filter(|_| remembers));
        View::new(descrs, &self.heap, (roots, also.into_iter()), areas)
    }

    /// Whether `guard_no_interrupt` fails now.
    #[doc(hidden)]
    pub fn is_interrupted(&self) -> bool {
        self.interrupt_after.is_some_and(|calls| self.calls.len() >= calls)
    }

    /// Does what `function` does in this world, and gives a result of `kind`.
    #[doc(hidden)]
    pub fn call(
        &mut self,
        descrs: &Descrs,
        function: FunctionId,
        args: &[Const],
        kind: Kind,
    ) -> Result<Const, Undefined> {
        let descr = &descrs[function];
        if let Some(role) = descr.role {
            self.latest_call = 0;
            return self.string_function(descrs, role, args);
        }
        let folded = descr.fold.filter(|_| descr.effects == Effects::PURE).map(|fold| fold(args));
        if let Some(result) = folded.filter(|result| result.kind() == kind) {
            return Ok(result);
        }
        let (mut random, offered) =
            self.act(descrs, Callee::Function(function), descr.effects, args);
        let wanted = (Source::Descr(Descr::Function(function)), kind);
        Ok(self.palette.draw(descrs, (&self.heap, &offered), wanted, &mut random))
    }

    /// Does what the graph at `entry` does in this world, and gives its count of results or -1.
    #[doc(hidden)]
    pub fn call_unit(&mut self, descrs: &Descrs, entry: Const, inputs: &[Const]) -> i64 {
        let effects = Effects { raises: false, ..Effects::ANY };
        let (mut random, _) = self.act(descrs, Callee::Unit(entry), effects, inputs);
        if random.one_in(8) { -1 } else { random.below(4) as i64 }
    }

    /// One of the latest call's results, supposing that it gave so many.
    #[doc(hidden)]
    pub fn call_result(&self, descrs: &Descrs, index: usize, kind: Kind) -> Const {
        let mut random = Random(hash((self.latest_call, index)));
        let wanted = (Source::Descr(Descr::None), kind);
        self.palette.draw(descrs, (&self.heap, &self.existing()), wanted, &mut random)
    }

    /// Has the effects of a call. Gives a generator for its result, and the objects that it knows.
    fn act(
        &mut self,
        descrs: &Descrs,
        callee: Callee,
        effects: Effects,
        args: &[Const],
    ) -> (Random, Vec<u64>) {
        let has_effects = effects.external || effects.raises || effects.writes != Areas::NONE;
        let (view, mut reached) = self.view(descrs, args, effects.reads, has_effects);
        let time = effects.external.then_some(self.calls.len());
        let name = if let Callee::Function(id) = callee { Some(id) } else { None };
        self.latest_call = hash((self.seed, name, &view, time));
        let mut random = Random(self.latest_call);
        if effects.reads == Areas::NONE {
            reached.retain(|&address| address >= FIRST_NEW);
            reached.extend(self.existing());
        }
        if !has_effects {
            return (random, reached);
        }
        self.steps = self.steps.saturating_sub(reached.len());
        self.calls.push((callee, view));
        self.kept = reached.iter().copied().filter(|&address| address >= FIRST_NEW).collect();
        self.exception |= effects.raises && random.one_in(8);
        for &address in reached.iter().filter(|_| effects.writes != Areas::NONE) {
            self.scramble(descrs, address, &reached, &mut random, |place, random| {
                !place.immutable && place.area.overlaps(effects.writes) && random.one_in(2)
            });
        }
        (random, reached)
    }

    fn string_function(
        &mut self,
        descrs: &Descrs,
        role: Role,
        args: &[Const],
    ) -> Result<Const, Undefined> {
        let type_id = role.string_type();
        let bytes = |string: Const| self.heap.items(string, Descr::Type(type_id));
        let slice = |args: &[Const]| {
            let &[string, Const::Int(start), Const::Int(length)] = args else {
                return undefined("the arguments do not fit the function's role");
            };
            let rest = bytes(string)?.get(start as usize..);
            match rest.and_then(|rest| rest.get(..length as usize)) {
                Some(slice) => Ok(slice.to_vec()),
                None => undefined("the slice is out of bounds"),
            }
        };
        let items = match (role, args) {
            (Role::Equal(_), &[a, b]) => return Ok(Const::Int((bytes(a)? == bytes(b)?).into())),
            (Role::Slice(_), piece) => slice(piece)?,
            (Role::Key(_), &[_, string]) => return Ok(string),
            (Role::Key(_), [_, pieces @ ..]) | (Role::Splice(_), [Const::Ref(0), pieces @ ..]) => {
                let piece = |piece: &[Const]| match *piece {
                    [string, _, Const::Int(-1)] => Ok(bytes(string)?.to_vec()),
                    _ => slice(piece),
                };
                pieces.chunks(3).map(piece).collect::<Result<Vec<_>, _>>()?.concat()
            }
            (Role::Concat(_) | Role::Splice(_), _) => {
                args.iter().map(|&part| bytes(part)).collect::<Result<Vec<_>, _>>()?.concat()
            }
            _ => return undefined("the arguments do not fit the function's role"),
        };
        self.steps = self.steps.saturating_sub(items.len());
        let string = Object { type_id, fields: Default::default(), items };
        let address = self.find_interned(&string).filter(|_| self.interns).unwrap_or_else(|| {
            let address = self.heap.allocate(descrs, type_id, 0);
            self.heap.objects.insert(address, string);
            self.interned.push(address);
            address
        });
        Ok(Const::Ref(address))
    }
}

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}
