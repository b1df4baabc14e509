//! The form of bytecode that the fast loop runs: one specialized entry per instruction, with its
//! constant and its inline cache inside.
//!
//! Invariant: a cached shape is only ever compared. A major collection, the only kind that frees
//! shapes, clears the dead ones before their addresses are used again.

use std::cell::{Cell, UnsafeCell};

use moonwake_heap::{
    Gc, List, Location, Lowered, Lowering, Marker, Naming, Proto, Role, Shape, Tag, Value,
};
use moonwake_syntax::{ArithOp, CompareOp, Count, Instr, Pc, Reg, Src, UnaryOp};

/// In names, `K` stands for a constant operand and `I` for an integer one. Registers are `a`, `b`
/// and `c`, in the order destination or table first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
#[rustfmt::skip]
pub enum Op {
    /// Left to `step`.
    Slow,
    /// A loop header or a function's entry. `b` is 1 for a loop that does not use `...`.
    Poll,
    /// The same, with compiled code. `cache` is the negated address of its cell.
    Enter,
    /// Stands in for another operation, where compiled code may take over after a call.
    Diverted,
    Move, MoveK, LoadNil,
    NewCell, GetCell, SetCell, SetCellK, GetUpvalue, SetUpvalue, SetUpvalueK,
    GetGlobal, SetGlobal, GetField, SetField, SetFieldK, Method,
    GetIndex, GetIndexI, SetIndex, SetIndexK, SetIndexI,
    NewTable, SetList, Closure, Concat,
    Add, Sub, Mul, Mod, Pow, Div, FloorDiv, And, Or, Xor, Shl, Shr,
    AddK, SubK, MulK, ModK, PowK, DivK, FloorDivK, AndK, OrK, XorK, ShlK, ShrK,
    KAdd, KSub, KMul, KDiv,
    Neg, Not, Len,
    Jump, JumpBack, Eq, EqK, EqSame, Lt, LtK, KLt, Le, LeK, KLe, Test,
    ForPrep, ForLoop, IterCall, IterNext, SkipFalse,
    Call, TailCall, Return0, Return1, Return, Vararg,
    /// `...` as all but the first argument of a call, which may be one of `select`.
    VarargAfterOne,
}

/// Stands for [`Count::Open`] in a count.
pub const OPEN: u16 = u16::MAX;

/// No constant has this tag.
const VARIED: Tag = Tag::Absent;
/// Is added to a cached shape that has no location, so that no table seems to have it.
const UNLOCATED: i64 = 1;

#[repr(C)]
pub struct Code {
    pub op: Cell<Op>,
    /// The tag of the constant. An access that needs none keeps [`VARIED`] here.
    tag: Cell<Tag>,
    /// A register's offset in bytes, unless the operation says otherwise.
    pub a: u16,
    pub b: u16,
    /// In a field access, the cached location. In a branch, 1 if it jumps on true.
    pub c: Cell<u16>,
    /// The constant's payload, or the address of a shape or a prototype.
    pub data: u64,
    /// In a field access, the cached shape. In a jump, the distance in bytes. In a poll, how many
    /// more times it may be passed without a look at it. In a store, 1 if its key is probed.
    pub cache: Cell<i64>,
}

/// The instructions of a prototype.
#[inline(always)]
pub fn code_of(proto: &Proto) -> &[Code] {
    // SAFETY: every prototype is made with `lower`.
    unsafe { std::slice::from_raw_parts(proto.code.as_ptr().cast(), proto.code.len()) }
}

impl Code {
    #[inline(always)]
    pub fn constant(&self) -> Value {
        // SAFETY: the parts come from a constant, which the prototype keeps alive.
        unsafe { Value::from_parts(self.tag.get(), self.data) }
    }

    /// The cached location, if `shape` is the cached shape.
    #[inline(always)]
    pub fn cached(&self, shape: Gc<Shape>) -> Option<Location> {
        // SAFETY: `remember` stored both.
        (self.cache.get() == shape.address() as i64)
            .then(|| unsafe { Location::unpack(self.c.get()) })
    }

    #[inline(always)]
    pub fn remember(&self, shape: Gc<Shape>, location: Location) {
        if let Some(packed) = location.pack() {
            self.cache.set(shape.address() as i64);
            self.c.set(packed);
        }
    }

    /// A field access has missed its cache with a table of this shape.
    #[inline(always)]
    pub fn note_shape(&self, shape: Gc<Shape>) {
        let (earlier, shape) = (self.cache.get() & !UNLOCATED, shape.address() as i64);
        if earlier != shape {
            self.cache.set(shape | UNLOCATED);
            if earlier != 0 {
                self.note_variety();
            }
        }
    }

    /// A field access has seen a second shape, or a read by index a key that is no item.
    #[inline(always)]
    pub fn note_variety(&self) {
        self.tag.set(VARIED);
    }

    pub fn is_varied(&self) -> bool {
        self.tag.get() == VARIED
    }

    /// For a store under a computed key.
    #[inline(always)]
    pub fn naming(&self) -> Naming {
        if self.cache.get() == 0 { Naming::Computed } else { Naming::Probed }
    }

    #[inline(always)]
    pub fn is_loop_without_varargs(&self) -> bool {
        matches!(self.op.get(), Op::Poll | Op::Enter) && self.b == 1
    }

    fn caches_shape(&self) -> bool {
        use Op::{GetField, GetGlobal, Method, SetField, SetFieldK, SetGlobal};
        matches!(self.op.get(), GetGlobal | SetGlobal | GetField | SetField | SetFieldK | Method)
    }

    /// Gives the operation to put back later.
    pub fn divert(&self) -> Op {
        if self.caches_shape() {
            self.cache.set(0);
        }
        self.op.replace(Op::Diverted)
    }

    pub fn forget_dead_shape(&self) {
        let address = (self.cache.get() & !UNLOCATED) as usize;
        // SAFETY: the cache holds a shape that was live until this collection.
        let shape = || unsafe { Gc::<Shape>::from_address(address) };
        if self.caches_shape() && self.cache.get() != 0 && !Marker::is_marked(shape()) {
            self.cache.set(0);
        }
    }

    fn new(op: Op, a: u16, b: u16, c: u16) -> Code {
        Code {
            op: op.into(),
            tag: Tag::Nil.into(),
            a,
            b,
            c: c.into(),
            data: 0,
            cache: Cell::new(0),
        }
    }

    fn with(self, constant: Value) -> Code {
        Code { tag: constant.tag().into(), data: constant.bits(), ..self }
    }

    fn jumping(self, from: Pc, to: Pc) -> Code {
        self.cache.set((i64::from(to) - i64::from(from) - 1) * size_of::<Code>() as i64);
        self
    }
}

pub fn assign_role(proto: &Proto, role: Role) {
    proto.role.set(role);
    code_of(proto)[0].op.set(Op::Slow);
}

fn offset(reg: Reg) -> u16 {
    u16::from(reg) * size_of::<Value>() as u16
}

fn number(count: Count) -> u16 {
    match count {
        Count::Fixed(count) => count.into(),
        Count::Open => OPEN,
    }
}

/// The operations for two registers, a constant on the right, and one on the left.
fn arith_ops(op: ArithOp) -> [Op; 3] {
    match op {
        ArithOp::Add => [Op::Add, Op::AddK, Op::KAdd],
        ArithOp::Sub => [Op::Sub, Op::SubK, Op::KSub],
        ArithOp::Mul => [Op::Mul, Op::MulK, Op::KMul],
        ArithOp::Div => [Op::Div, Op::DivK, Op::KDiv],
        ArithOp::Mod => [Op::Mod, Op::ModK, Op::Slow],
        ArithOp::Pow => [Op::Pow, Op::PowK, Op::Slow],
        ArithOp::FloorDiv => [Op::FloorDiv, Op::FloorDivK, Op::Slow],
        ArithOp::And => [Op::And, Op::AndK, Op::AndK],
        ArithOp::Or => [Op::Or, Op::OrK, Op::OrK],
        ArithOp::Xor => [Op::Xor, Op::XorK, Op::XorK],
        ArithOp::Shl => [Op::Shl, Op::ShlK, Op::Slow],
        ArithOp::Shr => [Op::Shr, Op::ShrK, Op::Slow],
    }
}

/// Chooses the operation for each instruction of a function.
struct Selector<'a>(&'a Lowering<'a>);

impl Selector<'_> {
    fn constant(&self, index: u32) -> Value {
        self.0.constants[index as usize]
    }

    fn name(&self, index: u32) -> Option<Value> {
        Some(self.constant(index)).filter(|key| key.as_str().is_some_and(Gc::is_short))
    }

    fn int(&self, index: u32) -> Option<Value> {
        Some(self.constant(index)).filter(|key| key.tag() == Tag::Int)
    }

    /// The operands of a binary instruction, whose operation is one of `ops` as in `arith_ops`.
    fn binary(&self, ops: [Op; 3], lhs: Src, rhs: Src) -> Option<(Op, u16, u16, Value)> {
        Some(match (lhs, rhs) {
            (Src::Reg(a), Src::Reg(b)) => (ops[0], offset(a), offset(b), Value::NIL),
            (Src::Reg(a), Src::Const(b)) => (ops[1], offset(a), 0, self.constant(b)),
            (Src::Const(a), Src::Reg(b)) => (ops[2], offset(b), 0, self.constant(a)),
            (Src::Const(_), Src::Const(_)) => return None,
        })
    }

    fn set(&self, table: u16, key: Src, src: Src) -> Option<Code> {
        Some(match (key, src) {
            (Src::Reg(key), Src::Reg(src)) => {
                Code::new(Op::SetIndex, table, offset(key), offset(src))
            }
            (Src::Reg(key), Src::Const(src)) => {
                Code::new(Op::SetIndexK, table, offset(key), 0).with(self.constant(src))
            }
            (Src::Const(key), Src::Reg(src)) => match self.name(key) {
                Some(name) => Code::new(Op::SetField, table, offset(src), 0).with(name),
                None => Code::new(Op::SetIndexI, table, offset(src), 0).with(self.int(key)?),
            },
            (Src::Const(key), Src::Const(src)) => {
                Code::new(Op::SetFieldK, table, src.try_into().ok()?, 0).with(self.name(key)?)
            }
        })
    }

    fn lower(&self, pc: Pc, instr: Instr) -> Option<Code> {
        let registers = |op, a, b| Code::new(op, offset(a), offset(b), 0);
        let counted = |op, a, b: u16| Code::new(op, offset(a), b, 0);
        Some(match instr {
            Instr::Enter => registers(Op::Poll, 0, 0),
            Instr::Loop { end, .. } => {
                let mut body = self.0.function.code[pc as usize..end as usize].iter();
                let uses_varargs = self.0.function.is_vararg
                    && body.any(|instr| matches!(instr, Instr::Vararg { .. }));
                counted(Op::Poll, 0, (!uses_varargs).into())
            }
            Instr::Move { dst, src: Src::Reg(src) } => registers(Op::Move, dst, src),
            Instr::Move { dst, src: Src::Const(src) } => {
                registers(Op::MoveK, dst, 0).with(self.constant(src))
            }
            Instr::LoadNil { first, count } => counted(Op::LoadNil, first, count.into()),
            Instr::NewCell { reg } => registers(Op::NewCell, reg, 0),
            Instr::GetCell { dst, cell, .. } => registers(Op::GetCell, dst, cell),
            Instr::SetCell { cell, src: Src::Reg(src), .. } => registers(Op::SetCell, cell, src),
            Instr::GetUpvalue { dst, upvalue } => counted(Op::GetUpvalue, dst, upvalue.into()),
            Instr::SetUpvalue { upvalue, src: Src::Reg(src) } => {
                counted(Op::SetUpvalue, src, upvalue.into())
            }
            Instr::GetGlobal { dst, upvalue, key } => {
                counted(Op::GetGlobal, dst, upvalue.into()).with(self.name(key)?)
            }
            Instr::SetGlobal { upvalue, key, src: Src::Reg(src) } => {
                counted(Op::SetGlobal, src, upvalue.into()).with(self.name(key)?)
            }
            Instr::SetGlobal { .. } => return None,
            Instr::SetCell { cell, src: Src::Const(src), .. } => {
                registers(Op::SetCellK, cell, 0).with(self.constant(src))
            }
            Instr::SetUpvalue { upvalue, src: Src::Const(src) } => {
                counted(Op::SetUpvalueK, 0, upvalue.into()).with(self.constant(src))
            }
            Instr::Get { dst, table, key: Src::Reg(key) } => {
                Code::new(Op::GetIndex, offset(dst), offset(table), offset(key))
            }
            Instr::Get { dst, table, key: Src::Const(key) } => match self.name(key) {
                Some(name) => registers(Op::GetField, dst, table).with(name),
                None => registers(Op::GetIndexI, dst, table).with(self.int(key)?),
            },
            Instr::Set { table, key, src } => {
                let cache = i64::from(self.0.function.stores_after_lookup(pc)).into();
                Code { cache, ..self.set(offset(table), key, src)? }
            }
            Instr::Method { dst, object, key } => {
                registers(Op::Method, dst, object).with(self.name(key)?)
            }
            Instr::NewTable { dst, template } => {
                let data = self.0.sites[template as usize].shape().address() as u64;
                Code { data, ..registers(Op::NewTable, dst, 0) }
            }
            Instr::SetPacked { .. } => Code::new(Op::Slow, 0, 0, 0),
            Instr::SetList { table, count, stored } => {
                Code { data: stored.into(), ..counted(Op::SetList, table, number(count)) }
            }
            Instr::Closure { dst, child } => {
                let data = self.0.children[child as usize].address() as u64;
                Code { data, ..registers(Op::Closure, dst, 0) }
            }
            Instr::Concat { first, count } => counted(Op::Concat, first, count.into()),
            Instr::Arith { op, dst, lhs, rhs } => {
                let (op, b, c, constant) = self.binary(arith_ops(op), lhs, rhs)?;
                Code::new(op, offset(dst), b, c).with(constant)
            }
            Instr::Unary { op: UnaryOp::Neg, dst, src } => registers(Op::Neg, dst, src),
            Instr::Unary { op: UnaryOp::Not, dst, src } => registers(Op::Not, dst, src),
            Instr::Unary { op: UnaryOp::Len, dst, src } => registers(Op::Len, dst, src),
            Instr::Unary { op: UnaryOp::BitNot, dst, src } => {
                registers(Op::XorK, dst, src).with((-1).into())
            }
            Instr::Jump { target } => {
                registers(if target <= pc { Op::JumpBack } else { Op::Jump }, 0, 0)
                    .jumping(pc, target)
            }
            Instr::Compare { op, lhs, rhs, jump_if, target } => {
                let ops = match op {
                    CompareOp::Eq => [Op::Eq, Op::EqK, Op::EqK],
                    CompareOp::Lt => [Op::Lt, Op::LtK, Op::KLt],
                    CompareOp::Le => [Op::Le, Op::LeK, Op::KLe],
                };
                let (op, a, b, constant) = self.binary(ops, lhs, rhs)?;
                let has_twins = constant.as_number().is_some()
                    || constant.as_str().is_some_and(|s| !s.is_short());
                let op = if op == Op::EqK && !has_twins { Op::EqSame } else { op };
                Code::new(op, a, b, jump_if.into()).with(constant).jumping(pc, target)
            }
            Instr::Test { src, jump_if, target } => {
                Code::new(Op::Test, offset(src), 0, jump_if.into()).jumping(pc, target)
            }
            Instr::ForPrep { base, exit, .. } => registers(Op::ForPrep, base, 0).jumping(pc, exit),
            Instr::ForLoop { base, header, .. } => {
                registers(Op::ForLoop, base, 0).jumping(pc, header)
            }
            Instr::IterCall { base, results } => counted(Op::IterCall, base, results.into()),
            Instr::IterNext { base, exit } => registers(Op::IterNext, base, 0).jumping(pc, exit),
            Instr::Call { func, args, results } => {
                Code::new(Op::Call, offset(func), number(args), number(results))
            }
            Instr::TailCall { func, args } => counted(Op::TailCall, func, number(args)),
            Instr::Return { count: Count::Fixed(0), .. } => registers(Op::Return0, 0, 0),
            Instr::Return { first, count: Count::Fixed(1) } => registers(Op::Return1, first, 0),
            Instr::Return { first, count } => counted(Op::Return, first, number(count)),
            Instr::Vararg { dst, count } => {
                let follows_one = matches!(
                    self.0.function.code.get(pc as usize + 1),
                    Some(&Instr::Call { func, args: Count::Open, .. }) if dst.checked_sub(2) == Some(func)
                );
                let is_fused = follows_one && count == Count::Open;
                counted(if is_fused { Op::VarargAfterOne } else { Op::Vararg }, dst, number(count))
            }
            Instr::CheckClosable { reg } | Instr::Close { reg, .. } => {
                registers(Op::SkipFalse, reg, 0)
            }
        })
    }
}

/// Appends the entry of each instruction.
pub(super) fn lower(lowering: &Lowering, entries: &mut List<Lowered>) {
    for (pc, &instr) in (0..).zip(&lowering.function.code) {
        let code = Selector(lowering).lower(pc, instr).unwrap_or(Code::new(Op::Slow, 0, 0, 0));
        // SAFETY: a `Code` has no padding.
        let words = unsafe { std::mem::transmute::<Code, [u64; 3]>(code) };
        entries.push(Lowered(UnsafeCell::new(words)));
    }
}
