//! Writes the test ahead of a strip, and the operations that both sorts of strip need.
//!
//! Invariant: the test takes the place of the loop's header, so the edges from outside lead there.
//! The header moves to a new block, and keeps its variables and its back edges.

use moonwake_ir::{
    Block, BlockId, Descr, Edge, Exit, Graph, Kind, Op, Opcode, Operand, Origin, Var,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Counted;
use super::affine::{MAX_SLOPE, Slope};

pub struct Writer<'a> {
    pub graph: &'a mut Graph,
    counted: &'a Counted,
    /// Where the header has moved.
    slow: BlockId,
    /// The parameters of the test.
    entry: Vec<Operand>,
    block: BlockId,
    /// That of the operations to come.
    pub origin: Option<Origin>,
    /// What the test has computed, and what it has found true.
    computed: FxHashMap<(Opcode, SmallVec<[Operand; 3]>), Operand>,
    required: Vec<Operand>,
}

pub fn edge(target: BlockId, args: Vec<Operand>) -> Exit {
    Exit::Edge(Box::new(Edge { target, args }))
}

impl<'a> Writer<'a> {
    /// Moves the header, and starts the test.
    pub fn new(graph: &'a mut Graph, counted: &'a Counted) -> Writer<'a> {
        let (body, test) = (&counted.body, counted.body.header());
        let header = std::mem::take(&mut graph[test]);
        let slow = graph.add_block(header);
        for (id, block) in body.blocks() {
            let id = if *id == test { slow } else { *id };
            for op in &mut graph[id].ops[..block.ops.len()] {
                match &mut op.exit {
                    Exit::Edge(edge) if edge.target == test => edge.target = slow,
                    _ => {}
                }
            }
        }
        graph[test].params =
            body.params().iter().map(|&param| graph.add_var(graph[param])).collect();
        let entry = graph[test].params.iter().map(|&param| param.into()).collect();
        let (computed, required) = Default::default();
        Writer {
            graph,
            counted,
            slow,
            entry,
            block: test,
            origin: body.origin(),
            computed,
            required,
        }
    }

    /// The values with which the loop is entered.
    pub fn entry(&self) -> &[Operand] {
        &self.entry
    }

    pub fn new_block(&mut self) -> BlockId {
        self.graph.add_block(Block::default())
    }

    pub fn switch_to(&mut self, block: BlockId) {
        self.block = block;
    }

    pub fn new_var(&mut self, kind: Kind, is_vector: bool) -> Var {
        if is_vector { self.graph.add_vector(kind) } else { self.graph.add_var(kind) }
    }

    /// Gives `block` a parameter that can take `like`.
    pub fn add_param(&mut self, block: BlockId, like: Operand) -> Operand {
        let param = self.new_var(self.graph.kind(like), self.graph.is_vector(like));
        self.graph[block].params.push(param);
        param.into()
    }

    pub fn push(&mut self, op: Op) {
        self.graph[self.block].ops.push(Op { origin: self.origin, ..op });
    }

    /// Writes an operation with a result of this kind.
    pub fn emit(&mut self, opcode: Opcode, descr: Descr, args: &[Operand], kind: Kind) -> Operand {
        let result = self.new_var(kind, opcode.is_vector() && opcode != Opcode::VecUnpack);
        self.push(Op { result: Some(result), descr, ..Op::new(opcode, args) });
        result.into()
    }

    /// Writes a pure operation, unless the test has it already. It only does so in the test.
    pub fn compute_as(&mut self, opcode: Opcode, args: &[Operand], kind: Kind) -> Operand {
        let key = (opcode, SmallVec::from_slice(args));
        if let Some(&known) = self.computed.get(&key) {
            return known;
        }
        let result = self.emit(opcode, Descr::None, args, kind);
        if self.block == self.counted.body.header() {
            self.computed.insert(key, result);
        }
        result
    }

    /// The same for an integer.
    pub fn compute(&mut self, opcode: Opcode, args: &[Operand]) -> Operand {
        use Opcode::*;
        match (opcode, args.last().and_then(|last| last.as_int())) {
            (IntAdd | IntSub | IntRshift, Some(0)) | (IntMul, Some(1)) => args[0],
            _ => self.compute_as(opcode, args, Kind::Int),
        }
    }

    pub fn add(&mut self, operand: Operand, constant: i64) -> Operand {
        self.compute(Opcode::IntAdd, &[operand, Operand::int(constant)])
    }

    pub fn multiply(&mut self, operand: Operand, factor: i64) -> Operand {
        let product = operand.as_int().map(|int| Operand::int(int.wrapping_mul(factor)));
        product.unwrap_or_else(|| self.compute(Opcode::IntMul, &[operand, Operand::int(factor)]))
    }

    /// The size of a slope. The test goes to the loop as it was unless a stride is small and positive.
    pub fn step(&mut self, slope: Slope) -> Operand {
        let Some(stride) = slope.stride else { return Operand::int(slope.times.abs()) };
        let stride = self.first_value(stride);
        let below = self.add(stride, -1);
        let is_usual = self.compute(Opcode::UintLt, &[below, Operand::int(MAX_SLOPE as i64)]);
        self.require(is_usual);
        self.multiply(stride, slope.times.abs())
    }

    /// What an operand with a slope is in the first iteration.
    pub fn first_value(&mut self, operand: Operand) -> Operand {
        let Counted { body, affine, .. } = self.counted;
        let Some(var) = operand.as_var().filter(|&var| body.defines(var)) else { return operand };
        if let Some(at) = body.params().iter().position(|&param| param == var) {
            return self.entry[at];
        }
        let (base, constant) = affine.as_sum(var);
        if base != var {
            let base = self.first_value(base.into());
            return self.add(base, constant);
        }
        let op = body.definition(var).expect("a parameter with a slope is a sum");
        let args: SmallVec<[_; 3]> = op.args.iter().map(|&arg| self.first_value(arg)).collect();
        self.compute_as(op.opcode, &args, self.graph[var])
    }

    /// What it is `count` iterations later.
    pub fn later_value(&mut self, operand: Operand, count: Operand) -> Operand {
        let first = self.first_value(operand);
        let slope = self.counted.affine.any_slope(operand).expect("it has a slope");
        if slope == Slope::FLAT {
            return first;
        }
        let step = self.step(slope);
        let distance = self.compute(Opcode::IntMul, &[count, step]);
        let opcode = if slope.times > 0 { Opcode::IntAdd } else { Opcode::IntSub };
        self.compute(opcode, &[first, distance])
    }

    /// The way to the loop as it was, for an iteration that has these arguments.
    pub fn to_slow_loop(&self, args: Vec<Operand>) -> Exit {
        edge(self.slow, args)
    }

    /// Lets the test go to the loop as it was, unless `condition` is true.
    pub fn require(&mut self, condition: Operand) {
        if !self.required.contains(&condition) {
            self.required.push(condition);
            let exit = self.to_slow_loop(self.entry.clone());
            self.push(Op { exit, ..Op::new(Opcode::GuardTrue, &[condition]) });
        }
    }

    pub fn jump(&mut self, exit: Exit) {
        self.push(Op { exit, ..Op::new(Opcode::Jump, &[]) });
    }

    /// Takes `again` unless `counter` has come to `end`, and then `done`.
    pub fn repeat_until(&mut self, [counter, end]: [Operand; 2], again: Exit, done: Exit) {
        let goes_on = self.compute(Opcode::IntNe, &[counter, end]);
        self.push(Op { exit: done, ..Op::new(Opcode::GuardTrue, &[goes_on]) });
        self.jump(again);
    }

    /// Lets the test leave an interrupt to the loop as it was, whose own poll then fails.
    pub fn poll(&mut self) {
        let exit = self.to_slow_loop(self.entry.clone());
        self.push(Op { exit, ..Op::new(Opcode::GuardNoInterrupt, &[]) });
    }

    /// The way back to the test, after a strip.
    pub fn to_test(&self, args: Vec<Operand>) -> Exit {
        edge(self.counted.body.header(), args)
    }
}
