//! Traces of any length, for the tests of memory and the benchmark of time.

use std::fmt::Write;

use moonwake_ir::{Graph, parse};

const DECLARATIONS: &str = "class Node { value: int, next: ref }\nfunction escape\n";

/// Gives a trace of so many like pieces.
type Shape = fn(usize) -> Graph;

pub const SHAPES: [(&str, Shape); 3] =
    [("straight", straight), ("chain", chain), ("branches", branches)];

fn graph(start: &str, length: usize, piece: impl Fn(usize, usize) -> String, end: &str) -> Graph {
    let mut text = format!("{DECLARATIONS}{start}\n");
    (1..=length).for_each(|number| _ = writeln!(text, "{}", piece(number - 1, number)));
    parse(&(text + end)).unwrap()
}

/// Loads, stores and guards, whose snapshots share a caller and hold a virtual each.
fn straight(length: usize) -> Graph {
    let piece = |last, n| {
        format!(
            "p{n} = getfield_gc_r(p{last}, descr=Node.next)
             guard_nonnull(p{n}) [F0; at {n}: p{last}, i{last}]
             i_v{n} = getfield_gc_i(p{n}, descr=Node.value)
             p_new{n} = new_with_vtable(descr=Node)
             setfield_gc(p_new{n}, i_v{n}, descr=Node.value)
             i{n} = int_add_ovf(i{last}, i_v{n})
             guard_no_overflow() [F0; at {n}: p_new{n}, i{last}]
             setfield_gc(p{last}, i{n}, descr=Node.value)"
        )
    };
    let start = "[p0, i0]\ni_kept = int_neg(i0)\nguard_true(i0) [F0 at 1: i_kept; at 0:]";
    graph(start, length, piece, &format!("finish(i{length})"))
}

/// A list of virtuals, with a guard at each link that needs all of it so far.
fn chain(length: usize) -> Graph {
    let piece = |last, n| {
        format!(
            "p{n} = new_with_vtable(descr=Node)
             setfield_gc(p{n}, p{last}, descr=Node.next)
             guard_no_interrupt() [p{n}]"
        )
    };
    graph("[p0]", length, piece, "finish()")
}

/// A loop of independent branches, with a virtual that lives through them all.
fn branches(length: usize) -> Graph {
    let piece = |last, n| {
        let (rare, join) = (2 * n, 2 * n + 1);
        format!(
            "i_test{n} = call_i(descr=escape)
             guard_no_exception() [p0, i{last}, i_kept]
             guard_true(i_test{n}) -> L{rare}()
             jump(i{last}) -> L{join}
             L{rare}: []
             i_sum{n} = int_add(i{last}, {n})
             setfield_gc(p0, i_sum{n}, descr=Node.value)
             jump(i_sum{n}) -> L{join}
             L{join}: [i{n}]"
        )
    };
    let start = "L0: [i_start]
        i_kept = int_neg(i_start)
        jump(i_start) -> L1
        L1: [i0]
        p0 = new_with_vtable(descr=Node)";
    graph(start, length, piece, &format!("jump(i{length}) -> L1"))
}
