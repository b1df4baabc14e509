//! `debug.getinfo`.

use moonwake_heap::{Frame, Gc, Proto, Stack, Table, Value};
use moonwake_syntax::Instr;

use super::{thread_argument, with_stack};
use crate::error::{Error, Result};
use crate::exec::Levels;
use crate::library::arguments::{before_zero, ensure};
use crate::native::{Args, Ret};
use crate::vm::Vm;

type Fields = Vec<(&'static str, Value)>;

/// What is known of a function, and of a call of it.
#[derive(Default)]
struct Subject {
    function: Value,
    line: Option<u32>,
    name: Option<(&'static str, Vec<u8>)>,
    is_tail_call: bool,
    /// The number of the first local that a hook's call or return passes, and how many it does.
    transfer: (usize, usize),
}

impl Subject {
    /// Finding the name takes a search of the caller's code, so it must be wanted.
    fn of_level(stack: &Stack, level: i64, wants_name: bool) -> Option<Subject> {
        let index = stack.levels().nth(usize::try_from(level).ok()?)?;
        let frame = &stack.frames[index];
        Some(Subject {
            function: stack.visible_function(index),
            line: stack.position(frame).and_then(|(proto, pc)| proto.line(pc)),
            name: wants_name.then(|| stack.function_name(index)).flatten(),
            is_tail_call: frame.flags & Frame::TAIL != 0,
            transfer: stack.transfer(index).unwrap_or_default(),
        })
    }

    fn proto(&self) -> Option<Gc<Proto>> {
        self.function.as_closure().map(|closure| closure.proto)
    }

    fn source_fields(&self, vm: &mut Vm) -> Result<Fields> {
        let proto = self.proto();
        let lines = proto.map(|proto| [proto.function.first_line, proto.function.last_line]);
        let [first, last] = lines.map_or([-1; 2], |lines| lines.map(i64::from));
        let what = match first {
            -1 => "C",
            0 => "main",
            _ => "Lua",
        };
        Ok(vec![
            ("source", proto.map_or_else(|| vm.word("=[C]"), |proto| proto.chunk.name.into())),
            (
                "short_src",
                vm.string(proto.map_or(b"[C]".into(), |proto| proto.chunk.short_name()))?,
            ),
            ("linedefined", first.into()),
            ("lastlinedefined", last.into()),
            ("what", vm.word(what)),
        ])
    }

    fn active_lines(&self, vm: &mut Vm) -> Result<Option<Gc<Table>>> {
        let Some(proto) = self.proto() else { return Ok(None) };
        vm.ensure_code(proto)?;
        let lines = vm.heap.new_table();
        for (pc, instr) in (0..).zip(&proto.function.code) {
            if let Some(line) =
                proto.line(pc).filter(|_| !matches!(instr, Instr::Enter | Instr::Loop { .. }))
            {
                lines.set_int(&mut vm.heap, line.into(), Value::TRUE)?;
            }
        }
        Ok(Some(lines))
    }

    fn fields(&self, vm: &mut Vm, option: u8) -> Result<Option<Fields>> {
        let proto = self.proto();
        let function = proto.as_ref().map(|proto| &proto.function);
        let count = |count: usize| Value::from(count as i64);
        Ok(Some(match option {
            b'S' => self.source_fields(vm)?,
            b'l' => vec![("currentline", self.line.map_or(-1, i64::from).into())],
            b'u' => vec![
                ("nups", count(super::variables::upvalue_count(self.function))),
                ("nparams", count(function.map_or(0, |function| function.params.into()))),
                ("isvararg", function.is_none_or(|function| function.is_vararg).into()),
            ],
            b'n' => vec![
                ("name", self.name.as_ref().map(|(_, name)| vm.string(name)).transpose()?.into()),
                ("namewhat", vm.string(self.name.as_ref().map_or("", |(kind, _)| kind))?),
            ],
            b'r' => {
                vec![("ftransfer", count(self.transfer.0)), ("ntransfer", count(self.transfer.1))]
            }
            b't' => vec![("istailcall", self.is_tail_call.into())],
            b'L' => vec![("activelines", self.active_lines(vm)?.into())],
            b'f' => vec![("func", self.function)],
            _ => return Ok(None),
        }))
    }
}

pub fn getinfo(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (thread, n) = thread_argument(vm, args);
    let options = args.string_or(vm, n + 1, "flnSrtu")?;
    let options = before_zero(options.bytes());
    ensure(!options.starts_with(b">"), n + 1, "invalid option '>'")?;
    let subject = if args.get(n).is_function() {
        Some(Subject { function: args.get(n), ..Subject::default() })
    } else {
        let level = args.int(n)?;
        with_stack(vm, thread, |stack| Subject::of_level(stack, level, options.contains(&b'n')))
    };
    let Some(subject) = subject else { return Ret::one(Value::NIL) };
    let info = vm.heap.new_table();
    for &option in options {
        let fields = subject.fields(vm, option)?;
        for (name, value) in fields.ok_or_else(|| Error::argument(n + 1, "invalid option"))? {
            info.set_field(&mut vm.heap, name, value)?;
        }
    }
    Ret::one(info)
}
