//! Raising an error: its message, its handler, the variables that it closes, and who catches it.
//!
//! Handlers and `__close` methods are Lua code, so they are called through routines of the library
//! that end by raising the error again, this time as handled.

use moonwake_heap::{Catch, Event, Frame, Gc, Resumer, Stack, Str, Value, Want};

use super::Levels;
use super::call::Call;
use crate::error::{Error, Fault, Result, compose};
use crate::vm::Vm;

/// The values that wait to be closed in the frames from `first` on, in order of declaration.
pub fn pending_closables(stack: &Stack, first: usize) -> Vec<Value> {
    let mut pending = Vec::new();
    for frame in &stack.frames[first..] {
        let Some((proto, pc)) = stack.position(frame) else {
            // A native's are in place of its arguments, after a mark.
            let own = &stack.values[frame.base as usize..][..frame.varargs as usize];
            pending.extend(own.strip_prefix(&[Value::ABSENT]).unwrap_or_default());
            continue;
        };
        let waiting = proto.function.closables.iter().filter(|c| c.scope.contains(&pc));
        let values = waiting.map(|c| stack.values[frame.base as usize + usize::from(c.reg)]);
        pending.extend(values.filter(|value| value.is_truthy()));
    }
    pending
}

/// The innermost frame that catches errors, and its message handler or nil.
fn catcher(vm: &Vm) -> Option<(usize, Value)> {
    let (stack, roots) = (&vm.stack, &vm.library.roots);
    stack.frames.iter().enumerate().rev().find_map(|(index, frame)| {
        if frame.want == Want::HOST && stack.function(frame) == roots.host {
            return Some((index, roots.host_handler));
        }
        match stack.closure(frame)?.proto.role.get().catch {
            Catch::No => None,
            Catch::Plain => Some((index, Value::NIL)),
            Catch::WithHandler => Some((index, stack.values[frame.base as usize + 1])),
        }
    })
}

impl Vm {
    pub fn raise(&mut self, fault: Fault) -> Result<()> {
        let is_handled = matches!(fault, Fault::Handled(_));
        let error = self.error_value(fault)?;
        let catcher = catcher(self);
        let handler = catcher.map_or(Value::NIL, |(_, handler)| handler);
        if !is_handled && !handler.is_nil() {
            return self.call_handler(handler, error);
        }
        let is_kept = catcher.is_none() && self.thread.resumed_by.get() == Resumer::Resume;
        let survivors = catcher.map_or(0, |(index, _)| index + 1);
        let pending = if is_kept { Vec::new() } else { pending_closables(&self.stack, survivors) };
        if !pending.is_empty() {
            self.unwind(survivors);
            let at = self.stack.frame_end();
            self.close_all(at, &pending, handler, Some(error), Want::NONE)?;
            // A coroutine that an error has ended is only being closed, and cannot be suspended.
            if catcher.is_none() {
                self.frame_mut().flags |= Frame::NO_YIELD;
            }
            return Ok(());
        }
        if catcher.is_none() {
            return self.fail_coroutine(error);
        }
        self.unwind(survivors);
        let first = self.frame().start();
        self.place(first, &[Value::FALSE, error])?;
        self.return_values(first, 2)
    }

    /// Ends all but this many frames, without a return.
    #[inline]
    pub fn unwind(&mut self, survivors: usize) {
        self.stack.frames.truncate(survivors);
        self.thread.note_unwinding(survivors);
    }

    /// Says which values to close if an error ends the running native. It loses its arguments.
    pub fn set_native_closables(&mut self, pending: &[Value]) -> Result<()> {
        let base = self.frame().base as usize;
        self.place(base + 1, pending)?;
        self.stack.values[base] = if pending.is_empty() { Value::NIL } else { Value::ABSENT };
        self.frame_mut().varargs = 1 + pending.len() as u32;
        Ok(())
    }

    fn call_handler(&mut self, handler: Value, error: Value) -> Result<()> {
        let (at, handle) = (self.stack.frame_end(), self.field(self.private, "handle"));
        self.place(at, &[handle, handler, error])?;
        self.call(Call { flags: Frame::HANDLING, ..Call::in_place(at, 2, Want::NONE) })
    }

    /// Calls the routine that closes `pending`, and then raises the last error if there is one.
    pub fn close_all(
        &mut self,
        at: usize,
        pending: &[Value],
        handler: Value,
        error: Option<Value>,
        want: Want,
    ) -> Result<()> {
        let close_all = self.field(self.private, "close_all");
        let pending = self.heap.new_list(pending)?.into();
        let call = [close_all, pending, handler, error.is_some().into(), error.into()];
        self.call_above(at, &call, want)
    }

    /// The `__close` of a value that had one when it was declared. Only an instruction that closes
    /// it names the metamethod in its error.
    pub fn close_method(&mut self, value: Value, is_instruction: bool) -> Result<Value> {
        let method = self.metamethod(value, Event::Close);
        if !method.is_function() && self.metamethod(method, Event::Call).is_nil() {
            let name = self.type_name(method);
            let origin = if is_instruction { " (metamethod 'close')" } else { "" };
            return Err(Error::runtime(format!("attempt to call a {name} value{origin}")));
        }
        Ok(method)
    }

    /// `message`, after the position of a level of the stack.
    pub fn with_position(&mut self, level: usize, message: Gc<Str>) -> Result<Value> {
        let position = self.stack.position_of_level(level);
        if position.is_empty() {
            return Ok(message.into());
        }
        let position = self.heap.small_string(&position);
        Ok(self.heap.concat([position, message].into_iter())?.into())
    }

    pub fn error_value(&mut self, fault: Fault) -> Result<Value> {
        let (level, message) = match fault {
            Fault::Value(value) | Fault::Handled(value) => return Ok(value),
            Fault::Halt(_) | Fault::OutOfMemory | Fault::Unwind => return Err(fault.into()),
            Fault::Message(message) => return self.with_position(1, message),
            Fault::Runtime(message) => (0, message),
            Fault::Library(message) => (1, message),
            Fault::Argument(n, problem) => (1, self.argument_message(n, &problem)),
            Fault::ArgumentType(n, expected, got) => {
                let got = match got {
                    Some(value) if value.tag() == moonwake_heap::Tag::Light => {
                        "light userdata".into()
                    }
                    Some(value) => self.type_name(value),
                    None => "no value".into(),
                };
                (1, self.argument_message(n, format!("{expected} expected, got {got}").as_bytes()))
            }
        };
        Ok(self.string([self.stack.position_of_level(level), message].concat())?)
    }

    /// The error of the next instruction, which must be sure to fail before it has any effect.
    pub fn message_of_next_instruction(&mut self) -> Option<Gc<Str>> {
        let message = self.step().err().and_then(|error| self.error_value(*error.0).ok());
        self.repeat_instruction();
        message?.as_str()
    }

    fn argument_message(&mut self, mut n: usize, problem: &[u8]) -> Vec<u8> {
        let level = self.stack.levels().next();
        let called_as = level.and_then(|level| self.stack.function_name(level));
        let is_method = called_as.as_ref().is_some_and(|(kind, _)| *kind == "method");
        let global_name = |level| self.global_name(self.stack.visible_function(level));
        let own_name = || level.and_then(global_name).unwrap_or(b"?".into());
        let name = called_as.map_or_else(own_name, |(_, name)| name);
        n -= usize::from(is_method);
        if n == 0 {
            return compose(&[b"calling '", &name, b"' on bad self (", problem, b")"]);
        }
        compose(&[format!("bad argument #{n} to '").as_bytes(), &name, b"' (", problem, b")"])
    }
}
