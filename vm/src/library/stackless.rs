//! The module `moonwake.stackless`: operations on the frames of coroutines.
//!
//! Invariant: `build` believes nothing but a frame's function, resume point and values. How frames
//! hang together follows from the instruction at each resume point, so no data can make a stack
//! that the interpreter could not have made itself, other than in its values.

use moonwake_heap::{
    Closure, Frame, Gc, Lowered, Proto, Stack, Status, Table, Thread, Value, Want,
};
use moonwake_syntax::{Instr, Pc};

use super::coroutine::thread;
use super::private;
use crate::error::{Error, Result};
use crate::exec::{Call, Levels};
use crate::native::{Access, Args, Defined, NativeDef, Ret};
use crate::vm::Vm;

/// The range of `limit`. Stack indexes have 32 bits.
const LIMITS: std::ops::RangeInclusive<i64> = 100..=50_000_000;

static FUNCTIONS: [NativeDef; 7] = [
    NativeDef::new("stackless.depth", Access::Frames, |vm, _| {
        Ret::one(vm.stack.levels().count() as i64 - 1)
    }),
    NativeDef::new("stackless.limit", Access::Frames, limit),
    NativeDef::new("stackless.switch", Access::Frames, |vm, args| {
        let thread = thread(args)?;
        vm.return_all(args.from(2))?;
        vm.hand_over_to(thread)
    }),
    NativeDef::new("stackless.throw", Access::Frames, |vm, args| {
        vm.throw_into(thread(args)?, args.any(2)?)
    }),
    NativeDef::new("stackless.clone", Access::Frames, clone),
    NativeDef::new("stackless.frames", Access::Frames, frames),
    NativeDef::new("stackless.build", Access::Frames, build),
];

/// Stands for a captured variable among a frame's values, and gives its content when called.
static VARIABLE: NativeDef =
    NativeDef::new("stackless.variable", Access::ReadsTables, |_, args| {
        Ret::one(args.callee().upvalue(0).as_cell().map(|cell| cell.value.get()))
    });

/// What `require` runs.
pub static LOADER: NativeDef = NativeDef::new("stackless.loader", Access::NoTables, |vm, _| {
    let module = vm.heap.new_table();
    for def in &FUNCTIONS {
        let function = vm.new_native(def, &[]);
        module.set_field(&mut vm.heap, def.name.trim_start_matches("stackless."), function)?;
    }
    Ret::one(module)
});

fn suspended(args: Args) -> Result<Gc<Thread>> {
    let is_suspended =
        |thread: &Gc<Thread>| matches!(thread.status.get(), Status::Fresh | Status::Suspended);
    Some(thread(args)?)
        .filter(is_suspended)
        .ok_or_else(|| Error::argument(1, "coroutine is not suspended"))
}

fn limit(vm: &mut Vm, args: Args) -> Result<Ret> {
    let old = vm.frame_limit as i64;
    let new = args.int_or(1, old)?;
    if !LIMITS.contains(&new) {
        return Err(Error::argument(
            1,
            format!("limit must be from {} to {}", LIMITS.start(), LIMITS.end()),
        ));
    }
    vm.frame_limit = new as usize;
    Ret::one(old)
}

fn coroutine_of(vm: &mut Vm, mut stack: Stack, status: Status) -> Result<Ret> {
    let thread = vm.heap.new_thread(Value::NIL);
    thread.stack.swap(&mut stack);
    thread.status.set(status);
    Ret::one(thread)
}

fn clone(vm: &mut Vm, args: Args) -> Result<Ret> {
    let original = suspended(args)?;
    vm.heap.stop_appending_in_place();
    let stack = original.stack.borrow();
    if stack.frames.iter().any(|frame| frame.want == Want::CONTINUATION) {
        return Err(Error::argument(1, "coroutine waits in a function of the host or of C"));
    }
    let mut copy = Stack::new(vm.heap.meter());
    vm.heap.reserve(&mut copy.values, stack.values.len())?;
    vm.heap.reserve(&mut copy.frames, stack.frames.len())?;
    copy.values.extend_from_slice(&stack.values);
    copy.frames.extend_from_slice(&stack.frames);
    coroutine_of(vm, copy, original.status.get())
}

/// The call that the instruction at `pc` waits for, in a frame whose registers start at `base`.
fn awaited_call(proto: Gc<Proto>, pc: Pc, base: usize) -> Option<Call> {
    let at = |reg: u8| base + usize::from(reg);
    let above = |results, want| Call {
        results,
        ..Call::in_place(base + proto.frame_size as usize, 0, want)
    };
    Some(match *proto.function.code.get(pc as usize)? {
        Instr::Call { func, results, .. } => Call::in_place(at(func), 0, results.into()),
        Instr::TailCall { func, .. } => Call::in_place(at(func), 0, Want::ALL),
        Instr::IterCall { base, results } => Call::in_place(at(base) + 5, 0, Want(results.into())),
        Instr::Get { dst, .. }
        | Instr::GetGlobal { dst, .. }
        | Instr::Method { dst, .. }
        | Instr::Arith { dst, .. }
        | Instr::Unary { dst, .. }
        | Instr::Concat { first: dst, count: 2 } => above(at(dst), Want::ONE),
        Instr::Set { .. } | Instr::SetGlobal { .. } | Instr::Close { open: false, .. } => {
            above(0, Want::NONE)
        }
        Instr::Compare { .. } => above(0, Want::BRANCH),
        _ => return None,
    })
}

fn packed(vm: &mut Vm, values: &[Value]) -> Result<Value> {
    // A constructor may still be running.
    values.iter().filter_map(|value| value.as_table()).for_each(|t| t.note_nil_slots(&mut vm.heap));
    let list = vm.heap.new_list(values)?;
    list.set_field(&mut vm.heap, "n", values.len() as i64)?;
    Ok(list.into())
}

fn frames(vm: &mut Vm, args: Args) -> Result<Ret> {
    vm.heap.stop_appending_in_place();
    let thread = suspended(args)?;
    let stack = thread.stack.borrow();
    let mut described = vm.heap.meter().list();
    vm.heap.reserve(&mut described, stack.frames.len() + 1)?;
    if thread.status.get() == Status::Fresh {
        described.push(describe(vm, stack.values[0], 0, &[], &[])?);
    }
    let mut liveness = rustc_hash::FxHashMap::default();
    for (index, [frame, callee]) in stack.frames.array_windows().enumerate() {
        let base = frame.base as usize;
        let is_plain = |&(proto, pc): &(Gc<Proto>, Pc)| {
            let call = awaited_call(proto, pc, base).filter(|_| !proto.is_hidden());
            call.is_some_and(|call| (call.function, call.want) == (callee.start(), callee.want))
        };
        let problem = || {
            Error::argument(
                1,
                format!("frame {} waits at a point that cannot be described", index + 1),
            )
        };
        let (proto, pc) = stack.position(frame).filter(is_plain).ok_or_else(problem)?;
        let mut values = stack.values[base..callee.start()].to_vec();
        let live = liveness.entry(proto).or_insert_with(|| proto.function.liveness())[pc as usize];
        let receiver =
            if let Instr::Method { dst, .. } = proto.instr(pc) { Some(dst + 1) } else { None };
        for (reg, value) in (0..=u8::MAX).zip(&mut values) {
            if !live.contains(reg) && receiver != Some(reg) || *value == Value::ABSENT {
                *value = Value::NIL;
            } else if value.as_cell().is_some() {
                *value = vm.new_native(&VARIABLE, &[*value]).into();
            }
        }
        let varargs = &stack.values[frame.start()..base - 1];
        described.push(describe(vm, stack.visible_function(index), pc, &values, varargs)?);
    }
    Ret::one(vm.heap.new_list(&described)?)
}

fn describe(
    vm: &mut Vm,
    function: Value,
    point: Pc,
    values: &[Value],
    varargs: &[Value],
) -> Result<Value> {
    let fields = [
        ("func", function),
        ("point", i64::from(point).into()),
        ("values", packed(vm, values)?),
        ("varargs", packed(vm, varargs)?),
    ];
    let frame = vm.heap.new_table();
    fields.into_iter().try_for_each(|(name, value)| frame.set_field(&mut vm.heap, name, value))?;
    Ok(frame.into())
}

/// The items of the list in a frame's field, if there are at most `most`.
fn unpacked(vm: &mut Vm, frame: Gc<Table>, name: &str, most: usize) -> Option<Vec<Value>> {
    let list = vm.field(frame, name).as_table()?;
    let count = vm.field(list, "n");
    let count = if count.is_nil() { list.len() as i64 } else { count.as_int()? };
    (0..=most as i64).contains(&count).then(|| (1..=count).map(|n| list.get_int(n)).collect())
}

/// The closure that runs in a frame of `function`.
fn closure_of(function: Value) -> Option<Gc<Closure>> {
    let native =
        function.as_native().filter(|native| native.def().body.is_some_and(|body| body.may_yield));
    native.and_then(|native| native.body.get()).or(function.as_closure())
}

fn push_frame(stack: &mut Stack, call: Call, pc: *const Lowered, varargs: usize, nests: bool) {
    let nesting =
        stack.frames.last().map_or(0, |caller| caller.nesting).saturating_add(nests.into());
    let (base, results) = ((call.function + varargs + 1) as u32, call.results as u32);
    stack.frames.push(Frame {
        pc,
        base,
        results,
        varargs: varargs as u32,
        want: call.want,
        flags: 0,
        nesting,
    });
}

const TOO_LARGE: &str = "does not fit in memory";

/// Adds the frame that `data` describes, as the callee of `call`, and gives the call that it makes.
fn build_frame(
    vm: &mut Vm,
    stack: &mut Stack,
    data: Value,
    call: Call,
) -> std::result::Result<Call, &'static str> {
    let data = data.as_table().ok_or("is not a table")?;
    let function = vm.field(data, "func");
    let closure = closure_of(function).ok_or("has no function that can be suspended")?;
    let proto = closure.proto;
    vm.ensure_code(proto).or(Err(TOO_LARGE))?;
    let most_varargs = if proto.function.is_vararg { Vm::MOST_VALUES } else { 0 };
    let varargs = unpacked(vm, data, "varargs", most_varargs).ok_or("has wrong varargs")?;
    let base = call.function + varargs.len() + 1;
    let pc = vm.field(data, "point").as_int().and_then(|point| Pc::try_from(point).ok());
    let next = pc.and_then(|pc| awaited_call(proto, pc, base));
    let (pc, next) = pc.zip(next).ok_or("has no resume point of its function")?;
    let values = unpacked(vm, data, "values", next.function - base).ok_or("has wrong values")?;
    let end = base + proto.frame_size as usize + 1;
    stack.reserve(&vm.heap, end).and(stack.reserve_frames(&vm.heap, 2)).or(Err(TOO_LARGE))?;
    stack.values[call.function..base - 1].copy_from_slice(&varargs);
    stack.values[base - 1] = closure.into();
    for (slot, value) in stack.values[base..].iter_mut().zip(values) {
        let variable = value.as_native().filter(|native| std::ptr::eq(native.def(), &VARIABLE));
        // It may have been moved to where the function takes it for another variable.
        variable.inspect(|_| vm.distrust_constant_cells());
        *slot = variable.map_or(value, |variable| variable.upvalue(0));
    }
    push_frame(stack, call, proto.code_at(pc + 1), varargs.len(), proto.role.get().nests);
    Ok(next)
}

fn build(vm: &mut Vm, args: Args) -> Result<Ret> {
    vm.heap.stop_appending_in_place();
    let list = args.table(1)?;
    if list.len() >= vm.frame_limit {
        return Err(Error::argument(1, "too many frames"));
    }
    if let Some(only) = list.get_int(1).as_table().filter(|_| list.len() == 1)
        && vm.field(only, "point") == 0.into()
        && let function = vm.field(only, "func")
        && function.is_function()
    {
        return Ret::one(vm.heap.new_thread(function));
    }
    super::compile_all(vm)?;
    let (mut stack, mut call) = (Stack::new(vm.heap.meter()), Call::in_place(0, 0, Want::RESUMER));
    for n in 1..=list.len() as i64 {
        let built = build_frame(vm, &mut stack, list.get_int(n), call);
        call = built.map_err(|problem| Error::argument(1, format!("frame {n} {problem}")))?;
    }
    stack.values.resize(stack.values.len().max(call.function + 1), Value::NIL);
    stack.values[call.function] = private(vm, "coroutine_yield");
    push_frame(&mut stack, call, std::ptr::null(), 0, false);
    coroutine_of(vm, stack, Status::Suspended)
}
