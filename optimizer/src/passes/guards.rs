//! `guards`: drops a guard that must pass, and follows the exit of one that must fail.
//!
//! Invariant: the path after a guard knows that its test held, and its bridge knows that it did
//! not. A guard that stays is never moved.

use moonwake_ir::{Const, Descr, Edge, Exit, Kind, Op, Opcode, Operand, Tag, TypeId};

use crate::Pass;
use crate::engine::{Optimizer, Stop};
use crate::passes::fold::wrapping;
use crate::passes::ranges::overflow_of;
use crate::range::Range;
use crate::state::{Entry, Fact};
use crate::values::{Expr, Val};

/// What a guard demands, of resolved values.
#[derive(Clone, Copy)]
pub enum Test {
    /// That the integer is not zero, or that it is.
    Truth(Val, bool),
    /// That the reference is null, or that it is not.
    Null(Val, bool),
    Equal(Val, Val),
    /// That the reference has this class, and whether it must be tested for null.
    Class(Val, TypeId, bool),
    Tag(Val, Tag),
    /// That the expression with this result overflows, or that it does not.
    Overflow(Expr, Val, bool),
    NoException,
    /// Something that only the running code can tell.
    Opaque,
}

impl Optimizer<'_> {
    /// Tells whether the path goes on past the guard.
    pub fn run_guard(&mut self, op: &Op, a: Val, b: Val) -> Result<bool, Stop> {
        let test = self.test_of(op, a, b);
        match self.decide(test) {
            Some(true) if self.has(Pass::Guards) => {
                self.credit(Pass::Guards, "cannot fail");
                return Ok(true);
            }
            Some(false) => return self.fail(op).map(|()| false),
            _ => {}
        }
        let (opcode, descr, args) = match test {
            Test::Truth(value, true) => (Opcode::GuardTrue, op.descr, [value, Val::NONE]),
            Test::Truth(value, false) => (Opcode::GuardFalse, op.descr, [value, Val::NONE]),
            Test::Null(value, true) => (Opcode::GuardIsnull, op.descr, [value, Val::NONE]),
            Test::Null(value, false) => (Opcode::GuardNonnull, op.descr, [value, Val::NONE]),
            Test::Equal(a, b) => (Opcode::GuardValue, op.descr, [a, b]),
            Test::Class(value, _, false) => (Opcode::GuardClass, op.descr, [value, Val::NONE]),
            Test::Tag(value, tag) => (Opcode::GuardTag, Descr::Tag(tag), [value, Val::NONE]),
            _ => (op.opcode, op.descr, [a, b]),
        };
        let args = self.operands(&args);
        if !self.strengthen(opcode, descr, &args, &op.exit) {
            let exit = self.guard_exit(op, test);
            self.emit(opcode, descr, &args, None, exit);
        }
        self.learn(test, true);
        Ok(true)
    }

    /// Runs an operation that tells of an overflow, together with the guard that follows it.
    pub fn run_checked(&mut self, op: &Op, guard: &Op) -> Result<bool, Stop> {
        let [a, b, _] = self.first_args(op).map(|arg| self.resolve(arg));
        let expr = self.ordered(Expr::new(wrapping(op.opcode), a, b));
        let expected = guard.opcode == Opcode::GuardOverflow;
        let site = self.site;
        if let Some(overflows) = self.overflows(expr).filter(|_| self.has(Pass::Guards)) {
            let result = self.compute(expr.opcode, a, b);
            self.define(op, result);
            self.credit(Pass::Ranges, "known overflow");
            self.note_credit();
            self.site.0 += 1;
            return if overflows == expected { Ok(true) } else { self.fail(guard).map(|()| false) };
        }
        let args = self.operands(&expr.args);
        let (result, var) = (self.name(expr, Kind::Int), self.out.add_var(Kind::Int));
        self.set_entry(result, Entry { location: Some(var), fact: self.entry(result).fact });
        if let Err(fact) = self.predict(expr) {
            self.refine(result, fact);
        }
        self.define(op, result);
        // Making the exit may emit allocations, which must not come between the two.
        let test = Test::Overflow(expr, result, expected);
        self.site.0 += 1;
        let exit = self.guard_exit(guard, test);
        self.site = site;
        self.emit(op.opcode, Descr::None, &args, Some(var), Exit::None);
        self.site.0 += 1;
        self.emit(guard.opcode, Descr::None, &[], None, exit);
        self.learn(test, true);
        Ok(true)
    }

    fn fail(&mut self, guard: &Op) -> Result<(), Stop> {
        let is_first_run = self.work == self.flow.size && self.recursion.signature().is_none();
        if self.raw.blocks.len() == 1 && is_first_run && guard.edge().is_none() {
            return Err(Stop::Contradiction(self.flow.op_ref(self.site)));
        }
        self.credit(Pass::Guards, "always fails");
        self.take_exit(&guard.exit);
        Ok(())
    }

    fn guard_exit(&mut self, guard: &Op, test: Test) -> Exit {
        match &guard.exit {
            Exit::Resume(snapshot) => Exit::Resume(self.snapshot(*snapshot)),
            Exit::Edge(edge) => {
                let (passing, block, bridge) = (self.fork(), self.block, self.new_block());
                self.block = bridge;
                self.learn(test, false);
                self.follow(edge);
                (self.state, self.block) = (passing, block);
                Exit::Edge(Box::new(Edge { target: bridge, args: Vec::new() }))
            }
            Exit::None => Exit::None,
        }
    }

    pub fn test_of(&mut self, guard: &Op, a: Val, b: Val) -> Test {
        let (a, b) = (self.resolve(a), self.resolve(b));
        match (guard.opcode, guard.descr) {
            (Opcode::GuardTrue, _) => self.truth_test(a, true),
            (Opcode::GuardFalse, _) => self.truth_test(a, false),
            (Opcode::GuardIsnull, _) => Test::Null(a, true),
            (Opcode::GuardNonnull, _) => Test::Null(a, false),
            (Opcode::GuardValue, _) => self.equality_test(a, b),
            (Opcode::GuardClass, Descr::Type(class)) => Test::Class(a, class, false),
            (Opcode::GuardNonnullClass, Descr::Type(class)) => {
                Test::Class(a, class, !self.ref_fact(a).nonnull)
            }
            (Opcode::GuardTag, Descr::Tag(tag)) => Test::Tag(a, tag),
            (Opcode::GuardNoException, _) => Test::NoException,
            _ => Test::Opaque,
        }
    }

    /// Lets the guard make a comparison itself where it can, which saves an operation.
    fn truth_test(&mut self, value: Val, truth: bool) -> Test {
        use Opcode::*;
        let Some(Expr { opcode, args, .. }) =
            self.values.as_expr(value).filter(|_| self.has(Pass::Guards))
        else {
            return Test::Truth(value, truth);
        };
        let [a, b] = args.map(|arg| self.resolve(arg));
        let equal = truth == matches!(opcode, IntEq | PtrEq | IntIsZero);
        match (opcode, self.values.as_const(b)) {
            (IntIsTrue | IntIsZero, _) | (IntEq | IntNe, Some(Const::Int(0))) => {
                Test::Truth(a, !equal)
            }
            (PtrEq | PtrNe, Some(Const::Ref(0))) => Test::Null(a, equal),
            (IntEq | IntNe | PtrEq | PtrNe, Some(_)) if equal => Test::Equal(a, b),
            _ => Test::Truth(value, truth),
        }
    }

    fn equality_test(&mut self, a: Val, b: Val) -> Test {
        let [a, b] = self.ordered(Expr::new(Opcode::GuardValue, a, b)).args;
        match (self.parts(a), self.parts(b), self.values.as_const(b)) {
            (Some((left, a)), Some((right, b)), _) if left == right => {
                self.equality_test(self.resolve(a), self.resolve(b))
            }
            (.., Some(Const::Dyn(tag, _))) if self.payload_kind(tag).is_none() => Test::Tag(a, tag),
            _ => Test::Equal(a, b),
        }
    }

    /// Whether the test holds, if the path knows.
    pub fn decide(&mut self, test: Test) -> Option<bool> {
        match test {
            Test::Truth(value, truth) => self.truth(value).map(|found| found == truth),
            Test::Null(value, null) => {
                let nothing = self.values.constant(Const::Ref(0));
                self.same_object(value, nothing).map(|found| found == null)
            }
            Test::Equal(a, b) => match self.values.kind(a) {
                Kind::Int => self.ints_equal(a, b),
                Kind::Ref => self.same_object(a, b),
                _ if a == b => Some(true),
                Kind::Dyn if self.range(a).meet(self.range(b)).is_none() => Some(false),
                _ if self.values.as_const(a).and(self.values.as_const(b)).is_some() => Some(false),
                _ => self.noted(Expr::new(Opcode::GuardValue, a, b)),
            },
            Test::Class(value, ..) if self.values.as_const(value) == Some(Const::Ref(0)) => {
                Some(false)
            }
            Test::Class(value, class, _) => match self.ref_fact(value).class {
                Some(known) => Some(known == class),
                None => self.noted(Expr::about(Opcode::GuardClass, Descr::Type(class), value)),
            },
            Test::Tag(value, tag) => match self.tag(value) {
                Some(known) => Some(known == tag),
                None if self.range(value).meet(Range::constant(tag.0.into())).is_none() => {
                    Some(false)
                }
                None => {
                    // A failed test of the tag has named `tag_of`, and most values have had none.
                    self.values.find(Expr::new(Opcode::TagOf, value, Val::NONE))?;
                    let (number, expected) = self.tag_comparison(value, tag);
                    self.ints_equal(number, expected)
                }
            },
            Test::NoException => (!self.state.may_have_raised).then_some(true),
            Test::Overflow(..) | Test::Opaque => None,
        }
    }

    fn tag_comparison(&mut self, value: Val, tag: Tag) -> (Val, Val) {
        let number = self.values.expr(Expr::new(Opcode::TagOf, value, Val::NONE), Kind::Int);
        (number, self.values.int(tag.0.into()))
    }

    fn learn(&mut self, test: Test, holds: bool) {
        if !self.has(Pass::Guards) {
            return;
        }
        match test {
            Test::Truth(value, truth) => self.learn_truth(value, truth == holds),
            Test::Null(value, null) => {
                let nothing = self.values.constant(Const::Ref(0));
                self.learn_same_object(value, nothing, null == holds);
            }
            Test::Equal(a, b) => match self.values.kind(a) {
                Kind::Int => self.learn_ints_equal(a, b, holds, 3),
                Kind::Ref => self.learn_same_object(a, b, holds),
                _ if holds && self.values.as_const(b).is_some() => self.set_fact(a, Fact::Same(b)),
                _ => self.note_outcome(Expr::new(Opcode::GuardValue, a, b), holds),
            },
            Test::Class(value, class, _) if holds => self.learn_object(value, Some(class)),
            Test::Class(value, class, _) => {
                self.note_outcome(
                    Expr::about(Opcode::GuardClass, Descr::Type(class), value),
                    false,
                );
            }
            Test::Tag(value, tag) if holds => self.narrow(value, Range::constant(tag.0.into())),
            Test::Tag(value, tag) => {
                let (number, expected) = self.tag_comparison(value, tag);
                self.learn_ints_equal(number, expected, false, 0);
            }
            Test::Overflow(expr, _, expected) if expected == holds => {
                self.note_outcome(overflow_of(expr), true);
            }
            Test::Overflow(expr, result, _) => self.learn_exact(expr, result),
            Test::NoException => self.state.may_have_raised = !holds,
            Test::Opaque => {}
        }
    }

    /// Notes whether two resolved references are equal.
    pub fn learn_same_object(&mut self, a: Val, b: Val, same: bool) {
        let comparison = self.ordered(Expr::new(Opcode::PtrEq, a, b));
        let [a, b] = comparison.args;
        if self.values.as_const(a).is_some()
            || self.contents_of(a).or(self.contents_of(b)).is_some()
        {
            return;
        }
        match (self.values.as_const(b).map(Operand::Const), same) {
            (Some(Operand::NULL), false) => self.learn_object(a, None),
            (Some(_), true) => {
                if let Some(class) = self.ref_fact(a).class {
                    self.learn_object(b, Some(class));
                }
                self.set_fact(a, Fact::Same(b));
            }
            _ => self.note_outcome(comparison, same),
        }
    }
}
