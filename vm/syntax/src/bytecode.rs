//! The bytecode: instructions over a frame of registers, and the functions that hold them.
//!
//! The VM runs it without checks, relying on these invariants:
//! 1. Every register, constant, upvalue, template, child and jump target is in range, and control
//!    never runs off the end.
//! 2. The first instruction is [`Instr::Enter`], and every backward jump goes to an [`Instr::Loop`].
//! 3. A register is written before it is read. A captured local's register holds a cell from its
//!    [`Instr::NewCell`] on, and only the cell instructions and [`Instr::Closure`] read it.
//! 4. An instruction that produces [`Count::Open`] values is followed by the one that consumes them,
//!    with nothing but [`Instr::Close`] between.
//! 5. A call's function is in the highest live register, bar its arguments: the callee's frame
//!    overwrites everything above.

use crate::{Name, RegSet, Text};

/// A register of the current frame.
pub type Reg = u8;
/// An index into [`Function::code`].
pub type Pc = u32;

/// An operand that is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Src {
    /// The value in a register.
    Reg(Reg),
    /// An entry of [`Function::constants`].
    Const(u32),
}

/// How many values lie in consecutive registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Count {
    /// Exactly this many.
    Fixed(u8),
    /// As many as the producing call or `...` gives. They end at the frame's *top*.
    Open,
}

/// A binary operator on numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum ArithOp {
    Add,
    Sub,
    Mul,
    Mod,
    Pow,
    Div,
    FloorDiv,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

/// A unary operator.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum UnaryOp {
    Neg,
    BitNot,
    Not,
    Len,
}

/// A comparison. `a > b` is `b < a`, and `a ~= b` is `a == b` with the jump's sense reversed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum CompareOp {
    Eq,
    Lt,
    Le,
}

/// One instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Instr {
    /// Starts a function. The VM polls and counts here.
    Enter,
    /// Starts each iteration of a loop whose instructions lie in `self..end`. The VM polls and
    /// counts here. Registers from `live` up are dead.
    Loop { end: Pc, live: u8 },

    /// `dst = src`
    Move { dst: Reg, src: Src },
    /// Sets `count` registers from `first` on to nil.
    LoadNil { first: Reg, count: u8 },
    /// Replaces the value in `reg` by a new cell that holds it.
    NewCell { reg: Reg },
    /// `dst =` the content of the cell in register `cell`. `constant` is as in [`Upvalue`].
    GetCell { dst: Reg, cell: Reg, constant: bool },
    /// Stores into the cell in register `cell`. Only `local function` stores into a `constant` one.
    SetCell { cell: Reg, src: Src, constant: bool },
    /// `dst =` the content of an upvalue's cell.
    GetUpvalue { dst: Reg, upvalue: u8 },
    /// Stores into an upvalue's cell.
    SetUpvalue { upvalue: u8, src: Src },

    /// `dst = upvalue[key]`, where `key` is a string constant. Any upvalue will do, not just `_ENV`.
    GetGlobal { dst: Reg, upvalue: u8, key: u32 },
    /// `upvalue[key] = src`, where `key` is a string constant.
    SetGlobal { upvalue: u8, key: u32, src: Src },
    /// `dst = table[key]`
    Get { dst: Reg, table: Reg, key: Src },
    /// `table[key] = src`
    Set { table: Reg, key: Src, src: Src },
    /// `dst + 1 = object; dst = object[key]`, where `key` is a string constant.
    Method { dst: Reg, object: Reg, key: u32 },
    /// `dst =` a new table, laid out for an entry of [`Function::templates`].
    NewTable { dst: Reg, template: u32 },
    /// Stores the registers after `table` into it, raw, at the indexes from `stored + 1` on.
    SetList { table: Reg, count: Count, stored: u32 },
    /// Stores the fields in `start..end` of [`Function::packed`] into `table`, raw. The positional
    /// ones go to the indexes from `stored + 1` on.
    SetPacked { table: Reg, stored: u32, start: u32, end: u32 },

    /// `dst = lhs op rhs`
    Arith { op: ArithOp, dst: Reg, lhs: Src, rhs: Src },
    /// `dst = op src`
    Unary { op: UnaryOp, dst: Reg, src: Reg },
    /// `first =` the concatenation of `count` temporaries from `first` on, which it may overwrite.
    Concat { first: Reg, count: u8 },

    /// Goes to `target`.
    Jump { target: Pc },
    /// Goes to `target` if `(lhs op rhs) == jump_if`.
    Compare { op: CompareOp, lhs: Src, rhs: Src, jump_if: bool, target: Pc },
    /// Goes to `target` if the truth of `src` equals `jump_if`.
    Test { src: Reg, jump_if: bool, target: Pc },

    /// Starts a numeric `for`. Registers from `base` hold the start, limit and step, and the
    /// fourth is the user's variable. Goes to `exit`, or sets the variable and goes on to the
    /// loop's [`Instr::Loop`]. `step` repeats the step if that is a small non-zero integer
    /// constant, and is 0 otherwise.
    ForPrep { base: Reg, step: i8, exit: Pc },
    /// Steps a numeric `for`. Unless it is over, sets the variable and goes to `header`.
    ForLoop { base: Reg, step: i8, header: Pc },
    /// Calls a generic `for`'s iterator. Registers from `base` hold the iterator, state, control
    /// value, closing value and a cursor that starts as nil and belongs to the VM. The `results`
    /// variables follow, and the call uses three registers there however few they are.
    IterCall { base: Reg, results: u8 },
    /// Goes to `exit` if the first variable is nil, and otherwise copies it to the control value.
    /// A generic `for` is `Loop; IterCall; IterNext; body; Jump`.
    IterNext { base: Reg, exit: Pc },

    /// Calls `func` with the registers after it, and puts the results from `func` on.
    Call { func: Reg, args: Count, results: Count },
    /// Replaces this frame by a call. An open [`Instr::Return`] of `func` always follows, which
    /// runs if the callee needed no frame.
    TailCall { func: Reg, args: Count },
    /// Returns the registers from `first` on.
    Return { first: Reg, count: Count },
    /// Copies `...` to the registers from `dst` on.
    Vararg { dst: Reg, count: Count },
    /// `dst =` a closure of an entry of [`Function::children`].
    Closure { dst: Reg, child: u32 },

    /// Checks that the value in `reg` can be closed. A [`Closable`] begins after it.
    CheckClosable { reg: Reg },
    /// Unless `reg` is nil or false, sets it to nil and calls its old value's `__close`. Every way
    /// out of a scope, but for errors, has one for each of its to-be-closed variables.
    /// `open` says that open values are waiting for a [`Instr::Return`].
    Close { reg: Reg, open: bool },
}

/// A constant of a function.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub enum Constant {
    Nil,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Text),
}

/// What is known of a table constructor before it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template {
    /// The distinct constant string keys that it sets, in order, as indexes of constants.
    pub keys: Vec<u32>,
    /// How many more named fields the function is seen to give the table afterwards.
    pub later_keys: u32,
    /// How many positional items it has, not counting a final call or `...`.
    pub items: u32,
    /// The constructor is itself the second argument of a call, as a one-off metatable would be.
    pub second_argument: bool,
}

/// Where a new closure finds one of its cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capture {
    /// In a register of the frame that makes the closure.
    Register(Reg),
    /// In an upvalue of the closure that makes it.
    Upvalue(u8),
}

/// A variable of an enclosing function.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upvalue {
    /// Its name.
    pub name: Name,
    /// Where its cell comes from.
    pub capture: Capture,
    /// No assignment anywhere in the chunk names the variable.
    pub constant: bool,
}

/// A local variable, or a loop's hidden one, whose name starts with `(`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Local {
    /// Its name.
    pub name: Name,
    /// Where it lives.
    pub reg: Reg,
    /// The instructions that it is in scope at.
    pub scope: std::ops::Range<Pc>,
}

/// A register whose value an error must close.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Closable {
    /// It holds the value itself, never a cell, or nil once that is closed.
    pub reg: Reg,
    /// The instructions at which it may be waiting.
    pub scope: std::ops::Range<Pc>,
}

/// What it takes to compile a function without the rest of its chunk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// Where it is in the source, from its parameters to its `end`. It is empty for a main chunk.
    pub text: std::ops::Range<u32>,
    /// The line that this text starts on.
    pub line: u32,
    /// Whether it has the hidden parameter `self`.
    pub is_method: bool,
    /// The `<const>` variables around it that its text names, and that need no upvalue.
    pub folded: Vec<(Name, Constant)>,
}

/// A compiled function.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Function {
    /// The instructions.
    pub code: Vec<Instr>,
    /// The source line of each instruction.
    pub lines: Vec<u32>,
    /// The constants.
    pub constants: Vec<Constant>,
    /// The table constructors.
    pub templates: Vec<Template>,
    /// The [`Packed`](crate::Packed) fields of those.
    pub packed: Vec<u8>,
    /// Where it comes from.
    pub origin: Origin,
    /// The functions defined directly inside.
    pub children: Vec<Function>,
    /// For each of those, the registers whose cells it captures.
    pub captured: Vec<RegSet>,
    /// The variables that it captures. A main chunk has `_ENV` alone.
    pub upvalues: Vec<Upvalue>,
    /// The locals, in the order of their declarations.
    pub locals: Vec<Local>,
    /// The to-be-closed variables, in the order of their declarations.
    pub closables: Vec<Closable>,
    /// The number of named parameters, which arrive in the first registers.
    pub params: u8,
    /// Whether it takes `...`.
    pub is_vararg: bool,
    /// The number of registers.
    pub frame_size: u8,
    /// The line of its `function`, or 0 for a main chunk.
    pub first_line: u32,
    /// The line of its `end`, or 0 for a main chunk.
    pub last_line: u32,
}

impl Function {
    /// Whether its code is yet to be generated, from its [`Origin`]. Until then it has only what a
    /// closure needs, its lines of definition, and the names of its parameters.
    #[inline]
    pub fn is_stub(&self) -> bool {
        self.code.is_empty()
    }
}
