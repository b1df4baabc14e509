//! Records `getmetatable` and `setmetatable`.
//!
//! Invariant: a stand-in only takes the place of a table that nothing else can refer to, and never
//! becomes a value.

use moonwake_heap::{Event, Gc, Meta, Table, Tag};
use moonwake_ir::{Opcode, Operand};

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use super::lookups::MEGAMORPHIC;
use crate::jit::catalog::Field;

impl Recorder<'_, '_> {
    pub(super) fn get_metatable(&mut self, value: &mut Traced, is_raw: bool) -> Recorded<Symbol> {
        let Some(mut metatable) = self.metatable(value)? else { return Ok(Symbol::NIL) };
        if !is_raw && let Some(disguise) = self.metafield(&mut metatable, Event::Metatable)? {
            return Ok(disguise.symbol);
        } else if value.tag() != Tag::Table || metatable.is_constant() {
            return Ok(metatable.symbol);
        }
        let (reference, now) = self.table(&mut metatable)?;
        let [of_stand_in, of_forwarder] = [true, false].map(|is| self.vm.heap.forwarder_shape(is));
        let shapes = [self.load(reference, Field::Shape), self.reference(of_stand_in)];
        if !self.assume(now.shape().is_stand_in, Opcode::PtrEq, &shapes) {
            return Ok(metatable.symbol);
        }
        let (name, location) = (self.vm.heap.event_name(Event::Index), of_forwarder.location(0));
        let (class, forwarder) =
            (self.load_slot(reference, name, location), self.new_table(of_forwarder));
        self.store_slot(forwarder, name, location, class);
        let object = self.payload(value);
        self.store(object, Field::Metatable, forwarder);
        Ok(self.boxed(Tag::Table, forwarder))
    }

    /// Tells whether the trace can do it.
    pub(super) fn try_set_metatable(
        &mut self,
        traced: &mut Traced,
        meta: &mut Traced,
    ) -> Recorded<bool> {
        let (Some(table), Some(metatable)) = (traced.value.as_table(), meta.value.as_table())
        else {
            return Ok(false);
        };
        let shape = table.shape();
        if table == metatable || shape.is_own || shape.is_forwarder || self.version() >= MEGAMORPHIC
        {
            return Ok(false);
        }
        if metatable.deserves_own_shape(&self.vm.heap) {
            metatable.make_own(&mut self.vm.heap);
        }
        let (reference, _) = self.shape(traced)?;
        // The collector must learn of finalizers and weak tables.
        if self.metamethod(traced, Event::Metatable)?.is_some()
            || self.metafield(meta, Event::Gc)?.is_some()
            || self.metafield(meta, Event::Mode)?.is_some()
        {
            return Ok(false);
        }
        let (kind, metatable) = match metatable.class_to_forward_to(&self.vm.heap) {
            _ if metatable.shape().is_own => (Meta::Fixed(metatable), self.payload(meta)),
            // With one shape, they could be one table when the code runs.
            Some(class) if class != table && shape != metatable.shape() => {
                (Meta::Forwarded(class), self.forwarder(meta, class)?)
            }
            _ => (Meta::Varying, self.payload(meta)),
        };
        let shape = self.vm.heap.shape_with_meta(table.shape(), kind);
        let shape = self.reference(shape);
        self.store(reference, Field::Shape, shape);
        self.store(reference, Field::Metatable, metatable);
        Ok(true)
    }

    /// Makes `metatable` a forwarder to `class`, and gives that or its stand-in.
    fn forwarder(&mut self, metatable: &mut Traced, class: Gc<Table>) -> Recorded<Operand> {
        class.make_own(&mut self.vm.heap);
        let (reference, _) = self.shape(metatable)?;
        let mut name = self.constant(self.vm.heap.event_name(Event::Index));
        let mut handler = self.raw_get(metatable, &mut name)?;
        self.promote(&mut handler);
        if self.frame().proto.function.passes_new_table(self.frame().pc) {
            let stand_in = class.stand_in(&mut self.vm.heap);
            return Ok(self.reference(stand_in));
        }
        let shape = self.vm.heap.forwarder_shape(false);
        let shape = self.reference(shape);
        self.store(reference, Field::Shape, shape);
        Ok(reference)
    }
}
