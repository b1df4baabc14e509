//! The values that the optimizer computes with, in place of the raw graph's variables.
//!
//! Invariant: a value's definition is true on every path. Equal constants and equal expressions
//! are one value. Whether a path has computed a value, and what it knows of it, is in its state.

use std::cell::Cell;
use std::hash::{Hash, Hasher};

use moonwake_ir::{Const, Descr, Kind, Opcode, Tag};
use rustc_hash::FxHashMap;

use crate::analysis::OpId;

/// Names a value. Older values have lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Val(pub u32);

impl Val {
    /// Fills the place of an argument or an index that an operation does not have.
    pub const NONE: Val = Val(0);
}

/// An operation whose result depends on its arguments alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Expr {
    pub opcode: Opcode,
    pub descr: Descr,
    pub args: [Val; 2],
}

/// One word, since expressions are hashed more than anything else.
impl Hash for Expr {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let descr = match self.descr {
            Descr::Field(id) => id.0,
            Descr::Function(id) => id.0,
            _ => 0,
        };
        let [a, b] = self.args.map(|arg| u64::from(arg.0));
        hasher.write_u64(a ^ b << 24 ^ (u64::from(descr) << 7 | self.opcode as u64) << 47);
    }
}

impl Expr {
    pub fn new(opcode: Opcode, a: Val, b: Val) -> Expr {
        Expr { opcode, descr: Descr::None, args: [a, b] }
    }

    pub fn with_descr(opcode: Opcode, descr: Descr, a: Val) -> Expr {
        Expr { opcode, descr, args: [a, Val::NONE] }
    }

    /// Stands for the length of an array, of whichever type.
    pub fn length_of(array: Val) -> Expr {
        Expr::new(Opcode::ArrayLen, array, Val::NONE)
    }

    pub fn unbox(tag: Tag, value: Val) -> Expr {
        Expr::with_descr(Opcode::Unbox, Descr::Tag(tag), value)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Def {
    Const(Const),
    /// A parameter of the entry block.
    Input,
    /// Another parameter, or the result of a load or a call.
    Opaque,
    Expr(Expr),
    /// A tag and a payload, which are put together anew for each operation that needs them so.
    Boxed(Tag, Val),
    /// An object that the graph allocates, or a string that it builds, and the operation that did.
    Object(OpId),
}

struct Record {
    def: Def,
    kind: Kind,
    /// Whether any path has found it to equal a simpler value. Few do, which saves lookups.
    is_replaced: bool,
    /// The state that last looked it up, and the index of its entry there.
    latest: Cell<(u32, u32)>,
}

impl Record {
    fn new(def: Def, kind: Kind) -> Record {
        Record { def, kind, is_replaced: false, latest: Cell::new((0, 0)) }
    }
}

pub struct Values {
    defs: Vec<Record>,
    /// The integers from 0 up, or [`Val::NONE`] until they are needed.
    small_ints: [Val; 32],
    constants: FxHashMap<Const, Val>,
    exprs: FxHashMap<Expr, Val>,
}

impl Values {
    pub fn with_capacity(capacity: usize) -> Values {
        let mut defs = Vec::with_capacity(capacity);
        defs.push(Record::new(Def::Opaque, Kind::Int));
        let constants = FxHashMap::with_capacity_and_hasher(capacity.min(100), Default::default());
        let exprs = FxHashMap::with_capacity_and_hasher(capacity / 2, Default::default());
        Values { defs, small_ints: [Val::NONE; 32], constants, exprs }
    }

    /// The value that will be made next. Every existing one is older.
    pub fn next(&self) -> Val {
        Val(self.defs.len() as u32)
    }

    pub fn fresh(&mut self, def: Def, kind: Kind) -> Val {
        self.defs.push(Record::new(def, kind));
        Val(self.defs.len() as u32 - 1)
    }

    #[inline]
    pub fn constant(&mut self, constant: Const) -> Val {
        let Const::Int(small @ 0..32) = constant else { return self.hashed_constant(constant) };
        if self.small_ints[small as usize] == Val::NONE {
            self.small_ints[small as usize] = self.fresh(Def::Const(constant), Kind::Int);
        }
        self.small_ints[small as usize]
    }

    fn hashed_constant(&mut self, constant: Const) -> Val {
        if let Some(&known) = self.constants.get(&constant) {
            return known;
        }
        let value = self.fresh(Def::Const(constant), constant.kind());
        self.constants.insert(constant, value);
        value
    }

    pub fn expr(&mut self, expr: Expr, kind: Kind) -> Val {
        self.intern(expr, Def::Expr(expr), kind)
    }

    pub fn boxed(&mut self, tag: Tag, payload: Val) -> Val {
        let expr = Expr::with_descr(Opcode::Box, Descr::Tag(tag), payload);
        self.intern(expr, Def::Boxed(tag, payload), Kind::Dyn)
    }

    fn intern(&mut self, expr: Expr, def: Def, kind: Kind) -> Val {
        let next = self.next();
        *self.exprs.entry(expr).or_insert_with(|| {
            self.defs.push(Record::new(def, kind));
            next
        })
    }

    pub(super) fn mark_replaced(&mut self, value: Val) {
        self.defs[value.0 as usize].is_replaced = true;
    }

    #[inline]
    pub(super) fn may_be_replaced(&self, value: Val) -> bool {
        self.defs[value.0 as usize].is_replaced
    }

    #[inline]
    pub(super) fn latest(&self, value: Val) -> &Cell<(u32, u32)> {
        &self.defs[value.0 as usize].latest
    }

    pub fn find(&self, expr: Expr) -> Option<Val> {
        self.exprs.get(&expr).copied()
    }

    pub fn def(&self, value: Val) -> Def {
        self.defs[value.0 as usize].def
    }

    pub fn kind(&self, value: Val) -> Kind {
        self.defs[value.0 as usize].kind
    }

    pub fn as_const(&self, value: Val) -> Option<Const> {
        match self.def(value) {
            Def::Const(constant) => Some(constant),
            _ => None,
        }
    }

    pub fn as_int(&self, value: Val) -> Option<i64> {
        match self.def(value) {
            Def::Const(Const::Int(value)) => Some(value),
            _ => None,
        }
    }

    pub fn as_expr(&self, value: Val) -> Option<Expr> {
        match self.def(value) {
            Def::Expr(expr) => Some(expr),
            _ => None,
        }
    }

    /// The arguments of `value`, if `opcode` computes it.
    pub fn args_of(&self, opcode: Opcode, value: Val) -> Option<[Val; 2]> {
        self.as_expr(value).filter(|expr| expr.opcode == opcode).map(|expr| expr.args)
    }

    /// The arguments of `value`, if `opcode` computes it with a constant on the right.
    pub fn with_constant(&self, opcode: Opcode, value: Val) -> Option<(Val, i64)> {
        let [left, right] = self.args_of(opcode, value)?;
        Some((left, self.as_int(right)?))
    }

    /// Splits an integer into a base and a constant that is added to it.
    pub fn offset(&self, value: Val) -> (Val, i64) {
        self.with_constant(Opcode::IntAdd, value).unwrap_or((value, 0))
    }
}
