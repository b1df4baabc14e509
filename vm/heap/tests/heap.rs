//! The heap alone, against plain models. `.ci/valgrind` runs these with every object visible.

#![expect(clippy::disallowed_types, reason = "models are not counted")]

use std::collections::{BTreeMap, BTreeSet};

use moonwake_heap::{
    Change, Gc, Heap, Marker, Mutator, OutOfMemory, Table, Unstored, Value, Watcher, interrupt,
};

/// A heap whose only root is a table.
struct World {
    heap: Heap,
    root: Gc<Table>,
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
    fn new() -> World {
        // SAFETY: each test keeps its objects within its one world.
        let mut heap = unsafe { Heap::new() };
        World { root: heap.new_table(), heap }
    }

    fn collect(&mut self, is_full: bool) {
        // SAFETY: afterwards the tests only use what they reach from the root or are told to finalize.
        unsafe { moonwake_heap::collect(self, is_full) };
    }

    fn text(&mut self, text: &str) -> Value {
        self.heap.string(text.as_bytes()).unwrap().into()
    }

    fn set(&mut self, table: Gc<Table>, key: impl Into<Value>, value: impl Into<Value>) {
        table.raw_set(&mut self.heap, key.into(), value.into()).unwrap();
    }

    /// A table with `id` at index 1.
    fn node(&mut self, id: i64) -> Gc<Table> {
        self.heap.new_list(&[id.into()]).unwrap()
    }

    fn weak_table(&mut self, mode: &str) -> Gc<Table> {
        let (table, metatable, mode) =
            (self.heap.new_table(), self.heap.new_table(), self.text(mode));
        metatable.set_field(&mut self.heap, "__mode", mode).unwrap();
        table.set_metatable(&mut self.heap, Some(metatable));
        table
    }

    fn finalized(&mut self) -> Vec<i64> {
        std::iter::from_fn(|| self.heap.next_to_finalize()).map(id).collect()
    }
}

fn id(node: Value) -> i64 {
    node.as_table().unwrap().get_int(1).as_int().unwrap()
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }
}

/// Keys for each part of a table: items, slots, and the hash part.
fn key(world: &mut World, n: usize) -> Value {
    match n % 4 {
        0 | 1 => (2 + n as i64 / 2 + n as i64 % 2).into(),
        2 => world.text(&format!("name{n}")),
        _ => (n as f64 + 0.5).into(),
    }
}

#[test]
fn what_is_reachable_survives_and_the_rest_is_finalized() {
    for seed in 0..8 {
        let (mut world, mut random) = (World::new(), Random(seed));
        world.set(world.root, 1, 0);
        // The edges of each node, and its table while it is known to be alive.
        let mut edges = BTreeMap::from([(0, BTreeMap::new())]);
        let mut tables = BTreeMap::from([(0, world.root)]);
        for step in 1..1500 {
            let mut pick = || *tables.keys().nth(random.below(tables.len())).unwrap();
            let (from, mut to) = (pick(), pick());
            if random.below(2) == 0 {
                to = step;
                let (node, payload) = (world.node(to), "x".repeat(random.below(5).pow(7)));
                let payload = world.text(&payload);
                world.set(node, 0, payload);
                world.heap.add_finalizer(node.into());
                tables.insert(to, node);
                edges.insert(to, BTreeMap::new());
            }
            let label = random.below(12);
            let name = key(&mut world, label);
            world.set(tables[&from], name, tables[&to]);
            edges.get_mut(&from).unwrap().insert(label, to);
            if step % 50 != 0 {
                continue;
            }
            let is_major = random.below(3) == 0;
            world.collect(is_major);
            let (mut reached, mut ahead) = (BTreeSet::new(), Vec::from([0]));
            while let Some(node) = ahead.pop() {
                if reached.insert(node) {
                    ahead.extend(edges[&node].values());
                }
            }
            for node in world.finalized() {
                assert!(!reached.contains(&node) && edges.remove(&node).is_some(), "seed {seed}");
            }
            assert!(!is_major || edges.len() == reached.len(), "seed {seed}");
            tables.retain(|node, _| reached.contains(node));
            for (node, table) in tables.iter().filter(|&(&node, _)| node != 0) {
                assert!(
                    table.get_int(0).as_str().unwrap().bytes().iter().all(|&byte| byte == b'x')
                );
                for (&label, &to) in &edges[node] {
                    assert_eq!(id(table.raw_get(key(&mut world, label))), to, "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn ephemerons_keep_a_chain_only_while_its_head_lives() {
    let mut world = World::new();
    let table = world.weak_table("k");
    let nodes: Vec<_> = (0..100).map(|n| world.node(n)).collect();
    // In an order that no pass over the table follows.
    (0..99).map(|n| n * 37 % 99).for_each(|n| world.set(table, nodes[n], nodes[n + 1]));
    world.set(world.root, 1, table);
    world.set(world.root, 2, nodes[0]);
    world.collect(true);
    assert_eq!(table.pairs().count(), 99);
    world.set(world.root, 2, nodes[90]);
    world.collect(true);
    assert_eq!(table.pairs().map(|(key, _)| id(key)).min(), Some(90));
}

#[test]
fn a_strong_key_keeps_the_weak_value_that_it_leads_to() {
    let mut world = World::new();
    let table = world.weak_table("v");
    let [holder, held, lone_key, lost] = [1, 2, 3, 4].map(|n| world.node(n));
    world.set(holder, 2, held);
    world.set(table, holder, held);
    world.set(table, lone_key, lost);
    world.set(world.root, 1, table);
    world.collect(true);
    assert_eq!(
        table.pairs().map(|(key, value)| (id(key), id(value))).collect::<Vec<_>>(),
        [(1, 2)]
    );
}

#[test]
fn finalizers_come_in_reverse_order_and_once() {
    let mut world = World::new();
    for n in 1..=3 {
        let node = world.node(n);
        world.heap.add_finalizer(node.into());
        world.heap.add_finalizer(node.into());
    }
    world.collect(false);
    assert!(world.heap.take_request(interrupt::FINALIZE));
    assert_eq!(world.finalized(), [3, 2, 1]);
    world.collect(true);
    assert_eq!(world.finalized(), []);
}

#[test]
fn a_refused_store_changes_nothing() {
    for seed in 0..20 {
        let (mut world, mut random) = (World::new(), Random(seed));
        let (table, mut model, mut refusals) = (world.root, BTreeMap::new(), 0);
        for step in 0..3000 {
            // Mostly near the end, so that the array grows, absorbs keys and becomes sparse.
            let index = (step / 2 + 8 - random.below(8) as i64) / (1 + random.below(8) as i64 / 7);
            let value = [Value::NIL, step.into(), step.into(), 0.5.into()][random.below(4)];
            world.heap.set_limit((random.below(2) == 0).then_some(0));
            match table.raw_set(&mut world.heap, index.into(), value) {
                Ok(()) if value.is_nil() => _ = model.remove(&index),
                Ok(()) => _ = model.insert(index, value),
                Err(why) => {
                    assert_eq!(why, Unstored::OutOfMemory);
                    refusals += 1;
                    let mut pairs: Vec<_> =
                        table.pairs().map(|(k, v)| (k.bits() as i64, v)).collect();
                    pairs.sort_by_key(|&(key, _)| key);
                    assert!(pairs.into_iter().eq(model.clone()), "seed {seed}");
                }
            }
            let len = table.len() as i64;
            assert!((len == 0 || model.contains_key(&len)) && !model.contains_key(&(len + 1)));
        }
        assert!(refusals > 0);
    }
}

#[test]
fn what_objects_own_is_counted_until_they_die() {
    let mut world = World::new();
    world.collect(true);
    let before = world.heap.bytes_in_use();
    let thread = world.heap.new_thread(Value::NIL);
    thread.stack.borrow().reserve(&world.heap, 100_000).unwrap();
    world.heap.new_userdata([0_u8; 50_000], None);
    assert!(world.heap.bytes_in_use() >= before + 100_000 * size_of::<Value>() + 50_000);
    assert!(world.heap.take_request(interrupt::COLLECT));
    world.heap.set_limit(Some(4 << 20));
    assert_eq!(thread.stack.borrow().reserve(&world.heap, 1 << 20), Err(OutOfMemory));
    world.collect(true);
    assert!(world.heap.bytes_in_use() < before + 2000);
}

#[test]
fn a_watcher_hears_once_of_a_change_to_its_key() {
    let mut world = World::new();
    let (table, name) = (world.root, world.text("watched"));
    table.make_own(&mut world.heap);
    world.set(table, name, 1);
    table.shape().watch(name.as_str(), Watcher(7));
    table.set_field(&mut world.heap, "other", 1).unwrap();
    world.set(table, name, 1);
    assert!(!world.heap.take_request(interrupt::INVALIDATED));
    world.set(table, name, 2);
    world.set(table, name, 3);
    assert!(world.heap.take_request(interrupt::INVALIDATED));
    let changes = world.heap.take_changes();
    assert!(matches!(changes[..], [(Watcher(7), Change::Key(key))] if key.holds(b"watched")));
    assert!(!table.shape().is_stable(name.as_str()));
}
