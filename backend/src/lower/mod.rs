//! Translates a graph into Cranelift's IR.
//!
//! Cranelift is told not to optimize, so what is emitted here is what runs. Constants, comparisons
//! and inputs stay symbolic until they are used, and a dynamic value is two separate parts.
//!
//! Invariant: blocks are lowered in reverse postorder, so a variable is bound before it is used.
//! Whatever is learned at one point is only relied on at the points that it dominates.

mod arithmetic;
mod calls;
mod control;
mod exits;
mod layout;
mod objects;
mod search;
mod usage;
mod values;
mod vectors;
mod workers;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    self as clif, AbiParam, InstBuilder, InstBuilderBase, MemFlagsData, Signature, Type, Value,
};
use cranelift_codegen::isa::CallConv;
use cranelift_frontend::FunctionBuilder;
use moonwake_ir::{
    BlockId, Descr, Dominance, Graph, Op, OpClass, Opcode, Operand, Point, Tag, Var,
};
use moonwake_resume::Plan;
use rustc_hash::{FxHashMap, FxHashSet};

use self::calls::Callees;
use self::control::Entrance;
use self::exits::Exits;
use self::objects::Location;
use self::usage::Usage;
use self::values::{Held, Part, Test};
pub(crate) use self::workers::{Convention, Role};
use crate::blocks::Odds;
use crate::generator::Generator;

/// No access of compiled code can trap.
const TRUSTED: MemFlagsData = MemFlagsData::new().with_notrap();

/// What the code refers to outside itself.
#[derive(Clone, Copy)]
pub(crate) struct Linkage<'a> {
    /// The address of the [`Unit`](crate::context::Unit) that owns its resume data.
    pub unit: usize,
    /// The addresses of the trampolines.
    pub allocate: usize,
    pub remember: usize,
    /// The code is only to be read, so addresses that change from run to run get stand-ins.
    pub is_listing: bool,
    pub role: Role<'a>,
}

/// The signature of a function whose parameters are all words.
pub(crate) fn signature(convention: CallConv, params: usize, results: &[Type]) -> Signature {
    Signature {
        params: vec![AbiParam::new(I64); params],
        returns: results.iter().map(|&result| AbiParam::new(result)).collect(),
        call_conv: convention,
    }
}

/// What goes with a function that has been built.
pub(crate) struct Lowered {
    /// The tables that its code reads.
    pub tables: Vec<Vec<u64>>,
    pub odds: Odds,
}

/// Has `generator` build the translation of a verified graph.
pub(crate) fn lower(
    graph: &Graph,
    plan: &Plan,
    linkage: Linkage,
    generator: &mut Generator,
) -> Lowered {
    let (convention, is_x86) = (generator.convention(), generator.is_x86());
    let signature = match linkage.role.own {
        Some(own) => own.signature.clone(),
        None => signature(convention, 2, &[I64]),
    };
    generator.build(signature, |builder| fill(graph, plan, linkage, (convention, is_x86), builder))
}

fn fill<'f>(
    graph: &Graph,
    plan: &Plan,
    linkage: Linkage,
    (convention, is_x86): (CallConv, bool),
    mut builder: FunctionBuilder<'f>,
) -> (FunctionBuilder<'f>, Lowered) {
    let entry = builder.create_block();
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let params = builder.block_params(entry).to_vec();
    let (context, inputs) = (params[0], params[1]);

    let order = graph.block_order();
    let dominance = Dominance::new(graph);
    let mut lowering = Lowering {
        graph,
        plan,
        linkage,
        convention,
        is_x86,
        stand_ins: Vec::new(),
        exits: Exits::new(&mut builder, plan),
        builder,
        context,
        inputs,
        usage: usage::analyze(graph, plan, &order),
        held: vec![Held::Scalar(Part::Const(0)); graph.kinds.len()],
        definitions: vec![None; graph.kinds.len()],
        entrances: Entrance::of_blocks(graph),
        callees: Callees::default(),
        overflow: Part::Const(0),
        here: dominance.start(BlockId(0)),
        dominance,
        is_aside: false,
        loaded_inputs: FxHashMap::default(),
        known_tags: FxHashMap::default(),
        remembered: FxHashMap::default(),
        tagged_places: Vec::new(),
        tables: FxHashSet::default(),
        branch: (BlockId(0), 0),
        odds: FxHashMap::default(),
        has_room: None,
    };
    let sizes = graph.blocks.iter().map(|block| block.ops.len() as u32);
    let firsts: Vec<_> = sizes.scan(0, |sum, n| Some(std::mem::replace(sum, *sum + n))).collect();
    lowering.enter(&params[2..]);
    for block in order {
        lowering.here = lowering.dominance.start(block);
        lowering.tagged_places.clear();
        lowering.branch = (block, 0);
        lowering.start_block(block);
        for (number, op) in (firsts[block.index()]..).zip(&graph[block].ops) {
            if linkage.is_listing {
                lowering.builder.set_srcloc(clif::SourceLoc::new(number));
            }
            lowering.op(op);
            lowering.here = lowering.here.after(op);
            lowering.branch.1 += usize::from(op.is_branch());
        }
        lowering.builder.set_srcloc(clif::SourceLoc::default());
    }
    lowering.finish_exits();
    if !graph.odds.is_empty() {
        layout::sink_unlikely(lowering.builder.func, &lowering.odds);
    }
    (
        lowering.builder,
        Lowered { tables: lowering.tables.into_iter().collect(), odds: lowering.odds },
    )
}

struct Lowering<'a, 'f> {
    graph: &'a Graph,
    plan: &'a Plan,
    linkage: Linkage<'a>,
    /// That of `extern "C"`.
    convention: CallConv,
    is_x86: bool,
    /// The addresses that a listing has met, in order.
    stand_ins: Vec<usize>,
    builder: FunctionBuilder<'f>,
    context: Value,
    inputs: Value,

    /// These three are indexed by [`Var`].
    usage: Vec<Usage>,
    held: Vec<Held>,
    definitions: Vec<Option<&'a Op>>,
    /// Indexed by [`BlockId`].
    entrances: Vec<Entrance<'a>>,
    exits: Exits,
    callees: Callees,
    tables: FxHashSet<Vec<u64>>,
    /// Whether the latest operation that can overflow did.
    overflow: Part,
    /// The key of the next branch in [`Graph::odds`].
    branch: (BlockId, usize),
    odds: Odds,

    dominance: Dominance,
    here: Point,
    /// The builder is in a block off the path through `here`, so nothing is learned.
    is_aside: bool,
    /// What has been learned, each with the point from which it holds.
    loaded_inputs: FxHashMap<(i32, Type), (Point, Value)>,
    known_tags: FxHashMap<Var, (Point, Tag)>,
    remembered: FxHashMap<Operand, (Point, ())>,
    has_room: Option<(Point, ())>,
    /// The dynamic places that the current block has loaded or stored, each with a value that has
    /// the tag that it holds now.
    tagged_places: Vec<(Location, Operand)>,
}

impl<'a> Lowering<'a, '_> {
    fn ins(&mut self) -> impl InstBuilderBase<'_> {
        self.builder.ins()
    }

    /// What was learned, if it holds here.
    fn recall<T: Copy>(&self, learned: Option<&(Point, T)>) -> Option<T> {
        learned.filter(|(from, _)| self.dominance.dominates(*from, self.here)).map(|fact| fact.1)
    }

    fn new_block(&mut self) -> clif::Block {
        self.builder.create_block()
    }

    /// A new block with one parameter, where two paths meet again.
    fn new_join(&mut self) -> (clif::Block, Value) {
        let block = self.new_block();
        (block, self.builder.append_block_param(block, I64))
    }

    fn jump_with(&mut self, block: clif::Block, value: Value) {
        self.ins().jump(block, &[value.into()]);
    }

    fn switch_to(&mut self, block: clif::Block) {
        self.builder.switch_to_block(block);
    }

    /// Fills `block` with `fill`, and then comes back to the current block, which must be empty.
    fn aside(&mut self, block: clif::Block, is_cold: bool, fill: impl FnOnce(&mut Self)) {
        let (current, was_aside) = (self.builder.current_block(), self.is_aside);
        self.switch_to(block);
        if is_cold {
            self.builder.set_cold_block(block);
        }
        self.is_aside = true;
        fill(self);
        self.is_aside = was_aside;
        current.inspect(|&current| self.switch_to(current));
    }

    /// Goes to `block` if `test` holds, and otherwise on in a new block.
    fn branch_if(&mut self, test: Test, block: clif::Block) {
        let (condition, next) = (self.condition(test), self.new_block());
        // Cranelift lays the second target out first.
        self.ins().brif(condition, block, &[], next, &[]);
        self.switch_to(next);
    }

    /// The same, where `test` holds with these odds.
    fn branch_with_odds(&mut self, test: Test, block: clif::Block, odds: f32) {
        let current = self.builder.current_block();
        self.odds.extend(current.map(|current| (current, odds.min(1.0 - odds))));
        if odds <= 0.5 {
            return self.branch_if(test, block);
        }
        let (condition, next) = (self.condition(test.inverse()), self.new_block());
        self.ins().brif(condition, next, &[], block, &[]);
        self.switch_to(next);
    }

    /// Leaves the hot path if `test` holds, for a cold block that `fill` ends with a jump.
    fn slow_path_if(&mut self, test: Test, fill: impl FnOnce(&mut Self)) {
        let slow = self.new_block();
        self.branch_if(test, slow);
        self.aside(slow, true, fill);
    }

    fn op(&mut self, op: &'a Op) {
        let is_unused = op.result.is_none_or(|var| self.usage[var.index()].is_unused());
        let held = match op.opcode.class() {
            OpClass::Pure | OpClass::Load if is_unused => return,
            OpClass::Store if op.opcode.is_vector() => return self.store_vector(op),
            _ if op.opcode.is_vector() => self.vector_op(op).into(),
            OpClass::Pure | OpClass::Overflow => self.pure(op),
            OpClass::Load => self.load_op(op),
            OpClass::Allocate => self.allocate_op(op),
            OpClass::Call => self.inline_call(op).unwrap_or_else(|| {
                self.tagged_places.clear();
                self.call_op(op)
            }),
            OpClass::Store => return self.store_op(op),
            OpClass::Guard => return self.guard(op),
            OpClass::Terminator => return self.terminator(op),
        };
        if let Some(var) = op.result {
            self.definitions[var.index()] = Some(op);
            self.define(var, held);
        }
    }

    fn pure(&mut self, op: &Op) -> Held {
        match (op.opcode, op.descr) {
            (Opcode::Box, Descr::Tag(tag)) => {
                Held::Dyn { tag: Part::Const(tag.0.into()), payload: self.part(op.args[0]) }
            }
            (Opcode::Unbox, Descr::Tag(tag)) => {
                // A guest that knows the tag by other means has no guard for it.
                if let Operand::Var(var) = op.args[0]
                    && self.recall(self.known_tags.get(&var)).is_none()
                {
                    self.known_tags.insert(var, (self.here, tag));
                }
                let payload = self.part(op.args[0]);
                let is_float = op.result.is_some_and(|v| self.graph[v] == moonwake_ir::Kind::Float);
                Held::Scalar(self.settle(payload, is_float))
            }
            (Opcode::TagOf, _) => Held::Scalar(self.tag(op.args[0])),
            (Opcode::Lookup, _) => self.look_up(op),
            (Opcode::IntSelect, _) => self.select(op),
            _ => self.arithmetic(op),
        }
    }

    fn define(&mut self, var: Var, held: Held) {
        self.held[var.index()] = held;
        self.save_early(var);
    }

    fn constant(&mut self, value: i64) -> Value {
        self.ins().iconst(I64, value)
    }

    /// The address of something outside the code.
    fn absolute(&mut self, address: usize) -> Value {
        const FIRST_STAND_IN: i64 = 0x7f00_0001_0000;
        if !self.linkage.is_listing {
            return self.constant(address as i64);
        }
        let number = self.stand_ins.iter().position(|&met| met == address).unwrap_or_else(|| {
            self.stand_ins.push(address);
            self.stand_ins.len() - 1
        });
        self.constant(FIRST_STAND_IN + 16 * number as i64)
    }
}
