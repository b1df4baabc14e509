//! The JIT, as far as it knows Lua. All the rest is `moonwake_tracer`.
//!
//! `guest` answers the tracer's questions. `anchors` brings it the interpreter's hot spots, `record`
//! says what each instruction does, and `execute` runs the code and rebuilds the frames.
//!
//! Invariant: whatever breaks an assumption of compiled code asks for a poll, and no compiled code
//! goes on or starts before that has discarded it.

mod anchors;
mod catalog;
mod continuations;
mod execute;
mod explain;
mod frames;
mod guest;
mod helpers;
mod names;
mod position;
mod record;

use moonwake_heap::{
    Change, Charge, Chunk, Gc, Header, Marker, Meta, Meter, Object, Value, Watcher, interrupt,
};
use moonwake_tracer::{Assumption, Obstacle, Profile, Setback, Tracer, UnitId};
pub use moonwake_tracer::{Dumps, JitMode, JitOptions, Phase, Stats, Word};

pub use self::anchors::flow_of;
pub use self::helpers::Unfinished;
use self::record::Shadow;
use crate::vm::Vm;

pub struct Jit {
    tracer: Tracer<Vm>,
    /// The frames of the recording.
    shadow: Shadow,
    /// Makes what the tracer holds count as the program's memory.
    charge: Charge,
    /// A call of a native that compiled code has left to the interpreter, with its values.
    unfinished: Option<(Vec<Value>, Unfinished)>,
    /// Variables that the program never assigns are constant, until the debug library does.
    trusts_cells: bool,
    /// A bit for each type whose shared metatable has changed after a trace took it for a constant.
    volatile_type_metatables: u16,
    /// The polls of compiled code until garbage that was optimized away is next counted.
    garbage_clock: Box<Word>,
    /// How many more builtins that call back compiled calls may be made under.
    nesting_left: Box<Word>,
    pub perf_map: Option<std::fs::File>,
}

impl Jit {
    pub fn new(options: JitOptions, meter: &Meter) -> Jit {
        let garbage_clock = Box::<Word>::default();
        garbage_clock.value.set(1);
        Jit {
            tracer: Tracer::new(options),
            shadow: Shadow::default(),
            charge: meter.charge(0),
            unfinished: None,
            trusts_cells: true,
            volatile_type_metatables: 0,
            garbage_clock,
            nesting_left: Box::default(),
            perf_map: None,
        }
    }

    pub fn stats(&self) -> Stats {
        self.tracer.stats()
    }

    pub fn is_recording(&self) -> bool {
        self.tracer.is_recording()
    }

    #[inline]
    pub fn collects_at_every_poll(&self) -> bool {
        self.tracer.options().stress_collector
    }

    /// The program's thread turns to `phase`.
    #[inline]
    pub fn observe_phase(&self, phase: Phase) {
        self.tracer.set_phase(phase);
    }

    pub fn show_bytecode(&self, function: &moonwake_syntax::Function, chunk: &Chunk) {
        if self.tracer.options().dumps.bytecode && !chunk.is_library {
            let name = String::from_utf8_lossy(&chunk.short_name()).into_owned();
            let text = format!("# ==== {name}: bytecode\n{}\n", function.listing());
            // A closed standard error is no reason to stop the program.
            let _ = std::io::Write::write_all(&mut std::io::stderr(), text.as_bytes());
        }
    }
}

/// That the type with this index keeps its shared metatable. Assumptions about a table are watched
/// by its shape instead.
fn type_metatable_stays(index: usize) -> Assumption {
    Assumption(index as u64)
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

/// Assumptions.
impl Vm {
    /// Discards units whose assumptions are broken, and installs the code that has arrived.
    #[inline]
    pub fn attend_to_units(&mut self) {
        if self.heap.take_request(interrupt::INVALIDATED) {
            self.discard_watchers();
        }
        Tracer::attend(self);
    }

    #[cold]
    fn discard_watchers(&mut self) {
        for (Watcher(unit), change) in self.heap.take_changes() {
            let why = match change {
                Change::Key(key) => Setback::Assigned(key.to_text()),
                Change::Metatable => Setback::Metatable,
                Change::Anything => Setback::Table,
            };
            Tracer::discard(self, UnitId(unit), why);
        }
    }

    /// For a change that no watch covers.
    pub fn invalidate_all_units(&mut self, why: Setback) {
        if Tracer::invalidate_if(self, |_| true, why) {
            self.heap.request(interrupt::INVALIDATED);
        }
    }

    /// Sandboxes take the strings' metatable away and put it back, again and again. So from now on
    /// traces load it.
    pub fn note_type_metatable_changed(&mut self, index: usize) {
        if Tracer::invalidate(self, type_metatable_stays(index), Setback::TypeMetatable) {
            self.jit.volatile_type_metatables |= 1 << index;
            self.heap.request(interrupt::INVALIDATED);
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
}

/// Memory.
impl Vm {
    /// Part of a major collection, once all that the program can reach is marked.
    pub fn discard_units_of_dead_objects(&mut self, marker: &mut Marker) {
        Tracer::discard_dead(self, may_keep);
        let constants = self.jit.tracer.units().flat_map(|unit| unit.constants());
        constants.for_each(|object| marker.object(object));
    }

    /// A collection has ended, and has freed what the JIT kept with dead functions.
    pub fn finish_jit_collection(&mut self) {
        Tracer::report_memory(self);
        self.jit.observe_phase(Phase::Interpreter);
    }

    /// A major collection has just left too much. Gives up all that the JIT holds, and tells
    /// whether that was anything.
    pub fn release_jit_memory(&mut self) -> bool {
        let held = self.jit.charge.bytes();
        Tracer::release_memory(self);
        self.heap.marked_prototypes().for_each(|proto| anchors::release_profile(&proto));
        Tracer::report_memory(self);
        self.jit.charge.bytes() < held
    }
}

/// Profiles.
impl Vm {
    /// Starts observing.
    pub fn observe(&mut self, wants_machine_code: bool) -> std::io::Result<()> {
        Tracer::observe(self, wants_machine_code)
    }

    /// The interpreter serves requests.
    pub fn observe_poll(&mut self) {
        if self.thread.hook.get().is_active() {
            self.jit.tracer.note_obstacle(Obstacle::Hook);
        }
    }

    /// All that has been observed, which ends the observing.
    pub fn take_profile(&mut self) -> Option<Profile> {
        self.attend_to_units();
        Tracer::take_profile(self)
    }
}
