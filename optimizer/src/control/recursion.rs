//! `signatures`: what a run does about a function's calls of itself.
//!
//! A first run *surveys* those calls. Two more make the *worker* and the *entry graph*, which keeps
//! the raw graph's inputs and results and calls the worker. Each run also has the same `links` to
//! other functions.
//!
//! Invariant: a call that does not fit the signature stays as it was.

use moonwake_ir::{Const, Descr, Exit, Graph, Kind, Opcode, Operand, Var};

use crate::Pass;
use crate::analysis::{OpId, Summary};
use crate::control::Stop;
use crate::control::binding_times::{BindingTimes, green_results};
use crate::control::links::{Link, Links};
use crate::control::premises::Premises;
use crate::control::signature::{
    Form, Seen, Signature, assemble, count_leaves, forms_of, leaves_of, shared_virtuals,
};
use crate::emitter::Emitter;
use crate::facts::learn::narrow;
use crate::facts::{Def, Fact, Facts, Range, Val};
use crate::rules::force::{add_param, operands};
use crate::rules::operations::Call;
use crate::rules::{calls, compute_with};

/// Stands for the worker's address in the entry graph, until that is linked.
pub const UNLINKED: Operand = Operand::Const(Const::Int(i64::MIN));

/// What the calls of itself pass, and what the function returns.
#[derive(Clone, Default)]
struct Survey {
    inputs: Seen,
    results: Seen,
    times: BindingTimes,
    /// Only gathered with a summary.
    premises: Option<Premises>,
}

#[derive(Clone, Default)]
enum Stage {
    /// The calls stay as they are.
    #[default]
    Plain,
    Survey(Survey),
    Entry(Signature),
    /// Its first input is its own address.
    Worker(Signature),
}

/// The default is for a graph that does not call itself.
#[derive(Clone, Default)]
pub struct Recursion {
    stage: Stage,
    /// The `call_unit` operations that call the graph itself.
    self_calls: Vec<OpId>,
    links: Links,
    /// The count of the latest call, and its results put together again, within one raw block.
    returned: Option<(Val, Vec<Val>)>,
}

impl Recursion {
    pub fn linked(links: Links) -> Recursion {
        Recursion { links, ..Recursion::default() }
    }

    /// The same for a graph that is called by this signature.
    pub fn called_by(mut self, own: Signature) -> Recursion {
        self.links.own = Some(own);
        self
    }

    pub fn survey(self_calls: Vec<OpId>, callees: Vec<Link>) -> Recursion {
        let links = Links { own: None, callees };
        Recursion { stage: Stage::Survey(Survey::default()), self_calls, links, returned: None }
    }

    /// After a survey: what the function returns, and what it passes to its callees.
    pub fn findings(self) -> (Seen, Vec<Link>) {
        let results = if let Stage::Survey(it) = self.stage { it.results } else { Seen::Unlike };
        (results, self.links.callees)
    }

    /// After a survey of a graph of this size: the worker and the entry graph, if a worker pays.
    pub fn split(self, size: usize) -> Option<[Recursion; 2]> {
        let Stage::Survey(Survey { inputs, results, times, premises }) = self.stage else {
            return None;
        };
        let signature = Signature::choose(inputs, results, times, premises, size)?;
        let stages = [Stage::Worker(signature.clone()), Stage::Entry(signature)];
        Some(stages.map(|stage| Recursion {
            stage,
            self_calls: self.self_calls.clone(),
            links: self.links.clone(),
            returned: None,
        }))
    }

    /// The same, but every call stays as it is.
    pub fn without_calls(&self) -> Recursion {
        let (stage, links) = (self.stage.clone(), self.links.without_calls());
        Recursion { stage, links, ..Recursion::default() }
    }

    /// Lets the worker finish as the function does.
    pub fn stop_packing_results(&mut self) {
        if let Stage::Entry(signature) | Stage::Worker(signature) = &mut self.stage {
            signature.results = None;
        }
    }

    fn signature(&self) -> Option<&Signature> {
        match &self.stage {
            Stage::Entry(signature) | Stage::Worker(signature) => Some(signature),
            Stage::Plain | Stage::Survey(_) => None,
        }
    }

    /// Whether any call goes by a signature, its own included.
    pub fn has_signatures(&self) -> bool {
        self.signature().is_some() || !self.links.is_empty()
    }

    /// The one by which this graph is called.
    pub fn own_signature(&self) -> Option<&Signature> {
        match &self.stage {
            Stage::Worker(signature) => Some(signature),
            _ => self.links.own.as_ref(),
        }
    }

    pub fn is_entry(&self) -> bool {
        matches!(self.stage, Stage::Entry(_))
    }

    pub fn is_worker(&self) -> bool {
        matches!(self.stage, Stage::Worker(_))
    }

    /// The number of the function's results, if the worker gives their leaves instead.
    pub fn packed_result_count(&self) -> Option<usize> {
        self.signature()?.results.as_ref().map(Vec::len)
    }

    /// Whether any call gives leaves instead of results.
    pub fn has_packed_results(&self) -> bool {
        self.packed_result_count().is_some()
            || self.links.callees.iter().any(|link| link.results().is_some())
    }

    /// Gives the entry block its parameters, and tells the values of the raw inputs.
    pub fn declare_inputs(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        raw: &Graph,
    ) -> Vec<Val> {
        let mut input = |facts: &mut Facts, out: &mut Emitter, kind| {
            let value = facts.fresh(Def::Input, kind);
            add_param(facts, out, value, Fact::Unknown);
            value
        };
        let inputs: Vec<_> = match self.own_signature() {
            None => raw.blocks[0].params.iter().map(|&var| input(facts, out, raw[var])).collect(),
            Some(Signature { inputs: forms, .. }) => {
                input(facts, out, Kind::Int);
                forms.iter().map(|form| assemble(facts, out, form, &mut input)).collect()
            }
        };
        let Stage::Worker(signature) = &self.stage else {
            if let Stage::Survey(survey) = &mut self.stage
                && facts.has(Pass::Binding)
                && facts.has(Pass::Cse)
            {
                survey.times = BindingTimes::new(&inputs);
            }
            return inputs;
        };
        green_results(facts, out, &signature.green, &inputs, true);
        // The guest takes over a call that finds no room on the stack, and could not read a
        // worker's inputs. So the worker first makes sure of room for its calls, and otherwise has
        // a call with its raw inputs refused in its own place.
        without_room(facts, out, &inputs, |_, out, count| {
            out.emit(Opcode::FinishCall, Descr::None, &[count.into()], None, Exit::None);
        });
        signature.premises.assume(facts, out, &inputs);
        inputs
    }

    /// Emits a call of the function itself for a survey, as if it went to the worker.
    pub fn call_in_survey(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        args: &[Val],
        summary: &Summary,
    ) -> Option<Val> {
        matches!(self.stage, Stage::Survey(_)).then_some(())?;
        let args = operands(facts, out, args);
        let count = out.emit_var(Opcode::CallUnit, Descr::None, &args, Kind::Int);
        calls::apply_summary(facts, Some(summary));
        Some(facts.opaque(count, Kind::Int))
    }

    /// Tells a survey of a call that is emitted.
    pub fn note_call(&mut self, facts: &Facts, call: &Call) {
        if let Stage::Survey(survey) = &mut self.stage {
            survey.times.note_call(facts, call.name);
        }
    }

    pub fn is_self_call(&self, call: OpId) -> bool {
        self.self_calls.contains(&call)
    }

    /// The leaves that the worker takes for these inputs, if there is one and they fit it.
    /// `live` are the values that the caller still uses after the call.
    pub fn pack_inputs(
        &mut self,
        facts: &mut Facts,
        inputs: &[Val],
        live: Vec<Val>,
        summary: Option<&Summary>,
    ) -> Option<Vec<Val>> {
        let shared = shared_virtuals(facts, inputs, live);
        if let Stage::Survey(survey) = &mut self.stage {
            survey.inputs.add(forms_of(facts, inputs, &shared));
            survey.times.note_self_call(facts, inputs);
            if let Some(summary) = summary {
                let known = Premises::known(facts, inputs, summary);
                survey.premises.get_or_insert_with(|| known.clone()).keep_shared(&known);
            }
        }
        let signature = self.signature().filter(|it| it.premises.hold(facts, inputs))?;
        leaves_of(facts, &signature.inputs, inputs, &shared)
    }

    /// Emits a call of the worker on what `pack_inputs` gave, and gives the raw call's count.
    pub fn call_worker(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        inputs: &[Val],
        leaves: &[Val],
        summary: Option<&Summary>,
    ) -> Val {
        let signature = self.signature().expect("only a worker's inputs are packed");
        let address =
            if self.is_entry() { UNLINKED } else { out.graph().blocks[0].params[0].into() };
        let mut args = vec![address; 2];
        args.extend(operands(facts, out, leaves));
        let green = green_results(facts, out, &signature.green, inputs, false);
        args.extend(operands(facts, out, &green));
        out.note_rule(Pass::Signatures, "calls the worker");
        let (count, results) = call(facts, out, &args, signature.results.as_deref(), summary);
        self.returned = results.map(|results| (count, results));
        count
    }

    /// The callee of this call, if it is a known one.
    pub fn link_of(&mut self, call: OpId) -> Option<&mut Link> {
        self.links.callee_of(call).map(|position| &mut self.links.callees[position])
    }

    /// Emits the call at `source` on what its link has packed, and gives the raw call's count.
    pub fn call_link(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        source: OpId,
        leaves: &[Val],
    ) -> Val {
        let link = self.link_of(source).expect("only a link packs inputs");
        let args = [&[link.address(); 2], &operands(facts, out, leaves)[..]].concat();
        out.note_rule(Pass::Signatures, "calls a copy of the callee");
        let (count, results) = call(facts, out, &args, link.results(), None);
        self.returned = results.map(|results| (count, results));
        count
    }

    /// The results of the call with this count, if it was the latest and the worker packed them.
    pub fn results_of(&self, count: Val) -> Option<&[Val]> {
        self.returned.as_ref().filter(|call| call.0 == count).map(|call| &call.1[..])
    }

    pub fn forget_results(&mut self) {
        self.returned = None;
    }

    /// The worker's operands for a `finish` of these values, if they are not simply those.
    pub fn pack_results(
        &mut self,
        facts: &mut Facts,
        out: &mut Emitter,
        terminator: Opcode,
        results: &[Val],
    ) -> Result<Option<Vec<Operand>>, Stop> {
        let is_finish = terminator == Opcode::Finish;
        match &mut self.stage {
            Stage::Survey(survey) if is_finish => {
                let shared = shared_virtuals(facts, results, Vec::new());
                survey.results.add(forms_of(facts, results, &shared));
            }
            Stage::Survey(survey) => survey.results = Seen::Unlike,
            _ => {}
        }
        let Some(Signature { results: Some(forms), .. }) = self.own_signature() else {
            return Ok(None);
        };
        let shared = shared_virtuals(facts, results, Vec::new());
        let leaves = leaves_of(facts, forms, results, &shared).filter(|_| is_finish);
        let mut leaves = operands(facts, out, &leaves.ok_or(Stop::ResultsDoNotFit)?).into_vec();
        leaves.resize(leaves.len().max(forms.len()), Operand::int(0));
        Ok(Some(leaves))
    }
}

/// Emits a call by a signature. Gives the raw call's count, and its results if those have `forms`.
fn call(
    facts: &mut Facts,
    out: &mut Emitter,
    args: &[Operand],
    forms: Option<&[Form]>,
    summary: Option<&Summary>,
) -> (Val, Option<Vec<Val>>) {
    let var = out.emit_var(Opcode::CallUnit, Descr::None, args, Kind::Int);
    calls::apply_summary(facts, summary);
    let count = facts.opaque(var, Kind::Int);
    let Some(forms) = forms else { return (count, None) };
    let (count, results) = unpack_results(facts, out, forms, count, var);
    (count, Some(results))
}

/// Reads the leaves that the worker gave, whose number or -1 is `count`, in `var`. Gives the count
/// and the results that the raw call would have had.
fn unpack_results(
    facts: &mut Facts,
    out: &mut Emitter,
    forms: &[Form],
    count: Val,
    var: Var,
) -> (Val, Vec<Val>) {
    let mut next = 0;
    let mut read = |facts: &mut Facts, out: &mut Emitter, kind| {
        let args = [var.into(), Operand::int(next)];
        next += 1;
        facts.opaque(out.emit_var(Opcode::CallResult, Descr::None, &args, kind), kind)
    };
    let results = forms.iter().map(|form| assemble(facts, out, form, &mut read)).collect();
    narrow(facts, count, Range::between(-1, count_leaves(forms).max(forms.len()) as i64));
    facts.flags_mut().results_may_be_packed = true;
    (compute_with(facts, out, Opcode::IntMin, count, forms.len() as i64), results)
}

/// Branches off a path for when the stack has no room. It makes a call on the raw inputs, which is
/// sure to be refused, and `go_on` ends it, given that call's count.
pub fn without_room<R>(
    facts: &mut Facts,
    out: &mut Emitter,
    inputs: &[Val],
    go_on: impl FnOnce(&mut Facts, &mut Emitter, Var) -> R,
) -> R {
    let (mut with_room, trunk) = (facts.fork(), out.cursor());
    let refusal = out.emit_branch(Opcode::GuardStackRoom, &[]);
    out.switch_to_block(refusal);
    // What this path allocates says nothing about the program.
    let notes = out.replace_notes(None);
    let args = [&[Operand::int(0)], &operands(facts, out, inputs)[..]].concat();
    let count = out.emit_var(Opcode::CallUnit, Descr::None, &args, Kind::Int);
    let result = go_on(facts, out, count);
    facts.swap_state(&mut with_room);
    out.move_to(trunk);
    out.replace_notes(notes);
    result
}
