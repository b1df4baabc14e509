//! The interactive prompt, with line editing on a terminal.

use std::io::{ErrorKind, IsTerminal};

use moonwake::{Error, Function, Lua, Result, Value, Variadic};
use moonwake_vm::command::{read_input_line, write_output};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::complain;
use crate::session::message;
use crate::signals::interruptibly;

enum Input {
    Line(Vec<u8>),
    /// Ctrl-C at the prompt, or a line that the editor cannot read.
    Cancelled,
    End,
}

struct Prompt<'a> {
    lua: &'a Lua,
    editor: Option<DefaultEditor>,
}

/// Shows an error, unless it ends the session.
fn report<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(fatal @ (Error::Exit(_) | Error::Limit(_))) => Err(fatal),
        Err(error) => {
            complain(&[&message(error)]);
            Ok(None)
        }
    }
}

impl Prompt<'_> {
    fn read(&mut self, global: &str, default: &str) -> Result<Input> {
        let custom = report(self.lua.globals().get::<Option<Value>>(global))?.flatten();
        let custom = report(custom.map(|custom| self.lua.to_text(custom)).transpose())?;
        let prompt = custom.flatten().unwrap_or(default.into());
        let Some(editor) = &mut self.editor else {
            write_output(&prompt);
            return Ok(read_input_line().map_or(Input::End, Input::Line));
        };
        // The editor writes past the buffer that `io.write` fills.
        write_output(b"");
        Ok(match editor.readline(&prompt.to_string()) {
            Ok(line) => {
                editor.add_history_entry(&line).ok();
                Input::Line(line.into())
            }
            Err(ReadlineError::Interrupted) => Input::Cancelled,
            Err(ReadlineError::Io(error)) if error.kind() == ErrorKind::InvalidData => {
                complain(&[b"the input is not UTF-8, and was dropped"]);
                Input::Cancelled
            }
            Err(_) => Input::End,
        })
    }

    /// Compiles a line as an expression, or else as the start of some statements.
    fn compile(&mut self, line: Vec<u8>) -> Result<Option<Function>> {
        let lua = self.lua;
        let compile = |code: &[u8]| lua.load(code).name("stdin").into_function();
        let mut code =
            line.strip_prefix(b"=").map(|rest| [b"return ", rest].concat()).unwrap_or(line);
        let mut compiled =
            compile(&[b"return ", &code[..], b";"].concat()).or_else(|_| compile(&code));
        while compiled.as_ref().is_err_and(Error::is_incomplete_input) {
            match self.read("_PROMPT2", ">> ")? {
                Input::Line(line) => code.extend([b"\n", &line[..]].concat()),
                Input::Cancelled => return Ok(None),
                Input::End => break,
            }
            compiled = compile(&code);
        }
        compiled.map(Some)
    }

    fn evaluate(&mut self, line: Vec<u8>) -> Result<()> {
        let Some(chunk) = self.compile(line)? else { return Ok(()) };
        let results: Variadic<Value> = interruptibly(self.lua, || chunk.call(()))?;
        if results.0.is_empty() {
            return Ok(());
        }
        let print = self.lua.globals().get::<Function>("print");
        print.and_then(|print| interruptibly(self.lua, || print.call(results))).map_err(|error| {
            let cause = match error {
                Error::Runtime { message, .. } => message.to_string(),
                Error::Conversion { problem, .. } => problem,
                fatal => return fatal,
            };
            Error::runtime(format!("error calling 'print' ({cause})"))
        })
    }
}

/// Runs what is typed until the input ends. It fails only if that code exits or meets a limit.
pub fn run(lua: &Lua) -> Result<()> {
    let editor = std::io::stdin().is_terminal().then(DefaultEditor::new).and_then(Result::ok);
    let mut prompt = Prompt { lua, editor };
    loop {
        match prompt.read("_PROMPT", "> ")? {
            Input::Line(line) => _ = report(prompt.evaluate(line))?,
            Input::Cancelled => {}
            Input::End => break,
        }
    }
    if prompt.editor.is_none() {
        write_output(b"\n");
    }
    Ok(())
}
