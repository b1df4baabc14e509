//! What one path through the graph knows: facts about values, and the contents of the heap.
//!
//! Invariant: a value that a raw variable, a fact or the heap cache names is *usable* on the path.
//! It is a constant, a virtual object, a variable of the output that dominates this point, or a
//! box or payload of such a value. Facts only grow along a path, except for virtuals' contents.

use std::rc::Rc;

use moonwake_ir::{Const, Kind, Opcode, TypeId, Var};

use crate::engine::Optimizer;
use crate::passes::heap::Cached;
use crate::passes::stores::Delayed;
use crate::range::Range;
use crate::trie::Trie;
use crate::values::{Def, Val};

/// The knowledge of one path. Copy it with [`Optimizer::fork`].
#[derive(Clone, Default)]
pub struct State {
    /// No other state has this number, by which a value remembers its latest entry.
    pub id: u32,
    /// From a value to the index of its [`Entry`].
    pub facts: Trie,
    pub heap: Rc<Vec<Cached>>,
    pub delayed: Vec<Delayed>,
    /// A call may have raised an exception that no guard has ruled out.
    pub may_have_raised: bool,
    /// The latest call's results cannot be read: a string was built or a loop begun since, or a
    /// worker gave them.
    pub results_lost: bool,
    /// The constant that was last tested to be below a value, and that value: a guess at the start
    /// and the limit of a counted loop.
    pub likely_count: Option<(i64, Val)>,
}

/// Says that an integer is at most `limit + slack`, without wrapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    pub limit: Val,
    pub slack: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RefFact {
    pub nonnull: bool,
    pub class: Option<TypeId>,
    /// The object was allocated when this value did not exist yet, so it is no older value.
    pub born: Option<Val>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fact {
    #[default]
    Unknown,
    /// The range of an integer, or of a dynamic value's tag.
    Int(Range, Option<Bound>),
    Ref(RefFact),
    /// It equals a simpler value.
    Same(Val),
    /// It is not allocated, and this is the index of its contents.
    Virtual(u32),
}

impl Fact {
    /// What two summaries have in common, given a way to combine ranges.
    pub fn combine(self, other: Fact, ranges: fn(Range, Range) -> Range) -> Fact {
        match (self, other) {
            (Fact::Int(a, a_bound), Fact::Int(b, b_bound)) => {
                let shared = a_bound.zip(b_bound).filter(|(a, b)| a.limit == b.limit);
                let bound = shared.map(|(a, b)| Bound { slack: a.slack.max(b.slack), ..a });
                Fact::Int(ranges(a, b), bound)
            }
            (Fact::Ref(a), Fact::Ref(b)) => Fact::Ref(RefFact {
                nonnull: a.nonnull && b.nonnull,
                class: a.class.filter(|_| a.class == b.class),
                born: a.born.min(b.born),
            }),
            _ => Fact::Unknown,
        }
    }

    pub fn join(self, other: Fact) -> Fact {
        self.combine(other, Range::join)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Entry {
    /// The variable of the output that holds the value.
    pub location: Option<Var>,
    pub fact: Fact,
}

impl Optimizer<'_> {
    #[inline]
    pub fn entry(&self, value: Val) -> &Entry {
        let index = match self.values.latest(value).get() {
            (state, index) if state == self.state.id => index,
            _ => self.find_entry(value),
        };
        &self.entries[index as usize]
    }

    /// The entry of a value on a path that is not the current one.
    pub fn entry_in(&self, state: &State, value: Val) -> &Entry {
        &self.entries[self.tries.get(state.facts, value.0) as usize]
    }

    #[inline(never)]
    fn find_entry(&self, value: Val) -> u32 {
        let index = self.tries.get(self.state.facts, value.0);
        self.values.latest(value).set((self.state.id, index));
        index
    }

    pub fn new_state_id(&mut self) -> u32 {
        self.states += 1;
        self.states
    }

    pub fn set_entry(&mut self, value: Val, entry: Entry) {
        if matches!(entry.fact, Fact::Same(_)) && self.values.as_const(value).is_none() {
            self.values.mark_replaced(value);
        }
        self.tries.set(&mut self.state.facts, value.0, self.entries.len() as u32);
        self.values.latest(value).set((self.state.id, self.entries.len() as u32));
        self.entries.push(entry);
    }

    pub fn set_fact(&mut self, value: Val, fact: Fact) {
        self.set_entry(value, Entry { location: self.entry(value).location, fact });
    }

    /// A copy of the current state, which may then go its own way.
    pub fn fork(&mut self) -> State {
        self.tries.freeze();
        self.shared_contents = self.contents.len();
        let copy = self.state.clone();
        self.state.id = self.new_state_id();
        copy
    }

    /// The simplest value known to equal `value`.
    #[inline]
    pub fn resolve(&self, mut value: Val) -> Val {
        while self.values.may_be_replaced(value)
            && let Fact::Same(simpler) = self.entry(value).fact
        {
            value = simpler;
        }
        value
    }

    /// Whether the path has the resolved `value` at no cost.
    #[inline]
    pub fn is_available(&self, value: Val) -> bool {
        matches!(self.values.def(value), Def::Const(_) | Def::Boxed(..))
            || self.entry(value).location.is_some()
    }

    /// The range of an integer, or of a dynamic value's tag.
    pub fn range(&self, value: Val) -> Range {
        let otherwise = match self.values.def(value) {
            Def::Const(Const::Int(value)) => return Range::constant(value),
            Def::Const(Const::Dyn(tag, _)) | Def::Boxed(tag, _) => {
                return Range::constant(tag.0.into());
            }
            Def::Expr(expr) if expr.opcode == Opcode::TagOf => return self.range(expr.args[0]),
            Def::Expr(expr) if expr.opcode == Opcode::ArrayLen => Range::U32,
            _ if self.values.kind(value) == Kind::Dyn => Range::BYTE,
            _ => Range::ALL,
        };
        match self.entry(value).fact {
            Fact::Int(range, _) => range,
            Fact::Same(_) => self.range(self.resolve(value)),
            _ => otherwise,
        }
    }

    /// What is known of a resolved reference.
    pub fn ref_fact(&self, value: Val) -> RefFact {
        let mut fact = match self.entry(value).fact {
            Fact::Ref(fact) => fact,
            Fact::Virtual(index) => {
                let class = Some(self.contents[index as usize].shape.type_id());
                RefFact { nonnull: true, class, born: None }
            }
            _ => RefFact::default(),
        };
        fact.nonnull |= match self.values.def(value) {
            Def::Const(constant) => constant != Const::Ref(0),
            Def::Expr(expr) => expr.opcode == Opcode::Unbox,
            _ => false,
        };
        fact
    }

    /// Notes that a resolved reference is an object, and perhaps of which class.
    pub fn learn_object(&mut self, value: Val, class: Option<TypeId>) {
        let old = self.ref_fact(value);
        let new = RefFact { nonnull: true, class: old.class.or(class), ..old };
        if new != old {
            self.set_fact(value, Fact::Ref(new));
        }
    }

    /// What is known of `value` that could also be said of another one.
    pub fn summary(&self, value: Val) -> Fact {
        let value = self.resolve(value);
        match self.values.kind(value) {
            Kind::Int => Fact::Int(self.range(value), self.bound(value)),
            Kind::Dyn => Fact::Int(self.range(value), None),
            Kind::Ref => Fact::Ref(RefFact { born: None, ..self.ref_fact(value) }),
            Kind::Float => Fact::Unknown,
        }
    }
}
