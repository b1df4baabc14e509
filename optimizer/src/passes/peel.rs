//! `peel`: runs the first iteration of an innermost loop ahead of the loop, where that pays.
//!
//! Invariant: nothing is moved. The loop is entered from the end of that iteration, so it inherits
//! its guards, loads, results and virtuals, and the other passes remove what repeats them.

use moonwake_ir::{Areas, OpClass, Opcode};

use crate::Pass;
use crate::engine::{Optimizer, Path, Stop};
use crate::flow::Loop;
use crate::values::Val;

/// The most raw operations in a loop that is peeled.
const MAX_SIZE: usize = 400;
/// The same, if it has a call that may write anything, after which little stays known.
const MAX_CALLING_SIZE: usize = 60;
/// The burden up to which a copy costs too little to ask what it gains.
const SLIGHT: usize = 12;

/// The number of operations that peeling may copy in a graph of this size.
pub fn budget(size: usize) -> usize {
    MAX_SIZE + size / 8
}

/// The first iteration of a loop.
#[derive(Clone, Copy)]
pub struct Peeled {
    pub first_value: Val,
    burden: usize,
}

impl Peeled {
    /// Whether the loop after it has shed enough to be worth compiling twice.
    pub fn pays(self, left: usize) -> bool {
        // The dearer the copy, the larger the share that it must save.
        let percent = (self.burden / 5).min(25);
        self.burden <= SLIGHT || 100 * left <= (100 - percent) * self.burden
    }
}

impl<'a> Optimizer<'a> {
    /// Runs the loop at `start` with its first iteration peeled off, or tells that it has not.
    pub fn run_peeled(&mut self, start: usize, found: &'a Loop) -> Result<bool, Stop> {
        let head = self.flow.order[start];
        let is_candidate = self.has(Pass::Peel) && self.has(Pass::Joins) && found.innermost;
        let most = if found.clobbered == Areas::ALL { MAX_CALLING_SIZE } else { MAX_SIZE };
        let is_affordable = found.size <= most.min(self.loops.peel_budget);
        if !is_candidate || !is_affordable || self.loops.unpeeled.contains(&head) {
            return Ok(false);
        }
        let mut entries = std::mem::take(&mut self.waiting[head.index()]);
        let checkpoint = self.checkpoint(&entries);
        for entry in &mut entries {
            // Starting in new blocks lets the attempt be taken back.
            let (state, block) = (self.on(entry, |this, _| this.fork()), self.new_block());
            self.on(entry, |this, _| this.emit_jump(block, Vec::new()));
            let path = Path { state, block, args: entry.args.clone(), site: entry.site };
            self.waiting[head.index()].push(path);
        }
        let first_value = self.values.next();
        self.loops.peel_budget -= found.size;
        self.loops.peeling = true;
        self.run_waiting(head)?;
        self.run_blocks(start + 1, found.end)?;
        self.loops.peeling = false;

        let peeled = Peeled { first_value, burden: self.burden_since(checkpoint.blocks) };
        let is_kept = self.run_repeated(start, found, Some(peeled))?;
        if !is_kept {
            self.roll_back(&checkpoint);
            self.loops.unpeeled.insert(head);
            self.waiting[head.index()] = entries;
        }
        Ok(is_kept)
    }

    /// Roughly what it costs to run all of the output's blocks from `first` on.
    pub fn burden_since(&self, first: usize) -> usize {
        let ops = self.out.blocks[first..].iter().flat_map(|block| &block.ops);
        let cost = |opcode: Opcode| match opcode.class() {
            _ if matches!(opcode, Opcode::Box | Opcode::Unbox | Opcode::TagOf | Opcode::Jump) => 0,
            // A value whose tag must be checked also goes around the loop boxed.
            _ if opcode == Opcode::GuardTag => 2,
            OpClass::Call | OpClass::Allocate => 6,
            _ => 1,
        };
        ops.map(|op| cost(op.opcode)).sum()
    }
}
