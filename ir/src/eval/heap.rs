//! The model of the heap: typed objects at made-up addresses.
//!
//! Invariant: every access is checked against the object's type, its bounds and immutability.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Undefined, undefined};
use crate::{Const, Descr, Descrs, FieldId, Storage, TypeId};

/// Objects that a run allocates lie from here on, above every address of a real process.
pub(super) const FIRST_NEW: u64 = 0xFFFF << 48;

/// An instance, a struct or an array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    /// Its exact type.
    pub type_id: TypeId,
    /// Its fields. Those that are not listed are zero.
    pub fields: BTreeMap<FieldId, Const>,
    /// Its items, if it is an array.
    pub items: Vec<Const>,
}

/// Every object, whether it existed before the run or not.
#[derive(Clone, Debug, Default)]
pub struct Heap {
    /// By address.
    pub objects: BTreeMap<u64, Object>,
    /// The immutable places of new objects that have been read or written.
    sealed: FxHashSet<(u64, Descr, usize)>,
}

impl Heap {
    /// Adds a new object of zeroes, with `length` items if its type is an array.
    pub fn allocate(&mut self, descrs: &Descrs, type_id: TypeId, length: usize) -> u64 {
        let zero = descrs.place(Descr::Type(type_id)).map(|p| Const::zero(p.storage.kind()));
        let items = zero.map_or(Vec::new(), |zero| vec![zero; length]);
        let address = FIRST_NEW + self.objects.len() as u64;
        self.objects.insert(address, Object { type_id, fields: BTreeMap::new(), items });
        address
    }

    pub(super) fn object(&self, reference: Const) -> Result<&Object, Undefined> {
        match reference.to_slot().bits {
            0 => undefined("a null reference is followed"),
            address => self.objects.get(&address).map_or_else(|| undefined("no such object"), Ok),
        }
    }

    pub(super) fn items(&self, array: Const, descr: Descr) -> Result<&[Const], Undefined> {
        match self.object(array)? {
            object if descr == Descr::Type(object.type_id) => Ok(&object.items),
            _ => undefined("the object is not an array of this type"),
        }
    }

    /// The content of a field or an item, and whether this is its first use if it is immutable.
    fn access(
        &mut self,
        descrs: &Descrs,
        (object, descr, index): (Const, Descr, usize),
    ) -> Result<(Const, bool), Undefined> {
        let value = if let Descr::Field(field) = descr {
            let object = self.object(object)?;
            if !descrs.is_subclass(object.type_id, descrs[field].owner) {
                return undefined("the object has no such field");
            }
            let zero = Const::zero(descrs[field].place.storage.kind());
            object.fields.get(&field).copied().unwrap_or(zero)
        } else if let Some(&item) = self.items(object, descr)?.get(index) {
            item
        } else {
            return undefined("the index is out of bounds");
        };
        let address = object.to_slot().bits;
        let is_mutable = descrs.place(descr).is_some_and(|place| !place.immutable);
        Ok((
            value,
            is_mutable || address >= FIRST_NEW && self.sealed.insert((address, descr, index)),
        ))
    }

    /// Reads the place of an object, a descriptor and an index, which is 0 for a field.
    pub(super) fn load(
        &mut self,
        descrs: &Descrs,
        place: (Const, Descr, usize),
    ) -> Result<Const, Undefined> {
        Ok(self.access(descrs, place)?.0)
    }

    pub(super) fn store(
        &mut self,
        descrs: &Descrs,
        place: (Const, Descr, usize),
        value: Const,
    ) -> Result<(), Undefined> {
        if !self.access(descrs, place)?.1 {
            return undefined("an immutable place is written after its first use");
        }
        self.overwrite(descrs, (place.0.to_slot().bits, place.1, place.2), value);
        Ok(())
    }

    /// Writes a place that is known to exist.
    pub(super) fn overwrite(&mut self, descrs: &Descrs, place: (u64, Descr, usize), value: Const) {
        let (address, descr, index) = place;
        let value = match (descrs.place(descr).map(|place| place.storage), value) {
            (Some(Storage::U8), Const::Int(value)) => Const::Int(value & 0xFF),
            (Some(Storage::U32), Const::Int(value)) => Const::Int(value & 0xFFFF_FFFF),
            _ => value,
        };
        self.objects.entry(address).and_modify(|object| match descr {
            Descr::Field(field) => _ = object.fields.insert(field, value),
            _ => object.items[index] = value,
        });
    }

    /// The fields or items of the object at `address`.
    pub(super) fn places(&self, descrs: &Descrs, address: u64) -> Vec<(Descr, usize)> {
        let Object { type_id, ref items, .. } = self.objects[&address];
        let fields = (0..descrs.fields.len() as u32).map(FieldId);
        let own = fields.filter(|&field| descrs.is_subclass(type_id, descrs[field].owner));
        let items = (0..items.len()).map(|index| (Descr::Type(type_id), index));
        own.map(|field| (Descr::Field(field), 0)).chain(items).collect()
    }
}
