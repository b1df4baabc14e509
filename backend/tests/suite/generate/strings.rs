//! Writes traces that cut and join strings.
//!
//! Invariant: only the last string escapes, so nothing shows whether two equal ones are one object.

use moonwake_ir::eval::Random;

use super::DECLARATIONS;

pub fn joined(seed: u64) -> String {
    let mut random = Random(seed);
    let mut text = format!("{DECLARATIONS}[p0, p1, i2]\n");
    let mut strings = vec![0, 1];
    let steps = 2 + random.below(5);
    for step in 1..=steps {
        let new = step * 10;
        let [a, b, c] = [(); 3].map(|()| strings[random.below(strings.len())]);
        let last = strings[strings.len() - 1];
        text += &match if step == steps { 0 } else { random.below(5) } {
            0 if random.one_in(2) => format!("p{new} = call_r(p{last}, p{a}, descr=join)\n"),
            0 | 1 => format!("p{new} = call_r(p{b}, p{last}, p{c}, descr=join)\n"),
            2 => format!(
                "p{new} = new_array(2, descr=Str)
                 setarrayitem_gc(p{new}, 0, i2, descr=Str)
                 setarrayitem_gc(p{new}, 1, {step}, descr=Str)\n"
            ),
            _ => format!(
                "i{new}1 = arraylen_gc(p{a}, descr=Str)
                 i{new}2 = int_min(i{new}1, {})
                 i{new}3 = int_sub(i{new}1, i{new}2)
                 i{new}4 = int_min(i{new}3, {})
                 p{new} = call_r(p{a}, i{new}2, i{new}4, descr=cut)\n",
                random.below(4),
                random.below(9)
            ),
        };
        strings.push(new);
    }
    text + &format!("finish(p{})\n", steps * 10)
}
