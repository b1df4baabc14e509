//! Whole traces before and after, pass by pass.

mod analyses;
mod api;
mod documentation;
mod graphs;
mod integers;
mod layers;
mod linking;
mod loops;
mod memory;
mod recursion;

use expect_test::Expect;
use moonwake_ir::{Graph, eval, parse, verify};
use moonwake_optimizer::{Options, optimize};

const DECLARATIONS: &str = "
tag nil
tag no
tag integer of int
tag real of float
tag node of ref
class Node { value: int in values, next: ref in links, any: dyn in links, byte: u8 in values }
class Leaf : Node { id: const int }
array Ints of int
array Text of const u8
function escape
function peek reads(values)
function hash pure
function pow pure libm
function join concat(Text)
function glue splice(Text)
function part slice(Text)
function same equal(Text)
";

fn graph(trace: &str) -> Graph {
    parse(&format!("{DECLARATIONS}{trace}")).unwrap_or_else(|error| panic!("{error}"))
}

/// Optimizes `raw`, and makes sure that the result is well formed and does the same.
#[track_caller]
fn optimized(raw: &Graph, options: &Options) -> Graph {
    let optimized = optimize(raw, options).unwrap();
    verify(&optimized).unwrap_or_else(|error| panic!("{error}\n{optimized}"));
    let worlds = eval::compare(raw, &optimized, 40).unwrap_or_else(|fault| panic!("{fault}"));
    assert!(worlds > 0, "the trace has no meaning");
    optimized
}

#[track_caller]
fn check_with(options: &str, trace: &str, expected: Expect) {
    let optimized = optimized(&graph(trace), &options.parse().unwrap());
    expected.assert_eq(&optimized.to_string_without_declarations());
}

#[track_caller]
fn check(trace: &str, expected: Expect) {
    check_with("all", trace, expected);
}
