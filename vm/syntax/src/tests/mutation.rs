//! Compiles damaged programs: each must give an error or well-formed code.

use super::try_compile;

const PROGRAMS: &[&str] = &[
    "local a , b <const> , c <close> = 1 , 2 , f ( ... ) local function g ( x , ... ) \
     a , x [ a ] = x and b or not c , g ( ... ) return c , ... end return g ( a ) ",
    "for k , v in pairs { 1 , x = 2 , [ 3 ] = 4 , f ( ) } do local h <close> = v \n \
     if k then break elseif v then goto next else return k , h end \
     f = function ( ) return k .. v .. h end ; :: next :: end ",
    "local n = 0 :: top :: do local t <close> = n for i = 1 , n , - 2 do \n \
     f ( function ( ) i = i + n end ) if i < n then goto top end end end \
     repeat local u <close> = n > 1 if u then break end until u or n == nil and # n ",
    "local p , q = ... while p ~= q and ( p or q ) do p , q , p . x = q , p [ q ] , p < q \n \
     q = p : m 'a\\x41\\u{20AC}\\z  \\65' ( q ) . y // 0x.8p1 ^ - 1e3 --[=[ c ]=] \
     if not p then goto out end local r = [[ s ]] :: out :: end function p . a : b ( ) end ",
];

/// A program with a few of its words or bytes changed, as `seed` decides.
pub fn mutant(seed: u64) -> Vec<u8> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut below = |bound: usize| {
        state ^= state << 13;
        state ^= state >> 7;
        state ^= state << 17;
        (state >> 16) as usize % bound
    };
    let mut words: Vec<_> = PROGRAMS[below(PROGRAMS.len())].split(' ').collect();
    for _ in 0..=below(2) {
        let donor: Vec<_> = PROGRAMS[below(PROGRAMS.len())].split(' ').collect();
        let (at, from) = (below(words.len()), below(donor.len()));
        let removed = at..words.len().min(at + below(4));
        words.splice(removed, donor[from..].iter().copied().take(below(6)));
    }
    let mut text = words.join(" ").into_bytes();
    let at = below(text.len());
    match below(12) {
        0 => text[at] = below(256) as u8,
        1 => text[at] = text[below(text.len())],
        2 => text.truncate(at),
        _ => {}
    }
    text
}

#[test]
fn damaged_programs_give_errors_or_valid_code() {
    for program in PROGRAMS {
        try_compile(program).unwrap();
    }
    let compiled = (0..30_000).filter(|&seed| try_compile(mutant(seed)).is_ok()).count();
    assert!(compiled > 1_000, "only {compiled} mutants reached the code generator");
}
