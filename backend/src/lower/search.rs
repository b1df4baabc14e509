//! Lowers the calls of functions that are declared to be a [`ChainSearch`] or a load.
//!
//! Invariant: their code only reads, and its result is the one that the function would give.

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use moonwake_ir::{ChainSearch, Descr, Kind, Op, Storage};

use super::values::{Held, Test};
use super::{Lowering, TRUSTED};
use crate::PAYLOAD;

impl Lowering<'_, '_> {
    pub(super) fn inline_call(&mut self, op: &Op) -> Option<Held> {
        self.search(op).or_else(|| self.load_at_distance(op))
    }

    fn load_at_distance(&mut self, op: &Op) -> Option<Held> {
        let (Descr::Function(function), &[object, distance]) = (op.descr, &op.args[..]) else {
            return None;
        };
        let is_load = self.graph.descrs[function].is_load;
        let result = op.result.filter(|&result| is_load && self.graph[result] == Kind::Dyn)?;
        let (object, distance) = (self.int(object), self.int(distance));
        let address = self.ins().iadd(object, distance);
        Some(self.load(result, Storage::Dyn, (address, 0)))
    }

    fn search(&mut self, op: &Op) -> Option<Held> {
        let (Descr::Function(function), &[object, start, key]) = (op.descr, &op.args[..]) else {
            return None;
        };
        let ChainSearch { first, size, link: next } = self.graph.descrs[function].search?;
        if self.graph.kind(key) != Kind::Dyn || self.graph[op.result?] != Kind::Int {
            return None;
        }
        let (object, start, payload) = (self.int(object), self.int(start), self.int(key));
        let tag = self.tag(key);
        let ((head, link), done, onward) = (self.new_join(), self.new_block(), self.new_block());
        self.jump_with(head, start);
        self.switch_to(head);
        let was_aside = std::mem::replace(&mut self.is_aside, true);
        self.branch_if(Test::nonzero(link.into()).inverse(), done);
        let distance = self.ins().ishl_imm_u(link, i64::from(size.ilog2()));
        let (entry, offset) = (self.ins().iadd(object, distance), first as i32 - size as i32);
        let found = self.read(I64, (entry, offset + PAYLOAD));
        self.branch_if(Test::Int(IntCC::NotEqual, found.into(), payload.into()), onward);
        let found = self.read(I8, (entry, offset));
        self.branch_if(Test::Int(IntCC::NotEqual, found.into(), tag), onward);
        self.ins().jump(done, &[]);
        self.switch_to(onward);
        let following = self.ins().uload32(TRUSTED, entry, offset + next as i32);
        self.jump_with(head, following);
        self.switch_to(done);
        self.is_aside = was_aside;
        Some(link.into())
    }
}
