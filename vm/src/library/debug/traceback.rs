//! Tracebacks.

use super::{thread_argument, with_stack};
use crate::error::Result;
use crate::heap::Gc;
use crate::library::buffer::Buffer;
use crate::native::{Args, Ret};
use crate::object::{Frame, Stack, Table};
use crate::value::Value;
use crate::vm::Vm;

/// How many levels a long traceback shows at its start, and at its end.
const FIRST_SHOWN: usize = 10;
const LAST_SHOWN: usize = 11;

fn named_entries(table: Gc<Table>) -> impl Iterator<Item = (&'static [u8], Value)> {
    let entries = std::iter::successors(table.next_from(0), move |&(.., at)| table.next_from(at));
    entries.filter_map(|(key, value, _)| Some((key.as_str()?.bytes(), value)))
}

impl Vm {
    /// The name under which a loaded module holds `function`, such as `string.rep` or `print`.
    pub fn global_name(&self, function: Value) -> Option<Vec<u8>> {
        let (_, loaded) = named_entries(self.registry).find(|(name, _)| *name == b"_LOADED")?;
        let name = named_entries(loaded.as_table()?).find_map(|(module_name, module)| {
            if module == function {
                return Some(module_name.to_vec());
            }
            let (name, _) = named_entries(module.as_table()?).find(|&(_, v)| v == function)?;
            Some([module_name, b".", name].concat())
        })?;
        Some(name.strip_prefix(b"_G.").unwrap_or(&name).to_vec())
    }
}

fn describe_level(vm: &Vm, stack: &Stack, index: usize, out: &mut Buffer) {
    let frame = &stack.frames[index];
    let position = stack.position(frame).filter(|(proto, _)| !proto.chunk.is_library);
    let source = position.map_or(b"[C]".to_vec(), |(proto, _)| proto.chunk.short_name());
    let line = position.and_then(|(proto, pc)| proto.line(pc));
    let line = line.map_or(String::new(), |line| format!("{line}:"));
    out.add(&[b"\n\t", &source[..], b":", line.as_bytes(), b" in "].concat());
    let global = vm.global_name(stack.visible_function(index)).map(|name| ("function", name));
    let first_line = position.map(|(proto, _)| proto.function.first_line);
    out.add(&match (global.or_else(|| stack.function_name(index)), first_line) {
        (Some((kind, name)), _) => [kind.as_bytes(), b" '", &name, b"'"].concat(),
        (_, Some(0)) => b"main chunk".to_vec(),
        (_, Some(line)) => [b"function <", &source[..], format!(":{line}>").as_bytes()].concat(),
        (_, None) => b"?".to_vec(),
    });
    if frame.flags & Frame::TAIL != 0 {
        out.add(b"\n\t(...tail calls...)");
    }
}

pub fn traceback(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (thread, n) = thread_argument(vm, args);
    let message = vm.heap.coerce_to_string(args.get(n));
    if message.is_none() && !args.get(n).is_nil() {
        return Ret::one(args.get(n));
    }
    let first = args.int_or(n + 1, (thread == vm.thread).into())?;
    let mut out = Buffer::take(vm);
    if let Some(message) = message {
        out.add(message.bytes());
        out.push(b'\n');
    }
    out.add(b"stack traceback:");
    with_stack(vm, thread, |stack| {
        let levels: Vec<usize> = stack.levels().skip(first as usize).collect();
        let is_long = levels.len() > FIRST_SHOWN + LAST_SHOWN + 1;
        let skipped = if is_long { FIRST_SHOWN..levels.len() - LAST_SHOWN } else { 0..0 };
        for (place, &index) in levels.iter().enumerate() {
            if !skipped.contains(&place) {
                describe_level(vm, stack, index, &mut out);
            } else if place == skipped.start {
                // The reference counts one level fewer than it skips.
                out.add(format!("\n\t...\t(skipping {} levels)", skipped.len() - 1).as_bytes());
            }
        }
    });
    Ret::one(out.finish(vm))
}
