//! The JIT, as far as it knows Lua: what to record, how to record it, and how to resume.
//!
//! `policy` finds a hot loop or function and makes a `unit` for it. `record` adds traces to the
//! unit, `assemble` joins them into a graph, `compile` turns that into code, and `execute` runs it.
//!
//! Invariant: installed code is right for as long as its unit exists. Whatever breaks one of its
//! assumptions asks for a poll, and no compiled code goes on or starts before the unit is gone.

mod anchors;
mod assemble;
mod budget;
mod catalog;
mod census;
mod compile;
mod continuations;
mod execute;
mod frames;
mod helpers;
mod names;
mod native_stack;
mod observer;
mod options;
mod policy;
mod record;
mod stats;
mod unit;

use std::io::Write;

use moonwake_backend::Resumed;
use moonwake_heap::{
    Change, Chunk, Gc, Header, Heap, Marker, Meta, Object, Value, Watcher, interrupt,
};
use moonwake_report::Setback;
use rustc_hash::FxHashMap;

pub use self::anchors::flow_of;
pub use self::catalog::Word;
use self::compile::{Pipeline, Worker};
pub use self::helpers::Unfinished;
use self::observer::Observer;
pub use self::observer::Phase;
pub use self::options::{Dumps, JitMode, JitOptions};
use self::policy::Thresholds;
use self::record::{Awaited, Session};
pub use self::stats::Stats;
use self::unit::{Anchor, Unit, UnitId};
use crate::vm::Vm;

pub struct Jit {
    options: JitOptions,
    thresholds: Thresholds,
    stats: Stats,
    units: FxHashMap<UnitId, Box<Unit>>,
    units_made: u64,
    /// Units to discard at the next poll, besides those whose watches the heap reports.
    invalidated: Vec<(UnitId, Setback)>,
    /// How many went because their function had died.
    units_collected: usize,
    session: Option<Box<Session>>,
    /// Recordings that go on when a call returns, innermost last.
    awaited: Vec<Awaited>,
    worker: Option<Worker>,
    pipeline: Option<Box<Pipeline>>,
    budget: budget::Budget,
    /// Jobs whose outcome has not been installed.
    backlog: usize,
    /// The bytes that installed code takes.
    code_bytes: usize,
    native_stack: native_stack::NativeStack,
    resumed: Option<Box<Resumed>>,
    /// A call of a native that compiled code has left to the interpreter, with its values.
    unfinished: Option<(Vec<Value>, helpers::Unfinished)>,
    /// Variables that the program never assigns are constant, until the debug library does.
    trusts_cells: bool,
    /// A bit for each type whose shared metatable has changed after a trace took it for a constant.
    volatile_type_metatables: u16,
    garbage_clock: Box<Word>,
    countdown: Box<Word>,
    /// How many more builtins that call back compiled calls may be made under.
    nesting_left: Box<Word>,
    tally: Option<Box<census::Census<Word>>>,
    observer: Option<Box<Observer>>,
    pub perf_map: Option<std::fs::File>,
}

fn print_dump(text: &str) {
    // A closed standard error is no reason to stop the program.
    let _ = std::io::stderr().write_all(text.as_bytes());
}

impl Jit {
    pub fn new(options: JitOptions) -> Jit {
        let garbage_clock = Box::<Word>::default();
        garbage_clock.value.set(1);
        Jit {
            thresholds: Thresholds::of(options.mode),
            tally: options.counts_operations.then(Box::default),
            options,
            stats: Stats::default(),
            units: FxHashMap::default(),
            units_made: 0,
            invalidated: Vec::new(),
            units_collected: 0,
            session: None,
            awaited: Vec::new(),
            worker: None,
            pipeline: None,
            budget: budget::Budget::new(),
            backlog: 0,
            code_bytes: 0,
            native_stack: Default::default(),
            resumed: None,
            unfinished: None,
            trusts_cells: true,
            volatile_type_metatables: 0,
            garbage_clock,
            countdown: Box::default(),
            nesting_left: Box::default(),
            observer: None,
            perf_map: None,
        }
    }

    pub fn stats(&self) -> Stats {
        let tally = self.tally.as_ref().map(|words| words.map(|word| word.value.get() as u64));
        let census::Census { ops, guards, allocations } = tally.unwrap_or_default();
        Stats { ops_run: ops, guards_run: guards, allocations_run: allocations, ..self.stats }
    }

    pub fn is_recording(&self) -> bool {
        self.session.is_some()
    }

    pub fn collects_at_every_poll(&self) -> bool {
        self.options.stress_collector
    }

    pub fn show_bytecode(&self, function: &moonwake_syntax::Function, chunk: &Chunk) {
        if self.options.dumps.bytecode && !chunk.is_library {
            let name = String::from_utf8_lossy(&chunk.short_name()).into_owned();
            print_dump(&format!("# ==== {name}: bytecode\n{}\n", function.listing()));
        }
    }

    fn new_unit(&mut self, anchor: Anchor, heap: &mut Heap) -> UnitId {
        self.units_made += 1;
        let mut unit = Unit::new(UnitId(self.units_made), anchor);
        unit.constants.insert(anchor.proto.erase());
        heap.tenure(anchor.proto);
        self.units.insert(unit.id, Box::new(unit));
        UnitId(self.units_made)
    }
}

/// Whether a unit may keep `object`. Programs cannot tell that a string or a shape stays alive,
/// but they can for anything else, so the unit must go when that does.
fn may_keep(object: Gc<Header>) -> bool {
    match object.classify() {
        Object::Str(_) => true,
        Object::Shape(shape) => match shape.meta {
            Meta::Fixed(metatable) => Marker::is_marked(metatable),
            Meta::None | Meta::Varying => true,
        },
        _ => Marker::is_marked(object),
    }
}

impl Vm {
    /// Has `units` discarded at the next poll.
    #[cold]
    fn invalidate(&mut self, units: Vec<UnitId>, why: Setback) {
        if !units.is_empty() {
            self.jit.invalidated.extend(units.into_iter().map(|unit| (unit, why.clone())));
            self.heap.request(interrupt::INVALIDATED);
        }
    }

    /// The units whose assumptions have been broken, and why.
    fn take_invalidated(&mut self) -> Vec<(UnitId, Setback)> {
        let explain = |(Watcher(unit), change)| {
            let why = match change {
                Change::Key(key) => Setback::Assigned(key.to_text()),
                Change::Metatable => Setback::Metatable,
                Change::Anything => Setback::Table,
            };
            (UnitId(unit), why)
        };
        let changed = self.heap.take_changes().into_iter().map(explain);
        changed.chain(self.jit.invalidated.drain(..)).collect()
    }

    /// For a change that no watch covers.
    pub fn invalidate_all_units(&mut self, why: Setback) {
        self.invalidate(self.jit.units.keys().copied().collect(), why);
    }

    /// Sandboxes take the strings' metatable away and put it back, again and again. So from now on
    /// traces load it.
    pub fn note_type_metatable_changed(&mut self, index: usize) {
        let units =
            self.jit.units.values().filter(|unit| unit.assumed_type_metatables & 1 << index != 0);
        let units: Vec<_> = units.map(|unit| unit.id).collect();
        if !units.is_empty() {
            self.jit.volatile_type_metatables |= 1 << index;
            self.invalidate(units, Setback::TypeMetatable);
        }
    }

    /// The debug library is about to change a variable behind the compiler's back.
    pub fn distrust_constant_cells(&mut self) {
        if std::mem::take(&mut self.jit.trusts_cells) {
            self.invalidate_all_units(Setback::DebugLibrary);
        }
    }

    /// From now on, compiled loops must keep collections coming.
    pub fn note_collections_are_observed(&mut self) {
        if self.heap.observe_collections() {
            self.invalidate_all_units(Setback::Finalizers);
        }
    }

    /// Part of a major collection, once all that the program can reach is marked.
    pub fn discard_units_of_dead_objects(&mut self, marker: &mut Marker) {
        let units = self.jit.units.values();
        let dead = units.filter(|unit| !unit.constants.iter().copied().all(may_keep));
        for id in dead.map(|unit| unit.id).collect::<Vec<_>>() {
            self.jit.units_collected +=
                usize::from(!Marker::is_marked(self.jit.units[&id].anchor.proto));
            self.observe_discard(id, Setback::Collected);
            self.discard(id, false);
        }
        let constants = self.jit.units.values().flat_map(|unit| &unit.constants);
        constants.for_each(|&object| marker.object(object));
    }
}
