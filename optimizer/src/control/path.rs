//! Paths that wait at raw blocks.
//!
//! Invariant: a path's output block has no terminator yet, so a lone path simply continues it.

use moonwake_ir::{BlockId, Graph};

use crate::emitter::{Cursor, Emitter};
use crate::facts::{Facts, State, Val};

/// A path that is not the current one.
pub struct Path {
    state: State,
    cursor: Cursor,
    /// The values of the raw block's parameters, and then of its other live variables.
    args: Vec<Val>,
}

impl Path {
    /// Puts the current path aside, and leaves none.
    pub fn suspend(facts: &mut Facts, out: &Emitter, args: Vec<Val>) -> Path {
        let mut state = State::default();
        facts.swap_state(&mut state);
        Path { state, cursor: out.cursor(), args }
    }

    /// Makes this the current path, and gives its arguments.
    pub fn resume(mut self, facts: &mut Facts, out: &mut Emitter) -> Vec<Val> {
        facts.swap_state(&mut self.state);
        out.move_to(self.cursor);
        self.args
    }

    /// A path with the same knowledge that goes on in `block`.
    pub fn fork(&mut self, facts: &mut Facts, block: BlockId) -> Path {
        let state = self.inspect(facts, |facts, _| facts.fork());
        Path { state, cursor: Cursor { block, ..self.cursor }, args: self.args.clone() }
    }

    /// Asks something of this path's facts, given its arguments.
    pub fn inspect<R>(
        &mut self,
        facts: &mut Facts,
        ask: impl FnOnce(&mut Facts, &[Val]) -> R,
    ) -> R {
        facts.swap_state(&mut self.state);
        let result = ask(facts, &self.args);
        facts.swap_state(&mut self.state);
        result
    }

    /// Like [`inspect`](Self::inspect), for an action that may emit at the path's end.
    pub fn extend<R>(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        action: impl FnOnce(&mut Facts, &mut Emitter, &[Val]) -> R,
    ) -> R {
        let elsewhere = out.move_to(self.cursor);
        let result = self.inspect(facts, |facts, args| action(facts, out, args));
        self.cursor = out.move_to(elsewhere);
        result
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    pub fn args(&self) -> &[Val] {
        &self.args
    }
}

/// The paths that have reached each raw block.
pub struct Waiting {
    by_block: Vec<Vec<Path>>,
    /// The raw block of each path that was ever added.
    arrivals: Vec<BlockId>,
}

impl Waiting {
    pub fn new(raw: &Graph) -> Waiting {
        Waiting { by_block: raw.blocks.iter().map(|_| Vec::new()).collect(), arrivals: Vec::new() }
    }

    pub fn add(&mut self, block: BlockId, path: Path) {
        self.by_block[block.index()].push(path);
        self.arrivals.push(block);
    }

    pub fn is_reached(&self, block: BlockId) -> bool {
        !self.by_block[block.index()].is_empty()
    }

    pub fn take(&mut self, block: BlockId) -> Vec<Path> {
        std::mem::take(&mut self.by_block[block.index()])
    }

    pub fn checkpoint(&self) -> usize {
        self.arrivals.len()
    }

    /// Drops the paths of a failed attempt, which ran only in output blocks from `first_new` on.
    pub fn roll_back(&mut self, checkpoint: usize, first_new: BlockId) {
        for block in self.arrivals.drain(checkpoint..) {
            let paths = &mut self.by_block[block.index()];
            while paths.pop_if(|path| path.cursor.block >= first_new).is_some() {}
        }
    }
}
