//! The fast loop: the common cases of each instruction. Whatever else comes up, it hands the
//! untouched instruction to `step`.
//!
//! It keeps `pc` and `base` in machine registers and checks no bounds. That rests on the bytecode's
//! invariants, and on the stack having room for the running frame. Anything that may move the
//! stack or change frames is preceded by saving `pc` and followed by reloading both.

use moonwake_heap::{Closure, Frame, Gc, TableSite, Tag, Value, Want};
use moonwake_ir::MAX_RESULTS;
use moonwake_syntax::{ArithOp, CompareOp, Count, Number};

use super::common::{
    arithmetic, compare, concat, get_field, get_field_uncached, get_index, length, name_of, select,
    set_field, set_index,
};
use crate::error::Result;
use crate::exec::{Call, Code, OPEN, Op, iterate_directly, last_iteration, make_closure};
use crate::jit::Engine;
use crate::native::{Access, Args, Defined, Ret};
use crate::vm::Vm;

/// Runs until an error, until instructions must be stepped, or until a segment has returned. If the
/// coroutine is `HOOKED`, it enters no compiled code, and stops before the hook's count runs out.
#[inline(never)]
pub fn run<const HOOKED: bool>(vm: &mut Engine) -> Result<()> {
    let (mut pc, mut base): (*const Code, *mut Value);

    // SAFETY: see the module's comment. `pc` always points into the running prototype's code, and
    // the offsets in a `Code` lie within the frame at `base`.
    unsafe {
        macro_rules! stack {
            () => {
                vm.stack.values.as_mut_ptr()
            };
        }
        macro_rules! frame {
            () => {
                vm.stack.frames.last_mut().unwrap_unchecked()
            };
        }
        macro_rules! closure {
            () => {
                Gc::<Closure>::from_address(base.sub(1).read().bits() as usize)
            };
        }
        macro_rules! upvalue {
            ($index:expr) => {
                closure!().cells().get_unchecked(usize::from($index)).get().unwrap_unchecked()
            };
        }
        macro_rules! reload {
            () => {{
                let frame = frame!();
                pc = frame.pc.cast();
                let index = frame.base as usize;
                base = stack!().add(index);
            }};
        }
        reload!();
        let is_in_hook = HOOKED && frame!().flags & Frame::UNHOOKED != 0;

        'dispatch: loop {
            // If LLVM saw that most instructions keep `base`, it would nest a loop of those in a loop of
            // the rest. It could then not give each its own dispatch, as `.cargo/config.toml` asks.
            std::arch::asm!("/* {0} */", inout(reg) base, options(readonly, nostack, preserves_flags));
            let code = &*pc;
            pc = pc.add(1);
            macro_rules! at {
                ($offset:expr) => {
                    base.byte_add(usize::from($offset))
                };
            }
            macro_rules! index_of {
                ($pointer:expr) => {
                    $pointer.offset_from_unsigned(stack!())
                };
            }
            macro_rules! count {
                ($first:expr, $count:expr) => {
                    if $count == OPEN {
                        vm.stack.top - index_of!($first)
                    } else {
                        usize::from($count)
                    }
                };
            }
            /// Runs code that may do anything to the stack, and goes on wherever it leaves off.
            macro_rules! delegate {
                ($action:expr) => {{
                    frame!().pc = pc.cast();
                    $action?;
                    if vm.stepping {
                        return Ok(());
                    }
                    reload!();
                    continue 'dispatch;
                }};
            }
            /// Passes the poll at `pc` without a dispatch, if it has nothing to do.
            macro_rules! pass_poll {
                () => {{
                    let budget = (*pc).cache.get();
                    if budget > 0 && vm.heap.requests() == 0 {
                        (*pc).cache.set(budget - 1);
                        pc = pc.add(1);
                    }
                    continue 'dispatch;
                }};
            }

            'fast: {
                macro_rules! given {
                    ($option:expr) => {
                        match $option {
                            Some(value) => value,
                            None => break 'fast,
                        }
                    };
                }
                macro_rules! arith {
                    ($op:ident, $lhs:expr, $rhs:expr) => {
                        *at!(code.a) = given!(arithmetic(ArithOp::$op, $lhs, $rhs))
                    };
                }
                macro_rules! branch {
                    ($truth:expr) => {
                        if u16::from($truth) == code.c.get() {
                            pc = pc.byte_offset(code.cache.get() as isize);
                        } else {
                            // Keeps this a branch, which can be predicted, and not a select.
                            std::arch::asm!("", options(nomem, nostack, preserves_flags));
                        }
                    };
                }
                /// Calls the Lua function at `$function` if it needs only a plain frame.
                macro_rules! try_lua_call {
                    ($function:expr, $args:expr, $want:expr) => {
                        if let Some(callee) = $function.read().as_closure() {
                            let (proto, callee_base) = (callee.proto, $function.add(1));
                            let (index, depth) = (index_of!(callee_base), vm.stack.frames.len());
                            if proto.arity != u32::MAX
                                && index + proto.frame_size as usize <= vm.stack.values.len()
                                && depth < vm.stack.frames.capacity().min(vm.frame_limit)
                            {
                                for missing in $args..proto.arity as usize {
                                    callee_base.add(missing).write_volatile(Value::NIL);
                                }
                                let caller = vm.stack.frames.as_mut_ptr().add(depth - 1);
                                (*caller).pc = pc.cast();
                                (pc, base) = (proto.code_at(0).cast(), callee_base);
                                caller.add(1).write(Frame {
                                    pc: pc.cast(),
                                    base: index as u32,
                                    results: index as u32 - 1,
                                    varargs: 0,
                                    want: $want,
                                    flags: (*caller).flags & Frame::INHERITED,
                                    nesting: (*caller).nesting,
                                });
                                vm.stack.frames.set_len(depth + 1);
                                pass_poll!();
                            }
                        }
                    };
                }
                /// Returns one value, or none, to a caller that is compiled, or wants at most one or all.
                macro_rules! return_short {
                    ($value:expr, $count:expr, $otherwise:expr) => {{
                        let frame = *frame!();
                        if !matches!(frame.want, Want::ALL | Want::NONE | Want::ONE)
                            || frame.flags & Frame::AWAITED != 0
                        {
                            if frame.want != Want::COMPILED {
                                $otherwise;
                            }
                            vm.heap.context.results[0] = $value.to_slot();
                            vm.stack.top = $count;
                            vm.stack.frames.clear();
                            return Ok(());
                        }
                        if frame.want != Want::NONE {
                            *stack!().add(frame.results as usize) = $value;
                            vm.stack.top = frame.results as usize + $count;
                        }
                        vm.vm.stack.frames.set_len(vm.vm.stack.frames.len() - 1);
                        reload!();
                    }};
                }
                /// Returns the values from `$first` on, if the caller wants all or a fixed number.
                macro_rules! try_return {
                    ($first:expr, $count:expr) => {{
                        let (frame, first, count): (Frame, *mut Value, usize) =
                            (*frame!(), $first, $count);
                        if frame.want.0 >= Want::ALL.0 && frame.flags & Frame::AWAITED == 0 {
                            let wanted = usize::try_from(frame.want.0).unwrap_or(count);
                            let results = stack!().add(frame.results as usize);
                            for n in 0..wanted {
                                let value = if n < count { *first.add(n) } else { Value::NIL };
                                results.add(n).write_volatile(value);
                            }
                            if frame.want == Want::ALL {
                                vm.stack.top = frame.results as usize + count;
                            }
                            vm.vm.stack.frames.set_len(vm.vm.stack.frames.len() - 1);
                            reload!();
                            continue 'dispatch;
                        }
                    }};
                }
                macro_rules! copy_varargs {
                    () => {{
                        let count =
                            if code.b == OPEN { Count::Open } else { Count::Fixed(code.b as u8) };
                        let (to, index) = (index_of!(at!(code.a)), index_of!(base));
                        given!(vm.copy_varargs(to, count).ok());
                        base = stack!().add(index);
                    }};
                }
                macro_rules! a {
                    () => {
                        *at!(code.a)
                    };
                }
                macro_rules! b {
                    () => {
                        *at!(code.b)
                    };
                }
                macro_rules! c {
                    () => {
                        *at!(code.c.get())
                    };
                }

                if HOOKED {
                    match code.op.get() {
                        Op::Poll | Op::Enter if vm.heap.requests() == 0 => continue 'dispatch,
                        Op::Poll | Op::Enter => break 'fast,
                        op if op != Op::Diverted
                            && (is_in_hook || vm.thread.count_unless_due()) => {}
                        _ => {
                            frame!().pc = pc.sub(1).cast();
                            return Ok(());
                        }
                    }
                }
                match code.op.get() {
                    Op::Slow => break 'fast,
                    Op::Poll => {
                        if code.cache.get() <= 0 || vm.heap.requests() != 0 {
                            break 'fast;
                        }
                        code.cache.set(code.cache.get() - 1);
                    }
                    Op::Enter => {
                        given!((vm.heap.requests() == 0).then_some(()));
                        let entry = given!(vm.entry_at(code));
                        frame!().pc = pc.cast();
                        let varargs = std::mem::take(&mut frame!().varargs);
                        match vm.enter_compiled(entry) {
                            Some(count @ ..=1) => return_short!(
                                Value::read_fresh(vm.heap.context.results.as_ptr().cast()),
                                count,
                                delegate!(vm.finish_compiled(Some(count), varargs))
                            ),
                            count => delegate!(vm.finish_compiled(count, varargs)),
                        }
                    }
                    Op::Diverted => {
                        pc = pc.sub(1);
                        delegate!(vm.step_diverted());
                    }
                    Op::Move => a!() = b!(),
                    Op::MoveK => a!() = code.constant(),
                    Op::LoadNil => {
                        (0..code.b.into())
                            .for_each(|n| at!(code.a).add(n).write_volatile(Value::NIL));
                    }
                    Op::NewCell => a!() = vm.heap.new_cell(a!()).into(),
                    Op::GetCell => a!() = given!(b!().as_cell()).value.get(),
                    Op::SetCell => given!(a!().as_cell()).set(&mut vm.vm.heap, b!()),
                    Op::SetCellK => given!(a!().as_cell()).set(&mut vm.vm.heap, code.constant()),
                    Op::SetUpvalueK => upvalue!(code.b).set(&mut vm.vm.heap, code.constant()),
                    Op::GetUpvalue => a!() = upvalue!(code.b).value.get(),
                    Op::SetUpvalue => upvalue!(code.b).set(&mut vm.vm.heap, a!()),
                    Op::GetGlobal => {
                        a!() = given!(get_field(vm, code, upvalue!(code.b).value.get()))
                    }
                    Op::SetGlobal => {
                        given!(set_field(
                            &mut vm.vm.heap,
                            code,
                            upvalue!(code.b).value.get(),
                            a!()
                        ));
                    }
                    Op::GetField => a!() = given!(get_field(vm, code, b!())),
                    Op::SetField => given!(set_field(&mut vm.vm.heap, code, a!(), b!())),
                    Op::SetFieldK => {
                        let value = *closure!().proto.constants.get_unchecked(usize::from(code.b));
                        given!(set_field(&mut vm.vm.heap, code, a!(), value));
                    }
                    Op::Method => {
                        let object = b!();
                        a!() = match object.as_table() {
                            Some(table) => given!(vm.heap.look_up(table, name_of(code), true)),
                            None => given!(get_field_uncached(vm, code, object)),
                        };
                        *at!(code.a).add(1) = object;
                    }
                    Op::GetIndex => a!() = given!(get_index(code, b!(), c!())),
                    Op::GetIndexI => {
                        a!() = given!(get_index(code, b!(), (code.data as i64).into()))
                    }
                    Op::SetIndex => given!(set_index(&mut vm.vm.heap, code, a!(), b!(), c!())),
                    Op::SetIndexK => {
                        given!(set_index(&mut vm.vm.heap, code, a!(), b!(), code.constant()))
                    }
                    Op::SetIndexI => {
                        given!(set_index(
                            &mut vm.vm.heap,
                            code,
                            a!(),
                            (code.data as i64).into(),
                            b!()
                        ));
                    }
                    Op::NewTable => {
                        let site = TableSite::from_shape(Gc::from_address(code.data as usize));
                        a!() = vm.heap.new_table_at(site).into();
                    }
                    Op::SetList => {
                        let first = at!(code.a).add(1);
                        let items = std::slice::from_raw_parts(first, count!(first, code.b));
                        let table = given!(a!().as_table());
                        given!(table.set_list(&mut vm.vm.heap, code.data as usize, items).ok());
                    }
                    Op::Closure => {
                        let (proto, parent) = (Gc::from_address(code.data as usize), closure!());
                        let frame =
                            std::slice::from_raw_parts(base, parent.proto.frame_size as usize);
                        a!() = given!(make_closure(&mut vm.vm.heap, proto, parent, frame));
                    }
                    Op::Concat => {
                        a!() = given!(concat(
                            vm,
                            std::slice::from_raw_parts(at!(code.a), code.b.into())
                        ));
                    }

                    Op::Add => arith!(Add, b!(), c!()),
                    Op::Sub => arith!(Sub, b!(), c!()),
                    Op::Mul => arith!(Mul, b!(), c!()),
                    Op::Mod => arith!(Mod, b!(), c!()),
                    Op::Pow => arith!(Pow, b!(), c!()),
                    Op::Div => arith!(Div, b!(), c!()),
                    Op::FloorDiv => arith!(FloorDiv, b!(), c!()),
                    Op::And => arith!(And, b!(), c!()),
                    Op::Or => arith!(Or, b!(), c!()),
                    Op::Xor => arith!(Xor, b!(), c!()),
                    Op::Shl => arith!(Shl, b!(), c!()),
                    Op::Shr => arith!(Shr, b!(), c!()),
                    Op::AddK => arith!(Add, b!(), code.constant()),
                    Op::SubK => arith!(Sub, b!(), code.constant()),
                    Op::MulK => arith!(Mul, b!(), code.constant()),
                    Op::ModK => arith!(Mod, b!(), code.constant()),
                    Op::PowK => arith!(Pow, b!(), code.constant()),
                    Op::DivK => arith!(Div, b!(), code.constant()),
                    Op::FloorDivK => arith!(FloorDiv, b!(), code.constant()),
                    Op::AndK => arith!(And, b!(), code.constant()),
                    Op::OrK => arith!(Or, b!(), code.constant()),
                    Op::XorK => arith!(Xor, b!(), code.constant()),
                    Op::ShlK => arith!(Shl, b!(), code.constant()),
                    Op::ShrK => arith!(Shr, b!(), code.constant()),
                    Op::KAdd => arith!(Add, code.constant(), b!()),
                    Op::KSub => arith!(Sub, code.constant(), b!()),
                    Op::KMul => arith!(Mul, code.constant(), b!()),
                    Op::KDiv => arith!(Div, code.constant(), b!()),
                    Op::Neg => {
                        a!() = match given!(b!().as_number()) {
                            Number::Int(int) => int.wrapping_neg().into(),
                            Number::Float(float) => (-float).into(),
                        }
                    }
                    Op::Not => a!() = (!b!().is_truthy()).into(),
                    Op::Len => a!() = given!(length(b!())),

                    Op::Jump => pc = pc.byte_offset(code.cache.get() as isize),
                    Op::JumpBack => {
                        pc = pc.byte_offset(code.cache.get() as isize);
                        pass_poll!();
                    }
                    Op::Eq => branch!(given!(compare(CompareOp::Eq, a!(), b!()))),
                    Op::EqK => branch!(given!(compare(CompareOp::Eq, a!(), code.constant()))),
                    Op::EqSame => branch!(a!() == code.constant()),
                    Op::Lt => branch!(given!(compare(CompareOp::Lt, a!(), b!()))),
                    Op::LtK => branch!(given!(compare(CompareOp::Lt, a!(), code.constant()))),
                    Op::KLt => branch!(given!(compare(CompareOp::Lt, code.constant(), a!()))),
                    Op::Le => branch!(given!(compare(CompareOp::Le, a!(), b!()))),
                    Op::LeK => branch!(given!(compare(CompareOp::Le, a!(), code.constant()))),
                    Op::KLe => branch!(given!(compare(CompareOp::Le, code.constant(), a!()))),
                    Op::Test => branch!(a!().is_truthy()),

                    Op::ForPrep => {
                        let state = at!(code.a);
                        let (start, limit) =
                            (given!((*state).as_int()), given!((*state.add(1)).as_int()));
                        let step = given!((*state.add(2)).as_int().filter(|&step| step != 0));
                        if let Some(last) = last_iteration(start, limit, step) {
                            *state.add(1) = last.into();
                            *state.add(3) = start.into();
                        } else {
                            pc = pc.byte_offset(code.cache.get() as isize);
                        }
                    }
                    Op::ForLoop => {
                        let state = at!(code.a);
                        let index = given!((*state).as_int());
                        if index != (*state.add(1)).bits() as i64 {
                            let next = index.wrapping_add((*state.add(2)).bits() as i64).into();
                            *state = next;
                            *state.add(3) = next;
                            pc = pc.byte_offset(code.cache.get() as isize);
                            pass_poll!();
                        }
                    }
                    Op::IterCall => {
                        let state = at!(code.a);
                        let function = state.add(5);
                        if (*state).tag() == Tag::Closure {
                            (0..3).for_each(|n| *function.add(n) = *state.add(n));
                            try_lua_call!(function, 2, Want(code.b as i16));
                            break 'fast;
                        }
                        let state_values = [0, 1, 2, 3, 4].map(|n| *state.add(n));
                        let [key, value, cursor] =
                            given!((code.b <= 2).then(|| iterate_directly(state_values)).flatten());
                        (*state.add(4), *function, *function.add(1)) = (cursor, key, value);
                        if !key.is_nil() {
                            *state.add(2) = key;
                            pc = pc.add(1);
                        }
                    }
                    Op::IterNext => {
                        let control = *at!(code.a).add(5);
                        *at!(code.a).add(2) = control;
                        branch!(!control.is_nil());
                    }
                    Op::SkipFalse => given!((!a!().is_truthy()).then_some(())),

                    Op::Call => {
                        let function = at!(code.a);
                        let (args, want) =
                            (count!(function.add(1), code.b), Want(code.c.get() as i16));
                        try_lua_call!(function, args, want);
                        let call = |vm: &Vm| {
                            Call::in_place(
                                function.offset_from_unsigned(vm.stack.values.as_ptr()),
                                args,
                                want,
                            )
                        };
                        if let Some(native) = function.read().as_native()
                            && native.def().access != Access::Frames
                            && native
                                .def()
                                .body
                                .is_none_or(|body| !(body.when)(vm, Args::new(function, args)))
                        {
                            frame!().pc = pc.cast();
                            let args = Args::new(function, args);
                            match vm.account_for(true, |vm| (native.def().call)(vm, args)) {
                                Ok(Ret::One(value)) if want == Want::ONE => *function = value,
                                Ok(_) if want == Want::NONE => {}
                                outcome => {
                                    let call = call(vm);
                                    delegate!(vm.finish_native(call, outcome))
                                }
                            }
                        } else {
                            let (call, is_native) =
                                (call(vm), function.read().as_native().is_some());
                            delegate!(vm.account_for(is_native, |vm| vm.call(call)));
                        }
                    }
                    Op::TailCall => {
                        let (function, args) = (at!(code.a), count!(at!(code.a).add(1), code.b));
                        if let Some(callee) = function.read().as_closure()
                            && callee.proto.arity != u32::MAX
                            && frame!().varargs == 0
                            && frame!().flags & !(Frame::TAIL | Frame::AWAITED) == 0
                            && index_of!(base) + callee.proto.frame_size as usize
                                <= vm.stack.values.len()
                            && !closure!().proto.role.get().nests
                        {
                            let arity = callee.proto.arity as usize;
                            (0..=args.min(arity)).for_each(|n| {
                                *base.sub(1).add(n) = Value::read_fresh(function.add(n))
                            });
                            (args..arity).for_each(|n| base.add(n).write_volatile(Value::NIL));
                            frame!().flags |= Frame::TAIL;
                            pc = callee.proto.code_at(0).cast();
                            pass_poll!();
                        }
                        let is_native = function.read().as_native().is_some();
                        let function = index_of!(function);
                        delegate!(vm.account_for(is_native, |vm| vm.tail_call(function, args)));
                    }
                    Op::Return0 => return_short!(Value::NIL, 0, {
                        try_return!(base, 0);
                        break 'fast;
                    }),
                    Op::Return1 => return_short!(a!(), 1, {
                        try_return!(at!(code.a), 1);
                        break 'fast;
                    }),
                    Op::Return => {
                        let (first, count) = (index_of!(at!(code.a)), count!(at!(code.a), code.b));
                        try_return!(at!(code.a), count);
                        let frame = *frame!();
                        if frame.want == Want::COMPILED && (1..=MAX_RESULTS).contains(&count) {
                            for n in 0..count {
                                let value = Value::read_fresh(stack!().add(first + n));
                                vm.heap.context.results[n] = value.to_slot();
                            }
                            vm.stack.top = count;
                            vm.stack.frames.clear();
                            return Ok(());
                        }
                        delegate!(vm.return_values(first, count));
                    }
                    Op::Vararg => copy_varargs!(),
                    Op::VarargAfterOne => {
                        if (*pc).op.get() == Op::Call {
                            let (function, count) = (at!(code.a).sub(2), frame!().varargs as usize);
                            let varargs = std::slice::from_raw_parts(base.sub(1 + count), count);
                            let want = Want((*pc).c.get() as i16);
                            if let Some(value) = select(*function, *function.add(1), varargs, want)
                            {
                                *function = value;
                                vm.stack.top = index_of!(function) + 1;
                                pc = pc.add(1);
                                continue 'dispatch;
                            }
                        }
                        copy_varargs!();
                    }
                }
                continue 'dispatch;
            }
            pc = pc.sub(1);
            delegate!(vm.step_and_poll());
        }
    }
}
