//! The union-find of all the analyses: disjoint sets that each carry what is known of them.
//!
//! Invariant: a set's information lies at its root, and the smaller of two sets goes below the
//! larger. So a search takes logarithmic time and changes nothing.

/// What a set carries.
pub trait Merge: Default {
    /// Takes in the information of a set that joins this one.
    fn merge(&mut self, other: Self);
}

/// Disjoint sets of the numbers from 0 up.
#[derive(Clone, Debug, Default)]
pub struct UnionFind<I> {
    /// By element: its parent, or for a root the complement of the number of its descendants.
    links: Vec<i32>,
    infos: Vec<I>,
}

impl<I: Merge> UnionFind<I> {
    /// Makes `count` elements, each alone in a set of which nothing is known.
    pub fn new(count: usize) -> Self {
        let infos = std::iter::repeat_with(I::default).take(count).collect();
        UnionFind { links: vec![!0; count], infos }
    }

    /// Makes one more element, in a set of its own.
    pub fn add(&mut self, info: I) -> usize {
        self.links.push(!0);
        self.infos.push(info);
        self.links.len() - 1
    }

    /// The element that stands for the set of `element`.
    #[inline]
    pub fn root(&self, mut element: usize) -> usize {
        while let Ok(parent) = usize::try_from(self.links[element]) {
            element = parent;
        }
        element
    }

    /// What is known of the set of `element`.
    #[inline]
    pub fn info(&self, element: usize) -> &I {
        &self.infos[self.root(element)]
    }

    /// The same, to add to.
    #[inline]
    pub fn info_mut(&mut self, element: usize) -> &mut I {
        let root = self.root(element);
        &mut self.infos[root]
    }

    /// Makes one set of two, and gives its information.
    pub fn union(&mut self, a: usize, b: usize) -> &mut I {
        let (a, b) = (self.root(a), self.root(b));
        let (large, small) = if self.links[a] <= self.links[b] { (a, b) } else { (b, a) };
        if large != small {
            self.links[large] += self.links[small];
            self.links[small] = large as i32;
            let absorbed = std::mem::take(&mut self.infos[small]);
            self.infos[large].merge(absorbed);
        }
        &mut self.infos[large]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Merge for usize {
        fn merge(&mut self, other: usize) {
            *self += other;
        }
    }

    #[test]
    fn each_set_takes_in_each_member_once() {
        let mut sets = UnionFind::default();
        for number in 0..20 {
            sets.add(number);
            sets.union(number, number % 2);
            sets.union(number % 2, number);
        }
        assert_eq!([0, 18, 1, 7].map(|number| *sets.info(number)), [90, 90, 100, 100]);
        assert_eq!(*sets.union(4, 5), 190);
    }

    #[test]
    fn a_chain_of_unions_stays_shallow() {
        let mut sets = UnionFind::<usize>::new(1000);
        (1..1000).for_each(|number| _ = sets.union(number, number - 1));
        let root = sets.root(0) as i32;
        assert_eq!(sets.links.iter().filter(|&&link| link == root).count(), 999);
    }
}
