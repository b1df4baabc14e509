//! What can be seen of the heap from some values, in a form that two runs can compare.
//!
//! Invariant: new objects are renumbered in the order in which they are reached, and of a NaN at most
//! the sign is seen, so equal views mean states that no guest can tell apart.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::heap::{FIRST_NEW, Heap, Object};
use crate::{Areas, Const, Descr, Descrs, Kind, Place};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct View {
    roots: Vec<Const>,
    objects: Vec<(u64, Object)>,
}

struct Walk<'a> {
    descrs: &'a Descrs,
    /// The real addresses, in the order in which they were reached.
    reached: Vec<u64>,
    renumbered: FxHashMap<u64, u64>,
}

impl Walk<'_> {
    fn see(&mut self, value: Const) -> Const {
        let mut slot = value.to_slot();
        let content = match value {
            Const::Dyn(tag, _) => self.descrs[tag].payload,
            _ => Some(value.kind()),
        };
        match content {
            Some(Kind::Float) if f64::from_bits(slot.bits).is_nan() => {
                let sign =
                    if self.descrs.ignores_nan_signs { 1.0 } else { f64::from_bits(slot.bits) };
                slot.bits = f64::NAN.copysign(sign).to_bits();
            }
            Some(Kind::Ref) if slot.bits != 0 => slot.bits = self.reach(slot.bits),
            _ => {}
        }
        Const::from_slot(value.kind(), slot)
    }

    fn reach(&mut self, address: u64) -> u64 {
        *self.renumbered.entry(address).or_insert_with(|| {
            self.reached.push(address);
            if address < FIRST_NEW { address } else { FIRST_NEW + self.reached.len() as u64 - 1 }
        })
    }
}

impl View {
    /// Looks from `roots` and the objects at `also`, through the immutable places and those in
    /// `areas`. Gives the addresses of the objects that it reached too.
    pub fn new(
        descrs: &Descrs,
        heap: &Heap,
        (roots, also): (&[Const], impl Iterator<Item = u64>),
        areas: Areas,
    ) -> (View, Vec<u64>) {
        let shows =
            |place: Place| place.immutable || place.area.overlaps(areas) || areas == Areas::ALL;
        let mut walk = Walk { descrs, reached: Vec::new(), renumbered: FxHashMap::default() };
        let roots = roots.iter().map(|&root| walk.see(root)).collect();
        also.for_each(|address| _ = walk.reach(address));
        let mut objects = Vec::new();
        let mut next = 0;
        while let Some(&address) = walk.reached.get(next) {
            next += 1;
            let Some(&Object { type_id, ref fields, ref items }) = heap.objects.get(&address)
            else {
                continue;
            };
            let fields = fields
                .iter()
                .filter(|&(&id, &value)| {
                    shows(descrs[id].place) && value != Const::zero(value.kind())
                })
                .map(|(&id, &value)| (id, walk.see(value)))
                .collect();
            let items = match descrs.place(Descr::Type(type_id)).is_some_and(shows) {
                true => items.iter().map(|&item| walk.see(item)).collect(),
                false => items.iter().map(|item| Const::zero(item.kind())).collect(),
            };
            objects.push((walk.reach(address), Object { type_id, fields, items }));
        }
        walk.reached.retain(|address| heap.objects.contains_key(address));
        (View { roots, objects }, walk.reached)
    }

    /// The roots in parentheses, and then a line for each object.
    pub fn describe(&self, descrs: &Descrs) -> String {
        let list = |values: &[Const]| {
            values.iter().map(|&value| describe(descrs, value)).collect::<Vec<_>>().join(", ")
        };
        let mut text = format!("({})\n", list(&self.roots));
        for (address, object) in &self.objects {
            let name = describe(descrs, Const::Ref(*address));
            _ = write!(text, "  {name} = {}", descrs[object.type_id].name);
            if descrs.place(Descr::Type(object.type_id)).is_some() {
                _ = writeln!(text, "[{}]", list(&object.items));
            } else {
                let fields = object.fields.iter().map(|(&field, &value)| {
                    format!("{}: {}", descrs[field].name, describe(descrs, value))
                });
                _ = writeln!(text, "{{{}}}", fields.collect::<Vec<_>>().join(", "));
            }
        }
        text
    }
}

fn describe(descrs: &Descrs, value: Const) -> String {
    match value {
        Const::Int(value) => value.to_string(),
        Const::Float(bits) => format!("{:?}", f64::from_bits(bits)),
        Const::Ref(0) => "NULL".into(),
        Const::Ref(address @ FIRST_NEW..) => format!("new{}", address - FIRST_NEW),
        Const::Ref(address) => format!("old{address:x}"),
        Const::Dyn(tag, _) => {
            let payload = descrs[tag].payload.map(|kind| Const::from_slot(kind, value.to_slot()));
            let payload = payload.map(|payload| format!("({})", describe(descrs, payload)));
            descrs[tag].name.clone() + &payload.unwrap_or_default()
        }
    }
}
