//! Moves the unlikely side of a branch out of the way, so that the likely one takes no jump.
//!
//! Blocks are laid out in reverse postorder, with a branch's second target first and the cold ones
//! last. Lowering makes the likelier target the second. That still leaves the other between it and
//! the join of the two, and this marks such blocks as cold.
//!
//! Invariant: only marks change, so wrong odds cost time and nothing else.

use cranelift_codegen::ir::{Block, Function};
use rustc_hash::FxHashMap;

use crate::blocks::{Odds, block_order, shares};

/// The share of a join's arrivals for which an edge gets to fall through.
const LEAST_SHARE: f64 = 0.6;

pub(super) fn sink_unlikely(function: &mut Function, odds: &Odds) {
    let mut order = block_order(function);
    order.retain(|&block| !function.layout.is_cold(block));
    let positions: FxHashMap<Block, usize> = order.iter().copied().zip(0..).collect();

    // By position: how often it is reached in one pass of each loop, the likeliest way on with its
    // frequency, and how many back edges come before it.
    let (mut frequencies, mut ways, mut loops) = (vec![0.0; order.len()], Vec::new(), vec![0]);
    frequencies[0] = 1.0;
    for (position, &block) in order.iter().enumerate() {
        let (mut way, mut closes_loop) = (None, false);
        for (target, share) in shares(function, block, odds) {
            match positions.get(&target) {
                Some(&later) if later > position => {
                    let frequency = frequencies[position] * f64::from(share);
                    frequencies[later] += frequency;
                    way = Some((later, frequency));
                }
                earlier => closes_loop |= earlier.is_some(),
            }
        }
        ways.push(way);
        loops.push(loops[position] + usize::from(closes_loop));
    }

    let mut position = 0;
    while let Some(&way) = ways.get(position) {
        position += 1;
        // Among cold blocks nothing is laid out with care, which a loop would not bear.
        if let Some((join, frequency)) = way
            && frequency >= LEAST_SHARE * frequencies[join]
            && loops[join] == loops[position]
        {
            order[position..join].iter().for_each(|&block| function.layout.set_cold(block));
            position = join;
        }
    }
}
