//! Decides which functions become stubs, and drops their nodes.
//!
//! Invariant: the code of a stub can be generated without an error. The only one that the parser
//! does not find is a lack of registers, so a function that might come near that is no stub.

use super::Parser;
use crate::Nested;
use crate::ast::Body;

/// A smaller source is likely to need all of its functions.
const SMALLEST_SOURCE: usize = 1 << 10;
/// The stub of a shorter function would cost about as much as its code.
const SHORTEST_TEXT: usize = 100;
/// No more registers than this are sure to be there.
const ROOMY: usize = 230;

pub struct Stubs {
    /// The longest text of a stub. At half of what is being parsed, no text is parsed more often
    /// than the logarithm of the source's size, however deep the functions nest.
    longest: usize,
    /// How many places so far may have needed too many registers.
    crowded: usize,
    /// How many items of the open constructors may be waiting in registers.
    pub items: usize,
}

impl Stubs {
    pub fn new(nested: Nested, source: usize) -> Stubs {
        let has_stubs = nested == Nested::Stubs && source >= SMALLEST_SOURCE;
        Stubs { longest: if has_stubs { source / 2 } else { 0 }, crowded: 0, items: 0 }
    }
}

/// How much had been parsed when a function began.
pub struct FunctionStart {
    lengths: [usize; 6],
    crowded: usize,
    spent: usize,
}

impl Parser<'_, '_> {
    /// Overestimates the registers in use. A generic `for` has one more than its five variables.
    #[inline(always)]
    pub(super) fn check_crowding(&mut self) {
        let temporaries = 4 * self.depth as usize + 2 * self.open_lists.len() + self.stubs.items;
        self.stubs.crowded += usize::from(self.declared_vars() * 3 / 2 + temporaries > ROOMY);
    }

    pub(super) fn function_start(&self) -> FunctionStart {
        let tree = &self.tree;
        FunctionStart {
            lengths: [
                tree.exprs.len(),
                tree.lists.len(),
                tree.tables.len(),
                tree.bodies.len(),
                tree.labels.len(),
                tree.gotos.len(),
            ],
            crowded: self.stubs.crowded,
            spent: self.budget.spent(),
        }
    }

    /// Makes a stub of the function that has just ended, if that pays.
    pub(super) fn try_stub(&mut self, body: &mut Body, start: FunctionStart) {
        let pays = (SHORTEST_TEXT..=self.stubs.longest).contains(&body.text.len());
        if !pays || self.stubs.crowded > start.crowded {
            return;
        }
        let ([exprs, lists, tables, bodies, labels, gotos], tree) = (start.lengths, &mut self.tree);
        tree.exprs.truncate(exprs);
        tree.lists.truncate(lists);
        tree.tables.truncate(tables);
        tree.bodies.truncate(bodies);
        tree.labels.truncate(labels);
        tree.gotos.truncate(gotos);
        tree.vars.truncate(body.params.end as usize);
        (body.stats, body.is_stub) = (Vec::new(), true);
        self.budget.refund(self.budget.spent() - start.spent);
    }
}
