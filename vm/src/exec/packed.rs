//! Stores the packed fields of a constructor, and makes the tables among them.
//!
//! Invariant: nothing collects meanwhile, so the values that wait here need no roots.

use moonwake_heap::{Gc, Heap, Naming, OutOfMemory, Table, Value};
use moonwake_syntax::Packed;

/// A constructor with more names has no slots laid out for them.
const MOST_NAMES: usize = 64;

/// The fields of the tables that are open, outermost first.
#[derive(Default)]
struct Waiting {
    items: Vec<Value>,
    keyed: Vec<(Value, Value)>,
}

impl Waiting {
    /// Moves the fields from these positions on into `table`, the items after the `stored` ones.
    fn store(
        &mut self,
        heap: &mut Heap,
        table: Gc<Table>,
        stored: usize,
        (items, keyed): (usize, usize),
    ) -> Result<(), OutOfMemory> {
        for (key, value) in self.keyed.drain(keyed..) {
            match key.as_str().filter(|name| name.is_short()) {
                Some(name) => table.set_short(heap, name, value, Naming::Literal)?,
                // A packed key is neither nil nor NaN.
                None => table.raw_set(heap, key, value).or(Err(OutOfMemory))?,
            }
        }
        table.set_list(heap, stored, &self.items[items..])?;
        self.items.truncate(items);
        Ok(())
    }

    fn close(&mut self, heap: &mut Heap, start: (usize, usize)) -> Result<Value, OutOfMemory> {
        let keyed = Some(&self.keyed[start.1..]).filter(|keyed| keyed.len() <= MOST_NAMES);
        let names = keyed.into_iter().flatten().filter_map(|(key, _)| key.as_str());
        let site = heap.new_site(names, 0, false);
        let table = heap.new_table_at(site);
        self.store(heap, table, 0, start).and(Ok(table.into()))
    }
}

/// Stores the fields in `bytes` into `table`, the positional ones after the `stored` ones.
pub fn set_packed(
    heap: &mut Heap,
    table: Gc<Table>,
    stored: usize,
    mut bytes: &[u8],
) -> Result<(), OutOfMemory> {
    let (mut waiting, mut starts) = (Waiting::default(), Vec::new());
    let (mut previous, mut latest) = (Value::NIL, Value::NIL);
    while let Some(step) = Packed::read(&mut bytes) {
        let value = match step {
            Packed::Bool(value) => value.into(),
            Packed::Int(value) => value.into(),
            Packed::Float(value) => value.into(),
            Packed::Str(text) => heap.string(text)?.into(),
            Packed::Close => waiting.close(heap, starts.pop().expect("a table is open"))?,
            Packed::Open => {
                starts.push((waiting.items.len(), waiting.keyed.len()));
                continue;
            }
            Packed::Item => {
                waiting.items.push(latest);
                continue;
            }
            Packed::Field => {
                waiting.keyed.push((latest, previous));
                continue;
            }
        };
        (previous, latest) = (latest, value);
    }
    waiting.store(heap, table, stored, (0, 0))
}
