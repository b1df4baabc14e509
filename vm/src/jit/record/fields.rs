//! Uses what shapes know of their fields' values, and keeps that true.
//!
//! Invariant: a load that relies on a field's type watches it, and a store is only made in the trace
//! once guards show that the type admits the value.

use moonwake_heap::{FieldType, Gc, Location, Shape, Str, Table};
use moonwake_ir::{Opcode, Operand};
use moonwake_tracer::Tier;

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use crate::jit::catalog::Field;

/// A program that has lost this many units to widening types gets no more that rely on them. Large
/// programs have many fields whose second type is rare, and each would cost a wave of compiling.
const MOST_RETYPED_UNITS: u32 = 8;
/// Beyond this many units, only those that have proved hot take the risk.
const EARLY_UNITS: u64 = 12;

impl Recorder<'_, '_> {
    /// Whether the unit should run fast even if that may take more compiling.
    pub(super) fn favours_speed(&self) -> bool {
        let unit = self.trace.unit();
        unit.tier() == Tier::Hot || unit.id().0 < EARLY_UNITS
    }

    fn trusts_field_types(&mut self) -> bool {
        let is_trusted = self.favours_speed() && self.vm.jit.retyped_units < MOST_RETYPED_UNITS;
        *self.trace.notes_and_descrs().0.trusts_field_types.get_or_insert(is_trusted)
    }

    /// The value in a slot of a table whose shape is known.
    pub(super) fn load_field(
        &mut self,
        reference: Operand,
        table: Gc<Table>,
        key: Gc<Str>,
        location: Location,
    ) -> Traced {
        let (shape, now) = (table.shape(), table.get_short(key));
        let field_type = shape.field_type(location);
        let Some(tag) = field_type.tag().filter(|_| self.trusts_field_types()) else {
            return Traced::new(Symbol::unknown(self.load_slot(reference, key, location)), now);
        };
        debug_assert_eq!(tag, now.tag());
        self.watch(shape, Some(key));
        if field_type == FieldType::CONSTANT {
            return self.constant(now);
        }
        let boxed = self.load_slot(reference, key, location);
        let mut field = Traced::new(Symbol { tag: Some(tag), ..Symbol::unknown(boxed) }, now);
        // This is what tells the optimizer the tag.
        self.payload(&mut field);
        field
    }

    /// Makes sure that a slot of `shape` admits `value`.
    pub(super) fn admit(&mut self, shape: Gc<Shape>, location: Location, value: &mut Traced) {
        shape.expect_stores(&mut self.vm.heap, location, value.tag());
        if shape.field_type(location) != FieldType::ANY {
            self.tag(value);
        }
    }

    /// The same for a table whose shape is not known, if it can be done.
    pub(super) fn is_admitted_anywhere(
        &mut self,
        traced: &mut Traced,
        location: Location,
        value: &Traced,
    ) -> Recorded<bool> {
        let (reference, table) = self.table(traced)?;
        if table.shape().is_forwarder {
            return Ok(false);
        }
        table.shape().expect_stores(&mut self.vm.heap, location, value.tag());
        let shape = self.load(reference, Field::Shape);
        let field_type = self.load(shape, Field::SlotType(location.type_index()));
        let (tag, shift) = (self.tag_of(value), Operand::int(FieldType::MASK_SHIFT.into()));
        let difference = self.compute(Opcode::IntXor, &[field_type, tag]);
        let mask = self.compute(Opcode::UintRshift, &[field_type, shift]);
        let conflict = self.compute(Opcode::IntAnd, &[difference, mask]);
        Ok(self.assume(true, Opcode::IntIsZero, &[conflict]))
    }
}
