//! Major collections in slices: what they keep, what they free, and how long one may be.

#![expect(clippy::disallowed_types, reason = "models are not counted")]

use moonwake_heap::{Gc, Heap, Marker, Mutator, Table, Value};

/// A heap whose only root is a table.
struct World {
    heap: Heap,
    root: Gc<Table>,
    random: u64,
}

impl Mutator for World {
    fn heap(&mut self) -> &mut Heap {
        &mut self.heap
    }

    fn trace_roots(&mut self, marker: &mut Marker) {
        marker.object(self.root);
    }
}

impl World {
    fn new(seed: u64) -> World {
        // SAFETY: each test keeps its objects within its one world.
        let mut heap = unsafe { Heap::new() };
        World { root: heap.new_table(), heap, random: seed }
    }

    fn stressed(seed: u64) -> World {
        let mut world = World::new(seed);
        world.heap.stress_collector();
        world
    }

    fn below(&mut self, bound: usize) -> usize {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as usize % bound
    }

    fn collect(&mut self, is_full: bool) {
        // SAFETY: afterwards the tests only use what they reach from the root.
        unsafe { moonwake_heap::collect(self, is_full) };
    }

    /// Collects until so many more major collections have ended, and counts the pauses.
    fn finish_majors(&mut self, count: u64) -> usize {
        let (goal, mut pauses) = (self.heap.completed_majors() + count, 0);
        while self.heap.completed_majors() < goal {
            self.heap.request_step(1, true);
            self.collect(false);
            pauses += 1;
        }
        pauses
    }

    fn text(&mut self, text: &str) -> Value {
        self.heap.string(text.as_bytes()).unwrap().into()
    }

    fn set(&mut self, table: Gc<Table>, key: impl Into<Value>, value: impl Into<Value>) {
        table.raw_set(&mut self.heap, key.into(), value.into()).unwrap();
    }

    /// A new table at this index of the root.
    fn rooted(&mut self, index: i64) -> Gc<Table> {
        let table = self.heap.new_table();
        self.set(self.root, index, table);
        table
    }

    /// A table that holds `id` and its name.
    fn node(&mut self, id: i64) -> Value {
        let name = self.text(&format!("node {}", id % 500));
        self.heap.new_list(&[id.into(), name]).unwrap().into()
    }

    fn assert_is_node(&mut self, node: Value, id: i64) {
        let (node, name) = (node.as_table().unwrap(), self.text(&format!("node {}", id % 500)));
        assert!(node.get_int(1) == id.into() && node.get_int(2) == name, "{id}");
    }
}

#[test]
fn objects_that_move_between_long_tables_survive() {
    const COUNT: usize = 300;
    for seed in 0..4 {
        let mut world = World::stressed(seed);
        let [array, hash] = [1, 2].map(|index| world.rooted(index));
        let place = |slot: usize| match slot % 2 {
            0 => (array, Value::from(slot as i64 / 2 + 1)),
            _ => (hash, Value::from(slot as f64 + 0.5)),
        };
        let mut ids = [0; COUNT];
        for step in 0..6000 {
            let slot = if step < COUNT { step } else { world.below(COUNT) };
            let (table, key) = place(slot);
            if step < COUNT || world.below(3) == 0 {
                ids[slot] = step as i64;
                let node = world.node(ids[slot]);
                world.set(table, key, node);
            } else {
                let other = world.below(COUNT);
                let (other_table, other_key) = place(other);
                let (node, other_node) = (table.raw_get(key), other_table.raw_get(other_key));
                world.set(table, key, other_node);
                world.set(other_table, other_key, node);
                ids.swap(slot, other);
            }
            // Some slices come after so many stores that the whole table is scanned again.
            if step % 1000 < 800 {
                world.collect(false);
            }
            world.assert_is_node(table.raw_get(key), ids[slot]);
        }
        assert!(world.heap.completed_majors() > 5);
        for (slot, id) in ids.into_iter().enumerate() {
            world.assert_is_node(place(slot).0.raw_get(place(slot).1), id);
        }
    }
}

/// Stores an object into a cell, perhaps without the barrier, while a major collection has scanned
/// the cell and has not reached the object.
fn hide_old_object(has_barrier: bool) {
    let mut world = World::stressed(0);
    let holder = world.heap.new_native(std::ptr::NonNull::dangling(), &[Value::NIL]);
    let list = world.rooted(1);
    world.set(world.root, 2, holder);
    for id in 1..=1000 {
        let node = world.node(id);
        world.set(list, id, node);
    }
    world.collect(true);
    (0..40).for_each(|_| world.collect(false));
    holder.upvalues()[0].set(list.get_int(1000));
    if has_barrier {
        world.heap.barrier(holder);
    }
    world.set(list, 1000, false);
    world.finish_majors(2);
    world.assert_is_node(holder.upvalue(0), 1000);
}

#[test]
fn the_barrier_keeps_an_object_that_moves_behind_the_marker() {
    hide_old_object(true);
}

#[test]
#[should_panic = "a write barrier is missing: an object of class Native holds one that is unreached"]
fn stress_finds_a_missing_barrier_for_an_old_object() {
    hide_old_object(false);
}

#[test]
#[should_panic = "a write barrier is missing: an object of class Native holds one that is young"]
fn stress_finds_a_missing_barrier_for_a_young_object() {
    let mut world = World::stressed(0);
    let holder = world.heap.new_native(std::ptr::NonNull::dangling(), &[Value::NIL]);
    world.set(world.root, 1, holder);
    world.collect(true);
    for id in 0..100 {
        holder.upvalues()[0].set(world.node(id));
        world.collect(false);
    }
}

#[test]
fn a_weak_table_that_is_written_to_all_the_time_still_clears() {
    for mode in ["k", "v"] {
        let mut world = World::stressed(0);
        let [weak, metatable, kept] = [1, 2, 3].map(|index| world.rooted(index));
        let letter = world.text(mode);
        metatable.set_field(&mut world.heap, "__mode", letter).unwrap();
        weak.set_metatable(&mut world.heap, Some(metatable));
        for id in 0..4000 {
            let (key, value) = (world.node(id), world.node(id));
            world.set(weak, key, value);
            if id % 100 == 0 {
                world.set(kept, id, if mode == "k" { key } else { value });
            }
            world.collect(false);
        }
        assert!(weak.pairs().count() < 1000, "{mode}");
        world.finish_majors(2);
        assert_eq!(weak.pairs().count(), 40, "{mode}");
        for ((key, value), id) in weak.pairs().zip((0..).step_by(100)) {
            [key, value].into_iter().for_each(|node| world.assert_is_node(node, id));
        }
    }
}

/// Entries are replaced, moved, dropped and picked up again while their table is being surveyed.
#[test]
fn a_long_weak_table_loses_exactly_its_dead_entries() {
    const COUNT: usize = 150;
    for (mode, is_array) in [("v", true), ("v", false), ("kv", false), ("k", false)] {
        let mut world = World::stressed(mode.len() as u64);
        let [weak, metatable, kept] = [1, 2, 3].map(|index| world.rooted(index));
        let letters = world.text(mode);
        metatable.set_field(&mut world.heap, "__mode", letters).unwrap();
        weak.set_metatable(&mut world.heap, Some(metatable));
        let key_of = |node: Value, slot: usize| match mode {
            "v" if is_array => Value::from(slot as i64 + 1),
            "v" => Value::from(slot as f64 + 0.5),
            _ => node,
        };
        for step in 0..30_000 {
            let slot = if step < COUNT { step } else { world.below(COUNT) };
            let action = if step < COUNT { 0 } else { world.below(24) };
            let node = match action {
                0..3 => world.node(step as i64),
                3 => weak.pairs().nth(slot).map_or(Value::NIL, |(_, value)| value),
                _ => kept.get_int(slot as i64),
            };
            world.set(kept, slot as i64, if action == 4 { Value::NIL } else { node });
            if node.is_nil() {
                continue;
            } else if action <= 3 {
                world.set(weak, key_of(node, slot), node);
            }
            if step % 3000 < 2800 {
                world.collect(false);
            }
            if action != 4 {
                assert!(weak.raw_get(key_of(node, slot)) == node, "{mode} at {step}");
                world.assert_is_node(node, node.as_table().unwrap().get_int(1).as_int().unwrap());
            }
        }
        assert!(world.heap.completed_majors() > 10, "{mode}");
        world.finish_majors(2);
        assert!(weak.pairs().all(|(_, node)| kept.pairs().any(|(_, other)| other == node)));
    }
}

#[test]
fn ten_times_the_heap_takes_ten_times_the_slices() {
    let pauses = [5_000, 50_000].map(|count| {
        let mut world = World::new(0);
        let [array, hash] = [1, 2].map(|index| world.rooted(index));
        for id in 1..=count {
            let (node, name) = (world.node(id), world.text(&format!("key {id}")));
            world.set(array, id, node);
            world.set(hash, name, id);
        }
        (0..2).for_each(|_| world.collect(true));
        let before = world.heap.bytes_in_use();
        let pauses = world.finish_majors(1);
        assert!(world.heap.bytes_in_use().abs_diff(before) < before / 20);
        [1, 2].into_iter().for_each(|index| world.set(world.root, index, false));
        world.finish_majors(1);
        assert!(world.heap.bytes_in_use() < before / 5);
        pauses
    });
    assert!(pauses[0] > 20 && pauses[1] > 8 * pauses[0], "{pauses:?}");
}

#[test]
fn the_gaps_between_survivors_serve_other_sizes() {
    let mut world = World::new(0);
    let (survivors, mut kept) = (world.rooted(1), Vec::new());
    let mut pages = std::collections::BTreeSet::new();
    for len in (50..400).step_by(35) {
        for n in 0..(3 << 20) / len {
            let text = format!("{n:x>len$}");
            let string = world.text(&text);
            pages.insert(string.bits() >> 12);
            if n % 40 == 0 {
                kept.push(text);
                world.set(survivors, kept.len() as i64, string);
            }
        }
        world.collect(true);
    }
    assert!(pages.len() << 12 < 10 << 20, "{} pages for 3 MB at a time", pages.len());
    for (text, index) in kept.iter().zip(1..) {
        assert!(survivors.get_int(index).as_str().unwrap().holds(text.as_bytes()));
    }
}
