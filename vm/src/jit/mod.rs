//! The JIT, as far as it knows Lua. All the rest is `moonwake_tracer`.
//!
//! `guest` answers the tracer's questions. `anchors` brings it the interpreter's hot spots, `record`
//! says what each instruction does, `execute` runs the code and rebuilds the frames, and `nested`
//! interprets for compiled callers.
//!
//! Invariant: whatever breaks an assumption of compiled code asks for a poll, and no compiled code
//! goes on or starts before that has discarded it.

mod anchors;
mod callbacks;
mod catalog;
mod continuations;
mod evaluate;
mod execute;
mod explain;
mod families;
mod frames;
mod guest;
mod helpers;
mod names;
mod nested;
mod phrases;
mod places;
mod position;
mod record;

use std::ops::{Deref, DerefMut};

use moonwake_heap::{
    Change, Charge, Gc, Header, Marker, Meter, Object, Proto, Thread, Watcher, interrupt,
};
use moonwake_syntax::{Instr, Pc, Src};
use moonwake_tracer::{Assumption, Obstacle, Profile, Setback, Tracer, UnitId, Watch};
pub use moonwake_tracer::{Dumps, JitMode, JitOptions, Phase, Stats};
use moonwake_tracer::{Location, Word};

pub use self::helpers::enter_native;
pub use self::nested::entry_without_code;
use self::record::Shadow;
use crate::vm::{Broken, Vm};

/// A VM with its JIT. Every VM lies in one of these, which is boxed since compiled code holds its
/// address.
#[repr(C)]
pub struct Engine {
    /// First, so that the VM's address is also the engine's.
    pub vm: Vm,
    pub jit: Jit,
}

impl Engine {
    /// The engine that `vm` lies in. Natives only get the VM, and may need to run Lua.
    #[inline(always)]
    pub fn of(vm: &mut Vm) -> &mut Engine {
        // SAFETY: every VM lies at the start of an engine, and is only borrowed by way of that.
        unsafe { &mut *std::ptr::from_mut(vm).cast() }
    }
}

impl Deref for Engine {
    type Target = Vm;

    #[inline(always)]
    fn deref(&self) -> &Vm {
        &self.vm
    }
}

impl DerefMut for Engine {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Vm {
        &mut self.vm
    }
}

pub struct Jit {
    tracer: Tracer<Engine>,
    /// The frames of the recording.
    shadow: Shadow,
    /// Makes what the tracer holds count as the program's memory.
    charge: Charge,
    /// The polls of compiled code until garbage that was optimized away is next counted.
    garbage_clock: Box<Word>,
    /// How many more builtins that call back compiled calls may be made under.
    nesting_left: Box<Word>,
    /// The coroutine that ran when the latest compiled code to end was entered. It is no root.
    entered_from: Option<Gc<Thread>>,
    stressed_polls: u64,
    /// How many units were discarded because a field's type widened.
    retyped_units: u32,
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
            garbage_clock,
            nesting_left: Box::default(),
            entered_from: None,
            stressed_polls: 0,
            retyped_units: 0,
            perf_map: None,
        }
    }

    pub fn stats(&self) -> Stats {
        self.tracer.stats()
    }

    pub fn options(&self) -> &JitOptions {
        self.tracer.options()
    }

    pub fn is_recording(&self) -> bool {
        self.tracer.is_recording()
    }

    /// For testing: tells whether a segment unwinds at this poll. The periods vary, so that some
    /// grow deep and others return.
    pub fn is_time_to_unwind(&mut self) -> bool {
        self.stressed_polls += 1;
        self.stressed_polls.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 60 == 0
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
}

impl Engine {
    /// Runs `call`, whose time counts for builtins if it `is_builtin`.
    #[inline(always)]
    pub fn account_for<T>(&mut self, is_builtin: bool, call: impl FnOnce(&mut Engine) -> T) -> T {
        if is_builtin {
            self.jit.tracer.set_in_builtin(true);
        }
        let outcome = call(self);
        self.jit.tracer.set_in_builtin(false);
        outcome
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
        Object::Shape(shape) => shape.meta.table().is_none_or(Marker::is_marked),
        _ => Marker::is_marked(object),
    }
}

/// Assumptions.
impl Engine {
    /// Discards units whose assumptions are broken, and installs the code that has arrived.
    #[inline]
    pub fn attend_to_units(&mut self) {
        // In a segment the request stands, and keeps compiled frames from going on.
        if !self.segments.is_in_use() && self.heap.take_request(interrupt::INVALIDATED) {
            self.discard_invalid_units();
        }
        Tracer::attend(self);
    }

    #[cold]
    fn discard_invalid_units(&mut self) {
        for (Watcher(unit), change) in self.heap.take_changes() {
            let why = match change {
                Change::Key(key) => Setback::Assigned(key.to_text()),
                Change::Type(key) => {
                    self.jit.retyped_units +=
                        u32::from(self.jit.tracer.unit(UnitId(unit)).is_some());
                    Setback::Retyped(key.to_text())
                }
                Change::Metatable => Setback::Metatable,
                Change::Anything => Setback::Table,
            };
            Tracer::discard(self, UnitId(unit), why);
        }
        for broken in self.assumptions.take_broken() {
            let why = match broken {
                Broken::TypeMetatable(index) => {
                    Tracer::invalidate(self, type_metatable_stays(index), Setback::TypeMetatable);
                    continue;
                }
                Broken::UnobservedCollections => {
                    Tracer::invalidate_if(
                        self,
                        |unit| unit.may_make_garbage(),
                        Setback::Finalizers,
                    );
                    continue;
                }
                Broken::NoFrozenTables => Setback::Table,
                Broken::ConstantCells => Setback::DebugLibrary,
                Broken::Metering => {
                    Setback::Refused("the host began or ceased to count fuel".into())
                }
            };
            Tracer::invalidate_if(self, |_| true, why);
        }
    }
}

/// Memory.
impl Engine {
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
        self.heap.prototypes().for_each(|proto| anchors::release_profile(&proto));
        Tracer::report_memory(self);
        self.jit.charge.bytes() < held
    }
}

impl Jit {
    pub fn held_bytes(&self) -> usize {
        self.charge.bytes()
    }
}

/// Profiles.
impl Engine {
    /// Starts observing.
    pub fn observe(&mut self, watch: Watch) -> std::io::Result<()> {
        Tracer::observe(self, watch)
    }

    /// The instruction at `pc` has just run, and some assumption is broken, perhaps by it.
    #[cold]
    pub fn observe_write(&mut self, proto: Gc<Proto>, pc: Pc) {
        let key = match proto.instr(pc) {
            Instr::SetGlobal { key, .. } | Instr::Set { key: Src::Const(key), .. } => {
                proto.constants.get(key as usize)
            }
            Instr::Set { key: Src::Reg(key), .. } => {
                self.stack.values.get(self.frame().base as usize + usize::from(key))
            }
            _ => return,
        };
        let key = key.and_then(|key| key.as_str());
        // Its own changes are the latest.
        let changes = self.heap.changes().iter().rev();
        let own = changes.take_while(
            |(_, it)| matches!(*it, Change::Key(it) | Change::Type(it) if Some(it) == key),
        );
        for unit in own.map(|&(Watcher(unit), _)| UnitId(unit)).collect::<Vec<_>>() {
            Tracer::blame(self, unit, Location { function: proto, pc });
        }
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
