//! The convention of a *worker*: the body that a recursive function's calls of itself run, or the
//! copy of a callee.
//!
//! Only graphs that are compiled with it call it, so it needs no uniform convention. Inputs come in
//! registers, and those that find none in the results buffer.
//!
//! A worker calls itself by a relative address. An input that it always passes on is *shared*: the
//! first caller leaves it in memory, where all depths read it. On x86-64 such a worker preserves no
//! register, since half the calls of a tree are leaves, which would save registers that they never use.
//!
//! Invariant: a call has this convention exactly if it goes to a worker, and it is only made
//! behind a `guard_stack_room`.

use std::mem::offset_of;

use cranelift_codegen::ir::types::{F64, I8, I64};
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, InstBuilder, Signature, Type, UserExternalName, Value,
};
use cranelift_codegen::isa::CallConv;
use moonwake_ir::{
    Block, BlockId, Dominance, Edge, Exit, Graph, Kind, MAX_RESULTS, Op, Opcode, Operand, Point,
    Storage, Var,
};

use super::Lowering;
use super::values::{Address, Held, Part};
use crate::{Context, Error, SLOT_SIZE};

/// How many registers pass integers, besides the context and the shared inputs, and how many floats.
const REGISTERS: [usize; 2] = [4, 8];

/// How one input gets to the worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Shared,
    Registers,
    Buffer,
}

#[derive(Clone, Debug)]
pub(crate) struct Convention {
    pub signature: Signature,
    inputs: Vec<(Kind, Way)>,
}

/// What a graph has to do with workers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Role<'a> {
    /// Its own convention, if it is one.
    pub own: Option<&'a Convention>,
    /// The others that it calls, by address.
    pub callees: &'a [(usize, &'a Convention)],
}

impl<'a> Role<'a> {
    /// The convention of the worker that `op` calls, and its address unless that is the graph's own.
    fn target(self, graph: &Graph, op: &Op) -> Option<(&'a Convention, Option<usize>)> {
        let own = self.own.filter(|_| is_call_of(op, graph.blocks[0].params[0].into()));
        let other = self.callees.iter().find(|it| is_call_of(op, Operand::int(it.0 as i64)));
        own.map(|own| (own, None)).or(other.map(|&(address, its)| (its, Some(address))))
    }

    /// Makes sure that `graph` keeps to the conventions.
    pub fn check(self, graph: &Graph) -> Result<(), Error> {
        if self.own.is_none() && self.callees.is_empty() {
            return Ok(());
        }
        let (dominance, mut tested) = (Dominance::new(graph), Vec::<Point>::new());
        for block in graph.block_order() {
            let mut here = dominance.start(block);
            for op in &graph[block].ops {
                if op.opcode == Opcode::GuardStackRoom {
                    tested.push(here.after(op));
                } else if let Some((convention, _)) = self.target(graph, op) {
                    let kinds = op.args[1..].iter().map(|&arg| graph.kind(arg));
                    let fits = kinds.eq(convention.inputs.iter().map(|input| input.0))
                        && op.args[1] == op.args[0]
                        && tested.iter().any(|&guard| dominance.dominates(guard, here));
                    fits.then_some(()).ok_or_else(misuse)?;
                }
                here = here.after(op);
            }
        }
        Ok(())
    }
}

fn is_call_of(op: &Op, address: Operand) -> bool {
    op.opcode == Opcode::CallUnit && op.args[0] == address
}

fn misuse() -> Error {
    Error::Codegen("the graph does not keep to a worker's convention".into())
}

fn registers(kind: Kind) -> &'static [Type] {
    match kind {
        Kind::Int | Kind::Ref => &[I64],
        Kind::Float => &[F64],
        Kind::Dyn => &[I64, I8],
    }
}

impl Convention {
    /// That of a verified worker, on a host whose C convention is `usual`.
    pub fn of(worker: &Graph, usual: CallConv) -> Result<Convention, Error> {
        let params = &worker.blocks[0].params;
        let own = params.first().filter(|&&own| worker[own] == Kind::Int).ok_or_else(misuse)?;
        let own = Operand::Var(*own);
        let leaks_address = |op: &Op| {
            op.args.iter().skip(if is_call_of(op, own) { 2 } else { 0 }).any(|&arg| arg == own)
                || op.edge().is_some_and(|it| it.target == BlockId(0) || it.args.contains(&own))
        };
        if params.len() > MAX_RESULTS || worker.ops().any(leaks_address) {
            return Err(misuse());
        }
        let calls: Vec<&Op> = worker.ops().filter(|op| is_call_of(op, own)).collect();
        let recurses = !calls.is_empty();
        let (mut types, mut inputs, mut left) = (vec![I64; 2], Vec::new(), REGISTERS);
        for (index, &param) in params.iter().enumerate() {
            let kind = worker[param];
            let (needed, left) = (registers(kind), &mut left[usize::from(kind == Kind::Float)]);
            let is_passed_on = |call: &&Op| call.args.get(1 + index) == Some(&param.into());
            let way = if (index == 0 || recurses) && calls.iter().all(is_passed_on) {
                Way::Shared
            } else if needed.len() <= *left {
                *left -= needed.len();
                types.extend(needed);
                Way::Registers
            } else {
                Way::Buffer
            };
            inputs.push((kind, way));
        }
        let signature = Signature {
            params: types.into_iter().map(AbiParam::new).collect(),
            returns: vec![AbiParam::new(I64)],
            call_conv: if recurses && cfg!(target_arch = "x86_64") {
                CallConv::Winch
            } else {
                usual
            },
        };
        Ok(Convention { signature, inputs })
    }

    /// A copy of the worker whose first block only passes on the inputs that are not shared. Those
    /// stay nowhere in memory, so exits must save them like any variable.
    pub fn prepare(&self, worker: &Graph) -> Graph {
        let mut copy = worker.clone();
        let Block { mut params, ops } = std::mem::take(&mut copy.blocks[0]);
        let (mut body, mut args) = (Block { params: Vec::new(), ops }, Vec::new());
        for (param, &(kind, way)) in params.iter_mut().zip(&self.inputs) {
            if way != Way::Shared {
                body.params.push(std::mem::replace(param, copy.add_var(kind)));
                args.push(Operand::Var(*param));
            }
        }
        let target = copy.add_block(body);
        let exit = Exit::Edge(Box::new(Edge { target, args }));
        copy.blocks[0] = Block { params, ops: vec![Op { exit, ..Op::new(Opcode::Jump, &[]) }] };
        let moved = |block| if block == BlockId(0) { target } else { block };
        copy.odds = worker.odds.iter().map(|(&(at, n), &odds)| ((moved(at), n), odds)).collect();
        copy
    }
}

impl Lowering<'_, '_> {
    pub(super) fn is_worker(&self) -> bool {
        self.linkage.role.own.is_some()
    }

    /// A worker reads a shared input again after each call and each join, which costs less than
    /// keeping it through its calls.
    pub(super) fn forget_loaded_inputs(&mut self) {
        if self.is_worker() {
            self.loaded_inputs.clear();
        }
    }

    fn buffer_slot(&self, index: usize) -> Address {
        (self.context, offset_of!(Context, results) as i32 + index as i32 * SLOT_SIZE)
    }

    /// Binds the inputs of a worker that are not shared. `passed` are the registers.
    pub(super) fn bind_passed(&mut self, inputs: &[Var], passed: &[Value]) {
        let Some(convention) = self.linkage.role.own else { return };
        let mut passed = passed.iter().map(|&value| Part::Value(value));
        let mut next = || passed.next().expect("the signature has a register for each part");
        for (index, (&input, &way)) in inputs.iter().zip(&convention.inputs).enumerate() {
            let (base, offset) = self.buffer_slot(index);
            self.held[input.index()] = match way {
                (_, Way::Shared) => continue,
                (Kind::Dyn, Way::Registers) => Held::Dyn { payload: next(), tag: next() },
                (_, Way::Registers) => Held::Scalar(next()),
                (Kind::Dyn, Way::Buffer) => self.load(input, Storage::Dyn, (base, offset)),
                (_, Way::Buffer) => self.load(input, Storage::Int, (base, offset + crate::PAYLOAD)),
            };
        }
    }

    /// The count of a `call_unit`, if that goes to a worker.
    pub(super) fn call_worker(&mut self, op: &Op) -> Option<Value> {
        let (convention, address) = self.linkage.role.target(self.graph, op)?;
        // Nothing reads the first input, which is the worker's address.
        let shares = convention.inputs[1..].iter().any(|input| input.1 == Way::Shared);
        let shared = match address {
            None => self.inputs,
            Some(_) if shares => self.pass(&op.args[1..]),
            Some(_) => self.context,
        };
        let mut args = vec![self.context, shared];
        for (index, (&arg, &(kind, way))) in op.args[1..].iter().zip(&convention.inputs).enumerate()
        {
            match way {
                Way::Shared => {}
                Way::Buffer => self.store_slots(&[arg], self.buffer_slot(index)),
                Way::Registers => {
                    let parts = [self.part(arg), self.tag(arg)].into_iter().zip(registers(kind));
                    args.extend(parts.map(|(part, &ty)| self.value(part, ty)));
                }
            }
        }
        // To load an input again costs no more than to restore it.
        self.loaded_inputs.clear();
        let signature = self.builder.import_signature(convention.signature.clone());
        let call = if let Some(address) = address {
            let address = self.absolute(address);
            self.ins().call_indirect(signature, address, &args)
        } else {
            let name =
                self.builder.func.declare_imported_user_function(UserExternalName::new(0, 0));
            let name = ExternalName::user(name);
            let own = ExtFuncData { name, signature, colocated: true, patchable: false };
            let own = self.builder.import_function(own);
            self.ins().call(own, &args)
        };
        Some(self.builder.inst_results(call)[0])
    }
}
