//! Anchors that are told apart by green values: the places of a program that is being interpreted.
//!
//! Invariant: a key only chooses a unit. That unit starts with the position hint itself, which
//! guards the values, so keys that collide cost nothing but speed.

use std::cell::RefCell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{Entry, Tracer};
use crate::{Charge, Guest, JitCell, Location, UnitKind};

/// Counters are shared by hash, so that a place which is never hot takes no memory.
const COUNTERS: usize = 2048;
/// A hint is given up once it has this many hot places.
const MOST_CELLS: usize = 512;
/// Or once nearly all of this many passes in the interpreter were of places not seen lately.
const WINDOW: u32 = 100_000;

/// What is known of the places at one position hint. The guest keeps it with that instruction.
pub struct Places<G: Guest> {
    /// Part of a key, and its count.
    counters: Box<[(u32, u32)]>,
    cells: FxHashMap<u64, Rc<JitCell<G>>>,
    /// The cell that was made last. Its unit may come to cover the places that are warm now.
    latest: Option<Rc<JitCell<G>>>,
    passes: u32,
    strangers: u32,
    _charge: Charge,
}

/// What the interpreter does at a position hint.
#[derive(Debug)]
#[non_exhaustive]
pub enum AtPlace {
    /// It goes on. A recording may have started, with the hint.
    Interpret,
    /// It runs this code.
    Enter(Entry),
    /// The hint sees too many values. The guest should ignore it from now on.
    GiveUp,
}

impl<G: Guest> Places<G> {
    /// Counts a pass, and gives the count of its place.
    fn count(&mut self, key: u64) -> u32 {
        let (owner, count) = &mut self.counters[key as usize % COUNTERS];
        let part = (key >> 32) as u32;
        self.passes += 1;
        if *owner == part {
            *count += 1;
            return *count;
        }
        // The more frequent place keeps the counter.
        (*owner, *count) = if *count > 1 { (*owner, *count - 1) } else { (part, 1) };
        self.strangers += 1;
        0
    }

    fn is_hopeless(&mut self) -> bool {
        if self.passes < WINDOW {
            return self.cells.len() >= MOST_CELLS;
        }
        self.passes = 0;
        std::mem::take(&mut self.strangers) > WINDOW / 10 * 9
    }
}

impl<G: Guest> Tracer<G> {
    /// The places of a hint that has not been passed yet.
    pub fn new_places(&self) -> Places<G> {
        let cells = MOST_CELLS * size_of::<(u64, usize)>();
        Places {
            counters: vec![(0, 0); COUNTERS].into(),
            cells: FxHashMap::default(),
            latest: None,
            passes: 0,
            strangers: 0,
            _charge: self.ledger.charge(COUNTERS * size_of::<(u32, u32)>() + cells),
        }
    }

    fn awaits_code(&self, cell: &JitCell<G>) -> bool {
        cell.unit().and_then(|id| self.unit(id)).is_some_and(|unit| unit.code.is_none())
    }

    /// The interpreter is about to run a position hint at `anchor`, and has called
    /// [`attend`](Self::attend). `key` is a hash of the hint's values and of the anchor.
    pub fn reach_place(
        guest: &mut G,
        places: &RefCell<Places<G>>,
        anchor: G::Position,
        key: u64,
    ) -> AtPlace {
        let (this, mut places) = (guest.tracer(), places.borrow_mut());
        let cell = if let Some(cell) = places.cells.get(&key) {
            if *cell.anchor() != anchor || cell.pass() {
                return AtPlace::Interpret;
            }
            Rc::clone(cell)
        } else if places.is_hopeless() {
            return AtPlace::GiveUp;
        } else if places.latest.as_ref().is_some_and(|cell| this.awaits_code(cell)) {
            return AtPlace::Interpret;
        } else if places.count(key) >= this.policy.hot_place() {
            let cell = this.new_cell(anchor, UnitKind::Place);
            places.counters.fill((0, 0));
            places.latest = Some(Rc::clone(&cell));
            cell.history.borrow_mut().demand();
            Rc::clone(places.cells.entry(key).or_insert(cell))
        } else {
            return AtPlace::Interpret;
        };
        drop(places);
        this.entry(&cell).map(AtPlace::Enter).unwrap_or_else(|| {
            Self::warm(guest, &cell);
            AtPlace::Interpret
        })
    }

    /// The hint of this name sees too many values to be of use. Only a profile cares.
    pub fn note_wasted_hint(guest: &mut G, name: &'static str, at: Location<G::Function>) {
        Self::with_observer(guest, |observer, guest| observer.note_wasted_hint(guest, name, at));
    }
}
