//! The heap cache of one path, and the stores that it has delayed.
//!
//! Invariant: paths share a cache until one of them changes it.

use std::rc::Rc;

use moonwake_ir::{Descr, Opcode};

use crate::analysis::OpId;
use crate::facts::values::{Expr, Val};

/// The most entries that a path remembers. The oldest goes first.
const CAPACITY: usize = 96;

/// A field of an object or an item of an array. In the cache it may also be a call that reads the
/// heap: the descriptor is then its function, and the object is the value that names the call.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Access {
    pub descr: Descr,
    pub object: Val,
    /// [`Val::NONE`] except for an item.
    pub index: Val,
}

impl Access {
    /// The load as an expression, which has one value if the place is immutable.
    pub fn as_load(self) -> Expr {
        let opcode = if self.index == Val::NONE { Opcode::GetField } else { Opcode::GetItem };
        Expr { opcode, descr: self.descr, args: [self.object, self.index] }
    }
}

/// What an access is known to give.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cached {
    pub access: Access,
    pub value: Val,
    /// The raw operation that made the entry, and whether it was a store.
    pub source: OpId,
    pub stored: bool,
}

/// A store that has not been emitted yet. PyPy calls it a *lazy set*.
#[derive(Clone, Copy)]
pub struct DelayedStore {
    pub access: Access,
    pub value: Val,
    /// What the place really holds meanwhile, if that is known.
    pub old_content: Option<Val>,
    pub source: OpId,
}

#[derive(Clone, Default)]
pub struct HeapCache(Rc<Vec<Cached>>);

impl HeapCache {
    pub fn new(entries: Vec<Cached>) -> HeapCache {
        HeapCache(Rc::new(entries))
    }

    /// The oldest comes first.
    pub fn entries(&self) -> &[Cached] {
        &self.0
    }

    pub fn is_shared_with(&self, other: &HeapCache) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    pub(super) fn push(&mut self, entry: Cached) {
        let entries = self.unshared();
        if entries.len() >= CAPACITY {
            entries.drain(..CAPACITY / 8);
        }
        entries.push(entry);
    }

    /// Removes the entries at these positions, which ascend.
    pub(super) fn remove(&mut self, positions: &[usize]) {
        let (mut stale, mut position) = (positions.iter().copied().peekable(), 0..);
        self.unshared().retain(|_| stale.next_if_eq(&position.next().unwrap_or(0)).is_none());
    }

    /// The entries of this path alone, with room to grow.
    fn unshared(&mut self) -> &mut Vec<Cached> {
        if Rc::strong_count(&self.0) > 1 {
            let mut copy = Vec::with_capacity(self.0.len() + 12);
            copy.extend_from_slice(&self.0);
            self.0 = Rc::new(copy);
        }
        Rc::make_mut(&mut self.0)
    }
}
