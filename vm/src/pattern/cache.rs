//! Remembers compiled patterns.
//!
//! Invariant: what it keeps stays within a budget of bytes. Beyond that it forgets patterns at
//! random, so a program that cycles through too many of them still finds some.

use std::cell::Cell;
use std::rc::Rc;

use moonwake_heap::{Gc, Heap, Map, Meter, OutOfMemory, Str, allocation_cost};

use super::Pattern;

const BUDGET: usize = 4 << 20;
const RECENT: usize = 256;

pub struct PatternCache {
    /// By the seeded hash of their text.
    patterns: Map<u32, Rc<Pattern>>,
    /// Some of them again, by the address of their text and whether they honour an anchor. A
    /// collection may free that text, so it clears the keys.
    recent: [(Cell<usize>, Option<Rc<Pattern>>); RECENT],
    bytes: usize,
    /// Which two bits of their keys last chose the patterns to forget.
    shift: u32,
}

fn size(pattern: &Pattern) -> usize {
    [size_of::<Pattern>(), pattern.text.len(), size_of_val(&pattern.items[..])]
        .map(allocation_cost)
        .iter()
        .sum()
}

#[inline(always)]
fn recent_index(text: Gc<Str>) -> usize {
    (text.address() as u32).wrapping_mul(0x9e37_79b9) as usize >> (u32::BITS - RECENT.ilog2())
}

impl PatternCache {
    pub(super) const LONGEST_KEPT: usize = 1024;

    pub fn new(meter: &Meter) -> PatternCache {
        PatternCache {
            patterns: meter.map(),
            recent: std::array::from_fn(|_| Default::default()),
            bytes: 0,
            shift: 0,
        }
    }

    pub fn forget_addresses(&self) {
        self.recent.iter().for_each(|(key, _)| key.set(0));
    }

    /// The compiled form of `text`, if this very string has been used lately.
    #[inline(always)]
    pub fn recent(&self, text: Gc<Str>, honours_anchor: bool) -> Option<&Rc<Pattern>> {
        let (key, pattern) = &self.recent[recent_index(text)];
        pattern.as_ref().filter(|_| key.get() == text.address() | usize::from(honours_anchor))
    }

    /// The compiled form of `text`. To `gmatch`, a leading `^` is no anchor.
    #[inline(always)]
    pub fn get(
        &mut self,
        heap: &Heap,
        text: Gc<Str>,
        honours_anchor: bool,
    ) -> Result<Rc<Pattern>, OutOfMemory> {
        if let Some(pattern) = self.recent(text, honours_anchor) {
            return Ok(Rc::clone(pattern));
        }
        let pattern = self.find(heap, text, honours_anchor)?;
        if text.len() <= PatternCache::LONGEST_KEPT {
            let key = Cell::new(text.address() | usize::from(honours_anchor));
            self.recent[recent_index(text)] = (key, Some(Rc::clone(&pattern)));
        }
        Ok(pattern)
    }

    #[inline(never)]
    fn find(
        &mut self,
        heap: &Heap,
        text: Gc<Str>,
        honours_anchor: bool,
    ) -> Result<Rc<Pattern>, OutOfMemory> {
        let key = heap.hash_of(text) ^ u32::from(honours_anchor);
        match self.patterns.get(&key) {
            Some(kept) if text.holds(&kept.text) && kept.honours_anchor == honours_anchor => {
                Ok(Rc::clone(kept))
            }
            _ => self.add(heap, key, text.bytes(), honours_anchor),
        }
    }

    #[cold]
    fn add(
        &mut self,
        heap: &Heap,
        key: u32,
        text: &[u8],
        honours_anchor: bool,
    ) -> Result<Rc<Pattern>, OutOfMemory> {
        let pattern = Rc::new(Pattern::compile(heap, text, honours_anchor)?);
        if text.len() > PatternCache::LONGEST_KEPT {
            return Ok(pattern);
        }
        if self.bytes > heap.limit().map_or(BUDGET, |limit| BUDGET.min(limit / 32)) {
            self.shift = (self.shift + 2) % u32::BITS;
            self.patterns.retain(|key, _| key.rotate_right(self.shift) % 4 != 0);
            self.bytes = self.patterns.values().map(|kept| size(kept)).sum();
        }
        self.bytes += size(&pattern);
        self.bytes -= self.patterns.insert(key, Rc::clone(&pattern)).map_or(0, |old| size(&old));
        Ok(pattern)
    }
}
