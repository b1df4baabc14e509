//! What the JIT keeps for an anchor, whether or not that has a unit.
//!
//! Invariant: a cell's word holds the entry of installed code or the guest's stand-in for that, and
//! never moves, so compiled callers may hold its address.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use moonwake_ir::{Const, Operand};
use smallvec::SmallVec;

use crate::memory::{Charge, Ledger, OVERHEAD};
use crate::policy::History;
use crate::{Guest, Location, UnitId, Word};

/// What an anchor is the start of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnitKind {
    /// An iteration of a loop.
    Loop,
    /// A call of a function.
    Function,
    /// The rest of a function after one of its calls.
    Continuation,
    /// The rest of a function from a position hint, for certain green values.
    Place,
}

impl UnitKind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            UnitKind::Loop => "loop",
            UnitKind::Function => "function",
            UnitKind::Continuation => "continuation",
            UnitKind::Place => "position",
        }
    }
}

/// Slots of a function's frame, and the constants that they start with.
pub(crate) type GreenArguments = SmallVec<[(u32, Const); 2]>;

/// The calls of a function that have certain green arguments.
pub(crate) struct Family<G: Guest> {
    pub arguments: GreenArguments,
    /// The objects among them.
    pub objects: Box<[G::Constant]>,
    pub _charge: Charge,
}

/// The history and the code of an *anchor*: a position at which compiled code can be entered.
pub struct JitCell<G: Guest> {
    /// The code for the interpreter to enter, or 0.
    code: Cell<usize>,
    /// That code, while the interpreter is to pass once without it.
    withheld: Cell<usize>,
    /// The code for compiled calls to enter.
    entry: Word,
    anchor: G::Position,
    kind: UnitKind,
    /// The calls that it serves, unless that is all of them.
    family: OnceCell<Box<Family<G>>>,
    /// Its anchor has other cells, so the guest keeps nothing there for this one.
    is_one_of_many: Cell<bool>,
    unit: Cell<Option<UnitId>>,
    /// The unit of the tier before, until `unit` is refined. Its code serves while that of `unit` is
    /// missing, or waits for bridges that it needs badly.
    pub(crate) predecessor: Cell<Option<UnitId>>,
    /// How many more times the interpreter may pass without a look.
    passes: Cell<i64>,
    pub(crate) history: RefCell<History>,
    /// What its earlier units found to be megamorphic. The functions are only compared.
    pub(crate) megamorphic: RefCell<Vec<Location<G::Function>>>,
    _charge: Charge,
}

impl<G: Guest> JitCell<G> {
    pub(crate) fn new(anchor: G::Position, kind: UnitKind, ledger: &Ledger) -> Rc<Self> {
        let entry = Word::default();
        entry.value.set(G::entry_without_code(&anchor) as i64);
        Rc::new(JitCell {
            code: Cell::new(0),
            withheld: Cell::new(0),
            entry,
            anchor,
            kind,
            family: OnceCell::new(),
            is_one_of_many: Cell::new(kind == UnitKind::Place),
            unit: Cell::new(None),
            predecessor: Cell::new(None),
            passes: Cell::new(0),
            history: RefCell::default(),
            megamorphic: RefCell::default(),
            _charge: ledger.charge(size_of::<Self>() + 3 * OVERHEAD),
        })
    }

    /// Whether the interpreter has code to enter here.
    pub fn has_code(&self) -> bool {
        self.code.get() != 0
    }

    /// What compiled calls enter: its code, or [`Guest::entry_without_code`].
    #[inline]
    pub fn entry(&self) -> usize {
        self.entry.value.get() as usize
    }

    /// The unit that it has now.
    pub fn unit(&self) -> Option<UnitId> {
        self.unit.get()
    }

    /// Where its code is entered.
    pub fn anchor(&self) -> &G::Position {
        &self.anchor
    }

    pub(crate) fn kind(&self) -> UnitKind {
        self.kind
    }

    pub(crate) fn join(&self, family: Family<G>) {
        self.family.get_or_init(|| Box::new(family));
        self.set_apart();
    }

    /// It is one of several at its anchor, and counts its own passes.
    pub(crate) fn set_apart(&self) {
        self.is_one_of_many.set(true);
    }

    pub(crate) fn family(&self) -> Option<&Family<G>> {
        self.family.get().map(Box::as_ref)
    }

    #[inline]
    pub(crate) fn code(&self) -> usize {
        self.code.get()
    }

    /// Has the interpreter find no code the next time that it looks.
    pub(crate) fn withhold_code(&self) {
        self.withheld.set(self.withheld.get().max(self.code.take()));
    }

    /// The interpreter has found no code. Tells whether that was only for this once.
    pub(crate) fn restore_code(&self) -> bool {
        self.code.set(self.code.get().max(self.withheld.get()));
        self.withheld.take() != 0
    }

    pub(crate) fn entry_word(&self) -> Operand {
        self.entry.operand()
    }

    pub(crate) fn set_unit(&self, unit: Option<UnitId>) {
        self.unit.set(unit);
    }

    /// Counts a pass, and tells whether that is all there is to do.
    #[inline]
    pub(crate) fn pass(&self) -> bool {
        let is_snoozing = self.passes.get() > 0;
        self.passes.set(self.passes.get() - i64::from(is_snoozing));
        is_snoozing
    }

    /// At least how often the interpreter has come here, if so many passes are `left`.
    pub(crate) fn passes_made(&self, left: i64) -> i64 {
        if self.unit().is_some() { i64::MAX } else { self.passes.get().saturating_sub(left) }
    }

    pub(crate) fn snooze(&self, guest: &mut G, passes: i64) {
        self.passes.set(passes);
        if !self.is_one_of_many.get() {
            guest.snooze(&self.anchor, passes);
        }
    }

    /// Sends compiled calls to `code`, and the interpreter too if that pays.
    pub(crate) fn publish(&self, guest: &mut G, code: Option<usize>, pays_to_enter: bool) {
        let entry = code.unwrap_or_else(|| G::entry_without_code(&self.anchor));
        self.entry.value.set(entry as i64);
        self.withheld.set(0);
        self.code.set(code.filter(|_| pays_to_enter).unwrap_or(0));
        if !self.is_one_of_many.get() {
            guest.publish(self, entry);
        }
        self.snooze(guest, 0);
    }
}
