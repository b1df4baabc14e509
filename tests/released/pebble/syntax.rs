//! Compiles Pebble's s-expressions to instructions for a stack machine.

use moonwake_ir::Opcode;

const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy)]
pub enum Instruction {
    Int(i64),
    /// Variables lie at the bottom of the stack.
    Get(usize),
    Set(usize),
    Arithmetic(Opcode),
    Pair,
    /// 0 for the left half of a pair, and 1 for the right.
    Half(usize),
    Print,
    Jump(usize),
    JumpIfZero(usize),
    /// Starts each iteration of a loop.
    Loop,
}

#[derive(Default)]
pub struct Program {
    pub code: Vec<Instruction>,
    pub variables: Vec<String>,
}

type Tokens<'a> = std::iter::Peekable<std::str::SplitWhitespace<'a>>;

impl Program {
    pub fn parse(source: &str) -> Result<Program, String> {
        let lines = source.trim_start_matches('\u{feff}').lines();
        let bare: Vec<_> = lines.flat_map(|line| line.split(';').next()).collect();
        let spaced = bare.join(" ").replace('(', " ( ").replace(')', " ) ");
        let (mut program, mut tokens) = (Program::default(), spaced.split_whitespace().peekable());
        while tokens.peek().is_some() {
            program.form(&mut tokens, false, 0)?;
        }
        Ok(program)
    }

    fn variable(&mut self, name: &str) -> Result<usize, String> {
        if !name.starts_with(char::is_alphabetic) {
            return Err(format!("expected a name, found `{name}`"));
        }
        Ok(self.variables.iter().position(|known| known == name).unwrap_or_else(|| {
            self.variables.push(name.into());
            self.variables.len() - 1
        }))
    }

    /// Compiles an expression if `is_value`, and otherwise a statement.
    fn form(&mut self, tokens: &mut Tokens, is_value: bool, depth: usize) -> Result<(), String> {
        use Instruction::*;
        let mut next = || tokens.next().ok_or("the program ends too soon");
        let head = match next()? {
            "(" if depth < MAX_DEPTH => next()?,
            "(" => return Err("forms nest too deeply".into()),
            atom if is_value => {
                let atom = atom.parse().map(Int).or_else(|_| self.variable(atom).map(Get))?;
                self.code.push(atom);
                return Ok(());
            }
            atom => return Err(format!("expected a statement, found `{atom}`")),
        };
        let (start, is_loop) = (self.code.len(), head == "while");
        let (operands, instruction) = match (head, is_value) {
            ("+", true) => (2, Arithmetic(Opcode::IntAdd)),
            ("-", true) => (2, Arithmetic(Opcode::IntSub)),
            ("*", true) => (2, Arithmetic(Opcode::IntMul)),
            ("%", true) => (2, Arithmetic(Opcode::IntFloorMod)),
            ("<", true) => (2, Arithmetic(Opcode::IntLt)),
            ("pair", true) => (2, Pair),
            ("left", true) => (1, Half(0)),
            ("right", true) => (1, Half(1)),
            ("set", false) => (1, Set(self.variable(next()?)?)),
            ("print", false) => (1, Print),
            ("if" | "while", false) => (1, JumpIfZero(0)),
            _ => return Err(format!("`{head}` makes no sense here")),
        };
        self.code.extend(is_loop.then_some(Loop));
        (0..operands).try_for_each(|_| self.form(tokens, true, depth + 1))?;
        self.code.push(instruction);
        if let JumpIfZero(_) = instruction {
            let test = self.code.len() - 1;
            while tokens.peek() != Some(&")") {
                self.form(tokens, false, depth + 1)?;
            }
            self.code.extend(is_loop.then_some(Jump(start)));
            self.code[test] = JumpIfZero(self.code.len());
        }
        tokens.next_if_eq(&")").map(drop).ok_or(format!("expected `)` to end `{head}`"))
    }
}
