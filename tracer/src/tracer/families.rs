//! Call families: a unit of a function for each combination of green arguments that it is called with.
//!
//! A family's unit starts with its arguments as constants, and does not guard them. It is entered by
//! the traces that pass those constants, and by the interpreter once it has compared them.
//!
//! Invariant: a family's cell lives as long as its own unit or one that calls it, and no longer.

use std::cell::RefCell;
use std::rc::{Rc, Weak};

use moonwake_ir::Const;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Entry, Tracer};
use crate::cell::{Family, GreenArguments};
use crate::memory::{Ledger, of_table};
use crate::{Charge, Guest, JitCell, UnitKind};

/// A function has at most this many families. Other calls go to its general unit.
const MOST_FAMILIES: usize = 512;
/// And at most this many choices of which arguments are green, since the interpreter tries each.
const MOST_DIVISIONS: usize = 8;
/// After so many looks, the families that have gone are forgotten.
const LOOKS_PER_SWEEP: u32 = 4096;

/// The families of one function. The guest keeps them with it.
pub struct Families<G: Guest> {
    cells: FxHashMap<(G::Position, GreenArguments), Weak<JitCell<G>>>,
    /// The sets of green slots that those have.
    divisions: Vec<SmallVec<[u32; 4]>>,
    looks: u32,
    ledger: Ledger,
    charge: Charge,
}

impl<G: Guest> Families<G> {
    /// Whether the function has only its general unit.
    pub fn is_empty(&self) -> bool {
        self.cells.is_empty()
    }

    fn sweep(&mut self) {
        self.cells.retain(|_, cell| cell.strong_count() > 0);
    }

    /// The cell of a family, unless it is new and there is no room. Its constants name `objects`.
    pub(crate) fn cell(
        &mut self,
        anchor: G::Position,
        arguments: &[(u32, Const)],
        objects: &[G::Constant],
    ) -> Option<Rc<JitCell<G>>> {
        let key = (anchor, GreenArguments::from(arguments));
        if let Some(cell) = self.cells.get(&key).and_then(Weak::upgrade) {
            return Some(cell);
        }
        self.sweep();
        let division = arguments.iter().map(|green| green.0).collect();
        let is_known = self.divisions.contains(&division);
        if self.cells.len() >= MOST_FAMILIES || !is_known && self.divisions.len() >= MOST_DIVISIONS
        {
            return None;
        }
        self.divisions.extend((!is_known).then_some(division));
        let cell = JitCell::new(anchor, UnitKind::Function, &self.ledger);
        let charge = self.ledger.charge(2 * size_of_val(arguments) + size_of_val(objects));
        cell.join(Family { arguments: key.1.clone(), objects: objects.into(), _charge: charge });
        self.cells.insert(key, Rc::downgrade(&cell));
        let table = of_table::<((G::Position, GreenArguments), usize)>(self.cells.capacity());
        self.charge.set(size_of::<Self>() + table);
        Some(cell)
    }

    /// The families that a frame at `anchor` belongs to.
    fn of_frame(
        &mut self,
        anchor: G::Position,
        slot: impl Fn(u32) -> Option<Const>,
    ) -> SmallVec<[Rc<JitCell<G>>; 2]> {
        self.looks = (self.looks + 1) % LOOKS_PER_SWEEP;
        if self.looks == 0 {
            self.sweep();
        }
        let find = |division: &SmallVec<[u32; 4]>| {
            let arguments = division.iter().map(|&n| Some((n, slot(n)?))).collect::<Option<_>>()?;
            self.cells.get(&(anchor, arguments))?.upgrade()
        };
        self.divisions.iter().filter_map(find).collect()
    }
}

impl<G: Guest> Tracer<G> {
    /// The families of a function that has none yet. [`Builder::family`](crate::Builder::family)
    /// adds them.
    pub fn new_families(&self) -> Families<G> {
        let (ledger, charge) = (self.ledger.clone(), self.ledger.charge(0));
        Families { cells: FxHashMap::default(), divisions: Vec::new(), looks: 0, ledger, charge }
    }

    /// The interpreter is at the entry of a function that has `families`, and has called
    /// [`attend`](Self::attend). It must come here at every call, since this does the counting for
    /// the `general` cell too. `slot` gives the value in a slot of the new frame.
    ///
    /// Gives the code to run if there is some. Otherwise a recording may have started.
    pub fn reach_family(
        guest: &mut G,
        families: &RefCell<Families<G>>,
        general: &Rc<JitCell<G>>,
        slot: impl Fn(&G, u32) -> Option<Const>,
    ) -> Option<Entry> {
        let cells = families.borrow_mut().of_frame(*general.anchor(), |n| slot(guest, n));
        let ready = cells.iter().find(|cell| cell.has_code()).unwrap_or(general);
        for cell in cells.iter().filter(|cell| !cell.has_code() && !cell.pass()) {
            Self::warm(guest, cell);
            if guest.tracer().is_recording() {
                return None;
            }
        }
        let entry = guest.tracer().entry(ready);
        if entry.is_none() && !general.has_code() && !general.pass() {
            Self::warm(guest, general);
        }
        entry
    }
}
