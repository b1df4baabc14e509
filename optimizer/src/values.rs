//! The values that the optimizer computes with, in place of the raw graph's variables.
//!
//! Invariant: a value's definition is true on every path. Equal constants and equal expressions
//! are one value. Whether a path has computed a value, and what it knows of it, is in its state.

use moonwake_ir::{Const, Descr, Kind, Opcode, Tag};
use rustc_hash::FxHashMap;

use crate::flow::Site;

/// Names a value. Older values have lower numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Val(pub u32);

impl Val {
    /// Fills the place of an argument or an index that an operation does not have.
    pub const NONE: Val = Val(0);
}

/// An operation whose result depends on its arguments alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Expr {
    pub opcode: Opcode,
    pub descr: Descr,
    pub args: [Val; 2],
}

impl Expr {
    pub fn new(opcode: Opcode, a: Val, b: Val) -> Expr {
        Expr { opcode, descr: Descr::None, args: [a, b] }
    }

    pub fn about(opcode: Opcode, descr: Descr, a: Val) -> Expr {
        Expr { opcode, descr, args: [a, Val::NONE] }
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
    Object(Site),
}

pub struct Values {
    defs: Vec<(Def, Kind)>,
    /// By value: whether any path has found it to equal a simpler one. Few do, which saves lookups.
    replaced: Vec<bool>,
    constants: FxHashMap<Const, Val>,
    exprs: FxHashMap<Expr, Val>,
}

impl Values {
    pub fn with_capacity(capacity: usize) -> Values {
        let mut defs = Vec::with_capacity(capacity);
        defs.push((Def::Opaque, Kind::Int));
        let exprs = FxHashMap::with_capacity_and_hasher(capacity / 2, Default::default());
        Values { defs, replaced: Vec::new(), constants: FxHashMap::default(), exprs }
    }

    /// The value that will be made next. Every existing one is older.
    pub fn next(&self) -> Val {
        Val(self.defs.len() as u32)
    }

    pub fn fresh(&mut self, def: Def, kind: Kind) -> Val {
        self.defs.push((def, kind));
        Val(self.defs.len() as u32 - 1)
    }

    pub fn constant(&mut self, constant: Const) -> Val {
        let next = self.next();
        *self.constants.entry(constant).or_insert_with(|| {
            self.defs.push((Def::Const(constant), constant.kind()));
            next
        })
    }

    pub fn int(&mut self, value: i64) -> Val {
        self.constant(Const::Int(value))
    }

    pub fn expr(&mut self, expr: Expr, kind: Kind) -> Val {
        self.intern(expr, Def::Expr(expr), kind)
    }

    pub fn boxed(&mut self, tag: Tag, payload: Val) -> Val {
        let expr = Expr::about(Opcode::Box, Descr::Tag(tag), payload);
        self.intern(expr, Def::Boxed(tag, payload), Kind::Dyn)
    }

    fn intern(&mut self, expr: Expr, def: Def, kind: Kind) -> Val {
        let next = self.next();
        *self.exprs.entry(expr).or_insert_with(|| {
            self.defs.push((def, kind));
            next
        })
    }

    pub fn mark_replaced(&mut self, value: Val) {
        if self.replaced.len() <= value.0 as usize {
            self.replaced.resize(2 * self.defs.len(), false);
        }
        self.replaced[value.0 as usize] = true;
    }

    #[inline]
    pub fn may_be_replaced(&self, value: Val) -> bool {
        self.replaced.get(value.0 as usize) == Some(&true)
    }

    pub fn find(&self, expr: Expr) -> Option<Val> {
        self.exprs.get(&expr).copied()
    }

    pub fn def(&self, value: Val) -> Def {
        self.defs[value.0 as usize].0
    }

    pub fn kind(&self, value: Val) -> Kind {
        self.defs[value.0 as usize].1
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
