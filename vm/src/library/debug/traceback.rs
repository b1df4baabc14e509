//! Tracebacks.

use moonwake_heap::{Frame, Stack};

use super::{thread_argument, with_stack};
use crate::error::Result;
use crate::exec::Levels;
use crate::library::buffer::Buffer;
use crate::native::{Args, Ret};
use crate::vm::Vm;

/// How many levels a long traceback shows at its start, and at its end.
const FIRST_SHOWN: usize = 10;
const LAST_SHOWN: usize = 11;

fn describe_level(
    stack: &Stack,
    index: usize,
    global_name: Option<Vec<u8>>,
    out: &mut Buffer,
) -> Result<()> {
    let frame = &stack.frames[index];
    let position = stack.position(frame).filter(|(proto, _)| !proto.chunk.is_library);
    let source = position.map_or(b"[C]".to_vec(), |(proto, _)| proto.chunk.short_name());
    let line = position.and_then(|(proto, pc)| proto.line(pc));
    let line = line.map_or(String::new(), |line| format!("{line}:"));
    out.add(&[b"\n\t", &source[..], b":", line.as_bytes(), b" in "].concat())?;
    let global = global_name.map(|name| ("function", name));
    let first_line = position.map(|(proto, _)| proto.function.first_line);
    out.add(&match (global.or_else(|| stack.function_name(index)), first_line) {
        (Some((kind, name)), _) => [kind.as_bytes(), b" '", &name, b"'"].concat(),
        (_, Some(0)) => b"main chunk".to_vec(),
        (_, Some(line)) => [b"function <", &source[..], format!(":{line}>").as_bytes()].concat(),
        (_, None) => b"?".to_vec(),
    })?;
    if frame.flags & Frame::TAIL != 0 {
        out.add(b"\n\t(...tail calls...)")?;
    }
    Ok(())
}

pub fn traceback(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (thread, n) = thread_argument(vm, args);
    let message = vm.coerce_to_string(args.get(n));
    if message.is_none() && !args.get(n).is_nil() {
        return Ret::one(args.get(n));
    }
    let first = args.int_or(n + 1, (thread == vm.thread).into())?;
    let mut out = Buffer::take(vm);
    if let Some(message) = message {
        out.add(message.bytes())?;
        out.push(b'\n')?;
    }
    out.add(b"stack traceback:")?;
    with_stack(vm, thread, |stack| -> Result<()> {
        let levels = || stack.levels().skip(first as usize);
        // The reference counts one level fewer than it skips.
        let counted = levels().count().saturating_sub(FIRST_SHOWN + LAST_SHOWN + 1);
        let skipped = if counted > 0 { counted + 1 } else { 0 };
        let levels: Vec<usize> =
            levels().take(FIRST_SHOWN).chain(levels().skip(FIRST_SHOWN + skipped)).collect();
        let functions: Vec<_> = levels.iter().map(|&at| stack.visible_function(at)).collect();
        for (place, name) in vm.global_names(&functions).into_iter().enumerate() {
            if place == FIRST_SHOWN && counted > 0 {
                out.add(format!("\n\t...\t(skipping {counted} levels)").as_bytes())?;
            }
            describe_level(stack, levels[place], name, &mut out)?;
        }
        Ok(())
    })?;
    Ret::one(out.finish(vm)?)
}
