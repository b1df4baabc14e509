//! The numbers of `math.random`.

use std::hash::BuildHasher;

/// The generator xoshiro256**, seeded as the reference seeds it.
pub struct Random([u64; 4]);

impl Random {
    pub fn seeded([first, second]: [i64; 2]) -> Random {
        let mut random = Random([first as u64, 0xff, second as u64, 0]);
        for _ in 0..16 {
            random.next();
        }
        random
    }

    #[inline]
    pub fn next(&mut self) -> u64 {
        let [a, b, c, d] = self.0;
        self.0 = [a ^ b ^ d, a ^ b ^ c, a ^ c ^ b << 17, (b ^ d).rotate_left(45)];
        b.wrapping_mul(5).rotate_left(7).wrapping_mul(9)
    }

    #[inline]
    pub fn float(&mut self) -> f64 {
        (self.next() >> 11) as i64 as f64 / (1_u64 << 53) as f64
    }

    #[inline]
    pub fn between(&mut self, low: i64, high: i64) -> i64 {
        let span = high.abs_diff(low);
        let mask = u64::MAX.unbounded_shr(span.leading_zeros());
        loop {
            let offset = self.next() & mask;
            if offset <= span {
                return low.wrapping_add_unsigned(offset);
            }
        }
    }
}

pub fn unpredictable_seed() -> [i64; 2] {
    let hasher = std::hash::RandomState::new();
    [0, 1].map(|word| hasher.hash_one(word) as i64)
}

impl Default for Random {
    fn default() -> Random {
        Random::seeded(unpredictable_seed())
    }
}
