//! Lowers blocks, edges, guards and terminators.
//!
//! Invariant: a block with one way in has no parameters in Cranelift. Its variables are bound to
//! that edge's arguments instead, and so stay constant or symbolic if those are.

use std::mem::offset_of;

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{F64, I8};
use cranelift_codegen::ir::{self as clif, BlockArg, InstBuilder};
use moonwake_ir::{BlockId, Const, Descr, Edge, Exit, Graph, Kind, Op, Opcode, Operand, Var};
use smallvec::SmallVec;

use super::Lowering;
use super::values::{Held, Part, Test};
use crate::{Context, PAYLOAD, SLOT_SIZE};

/// The ways into a block.
#[derive(Clone, Copy, Default)]
pub(super) struct Entrance<'a> {
    count: usize,
    /// One of the edges.
    edge: Option<&'a Edge>,
    block: Option<clif::Block>,
}

impl<'a> Entrance<'a> {
    pub fn of_blocks(graph: &'a Graph) -> Vec<Self> {
        let mut entrances = vec![Entrance::default(); graph.blocks.len()];
        entrances[0].count = 1;
        for edge in graph.ops().filter_map(Op::edge) {
            entrances[edge.target.index()].count += 1;
            entrances[edge.target.index()].edge = Some(edge);
        }
        entrances
    }
}

const UNLIKELY: f32 = 0.05;

type Tests = SmallVec<[Test; 2]>;

impl Lowering<'_, '_> {
    /// Binds the inputs, and goes to the first block.
    pub(super) fn enter(&mut self, passed: &[clif::Value]) {
        let params = &self.graph.blocks[0].params;
        self.bind_slots(params);
        self.bind_passed(params, passed);
        if !self.is_worker() {
            self.begin_area();
        }
        self.jump(&Edge { target: BlockId(0), args: params.iter().map(|&p| p.into()).collect() });
    }

    fn bind_slots(&mut self, params: &[Var]) {
        for (&param, offset) in params.iter().zip((0..).step_by(SLOT_SIZE as usize)) {
            let payload = Part::Input(offset + PAYLOAD, self.register_type(param));
            self.held[param.index()] = match self.graph[param] {
                Kind::Dyn => Held::Dyn { tag: Part::Input(offset, I8), payload },
                Kind::Int | Kind::Float | Kind::Ref => Held::Scalar(payload),
            };
        }
    }

    fn block(&mut self, id: BlockId) -> clif::Block {
        *self.entrances[id.index()].block.get_or_insert_with(|| self.builder.create_block())
    }

    fn is_join(&self, id: BlockId) -> bool {
        self.entrances[id.index()].count > 1
    }

    pub(super) fn start_block(&mut self, id: BlockId) {
        let block = self.block(id);
        self.switch_to(block);
        if self.is_join(id) {
            self.forget_loaded_inputs();
        }
        for (index, &param) in self.graph[id].params.iter().enumerate() {
            self.held[param.index()] = match self.entrances[id.index()].edge {
                None => continue,
                Some(edge) if !self.is_join(id) => self.held(edge.args[index]),
                Some(_) => {
                    let wanted = self.register_type(param);
                    let mut add = |wanted| self.builder.append_block_param(block, wanted);
                    let payload = add(wanted).into();
                    match self.graph[param] {
                        Kind::Dyn => Held::Dyn { tag: add(I8).into(), payload },
                        Kind::Int | Kind::Float | Kind::Ref => Held::Scalar(payload),
                    }
                }
            };
        }
        // A block takes no more parameters once it has an instruction.
        if self.entrances[id.index()].edge.is_some() {
            self.graph[id].params.iter().for_each(|&param| self.save_early(param));
        }
    }

    fn jump(&mut self, edge: &Edge) {
        let mut args = SmallVec::<[BlockArg; 16]>::new();
        let params =
            if self.is_join(edge.target) { &self.graph[edge.target].params[..] } else { &[] };
        for (&param, &arg) in params.iter().zip(&edge.args) {
            self.save_passed(param, arg);
            args.push(match self.register_type(param) {
                F64 => self.float(arg).into(),
                wanted if wanted.is_vector() => self.vector(arg).into(),
                _ => self.int(arg).into(),
            });
            if self.graph[param] == Kind::Dyn {
                args.push(self.value(self.tag(arg), I8).into());
            }
        }
        let block = self.block(edge.target);
        self.ins().jump(block, &args);
    }

    /// Takes a guard's way out if `test` holds. `target` is the block for that, once there is one.
    fn fail_if(&mut self, test: Test, exit: &Exit, target: &mut Option<clif::Block>) {
        let block = target.unwrap_or_else(|| self.new_block());
        if self.graph.odds.is_empty() || !matches!(exit, Exit::Edge(_)) {
            self.branch_if(test, block);
        } else {
            // A branch that no recording has seen is the optimizer's, and leads to its fallback.
            let odds = self.graph.odds.get(&self.branch).copied().unwrap_or(UNLIKELY);
            self.branch_with_odds(test, block, odds);
        }
        match (target.replace(block), exit) {
            (None, Exit::Resume(snapshot)) => self.fill_exit(block, *snapshot),
            (None, Exit::Edge(edge)) => self.aside(block, false, |this| this.jump(edge)),
            _ => {}
        }
    }

    pub(super) fn guard(&mut self, op: &Op) {
        let mut target = match &op.exit {
            Exit::Resume(snapshot) => self.known_exit(*snapshot),
            Exit::Edge(edge) => (!self.is_join(edge.target)).then(|| self.block(edge.target)),
            Exit::None => return,
        };
        if op.opcode == Opcode::GuardNonnullClass {
            let is_null = self.truth(op.args[0]).inverse();
            self.fail_if(is_null, &op.exit, &mut target);
        }
        // What a second test loads is not available at the target of the first.
        for (index, test) in self.requirements(op).into_iter().enumerate() {
            self.is_aside = index > 0;
            self.fail_if(test.inverse(), &op.exit, &mut target);
        }
        self.is_aside = false;
        if op.opcode == Opcode::GuardStackRoom && self.recall(self.has_room.as_ref()).is_none() {
            self.has_room = Some((self.here.after(op), ()));
        }
        let tag = match (op.descr, &op.args[..]) {
            (Descr::Tag(tag), _) | (_, &[_, Operand::Const(Const::Dyn(tag, _))]) => tag,
            _ => return,
        };
        if let Operand::Var(var) = op.args[0] {
            self.known_tags.insert(var, (self.here.after(op), tag));
        }
    }

    /// What must hold for a guard to pass, in order.
    fn requirements(&mut self, op: &Op) -> Tests {
        let equal = |a, b| Test::Int(IntCC::Equal, a, b);
        let flag_is_clear = |this: &mut Self, offset: usize| {
            equal(this.read(I8, (this.context, offset as i32)).into(), Part::Const(0))
        };
        let test = match (op.opcode, op.descr) {
            (Opcode::GuardTrue | Opcode::GuardNonnull, _) => self.truth(op.args[0]),
            (Opcode::GuardFalse | Opcode::GuardIsnull, _) => self.truth(op.args[0]).inverse(),
            (Opcode::GuardValue, _) => return self.same_value(op.args[0], op.args[1]),
            (Opcode::GuardOverflow, _) => Test::nonzero(self.overflow),
            (Opcode::GuardNoOverflow, _) => Test::nonzero(self.overflow).inverse(),
            (Opcode::GuardNoException, _) => flag_is_clear(self, offset_of!(Context, exception)),
            (Opcode::GuardNoInterrupt, _) => flag_is_clear(self, offset_of!(Context, interrupt)),
            (Opcode::GuardFutureCondition, _) => equal(Part::Const(0), Part::Const(0)),
            (Opcode::GuardStackRoom, _) => {
                let arguments = self.pass(&[]);
                self.lacks_room(arguments).inverse()
            }
            (_, Descr::Tag(tag)) => equal(self.tag(op.args[0]), Part::Const(tag.0.into())),
            (_, Descr::Type(id)) => {
                let object = self.int(op.args[0]);
                let class = self.class_of(object);
                equal(class.into(), Part::Const(self.graph.descrs[id].class.into()))
            }
            (opcode, _) => unreachable!("the tests lower every opcode, and {opcode:?} is no guard"),
        };
        Tests::from_slice(&[test])
    }

    fn same_value(&mut self, a: Operand, b: Operand) -> Tests {
        let tags = [a, b].map(|operand| self.tag(operand));
        let mut tests = Tests::new();
        if !matches!(tags, [Part::Const(a), Part::Const(b)] if a == b) {
            tests.push(Test::Int(IntCC::Equal, tags[0], tags[1]));
        }
        let has_no_payload = |tag: &Part| match *tag {
            Part::Const(tag) => self.graph.descrs.tags[tag as usize].payload.is_none(),
            _ => false,
        };
        if self.graph.kind(a) != Kind::Dyn || tests.is_empty() || !tags.iter().any(has_no_payload) {
            tests.push(Test::Int(IntCC::Equal, self.part(a), self.part(b)));
        }
        tests
    }

    pub(super) fn terminator(&mut self, op: &Op) {
        let result = match &op.exit {
            Exit::Edge(edge) => return self.jump(edge),
            Exit::Resume(snapshot) => {
                let exit = self.known_exit(*snapshot).unwrap_or_else(|| self.new_block());
                self.ins().jump(exit, &[]);
                if self.known_exit(*snapshot).is_none() {
                    self.switch_to(exit);
                    self.builder.set_cold_block(exit);
                    self.leave(*snapshot);
                }
                return;
            }
            Exit::None if op.opcode == Opcode::FinishCall => self.int(op.args[0]),
            Exit::None => {
                let nothing = [Const::zero(Kind::Dyn).into()];
                let values = if op.args.is_empty() { &nothing } else { &op.args[..] };
                self.store_slots(values, (self.context, offset_of!(Context, results) as i32));
                self.constant(op.args.len() as i64)
            }
        };
        self.ins().return_(&[result]);
    }
}
