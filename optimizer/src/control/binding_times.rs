//! `binding`, in a recursion: finds the calls that give the same at every depth.
//!
//! An input is *green* if each of the function's calls of itself passes it on, and otherwise *red*.
//! The worker takes the results of calls on green inputs as further inputs.
//!
//! Invariant: only what is total is computed early, so it may run where the raw graph would not.

use moonwake_ir::{Kind, Opcode};

use crate::emitter::Emitter;
use crate::facts::formula::Formula;
use crate::facts::names::formula_of;
use crate::facts::{Facts, Val, tags};
use crate::rules::calls;

/// The most results of green calls that a worker takes.
const MAX_GREEN_CALLS: usize = 4;

/// What a survey of a recursive function finds out about binding times.
#[derive(Clone, Default)]
pub struct BindingTimes {
    inputs: Vec<Val>,
    /// By input: whether one of the function's calls of itself passes something else.
    is_red: Vec<bool>,
    /// The calls that depend on nothing but inputs, which are their leaves.
    calls: Vec<Formula>,
}

impl BindingTimes {
    pub fn new(inputs: &[Val]) -> BindingTimes {
        BindingTimes { inputs: inputs.into(), is_red: vec![false; inputs.len()], calls: Vec::new() }
    }

    /// The calls on green inputs. `is_passed` tells if the worker has an input as such a number.
    pub fn green_calls(mut self, is_passed: impl Fn(usize, Kind) -> bool) -> Vec<Formula> {
        let is_green = |input: usize, kind| !self.is_red[input] && is_passed(input, kind);
        self.calls.retain(|call| call.all_leaves(&is_green));
        self.calls.truncate(MAX_GREEN_CALLS);
        self.calls
    }

    /// Notes a pure call that a survey comes to.
    pub fn note_call(&mut self, facts: &Facts, call: Val) {
        let BindingTimes { inputs, calls, .. } = &self;
        if inputs.is_empty() || calls.len() >= 4 * MAX_GREEN_CALLS {
            return;
        }
        let formula = formula_of(facts, call, |value| {
            let whole = facts.values().args_of(Opcode::Unbox, value).map_or(value, |args| args[0]);
            inputs.iter().position(|&input| input == whole)
        });
        let is_new = |call: &Formula| matches!(call, Formula::Call(..)) && !calls.contains(call);
        let formula = formula.filter(is_new);
        self.calls.extend(formula);
    }

    /// Notes what a call of the function itself passes.
    pub fn note_self_call(&mut self, facts: &Facts, passed: &[Val]) {
        for (input, &passed) in passed.iter().enumerate().take(self.inputs.len()) {
            let is_green = tags::is_same(facts, self.inputs[input], passed);
            self.is_red[input] |= !is_green;
        }
    }
}

/// The results of green calls on these inputs. The worker has them `as_inputs`.
pub fn green_results(
    facts: &mut Facts,
    out: &mut Emitter,
    calls: &[Formula],
    inputs: &[Val],
    as_inputs: bool,
) -> Vec<Val> {
    let number = |&input: &Val| tags::split(facts, input).map_or(input, |(_, payload)| payload);
    let leaves: Vec<_> = inputs.iter().take_while(|_| !calls.is_empty()).map(number).collect();
    calls.iter().map(|call| calls::compute_formula(facts, out, call, &leaves, as_inputs)).collect()
}
