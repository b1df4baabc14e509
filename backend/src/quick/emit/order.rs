//! Orders the blocks, so that the likely paths take few jumps.
//!
//! Invariant: the entry comes first, and every block that a jump can lead to is listed once.

use cranelift_codegen::ir::{Block, InstructionData};
use smallvec::SmallVec;

use super::Emitter;

/// A loop is aligned if it runs this many times for each run of the block before it.
const ALIGNED_ITERATIONS: f32 = 6.0;
const LOOP_ALIGNMENT: usize = 32;
/// A rotated loop is entered by a jump, so its padding never runs and may fill a cache line.
const ROTATED_ALIGNMENT: usize = 64;

fn number(block: Block) -> usize {
    block.as_u32() as usize
}

impl Emitter<'_> {
    /// The blocks that need code, each with its alignment. The likely ones come first, and exits
    /// and slow paths last.
    pub(super) fn lay_out(&mut self, frequencies: Option<&[f32]>) -> Vec<(Block, usize)> {
        let (order, layout) = (&self.survey.order, &self.function.layout);
        let Some(frequencies) = frequencies else {
            let of_kind = |is_cold| order.iter().filter(move |&&it| layout.is_cold(it) == is_cold);
            return of_kind(false).chain(of_kind(true)).map(|&block| (block, 1)).collect();
        };
        self.find_shortcuts();
        let mut blocks: Vec<_> = order.iter().copied().zip(frequencies.iter().copied()).collect();
        blocks.retain(|&(block, _)| self.shortcuts[number(block)].is_none());
        blocks.sort_by_key(|&(block, frequency)| (frequency == 0.0, layout.is_cold(block)));

        let (is_header, mut latches) = self.find_loops(&blocks);
        let mut is_moved = vec![false; blocks.len()];
        latches.iter().flatten().for_each(|&latch| is_moved[latch] = true);
        let (mut listed, mut before) = (Vec::with_capacity(blocks.len()), 1.0);
        for (at, &(block, frequency)) in blocks.iter().enumerate().filter(|it| !is_moved[it.0]) {
            let repeats = is_header[at] && frequency > ALIGNED_ITERATIONS * before;
            let aligned = |size| if repeats { size } else { 1 };
            match latches[at].take() {
                Some(latch) => {
                    listed.extend([(blocks[latch].0, aligned(ROTATED_ALIGNMENT)), (block, 1)]);
                }
                None => listed.push((block, aligned(LOOP_ALIGNMENT))),
            }
            before = frequency;
        }
        listed
    }

    /// By position: whether a loop starts there, and the position of a block to put before it.
    ///
    /// That *rotates* the loop. It is a block that follows a branch and only jumps back, so the
    /// branch then closes the loop, and the jump goes.
    fn find_loops(&self, blocks: &[(Block, f32)]) -> (Vec<bool>, Vec<Option<usize>>) {
        let mut positions = vec![0; self.shortcuts.len()];
        blocks.iter().enumerate().for_each(|(at, &(block, _))| positions[number(block)] = at);
        let (mut is_header, mut latches) = (vec![false; blocks.len()], vec![None; blocks.len()]);
        let mut earlier_targets = SmallVec::<[usize; 2]>::new();
        for (at, &(block, frequency)) in blocks.iter().enumerate() {
            let targets: SmallVec<[_; 2]> =
                self.targets(block).iter().map(|&target| positions[number(target)]).collect();
            let is_hot = frequency > 0.0 && !self.function.layout.is_cold(block);
            targets.iter().filter(|&&to| to <= at && is_hot).for_each(|&to| is_header[to] = true);
            if let (&[header], &[first, second], true) = (&*targets, &*earlier_targets, is_hot)
                && header < at
                && [first, second].contains(&at)
                && first.min(second) >= at
                && 2.0 * frequency > blocks[at - 1].1
                && 4.0 * frequency > blocks[header].1
                && latches[header].is_none_or(|other: usize| frequency > blocks[other].1)
            {
                latches[header] = Some(at);
            }
            earlier_targets = targets;
        }
        // A block that is moved takes no other with it.
        latches.iter_mut().for_each(|latch| *latch = latch.filter(|&at| !is_header[at]));
        (is_header, latches)
    }

    /// The blocks with code that `block` goes on to.
    fn targets(&self, block: Block) -> SmallVec<[Block; 2]> {
        let last = self.function.layout.last_inst(block);
        match last.map(|inst| self.function.dfg.insts[inst]) {
            Some(InstructionData::Jump { destination, .. }) => {
                [self.edge(destination).0][..].into()
            }
            Some(InstructionData::Brif { blocks, .. }) => blocks.map(|to| self.edge(to).0).into(),
            _ => SmallVec::new(),
        }
    }

    /// Finds the blocks that only jump on, and move nothing.
    fn find_shortcuts(&mut self) {
        let (function, survey) = (self.function, self.survey);
        self.shortcuts = vec![None; function.dfg.num_blocks()];
        for &block in survey.order[1..].iter().rev() {
            let first =
                function.layout.block_insts(block).find(|&it| survey.is_emitted(function, it));
            if let Some(InstructionData::Jump { destination, .. }) =
                first.map(|it| function.dfg.insts[it])
            {
                let (target, moves) = self.edge(destination);
                // An empty loop has to keep one of its blocks.
                let is_stored = |param| self.allocation.stored_early.contains_key(param);
                let is_empty =
                    moves.is_empty() && !function.dfg.block_params(block).iter().any(is_stored);
                let shortcut = (is_empty && target != block).then_some(target);
                self.shortcuts[number(block)] = shortcut;
            }
        }
    }
}
