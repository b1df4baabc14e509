//! Turns the syntax tree into bytecode.
//!
//! Invariant: registers form a stack. Variables hold those below `level`, temporaries those from
//! there to `free`, and between statements there are no temporaries.

mod assignment;
mod condition;
mod expression;
mod statement;

use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

use crate::ast::{Attribute, Body, BodyId, Chunk, ExprId, Literal, Tree, VarId};
use crate::budget::{Budget, OVERHEAD};
use crate::symbols::{Symbol, Symbols};
use crate::{
    Capture, Closable, Constant, Count, Function, Instr, Local, Name, Origin, Pc, Reg, RegSet,
    Upvalue,
};

const MAX_REGISTERS: usize = 254;
/// Further numbers get an entry for each use. That keeps data files fast, and bounds what a source
/// can gain by making hashes collide.
const MAX_SHARED_SCALARS: usize = 512;
/// Among so few constants, a search is cheaper than a map.
const FEW_CONSTANTS: usize = 16;
const TYPICAL_INSTRUCTIONS: usize = 32;

pub enum Failure {
    /// An expression needs too many registers. This is the offset of the token to blame.
    OutOfRegisters(u32),
    TooLarge,
}

type Result<T> = std::result::Result<T, Failure>;

/// A place to jump to. Instructions hold its index until the function is finished.
#[derive(Clone, Copy)]
struct Target(u32);

/// What the functions of a chunk share while they are generated.
struct Shared<'b> {
    budget: Budget<'b>,
    /// The register of each variable that has been declared.
    registers: SmallVec<[Reg; 32]>,
    /// Where each target is bound, and whether anything jumps to it. The labels come first.
    targets: Vec<(Pc, bool)>,
    /// The expressions that wait for their left operands.
    waiting: SmallVec<[ExprId; 8]>,
    /// For each symbol, the innermost open function that has it as a constant, and its index there.
    strings: Vec<Option<(BodyId, u32)>>,
    /// The entries of `strings` that open functions have replaced.
    hidden_strings: Vec<(Symbol, Option<(BodyId, u32)>)>,
}

/// A register that is held until a scope ends.
struct Held {
    /// The variable whose scope that is.
    owner: VarId,
    local: Option<usize>,
    closable: Option<usize>,
}

struct Generator<'a, 'b> {
    tree: &'a Tree,
    symbols: &'a Symbols<'a>,
    shared: &'a mut Shared<'b>,
    function: Function,
    body: BodyId,
    /// The constants after the first few that are no strings.
    scalars: FxHashMap<Literal, u32>,
    /// Indexed by register.
    held: Vec<Held>,
    free: Reg,
    /// For each enclosing loop, its exit and the level there.
    loops: SmallVec<[(Target, Reg); 4]>,
    /// False only where control cannot arrive.
    reachable: bool,
    blame: u32,
}

pub fn generate(mut chunk: Chunk, mut budget: Budget) -> Result<Function> {
    let mut targets = Vec::with_capacity(chunk.tree.labels.len() + TYPICAL_INSTRUCTIONS);
    targets.resize(chunk.tree.labels.len(), (0, true));
    budget.spend(chunk.symbols.count() * size_of::<[(Symbol, BodyId, u32); 3]>());
    let mut shared = Shared {
        budget,
        registers: smallvec![0; chunk.tree.vars.len()],
        targets,
        waiting: SmallVec::new(),
        strings: vec![None; chunk.symbols.count()],
        hidden_strings: Vec::with_capacity(chunk.symbols.count()),
    };
    let main = Generator::new(&chunk.tree, &chunk.symbols, &mut shared, chunk.main).run()?;
    Ok(Function { packed: std::mem::take(&mut chunk.tree.packed), ..main })
}

impl<'a, 'b> Generator<'a, 'b> {
    fn new(tree: &'a Tree, symbols: &'a Symbols, shared: &'a mut Shared<'b>, body: BodyId) -> Self {
        let room = if tree[body].is_stub { 0 } else { TYPICAL_INSTRUCTIONS };
        Generator {
            tree,
            symbols,
            shared,
            function: Function {
                frame_size: 2,
                code: Vec::with_capacity(room),
                lines: Vec::with_capacity(room),
                constants: Vec::with_capacity(room / 2),
                locals: Vec::with_capacity(tree[body].params.len() + room / 8),
                ..Function::default()
            },
            body,
            scalars: FxHashMap::default(),
            held: Vec::new(),
            free: 0,
            loops: SmallVec::new(),
            reachable: true,
            blame: 0,
        }
    }

    fn run(mut self) -> Result<Function> {
        let (body, hidden_before) = (&self.tree[self.body], self.shared.hidden_strings.len());
        self.reserve(body.params.len())?;
        self.hold_vars(body.params.clone());
        if !body.is_stub {
            self.emit(Instr::Enter, body.first_line);
            self.make_cells(body.params.clone(), 0);
            self.statements(&body.stats)?;
            self.close_down_to(0, false, body.last_line);
            self.emit(Instr::Return { first: 0, count: Count::Fixed(0) }, body.last_line);
        }
        self.release_down_to(0);
        self.link();
        for (symbol, hidden) in self.shared.hidden_strings.drain(hidden_before..) {
            self.shared.strings[symbol.0 as usize] = hidden;
        }
        let names = body.upvalues.iter().map(|&(var, _)| self.symbols.text(self.tree[var].name));
        let upvalues: usize = names.map(|name| size_of::<Upvalue>() + name.len() + OVERHEAD).sum();
        self.shared.budget.spend(size_of::<Function>() + 8 * OVERHEAD + upvalues);
        self.check_budget()?;
        Ok(Function {
            origin: self.origin(body)?,
            upvalues: self.upvalues(body),
            params: body.params.len() as u8,
            is_vararg: body.is_vararg,
            first_line: body.first_line,
            last_line: body.last_line,
            ..self.function
        })
    }

    /// Generates a nested function, and gives its index.
    #[inline(never)]
    fn child(&mut self, body: BodyId) -> Result<u32> {
        let child = Generator::new(self.tree, self.symbols, self.shared, body).run()?;
        let captured = child.upvalues.iter().fold(RegSet::default(), |set, upvalue| {
            if let Capture::Register(reg) = upvalue.capture { set | RegSet::one(reg) } else { set }
        });
        self.function.captured.push(captured);
        self.function.children.push(child);
        Ok(self.function.children.len() as u32 - 1)
    }

    fn origin(&mut self, body: &Body) -> Result<Origin> {
        let mut folded = Vec::with_capacity(body.folded.len());
        for var in body.folded.iter().map(|&var| &self.tree[var]) {
            if let Attribute::Folded(value) = var.attribute {
                let name = self.symbols.text(var.name);
                self.shared.budget.spend(size_of::<Name>() + name.len() + OVERHEAD);
                folded.push((name.into(), self.constant_of(value)));
                self.check_budget()?;
            }
        }
        Ok(Origin {
            text: body.text.clone(),
            line: body.text_line,
            is_method: body.is_method,
            folded,
        })
    }

    fn upvalues(&self, body: &Body) -> Vec<Upvalue> {
        let describe = |&(var, through): &(VarId, Option<u8>)| Upvalue {
            name: self.symbols.text(self.tree[var].name).into(),
            capture: through.map_or(Capture::Register(self.register_of(var)), Capture::Upvalue),
            constant: !self.tree[var].assigned,
        };
        body.upvalues.iter().map(describe).collect()
    }

    /// Resolves the jumps, past any jumps that they land on, and fills in the missing lines.
    fn link(&mut self) {
        let Function { code, lines, .. } = &mut self.function;
        for pc in (0..code.len()).rev() {
            let mut instr = code[pc];
            if matches!(instr, Instr::Loop { .. } | Instr::NewCell { .. }) {
                lines[pc] = lines[pc + 1];
            }
            let is_loop_exit = matches!(instr, Instr::ForPrep { .. } | Instr::IterNext { .. });
            let Some(target) = instr.target_mut() else { continue };
            *target = self.shared.targets[*target as usize].0;
            // A jump further on is linked already, so one step reaches the end of a chain.
            if let Instr::Jump { target: last } = code[*target as usize]
                && !(is_loop_exit && last as usize <= pc)
            {
                *target = last;
            }
            code[pc] = instr;
        }
    }

    fn check_budget(&mut self) -> Result<()> {
        self.shared.budget.check().or(Err(Failure::TooLarge))
    }

    fn pc(&self) -> Pc {
        self.function.code.len() as Pc
    }

    #[inline(always)]
    fn emit(&mut self, mut instr: Instr, line: u32) {
        if let Some(&mut target) = instr.target_mut() {
            self.shared.targets[target as usize].1 = true;
        }
        self.reachable &= instr.falls_through();
        self.shared.budget.spend(size_of::<Instr>() + size_of_val(&line));
        self.function.code.push(instr);
        self.function.lines.push(line);
    }

    fn new_target(&mut self) -> Target {
        self.shared.budget.spend(size_of::<(Pc, bool)>());
        self.shared.targets.push((0, false));
        Target(self.shared.targets.len() as u32 - 1)
    }

    fn bind(&mut self, target: Target) {
        let here = self.pc();
        let (pc, used) = &mut self.shared.targets[target.0 as usize];
        *pc = here;
        self.reachable |= *used;
    }

    fn jump(&mut self, target: Target, line: u32) {
        if self.reachable {
            self.emit(Instr::Jump { target: target.0 }, line);
        }
    }

    fn constant_of(&mut self, literal: Literal) -> Constant {
        self.shared.budget.spend(size_of::<Constant>());
        match literal {
            Literal::Nil => Constant::Nil,
            Literal::Bool(value) => Constant::Bool(value),
            Literal::Int(value) => Constant::Int(value),
            Literal::Float(bits) => Constant::Float(f64::from_bits(bits)),
            Literal::Str(text) => {
                self.shared.budget.spend(self.symbols.text(text).len() + OVERHEAD);
                Constant::Str(self.symbols.text(text).into())
            }
        }
    }

    fn known_constant(&self, literal: Literal) -> Option<u32> {
        if let Literal::Str(text) = literal {
            let (body, index) = self.shared.strings[text.0 as usize]?;
            return (body == self.body).then_some(index);
        }
        let is_it = |constant: &Constant| match (constant, literal) {
            (Constant::Nil, Literal::Nil) => true,
            (Constant::Bool(a), Literal::Bool(b)) => *a == b,
            (Constant::Int(a), Literal::Int(b)) => *a == b,
            (Constant::Float(a), Literal::Float(bits)) => a.to_bits() == bits,
            _ => false,
        };
        let early = self.function.constants.iter().take(FEW_CONSTANTS).position(is_it);
        early.map(|index| index as u32).or_else(|| self.scalars.get(&literal).copied())
    }

    fn constant(&mut self, literal: Literal) -> u32 {
        if let Some(index) = self.known_constant(literal) {
            return index;
        }
        let (index, constant) = (self.function.constants.len() as u32, self.constant_of(literal));
        self.function.constants.push(constant);
        if let Literal::Str(text) = literal {
            let hidden = self.shared.strings[text.0 as usize].replace((self.body, index));
            self.shared.hidden_strings.push((text, hidden));
        } else if index as usize >= FEW_CONSTANTS && self.scalars.len() < MAX_SHARED_SCALARS {
            self.scalars.insert(literal, index);
        }
        index
    }

    /// Takes `count` more registers, and gives the first.
    #[inline]
    fn reserve(&mut self, count: usize) -> Result<Reg> {
        let (first, end) = (self.free, usize::from(self.free) + count);
        if end > MAX_REGISTERS {
            return Err(Failure::OutOfRegisters(self.blame));
        }
        self.check_budget()?;
        self.free = end as Reg;
        self.function.frame_size = self.function.frame_size.max(self.free);
        Ok(first)
    }

    /// The first register that no variable holds.
    fn level(&self) -> Reg {
        self.held.len() as Reg
    }

    fn register_of(&self, var: VarId) -> Reg {
        self.shared.registers[var.0 as usize]
    }

    /// Gives the lowest temporaries to variables, whose scopes start here.
    fn hold_vars(&mut self, vars: std::ops::Range<u32>) {
        for var in vars.map(VarId) {
            self.shared.registers[var.0 as usize] = self.level();
            self.hold(var, Some(self.symbols.text(self.tree[var].name)));
        }
    }

    /// Holds the lowest temporary for as long as `owner` is in scope.
    fn hold(&mut self, owner: VarId, name: Option<&[u8]>) {
        let (reg, scope) = (self.level(), self.pc()..self.pc());
        let local = name.map(|name| {
            self.shared.budget.spend(size_of::<Local>() + name.len() + OVERHEAD);
            self.function.locals.push(Local { name: name.into(), reg, scope });
            self.function.locals.len() - 1
        });
        self.held.push(Held { owner, local, closable: None });
    }

    /// Moves those of `vars` that are captured into cells. The first is in register `first`.
    fn make_cells(&mut self, vars: std::ops::Range<u32>, first: Reg) {
        for (var, reg) in vars.zip(first..) {
            if self.tree[VarId(var)].captured {
                self.emit(Instr::NewCell { reg }, 0);
            }
        }
    }

    fn make_closable(&mut self, reg: Reg, line: u32) {
        self.emit(Instr::CheckClosable { reg }, line);
        self.held[usize::from(reg)].closable = Some(self.function.closables.len());
        self.function.closables.push(Closable { reg, scope: self.pc()..self.pc() });
    }

    fn must_close_down_to(&self, level: Reg) -> bool {
        self.held[level.into()..].iter().any(|held| held.closable.is_some())
    }

    /// Closes the to-be-closed variables from `level` up, for a way out of their scopes.
    fn close_down_to(&mut self, level: Reg, open: bool, line: u32) {
        for reg in (level..self.level()).rev() {
            if self.reachable && self.held[usize::from(reg)].closable.is_some() {
                self.emit(Instr::Close { reg, open }, line);
            }
        }
    }

    /// Ends the scopes of the variables from `level` up.
    fn release_down_to(&mut self, level: Reg) {
        let end = self.pc();
        for held in self.held.drain(usize::from(level)..) {
            if let Some(index) = held.local {
                self.function.locals[index].scope.end = end;
            }
            if let Some(index) = held.closable {
                self.function.closables[index].scope.end = end;
            }
        }
        self.free = level;
    }

    fn leave_scope(&mut self, level: Reg, line: u32) {
        self.close_down_to(level, false, line);
        self.release_down_to(level);
    }
}
