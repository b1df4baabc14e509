//! Lowers the calls of functions that are declared to be a [`ChainSearch`] or a load, or to have a
//! [`ResultCache`].
//!
//! Invariant: the code that stands for a call only reads, and its result is the one that the function would give.

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I8, I64};
use moonwake_ir::{ChainSearch, Descr, Kind, Op, ResultCache, Storage};

use super::values::{Held, Part, Test};
use super::{Lowering, TRUSTED};
use crate::PAYLOAD;

impl Lowering<'_, '_> {
    pub(super) fn inline_call(&mut self, op: &Op) -> Option<Held> {
        self.search(op)
            .or_else(|| self.load_at_distance(op))
            .or_else(|| self.call_unless_cached(op))
    }

    fn call_unless_cached(&mut self, op: &Op) -> Option<Held> {
        const WORD: i32 = size_of::<u64>() as i32;
        let (Descr::Function(function), &[object, key]) = (op.descr, &op.args[..]) else {
            return None;
        };
        let is_dynamic = op.result.is_some_and(|result| self.graph[result] == Kind::Dyn);
        let cache = self.graph.descrs[function].cache.filter(|_| is_dynamic)?;
        self.tagged_places.clear();
        let (object, key) = (self.int(object), self.part(key));
        let word = self.read(I64, (object, cache.word as i32));
        let mixed = match key {
            Part::Const(key) => {
                let bits = key << ResultCache::KEY_SHIFT & cache.mask() as u64;
                self.ins().bxor_imm_u(word, bits as i64)
            }
            key => {
                let key = self.value(key, I64);
                let bits = self.ins().ishl_imm_u(key, i64::from(ResultCache::KEY_SHIFT));
                self.ins().bxor(word, bits)
            }
        };
        let distance = self.ins().band_imm_u(mixed, cache.mask() as i64);
        let first = self.absolute(cache.address);
        let entry = self.ins().iadd(first, distance);

        let ((done, payload), miss) = (self.new_join(), self.new_block());
        let tag = self.builder.append_block_param(done, I8);
        let was_aside = std::mem::replace(&mut self.is_aside, true);
        for (offset, expected) in [(0, word.into()), (WORD, key)] {
            let found = self.read(I64, (entry, offset));
            self.branch_if(Test::Int(IntCC::NotEqual, found.into(), expected), miss);
        }
        self.aside(miss, true, |this| {
            let Held::Dyn { tag, payload } = this.call_op(op) else {
                unreachable!("it is dynamic")
            };
            let result = [this.value(payload, I64), this.value(tag, I8)];
            this.ins().jump(done, &result.map(Into::into));
        });
        let value = [self.read(I64, (entry, 2 * WORD + PAYLOAD)), self.read(I8, (entry, 2 * WORD))];
        self.ins().jump(done, &value.map(Into::into));
        self.switch_to(done);
        self.is_aside = was_aside;
        Some(Held::Dyn { tag: tag.into(), payload: payload.into() })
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
        let ChainSearch { first, size, link: next, .. } = self.graph.descrs[function].search?;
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
