//! Records lookups and stores in hash parts.
//!
//! The hash and the bucket are plain resops, and the search of a chain is a call that the backend
//! has inline. None of them reads a value, so a read and a write of one key share them all.
//!
//! Invariant: the hashes are those of the heap's hash part, for keys that are equal only if they
//! have the same bits. Long strings, and floats that may be integers, are left to helpers.

use moonwake_heap::{Gc, HashPart, Tag, Value};
use moonwake_ir::{Kind, Opcode, Operand};

use super::Recorded;
use super::emit::{Recorder, Symbol, Traced};
use crate::jit::catalog::{Field, Type};
use crate::jit::helpers;

/// How many values, and how many links, an entry is long.
pub const VALUES_PER_ENTRY: i64 = (HashPart::ENTRY_SIZE / size_of::<Value>()) as i64;
const LINKS_PER_ENTRY: i64 = (HashPart::ENTRY_SIZE / size_of::<u32>()) as i64;

/// A search of a hash part.
struct Search {
    part: Operand,
    now: Gc<HashPart>,
    /// The link of the key's entry, and that entry's index and value now, if it has one.
    link: Operand,
    found: Option<(usize, Value)>,
}

impl Recorder<'_, '_> {
    /// Specializes for whether a key that is no integer can only be in the hash part, and is of a
    /// kind that is searched for there inline.
    pub(super) fn is_hashed(&mut self, traced: &mut Traced, key: &mut Traced) -> Recorded<bool> {
        let (reference, table) = self.table(traced)?;
        if let Some(now) = key.value.as_float() {
            let float = self.payload(key);
            let whole = self.compute(Opcode::FloatFloor, &[float]);
            return Ok(self.assume(now.floor() < now, Opcode::FloatLt, &[whole, float]));
        } else if self.tag(key) != Tag::Str {
            return Ok(key.value.is_collectable());
        }
        let shape = self.load(reference, Field::Shape);
        let is_dictionary = self.load(shape, Field::IsDictionary);
        Ok(self.assume(table.shape().is_dictionary, Opcode::IntIsTrue, &[is_dictionary])
            && self.is_interned(key)?)
    }

    fn times(&mut self, int: Operand, factor: i64) -> Operand {
        self.compute(Opcode::IntMul, &[int, Operand::int(factor)])
    }

    fn hash_of(&mut self, part: Operand, key: &mut Traced) -> Operand {
        let bits = match self.tag(key) {
            Tag::Str => {
                let name = self.payload(key);
                return self.load(name, Field::StringHash);
            }
            Tag::Int => self.payload(key),
            Tag::Float => {
                let float = self.payload(key);
                self.call_helper(Kind::Int, &helpers::FLOAT_BITS, &[float])
            }
            _ => {
                let object = self.payload(key);
                self.compute(Opcode::CastPtrToInt, &[object])
            }
        };
        let seed = self.load(part, Field::Seed);
        let [near, far] = [HashPart::NEAR, !HashPart::NEAR]
            .map(|mask| self.compute(Opcode::IntAnd, &[bits, Operand::int(mask as i64)]));
        let factors =
            [self.compute(Opcode::IntXor, &[far, seed]), Operand::int(HashPart::MULTIPLIER as i64)];
        let halves =
            [Opcode::IntMul, Opcode::UintMulHigh].map(|opcode| self.compute(opcode, &factors));
        let mixed = self.compute(Opcode::IntXor, &halves);
        let spread = self.compute(Opcode::IntMul, &[mixed, seed]);
        let high = self.compute(Opcode::UintRshift, &[spread, Operand::int(32)]);
        self.compute(Opcode::IntAdd, &[high, near])
    }

    /// The index of the key's bucket, and the link that that holds.
    fn bucket(&mut self, part: Operand, key: &mut Traced) -> (Operand, Operand) {
        let (hash, capacity) = (self.hash_of(part, key), self.load(part, Field::Capacity));
        let count = self.times(capacity, HashPart::BUCKETS_PER_ENTRY as i64);
        let mask = self.compute(Opcode::IntSub, &[count, Operand::int(1)]);
        let terms =
            [self.times(capacity, LINKS_PER_ENTRY), self.compute(Opcode::IntAnd, &[hash, mask])];
        let bucket = self.compute(Opcode::IntAdd, &terms);
        (bucket, self.get_item(part, Type::Buckets, bucket))
    }

    /// What finds the same entry as `key`, but must not be stored. The optimizer replaces it by the
    /// key, unless that is a string that has not been made and now need not be.
    pub(super) fn key_for_lookup(&mut self, table: Operand, key: &mut Traced) -> Traced {
        if key.tag() != Tag::Str || key.is_constant() {
            return *key;
        }
        let string = self.payload(key);
        let found = self.call_helper(Kind::Ref, &helpers::KEY, &[table, string]);
        Traced::new(self.boxed(Tag::Str, found), key.value)
    }

    /// Searches the table's hash part, if it has one, and specializes for whether the key is there.
    fn search(&mut self, traced: &mut Traced, key: &mut Traced) -> Recorded<Option<Search>> {
        let (reference, table) = self.table(traced)?;
        let part = self.load(reference, Field::Hash);
        self.assume_null(table.hash().is_none(), part);
        let Some(now) = table.hash() else { return Ok(None) };
        let key = &mut self.key_for_lookup(reference, key);
        let (_, chain) = self.bucket(part, key);
        let link =
            self.call_helper(Kind::Int, &helpers::FIND_ENTRY, &[part, chain, key.symbol.boxed]);
        let found = now.locate(key.value).map(|(index, entry)| (index, entry.value.get()));
        self.assume(found.is_some(), Opcode::IntIsTrue, &[link]);
        Ok(Some(Search { part, now, link, found }))
    }

    fn load_value(&mut self, search: &Search) -> Traced {
        let Some((_, now)) = search.found else { return Traced::NIL };
        let index = self.times(search.link, VALUES_PER_ENTRY);
        Traced::new(Symbol::unknown(self.get_item(search.part, Type::HashedValues, index)), now)
    }

    pub(super) fn get_hashed(&mut self, table: &mut Traced, key: &mut Traced) -> Recorded<Traced> {
        Ok(self.search(table, key)?.map_or(Traced::NIL, |search| self.load_value(&search)))
    }

    /// Stores under a key that is neither in the run nor in a slot. A new integer that might belong
    /// in the run is left to a helper.
    pub(super) fn try_store_hashed(
        &mut self,
        table: &mut Traced,
        key: &mut Traced,
        value: &mut Traced,
    ) -> Recorded<bool> {
        let Some(search) = self.search(table, key)? else { return Ok(false) };
        let (mut old, mut link) = (self.load_value(&search), search.link);
        if self.is_nil(&mut old) {
            if key.tag() == Tag::Int && !self.is_far_beyond_list(table, key)?
                || !self.lacks_newindex(table)?
            {
                return Ok(false);
            }
            match search.found {
                Some((index, _)) => {
                    let first_live = self.load(search.part, Field::FirstLive);
                    if !self.assume(
                        search.now.may_revive(index),
                        Opcode::IntGt,
                        &[link, first_live],
                    ) {
                        return Ok(false);
                    }
                }
                None if self.is_nil(value) => return Ok(true),
                None => match self.try_add_entry(&search, key) {
                    Some(added) => link = added,
                    None => return Ok(false),
                },
            }
        }
        let index = self.times(link, VALUES_PER_ENTRY);
        self.set_item(search.part, Type::HashedValues, index, value.symbol.boxed);
        Ok(true)
    }

    /// Gives `key` an entry if there is room, and gives the link of that.
    fn try_add_entry(&mut self, search: &Search, key: &mut Traced) -> Option<Operand> {
        if let Some(name) = key.value.as_str() {
            // The shape must learn of an event.
            let string = self.payload(key);
            let event = self.load(string, Field::EventNumber);
            (!self.assume(name.names_event(), Opcode::IntIsTrue, &[event])).then_some(())?;
        }
        let [used, capacity] =
            [Field::EntryCount, Field::Capacity].map(|f| self.load(search.part, f));
        self.assume(!search.now.is_full(), Opcode::IntLt, &[used, capacity]).then_some(())?;
        let (bucket, chain) = self.bucket(search.part, key);
        let link = self.compute(Opcode::IntAdd, &[used, Operand::int(1)]);
        let [key_at, link_at] =
            [VALUES_PER_ENTRY, LINKS_PER_ENTRY].map(|each| self.times(link, each));
        self.set_item(search.part, Type::Keys, key_at, key.symbol.boxed);
        self.set_item(search.part, Type::Links, link_at, chain);
        self.set_item(search.part, Type::Buckets, bucket, link);
        self.store(search.part, Field::EntryCount, link);
        if key.tag() == Tag::Int {
            let ints = self.load(search.part, Field::PositiveInts);
            let more = self.compute(Opcode::IntAdd, &[ints, Operand::int(1)]);
            self.store(search.part, Field::PositiveInts, more);
        }
        Some(link)
    }
}
