//! Random flow graphs, in the form that a recorder gives them: every block takes all registers,
//! guards have bridges, and loops nest or overlap. Each must do the same before and after.
//!
//! `MOONWAKE_SEEDS=FIRST..END` runs other seeds than the usual few hundred.

use std::fmt::Write;

use moonwake_ir::eval::{Random, compare};
use moonwake_ir::{parse, verify};
use moonwake_optimizer::{Error, Options, Pass, optimize, optimize_with_journal};

const DECLARATIONS: &str = "
tag nil
tag yes
tag integer of int
tag real of float
tag node of ref
class Node { value: int in values, small: u8 in values, any: dyn in links, id: const int }
class Leaf : Node { extra: int }
array Ints of int
array Text of const u8
function escape
function mix pure
function peek reads(values)
function poke writes(links) raises
function join concat(Text)
function glue splice(Text)
function part slice(Text)
function same equal(Text)
";

/// The registers: integers, nodes, arrays of at least four items, dynamic values and strings.
const PREFIXES: [&str; 12] = ["i", "i", "i", "i", "p", "p", "p", "p", "d", "d", "p", "i"];
const INTS: &[usize] = &[0, 1, 2, 3];
const NODES: &[usize] = &[4, 5];
const ARRAYS: &[usize] = &[6, 7];
const DYNS: &[usize] = &[8, 9];
const TEXT: usize = 10;
const FUEL: usize = 11;

struct Writer {
    random: Random,
    text: String,
    registers: Vec<String>,
    names: usize,
    block: usize,
    blocks: usize,
    /// The sorts of statement in this graph. A few sorts interact more than all of them would.
    sorts: Vec<usize>,
}

macro_rules! emit {
    ($writer:expr, $($format:tt)*) => {{
        let line = format!($($format)*);
        writeln!($writer.text, "{line}").unwrap()
    }};
}

macro_rules! define {
    ($writer:expr, $prefix:expr, $($format:tt)*) => {{
        let (operation, name) = (format!($($format)*), $writer.name($prefix));
        emit!($writer, "{name} = {operation}");
        name
    }};
}

impl Writer {
    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        self.random.pick(choices).unwrap()
    }

    fn get(&mut self, among: &[usize]) -> String {
        let register = self.pick(among);
        self.registers[register].clone()
    }

    fn set(&mut self, among: &[usize], value: String) {
        let register = self.pick(among);
        self.registers[register] = value;
    }

    fn int(&mut self) -> String {
        match self.random.below(8) {
            0 => self.pick(&[7, 10, 63, 255, -256, 997, 1 << 31, i64::MAX, i64::MIN]).to_string(),
            1 | 2 => self.pick(&[0, 1, 1, 2, 3, -1]).to_string(),
            _ => self.get(INTS),
        }
    }

    fn index(&mut self) -> String {
        let value = self.get(INTS);
        match self.random.one_in(3) {
            true => define!(self, "i", "int_and({value}, 3)"),
            false => self.random.below(4).to_string(),
        }
    }

    fn snapshot(&mut self) -> String {
        let exit = if self.random.one_in(2) { self.block } else { 100 + self.names };
        format!("[exit {exit}; at {}: {}]", self.names, self.registers.join(", "))
    }

    fn edge(&mut self) -> (usize, String) {
        let later = self.block + 1 + self.random.below(2);
        let goes_back = later >= self.blocks || self.random.one_in(4);
        let target = if goes_back { 1 + self.random.below(self.block) } else { later };
        (target, self.registers.join(", "))
    }

    fn guard(&mut self, guard: &str) {
        if self.random.one_in(8) {
            let snapshot = self.snapshot();
            return emit!(self, "{guard} {snapshot}");
        }
        let (target, args) = self.edge();
        emit!(self, "{guard} -> L{target}({args})");
    }

    fn statement(&mut self) {
        let (a, b) = (self.get(INTS), self.int());
        let (node, array, any) = (self.get(NODES), self.get(ARRAYS), self.get(DYNS));
        let text = self.registers[TEXT].clone();
        let field = self.pick(&["Node.value", "Node.value", "Node.small"]);
        let sorts = self.sorts.clone();
        let integer = match self.pick(&sorts) {
            0 => {
                let name = self.pick(&["add", "sub", "mul", "and", "or", "xor", "min", "max"]);
                define!(self, "i", "int_{name}({a}, {b})")
            }
            1 => {
                let name = self.pick(&[
                    "int_lshift",
                    "int_rshift",
                    "uint_rshift",
                    "int_floor_div",
                    "int_floor_mod",
                    "uint_div",
                    "int_eq",
                    "int_sub",
                ]);
                define!(self, "i", "{name}({a}, {b})")
            }
            2 => {
                let name = self.pick(&["neg", "invert", "is_true", "is_zero"]);
                define!(self, "i", "int_{name}({b})")
            }
            3 | 4 => {
                let name = self.pick(&[
                    "int_lt", "int_le", "int_gt", "int_ge", "int_eq", "int_ne", "uint_lt",
                    "uint_ge",
                ]);
                let test = define!(self, "i", "{name}({a}, {b})");
                let truth = self.pick(&["true", "false"]);
                return self.guard(&format!("guard_{truth}({test})"));
            }
            5 => {
                let (register, step) = (self.pick(INTS), self.pick(&[1, 1, -1, 2]));
                self.registers[register] =
                    define!(self, "i", "int_add({}, {step})", self.registers[register]);
                return;
            }
            6 => {
                let name = self.pick(&["add", "sub", "mul"]);
                let result = define!(self, "i", "int_{name}_ovf({a}, {b})");
                let guard =
                    if self.random.one_in(8) { "guard_overflow()" } else { "guard_no_overflow()" };
                self.guard(guard);
                result
            }
            7 | 8 => {
                let class = self.pick(&["Node", "Node", "Leaf"]);
                let new = define!(self, "p", "new_with_vtable(descr={class})");
                emit!(self, "setfield_gc({new}, {b}, descr=Node.id)");
                return self.set(NODES, new);
            }
            9 => return emit!(self, "setfield_gc({node}, {b}, descr={field})"),
            10 => {
                let field = self.pick(&[field, field, "Node.id"]);
                define!(self, "i", "getfield_gc_i({node}, descr={field})")
            }
            11 => return emit!(self, "setfield_gc({node}, {any}, descr=Node.any)"),
            12 => {
                let loaded = define!(self, "d", "getfield_gc_d({node}, descr=Node.any)");
                return self.set(DYNS, loaded);
            }
            13 | 14 => {
                let boxed = match self.random.below(6) {
                    0 => self.pick(&["nil", "yes", "real(1.5)"]).to_owned(),
                    1 | 2 => define!(self, "d", "box({b}, descr=integer)"),
                    _ => define!(self, "d", "box({node}, descr=node)"),
                };
                return self.set(DYNS, boxed);
            }
            15 => {
                self.guard(&format!("guard_tag({any}, integer)"));
                define!(self, "i", "unbox_i({any}, descr=integer)")
            }
            16 => {
                self.guard(&format!("guard_tag({any}, node)"));
                let object = define!(self, "p", "unbox_r({any}, descr=node)");
                self.guard(&format!("guard_class({object}, Node)"));
                return self.set(NODES, object);
            }
            17 => {
                let other = self.get(DYNS);
                let guard = match self.random.below(5) {
                    0 => format!("guard_tag({any}, nil)"),
                    1 => format!("guard_value({any}, {})", self.pick(&[&other[..], "integer(1)"])),
                    2 => format!("guard_value({a}, {b})"),
                    _ => {
                        let tag = define!(self, "i", "tag_of({any})");
                        format!("guard_true({})", define!(self, "i", "int_gt({tag}, 1)"))
                    }
                };
                return self.guard(&guard);
            }
            18 => {
                let length = 4 + self.random.below(2);
                let new = define!(self, "p", "new_array({length}, descr=Ints)");
                return self.set(ARRAYS, new);
            }
            19 => {
                let index = self.index();
                return emit!(self, "setarrayitem_gc({array}, {index}, {b}, descr=Ints)");
            }
            20 => {
                let index = self.index();
                define!(self, "i", "getarrayitem_gc_i({array}, {index}, descr=Ints)")
            }
            21 => {
                let (other, from, to) =
                    (self.get(ARRAYS), self.random.below(2), self.random.below(2));
                let count = self.index();
                return emit!(
                    self,
                    "copyarray_gc({array}, {other}, {from}, {to}, {count}, descr=Ints)"
                );
            }
            22 => {
                let (sequence, descr) = self.pick(&[(&array, "Ints"), (&text, "Text")]);
                let length = define!(self, "i", "arraylen_gc({sequence}, descr={descr})");
                let inside = define!(self, "i", "uint_lt({b}, {length})");
                self.guard(&format!("guard_true({inside})"));
                self.set(INTS, length);
                define!(self, "i", "getarrayitem_gc_i({sequence}, {b}, descr={descr})")
            }
            23 => {
                let other = self.get(NODES);
                let same = define!(self, "i", "ptr_eq({node}, {other})");
                let truth = self.pick(&["true", "false"]);
                self.guard(&format!("guard_{truth}({same})"));
                same
            }
            24 => match self.random.below(6) {
                3 => {
                    let callee = self.pick(&["escape", "peek"]);
                    let result = define!(self, "d", "call_d({node}, descr={callee})");
                    return self.set(DYNS, result);
                }
                4 => {
                    let count = define!(self, "i", "call_unit(1, {any})");
                    let (fine, snapshot) =
                        (define!(self, "i", "int_ge({count}, 0)"), self.snapshot());
                    emit!(self, "guard_true({fine}) {snapshot}");
                    let result = define!(self, "d", "call_result_d({count}, 0)");
                    return self.set(DYNS, result);
                }
                0 => define!(self, "i", "call_i({a}, {any}, descr=mix)"),
                1 => define!(self, "i", "call_i({node}, {text}, descr=escape)"),
                2 => define!(self, "i", "call_i({node}, descr=peek)"),
                _ => {
                    emit!(self, "call_n({node}, descr=poke)");
                    return self.guard("guard_no_exception()");
                }
            },
            25 => {
                let length = define!(self, "i", "arraylen_gc({text}, descr=Text)");
                let half = define!(self, "i", "int_rshift({length}, 1)");
                let rest = define!(self, "i", "int_sub({length}, {half})");
                let tail = define!(self, "p", "call_r({text}, {half}, {rest}, descr=part)");
                let join = ["join", "glue"][self.random.below(2)];
                self.registers[TEXT] = match self.random.one_in(3) {
                    true => tail.clone(),
                    false => define!(self, "p", "call_r({tail}, p0, {tail}, descr={join})"),
                };
                define!(self, "i", "call_i({text}, {tail}, descr=same)")
            }
            26 => {
                let (other, length) = (self.int(), 1 + self.random.below(2));
                let bytes = define!(self, "p", "new_array({length}, descr=Text)");
                for (index, byte) in [&b, &other].into_iter().enumerate().take(length) {
                    emit!(self, "setarrayitem_gc({bytes}, {index}, {byte}, descr=Text)");
                }
                let short = match self.random.below(3) {
                    0 => define!(self, "p", "call_r({bytes}, {}, 1, descr=part)", length - 1),
                    1 => define!(self, "p", "call_r({bytes}, {bytes}, descr=join)"),
                    _ => bytes,
                };
                if self.random.one_in(2) {
                    self.registers[TEXT] = short.clone();
                }
                define!(self, "i", "call_i({text}, {short}, descr=same)")
            }
            _ => {
                let among = self.pick(&[INTS, NODES, ARRAYS, DYNS]);
                let value = self.get(among);
                return self.set(among, value);
            }
        };
        self.set(INTS, integer);
    }

    fn entry(&mut self) {
        self.registers = PREFIXES.iter().map(|prefix| self.name(prefix)).collect();
        emit!(self, "L0: [p0, {}]", self.registers.join(", "));
        emit!(self, "guard_nonnull_class(p0, Text) []");
        (self.registers[TEXT], self.registers[FUEL]) = ("p0".to_owned(), "24".to_owned());
        for &register in NODES.iter().chain(ARRAYS) {
            let input = self.registers[register].clone();
            self.registers[register] = match (NODES.contains(&register), self.random.one_in(3)) {
                (true, true) => define!(self, "p", "new_with_vtable(descr=Node)"),
                (false, true) => define!(self, "p", "new_array(4, descr=Ints)"),
                (true, false) => {
                    define!(self, "i", "getfield_gc_i({input}, descr=Node.small)");
                    input
                }
                (false, false) => {
                    define!(self, "i", "getarrayitem_gc_i({input}, 3, descr=Ints)");
                    input
                }
            };
        }
        for _ in 0..self.random.below(3) {
            let constant = self.random.below(3).to_string();
            self.set(INTS, constant);
        }
        emit!(self, "jump({}) -> L1", self.registers.join(", "));
    }

    fn body(&mut self) {
        self.registers = PREFIXES.iter().map(|prefix| self.name(prefix)).collect();
        emit!(self, "L{}: [{}]", self.block, self.registers.join(", "));
        let before_fuel = if self.random.one_in(3) { self.random.below(3) } else { 0 };
        (0..before_fuel).for_each(|_| self.statement());
        let fuel = define!(self, "i", "int_sub({}, 1)", self.registers[FUEL]);
        let (some_left, snapshot) = (define!(self, "i", "int_gt({fuel}, 0)"), self.snapshot());
        emit!(self, "guard_true({some_left}) {snapshot}");
        self.registers[FUEL] = fuel;
        (0..self.random.below(9)).for_each(|_| self.statement());
        let (mut target, args) = self.edge();
        if self.block + 1 == self.blocks && self.random.one_in(3) {
            return emit!(self, "finish({args})");
        }
        if self.block + 1 < self.blocks && target != self.block + 1 {
            let value = self.get(INTS);
            let bit = define!(self, "i", "int_and({value}, 1)");
            emit!(self, "guard_true({bit}) -> L{}({args})", self.block + 1);
            target = self.edge().0;
        }
        emit!(self, "jump({args}) -> L{target}");
    }
}

fn random_graph(seed: u64) -> String {
    let mut random = Random(seed);
    let blocks = 2 + random.below(7);
    let sorts = (0..3 + random.below(16)).map(|_| random.below(28)).collect();
    let text = DECLARATIONS.to_owned();
    let mut writer =
        Writer { random, text, registers: Vec::new(), names: 0, block: 0, blocks, sorts };
    writer.entry();
    for block in 1..blocks {
        writer.block = block;
        writer.body();
    }
    writer.text
}

#[test]
fn optimized_graphs_do_the_same() {
    let seeds = std::env::var("MOONWAKE_SEEDS").unwrap_or_else(|_| "0..300".to_owned());
    let (first, end) = seeds.split_once("..").expect("a range of seeds");
    let mut compared = 0;
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let text = random_graph(seed);
        let raw = parse(&text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let mut random = Random(!seed);
        let dropped = Pass::ALL.iter().copied().filter(|_| random.one_in(4));
        let some = dropped.fold(Options::default(), Options::without);
        let mut graph = raw.clone();
        // The second round is fed virtuals, pending stores and variables used across blocks.
        for options in [Options::default(), some] {
            let input = if seed % 2 == 0 { &graph } else { &raw };
            let optimized = match optimize(input, &options) {
                Err(Error::Invalid(_)) if input.blocks.len() == 1 => continue,
                result => result.unwrap_or_else(|error| panic!("seed {seed}: {error}\n{input}")),
            };
            let verdict = verify(&optimized).map_err(|error| error.to_string());
            match verdict.and_then(|()| compare(input, &optimized, 12)) {
                Ok(worlds) => compared += worlds,
                Err(fault) => panic!("seed {seed}, {options:?}: {fault}\n{input}\n{optimized}"),
            }
            if seed % 8 == 0 {
                let (same, journal) = optimize_with_journal(input, &options).unwrap();
                assert_eq!(same.blocks, optimized.blocks);
                assert_eq!(journal.sources.concat().len(), optimized.ops().count());
            }
            graph = optimized;
        }
    }
    assert!(compared > 0);
}
