//! `signatures`, for calls between two functions: how a run is called, and how it calls its callees.
//!
//! A callee is optimized once more for its caller, so the two agree on a signature that no other
//! graph has to know. A run that *surveys* a callee's calls only finds that signature.
//!
//! Invariant: a call that does not fit the signature stays as it was.

use moonwake_ir::{Const, Operand};
use rustc_hash::FxHashSet;

use crate::analysis::OpId;
use crate::control::signature::{Form, Seen, Signature, forms_of, leaves_of};
use crate::facts::{Facts, Val};

/// Stands for the address of the callee with this index, until that is linked.
pub fn unlinked_callee(index: usize) -> Operand {
    Operand::Const(Const::Int(i64::MIN + 1 + index as i64))
}

#[derive(Clone)]
enum Inputs {
    Surveyed(Seen),
    Agreed(Vec<Form>),
}

/// The calls of one callee.
#[derive(Clone)]
pub struct Link {
    address: Operand,
    calls: Vec<OpId>,
    /// A call may pass more values than the callee reads.
    input_count: usize,
    inputs: Inputs,
    results: Option<Vec<Form>>,
}

impl Link {
    /// For a survey of these calls, whose callee has been seen to give such `results`.
    pub fn survey(index: usize, calls: Vec<OpId>, input_count: usize, results: Seen) -> Link {
        let (inputs, results) = (Inputs::Surveyed(Seen::Nothing), results.packed());
        Link { address: unlinked_callee(index), calls, input_count, inputs, results }
    }

    /// After that survey: the signature that all the calls fit.
    pub fn proposal(&self) -> Option<Signature> {
        let Inputs::Surveyed(seen) = &self.inputs else { return None };
        Some(Signature::plain(seen.clone().usable()?, self.results.clone()))
    }

    /// The same calls, once the callee has been given this signature.
    pub fn agreed(self, Signature { inputs, results, .. }: Signature) -> Link {
        Link { inputs: Inputs::Agreed(inputs), results, ..self }
    }

    pub fn address(&self) -> Operand {
        self.address
    }

    pub fn input_count(&self) -> usize {
        self.input_count
    }

    pub fn results(&self) -> Option<&[Form]> {
        self.results.as_deref()
    }

    /// The leaves that the callee takes for these inputs, if they fit.
    pub fn pack(
        &mut self,
        facts: &mut Facts,
        inputs: &[Val],
        shared: &FxHashSet<Val>,
    ) -> Option<Vec<Val>> {
        match &mut self.inputs {
            Inputs::Agreed(forms) => leaves_of(facts, forms, inputs, shared),
            Inputs::Surveyed(seen) => {
                let forms = forms_of(facts, inputs, shared);
                let leaves = leaves_of(facts, &forms, inputs, shared);
                seen.add(forms);
                leaves
            }
        }
    }
}

/// The default is for a graph that knows neither its caller nor its callees.
#[derive(Clone, Default)]
pub struct Links {
    /// What its caller knows of it. Its first input is then its own address, as a worker's is.
    pub own: Option<Signature>,
    pub callees: Vec<Link>,
}

impl Links {
    pub fn is_empty(&self) -> bool {
        self.own.is_none() && self.callees.is_empty()
    }

    /// The position of the callee of this call.
    pub fn callee_of(&self, call: OpId) -> Option<usize> {
        self.callees.iter().position(|link| link.calls.contains(&call))
    }

    /// The same, but every call stays as it is.
    pub fn without_calls(&self) -> Links {
        let mut links = self.clone();
        links.callees.iter_mut().for_each(|link| link.calls.clear());
        links
    }
}
