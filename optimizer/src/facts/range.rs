//! Sets of 64-bit integers, each an interval together with bits that are known.
//!
//! Invariant: a range is never empty, both ends are members, and the bits include all that the
//! interval implies. A transfer function's result holds every value that the operation can give.

use moonwake_ir::Opcode;

const SIGN: u64 = 1 << 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Range {
    pub lo: i64,
    pub hi: i64,
    /// The bits that are 0 in every member.
    pub zeros: u64,
    /// The bits that are 1 in every member.
    pub ones: u64,
}

/// The bits from the highest one set in `bits` downwards.
fn smear(bits: u64) -> u64 {
    u64::MAX.checked_shr(bits.leading_zeros()).unwrap_or(0)
}

/// The least number from `floor` upwards that has the given bits.
fn least_from(floor: u64, zeros: u64, ones: u64) -> Option<u64> {
    let wrong = floor & zeros | !floor & ones;
    if wrong == 0 {
        return Some(floor);
    }
    // Raise the lowest bit that can go up and leaves no wrong bit above it.
    let raisable = !floor & !zeros & !(smear(wrong) >> 1);
    let bit = (raisable != 0).then(|| 1 << raisable.trailing_zeros())?;
    Some(floor & !(bit - 1) | bit | ones & (bit - 1))
}

impl Range {
    pub const ALL: Range = Range { lo: i64::MIN, hi: i64::MAX, zeros: 0, ones: 0 };
    pub const BOOL: Range = Range::unsigned(1);
    pub const BYTE: Range = Range::unsigned(8);
    pub const U32: Range = Range::unsigned(32);

    const fn unsigned(bits: u32) -> Range {
        Range { lo: 0, hi: (1 << bits) - 1, zeros: u64::MAX << bits, ones: 0 }
    }

    /// The integers that meet all four conditions, if there are any.
    pub fn new(lo: i64, hi: i64, zeros: u64, ones: u64) -> Option<Range> {
        if zeros & ones != 0 {
            return None;
        }
        // Flipping the sign bit turns the signed order into the unsigned one.
        let sign_known = (zeros | ones) & SIGN;
        let (flipped_zeros, flipped_ones) = (zeros ^ sign_known, ones ^ sign_known);
        let lo = least_from(lo as u64 ^ SIGN, flipped_zeros, flipped_ones)? ^ SIGN;
        let hi = !least_from(!(hi as u64 ^ SIGN), flipped_ones, flipped_zeros)? ^ SIGN;
        let shared = !smear(lo ^ hi);
        let (zeros, ones) = (zeros | !lo & shared, ones | lo & shared);
        (lo as i64 <= hi as i64).then_some(Range { lo: lo as i64, hi: hi as i64, zeros, ones })
    }

    pub fn constant(value: i64) -> Range {
        Range { lo: value, hi: value, zeros: !value as u64, ones: value as u64 }
    }

    /// The interval, or everything if it is empty.
    pub fn between(lo: i64, hi: i64) -> Range {
        Range::new(lo, hi, 0, 0).unwrap_or(Range::ALL)
    }

    pub fn with_bits(zeros: u64, ones: u64) -> Range {
        Range::ALL.and_bits(zeros, ones)
    }

    /// What the mathematical interval becomes when its members wrap.
    fn wrapped((lo, hi): (i128, i128)) -> Range {
        let fits = hi.abs_diff(lo) <= u128::from(u64::MAX);
        if fits { Range::between(lo as i64, hi as i64) } else { Range::ALL }
    }

    /// The part of the mathematical interval that fits in 64 bits.
    pub fn clamped((lo, hi): (i128, i128)) -> Range {
        let clamp = |end: i128| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Range::between(clamp(lo), clamp(hi))
    }

    fn and_bits(self, zeros: u64, ones: u64) -> Range {
        Range::new(self.lo, self.hi, self.zeros | zeros, self.ones | ones).unwrap_or(self)
    }

    pub fn as_constant(self) -> Option<i64> {
        (self.lo == self.hi).then_some(self.lo)
    }

    pub fn within(self, other: Range) -> bool {
        let more_bits = other.zeros & !self.zeros == 0 && other.ones & !self.ones == 0;
        other.lo <= self.lo && self.hi <= other.hi && more_bits
    }

    /// Whether no bit can be set in both.
    pub fn shares_no_bit(self, other: Range) -> bool {
        self.zeros | other.zeros == u64::MAX
    }

    /// The least and the greatest member when read as unsigned, or bounds on them.
    pub fn unsigned_bounds(self) -> (u64, u64) {
        let one_sign = (self.lo < 0) == (self.hi < 0);
        if one_sign { (self.lo as u64, self.hi as u64) } else { (self.ones, !self.zeros) }
    }

    pub fn meet(self, other: Range) -> Option<Range> {
        let (lo, hi) = (self.lo.max(other.lo), self.hi.min(other.hi));
        Range::new(lo, hi, self.zeros | other.zeros, self.ones | other.ones)
    }

    pub fn join(self, other: Range) -> Range {
        let (lo, hi) = (self.lo.min(other.lo), self.hi.max(other.hi));
        Range { lo, hi, zeros: self.zeros & other.zeros, ones: self.ones & other.ones }
    }

    /// Like `join`, but an end that moves jumps far, so that loops settle in a few steps.
    pub fn widen(self, other: Range) -> Range {
        if other.within(self) {
            return self;
        }
        let lo = match other.lo {
            lo if lo >= self.lo => self.lo,
            0.. => 0,
            _ => i64::MIN,
        };
        Range::between(lo, if other.hi <= self.hi { self.hi } else { i64::MAX })
    }

    /// The range without `value`, as far as an interval can say so.
    pub fn without(self, value: i64) -> Range {
        match value {
            _ if self.lo == self.hi => self,
            _ if value == self.lo => Range::between(value + 1, self.hi),
            _ if value == self.hi => Range::between(self.lo, value - 1),
            _ => self,
        }
    }

    /// The mathematical bounds of a sum, a difference or a product.
    pub fn exact_bounds(opcode: Opcode, a: Range, b: Range) -> (i128, i128) {
        let [a_lo, a_hi, b_lo, b_hi] = [a.lo, a.hi, b.lo, b.hi].map(i128::from);
        match opcode {
            Opcode::IntAdd => (a_lo + b_lo, a_hi + b_hi),
            Opcode::IntSub => (a_lo - b_hi, a_hi - b_lo),
            _ => {
                let (w, x, y, z) = (a_lo * b_lo, a_lo * b_hi, a_hi * b_lo, a_hi * b_hi);
                (w.min(x).min(y).min(z), w.max(x).max(y).max(z))
            }
        }
    }

    /// Whether a sum, a difference or a product overflows, if all members agree.
    pub fn overflows(opcode: Opcode, a: Range, b: Range) -> Option<bool> {
        let (lo, hi) = Range::exact_bounds(opcode, a, b);
        let (min, max) = (i128::from(i64::MIN), i128::from(i64::MAX));
        if min <= lo && hi <= max { Some(false) } else { (hi < min || max < lo).then_some(true) }
    }

    /// The results of a wrapping integer operation. A unary one ignores `b`.
    pub fn apply(opcode: Opcode, a: Range, b: Range) -> Range {
        match opcode {
            Opcode::IntAdd => a.sum_bits(b, 0, Range::exact_bounds(opcode, a, b)),
            Opcode::IntSub => a.sum_bits(b.invert(), 1, Range::exact_bounds(opcode, a, b)),
            Opcode::IntNeg => Range::apply(Opcode::IntSub, Range::constant(0), a),
            Opcode::IntMul => {
                let even = a.zeros.trailing_ones() + b.zeros.trailing_ones();
                let zeros = !u64::MAX.checked_shl(even).unwrap_or(0);
                Range::wrapped(Range::exact_bounds(opcode, a, b)).and_bits(zeros, 0)
            }
            Opcode::IntInvert => a.invert(),
            Opcode::IntAnd => a.and(b),
            Opcode::IntOr => a.invert().and(b.invert()).invert(),
            Opcode::IntXor => Range::with_bits(
                a.zeros & b.zeros | a.ones & b.ones,
                a.zeros & b.ones | a.ones & b.zeros,
            ),
            Opcode::IntLshift | Opcode::IntRshift | Opcode::UintRshift => a.shift(opcode, b),
            Opcode::IntMin => Range::between(a.lo.min(b.lo), a.hi.min(b.hi)),
            Opcode::IntMax => Range::between(a.lo.max(b.lo), a.hi.max(b.hi)),
            Opcode::IntFloorDiv if b.lo > 0 => {
                let lo = a.lo.div_euclid(b.lo).min(a.lo.div_euclid(b.hi));
                Range::between(lo, a.hi.div_euclid(b.lo).max(a.hi.div_euclid(b.hi)))
            }
            Opcode::IntFloorDiv | Opcode::UintDiv if a.lo >= 0 && b.lo >= 0 => {
                Range::between(0, a.hi / b.lo.max(1))
            }
            Opcode::IntFloorMod => {
                let hi = b.hi.max(1) - 1;
                Range::between(b.lo.min(-1) + 1, if a.lo >= 0 { hi.min(a.hi) } else { hi })
            }
            _ => Range::ALL,
        }
    }

    fn invert(self) -> Range {
        Range { lo: !self.hi, hi: !self.lo, zeros: self.ones, ones: self.zeros }
    }

    fn and(self, other: Range) -> Range {
        let limit = |range: Range| if range.lo >= 0 { range.hi } else { i64::MAX };
        Range::between(i64::MIN, limit(self).min(limit(other)))
            .and_bits(self.zeros | other.zeros, self.ones & other.ones)
    }

    /// A bit of a sum is known if both inputs are, and the least and the most carry agree there.
    fn sum_bits(self, other: Range, carry: u64, bounds: (i128, i128)) -> Range {
        let least = self.ones.wrapping_add(other.ones).wrapping_add(carry);
        let most = (!self.zeros).wrapping_add(!other.zeros).wrapping_add(carry);
        let known = (self.zeros | self.ones) & (other.zeros | other.ones) & !(least ^ most);
        Range::wrapped(bounds).and_bits(!least & known, least & known)
    }

    fn shift(self, opcode: Opcode, count: Range) -> Range {
        let (least, most) = match count.as_constant() {
            Some(count) => (count & 63, count & 63),
            None if count.lo >= 0 && count.hi < 64 => (count.lo, count.hi),
            None => (0, 63),
        };
        let (zeros, ones) = if least == most { (self.zeros, self.ones) } else { (0, 0) };
        match opcode {
            Opcode::IntLshift => {
                let (lo, hi) = (i128::from(self.lo), i128::from(self.hi));
                let bounds = ((lo << least).min(lo << most), (hi << least).max(hi << most));
                Range::wrapped(bounds).and_bits(!(!zeros << least), ones << least)
            }
            Opcode::UintRshift if self.lo < 0 => {
                Range::with_bits(!(!zeros >> least), ones >> least)
            }
            _ => {
                let (lo, hi) = (self.lo, self.hi);
                Range::between((lo >> least).min(lo >> most), (hi >> least).max(hi >> most))
                    .and_bits((zeros as i64 >> least) as u64, (ones as i64 >> least) as u64)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use moonwake_ir::{Const, Kind};

    use super::*;

    impl Range {
        fn contains(self, value: i64) -> bool {
            Range::constant(value).within(self)
        }
    }

    /// Ranges, each with some of its members.
    fn samples() -> Vec<(Range, [i64; 3])> {
        let edges = [0, 1, -1, 5, 12, 63, 64, -77, 255, 1 << 32, 1 << 62, i64::MAX, i64::MIN];
        let mut seed = 1u64;
        let mut next = || {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (seed >> 33) as usize
        };
        let mut sample = || {
            let first = edges[next() % edges.len()];
            let members = [(); 3].map(|()| match next() % 3 {
                0 => edges[next() % edges.len()],
                1 => first.wrapping_add(next() as i64 % 9),
                _ => first,
            });
            (members.map(Range::constant).into_iter().reduce(Range::join).unwrap(), members)
        };
        (0..120).map(|_| sample()).collect()
    }

    #[test]
    fn results_lie_in_their_ranges() {
        let samples = samples();
        for &opcode in Opcode::ALL {
            let Some((kinds @ [Kind::Int, ..], Kind::Int)) = opcode.signature() else { continue };
            for ((a, xs), (b, ys)) in
                samples.iter().flat_map(|a| samples.iter().map(move |b| (a, b)))
            {
                let range = Range::apply(opcode, *a, *b);
                for (x, y) in xs.iter().flat_map(|x| ys.iter().map(move |y| (*x, *y))) {
                    let args = [Const::Int(x), Const::Int(y)];
                    let Some(Const::Int(result)) = opcode.apply(&args[..kinds.len()]) else {
                        panic!("{opcode:?} gives an integer");
                    };
                    assert!(range.contains(result), "{opcode:?} {x} {y} {a:?} {b:?} {range:?}");
                }
            }
        }
    }

    #[test]
    fn meeting_and_widening_lose_no_member() {
        let samples = samples();
        for (a, members) in &samples {
            for (b, _) in &samples {
                for &x in members {
                    assert_eq!(a.meet(*b).is_some_and(|both| both.contains(x)), b.contains(x));
                    assert!(a.widen(*b).contains(x) && b.widen(*a).contains(x));
                }
            }
        }
    }
}
