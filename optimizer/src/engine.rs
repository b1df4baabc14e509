//! The abstract interpreter: runs raw blocks on symbolic values, and emits what it cannot decide.
//!
//! Invariant: the current path has emitted everything that the raw operations so far would have
//! done, except for the allocations and stores that its state still describes. Its output block
//! has no terminator yet, so a block with one incoming path simply continues that block.

use moonwake_ir::{
    Block, BlockId, Descr, Edge, Exit, Graph, Kind, Op, OpClass, Opcode, Operand, Origin, Var,
};
use smallvec::SmallVec;

use crate::flow::{Flow, Site};
use crate::loops::Loops;
use crate::passes::boxes::boxed_constant;
use crate::passes::memo::Memos;
use crate::passes::signatures::Recursion;
use crate::passes::virtuals::Contents;
use crate::snapshots::Described;
use crate::state::{Entry, Fact, State};
use crate::trie::Tries;
use crate::values::{Val, Values};
use crate::{Escape, Forcing, OpRef, Options, Pass, Rewrite};

/// How many operations may be run for each raw one before loops are no longer optimized.
const EFFORT: usize = 40;

/// Why a run ended early.
pub enum Stop {
    /// This guard of a linear trace cannot pass.
    Contradiction(OpRef),
    TooLarge,
    /// The results of a call are read where they are no longer, or not in the raw graph's form.
    LostResults,
}

/// A path that waits at the start of a raw block.
#[derive(Clone)]
pub struct Path {
    pub state: State,
    /// The output block that it continues.
    pub block: BlockId,
    /// The values of the raw block's parameters, and then of its other live variables.
    pub args: Vec<Val>,
    /// The raw operation that it came from.
    pub site: Site,
}

/// The journal's entries so far.
#[derive(Default)]
pub struct Notes {
    pub rewrites: Vec<Rewrite>,
    /// Each with the variable that holds the object, since that may yet turn out to be unused.
    pub forcings: Vec<(Var, Forcing)>,
}

pub struct Optimizer<'a> {
    pub raw: &'a Graph,
    pub flow: &'a Flow,
    pub options: Options,
    /// The output. Until it is compacted, an operation's origin is its [`Site`].
    pub out: Graph,

    pub values: Values,
    pub tries: Tries,
    pub entries: Vec<Entry>,
    pub contents: Vec<Contents>,
    /// Contents below this index may belong to several states.
    pub shared_contents: usize,

    pub state: State,
    /// How many states have been given a number.
    pub states: u32,
    pub block: BlockId,
    pub site: Site,
    /// The value of each raw variable of the block being run.
    env: Vec<Val>,
    pub described: Described,
    /// By raw variable: whether `call_result_` may name it.
    pub result_counts: Vec<bool>,

    /// By raw block: the paths that have reached it.
    pub waiting: Vec<Vec<Path>>,
    /// The raw block of each path that was ever put to wait.
    pub arrivals: Vec<BlockId>,
    pub loops: Loops,
    pub recursion: Recursion,
    pub memos: Memos,
    /// The number of raw operations that versions may still copy.
    pub spare: usize,
    /// The number of raw operations run so far, in failed attempts too.
    pub work: usize,
    /// The number of algebraic rules being applied.
    pub nesting: u32,

    pub notes: Option<Notes>,
    credit: Option<(Pass, &'static str)>,
    /// Why a virtual escapes if the current operation needs it.
    pub escape: Escape,
}

impl<'a> Optimizer<'a> {
    pub fn new(raw: &'a Graph, flow: &'a Flow, options: Options, journal: bool) -> Optimizer<'a> {
        let mut entries = Vec::with_capacity(2 * flow.size);
        entries.push(Entry::default());
        let mut out = Graph::default();
        out.kinds.reserve(flow.size / 2);
        out.snapshots.reserve(raw.snapshots.len());
        out.frames.reserve(raw.frames.len());
        Optimizer {
            raw,
            flow,
            options,
            out,
            values: Values::with_capacity(flow.size),
            tries: Tries::new(),
            entries,
            contents: Vec::new(),
            shared_contents: 0,
            state: State { id: 1, ..State::default() },
            states: 1,
            block: BlockId(0),
            site: Site(0),
            env: vec![Val::NONE; raw.kinds.len()],
            described: Described::new(raw),
            result_counts: crate::calls::find_result_counts(raw),
            waiting: vec![Vec::new(); raw.blocks.len()],
            arrivals: Vec::new(),
            loops: Loops::new(flow.size),
            recursion: Recursion::default(),
            memos: Memos::default(),
            spare: crate::passes::versions::budget(flow.size),
            work: 0,
            nesting: 0,
            notes: journal.then(Notes::default),
            credit: None,
            escape: Escape::Accessed,
        }
    }

    pub fn run(&mut self) -> Result<(), Stop> {
        self.block = self.new_block();
        let args = self.declare_inputs();
        self.refuse_without_room(&args)?;
        let path = self.suspend(args);
        self.waiting[0].push(path);
        self.run_blocks(0, self.flow.order.len())
    }

    /// Frees all else, so that compacting can use its memory.
    pub fn into_output(self) -> (Graph, Option<Notes>, Recursion) {
        (self.out, self.notes, self.recursion)
    }

    /// Runs the blocks and loops between two positions of the order.
    pub fn run_blocks(&mut self, mut position: usize, end: usize) -> Result<(), Stop> {
        while position < end {
            let block = self.flow.order[position];
            if let Some(found) = &self.flow.loops[block.index()] {
                self.run_loop(position, found)?;
                position = found.end;
            } else {
                self.run_waiting(block)?;
                position += 1;
            }
        }
        Ok(())
    }

    /// Runs a block once for each version that its waiting paths need.
    pub fn run_waiting(&mut self, block: BlockId) -> Result<(), Stop> {
        let mut paths = std::mem::take(&mut self.waiting[block.index()]);
        if paths.len() <= 1 {
            return paths.pop().map_or(Ok(()), |path| self.run_block(block, path));
        }
        for group in self.split(block, paths) {
            let path = self.join(group);
            self.run_block(block, path)?;
        }
        Ok(())
    }

    pub fn run_block(&mut self, block: BlockId, path: Path) -> Result<(), Stop> {
        self.work += self.raw[block].ops.len();
        if self.work > 4 * self.effort() {
            return Err(Stop::TooLarge);
        }
        self.bind(block, &path.args);
        self.resume(path);
        self.out[self.block].ops.reserve(self.raw[block].ops.len() / 2 + 1);
        self.run_from(block, 0)
    }

    /// Runs the current path from the operation at `index` to its end in that block.
    pub fn run_from(&mut self, block: BlockId, mut index: usize) -> Result<(), Stop> {
        let ops = &self.raw[block].ops;
        self.described.forget();
        self.recursion.returned = None;
        loop {
            let (op, rest) = (&ops[index], &ops[index + 1..]);
            self.site = self.flow.site(block, index);
            self.escape = Escape::Accessed;
            self.credit = None;
            let checked = op.opcode.class() == OpClass::Overflow
                && matches!(rest[0].opcode, Opcode::GuardNoOverflow | Opcode::GuardOverflow);
            let goes_on =
                if checked { self.run_checked(op, &rest[0])? } else { self.run_op(op, rest)? };
            self.note_credit();
            if !goes_on {
                return Ok(());
            }
            index += 1 + usize::from(checked);
        }
    }

    /// Tells whether the path goes on to the next operation.
    fn run_op(&mut self, op: &'a Op, rest: &'a [Op]) -> Result<bool, Stop> {
        let [a, b, c] = self.first_args(op);
        let kind = op.result.map_or(Kind::Int, |result| self.raw[result]);
        let result = match op.opcode.class() {
            OpClass::Guard => return self.run_guard(op, a, b),
            OpClass::Terminator => return self.run_terminator(op, a).map(|()| false),
            OpClass::Pure | OpClass::Overflow => self.run_pure(op, kind, a, b),
            OpClass::Load => self.run_load(op, kind, a, b),
            OpClass::Allocate => self.run_allocation(op, a),
            OpClass::Call => self.run_call(op, kind, rest)?,
            OpClass::Store => {
                match op.opcode {
                    Opcode::SetField => self.store(op.descr, a, Val::NONE, b, rest),
                    Opcode::SetItem => self.store(op.descr, a, b, c, rest),
                    _ => self.copy_items(op),
                }
                Val::NONE
            }
        };
        self.define(op, result);
        Ok(true)
    }

    fn run_terminator(&mut self, op: &Op, first: Val) -> Result<(), Stop> {
        if op.exit != Exit::None {
            self.take_exit(&op.exit);
            return Ok(());
        }
        self.flush_stores(|_, _| true);
        self.escape = Escape::Returned;
        let args = match (self.finish_worker(op)?, op.opcode) {
            (Some(leaves), _) => leaves,
            (None, Opcode::FinishCall) => vec![self.result_count(first)?],
            _ => op.args.iter().map(|&arg| self.raw_operand(arg)).collect(),
        };
        self.emit(op.opcode, op.descr, &args, None, Exit::None);
        Ok(())
    }

    /// Ends the current path by an exit that is sure to be taken.
    pub fn take_exit(&mut self, exit: &Exit) {
        match exit {
            Exit::Edge(edge) => self.follow(edge),
            Exit::Resume(snapshot) => {
                let exit = Exit::Resume(self.snapshot(*snapshot));
                self.emit(Opcode::Leave, Descr::None, &[], None, exit);
            }
            Exit::None => {}
        }
    }

    /// Puts the current path to wait at the target of a raw edge.
    pub fn follow(&mut self, edge: &Edge) {
        let live = &self.flow.live_in[edge.target.index()];
        let mut args = Vec::with_capacity(edge.args.len() + live.len());
        args.extend(edge.args.iter().map(|&arg| self.value(arg)));
        args.extend(live.iter().map(|var| self.env[var.index()]));
        let path = self.suspend(args);
        self.waiting[edge.target.index()].push(path);
        self.arrivals.push(edge.target);
    }

    pub fn bind(&mut self, block: BlockId, args: &[Val]) {
        let vars = self.raw[block].params.iter().chain(&self.flow.live_in[block.index()]);
        for (var, &value) in vars.zip(args) {
            self.env[var.index()] = value;
        }
    }

    pub fn define(&mut self, op: &Op, value: Val) {
        if let Some(result) = op.result {
            self.env[result.index()] = value;
        }
    }

    pub fn suspend(&mut self, args: Vec<Val>) -> Path {
        let state = std::mem::take(&mut self.state);
        Path { state, block: self.block, args, site: self.site }
    }

    /// Makes `path` the current one, and gives its arguments.
    pub fn resume(&mut self, path: Path) -> Vec<Val> {
        (self.state, self.block, self.site) = (path.state, path.block, path.site);
        path.args
    }

    /// Does something on a waiting path, given its arguments.
    pub fn on<R>(&mut self, path: &mut Path, action: impl FnOnce(&mut Self, &[Val]) -> R) -> R {
        let swap = |this: &mut Self, path: &mut Path| {
            std::mem::swap(&mut this.state, &mut path.state);
            std::mem::swap(&mut this.block, &mut path.block);
            std::mem::swap(&mut this.site, &mut path.site);
        };
        swap(self, path);
        let result = action(self, &path.args);
        swap(self, path);
        result
    }

    pub fn has(&self, pass: Pass) -> bool {
        self.options.has(pass)
    }

    /// The work past which only the cheapest treatment of loops is left.
    pub fn effort(&self) -> usize {
        EFFORT * (self.flow.size + 1000)
    }

    /// The value of a raw operand. It is not resolved, so that an input is still seen as one.
    #[inline]
    pub fn value(&mut self, operand: Operand) -> Val {
        match operand {
            Operand::Var(var) => self.env[var.index()],
            Operand::Const(constant) => self.values.constant(constant),
        }
    }

    /// Whether a raw operand was last seen to hold `value`.
    pub fn is_raw_value(&self, operand: Operand, value: Val) -> bool {
        operand.as_var().is_some_and(|var| self.env[var.index()] == value)
    }

    #[inline(always)]
    pub fn first_args(&mut self, op: &Op) -> [Val; 3] {
        match op.args[..] {
            [] => [Val::NONE; 3],
            [a] => [self.value(a), Val::NONE, Val::NONE],
            [a, b] => [self.value(a), self.value(b), Val::NONE],
            [a, b, c, ..] => [self.value(a), self.value(b), self.value(c)],
        }
    }

    pub fn raw_operand(&mut self, raw: Operand) -> Operand {
        let value = self.value(raw);
        self.operand(value)
    }

    /// Makes `value` exist in the output. A virtual object escapes here.
    pub fn operand(&mut self, value: Val) -> Operand {
        let value = self.resolve(value);
        if let Some(constant) = self.values.as_const(value) {
            return constant.into();
        }
        if self.values.kind(value) == Kind::Dyn
            && let Some((tag, payload)) = self.parts_at_hand(value)
        {
            return match self.operand(payload) {
                Operand::Const(payload) => boxed_constant(tag, payload).into(),
                payload => {
                    self.emit_var(Opcode::Box, Descr::Tag(tag), &[payload], Kind::Dyn).into()
                }
            };
        }
        match *self.entry(value) {
            Entry { location: Some(var), .. } => var.into(),
            Entry { fact: Fact::Virtual(_), .. } => self.force(value).into(),
            _ => self.emit_unbox(value).into(),
        }
    }

    /// The operands for up to three values, leaving out [`Val::NONE`].
    #[inline]
    pub fn operands(&mut self, values: &[Val]) -> SmallVec<[Operand; 3]> {
        let mut operands = SmallVec::new();
        for &value in values.iter().filter(|&&value| value != Val::NONE) {
            operands.push(self.operand(value));
        }
        operands
    }

    pub fn new_block(&mut self) -> BlockId {
        self.out.add_block(Block::default())
    }

    /// Gives the current block a parameter that holds `value`.
    pub fn add_param(&mut self, value: Val, fact: Fact) {
        let var = self.out.add_var(self.values.kind(value));
        self.out[self.block].params.push(var);
        self.set_entry(value, Entry { location: Some(var), fact });
    }

    pub fn emit(
        &mut self,
        opcode: Opcode,
        descr: Descr,
        args: &[Operand],
        result: Option<Var>,
        exit: Exit,
    ) {
        let origin = Some(Origin(self.site.0));
        self.out[self.block].ops.push(Op { result, descr, exit, origin, ..Op::new(opcode, args) });
    }

    pub fn emit_var(&mut self, opcode: Opcode, descr: Descr, args: &[Operand], kind: Kind) -> Var {
        let var = self.out.add_var(kind);
        self.emit(opcode, descr, args, Some(var), Exit::None);
        var
    }

    /// Emits the operation that computes `value`, of which `fact` is then known.
    pub fn emit_value(
        &mut self,
        value: Val,
        fact: Fact,
        opcode: Opcode,
        descr: Descr,
        args: &[Val],
    ) {
        let args = self.operands(args);
        let var = self.emit_var(opcode, descr, &args, self.values.kind(value));
        self.set_entry(value, Entry { location: Some(var), fact });
    }

    pub fn emit_jump(&mut self, target: BlockId, args: Vec<Operand>) {
        let exit = Exit::Edge(Box::new(Edge { target, args }));
        self.emit(Opcode::Jump, Descr::None, &[], None, exit);
    }

    /// Names the rule that removes or changes the current operation. The first one counts.
    #[inline]
    pub fn credit(&mut self, pass: Pass, rule: &'static str) {
        self.credit.get_or_insert((pass, rule));
    }

    pub fn note_credit(&mut self) {
        if let Some((pass, rule)) = self.credit {
            self.note(self.site, pass, rule);
        }
    }

    pub fn note(&mut self, site: Site, pass: Pass, rule: &'static str) {
        if let Some(notes) = &mut self.notes {
            let (op, peeled) = (self.flow.op_ref(site), self.loops.peeling);
            notes.rewrites.push(Rewrite { op, pass, rule, peeled });
        }
    }

    pub fn note_forcing(&mut self, object: Var, allocation: Site, by: Site, reason: Escape) {
        if let Some(notes) = &mut self.notes {
            let (allocation, by) = (self.flow.op_ref(allocation), self.flow.op_ref(by));
            let peeled = self.loops.peeling;
            notes.forcings.push((object, Forcing { allocation, by, reason, peeled }));
        }
    }
}
