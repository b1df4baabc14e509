//! Persistent maps from small integers to small integers, as radix trees in one arena.
//!
//! Invariant: a node below `frozen` may be shared and never changes. A newer node belongs to one
//! map and is updated in place. So copying a map is free, and straight-line code copies nothing.

const BITS: u32 = 4;
const WIDTH: usize = 1 << BITS;

/// One map. Absent keys give 0. Call [`Tries::freeze`] before using a second copy of it.
#[derive(Clone, Copy, Default)]
pub struct Trie {
    root: u32,
    /// The number of key bits that the levels below the root consume.
    shift: u32,
}

/// The nodes of all maps. Node 0 is empty.
pub struct Tries {
    nodes: Vec<[u32; WIDTH]>,
    frozen: u32,
}

fn digit(key: u32, shift: u32) -> usize {
    (key >> shift) as usize % WIDTH
}

impl Tries {
    pub fn new() -> Tries {
        Tries { nodes: vec![[0; WIDTH]], frozen: 1 }
    }

    pub fn freeze(&mut self) {
        self.frozen = self.nodes.len() as u32;
    }

    #[inline]
    pub fn get(&self, trie: Trie, key: u32) -> u32 {
        if (key >> trie.shift) as usize >= WIDTH {
            return 0;
        }
        let (mut node, mut shift) = (trie.root, trie.shift);
        while shift > 0 {
            node = self.nodes[node as usize][digit(key, shift)];
            shift -= BITS;
        }
        self.nodes[node as usize][digit(key, 0)]
    }

    pub fn set(&mut self, trie: &mut Trie, key: u32, value: u32) {
        while (key >> trie.shift) as usize >= WIDTH {
            let mut above = [0; WIDTH];
            above[0] = trie.root;
            *trie = Trie { root: self.add(above), shift: trie.shift + BITS };
        }
        trie.root = self.owned(trie.root);
        let (mut node, mut shift) = (trie.root as usize, trie.shift);
        while shift > 0 {
            let child = self.owned(self.nodes[node][digit(key, shift)]);
            self.nodes[node][digit(key, shift)] = child;
            (node, shift) = (child as usize, shift - BITS);
        }
        self.nodes[node][digit(key, 0)] = value;
    }

    /// The entries of `a` whose keys are also in `b`. Those with another value there are added to
    /// `conflicts`. Shared subtrees are skipped, so the cost is that of the differences.
    pub fn intersect(&mut self, a: Trie, b: Trie, conflicts: &mut Vec<u32>) -> Trie {
        let shift = a.shift.min(b.shift);
        let [a, b] = [a, b].map(|trie| {
            let levels = (trie.shift - shift) / BITS;
            (0..levels).fold(trie.root, |node, _| self.nodes[node as usize][0])
        });
        let root = self.intersect_nodes(a, b, 0, shift, conflicts);
        self.freeze();
        Trie { root, shift }
    }

    fn intersect_nodes(&mut self, a: u32, b: u32, key: u32, shift: u32, out: &mut Vec<u32>) -> u32 {
        let (left, right) = (self.nodes[a as usize], self.nodes[b as usize]);
        let mut both = left;
        for (index, (entry, other)) in both.iter_mut().zip(right).enumerate() {
            let key = key | (index as u32) << shift;
            if *entry == 0 || other == 0 {
                *entry = 0;
            } else if *entry != other && shift == 0 {
                out.push(key);
            } else if *entry != other {
                *entry = self.intersect_nodes(*entry, other, key, shift - BITS, out);
            }
        }
        match both {
            _ if both == left => a,
            _ if both == right => b,
            _ if both == [0; WIDTH] => 0,
            _ => self.add(both),
        }
    }

    fn owned(&mut self, node: u32) -> u32 {
        if node >= self.frozen { node } else { self.add(self.nodes[node as usize]) }
    }

    fn add(&mut self, node: [u32; WIDTH]) -> u32 {
        self.nodes.push(node);
        self.nodes.len() as u32 - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_diverge_and_intersect() {
        let (mut tries, mut a) = (Tries::new(), Trie::default());
        (0..40).for_each(|key| tries.set(&mut a, key, key + 1));
        tries.freeze();
        let mut b = a;
        tries.set(&mut a, 41, 7);
        tries.set(&mut b, 3, 99);
        tries.set(&mut b, 70_000, 5);
        assert_eq!([3, 41, 70_000].map(|key| tries.get(a, key)), [4, 7, 0]);
        assert_eq!([3, 41, 70_000].map(|key| tries.get(b, key)), [99, 0, 5]);

        let mut conflicts = Vec::new();
        let both = tries.intersect(a, b, &mut conflicts);
        assert_eq!(conflicts, [3]);
        assert_eq!([3, 39, 41, 70_000].map(|key| tries.get(both, key)), [4, 40, 0, 0]);
    }
}
