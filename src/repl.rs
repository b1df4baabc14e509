//! The interactive prompt, with line editing on a terminal.

use std::io::IsTerminal;

use moonwake_vm::{Error, Lua, Source, read_input_line, write_output};
use rustyline::DefaultEditor;
use rustyline::error::ReadlineError;

use crate::complain;
use crate::session::message;
use crate::signals::interruptibly;

enum Input {
    Line(Vec<u8>),
    /// Ctrl-C at the prompt.
    Cancelled,
    End,
}

struct Prompt<'a> {
    lua: &'a mut Lua,
    editor: Option<DefaultEditor>,
}

impl Prompt<'_> {
    fn read(&mut self, global: &str, default: &str) -> Result<Input, Error> {
        let prompt = match self.lua.global_text(global) {
            Err(exit @ Error::Exit(_)) => return Err(exit),
            text => text.ok().flatten().unwrap_or(default.into()),
        };
        let Some(editor) = &mut self.editor else {
            write_output(&prompt);
            return Ok(read_input_line().map_or(Input::End, Input::Line));
        };
        // The editor writes past the buffer that `io.write` fills.
        write_output(b"");
        Ok(match editor.readline(&*String::from_utf8_lossy(&prompt)) {
            Ok(line) => {
                editor.add_history_entry(&line).ok();
                Input::Line(line.into())
            }
            Err(ReadlineError::Interrupted) => Input::Cancelled,
            Err(_) => Input::End,
        })
    }

    fn attempt(&mut self, code: &[u8]) -> Result<(), Error> {
        interruptibly(|| self.lua.run_and_print(Source::Bytes { code, name: b"=stdin" }))
    }

    /// Runs a line as an expression, or else as the start of some statements.
    fn evaluate(&mut self, line: Vec<u8>) -> Result<(), Error> {
        let mut code =
            line.strip_prefix(b"=").map(|rest| [b"return ", rest].concat()).unwrap_or(line);
        match self.attempt(&[b"return ", &code[..], b";"].concat()) {
            Err(Error::Load(_)) => {}
            outcome => return outcome,
        }
        loop {
            let outcome = self.attempt(&code);
            if !outcome.as_ref().is_err_and(Error::is_incomplete_input) {
                return outcome;
            }
            match self.read("_PROMPT2", ">> ")? {
                Input::Line(line) => code.extend([b"\n", &line[..]].concat()),
                Input::Cancelled => return Ok(()),
                Input::End => return outcome,
            }
        }
    }
}

/// Runs what is typed until the input ends. It fails only if that code exits.
pub fn run(lua: &mut Lua) -> Result<(), Error> {
    let editor = std::io::stdin().is_terminal().then(DefaultEditor::new).and_then(Result::ok);
    let mut prompt = Prompt { lua, editor };
    loop {
        match prompt.read("_PROMPT", "> ")? {
            Input::Line(line) => match prompt.evaluate(line) {
                Ok(()) => {}
                Err(exit @ Error::Exit(_)) => return Err(exit),
                Err(error) => complain(&[&message(error)]),
            },
            Input::Cancelled => {}
            Input::End => break,
        }
    }
    if prompt.editor.is_none() {
        write_output(b"\n");
    }
    Ok(())
}
