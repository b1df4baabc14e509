//! Resolves names to variables and `goto`s to labels.
//!
//! Invariant: a function's active variables are in the order of their ids, so comparing ids tells
//! which scopes a jump enters or leaves.

use rustc_hash::FxHashMap;

use super::Parser;
use super::stub::FunctionStart;
use crate::ast::{
    Attribute, Body, BodyId, ExprKind, GotoId, Label, LabelId, Literal, Stat, Var, VarId,
};
use crate::lexer::Result;
use crate::symbols::Symbol;
use crate::{Constant, Excerpt, SyntaxError};

const MAX_LOCALS: usize = 200;
const MAX_UPVALUES: usize = 255;

pub struct Scopes {
    /// The function that is being parsed.
    function: FunctionScope,
    /// The functions around it, outermost first.
    enclosing: Vec<FunctionScope>,
    /// What each symbol means here.
    bindings: Vec<Option<Binding>>,
}

impl Scopes {
    pub fn with_room_for(symbols: usize) -> Scopes {
        let (enclosing, bindings) = (Vec::with_capacity(2), Vec::with_capacity(symbols));
        Scopes { function: FunctionScope::default(), enclosing, bindings }
    }
}

#[derive(Clone, Copy)]
struct Binding {
    var: VarId,
    /// How many functions enclose the one that declares it.
    depth: usize,
}

#[derive(Default)]
struct FunctionScope {
    body: Body,
    /// The declared variables, each with the binding that it hides.
    vars: Vec<(VarId, Option<Binding>)>,
    /// How many of `vars` are in scope.
    active: usize,
    block: BlockStart,
    /// The visible labels, with their lines.
    labels: FxHashMap<Symbol, (LabelId, u32)>,
    label_order: Vec<Symbol>,
    /// The `goto`s that wait for each label, oldest first.
    waiting: FxHashMap<Symbol, Vec<Goto>>,
    /// The line of the first `break` outside a loop, and the id of the next `goto` after it.
    stray_break: Option<(u32, u32)>,
}

/// How much had been declared when a block began.
#[derive(Clone, Copy, Default)]
pub struct BlockStart {
    vars: usize,
    labels: usize,
    gotos: u32,
    in_loop: bool,
}

struct Goto {
    id: GotoId,
    line: u32,
    /// The first variable declared after it.
    next_var: VarId,
}

impl<'a> Parser<'a, '_> {
    pub(super) fn body(&mut self) -> &mut Body {
        &mut self.scopes.function.body
    }

    pub(super) fn is_of_this_block(&self, var: VarId) -> bool {
        let function = &self.scopes.function;
        function.vars[function.block.vars..].iter().any(|&(declared, _)| declared == var)
    }

    /// Opens the main function, inside one that only declares `_ENV`.
    pub(super) fn open_main(&mut self) {
        let env = self.new_var(self.env);
        self.activate_vars();
        self.open_function(0);
        self.body().is_vararg = true;
        self.body().upvalues.push((env, Some(0)));
    }

    /// Declares the variables around a function that is parsed by itself.
    pub(super) fn declare_surroundings(&mut self, excerpt: &Excerpt<'a>) {
        self.new_var(self.env);
        for upvalue in excerpt.upvalues {
            let name = self.lexer.symbols.intern(&*upvalue.name.0);
            let var = self.new_var(name);
            self.tree[var].assigned = !upvalue.constant;
        }
        for (name, constant) in &excerpt.origin.folded {
            let value = match constant {
                Constant::Nil => Literal::Nil,
                Constant::Bool(value) => Literal::Bool(*value),
                Constant::Int(value) => Literal::Int(*value),
                Constant::Float(value) => Literal::Float(value.to_bits()),
                Constant::Str(text) => Literal::Str(self.lexer.symbols.intern(&text[..])),
            };
            let name = self.lexer.symbols.intern(&*name.0);
            let var = self.new_var(name);
            self.tree[var].attribute = Attribute::Folded(value);
        }
        self.activate_vars();
    }

    /// Whether this place is in the main function, and in none of its loops.
    pub(super) fn runs_once(&self) -> bool {
        self.scopes.enclosing.len() == 1 && !self.scopes.function.block.in_loop
    }

    pub(super) fn open_function(&mut self, first_line: u32) {
        self.scopes.enclosing.push(std::mem::take(&mut self.scopes.function));
        self.body().first_line = first_line;
    }

    /// Makes the variables declared so far the parameters, whose scope no label ends.
    pub(super) fn activate_params(&mut self) {
        self.activate_vars();
        let (count, end) = (self.scopes.function.active, self.next_var());
        self.body().params = end - count as u32..end;
        self.scopes.function.block.vars = count;
    }

    pub(super) fn close_function(
        &mut self,
        stats: Vec<Stat>,
        start: FunctionStart,
    ) -> Result<BodyId> {
        self.check_jumps_resolved()?;
        self.remove_vars(0);
        let parent = self.scopes.enclosing.pop().expect("a function is open");
        let body = std::mem::replace(&mut self.scopes.function, parent).body;
        let mut body = Body { stats, last_line: self.last_line, ..body };
        self.try_stub(&mut body, start);
        self.budget.spend(size_of::<Body>() + 2 * size_of_val(&body.upvalues[..]));
        self.budget.spend(body.params.len() * size_of::<Var>());
        self.tree.bodies.push(body);
        Ok(BodyId(self.tree.bodies.len() as u32 - 1))
    }

    /// Gives the enclosing block, for [`Self::close_block`].
    pub(super) fn open_block(&mut self, is_loop: bool) -> BlockStart {
        let function = &mut self.scopes.function;
        let block = BlockStart {
            vars: function.active,
            labels: function.label_order.len(),
            gotos: self.tree.gotos.len() as u32,
            in_loop: is_loop || function.block.in_loop,
        };
        std::mem::replace(&mut function.block, block)
    }

    pub(super) fn close_block(&mut self, enclosing: BlockStart) {
        let function = &mut self.scopes.function;
        let block = std::mem::replace(&mut function.block, enclosing);
        for name in function.label_order.drain(block.labels..) {
            function.labels.remove(&name);
        }
        self.remove_vars(block.vars);
    }

    /// The id that the next variable will get.
    pub(super) fn next_var(&self) -> u32 {
        self.tree.vars.len() as u32
    }

    /// How many variables of this function are in scope, or about to be.
    pub(super) fn declared_vars(&self) -> usize {
        self.scopes.function.vars.len()
    }

    /// Declares a variable, whose scope begins at [`Self::activate_vars`].
    pub(super) fn declare(&mut self, name: Symbol) -> Result<VarId> {
        if self.scopes.function.vars.len() == MAX_LOCALS {
            let line = self.body().first_line;
            return Err(self.limit_error("local variables", MAX_LOCALS, line));
        }
        self.check_crowding();
        Ok(self.new_var(name))
    }

    fn new_var(&mut self, name: Symbol) -> VarId {
        let var = VarId(self.next_var());
        let attribute = Attribute::None;
        self.budget.spend(size_of::<Var>());
        self.tree.vars.push(Var { name, attribute, captured: false, assigned: false, table: None });
        self.scopes.function.vars.push((var, None));
        var
    }

    pub(super) fn activate_vars(&mut self) {
        let Scopes { function, enclosing, bindings } = &mut self.scopes;
        for (var, hidden) in &mut function.vars[function.active..] {
            let slot = self.tree[*var].name.0 as usize;
            if slot >= bindings.len() {
                bindings.resize(slot + 1, None);
            }
            *hidden = bindings[slot].replace(Binding { var: *var, depth: enclosing.len() });
        }
        function.active = function.vars.len();
    }

    fn remove_vars(&mut self, keep: usize) {
        for (var, hidden) in self.scopes.function.vars.drain(keep..).rev() {
            self.scopes.bindings[self.tree[var].name.0 as usize] = hidden;
        }
        self.scopes.function.active = keep;
    }

    fn binding(&self, name: Symbol) -> Option<Binding> {
        *self.scopes.bindings.get(name.0 as usize)?
    }

    /// The variable called `name`, unless that is a global.
    pub(super) fn variable_named(&self, name: Symbol) -> Option<VarId> {
        self.binding(name).map(|binding| binding.var)
    }

    /// Reads the variable called `name`, unless that is a global.
    #[inline(always)]
    pub(super) fn resolve(&mut self, name: Symbol) -> Result<Option<ExprKind>> {
        let Some(Binding { var, depth }) = self.binding(name) else { return Ok(None) };
        let here = self.scopes.enclosing.len();
        Ok(Some(match self.tree[var].attribute {
            Attribute::Folded(value) => {
                self.note_folded(var, depth, here);
                ExprKind::Const(value)
            }
            _ if depth == here => ExprKind::Local(var),
            _ => ExprKind::Upvalue(self.capture(var, depth, here)?),
        }))
    }

    /// The function at `depth`, and those around it up to `home`, name a folded variable of that.
    fn note_folded(&mut self, var: VarId, home: usize, depth: usize) {
        for depth in (home + 1..=depth).rev() {
            let folded = &mut self.body_at(depth).folded;
            let Err(place) = folded.binary_search(&var) else { return };
            folded.insert(place, var);
            self.budget.spend_for_good(2 * size_of::<VarId>());
        }
    }

    /// The upvalue through which the function at `depth` reaches `var`, declared at `home`.
    fn capture(&mut self, var: VarId, home: usize, depth: usize) -> Result<u8> {
        let known = &self.body_at(depth).upvalues;
        if let Some(index) = known.iter().position(|&(captured, _)| captured == var) {
            return Ok(index as u8);
        }
        let index = known.len();
        let through = (depth - 1 > home).then(|| self.capture(var, home, depth - 1)).transpose()?;
        if index == MAX_UPVALUES {
            let line = self.body_at(depth).first_line;
            return Err(self.limit_error("upvalues", MAX_UPVALUES, line));
        }
        self.tree[var].captured = true;
        self.body_at(depth).upvalues.push((var, through));
        Ok(index as u8)
    }

    fn body_at(&mut self, depth: usize) -> &mut Body {
        &mut self.scopes.enclosing.get_mut(depth).unwrap_or(&mut self.scopes.function).body
    }

    #[cold]
    fn limit_error(&self, what: &str, limit: usize, function_line: u32) -> Box<SyntaxError> {
        let place = match function_line {
            0 => "main function".into(),
            line => format!("function at line {line}"),
        };
        self.error(&format!("too many {what} (limit is {limit}) in {place}"))
    }

    pub(super) fn note_break(&mut self, line: u32) {
        let function = &mut self.scopes.function;
        if !function.block.in_loop {
            function.stray_break.get_or_insert((line, self.tree.gotos.len() as u32));
        }
    }

    pub(super) fn new_goto(&mut self, name: Symbol, line: u32) -> GotoId {
        let (id, next_var) = (GotoId(self.tree.gotos.len() as u32), VarId(self.next_var()));
        let function = &mut self.scopes.function;
        let label = function.labels.get(&name).map(|&(label, _)| label);
        match label {
            Some(label) => self.tree[label].starts_loop = true,
            None => function.waiting.entry(name).or_default().push(Goto { id, line, next_var }),
        }
        self.tree.gotos.push(label);
        id
    }

    /// A label that `ends_block` lies outside the scope of the block's variables.
    pub(super) fn new_label(
        &mut self,
        name: Symbol,
        line: u32,
        ends_block: bool,
    ) -> Result<LabelId> {
        let id = LabelId(self.tree.labels.len() as u32);
        let (function, symbols) = (&mut self.scopes.function, &self.lexer.symbols);
        if let Some((_, line)) = function.labels.insert(name, (id, line)) {
            let name = symbols.name(name);
            return Err(self.lexer.error(format!("label '{name}' already defined on line {line}")));
        }
        function.label_order.push(name);
        let vars = &function.vars[..if ends_block { function.block.vars } else { function.active }];
        let first_outside = VarId(vars.last().map_or(0, |(var, _)| var.0 + 1));
        self.tree.labels.push(Label { first_outside, starts_loop: false });

        let Some(waiting) = function.waiting.get_mut(&name) else { return Ok(id) };
        let outside_block = waiting.partition_point(|goto| goto.id.0 < function.block.gotos);
        for goto in waiting.drain(outside_block..) {
            if let Some(&(var, _)) = vars.iter().find(|(var, _)| *var >= goto.next_var) {
                let (label, local) = (symbols.name(name), symbols.name(self.tree[var].name));
                return Err(self.lexer.error(format!(
                    "<goto {label}> at line {} jumps into the scope of local '{local}'",
                    goto.line
                )));
            }
            self.tree[goto.id] = Some(id);
        }
        Ok(id)
    }

    /// Reports the function's first jump that has nowhere to go.
    fn check_jumps_resolved(&self) -> Result<()> {
        let function = &self.scopes.function;
        let gotos = function.waiting.iter().filter_map(|(&name, all)| Some((name, all.first()?)));
        let message = match (function.stray_break, gotos.min_by_key(|(_, goto)| goto.id)) {
            (Some((line, next)), goto) if goto.is_none_or(|(_, goto)| next <= goto.id.0) => {
                format!("break outside loop at line {line}")
            }
            (_, Some((name, Goto { line, .. }))) => {
                let name = self.lexer.symbols.name(name);
                format!("no visible label '{name}' for <goto> at line {line}")
            }
            _ => return Ok(()),
        };
        Err(self.lexer.error(message))
    }
}
