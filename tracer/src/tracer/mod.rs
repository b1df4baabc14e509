//! Tells the policy what has happened, and does what it says.
//!
//! The guest owns the tracer, and most actions need both. So they take the guest, and reach the
//! tracer through [`Guest::tracer`]. `record` has the actions on recordings, `units` those that
//! compile and discard, `copies` those that give a unit copies of its callees, and `run` the way into and out of compiled code.
//!
//! Invariant: code and units that are dropped while compiled code runs are only *retired*. They are
//! freed once no activation is left.

mod audit;
mod copies;
mod families;
mod places;
mod record;
mod run;
mod units;

use std::rc::Rc;
use std::sync::atomic::{AtomicU8, Ordering};

use moonwake_backend::Resumed;
use moonwake_ir::Operand;
use moonwake_report::{Obstacle, Profile, Setback};
use rustc_hash::{FxHashMap, FxHashSet};

pub use self::families::Families;
pub use self::places::{AtPlace, Places};
use self::record::Awaited;
pub use self::run::{Departure, Entry};
use crate::builder::Draft;
use crate::census::Census;
use crate::compile::{Compiled, Pipeline};
use crate::interrupt::{Connection, InterruptHandle};
use crate::links::Links;
use crate::memory::{Charge, Ledger};
use crate::native_stack::NativeStack;
use crate::observer::{Account, Observer, Reason};
use crate::policy::{AtAnchor, Discard, MOST_MEMORY, Policy, SystemClock};
use crate::recording::{Recording, Start};
use crate::stress::Stress;
use crate::thread::CompilerThread;
use crate::{
    ExitKind, Guest, JitCell, JitMode, JitOptions, Location, Phase, Stats, Unit, UnitId, UnitKind,
    Watch, Word,
};

/// The JIT of one program.
pub struct Tracer<G: Guest> {
    options: JitOptions,
    policy: Policy<SystemClock>,
    stats: Stats,
    /// The cells that the guest does not keep itself.
    cells: FxHashMap<G::Position, Rc<JitCell<G>>>,
    units: FxHashMap<UnitId, Box<Unit<G>>>,
    units_made: u64,
    /// Those of loops that have had refined code.
    refined_loops: FxHashSet<UnitId>,
    links: Links,
    retired_units: FxHashMap<UnitId, Box<Unit<G>>>,
    retired_code: Vec<(Compiled, Charge)>,
    /// The files that the map for profilers has named.
    mapped_sources: crate::Sources,
    /// Units whose assumptions are broken, and that are still to be discarded.
    invalidated: Vec<(UnitId, Setback)>,
    recording: Option<Box<Recording>>,
    spare_draft: Draft,
    /// Recordings that go on when a call returns, innermost last.
    awaited: Vec<Awaited>,
    thread: Option<CompilerThread>,
    /// Compiles when there is no thread.
    pipeline: Option<Box<Pipeline>>,
    connection: Option<Connection>,
    ledger: Ledger,
    /// What the guest last heard of the ledger's total.
    reported_bytes: usize,
    native_stack: NativeStack,
    resumed: Option<Box<Resumed>>,
    tally: Option<Box<Census<Word>>>,
    stress: Option<Box<Stress>>,
    observer: Option<Box<Observer>>,
    account: Option<Box<Account>>,
    /// What the interpreter is doing for a compiled caller, if it has one.
    errand: Option<Errand>,
    obstacle: Option<Obstacle>,
}

/// What an interpreter under compiled frames is doing for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Errand {
    /// It runs a callee that has no code.
    Call,
    /// It finishes a callee that has left its code.
    Finish,
}

/// The guest's interrupt flag.
#[inline(always)]
fn flag<G: Guest>(guest: &mut G) -> &AtomicU8 {
    // SAFETY: the guest vouches for its context, and the flag may be shared with any thread.
    unsafe { &(*guest.context()).interrupt }
}

/// Whether there are compiled frames.
#[inline(always)]
fn is_running<G: Guest>(guest: &mut G) -> bool {
    // SAFETY: the guest vouches for its context.
    unsafe { (*guest.context()).is_running() }
}

/// What needs only the tracer.
impl<G: Guest> Tracer<G> {
    /// A tracer without units. It starts no thread until it needs one.
    pub fn new(options: JitOptions) -> Self {
        Tracer {
            policy: Policy::new(options.mode, SystemClock::start())
                .with_tiers(options.mode != JitMode::Eager || options.stress_tiers),
            stats: Stats::default(),
            cells: FxHashMap::default(),
            units: FxHashMap::default(),
            units_made: 0,
            refined_loops: FxHashSet::default(),
            links: Links::default(),
            retired_units: FxHashMap::default(),
            retired_code: Vec::new(),
            mapped_sources: Default::default(),
            invalidated: Vec::new(),
            recording: None,
            spare_draft: Draft::default(),
            awaited: Vec::new(),
            thread: None,
            pipeline: None,
            connection: None,
            ledger: Ledger::default(),
            reported_bytes: 0,
            native_stack: NativeStack::default(),
            resumed: None,
            tally: options.counts_operations.then(Box::default),
            stress: options.stress_guards.then(Box::default),
            observer: None,
            account: None,
            errand: None,
            obstacle: (options.mode == JitMode::Off).then_some(Obstacle::Off),
            options,
        }
    }

    /// What it was made with.
    #[inline]
    pub fn options(&self) -> &JitOptions {
        &self.options
    }

    /// What it has done so far.
    pub fn stats(&self) -> Stats {
        let tally = self.tally.as_ref().map(|words| words.map(|word| word.value.get() as u64));
        let Census { ops, guards, allocations } = tally.unwrap_or_default();
        let stats = Stats {
            steps_recorded: self.policy.steps(),
            ops_run: ops,
            guards_run: guards,
            allocations_run: allocations,
            held_bytes: self.ledger.total() as u64,
            ..self.stats
        };
        self.account.as_ref().map_or(stats, |account| account.add_to(stats))
    }

    /// Whether the guest must call [`record`](Self::record) before each instruction.
    #[inline]
    pub fn is_recording(&self) -> bool {
        self.recording.is_some()
    }

    /// The units. While the guest records an instruction, that unit is missing.
    pub fn units(&self) -> impl Iterator<Item = &Unit<G>> {
        self.units.values().map(|unit| &**unit)
    }

    /// One of those.
    pub fn unit(&self, id: UnitId) -> Option<&Unit<G>> {
        self.units.get(&id).map(|unit| &**unit)
    }

    /// A cell for a guest that keeps its cells with its code, and counts passes there. Compiled
    /// code may have its address, so it must live as long as any unit that has demanded it.
    pub fn new_cell(&self, anchor: G::Position, kind: UnitKind) -> Rc<JitCell<G>> {
        JitCell::new(anchor, kind, &self.ledger)
    }

    /// A further cell for an anchor, for those of its frames that the guest chooses. It counts its own
    /// passes, in [`reach_cell`](Self::reach_cell).
    pub fn new_counting_cell(&self, anchor: G::Position, kind: UnitKind) -> Rc<JitCell<G>> {
        let cell = self.new_cell(anchor, kind);
        cell.set_apart();
        cell
    }

    /// Counts memory that the guest holds only for the sake of the JIT.
    pub fn charge(&self, bytes: usize) -> Charge {
        self.ledger.charge(bytes)
    }

    /// The program's thread turns to `phase`. Only a profile cares.
    #[inline]
    pub fn set_phase(&self, phase: Phase) {
        if let Some(account) = &self.account {
            account.set_phase(phase);
            self.observer.as_ref().inspect(|observer| observer.set_phase(phase));
        }
    }

    /// The interpreter calls a function of the guest's own, or is back from it. Only an account of
    /// time cares.
    #[inline(always)]
    pub fn set_in_builtin(&self, is_inside: bool) {
        if let Some(account) = &self.account {
            account.set_in_builtin(is_inside);
        }
    }

    /// The interpreter starts or ends an errand for compiled code. Gives the one before, to be put
    /// back. Only an account of time cares.
    #[inline(always)]
    pub fn set_errand(&mut self, errand: Option<Errand>) -> Option<Errand> {
        std::mem::replace(&mut self.errand, errand)
    }

    fn reason_at(&self, cell: &JitCell<G>) -> Reason {
        match cell.unit().or(cell.predecessor.get()).and_then(|id| self.unit(id)) {
            Some(unit) if unit.code.is_none() || cell.unit().is_none() => Reason::Waiting,
            Some(unit) if unit.progress.is_full() => Reason::TooLarge,
            Some(_) if cell.has_code() => Reason::Exit,
            _ => cell.history.borrow().reason(),
        }
    }

    /// Something keeps all code in the interpreter. Only a profile cares.
    pub fn note_obstacle(&mut self, obstacle: Obstacle) {
        self.obstacle.get_or_insert(obstacle);
    }

    /// For testing: how many exits of this kind were taken although their guard held.
    #[doc(hidden)]
    pub fn forced_exits(&self, kind: ExitKind) -> u64 {
        self.stress.as_ref().map_or(0, |stress| stress.forced(kind))
    }
}

/// Anchors.
impl<G: Guest> Tracer<G> {
    /// The interpreter stands at an anchor, whose frame is the innermost. Gives the code to
    /// [`run`](Self::run) if there is some. Otherwise it counts, and may start a recording.
    ///
    /// A guest that keeps its own cells and counters calls [`attend`](Self::attend),
    /// [`entry`](Self::entry) and [`warm`](Self::warm) instead.
    pub fn reach(guest: &mut G, anchor: G::Position, kind: UnitKind) -> Option<Entry> {
        Self::attend(guest);
        let this = guest.tracer();
        if this.is_recording() || this.policy.is_stopped() && this.units.is_empty() {
            return None;
        }
        let cell = this.cells.entry(anchor);
        let cell = cell.or_insert_with(|| JitCell::new(anchor, kind, &this.ledger));
        let cell = Rc::clone(cell);
        Self::reach_cell(guest, &cell)
    }

    /// The same for a cell that the guest has found, once it has called [`attend`](Self::attend).
    #[inline]
    pub fn reach_cell(guest: &mut G, cell: &Rc<JitCell<G>>) -> Option<Entry> {
        if cell.pass() {
            return None;
        }
        guest.tracer().entry(cell).or_else(|| {
            Self::warm(guest, cell);
            None
        })
    }

    /// The interpreter stands at an anchor that has no code for it, and has stopped snoozing there.
    /// This has it snooze again, or starts a recording with the anchor's instruction.
    pub fn warm(guest: &mut G, cell: &Rc<JitCell<G>>) {
        if cell.restore_code() {
            return;
        }
        if !Self::has_memory(guest) {
            Self::evict(guest);
        }
        if cell.kind() == UnitKind::Loop
            && cell.unit().is_none()
            && let Some((function, left)) = guest.function_around(cell.anchor())
            && guest
                .tracer()
                .policy
                .prefers_function(&mut cell.history.borrow_mut(), function.passes_made(left))
        {
            Self::demand(guest, &function);
        }
        let has_memory = Self::has_memory(guest);
        let this = guest.tracer();
        let progress = cell.unit().map(|id| &this.units[&id].progress);
        let action =
            this.policy.reached(cell.kind(), &mut cell.history.borrow_mut(), progress, has_memory);
        match action {
            AtAnchor::Snooze(passes) => cell.snooze(guest, passes),
            AtAnchor::Explore => {
                let id = cell.unit().unwrap_or_else(|| Self::new_unit(guest, cell));
                Self::start_recording(guest, id, Start::Anchor);
            }
            AtAnchor::Wake => Self::publish(guest, cell, cell.unit()),
        }
        Self::report_memory(guest);
    }

    fn new_unit(guest: &mut G, cell: &Rc<JitCell<G>>) -> UnitId {
        let this = guest.tracer();
        this.units_made += 1;
        let id = UnitId(this.units_made);
        let progress = this.policy.begin(&cell.history.borrow());
        let mut unit = Box::new(Unit::new(id, Rc::clone(cell), progress, &this.ledger));
        let greens = cell.family().into_iter().flat_map(|family| family.objects.iter().copied());
        let named: Vec<_> = G::owner(cell.anchor()).into_iter().chain(greens).collect();
        unit.constants.extend(&named);
        this.units.insert(id, unit);
        cell.set_unit(Some(id));
        named.into_iter().for_each(|object| guest.keep_alive(object));
        id
    }

    /// Has the interpreter snooze at an anchor that the guest will not compile as it is now.
    pub fn ignore(guest: &mut G, anchor: &G::Position) {
        let passes = guest.tracer().policy.passes_to_ignore();
        guest.snooze(anchor, passes);
    }

    /// A trace calls the unit of `cell`, which is therefore wanted soon. Gives the [`Word`] that
    /// holds its entry, or [`Guest::entry_without_code`].
    pub fn demand(guest: &mut G, cell: &JitCell<G>) -> Operand {
        let called = || guest.tracer().policy.called(&mut cell.history.borrow_mut());
        if let Some(passes) = cell.unit().is_none().then(called).flatten() {
            cell.snooze(guest, passes);
        }
        cell.entry_word()
    }
}

/// Requests, memory and profiles.
impl<G: Guest> Tracer<G> {
    fn interrupt_handle(guest: &mut G) -> InterruptHandle {
        if guest.tracer().connection.is_none() {
            // SAFETY: the guest vouches that its context outlives the tracer, which owns this.
            let connection = unsafe { Connection::new(flag(guest), G::INTERRUPT) };
            guest.tracer().connection = Some(connection);
        }
        guest.tracer().connection.as_ref().expect("it was just made").handle()
    }

    /// Serves the tracer's bit of the interrupt flag: discards the units whose assumptions are
    /// broken, and installs the code that has arrived.
    #[inline(always)]
    pub fn attend(guest: &mut G) {
        if flag(guest).load(Ordering::Relaxed) & G::INTERRUPT != 0 {
            Self::serve(guest);
        }
    }

    #[inline(never)]
    fn serve(guest: &mut G) {
        flag(guest).fetch_and(!G::INTERRUPT, Ordering::Acquire);
        Self::with_observer(guest, |observer, guest| observer.note_interpreted(guest));
        Self::charge_interpreted_time(guest);
        for (id, why) in std::mem::take(&mut guest.tracer().invalidated) {
            Self::discard_unit(guest, id, Discard::Invalid, Some(why));
        }
        while let Some(outcome) = guest.tracer().thread.as_mut().and_then(CompilerThread::finished)
        {
            Self::install(guest, outcome);
        }
        if guest.tracer().policy.wants_audit() && !guest.tracer().is_recording() {
            Self::audit(guest);
        }
        Self::report_memory(guest);
    }

    /// Starts the account of time, if the options ask for one. The guest calls this once it is in
    /// its place.
    pub fn open_account(guest: &mut G) {
        let JitOptions { accounts_for_time, mode, .. } = guest.tracer().options;
        if accounts_for_time && mode != JitMode::Eager {
            guest.tracer().account =
                Account::start(Self::interrupt_handle(guest)).ok().map(Box::new);
        }
    }

    fn charge_interpreted_time(guest: &mut G) {
        let cells = guest.tracer().account.is_some().then(|| guest.cells_around());
        let this = guest.tracer();
        let least = match this.errand {
            None => Reason::Cold,
            Some(Errand::Call) => Reason::Callee,
            Some(Errand::Finish) => Reason::Exit,
        };
        let reason = cells.iter().flatten().map(|cell| this.reason_at(cell)).fold(least, Ord::max);
        this.account.iter_mut().for_each(|account| account.charge(reason));
    }

    /// Whether the JIT may grow.
    #[inline]
    pub fn has_memory(guest: &mut G) -> bool {
        let extra = guest.tracer().observer.as_deref().map_or(0, Observer::extra_memory);
        guest.tracer().ledger.total() < guest.memory_allowance().min(MOST_MEMORY + extra)
    }

    /// Tells the guest what the JIT holds, if that has changed. The tracer's own actions end with
    /// this. The guest calls it after it has dropped cells or charges.
    #[inline]
    pub fn report_memory(guest: &mut G) {
        let is_running = is_running(guest);
        let this = guest.tracer();
        if !is_running {
            this.retired_units.clear();
            for (code, _) in this.retired_code.drain(..) {
                if let Some(thread) = &this.thread {
                    thread.scrap(code);
                }
            }
        }
        let bytes = this.ledger.total();
        if std::mem::replace(&mut this.reported_bytes, bytes) != bytes {
            guest.memory_changed(bytes);
        }
    }

    fn with_observer<T>(guest: &mut G, act: impl FnOnce(&mut Observer, &G) -> T) -> Option<T> {
        let mut observer = guest.tracer().observer.take()?;
        let result = act(&mut observer, guest);
        guest.tracer().observer = Some(observer);
        Some(result)
    }

    /// Runs `act` with the unit taken out, so that the guest can be used beside it.
    fn with_unit<T>(
        guest: &mut G,
        id: UnitId,
        act: impl FnOnce(&mut G, &mut Unit<G>) -> T,
    ) -> Option<T> {
        let mut unit = guest.tracer().units.remove(&id)?;
        let result = act(guest, &mut unit);
        guest.tracer().units.insert(id, unit);
        Some(result)
    }

    /// Starts gathering a profile, which slows compiled code a little. Code that
    /// has been compiled already is not covered.
    pub fn observe(guest: &mut G, watch: Watch) -> std::io::Result<()> {
        let handle = Self::interrupt_handle(guest);
        let this = guest.tracer();
        if this.account.is_none() && watch.time {
            this.account = Some(Box::new(Account::start(handle.clone())?));
        }
        if this.observer.is_none() {
            this.observer = Some(Box::new(Observer::start(handle, watch, &this.ledger)?));
        }
        Ok(())
    }

    /// The instruction at `write` has broken an assumption of a unit. Only a profile cares.
    pub fn blame(guest: &mut G, id: UnitId, write: Location<G::Function>) {
        Self::with_observer(guest, |observer, guest| observer.blame_write(guest, id, write));
    }

    /// Ends what [`observe`](Self::observe) began, and discards the code that was compiled meanwhile.
    pub fn take_profile(guest: &mut G) -> Option<Profile> {
        Self::attend(guest);
        let mut observer = guest.tracer().observer.take()?;
        // Compiled code writes its marks into the observer, so it must never run again.
        for id in guest.tracer().select(|unit| observer.knows(unit.id())) {
            Self::with_unit(guest, id, |guest, unit| observer.note_end(guest, unit, None));
            Self::discard_unit(guest, id, Discard::Invalid, None);
        }
        let this = guest.tracer();
        let account = this.account.as_deref();
        let profile = observer.into_profile(this.options.passes.clone(), this.obstacle, account);
        this.account.take_if(|_| !this.options.accounts_for_time);
        Self::report_memory(guest);
        Some(profile)
    }

    /// The units that `is_wanted`, oldest first.
    fn select(&self, mut is_wanted: impl FnMut(&Unit<G>) -> bool) -> Vec<UnitId> {
        let mut ids: Vec<_> = self.units().filter(|unit| is_wanted(unit)).map(Unit::id).collect();
        ids.sort_unstable();
        ids
    }
}
