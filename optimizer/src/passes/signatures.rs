//! `signatures`: gives a recursive function a second body, the *worker*, that takes and returns
//! bare payloads and fields where the function's calls of itself pass boxes and new objects.
//!
//! Invariant: an object crosses a call as its fields only if the side that gives it up can no
//! longer reach it, and it is reached by one route. So the copy made on the other side is the only
//! one. A call that does not fit the signature stays as it was.

use moonwake_ir::{Const, Descr, Edge, Effects, Exit, Kind, Op, Opcode, Operand, Tag, Var};
use rustc_hash::FxHashSet;

use crate::Pass;
use crate::engine::{Optimizer, Stop};
use crate::flow::{Site, Uses};
use crate::formula::Formula;
use crate::passes::binding::Colours;
use crate::passes::virtuals::{Contents, Shape};
use crate::range::Range;
use crate::state::{Entry, Fact};
use crate::values::{Def, Val};

/// Stands for the worker's address in the entry graph, until that is linked.
pub const UNLINKED: Operand = Operand::Const(Const::Int(i64::MIN));
/// The most values that a worker takes, and the most that it gives.
const MAX_LEAVES: usize = 24;
/// How deeply the objects in a signature may nest.
const MAX_DEPTH: usize = 3;
/// The most raw operations in a function that gets a worker although it passes no object.
const MAX_PLAIN_SIZE: usize = 400;

/// How one value crosses a call. Only the leaves are passed.
#[derive(Clone, Debug, PartialEq)]
pub enum Form {
    Leaf(Kind),
    Const(Const),
    Boxed(Tag, Box<Form>),
    Object(Shape, Vec<(u32, Form)>),
}

impl Form {
    fn kind(&self) -> Kind {
        match self {
            Form::Leaf(kind) => *kind,
            Form::Const(constant) => constant.kind(),
            Form::Boxed(..) => Kind::Dyn,
            Form::Object(..) => Kind::Ref,
        }
    }

    /// The most detailed form that both fit.
    fn common(self, other: Form) -> Form {
        let kind = self.kind();
        match (self, other) {
            (a, b) if a == b => a,
            (Form::Boxed(tag, a), Form::Boxed(other, b)) if tag == other => {
                Form::Boxed(tag, Box::new(a.common(*b)))
            }
            (Form::Object(shape, a), Form::Object(other, b))
                if shape == other && a.iter().map(|s| s.0).eq(b.iter().map(|s| s.0)) =>
            {
                let slots = a.into_iter().zip(b).map(|((key, a), (_, b))| (key, a.common(b)));
                Form::Object(shape, slots.collect())
            }
            _ => Form::Leaf(kind),
        }
    }

    fn count(&self, is_counted: fn(&Form) -> bool) -> usize {
        let inner = match self {
            Form::Boxed(_, payload) => payload.count(is_counted),
            Form::Object(_, slots) => slots.iter().map(|slot| slot.1.count(is_counted)).sum(),
            Form::Leaf(_) | Form::Const(_) => 0,
        };
        inner + usize::from(is_counted(self))
    }
}

fn count(forms: &[Form], is_counted: fn(&Form) -> bool) -> usize {
    forms.iter().map(|form| form.count(is_counted)).sum()
}

fn leaves(forms: &[Form]) -> usize {
    count(forms, |form| matches!(form, Form::Leaf(_)))
}

/// The forms that all lists seen so far fit.
#[derive(Clone, Default)]
pub enum Seen {
    #[default]
    Nothing,
    Forms(Vec<Form>),
    Unlike,
}

impl Seen {
    fn add(&mut self, new: Vec<Form>) {
        *self = match std::mem::take(self) {
            Seen::Nothing => Seen::Forms(new),
            Seen::Forms(old) if old.iter().map(Form::kind).eq(new.iter().map(Form::kind)) => {
                Seen::Forms(old.into_iter().zip(new).map(|(a, b)| a.common(b)).collect())
            }
            _ => Seen::Unlike,
        };
    }

    fn usable(self) -> Option<Vec<Form>> {
        let Seen::Forms(forms) = self else { return None };
        (leaves(&forms) <= MAX_LEAVES).then_some(forms)
    }
}

#[derive(Clone)]
pub struct Signature {
    inputs: Vec<Form>,
    /// The calls on green inputs, whose results are passed after the leaves.
    green: Vec<Formula>,
    /// Without it, the worker finishes as the function does.
    pub results: Option<Vec<Form>>,
}

impl Signature {
    /// The signature for what a survey has seen, if a worker pays for being compiled.
    pub fn choose(inputs: Seen, results: Seen, colours: Colours, size: usize) -> Option<Signature> {
        let is_detailed = |forms: &Vec<Form>| !forms.iter().all(|f| matches!(f, Form::Leaf(_)));
        let (inputs, results) = (inputs.usable()?, results.usable().filter(is_detailed));
        let lists = || std::iter::once(&inputs).chain(&results);
        let has_object = lists().any(|forms| count(forms, |f| matches!(f, Form::Object(..))) > 0);
        let green = colours.green_calls(|input, kind| match &inputs[input] {
            Form::Boxed(_, payload) => **payload == Form::Leaf(kind),
            form => *form == Form::Leaf(kind),
        });
        let saves_work = !green.is_empty() || lists().any(is_detailed);
        let pays = has_object || size <= MAX_PLAIN_SIZE && saves_work;
        pays.then_some(Signature { inputs, green, results })
    }
}

/// What a run of the optimizer does about the graph's calls of itself.
#[derive(Clone, Default)]
pub enum Role {
    #[default]
    Plain,
    /// Leaves them as they are, and notes the forms of their inputs and of the graph's results.
    Survey(Seen, Seen),
    /// Calls the worker.
    Entry(Signature),
    /// Is the worker. Its first input is its own address.
    Worker(Signature),
}

#[derive(Clone, Default)]
pub struct Recursion {
    pub role: Role,
    /// The `call_unit` operations that call the graph itself.
    pub sites: Vec<Site>,
    /// The count of the latest call, and its results put together again, within one raw block.
    pub returned: Option<(Val, Vec<Val>)>,
    pub colours: Colours,
}

impl Recursion {
    pub fn signature(&mut self) -> Option<&mut Signature> {
        match &mut self.role {
            Role::Entry(signature) | Role::Worker(signature) => Some(signature),
            Role::Plain | Role::Survey(..) => None,
        }
    }

    /// Whether the worker's results differ from the function's.
    pub fn packs_results(&mut self) -> bool {
        self.signature().is_some_and(|signature| signature.results.is_some())
    }
}

impl Optimizer<'_> {
    /// Gives the entry block its parameters, and tells the values of the raw inputs.
    pub fn declare_inputs(&mut self) -> Vec<Val> {
        let mut input = |this: &mut Self, kind| {
            let value = this.values.fresh(Def::Input, kind);
            this.add_param(value, Fact::Unknown);
            value
        };
        let Role::Worker(signature) = self.recursion.role.clone() else {
            let raw = self.raw;
            let inputs: Vec<_> =
                raw.blocks[0].params.iter().map(|&v| input(self, raw[v])).collect();
            let is_survey = matches!(self.recursion.role, Role::Survey(..));
            if is_survey && self.has(Pass::Binding) && self.has(Pass::Cse) {
                self.recursion.colours = Colours::new(&inputs);
            }
            return inputs;
        };
        input(self, Kind::Int);
        let inputs: Vec<_> =
            signature.inputs.iter().map(|f| self.assemble(f, &mut input)).collect();
        let declare: fn(&mut Self, Val) = |this, result| this.add_param(result, Fact::Unknown);
        self.green_results(&signature.green, &inputs, Some(declare));
        inputs
    }

    /// The guest takes over a call that finds no room on the stack, and could not read a worker's
    /// inputs. So the worker first makes sure of room for its calls, and otherwise has a call with
    /// its raw inputs refused in its own place.
    pub fn refuse_without_room(&mut self, inputs: &[Val]) -> Result<(), Stop> {
        if !matches!(self.recursion.role, Role::Worker(_)) {
            return Ok(());
        }
        self.without_room(inputs, |this, count| {
            this.emit(Opcode::FinishCall, Descr::None, &[count.into()], None, Exit::None);
            Ok(())
        })
    }

    /// Branches off a path for when there is no room, which makes a call that is sure to be refused.
    fn without_room(
        &mut self,
        inputs: &[Val],
        go_on: impl FnOnce(&mut Self, Var) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (state, block, site, refusal) = (self.fork(), self.block, self.site, self.new_block());
        let exit = Exit::Edge(Box::new(Edge { target: refusal, args: Vec::new() }));
        self.emit(Opcode::GuardStackRoom, Descr::None, &[], None, exit);
        self.block = refusal;
        // What this path allocates says nothing about the program.
        let notes = self.notes.take();
        let mut args = vec![Operand::int(0)];
        args.extend(inputs.iter().map(|&input| self.operand(input)));
        let count = self.emit_var(Opcode::CallUnit, Descr::None, &args, Kind::Int);
        go_on(self, count)?;
        (self.state, self.block, self.site, self.notes) = (state, block, site, notes);
        self.described.forget();
        Ok(())
    }

    /// The entry graph may have no compiled caller, so it tests for room at each call instead.
    fn run_refused(&mut self, call: &Op, inputs: &[Val]) -> Result<(), Stop> {
        self.without_room(inputs, |this, var| {
            this.after_call(Effects::ANY);
            let (count, refused) = (this.values.fresh(Def::Opaque, Kind::Int), this.values.int(-1));
            this.set_entry(count, Entry { location: Some(var), fact: Fact::Same(refused) });
            this.define(call, count);
            // With no room, all later calls are refused too, so they stay as they are.
            let (here, sites) =
                (this.flow.op_ref(this.site), std::mem::take(&mut this.recursion.sites));
            this.run_from(here.block, here.index + 1)?;
            this.recursion.sites = sites;
            Ok(())
        })
    }

    /// The count of a `call_unit`, if it was turned into a call of the worker.
    pub fn call_worker(
        &mut self,
        call: &Op,
        inputs: &[Val],
        rest: &[Op],
    ) -> Result<Option<Val>, Stop> {
        let expected = self.raw.blocks[0].params.iter().map(|&var| self.raw[var]);
        if !self.recursion.sites.contains(&self.site)
            || !expected.eq(inputs.iter().map(|&input| self.values.kind(input)))
        {
            return Ok(None);
        }
        self.flush_stores(|_, _| true);
        let later: FxHashSet<Var> = rest.iter().chain([call]).filter_map(|op| op.result).collect();
        let kept = self.used_by(rest).into_iter().filter(|var| !later.contains(var));
        let kept = kept.map(|var| self.value(var.into())).collect();
        let pinned = self.pinned(inputs, kept);
        let (signature, address) = match &self.recursion.role {
            Role::Entry(signature) => (signature.clone(), UNLINKED),
            Role::Worker(signature) => (signature.clone(), self.out.blocks[0].params[0].into()),
            _ => {
                let forms = inputs.iter().map(|&input| self.form(input, &pinned, 0)).collect();
                if let Role::Survey(seen, _) = &mut self.recursion.role {
                    seen.add(forms);
                }
                self.colour_inputs(inputs);
                return Ok(None);
            }
        };
        if address == UNLINKED && self.fit_all(&signature.inputs, inputs, &pinned).is_some() {
            self.run_refused(call, inputs)?;
        }
        let Some(leaves) = self.take_apart(&signature.inputs, inputs, &pinned) else {
            return Ok(None);
        };
        if signature
            .results
            .as_ref()
            .is_some_and(|forms| !self.hides_count(call, rest, forms.len()))
        {
            return Err(Stop::LostResults);
        }
        let green = self.green_results(&signature.green, inputs, None);
        let args = [&[address; 2], &leaves[..], &self.operands(&green)].concat();
        self.credit(Pass::Signatures, "calls the worker");
        let var = self.emit_var(Opcode::CallUnit, Descr::None, &args, Kind::Int);
        self.after_call(Effects::ANY);
        let count = self.values.fresh(Def::Opaque, Kind::Int);
        self.set_entry(count, Entry { location: Some(var), fact: Fact::Unknown });
        Ok(Some(signature.results.map_or(count, |forms| self.receive(&forms, count, var))))
    }

    /// Whether the guest sees the call's count only when it is -1. With any other count in a
    /// snapshot it could read the results itself, and would find leaves.
    fn hides_count(&self, call: &Op, rest: &[Op], results: usize) -> bool {
        let Some(count) = call.result else { return true };
        let expected = Const::Int(results as i64);
        let after = match rest {
            [guard, after @ ..]
                if guard.opcode == Opcode::GuardValue
                    && guard.args[..] == [count.into(), expected.into()] =>
            {
                after
            }
            [test, guard, after @ ..]
                if guard.opcode == Opcode::GuardTrue && guard.args[0].as_var() == test.result =>
            {
                let holds = |limit| test.opcode.apply(&[expected, limit]) == Some(Const::Int(1));
                match test.args[..] {
                    [Operand::Var(tested), Operand::Const(limit)]
                        if tested == count && holds(limit) =>
                    {
                        after
                    }
                    _ => rest,
                }
            }
            _ => rest,
        };
        !self.used_by(after).contains(&count)
    }

    /// Reads the leaves that the worker gave. The count is theirs, or -1.
    fn receive(&mut self, forms: &[Form], count: Val, var: Var) -> Val {
        let mut next = 0;
        let mut read = |this: &mut Self, kind| {
            let value = this.values.fresh(Def::Opaque, kind);
            let args = [var.into(), Operand::int(next)];
            let location = Some(this.emit_var(Opcode::CallResult, Descr::None, &args, kind));
            this.set_entry(value, Entry { location, fact: Fact::Unknown });
            next += 1;
            value
        };
        let results = forms.iter().map(|form| self.assemble(form, &mut read)).collect();
        self.narrow(count, Range::between(-1, leaves(forms).max(forms.len()) as i64));
        let count = self.compute_with(Opcode::IntMin, count, forms.len() as i64);
        self.state.results_lost = true;
        self.recursion.returned = Some((count, results));
        count
    }

    /// The worker's operands for a `finish` of these values, if they are not simply those.
    pub fn finish_worker(&mut self, op: &Op) -> Result<Option<Vec<Operand>>, Stop> {
        let forms = match &self.recursion.role {
            Role::Worker(Signature { results: Some(forms), .. }) => Some(forms.clone()),
            Role::Survey(..) => None,
            _ => return Ok(None),
        };
        let results: Vec<_> = op.args.iter().map(|&arg| self.value(arg)).collect();
        let pinned = self.pinned(&results, Vec::new());
        let is_finish = op.opcode == Opcode::Finish;
        if let Some(forms) = forms {
            let leaves = is_finish.then(|| self.take_apart(&forms, &results, &pinned)).flatten();
            let mut leaves = leaves.ok_or(Stop::LostResults)?;
            leaves.resize(leaves.len().max(forms.len()), Operand::int(0));
            return Ok(Some(leaves));
        }
        let forms = results.iter().map(|&result| self.form(result, &pinned, 0)).collect();
        match &mut self.recursion.role {
            Role::Survey(_, seen) if is_finish => seen.add(forms),
            Role::Survey(_, seen) => *seen = Seen::Unlike,
            _ => {}
        }
        Ok(None)
    }

    /// The variables that the end of a block, or a later block, uses other than to read results.
    fn used_by(&self, rest: &[Op]) -> Vec<Var> {
        let (mut used, mut uses) = (Vec::new(), Uses::new(self.raw));
        for op in rest.iter().filter(|op| op.opcode != Opcode::CallResult) {
            used.extend(op.args.iter().filter_map(|arg| arg.as_var()));
            match &op.exit {
                Exit::Edge(edge) => {
                    used.extend(edge.args.iter().filter_map(|arg| arg.as_var()));
                    used.extend(&self.flow.live_in[edge.target.index()]);
                }
                Exit::Resume(snapshot) => uses.visit(self.raw, *snapshot, |var| used.push(var)),
                Exit::None => {}
            }
        }
        used
    }

    /// The virtuals that must not be taken apart: those that `passed` reaches by several routes,
    /// and all that they or `kept` reach.
    fn pinned(&self, passed: &[Val], mut kept: Vec<Val>) -> FxHashSet<Val> {
        let slots = |object| self.contents_of(object).into_iter().flat_map(|c| &c.slots);
        let (mut work, mut seen) = (passed.to_vec(), FxHashSet::default());
        while let Some(value) = work.pop() {
            match self.virtual_in(value) {
                Some(object) if seen.insert(object) => work.extend(slots(object).map(|s| s.1)),
                Some(object) => kept.push(object),
                None => {}
            }
        }
        let mut pinned = FxHashSet::default();
        while let Some(value) = kept.pop() {
            if let Some(object) = self.virtual_in(value).filter(|&object| pinned.insert(object)) {
                kept.extend(slots(object).map(|slot| slot.1));
            }
        }
        pinned
    }

    /// The contents of a virtual that may be taken apart, with its slots in order.
    fn loose(&self, value: Val, pinned: &FxHashSet<Val>) -> Option<Contents> {
        let contents = self.contents_of(value).filter(|contents| !contents.is_string());
        let mut contents = contents.filter(|_| !pinned.contains(&value))?.clone();
        contents.slots.sort_unstable_by_key(|slot| slot.0);
        Some(contents)
    }

    fn form(&mut self, value: Val, pinned: &FxHashSet<Val>, depth: usize) -> Form {
        if let Some((tag, payload)) = self.parts(value) {
            return Form::Boxed(tag, Box::new(self.form(payload, pinned, depth)));
        }
        if let Some(constant) = self.constant_of(value) {
            return Form::Const(constant);
        }
        let Some(contents) = self.loose(value, pinned).filter(|_| depth < MAX_DEPTH) else {
            return Form::Leaf(self.values.kind(value));
        };
        let slots = contents.slots.iter().map(|&(key, v)| (key, self.form(v, pinned, depth + 1)));
        Form::Object(contents.shape, slots.collect())
    }

    /// The operands for the leaves, if the values fit the forms. Otherwise nothing is emitted.
    fn take_apart(
        &mut self,
        forms: &[Form],
        values: &[Val],
        pinned: &FxHashSet<Val>,
    ) -> Option<Vec<Operand>> {
        let leaves = self.fit_all(forms, values, pinned)?;
        Some(leaves.into_iter().map(|leaf| self.operand(leaf)).collect())
    }

    fn fit_all(
        &mut self,
        forms: &[Form],
        values: &[Val],
        pinned: &FxHashSet<Val>,
    ) -> Option<Vec<Val>> {
        let mut leaves = Vec::new();
        let fits = forms.len() == values.len()
            && forms.iter().zip(values).all(|(form, &v)| self.fits(form, v, pinned, &mut leaves));
        fits.then_some(leaves)
    }

    fn fits(
        &mut self,
        form: &Form,
        value: Val,
        pinned: &FxHashSet<Val>,
        leaves: &mut Vec<Val>,
    ) -> bool {
        match form {
            Form::Leaf(kind) => {
                leaves.push(value);
                *kind == self.values.kind(value)
            }
            Form::Const(constant) => self.constant_of(value) == Some(*constant),
            Form::Boxed(tag, inner) => self.parts(value).is_some_and(|(found, payload)| {
                found == *tag && self.fits(inner, payload, pinned, leaves)
            }),
            Form::Object(shape, slots) => self.loose(value, pinned).is_some_and(|contents| {
                contents.shape == *shape
                    && contents.slots.len() == slots.len()
                    && slots.iter().zip(&contents.slots).all(|((key, form), &(found, value))| {
                        *key == found && self.fits(form, value, pinned, leaves)
                    })
            }),
        }
    }

    fn assemble(&mut self, form: &Form, leaf: &mut impl FnMut(&mut Self, Kind) -> Val) -> Val {
        match form {
            Form::Leaf(kind) => leaf(self, *kind),
            Form::Const(constant) => self.values.constant(*constant),
            Form::Boxed(tag, inner) => {
                let payload = self.assemble(inner, leaf);
                self.boxed(*tag, payload)
            }
            Form::Object(shape, slots) => {
                let slots = slots.iter().map(|(key, form)| (*key, self.assemble(form, leaf)));
                let contents = Contents { shape: *shape, slots: slots.collect() };
                self.new_virtual(contents)
            }
        }
    }
}
