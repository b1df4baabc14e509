//! Locals, upvalues and user values.
//!
//! Invariant: programs never see a cell or the library's own variables, and cannot change the
//! hidden state of a loop or a native, whose types the VM relies on.

use moonwake_heap::{Closure, Gc, Native, Stack, Tag, Thread, Value};

use super::{thread_argument, with_stack};
use crate::error::{Error, Result};
use crate::exec::Levels;
use crate::library::arguments::ensure;
use crate::native::{Args, Defined, Ret};
use crate::vm::Vm;

/// A place on a stack.
struct Local {
    name: String,
    slot: usize,
    is_writable: bool,
}

fn find_local(stack: &Stack, index: usize, n: i64) -> Option<Local> {
    let frame = &stack.frames[index];
    let (base, nth) = (frame.base as usize, (n.unsigned_abs() as usize).checked_sub(1)?);
    let end = stack.frames.get(index + 1).map_or(stack.frame_end(), |callee| callee.start());
    let temporary = |name: &str| {
        (n > 0 && nth < end.saturating_sub(base)).then(|| Local {
            name: name.into(),
            slot: base + nth,
            is_writable: true,
        })
    };
    let Some((proto, pc)) = stack.position(frame) else { return temporary("(C temporary)") };
    if proto.chunk.is_library {
        return None;
    }
    if n < 0 {
        let vararg =
            || Local { name: "(vararg)".into(), slot: frame.start() + nth, is_writable: true };
        return (nth < frame.varargs as usize).then(vararg);
    }
    // A generic loop's cursor has no counterpart in the reference.
    let locals = || proto.function.locals.iter().filter(|local| local.scope.contains(&pc));
    let Some(local) = locals().filter(|local| &*local.name != "(for cursor)").nth(nth) else {
        return temporary("(temporary)").filter(|_| locals().all(|l| usize::from(l.reg) != nth));
    };
    let name = if proto.chunk.is_stripped { "(temporary)" } else { &local.name };
    Some(Local {
        name: name.into(),
        slot: base + usize::from(local.reg),
        is_writable: !local.name.starts_with('('),
    })
}

/// The local that the arguments from `n` on ask for by its level and its number.
fn local_argument(vm: &mut Vm, thread: Gc<Thread>, args: Args, n: usize) -> Result<Option<Local>> {
    let (level, number) = (args.int(n)?, args.int(n + 1)?);
    vm.heap.stop_appending_in_place();
    with_stack(vm, thread, |stack| {
        let index = stack.levels().nth(level as usize);
        Ok(find_local(
            stack,
            index.ok_or_else(|| Error::argument(n, "level out of range"))?,
            number,
        ))
    })
}

pub fn getlocal(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (thread, n) = thread_argument(vm, args);
    if args.get(n).is_function() {
        let nth = args.int(n + 1)?.wrapping_sub(1) as usize;
        let proto = args.get(n).as_closure().map(|closure| closure.proto);
        let function =
            proto.as_ref().filter(|proto| !proto.chunk.is_stripped).map(|proto| &proto.function);
        let parameter = function.and_then(|f| f.locals.iter().take(f.params.into()).nth(nth));
        return Ret::one(parameter.map(|local| vm.string(&*local.name)).transpose()?);
    }
    let Some(local) = local_argument(vm, thread, args, n)? else { return Ret::one(Value::NIL) };
    let stored = with_stack(vm, thread, |stack| stack.values[local.slot]);
    let value = stored.as_cell().map_or(stored, |cell| cell.value.get());
    // Its constructor may still be running.
    value.as_table().inspect(|table| table.note_nil_slots(&mut vm.heap));
    let is_private = value.as_closure().is_some_and(|closure| closure.proto.chunk.is_library);
    let name = vm.string(local.name)?;
    vm.return_all([name, if is_private || value.tag() == Tag::Absent { Value::NIL } else { value }])
}

pub fn setlocal(vm: &mut Vm, args: Args) -> Result<Ret> {
    let (thread, n) = thread_argument(vm, args);
    let (local, value) = (local_argument(vm, thread, args, n)?, args.any(n + 2)?);
    let Some(local) = local.filter(|local| local.is_writable) else { return Ret::one(Value::NIL) };
    let mut suspended = thread.stack.borrow();
    let stack = if thread == vm.thread { &mut vm.stack } else { &mut suspended };
    match stack.values[local.slot].as_cell() {
        Some(cell) => {
            cell.set(&mut vm.heap, value);
            vm.distrust_constant_cells();
        }
        None => {
            stack.values[local.slot] = value;
            vm.heap.barrier(thread);
        }
    }
    Ret::one(vm.string(local.name)?)
}

/// How many of a native's first upvalues programs do not see.
fn hidden_upvalues(native: Gc<Native>) -> usize {
    native.def().is_foreign.into()
}

pub fn upvalue_count(function: Value) -> usize {
    let visible = |native: Gc<Native>| native.upvalues().len() - hidden_upvalues(native);
    let of_native = || function.as_native().map_or(0, visible);
    function.as_closure().map_or_else(of_native, |closure| closure.cells().len())
}

/// The index of the upvalue that argument `n + 1` asks for in the function that argument `n` is.
fn upvalue_argument(args: Args, n: usize) -> Result<Option<usize>> {
    let index = args.int(n + 1)?.wrapping_sub(1) as usize;
    Ok((index < upvalue_count(args.function(n)?)).then_some(index))
}

fn upvalue_name(vm: &mut Vm, closure: Gc<Closure>, index: usize) -> Result<Value> {
    let proto = closure.proto;
    Ok(vm.string(if proto.chunk.is_stripped {
        "(no name)"
    } else {
        &proto.function.upvalues[index].name
    })?)
}

pub fn getupvalue(vm: &mut Vm, args: Args) -> Result<Ret> {
    let Some(index) = upvalue_argument(args, 1)? else { return Ok(Ret::None) };
    let of_native = |native: Gc<Native>| native.upvalue(hidden_upvalues(native) + index);
    let results = match args.get(1).as_closure() {
        Some(closure) => [upvalue_name(vm, closure, index)?, closure.cell(index).value.get()],
        None => [vm.word(""), args.get(1).as_native().map(of_native).into()],
    };
    vm.return_all(results)
}

pub fn setupvalue(vm: &mut Vm, args: Args) -> Result<Ret> {
    let value = args.any(3)?;
    let Some(index) = upvalue_argument(args, 1)? else { return Ok(Ret::None) };
    if let Some(native) = args.get(1).as_native().filter(|native| native.def().is_foreign) {
        native.set_upvalue(&mut vm.heap, hidden_upvalues(native) + index, value);
        return Ret::one(vm.word(""));
    }
    let Some(closure) = args.get(1).as_closure() else { return Ok(Ret::None) };
    closure.cell(index).set(&mut vm.heap, value);
    vm.distrust_constant_cells();
    Ret::one(upvalue_name(vm, closure, index)?)
}

pub fn upvalueid(_: &mut Vm, args: Args) -> Result<Ret> {
    let address = |index| match args.get(1).as_closure() {
        Some(closure) => closure.cell(index).address(),
        None => args.get(1).bits() as usize + 1 + index,
    };
    Ret::one(upvalue_argument(args, 1)?.map(address).map(Value::light))
}

pub fn upvaluejoin(vm: &mut Vm, args: Args) -> Result<Ret> {
    let upvalue = |n| {
        let index = upvalue_argument(args, n)?;
        ensure(index.is_some(), n + 1, "invalid upvalue index")?;
        args.get(n)
            .as_closure()
            .zip(index)
            .ok_or_else(|| Error::argument(n, "Lua function expected"))
    };
    let ((changed, index), (other, other_index)) = (upvalue(1)?, upvalue(3)?);
    changed.cells()[index].set(Some(other.cell(other_index)));
    vm.heap.barrier(changed);
    vm.distrust_constant_cells();
    Ok(Ret::None)
}

pub fn getuservalue(vm: &mut Vm, args: Args) -> Result<Ret> {
    let index = args.int_or(2, 1)?.wrapping_sub(1) as usize;
    match args.get(1).as_userdata().and_then(|userdata| userdata.user_value(index)) {
        Some(value) => vm.return_all([value, Value::TRUE]),
        None => Ret::one(Value::NIL),
    }
}

pub fn setuservalue(vm: &mut Vm, args: Args) -> Result<Ret> {
    let index = args.int_or(3, 1)?.wrapping_sub(1) as usize;
    let userdata = args.get(1).as_userdata().ok_or_else(|| args.type_error(1, "userdata"))?;
    Ret::one(userdata.set_user_value(&mut vm.heap, index, args.any(2)?).then_some(userdata))
}
