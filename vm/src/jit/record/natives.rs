//! Records calls of natives: through their body in Lua, traced through, folded, or as they are.
//!
//! Invariant: a native that is called declines, without any effect, where its body should have run.

use moonwake_heap::{Gc, Native, Resumer, Value, Want};
use moonwake_ir::{Kind, Opcode, Operand, Var};
use moonwake_tracer::{Check, ExitId, ExitKind};

use super::calls::{MOST_VALUES, Write};
use super::emit::{Recorder, Symbol, Traced};
use super::{Recorded, Sequel, Untraceable};
use crate::builtin::{Base, Builtin};
use crate::jit::catalog::Field;
use crate::jit::helpers::{self, NEEDS_BODY};
use crate::jit::position::Link;
use crate::native::{Access, Args, Defined, NativeDef, Ret};

impl Recorder<'_, '_> {
    pub(super) fn call_native(
        &mut self,
        native: Gc<Native>,
        mut call: Vec<Traced>,
        link: Link,
        write: Write,
    ) -> Recorded<Sequel> {
        let def = native.def();
        if native.upvalues().is_empty() {
            self.promote(&mut call[0]);
        } else {
            let reference = self.payload(&mut call[0]);
            let actual = self.load(reference, Field::Definition);
            self.guard_value(
                actual,
                moonwake_ir::Const::Ref(std::ptr::from_ref(def) as u64).into(),
            );
        }
        let values: Vec<Value> = call.iter().map(|traced| traced.value).collect();
        // SAFETY: the vector holds the native and its arguments, and outlives the test.
        let args = unsafe { Args::new(values.as_ptr(), values.len() - 1) };
        if let Some(body) =
            native.body.get().filter(|_| def.body.is_some_and(|b| (b.when)(self.vm, args)))
        {
            let checked = if def.builtin == Some(Builtin::Pcall) { 0 } else { 3 };
            call.iter_mut().skip(1).take(checked).for_each(|arg| _ = self.tag(arg));
            call[0] = self.constant(body);
            return self.call_closure(body.proto, call, link, write);
        }
        if let Want::BRANCH | Want::BRANCH_NOT = link.want {
            return self.compare_by_native(def, &call, link);
        }
        match def.builtin {
            _ if write.is_some() => {}
            Some(Builtin::Error) => return self.raise(&mut call, link),
            Some(Builtin::Base(Base::Assert))
                if call.get(1).is_some_and(|it| !it.value.is_truthy()) =>
            {
                return self.refute(&call, link);
            }
            Some(Builtin::Throw) => return self.raise_handled(call.get(1)),
            Some(Builtin::Yield) => return self.yield_values(&call, link),
            Some(Builtin::Resume) => return self.resume(call, link, Resumer::Resume),
            _ if std::ptr::eq(def, &crate::library::WRAPPED) => {
                return self.resume(call, link, Resumer::Wrap);
            }
            _ => {}
        }
        let folded = self.fold_pure_call(native, &mut call, args);
        let folded = folded.or_else(|| self.fetch(native, &call[1..]));
        if let Some(results) = folded.map_or_else(
            || self.builtin(def.builtin, &mut call[1..]),
            |results| Ok(Some(results)),
        )? {
            self.start_call(link, write);
            return Ok(self.deliver(&results, link));
        }
        let (count, exit) = self.start_native(def, &call, link, write)?;
        if link.want == Want::ALL {
            return Ok(self.trace.await_call(count, exit));
        }
        self.guard_returned(count, exit);
        let wanted = if link.want == Want::RETRY { 1 } else { link.want.0 };
        let result =
            |n: i16| Symbol::unknown(self.trace.call_result(Kind::Dyn, count.into(), n as u8));
        let results: Vec<_> = (0..wanted).map(result).collect();
        Ok(self.deliver(&results, link))
    }

    /// Gives the call's count, and the exit for when that is negative.
    fn start_native(
        &mut self,
        def: &'static NativeDef,
        call: &[Traced],
        link: Link,
        write: Write,
    ) -> Recorded<(Var, ExitId)> {
        if def.access == Access::Frames && def.in_place.is_none() {
            return Err(Untraceable);
        }
        let retry = def.body.map(|_| self.exit_before(ExitKind::Retry));
        self.start_call(link, write);
        let args: Vec<_> = call.iter().map(|traced| traced.symbol.boxed).collect();
        let function = self.catalog().function(&helpers::native_call(def));
        let count = self.trace.call(function, Kind::Int, &args);
        if let Some(retry) = retry {
            let has_run = self.compute(Opcode::IntNe, &[count.into(), Operand::int(NEEDS_BODY)]);
            self.trace.guard(Check::Done(has_run), retry);
        }
        Ok((count, self.outside_exit(link, 0, count)))
    }

    /// The native has yet to run, so the trace guesses that it gives false. If it does not, the
    /// recording ends there, and the other way gets its trace from the guard.
    fn compare_by_native(
        &mut self,
        def: &'static NativeDef,
        call: &[Traced],
        link: Link,
    ) -> Recorded<Sequel> {
        let (count, exit) = self.start_native(def, call, link, None)?;
        self.guard_returned(count, exit);
        let result = Symbol::unknown(self.trace.call_result(Kind::Dyn, count.into(), 0));
        Ok(self.jump_on_truth(Traced::new(result, Value::FALSE), link.want == Want::BRANCH))
    }

    /// The results of a function that the host has declared pure, if its arguments are constants.
    /// Objects have an identity, so a call that makes one is not folded.
    fn fold_pure_call(
        &mut self,
        native: Gc<Native>,
        call: &mut [Traced],
        args: Args,
    ) -> Option<Vec<Symbol>> {
        let is_plain = |value: &Value| value.tag() <= moonwake_heap::Tag::Str;
        let is_constant = |arg: &Traced| arg.is_constant() && is_plain(&arg.value);
        if native.def().builtin != Some(Builtin::PureHostFunction)
            || !call[1..].iter().all(is_constant)
            || self.is_megamorphic()
        {
            return None;
        }
        let results = match (native.def().call)(self.vm, args).ok()? {
            Ret::One(value) => vec![value],
            Ret::Many => self.vm.returns.to_vec(),
            _ => Vec::new(),
        };
        (results.len() <= MOST_VALUES && results.iter().all(is_plain)).then_some(())?;
        self.promote(&mut call[0]);
        Some(results.into_iter().map(|value| self.constant(value).symbol).collect())
    }
}
