//! `collectgarbage`.

use moonwake_heap::{Frame, Value};

use super::{Part, private};
use crate::error::Result;
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::Vm;

pub(super) const PART: Part = Part {
    module: "_G",
    natives: &[&NativeDef::new("collectgarbage", Access::Frames, collectgarbage)],
    code: "",
    finish: |_, _| Ok(()),
};

#[derive(Clone, Copy, PartialEq)]
enum Request {
    Collect,
    Count,
    Step,
    Stop,
    Restart,
    IsRunning,
    SetPause,
    SetStepMultiplier,
    Incremental,
    Generational,
}

const REQUESTS: &[(&str, Request)] = &[
    ("collect", Request::Collect),
    ("count", Request::Count),
    ("step", Request::Step),
    ("stop", Request::Stop),
    ("restart", Request::Restart),
    ("isrunning", Request::IsRunning),
    ("setpause", Request::SetPause),
    ("setstepmul", Request::SetStepMultiplier),
    ("incremental", Request::Incremental),
    ("generational", Request::Generational),
];

fn collectgarbage(vm: &mut Vm, args: Args) -> Result<Ret> {
    let request = args.choice(vm, 1, Some("collect"), REQUESTS)?;
    if vm.stack.frames.last().is_some_and(|frame| frame.flags & Frame::FINALIZING != 0) {
        return Ret::one(Value::NIL);
    }
    if matches!(request, Request::Collect | Request::Step) {
        // The size of the heap depends on the JIT, so the price is that of a small one.
        vm.spend(1000 * Vm::STEPS_PER_UNIT)?;
    }
    let settings = &mut vm.library.collector;
    let outcome = match request {
        Request::Collect => {
            vm.collect(true, vm.stack.frame_end());
            finalize(vm, 0.into())
        }
        Request::Count => Ret::one(vm.program_bytes() as f64 / 1024.0),
        Request::Step => {
            let bytes = (args.int_or(2, 0)?.max(0) as usize).saturating_mul(1024);
            let is_full = vm.heap.request_step(bytes, !settings.is_generational);
            let before = vm.heap.completed_majors();
            vm.collect(is_full, vm.stack.frame_end());
            finalize(vm, (vm.heap.completed_majors() > before).into())
        }
        Request::Stop | Request::Restart => {
            vm.heap.set_stopped(request == Request::Stop);
            Ret::one(0)
        }
        Request::IsRunning => Ret::one(!vm.heap.is_stopped()),
        Request::SetPause => Ret::one(std::mem::replace(&mut settings.pause, args.int_or(2, 0)?)),
        Request::SetStepMultiplier => {
            Ret::one(std::mem::replace(&mut settings.step_multiplier, args.int_or(2, 0)?))
        }
        Request::Incremental | Request::Generational => {
            let is_generational = request == Request::Generational;
            for (n, setting) in [(2, &mut settings.pause), (3, &mut settings.step_multiplier)] {
                let wanted = args.int_or(n, 0)?;
                if wanted != 0 && !is_generational {
                    *setting = wanted;
                }
            }
            let was = std::mem::replace(&mut settings.is_generational, is_generational);
            Ret::one(vm.word(if was { "generational" } else { "incremental" }))
        }
    };
    vm.heap.set_pace(vm.library.collector.pause, vm.library.collector.step_multiplier);
    outcome
}

/// Runs the finalizers that are due, and then returns `result`.
fn finalize(vm: &mut Vm, result: Value) -> Result<Ret> {
    if !vm.heap.has_due_finalizers() {
        return Ret::one(result);
    }
    let run_finalizers = private(vm, "run_finalizers");
    vm.call_instead(run_finalizers, [result])
}
