//! Compiles Pebble's s-expressions to instructions for a stack machine.

use moonwake_ir::Opcode;

const MAX_DEPTH: usize = 100;

#[derive(Clone, Copy)]
pub enum Instruction {
    Int(i64),
    /// A frame starts with its variables, of which the first are its parameters.
    Get(usize),
    Set(usize),
    GetGlobal(usize),
    SetGlobal(usize),
    Arithmetic(Opcode),
    Pair,
    /// 0 for the left half of a pair, and 1 for the right.
    Half(usize),
    Print,
    /// A hint: each value of its operand is a place of its own, and is a constant from here on.
    Position,
    Jump(u32),
    JumpIfZero(u32),
    /// Starts each iteration of a loop, and has the instruction after that loop.
    Loop(u32),
    /// Calls the function that starts at `entry`.
    Call {
        entry: u32,
        args: usize,
    },
    /// Starts a function, or the program, which has this many variables.
    Enter(usize),
    Return,
    Halt,
}

#[derive(Default)]
pub struct Program {
    pub name: String,
    pub source: String,
    pub code: Vec<Instruction>,
    /// The line of each instruction.
    pub lines: Vec<u32>,
    pub globals: Vec<String>,
}

impl Program {
    pub fn parse(name: &str, source: &str) -> Result<Program, String> {
        let lines = (1..).zip(source.trim_start_matches('\u{feff}').lines());
        let mut tokens = Vec::new();
        for (line, text) in lines {
            let bare = text.split(';').next().unwrap_or_default();
            let spaced = bare.replace('(', " ( ").replace(')', " ) ");
            tokens.extend(spaced.split_whitespace().map(|token| (line, token.to_owned())));
        }
        tokens.reverse();
        let program = Program { name: name.into(), source: source.into(), ..Program::default() };
        let mut parser = Parser { tokens, line: 1, program, ..Parser::default() };
        parser.emit(Instruction::Enter(0));
        while !parser.tokens.is_empty() {
            parser.form(false, 0)?;
        }
        parser.emit(Instruction::Halt);
        parser.program.code[0] = Instruction::Enter(parser.variables.len());
        Ok(parser.program)
    }

    /// Whether some jump leads to `pc`.
    pub fn is_target(&self, pc: u32) -> bool {
        use Instruction::{Jump, JumpIfZero};
        self.code
            .iter()
            .any(|&instruction| matches!(instruction, Jump(t) | JumpIfZero(t) if t == pc))
    }
}

#[derive(Default)]
struct Parser {
    /// The rest of the tokens with their lines, last first.
    tokens: Vec<(u32, String)>,
    line: u32,
    program: Program,
    /// Those of the function that is being compiled, or else of the program.
    variables: Vec<String>,
    is_in_function: bool,
    /// Each function's name, and the instruction that calls it.
    functions: Vec<(String, Instruction)>,
}

fn number(names: &mut Vec<String>, name: String) -> usize {
    names.iter().position(|known| *known == name).unwrap_or_else(|| {
        names.push(name);
        names.len() - 1
    })
}

impl Parser {
    fn next(&mut self) -> Result<String, String> {
        let (line, token) = self.tokens.pop().ok_or("the program ends too soon")?;
        self.line = line;
        Ok(token)
    }

    fn accept(&mut self, wanted: &str) -> bool {
        self.tokens.pop_if(|(_, token)| token == wanted).is_some()
    }

    fn here(&self) -> u32 {
        self.program.code.len() as u32
    }

    fn emit(&mut self, instruction: Instruction) -> usize {
        self.program.code.push(instruction);
        self.program.lines.push(self.line);
        self.program.code.len() - 1
    }

    /// The instructions that get and set a variable, or a global, whose name starts with `$`.
    fn access(&mut self, name: String) -> Result<[Instruction; 2], String> {
        use Instruction::*;
        if name.starts_with('$') {
            let global = number(&mut self.program.globals, name);
            Ok([GetGlobal(global), SetGlobal(global)])
        } else if name.starts_with(char::is_alphabetic) {
            let variable = number(&mut self.variables, name);
            Ok([Get(variable), Set(variable)])
        } else {
            Err(format!("expected a name, found `{name}`"))
        }
    }

    /// Compiles an expression if `is_value`, and otherwise a statement.
    fn form(&mut self, is_value: bool, depth: usize) -> Result<(), String> {
        use Instruction::*;
        let head = match self.next()? {
            open if open == "(" && depth < MAX_DEPTH => self.next()?,
            open if open == "(" => return Err("forms nest too deeply".into()),
            atom if is_value => {
                let atom =
                    atom.parse().map(Int).or_else(|_| self.access(atom).map(|[get, _]| get))?;
                self.emit(atom);
                return Ok(());
            }
            atom => return Err(format!("expected a statement, found `{atom}`")),
        };
        let function = self.functions.iter().rfind(|(name, _)| *name == head);
        let (operands, instruction) = match (&*head, is_value, function) {
            (_, true, Some(&(_, call @ Call { args, .. }))) => (args, call),
            ("+", true, _) => (2, Arithmetic(Opcode::IntAdd)),
            ("-", true, _) => (2, Arithmetic(Opcode::IntSub)),
            ("*", true, _) => (2, Arithmetic(Opcode::IntMul)),
            ("%", true, _) => (2, Arithmetic(Opcode::IntFloorMod)),
            ("<", true, _) => (2, Arithmetic(Opcode::IntLt)),
            ("pair", true, _) => (2, Pair),
            ("left", true, _) => (1, Half(0)),
            ("right", true, _) => (1, Half(1)),
            ("set", false, _) => (1, self.next().and_then(|name| self.access(name))?[1]),
            ("print", false, _) => (1, Print),
            ("position", false, _) => (1, Position),
            ("return", false, _) if self.is_in_function => (1, Return),
            ("if", false, _) => return self.conditional(None, depth),
            ("while", false, _) => {
                let header = self.emit(Loop(0));
                return self.conditional(Some(header), depth);
            }
            ("def", false, _) if depth == 0 => return self.function(),
            _ => return Err(format!("`{head}` makes no sense here")),
        };
        (0..operands).try_for_each(|_| self.form(true, depth + 1))?;
        self.emit(instruction);
        self.accept(")").then_some(()).ok_or(format!("expected `)` to end `{head}`"))
    }

    /// Statements up to a `)`.
    fn body(&mut self, depth: usize) -> Result<(), String> {
        while !self.accept(")") {
            self.form(false, depth + 1)?;
        }
        Ok(())
    }

    /// The rest of an `if`, or of a `while` with this header.
    fn conditional(&mut self, header: Option<usize>, depth: usize) -> Result<(), String> {
        self.form(true, depth + 1)?;
        let test = self.emit(Instruction::JumpIfZero(0));
        self.body(depth)?;
        if let Some(header) = header {
            self.emit(Instruction::Jump(header as u32));
            self.program.code[header] = Instruction::Loop(self.here());
        }
        self.program.code[test] = Instruction::JumpIfZero(self.here());
        Ok(())
    }

    /// The rest of `(def name (parameters) statements)`. Without a `return`, it gives 0.
    fn function(&mut self) -> Result<(), String> {
        let name = self.next()?;
        self.accept("(").then_some(()).ok_or(format!("expected the parameters of `{name}`"))?;
        let outer = std::mem::take(&mut self.variables);
        while !self.accept(")") {
            let parameter = self.next()?;
            self.variables.push(parameter);
        }
        let [skip, enter] = [Instruction::Jump(0), Instruction::Enter(0)].map(|i| self.emit(i));
        let call = Instruction::Call { entry: enter as u32, args: self.variables.len() };
        self.functions.push((name, call));
        self.is_in_function = true;
        self.body(0)?;
        self.is_in_function = false;
        self.emit(Instruction::Int(0));
        self.emit(Instruction::Return);
        let variables = std::mem::replace(&mut self.variables, outer);
        self.program.code[enter] = Instruction::Enter(variables.len());
        self.program.code[skip] = Instruction::Jump(self.here());
        Ok(())
    }
}
