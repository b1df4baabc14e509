//! The syntax tree of a chunk, with its names and jumps resolved and its constants folded.
//!
//! Invariant: only left operands nest without limit. Expressions live in an arena, so dropping them
//! does not recurse, and whoever walks them must loop down the left side.

use std::ops::Range;

use smallvec::SmallVec;

use crate::symbols::{Symbol, Symbols};
use crate::{ArithOp, CompareOp, Number, UnaryOp};

macro_rules! ids {
    ($($id:ident in $arena:ident of $item:ty;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $id(pub u32);

        impl std::ops::Index<$id> for Tree {
            type Output = $item;

            fn index(&self, id: $id) -> &$item {
                &self.$arena[id.0 as usize]
            }
        }

        impl std::ops::IndexMut<$id> for Tree {
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$arena[id.0 as usize]
            }
        }
    )*};
}

ids! {
    ExprId in exprs of Expr;
    VarId in vars of Var;
    TableId in tables of Table;
    BodyId in bodies of Body;
    LabelId in labels of Label;
    GotoId in gotos of Option<LabelId>;
}

pub struct Chunk<'a> {
    pub tree: Tree,
    pub symbols: Symbols<'a>,
    pub main: BodyId,
}

#[derive(Default)]
pub struct Tree {
    pub exprs: Vec<Expr>,
    pub lists: Vec<ExprId>,
    /// In the order of their declarations.
    pub vars: Vec<Var>,
    pub tables: Vec<Table>,
    pub bodies: Vec<Body>,
    pub labels: Vec<Label>,
    /// The label of each `goto`. All are known once its function has been parsed.
    pub gotos: Vec<Option<LabelId>>,
    /// The bytes of each [`Run`].
    pub packed: Vec<u8>,
}

impl Tree {
    pub fn list(&self, list: List) -> &[ExprId] {
        &self.lists[list.start as usize..][..list.len as usize]
    }
}

/// A run of [`Tree::lists`].
#[derive(Clone, Copy, Default)]
pub struct List {
    pub start: u32,
    pub len: u32,
}

/// A constant. Floats are held as bits, so that `0.0` and `-0.0` differ.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Literal {
    Nil,
    Bool(bool),
    Int(i64),
    Float(u64),
    Str(Symbol),
}

impl Literal {
    pub fn is_true(self) -> bool {
        !matches!(self, Literal::Nil | Literal::Bool(false))
    }

    pub fn number(self) -> Option<Number> {
        match self {
            Literal::Int(int) => Some(Number::Int(int)),
            Literal::Float(bits) => Some(Number::Float(f64::from_bits(bits))),
            _ => None,
        }
    }
}

impl From<Number> for Literal {
    fn from(number: Number) -> Self {
        match number {
            Number::Int(int) => Literal::Int(int),
            Number::Float(float) => Literal::Float(float.to_bits()),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Expr {
    pub kind: ExprKind,
    /// The line of its own instruction.
    pub line: u32,
    /// The offset of the token to blame if it finds no register.
    pub blame: u32,
}

#[derive(Clone, Copy)]
pub enum ExprKind {
    Const(Literal),
    Vararg,
    Local(VarId),
    Upvalue(u8),
    /// Also a global, as a field of `_ENV`.
    Index {
        table: ExprId,
        key: ExprId,
    },
    /// `object:name`, which only occurs as a callee.
    Method {
        object: ExprId,
        name: Symbol,
    },
    Call {
        callee: ExprId,
        args: List,
    },
    Paren(ExprId),
    Function(BodyId),
    Table(TableId),
    Unary(UnaryOp, ExprId),
    Arith(ArithOp, ExprId, ExprId),
    Compare(Comparison, ExprId, ExprId),
    Concat(ExprId, ExprId),
    /// `or` if it stops at a true operand, and `and` if at a false one.
    Logical {
        stop_at: bool,
        lhs: ExprId,
        rhs: ExprId,
    },
}

impl ExprKind {
    pub fn is_multivalued(self) -> bool {
        matches!(self, ExprKind::Vararg | ExprKind::Call { .. })
    }
}

#[derive(Clone, Copy)]
pub struct Comparison {
    pub op: CompareOp,
    pub swapped: bool,
    pub negated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attribute {
    None,
    Const,
    Close,
    /// A `<const>` with this value, which needs no register.
    Folded(Literal),
}

pub struct Var {
    pub name: Symbol,
    pub attribute: Attribute,
    pub captured: bool,
    pub assigned: bool,
    /// The constructor that probably made its first value.
    pub table: Option<TableId>,
}

/// How many positional items of a constructor wait in registers, to be stored together.
pub const LIST_BATCH: u8 = 50;

#[derive(Default)]
pub struct Table {
    pub fields: Vec<Field>,
    /// Its distinct constant string keys, unless there are too many to lay out.
    pub keys: SmallVec<[Symbol; 4]>,
    /// The others that its function is seen to give the table.
    pub later_keys: SmallVec<[Symbol; 4]>,
    pub second_argument: bool,
    pub last_line: u32,
}

#[derive(Clone, Copy)]
pub enum Field {
    Plain { key: Option<ExprId>, value: ExprId, line: u32 },
    Packed(Run),
}

/// Constant fields in a row, whose bytes are in [`Tree::packed`].
#[derive(Clone, Copy)]
pub struct Run {
    pub start: u32,
    pub len: u32,
    pub fields: u16,
    /// How many of the fields are positional.
    pub items: u16,
    pub line: u32,
}

/// A function.
#[derive(Default)]
pub struct Body {
    pub params: Range<u32>,
    pub is_vararg: bool,
    /// Each captured variable, with its index among the parent's upvalues unless it is its local.
    pub upvalues: SmallVec<[(VarId, Option<u8>); 2]>,
    pub stats: Vec<Stat>,
    /// Its statements have been checked and dropped.
    pub is_stub: bool,
    /// Where it is in the source, from its parameters on, and the line that this starts on.
    pub text: Range<u32>,
    pub text_line: u32,
    pub is_method: bool,
    /// The folded variables of enclosing functions that its text names.
    pub folded: Vec<VarId>,
    pub first_line: u32,
    pub last_line: u32,
}

pub struct Label {
    /// This variable and all later ones are out of scope at the label.
    pub first_outside: VarId,
    pub starts_loop: bool,
}

#[derive(Default)]
pub struct Block {
    pub stats: Vec<Stat>,
    /// The line of its last token.
    pub last_line: u32,
}

pub struct Stat {
    pub kind: StatKind,
    /// The line of its last token, or for `function` statements that of the first.
    pub line: u32,
}

pub enum StatKind {
    Local { vars: Range<u32>, values: List },
    LocalFunction { var: VarId, function: ExprId, recursive: bool },
    Assign { targets: List, values: List },
    Call(ExprId),
    Do(Block),
    If { arms: Vec<(ExprId, Block)>, otherwise: Option<Block> },
    While { condition: ExprId, body: Block },
    Repeat { body: Block, condition: ExprId },
    NumericFor(Box<For>),
    GenericFor(Box<For>),
    Return(List),
    Break,
    Goto(GotoId),
    Label(LabelId),
}

pub struct For {
    /// The hidden variables, then the user's.
    pub vars: Range<u32>,
    pub values: List,
    pub body: Block,
    pub do_line: u32,
    /// The line of the instruction that steps it.
    pub step_line: u32,
}
