//! The flow of a function in Cranelift's IR.
//!
//! Invariant: but for the cold blocks, the order is the one in which Cranelift lays code out.

use cranelift_codegen::ir::{Block, Function, InstructionData};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// For a block that ends with a branch, how likely its first target is, if that is known.
pub type Odds = FxHashMap<Block, f32>;

pub fn successors(function: &Function, block: Block) -> SmallVec<[Block; 2]> {
    let lists = &function.dfg.value_lists;
    match function.layout.last_inst(block).map(|inst| &function.dfg.insts[inst]) {
        Some(InstructionData::Jump { destination, .. }) => [destination.block(lists)][..].into(),
        Some(InstructionData::Brif { blocks, .. }) => blocks.map(|call| call.block(lists)).into(),
        _ => SmallVec::new(),
    }
}

/// The targets of a block, each with its share of the runs. Exits and slow paths have none.
pub fn shares(function: &Function, block: Block, odds: &Odds) -> SmallVec<[(Block, f32); 2]> {
    let targets = successors(function, block);
    let first = match (&targets[..], odds.get(&block)) {
        (_, Some(&odds)) => odds,
        (&[first, _], None) if function.layout.is_cold(first) => 0.0,
        _ => 1.0 / targets.len().max(1) as f32,
    };
    targets.into_iter().zip([first, 1.0 - first]).collect()
}

/// Reverse postorder, in which a branch is followed by its cold target and then by its second.
pub fn block_order(function: &Function) -> Vec<Block> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; function.dfg.num_blocks()]);
    let mut stack = Vec::from_iter(function.layout.entry_block().map(|entry| (entry, false)));
    while let Some((block, is_finished)) = stack.pop() {
        if is_finished {
            order.push(block);
        } else if !std::mem::replace(&mut is_seen[block.as_u32() as usize], true) {
            stack.push((block, true));
            let mut next = successors(function, block);
            if next.len() == 2 && !function.layout.is_cold(next[0]) {
                next.swap(0, 1);
            }
            stack.extend(next.into_iter().map(|block| (block, false)));
        }
    }
    order.reverse();
    order
}
