//! Records calls and returns: inlined, or as calls of other units.

use moonwake_heap::{Event, Gc, Proto, Want};
use moonwake_ir::{Opcode, Operand, Var};
use moonwake_syntax::{Count, Instr, Reg};
use moonwake_tracer::{Check, ExitId, ExitKind, State, Tier, Tracer, Unit};

use super::emit::{Recorder, Symbol, Traced};
use super::{Inlined, Recorded, Sequel, Untraceable};
use crate::jit::Engine;
use crate::jit::anchors::{Anchor, MOST_VARARGS};
use crate::jit::catalog::Field;
use crate::jit::nested;
use crate::jit::position::{Activity, Link, Position};

/// The most arguments or results of a recorded call.
pub const MOST_VALUES: usize = 64;
pub const DEEPEST_INLINING: usize = 16;
/// A function of at most this many instructions costs about as much to inline as to call.
const TINY: usize = 16;
/// A warm unit inlines only functions of at most this many, and into those only tinier ones, until it
/// has this size.
const SMALL: usize = 20;
const WARM_ROOM: usize = 1500;
/// Most of a long function seldom runs, so the size of its own unit tells more, if it has one. Its
/// arguments and results can then be virtual too.
const LONGEST_UNSEEN: usize = 300;
const LONGEST_INLINED: usize = 3000;
const LARGEST_INLINED_UNIT: usize = 2500;
/// A function of at most this many is inlined into itself once, which saves the calls of its leaves.
const LARGEST_UNROLLED: usize = 32;

/// A call site inlines up to this many small functions that take or give a new table.
const MOST_INLINED_TARGETS: u8 = 13;

/// A slot that the calling instruction sets before the call starts.
pub type Write = Option<(u32, Symbol)>;

/// Turns a function and its arguments into its frame's slots, which are the varargs, the function
/// and the parameters. Gives the number of varargs.
pub fn arrange(proto: Gc<Proto>, call: &mut Vec<Traced>) -> Recorded<u32> {
    let params = usize::from(proto.function.params);
    let varargs =
        if proto.function.is_vararg { (call.len() - 1).saturating_sub(params) } else { 0 };
    if varargs > MOST_VARARGS as usize || params > MOST_VALUES {
        return Err(Untraceable);
    }
    call.resize(1 + params + varargs, Traced::NIL);
    call.rotate_right(varargs);
    Ok(varargs as u32)
}

impl Recorder<'_, '_> {
    pub(super) fn call_register(
        &mut self,
        func: Reg,
        args: Count,
        want: Want,
        is_tail: bool,
    ) -> Recorded<Sequel> {
        let start = self.at(func);
        let mut call = self.values(start + 1, args)?;
        call.insert(0, self.slot(start)?);
        if !call[0].value.is_function() && self.vm.metamethod(call[0].value, Event::Call).is_nil() {
            self.metamethod(&mut call[0], Event::Call)?;
            return self.fail(&call[..1]);
        }
        self.call(call, Link { start, results: start, want, is_tail }, None)
    }

    pub(super) fn call_metamethod(
        &mut self,
        call: &[Traced],
        results: u32,
        want: Want,
        write: Write,
    ) -> Recorded<Sequel> {
        let start = self.base() + self.frame().proto.frame_size;
        self.call(call.into(), Link { start, results, want, is_tail: false }, write)
    }

    /// Calls the first of `call` with the others. A tail `link` is that of an ordinary call.
    pub(super) fn call(
        &mut self,
        mut call: Vec<Traced>,
        link: Link,
        write: Write,
    ) -> Recorded<Sequel> {
        while !call[0].value.is_function() && call.len() <= MOST_VALUES {
            let handler = self.metamethod(&mut call[0], Event::Call)?;
            call.insert(0, handler.ok_or(Untraceable)?);
        }
        if call.len() > MOST_VALUES {
            return Err(Untraceable);
        }
        match (call[0].value.as_closure(), call[0].value.as_native()) {
            (Some(closure), _) => self.call_closure(closure.proto, call, link, write),
            (_, native) => self.call_native(
                native.ok_or(Untraceable)?,
                call,
                Link { is_tail: false, ..link },
                write,
            ),
        }
    }

    pub(super) fn call_closure(
        &mut self,
        proto: Gc<Proto>,
        mut call: Vec<Traced>,
        link: Link,
        write: Write,
    ) -> Recorded<Sequel> {
        let is_loop_left = link.is_tail && self.shadow.frames.len() == 1 && self.anchor().is_loop();
        let params = usize::from(proto.function.params);
        if is_loop_left || params > MOST_VALUES {
            return Err(Untraceable);
        }
        self.vm.ensure_code(proto).or(Err(Untraceable))?;
        // Where the results decide a jump or repeat the instruction, they must be in sight.
        let want = if link.is_tail { self.frame().link.want } else { link.want };
        let must_inline =
            want.0 < Want::ALL.0 || link.is_tail && self.shadow.is_at_coroutine_root();
        // A compiled call could only yield by unwinding.
        let yielding_root = self.yieldable_root().filter(|_| proto.has_yielded.get());
        let closure = self.payload(&mut call[0]);
        self.notice_callback(&call[0], proto);
        let may_be_indirect = !must_inline && yielding_root.is_none() && !call[0].is_constant();
        if may_be_indirect && !self.spares_a_table(proto, link) && self.is_megamorphic() {
            self.forgo_promotions(&call[0]);
            if proto.function.is_vararg {
                let entry = nested::entry_of_any_function(call.len() - 1).ok_or(Untraceable)?;
                return Ok(self.call_unit(Operand::int(entry as i64), &call, link, 0, write));
            }
            self.demand(Anchor { proto, pc: 0, varargs: 0 });
            call.resize(call.len().max(1 + params), Traced::NIL);
            let proto = self.load(closure, Field::Proto);
            let arity = self.load(proto, Field::Arity);
            self.assume(true, Opcode::IntLt, &[arity, Operand::int(call.len() as i64)]);
            let entry = self.load(proto, Field::Entry);
            return Ok(self.call_unit(entry, &call, link, 0, write));
        }
        self.guard_function(&mut call[0], proto);
        let varargs = arrange(proto, &mut call)?;
        if let Some(result) = self.look_up_call(proto, &mut call, link)? {
            self.start_call(link, write);
            return Ok(self.deliver(&[result], link));
        } else if !must_inline
            && yielding_root.is_none()
            && let Some(sequel) = self.call_with_greens(&mut call, link, varargs, write)
        {
            return Ok(sequel);
        }
        if self.inlines(
            proto,
            link,
            must_inline || yielding_root.is_some() || self.trace.has_context(),
        ) {
            let link = self.start_call(link, write);
            return Ok(self.push_inlined(proto, &call, link, varargs));
        } else if must_inline {
            return Err(Untraceable);
        }
        if let Some(root) = yielding_root.filter(|_| write.is_none() && !link.is_tail) {
            return self.call_as_root(root, proto, &call, link, varargs);
        }
        self.keep(proto);
        let word = self.demand_for(Anchor { proto, pc: 0, varargs }, &mut call, link);
        let entry = self.load(word, Field::Word);
        Ok(self.call_unit(entry, &call, link, varargs, write))
    }

    /// Whether one more version of this call is worth having, because a small callee is given a new
    /// table or gives one, which could then be virtual.
    fn spares_a_table(&self, callee: Gc<Proto>, link: Link) -> bool {
        let (caller, pc) = (&self.frame().proto.function, self.frame().pc as usize);
        let is_argument = |instr: &Instr| match *instr {
            Instr::NewTable { dst, .. } => self.at(dst) > link.start,
            _ => false,
        };
        let (code, lately) = (&callee.function.code, &caller.code[pc.saturating_sub(TINY)..pc]);
        let is_result = |instr: &Instr| matches!(instr, Instr::NewTable { .. });
        let is_call = |instr: &Instr| matches!(instr, Instr::Call { .. } | Instr::TailCall { .. });
        self.trace.unit().tier() == Tier::Hot
            && (1..MOST_INLINED_TARGETS).contains(&self.version())
            && code.len() <= SMALL
            && !code.iter().any(is_call)
            && (code.iter().any(is_result) || lately.iter().any(is_argument))
    }

    /// Notes that compiled code calls this function, and gives the word that holds its entry.
    pub(super) fn demand(&mut self, function: Anchor) -> Operand {
        let cell = self.vm.jit.cell(function);
        Tracer::demand(self.vm, &cell)
    }

    /// Specializes for a closure of `proto`, or for the closure if there has only been one.
    pub(super) fn guard_function(&mut self, function: &mut Traced, proto: Gc<Proto>) {
        if proto.closures_made.get() == 1 || function.is_constant() {
            self.promote(function);
        } else {
            let closure = self.payload(function);
            let (actual, expected) = (self.load(closure, Field::Proto), self.reference(proto));
            self.guard_value(actual, expected);
        }
    }

    /// Whether this site inlines `proto`. If that `is_needed`, a call would unwind, or lose greens.
    pub(super) fn inlines(&mut self, proto: Gc<Proto>, link: Link, is_needed: bool) -> bool {
        let site = (self.call_site(link.start), proto);
        if let Some(&decision) = self.trace.unit().notes().inlining.get(&site) {
            return decision;
        }
        let (frames, size) = (&self.shadow.frames, proto.code.len());
        let first = self.shadow.coroutine_root().unwrap_or(0);
        let callers = &frames[first..frames.len() - usize::from(link.is_tail)];
        let recursion = callers.iter().filter(|frame| frame.proto == proto).count();
        let cell = self.vm.jit.cell(Anchor { proto, pc: 0, varargs: 0 });
        let own_unit = cell.unit().and_then(|id| self.vm.jit.tracer.unit(id));
        let is_large = match own_unit {
            Some(unit) => size > LONGEST_INLINED || unit.size() > LARGEST_INLINED_UNIT,
            None => size > LONGEST_UNSEEN,
        };
        let has_loop = proto.function.code.iter().any(|instr| matches!(instr, Instr::Loop { .. }));
        let room = match size {
            ..=TINY => Unit::<Engine>::MOST_OPS,
            _ if has_loop => 3000,
            _ => 5000,
        };
        let is_loop = link.is_tail && self.frame().proto == proto;
        let decision = match recursion {
            _ if frames.len() >= DEEPEST_INLINING => false,
            _ if is_loop || proto.chunk.is_library && size <= TINY => true,
            // Inlining every target of a polymorphic site, at every level, would never end.
            0 if self.version() >= 2 && frames.len() > 2 => size <= TINY / 2,
            0 => self.trace.unit().size() < room && !is_large,
            1 => {
                size <= LARGEST_UNROLLED
                    && !proto.has_yielded.get()
                    && proto == self.anchor().proto
                    && self.trace.unit().size() < 300
            }
            _ => false,
        };
        let small = if frames.len() == 1 { SMALL } else { TINY / 2 };
        let is_small = size <= small && !has_loop && self.trace.unit().size() < WARM_ROOM;
        let is_cheap = is_loop
            || proto.chunk.is_library && size <= TINY
            || proto.is_hidden()
            || is_small && recursion == 0;
        let is_postponed =
            decision && !is_needed && !is_cheap && self.trace.unit().tier() == Tier::Warm;
        if is_postponed {
            self.trace.note_would_inline(cell);
        }
        let decision = decision && !is_postponed;
        self.keep(proto);
        self.trace.notes_and_descrs().0.inlining.insert(site, decision);
        decision
    }

    /// Starts a call once its guards are done, and gives the link of the callee's frame.
    pub(super) fn start_call(&mut self, link: Link, write: Write) -> Link {
        self.shadow.top = None;
        write.inspect(|&(slot, symbol)| self.shadow.set(slot, symbol));
        let replaced = self.shadow.frames.pop_if(|_| link.is_tail);
        replaced.map_or(link, |frame| Link { is_tail: true, ..frame.link })
    }

    pub(super) fn push_inlined(
        &mut self,
        proto: Gc<Proto>,
        slots: &[Traced],
        link: Link,
        varargs: u32,
    ) -> Sequel {
        self.keep(proto);
        (link.start..).zip(slots).for_each(|(slot, value)| self.shadow.set(slot, value.symbol));
        self.shadow.push(&self.vm.jit, proto, link, varargs);
        Sequel::Continue
    }

    /// The exit for a call that is not inlined, and that gave `count`.
    pub(super) fn outside_exit(&mut self, link: Link, varargs: u32, count: Var) -> ExitId {
        self.trace.call_exit(count, |trace| {
            let frames = self.shadow.frames.len();
            let caller = self.shadow.waiting_state(self.vm, trace, frames, link.start);
            let call = Position { link, varargs, activity: Activity::Outside };
            let call = trace.intern(self.vm, caller.as_ref().map(State::position), call);
            (caller, call)
        })
    }

    pub(super) fn guard_returned(&mut self, count: Var, exit: ExitId) {
        let has_returned = self.compute(Opcode::IntGe, &[count.into(), Operand::int(0)]);
        self.trace.guard(Check::Truth(has_returned, true), exit);
    }

    /// Keeps a chain of compiled calls within the limits on nested builtins and coroutines, and
    /// gives the count to put back after the call. Near a limit, the interpreter counts exactly.
    fn count_nesting(&mut self) -> Option<Operand> {
        let nests = |frame: &&Inlined| frame.native.is_some() || frame.proto.role.get().nests;
        let nested = self.shadow.frames.iter().filter(nests).count() as i64;
        (nested > 0).then(|| {
            let word = self.vm.jit.nesting_left.operand();
            let before = self.load(word, Field::Word);
            let left = self.compute(Opcode::IntSub, &[before, Operand::int(nested)]);
            let has_room = self.compute(Opcode::IntGt, &[left, Operand::int(0)]);
            let exit = self.exit_before(ExitKind::Poll);
            self.trace.guard(Check::Truth(has_room, true), exit);
            self.store(word, Field::Word, left);
            before
        })
    }

    pub(super) fn call_unit(
        &mut self,
        entry: Operand,
        inputs: &[Traced],
        link: Link,
        varargs: u32,
        write: Write,
    ) -> Sequel {
        let nesting = self.count_nesting();
        let link = self.start_call(link, write);
        let count = self.trace.call_unit(entry, inputs.iter().map(|input| input.symbol.boxed));
        if let Some(before) = nesting.filter(|_| !self.shadow.frames.is_empty()) {
            self.store(self.vm.jit.nesting_left.operand(), Field::Word, before);
        }
        let exit = self.outside_exit(link, varargs, count);
        if !self.shadow.frames.is_empty() {
            return self.trace.await_call(count, exit);
        }
        self.guard_returned(count, exit);
        self.trace.finish_call(count)
    }

    /// Hands results that decide no jump to the innermost frame.
    pub(super) fn deliver(&mut self, results: &[Symbol], link: Link) -> Sequel {
        self.shadow.wake_frame();
        let wanted = match link.want {
            Want::ALL => results.len(),
            Want::RETRY => 1,
            Want::KEEP_TOP => 0,
            Want(count) => count as usize,
        };
        let padded = results.iter().copied().chain(std::iter::repeat(Symbol::NIL)).take(wanted);
        (link.results..).zip(padded).for_each(|(slot, symbol)| self.shadow.set(slot, symbol));
        let is_open = matches!(link.want, Want::ALL | Want::KEEP_TOP);
        self.shadow.top = is_open.then_some(link.results + wanted as u32);
        if link.want == Want::RETRY { Sequel::Continue } else { self.next_instruction() }
    }

    pub(super) fn return_values(&mut self, values: &[Traced]) -> Recorded<Sequel> {
        let link = self.frame().link;
        if values.len() > MOST_VALUES || self.shadow.frames.len() == 1 && self.anchor().is_loop() {
            return Err(Untraceable);
        }
        if self.shadow.frames.len() == 1 {
            let values: Vec<_> = values.iter().map(|value| value.symbol.boxed).collect();
            return Ok(self.trace.finish(&values));
        }
        if self.shadow.is_at_coroutine_root() {
            return self.return_from_root(values);
        }
        self.shadow.frames.pop();
        if let Want::BRANCH | Want::BRANCH_NOT = link.want {
            self.shadow.wake_frame();
            self.shadow.top = None;
            return Ok(self.jump_on_truth(
                values.first().copied().unwrap_or(Traced::NIL),
                link.want == Want::BRANCH,
            ));
        }
        self.shadow.is_after_return = true;
        Ok(self.deliver(&values.iter().map(|value| value.symbol).collect::<Vec<_>>(), link))
    }
}
