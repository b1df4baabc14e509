//! Green values: constants that stay known from one trace to the next.
//!
//! A trace usually knows only its position. With greens it also knows that some slots hold certain
//! constants, and perhaps a *context*: the place in a program that the guest's program interprets.
//! Each combination gets traces of its own, so the interpreter's loop is unrolled along the program
//! that it runs, and closes where that program's loops close.
//!
//! Invariant: an exit's greens name only slots that hold those constants in its state. A position
//! has finitely many greens in each context, since past a few they only ever lose constants.

use std::rc::Rc;

use moonwake_ir::Const;
use rustc_hash::FxHashMap;

use crate::PositionId;
use crate::memory::{OVERHEAD, of_table, of_vec};

/// A position has this many sets of constants in one context before they are merged.
const MOST_VARIANTS: usize = 6;

/// Names greens within one unit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct GreensId(u32);

impl GreensId {
    pub const NONE: GreensId = GreensId(0);
}

/// The arguments of the latest position hint, and how many frames there were.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Context {
    pub values: Rc<[Const]>,
    pub depth: usize,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Greens {
    pub context: Option<Context>,
    /// Slots and their constants, in the order of the frames.
    pub constants: Vec<(u32, Const)>,
}

impl Greens {
    pub fn constant_in(&self, slot: u32) -> Option<Const> {
        self.constants.iter().find(|green| green.0 == slot).map(|green| green.1)
    }
}

/// What is green while a trace is being written.
#[derive(Default)]
pub struct Colouring {
    context: Option<Context>,
    /// Within a context every constant is green. Otherwise only these are.
    promoted: Vec<Const>,
    /// A position hint has just begun its context, so the trace must end.
    is_at_place: bool,
}

impl Colouring {
    pub fn restart(&mut self, greens: &Greens) {
        (self.context, self.is_at_place) = (greens.context.clone(), false);
        self.promoted.clear();
        self.promoted.extend(greens.constants.iter().map(|green| green.1));
    }

    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.context.is_some() || !self.promoted.is_empty()
    }

    pub fn has_context(&self) -> bool {
        self.context.is_some()
    }

    pub fn is_at_place(&self) -> bool {
        self.is_at_place
    }

    pub fn is_green(&self, constant: Const) -> bool {
        self.context.is_some() && !self.is_at_place || self.promoted.contains(&constant)
    }

    pub fn promote(&mut self, constant: Const) {
        self.promoted.push(constant);
    }

    /// Nothing but the context's own values stays green, so that all ways to a place meet there.
    pub fn enter(&mut self, context: Context) {
        self.promoted = context.values.to_vec();
        (self.context, self.is_at_place) = (Some(context), true);
    }

    /// The greens of a state that has so many frames, and these slots with constants.
    pub fn greens(&self, depth: usize, constants: impl Iterator<Item = (u32, Const)>) -> Greens {
        if self.context.as_ref().is_some_and(|context| depth < context.depth) {
            return Greens::default();
        }
        let constants = constants.filter(|green| self.is_green(green.1)).collect();
        Greens { context: self.context.clone(), constants }
    }
}

/// The greens of one unit.
#[derive(Default)]
pub struct GreensTable {
    none: Greens,
    all: Vec<Greens>,
    ids: FxHashMap<Greens, GreensId>,
    variants: FxHashMap<(PositionId, Option<Context>), Vec<GreensId>>,
    owned_bytes: usize,
}

impl GreensTable {
    pub fn get(&self, GreensId(id): GreensId) -> &Greens {
        id.checked_sub(1).map_or(&self.none, |index| &self.all[index as usize])
    }

    pub fn intern(&mut self, greens: Greens) -> GreensId {
        if greens == self.none {
            return GreensId::NONE;
        }
        *self.ids.entry(greens).or_insert_with_key(|greens| {
            self.owned_bytes += 2 * of_vec(&greens.constants) + 4 * OVERHEAD;
            self.all.push(greens.clone());
            GreensId(self.all.len() as u32)
        })
    }

    /// The greens for a jump to `position`. A constant that changes each time, such as an inner
    /// loop's counter, would otherwise unroll that loop for ever.
    pub fn intern_at(&mut self, position: PositionId, mut greens: Greens) -> GreensId {
        let key = (position, greens.context.clone());
        let mut variants = self.variants.remove(&key).unwrap_or_default();
        let is_known = self.ids.get(&greens).is_some_and(|id| variants.contains(id));
        if !is_known && variants.len() >= MOST_VARIANTS {
            for &variant in &variants {
                greens.constants.retain(|green| self.get(variant).constants.contains(green));
            }
        }
        let id = self.intern(greens);
        if !variants.contains(&id) {
            variants.push(id);
        }
        self.variants.insert(key, variants);
        id
    }

    pub fn size(&self) -> usize {
        let variants =
            of_table::<((PositionId, Option<Context>), [usize; 8])>(self.variants.capacity());
        of_vec(&self.all)
            + of_table::<(Greens, GreensId)>(self.ids.capacity())
            + variants
            + self.owned_bytes
    }
}
