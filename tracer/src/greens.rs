//! Green values: constants that stay known from one trace to the next.
//!
//! A trace usually knows only its position. With greens it also knows that some slots hold certain
//! constants, and perhaps a *context*: the place in a program that the guest's program interprets.
//! Each combination gets traces of its own, so the interpreter's loop is unrolled along the program
//! that it runs, and closes where that program's loops close.
//!
//! A constant is *promoted* if a hint has named it, or if it was found in green data. One that is
//! *pinned* is green in one slot, and its copies are not. Any other is green only within a context,
//! and is the first to be given up.
//!
//! Invariant: an exit's greens name only slots that hold those constants in its state. A position
//! has finitely many greens in each context, since past a bound they only ever lose constants.

use std::rc::Rc;

use moonwake_ir::Const;
use rustc_hash::FxHashMap;

use crate::PositionId;
use crate::memory::{OVERHEAD, of_table, of_vec};

/// A position has this many sets of constants in one context before they are merged.
const MOST_VARIANTS: usize = 6;
/// Those that differ in what is promoted or pinned stay apart up to this many, in a unit with room.
const MOST_PROMOTED_VARIANTS: usize = 96;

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

/// A slot that holds a constant.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Green {
    slot: u32,
    value: Const,
    is_promoted: bool,
    is_pinned: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Greens {
    context: Option<Context>,
    /// In the order of the frames.
    constants: Vec<Green>,
}

impl Greens {
    /// Those that a family's unit starts with.
    pub fn of_arguments(arguments: &[(u32, Const)]) -> Greens {
        let green = |&(slot, value): &(u32, Const)| Green {
            slot,
            value,
            is_promoted: true,
            is_pinned: false,
        };
        Greens { context: None, constants: arguments.iter().map(green).collect() }
    }

    pub fn constant_in(&self, slot: u32) -> Option<Const> {
        self.constants.iter().find(|green| green.slot == slot).map(|green| green.value)
    }

    fn promoted_or_pinned(&self) -> impl Iterator<Item = &Green> {
        self.constants.iter().filter(|green| green.is_promoted || green.is_pinned)
    }
}

/// What is green while a trace is being written.
#[derive(Default)]
pub struct Colouring {
    context: Option<Context>,
    /// Within a context every constant is green. Otherwise only these are.
    promoted: Vec<Const>,
    /// And these, in their slots.
    pinned: Vec<(u32, Const)>,
    /// A position hint has just begun its context, so the trace must end.
    is_at_place: bool,
}

impl Colouring {
    pub fn restart(&mut self, greens: &Greens) {
        (self.context, self.is_at_place) = (greens.context.clone(), false);
        self.promoted.clear();
        self.pinned.clear();
        for green in &greens.constants {
            self.promoted.extend(green.is_promoted.then_some(green.value));
            self.pinned.extend(green.is_pinned.then_some((green.slot, green.value)));
        }
    }

    #[inline]
    pub fn is_in_use(&self) -> bool {
        self.context.is_some() || !self.promoted.is_empty() || !self.pinned.is_empty()
    }

    pub fn has_context(&self) -> bool {
        self.context.is_some()
    }

    pub fn is_at_place(&self) -> bool {
        self.is_at_place
    }

    pub fn is_green(&self, constant: Const) -> bool {
        self.context.is_some() || self.is_promoted(constant)
    }

    pub fn is_promoted(&self, constant: Const) -> bool {
        self.promoted.contains(&constant)
    }

    pub fn promote(&mut self, constant: Const) {
        if !self.is_promoted(constant) {
            self.promoted.push(constant);
        }
    }

    pub fn pin(&mut self, slot: u32, constant: Const) {
        self.pinned.push((slot, constant));
    }

    pub fn enter(&mut self, context: Context) {
        context.values.iter().for_each(|&value| self.promote(value));
        (self.context, self.is_at_place) = (Some(context), true);
    }

    /// The greens of a state that has so many frames. Each of `constants` is the depth of a frame,
    /// one of its slots, and what that holds.
    pub fn greens(
        &self,
        depth: usize,
        constants: impl Iterator<Item = (usize, u32, Const)>,
    ) -> Greens {
        let context = self.context.clone().filter(|context| depth >= context.depth);
        let green = |(frame, slot, value)| {
            let is_promoted = self.is_promoted(value);
            let is_pinned = self.pinned.contains(&(slot, value));
            let is_green = match &context {
                None => is_promoted || is_pinned,
                // Its own frame keeps nothing else, so that all ways to a place meet there.
                Some(place) if self.is_at_place && frame >= place.depth => {
                    place.values.contains(&value)
                }
                Some(_) => is_promoted || !self.is_at_place,
            };
            is_green.then_some(Green { slot, value, is_promoted, is_pinned })
        };
        let constants = constants.filter_map(green).collect();
        Greens { context, constants }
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
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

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
    pub fn intern_at(
        &mut self,
        position: PositionId,
        mut greens: Greens,
        has_room: bool,
    ) -> GreensId {
        let key = (position, greens.context.clone());
        let mut variants = self.variants.remove(&key).unwrap_or_default();
        let is_known = self.ids.get(&greens).is_some_and(|id| variants.contains(id));
        if !is_known && variants.len() >= MOST_VARIANTS {
            let has_room = has_room && variants.len() < MOST_PROMOTED_VARIANTS;
            let is_rival = |other: &&Greens| {
                !has_room || other.promoted_or_pinned().eq(greens.promoted_or_pinned())
            };
            let rivals: Vec<_> = variants.iter().map(|&id| self.get(id)).filter(is_rival).collect();
            if rivals.len() >= MOST_VARIANTS {
                let is_shared =
                    |green: &Green| rivals.iter().all(|it| it.constants.contains(green));
                greens.constants.retain(is_shared);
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
