//! Prints bytecode for people to read.
//!
//! Each instruction takes one row: its index, its source line in brackets, and what it does. A
//! register that holds a local is written with the local's name, as in `r0:count`.

use std::fmt::{self, Write};

use crate::{ArithOp, CompareOp, Constant, Count, Function, Instr, Reg, Src, UnaryOp};

impl Function {
    /// The instructions of this function and of all those inside it, as text.
    pub fn listing(&self) -> String {
        let mut text = String::new();
        self.write_listing(&mut text).expect("writing to a string cannot fail");
        text
    }

    fn write_listing(&self, out: &mut String) -> fmt::Result {
        match self.first_line {
            0 => write!(out, "main chunk")?,
            first => write!(out, "function at lines {first}-{}", self.last_line)?,
        }
        let dots = if self.is_vararg { "+" } else { "" };
        write!(out, ": params {}{dots}, registers {}", self.params, self.frame_size)?;
        for (index, upvalue) in self.upvalues.iter().enumerate() {
            write!(out, "{} {}", if index == 0 { ", upvalues" } else { "" }, upvalue.name)?;
        }
        writeln!(out)?;

        let mut row = Row { function: self, pc: 0, locals: [None; 256] };
        let mut locals = self.locals.iter().peekable();
        for (pc, line) in (0..).zip(&self.lines) {
            // A local is named from the instruction before its scope, which usually sets it.
            while let Some(local) = locals.next_if(|local| local.scope.start <= pc + 1) {
                let slot = &mut row.locals[usize::from(local.reg)];
                *slot = Some([local, slot.map_or(local, |[newest, _]| newest)]);
            }
            row.pc = pc;
            writeln!(out, "{pc:>5} {:<6} {}", format!("[{line}]"), row.text())?;
        }
        for child in &self.children {
            writeln!(out)?;
            child.write_listing(out)?;
        }
        Ok(())
    }
}

struct Row<'a> {
    function: &'a Function,
    pc: u32,
    /// The two latest locals of each register.
    locals: [Option<[&'a crate::Local; 2]>; 256],
}

impl Row<'_> {
    fn text(&self) -> String {
        let reg = |reg| self.register(reg, self.pc);
        let set = |dst, value: String| format!("{} = {value}", self.register(dst, self.pc + 1));
        let src = |src| match src {
            Src::Reg(index) => reg(index),
            Src::Const(index) => self.constant(index),
        };
        let up = |index: u8| format!("^{}", self.function.upvalues[usize::from(index)].name);
        let unless = |jump_if| if jump_if { "if" } else { "unless" };
        match self.function.code[self.pc as usize] {
            Instr::Enter => "enter".into(),
            Instr::Loop { end, live } => format!("loop until {end}, live {live}"),
            Instr::Move { dst, src: value } => set(dst, src(value)),
            Instr::LoadNil { first, count } => format!("{} = nil", run(first, Count::Fixed(count))),
            Instr::NewCell { reg: cell } => set(cell, format!("cell r{cell}")),
            Instr::GetCell { dst, cell, .. } => set(dst, format!("*{}", reg(cell))),
            Instr::SetCell { cell, src: value, .. } => format!("*{} = {}", reg(cell), src(value)),
            Instr::GetUpvalue { dst, upvalue } => set(dst, up(upvalue)),
            Instr::SetUpvalue { upvalue, src: value } => {
                format!("{} = {}", up(upvalue), src(value))
            }
            Instr::GetGlobal { dst, upvalue, key } => {
                set(dst, format!("{}[{}]", up(upvalue), self.constant(key)))
            }
            Instr::SetGlobal { upvalue, key, src: value } => {
                format!("{}[{}] = {}", up(upvalue), self.constant(key), src(value))
            }
            Instr::Get { dst, table, key } => set(dst, format!("{}[{}]", reg(table), src(key))),
            Instr::Set { table, key, src: value } => {
                format!("{}[{}] = {}", reg(table), src(key), src(value))
            }
            Instr::Method { dst, object, key } => {
                format!("r{dst}, r{} = method {} of {}", dst + 1, self.constant(key), reg(object))
            }
            Instr::NewTable { dst, template } => set(dst, self.template(template)),
            Instr::SetList { table, count, stored } => {
                format!("r{table}[{}...] = {}", stored + 1, run(table + 1, count))
            }
            Instr::SetPacked { table, stored, start, end } => {
                format!("r{table}[{}...] = packed {start}..{end}", stored + 1)
            }
            Instr::Arith { op, dst, lhs, rhs } => {
                set(dst, format!("{} {} {}", src(lhs), arith_symbol(op), src(rhs)))
            }
            Instr::Unary { op, dst, src } => set(dst, format!("{}{}", unary_symbol(op), reg(src))),
            Instr::Concat { first, count } => {
                set(first, format!("concat {}", run(first, Count::Fixed(count))))
            }
            Instr::Jump { target } => format!("goto {target}"),
            Instr::Compare { op, lhs, rhs, jump_if, target } => {
                let (lhs, op, rhs) = (src(lhs), compare_symbol(op), src(rhs));
                format!("{} {lhs} {op} {rhs} goto {target}", unless(jump_if))
            }
            Instr::Test { src, jump_if, target } => {
                format!("{} {} goto {target}", unless(jump_if), reg(src))
            }
            Instr::ForPrep { base, exit, .. } => format!("for r{base} else goto {exit}"),
            Instr::ForLoop { base, header, .. } => format!("step r{base} goto {header}"),
            Instr::IterCall { base, results } => {
                format!("{} = iterate r{base}", run(base + 5, Count::Fixed(results)))
            }
            Instr::IterNext { base, exit } => format!("advance r{base} else goto {exit}"),
            Instr::Call { func, args, results: Count::Fixed(0) } => {
                format!("call r{func}({})", run(func + 1, args))
            }
            Instr::Call { func, args, results } => {
                format!("{} = call r{func}({})", run(func, results), run(func + 1, args))
            }
            Instr::TailCall { func, args } => format!("tail call r{func}({})", run(func + 1, args)),
            Instr::Return { count: Count::Fixed(0), .. } => "return".into(),
            Instr::Return { first, count: Count::Fixed(1) } => format!("return {}", reg(first)),
            Instr::Return { first, count } => format!("return {}", run(first, count)),
            Instr::Vararg { dst, count } => format!("{} = ...", run(dst, count)),
            Instr::Closure { dst, child } => {
                let line = self.function.children[child as usize].first_line;
                set(dst, format!("function at line {line}"))
            }
            Instr::CheckClosable { reg: value } => format!("check closable {}", reg(value)),
            Instr::Close { reg: value, .. } => format!("close {}", reg(value)),
        }
    }

    fn register(&self, reg: Reg, pc: u32) -> String {
        let mut locals = self.locals[usize::from(reg)].into_iter().flatten();
        match locals.find(|local| local.scope.contains(&pc) && !local.name.starts_with('(')) {
            Some(local) => format!("r{reg}:{}", local.name),
            None => format!("r{reg}"),
        }
    }

    fn constant(&self, index: u32) -> String {
        const LONGEST: usize = 40;
        match &self.function.constants[index as usize] {
            Constant::Nil => "nil".into(),
            Constant::Bool(value) => value.to_string(),
            Constant::Int(value) => value.to_string(),
            Constant::Float(value) => format!("{value:?}"),
            Constant::Str(text) if text.len() > LONGEST => {
                format!("\"{}\"...", text[..LONGEST].escape_ascii())
            }
            Constant::Str(text) => format!("\"{}\"", text.escape_ascii()),
        }
    }

    fn template(&self, index: u32) -> String {
        let template = &self.function.templates[index as usize];
        let mut parts: Vec<_> = template.keys.iter().map(|&key| self.constant(key)).collect();
        for (count, what) in [(template.later_keys, "later"), (template.items, "items")] {
            if count > 0 {
                parts.push(format!("{count} {what}"));
            }
        }
        format!("{{{}}}", parts.join(", "))
    }
}

/// A run of consecutive registers.
fn run(first: Reg, count: Count) -> String {
    match count {
        Count::Fixed(0) => String::new(),
        Count::Fixed(1) => format!("r{first}"),
        Count::Fixed(count) => format!("r{first}..r{}", first + (count - 1)),
        Count::Open => format!("r{first}..top"),
    }
}

fn arith_symbol(op: ArithOp) -> &'static str {
    match op {
        ArithOp::Add => "+",
        ArithOp::Sub => "-",
        ArithOp::Mul => "*",
        ArithOp::Mod => "%",
        ArithOp::Pow => "^",
        ArithOp::Div => "/",
        ArithOp::FloorDiv => "//",
        ArithOp::And => "&",
        ArithOp::Or => "|",
        ArithOp::Xor => "~",
        ArithOp::Shl => "<<",
        ArithOp::Shr => ">>",
    }
}

fn unary_symbol(op: UnaryOp) -> &'static str {
    match op {
        UnaryOp::Neg => "-",
        UnaryOp::BitNot => "~",
        UnaryOp::Not => "not ",
        UnaryOp::Len => "#",
    }
}

fn compare_symbol(op: CompareOp) -> &'static str {
    match op {
        CompareOp::Eq => "==",
        CompareOp::Lt => "<",
        CompareOp::Le => "<=",
    }
}
