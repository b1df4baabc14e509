//! Gives registers to the values that use them most, for code that is known to be hot.
//!
//! A value still has one place for all its life, so a loop never moves or reloads what it does not
//! use. A register that a call overwrites is saved around that call, where that is cheaper than a
//! slot: a rare call then costs the rest of its loop nothing. A value that is defined less often than
//! it lives through calls is saved once, at its definition.
//!
//! Invariant: values that are live together have different places.

use std::ops::Range;

use cranelift_codegen::ir::types::F64;
use cranelift_codegen::ir::{Function, Opcode, Value};

use super::allocate::{Allocation, FLOAT, INTEGER, Place, Shelter};
use super::assembler::{RDI, RSI, Register};
use super::convention::{argument_places, preserved_by};
use super::lives::{Blocks, Bundle, bundles};
use super::survey::{Call, Survey};

/// The positions at which a register or a slot is taken.
#[derive(Clone, Default)]
struct Taken(Vec<u64>);

impl Taken {
    /// The words that `ranges` touch, each with its bits.
    fn masks(ranges: &[Range<u32>]) -> impl Iterator<Item = (usize, u64)> {
        ranges.iter().flat_map(|&Range { start, end }| {
            (start / 64..end.div_ceil(64)).map(move |word| {
                let (below, above) =
                    (start.saturating_sub(word * 64), (word * 64 + 64).saturating_sub(end));
                (word as usize, u64::MAX << below & u64::MAX >> above)
            })
        })
    }

    fn has_room(&self, ranges: &[Range<u32>]) -> bool {
        Taken::masks(ranges)
            .all(|(word, mask)| self.0.get(word).is_none_or(|bits| bits & mask == 0))
    }

    fn take(&mut self, ranges: &[Range<u32>]) {
        for (word, mask) in Taken::masks(ranges) {
            self.0.resize(self.0.len().max(word + 1), 0);
            self.0[word] |= mask;
        }
    }
}

struct Allocator<'a> {
    function: &'a Function,
    survey: &'a Survey,
    blocks: &'a Blocks<'a>,
    registers: [Taken; 32],
    slots: Vec<(i32, Taken)>,
    /// By register: where it is saved around calls.
    shelters: [Option<i32>; 32],
    /// The inputs, and where they arrive.
    inputs: Vec<(Value, Place)>,
    result: Allocation,
}

pub fn allocate(function: &Function, survey: &Survey, frequencies: &[f32]) -> Option<Allocation> {
    let blocks = Blocks::new(function, survey, frequencies);
    let params = function.dfg.block_params(survey.order[0]);
    let mut allocator = Allocator {
        function,
        survey,
        blocks: &blocks,
        registers: Default::default(),
        slots: Vec::new(),
        shelters: [None; 32],
        inputs: params.iter().copied().zip(argument_places(function, params)?).collect(),
        result: Allocation::new(function, survey),
    };
    allocator.save_for_workers();
    let mut bundles = bundles(function, &blocks);
    allocator.pin_passed_on(&mut bundles);
    // Of two that are used as often, the shorter leaves more room for others.
    let prioritized = |bundle: Bundle| {
        let length: usize = bundle.ranges.iter().map(Range::len).sum();
        (bundle.weight / (length as f32 + 4.0).sqrt(), bundle)
    };
    let mut bundles: Vec<_> = bundles.into_iter().map(prioritized).collect();
    bundles.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (_, bundle) in bundles {
        let place = match allocator.best_register(&bundle) {
            Some(register) => allocator.take_register(&bundle, register),
            None => allocator.take_slot(&bundle),
        };
        bundle.members.iter().for_each(|&member| allocator.result.set(member, place));
    }
    Some(allocator.result)
}

impl Allocator<'_> {
    /// What its callees do not preserve, a function must save for its caller.
    fn save_for_workers(&mut self) {
        for &register in preserved_by(self.function.signature.call_conv) {
            let mut calls = self.survey.calls.iter();
            if calls.any(|call| !preserved_by(call.convention).contains(&register)) {
                self.result.saved.push(register);
            }
        }
    }

    /// An input that each call of the function itself passes on stays in its register until the
    /// function returns. Those calls then preserve it, and neither pass nor save it.
    fn pin_passed_on(&mut self, bundles: &mut Vec<Bundle>) {
        let (dfg, calls) = (&self.function.dfg, &self.survey.calls);
        let is_own = |call: &Call| dfg.insts[call.inst].opcode() == Opcode::Call;
        for (index, (input, place)) in self.inputs.clone().into_iter().enumerate() {
            let mut own_calls = calls.iter().filter(|call| is_own(call)).peekable();
            // The code of single instructions needs the registers of the further arguments.
            if let Place::Integer(register @ (RDI | RSI)) = place
                && own_calls.peek().is_some()
                && own_calls.all(|call| dfg.inst_args(call.inst)[index] == input)
                && let Some(found) = bundles.iter().position(|bundle| bundle.members[..] == [input])
            {
                let mut bundle = bundles.swap_remove(found);
                bundle.ranges = std::iter::once(0..self.survey.end()).collect();
                bundle.calls = (0..calls.len()).filter(|&call| !is_own(&calls[call])).collect();
                let place = self.take_register(&bundle, register);
                self.result.set(input, place);
            }
        }
    }

    /// The calls at which `register` would have to be saved for `bundle`.
    fn clobbers(&self, bundle: &Bundle, register: Register) -> impl Iterator<Item = usize> {
        let calls = &self.survey.calls;
        let overwrites =
            move |&call: &usize| !preserved_by(calls[call].convention).contains(&register);
        bundle.calls.iter().copied().filter(overwrites)
    }

    /// How often it would be restored, and how often the bundle is defined.
    fn traffic(&self, bundle: &Bundle, register: Register) -> (f32, f32) {
        let at_call = |call: usize| self.blocks.frequency_at(self.survey.calls[call].position);
        let at_start = |&member: &Value| self.blocks.frequency_at(self.survey.life(member).start);
        match self.clobbers(bundle, register).map(at_call).sum() {
            0.0 => (0.0, 0.0),
            restores => (restores, bundle.members.iter().map(at_start).sum()),
        }
    }

    /// Whether the function would have to save `register` for its caller, and does not yet.
    fn is_borrowed(&self, register: Register) -> bool {
        preserved_by(self.function.signature.call_conv).contains(&register)
            && !self.result.saved.contains(&register)
    }

    /// A free register that takes fewer accesses to memory than a slot would.
    fn best_register(&self, bundle: &Bundle) -> Option<Register> {
        let is_float = self.function.dfg.value_type(bundle.members[0]) == F64;
        let candidates: &[Register] = if is_float { &FLOAT } else { &INTEGER };
        let arrivals = self.inputs.iter().filter(|input| bundle.members.contains(&input.0));
        let partners =
            bundle.partners.iter().map(|&partner| self.result.place(self.survey, partner));
        let hints: Vec<Place> = partners.chain(arrivals.map(|input| input.1)).collect();
        let cost = |register: Register| {
            let (restores, definitions) = self.traffic(bundle, register);
            let is_hinted = hints.contains(&Place::of_register(register));
            restores + restores.min(definitions) + 2.0 * f32::from(self.is_borrowed(register))
                - if is_hinted { bundle.weight / 16.0 } else { 0.0 }
        };
        let is_free =
            |register: &Register| self.registers[usize::from(*register)].has_room(&bundle.ranges);
        let costs = candidates.iter().copied().filter(is_free).map(|it| (it, cost(it)));
        let best = costs.min_by(|a, b| a.1.total_cmp(&b.1));
        best.filter(|&(_, cost)| cost < bundle.weight).map(|(register, _)| register)
    }

    fn take_register(&mut self, bundle: &Bundle, register: Register) -> Place {
        let (index, place) = (usize::from(register), Place::of_register(register));
        self.registers[index].take(&bundle.ranges);
        if self.is_borrowed(register) {
            self.result.saved.push(register);
        }
        let (restores, definitions) = self.traffic(bundle, register);
        if restores > 0.0 {
            let shelter = *self.shelters[index].get_or_insert_with(|| self.result.new_slot());
            let (slot, is_filled) = (Place::Slot(shelter), definitions < restores);
            for call in self.clobbers(bundle, register).collect::<Vec<_>>() {
                self.result.sheltered[call].push(Shelter { register: place, slot, is_filled });
            }
            let early = bundle.members.iter().filter(|_| is_filled);
            self.result.stored_early.extend(early.map(|&member| (member, slot)));
        }
        place
    }

    fn take_slot(&mut self, bundle: &Bundle) -> Place {
        let free = self.slots.iter().position(|slot| slot.1.has_room(&bundle.ranges));
        let index = free.unwrap_or_else(|| {
            self.slots.push((self.result.new_slot(), Taken::default()));
            self.slots.len() - 1
        });
        self.slots[index].1.take(&bundle.ranges);
        Place::Slot(self.slots[index].0)
    }
}
