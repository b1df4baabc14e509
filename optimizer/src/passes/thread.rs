//! `thread`: keeps a path out of a join when one of the block's first guards is sure to fail on it.
//!
//! Invariant: looking ahead emits nothing and learns nothing. The copy that such a path runs ends
//! at that guard, so it holds only the few pure operations before it.

use moonwake_ir::{BlockId, Descr, Kind, OpClass, Opcode};

use crate::Pass;
use crate::engine::{Optimizer, Path};
use crate::passes::versions::{MAX_VERSIONS, group_by};
use crate::values::{Expr, Val};

/// How many operations into the block the deciding guard may be.
const LOOKAHEAD: usize = 12;

impl Optimizer<'_> {
    /// The paths that may get past the block's first guards, and groups of those that cannot.
    pub fn thread(&mut self, block: BlockId, paths: Vec<Path>) -> (Vec<Path>, Vec<Vec<Path>>) {
        if !self.has(Pass::Thread) || !self.has(Pass::Guards) {
            return (paths, Vec::new());
        }
        let (mut staying, mut leaving) = (Vec::new(), Vec::new());
        for mut path in paths {
            match self.on(&mut path, |this, args| this.failing_guard(block, args)) {
                Some(guard) => leaving.push((guard, path)),
                None => staying.push(path),
            }
        }
        let mut groups = Vec::new();
        for bound_alike in group_by(leaving, |count| count < MAX_VERSIONS) {
            groups.extend(self.group_by_virtuals(bound_alike, LOOKAHEAD, MAX_VERSIONS));
        }
        (staying, groups)
    }

    /// The position of the guard that must fail, if all before it must pass.
    fn failing_guard(&mut self, block: BlockId, args: &[Val]) -> Option<usize> {
        self.bind(block, args);
        for (position, op) in self.raw[block].ops.iter().enumerate().take(LOOKAHEAD) {
            let [a, b, _] = self.first_args(op).map(|arg| self.resolve(arg));
            let is_known = op.args.len() <= 2 && ![a, b][..op.args.len()].contains(&Val::NONE);
            match op.opcode.class() {
                OpClass::Pure => {
                    let value = is_known.then(|| self.foresee(op.opcode, op.descr, a, b)).flatten();
                    self.define(op, value.unwrap_or(Val::NONE));
                }
                OpClass::Guard if is_known => {
                    let test = self.test_of(op, a, b);
                    if !self.decide(test)? {
                        return Some(position);
                    }
                }
                _ => return None,
            }
        }
        None
    }

    /// A value that stands for the result of a pure operation, without computing it.
    fn foresee(&mut self, opcode: Opcode, descr: Descr, a: Val, b: Val) -> Option<Val> {
        let expr = Expr::new(opcode, a, b);
        match (opcode, descr) {
            (Opcode::Box, Descr::Tag(tag)) if a != Val::NONE && self.has(Pass::Boxes) => {
                Some(self.boxed(tag, a))
            }
            (Opcode::Unbox, Descr::Tag(tag)) => {
                self.parts(a).filter(|parts| parts.0 == tag).map(|parts| parts.1)
            }
            (Opcode::TagOf, _) => Some(self.values.expr(expr, Kind::Int)),
            _ => match self.fold(opcode, a, b) {
                Some(constant) => Some(self.values.constant(constant)),
                None => self.compare(expr).map(|outcome| self.values.int(outcome.into())),
            },
        }
    }
}
