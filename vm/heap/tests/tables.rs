//! Tables against a plain model, through every representation and every change between two.

#![expect(clippy::disallowed_types, reason = "models are not counted")]

use std::collections::{BTreeMap, BTreeSet};

use moonwake_heap::{Class, Gc, Heap, Naming, Table, Value, flag};

struct World {
    heap: Heap,
    table: Gc<Table>,
    model: BTreeMap<i64, Value>,
    random: u64,
}

impl moonwake_heap::Mutator for World {
    fn heap(&mut self) -> &mut Heap {
        &mut self.heap
    }

    fn trace_roots(&mut self, marker: &mut moonwake_heap::Marker) {
        marker.object(self.table);
    }
}

impl World {
    fn new(seed: u64) -> World {
        // SAFETY: each test keeps its objects within its one world.
        let mut heap = unsafe { Heap::new() };
        World { table: heap.new_table(), heap, model: BTreeMap::new(), random: seed }
    }

    fn below(&mut self, bound: i64) -> i64 {
        self.random =
            self.random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.random >> 33) as i64 % bound
    }

    fn collect(&mut self, is_full: bool) {
        // SAFETY: the model only has what the table has.
        unsafe { moonwake_heap::collect(self, is_full) };
    }

    fn value(&mut self, kind: i64) -> Value {
        let n = self.below(1000);
        match kind {
            0 => n.into(),
            1 => (n as f64).into(),
            2 => (n % 2 == 0).into(),
            3 => self.heap.new_list(&[7.into()]).unwrap().into(),
            _ => Value::NIL,
        }
    }

    fn set(&mut self, key: i64, value: impl Into<Value>) {
        let value = value.into();
        self.table.set_int(&mut self.heap, key, value).unwrap();
        _ = if value.is_nil() { self.model.remove(&key) } else { self.model.insert(key, value) };
        assert_eq!(self.table.get_int(key), value);
    }

    fn set_name(&mut self, table: Gc<Table>, name: &str, naming: Naming) {
        let name = self.heap.string(name.as_bytes()).unwrap();
        table.set_short(&mut self.heap, name, Value::TRUE, naming).unwrap();
    }

    fn check(&self) {
        let pairs: Vec<_> = self.table.pairs().map(|(k, v)| (k.as_int().unwrap(), v)).collect();
        assert_eq!(pairs.len(), self.model.len());
        assert_eq!(BTreeMap::from_iter(pairs), self.model);
        for key in
            self.model.keys().flat_map(|&key| [key.wrapping_sub(1), key, key.wrapping_add(1)])
        {
            let value = self.table.get_int(key);
            assert_eq!(value, self.model.get(&key).copied().into());
            assert!(value.as_table().is_none_or(|list| list.get_int(1) == 7.into()));
        }
        let len = self.table.len() as i64;
        assert!(
            (len == 0 || self.model.contains_key(&len)) && !self.model.contains_key(&(len + 1))
        );
    }

    fn class(&self) -> Class {
        self.table.run().items().class()
    }

    fn is_all_in_run(&self) -> bool {
        self.model.keys().all(|&key| self.table.run().contains(key))
    }

    fn step(&mut self, usual: i64) {
        let kind = if self.below(2) == 0 { usual } else { self.below(6) };
        let count = [1, 4, 20, 90, 400, 2500][self.below(6) as usize];
        let [low, high] =
            [self.model.keys().next(), self.model.keys().next_back()].map(|key| *key.unwrap_or(&1));
        let starts = [
            0,
            1,
            1,
            low,
            low.wrapping_sub(1),
            high,
            high.wrapping_add(1),
            self.below(500),
            -40,
            1 << 60,
            i64::MAX - 9,
        ];
        let start = starts[self.below(starts.len() as i64) as usize];
        let (step, operation) =
            ([1, 1, 1, -1, -1, 2, -2, 3, 11][self.below(9) as usize], self.below(8));
        match operation {
            0 => self.traverse_and_assign(kind),
            1 => {
                let is_major = self.below(2) == 0;
                self.collect(is_major);
            }
            _ => (0..count).for_each(|n| {
                let (distance, value) =
                    (if operation == 2 { self.below(count) } else { n * step }, self.value(kind));
                self.set(start.wrapping_add(distance), value);
                if operation == 3 {
                    self.set(low.wrapping_add(n), Value::NIL);
                }
            }),
        }
    }

    fn traverse_and_assign(&mut self, kind: i64) {
        let (mut ahead, mut key) = (BTreeSet::from_iter(self.model.keys().copied()), Value::NIL);
        let spared = 1 + self.below(30);
        while let Some((next, ..)) = self.table.next_from(self.table.cursor_after(key).unwrap()) {
            key = next;
            assert!(ahead.remove(&key.as_int().unwrap()));
            let value = self.value(kind);
            if self.below(spared) > 0 || spared < 10 {
                self.set(key.as_int().unwrap(), value);
            }
            if ahead.len() < 2 {
                self.collect(true);
            }
        }
        assert!(ahead.is_empty());
    }
}

#[test]
fn random_stores_agree_with_a_map() {
    let mut seen = BTreeSet::new();
    let seeds = std::env::var("MOONWAKE_SEEDS").map_or(120, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..14 {
            world.step(seed as i64 % 4);
            world.check();
            let flags = [flag::WINDOW, flag::HASHED_INTS].map(|flag| world.table.has_flags(flag));
            seen.insert((world.class() as u16, flags));
        }
    }
    // Five classes, each as a list and a window, with and without other integers.
    assert!(seen.len() >= 18, "{seen:?}");
}

#[test]
fn dense_keys_are_in_an_array_whatever_their_order() {
    type Order = fn(i64) -> i64;
    let orders: [(Order, Class); 6] = [
        (|n| n, Class::Ints),
        (|n| n + 5000, Class::Ints),
        (|n| 1000 - n, Class::Ints),
        (|n| -n, Class::Ints),
        (|n| if n < 500 { 2 * n + 2 } else { 2 * n - 999 }, Class::Values),
        (|n| n * 617 % 1000 + 1, Class::Values),
    ];
    for (order, class) in orders {
        let mut world = World::new(0);
        (0..1000).for_each(|n| world.set(order(n), n));
        world.check();
        assert!(world.is_all_in_run() && world.class() == class, "{:?}", [0, 1].map(order));
        assert_eq!(world.table.has_flags(flag::WINDOW), world.model.keys().next() != Some(&1));
    }
}

#[test]
fn a_queue_keeps_a_small_array_of_its_kind() {
    let mut world = World::new(0);
    for n in 1..20_000 {
        world.set(n, n);
        world.set(n - 100, Value::NIL);
    }
    assert!(world.is_all_in_run() && world.class() == Class::Ints);
    assert!(world.table.run().items().capacity() <= 256);
}

#[test]
fn zeros_that_all_become_floats_are_uniform_again() {
    let mut world = World::new(0);
    (1..=100).for_each(|n| world.set(n, 0));
    (1..=100).for_each(|n| world.set(n * 37 % 101, 0.5));
    assert_eq!(world.class(), Class::Floats);
    // It happens only once, so that no program makes an array change back and forth.
    world.set(7, 0);
    world.set(7, 0.5);
    assert_eq!(world.class(), Class::Values);
    world.check();
}

#[test]
fn a_collection_shrinks_an_array_that_is_mostly_unused() {
    let mut world = World::new(0);
    (1..=10_000).for_each(|n| world.set(n, n));
    (11..=10_000).rev().for_each(|n| world.set(n, Value::NIL));
    world.collect(true);
    assert!(world.table.run().items().capacity() <= 20);
    world.check();
}

#[test]
fn a_run_that_is_mostly_holes_is_given_up() {
    let mut world = World::new(0);
    (1..=10_000).for_each(|n| world.set(n, n));
    (1..=10_000).filter(|n| n % 100 != 0).for_each(|n| world.set(n, Value::NIL));
    world.check();
    world.set(10_001, 1);
    assert!(world.table.run().items().capacity() < 100);
    world.check();
}

#[test]
fn shapes_are_bounded_and_their_budgets_come_back() {
    let mut world = World::new(0);
    let record = |world: &mut World, prefix: &str| {
        let table = world.heap.new_table();
        let names: Vec<_> =
            (0..20).filter(|_| world.below(2) == 0).map(|n| format!("{prefix}{n}")).collect();
        names.iter().for_each(|name| world.set_name(table, name, Naming::Literal));
        let keys = table.pairs().map(|(key, _)| key.as_str().unwrap().to_text());
        assert_eq!(keys.collect::<Vec<_>>(), names);
        table.shape().is_dictionary
    };
    let dictionaries = (0..5000).filter(|_| record(&mut world, "a")).count();
    assert!(dictionaries > 2500, "{dictionaries}");
    world.collect(true);
    assert!(!(0..50).any(|_| record(&mut world, "b")));
}
