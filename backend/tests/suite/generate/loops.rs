//! Writes random loops for `hoist`, `select`, `strips` and `vectorize`, and inputs that suit them.
//!
//! Every access has its own guards, so a loop is defined in any world, and a guard that is wrongly
//! removed shows as an access out of bounds. Arrays are few, so they often overlap.

use std::fmt::Write;

use moonwake_ir::Const;
use moonwake_ir::eval::{Random, World};

/// The length of most arrays.
const LENGTH: i64 = 48;

const DECLARATIONS: &str = "\
signed_nans
tag nil
tag integer of int
tag number of float
tag node of ref
class Node { value: int in a, any: dyn in a, other: dyn in b, next: ref in a }
class Leaf : Node { extra: dyn in b, items: ref in b }
array Ints of int in a
array Floats of float in b
array Bytes of u8 in a
function poke reads(b) writes(a)
function escape
";

/// Gives the first three inputs of a loop the roles of a start, a limit and an offset.
pub fn choose_inputs(world: &mut World, random: &mut Random) {
    let far = [0, 0, 0, 0, 0, 0, i64::MAX - LENGTH, i64::MIN][random.below(8)];
    let start = far + random.below(6) as i64;
    let limit = far.wrapping_add(LENGTH + 4 - random.below(LENGTH as usize) as i64);
    let offset = (random.below(5) as i64 - 2).wrapping_sub(far);
    world.inputs[..3].copy_from_slice(&[start, limit, offset].map(Const::Int));
    world.interrupt_after = world.interrupt_after.filter(|_| random.one_in(3));
}

struct Writer {
    random: Random,
    text: String,
    /// Blocks that go at the end.
    tail: String,
    count: usize,
    /// What an exit shows.
    state: String,
    ints: Vec<String>,
    floats: Vec<String>,
}

impl Writer {
    fn new(seed: u64) -> Writer {
        let (text, tail, state) = (DECLARATIONS.into(), String::new(), String::new());
        let (ints, floats) = (vec!["i_offset".into(), "3".into()], vec!["f_scale".into()]);
        Writer { random: Random(seed), text, tail, count: 0, state, ints, floats }
    }

    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        self.random.pick(choices).unwrap()
    }

    fn line(&mut self, line: impl AsRef<str>) {
        writeln!(self.text, "{}", line.as_ref()).unwrap();
    }

    fn number(&mut self) -> usize {
        self.count += 1;
        self.count
    }

    fn define(&mut self, kind: char, operation: String) -> String {
        let name = format!("{kind}{}", self.number());
        self.line(format!("{name} = {operation}"));
        name
    }

    fn guard(&mut self, test: String) {
        let (exit, state, latest) = (self.number(), &self.state, &self.ints[self.ints.len() - 1]);
        let line = format!("{test} [exit {exit}; at {exit}: {state}, {latest}]");
        self.line(line);
    }

    /// One of the latest values, or any.
    fn value(&mut self, kind: char) -> String {
        let values = if kind == 'i' { &self.ints } else { &self.floats };
        let among = if self.random.one_in(3) { values.len() } else { 2 };
        values[values.len().saturating_sub(1 + self.random.below(among))].clone()
    }

    fn keep(&mut self, name: String) {
        (if name.starts_with('i') { &mut self.ints } else { &mut self.floats }).push(name);
    }

    fn arithmetic(&mut self, kind: char) {
        let (a, b, count) =
            (self.value(kind), self.value(kind), self.choose(&["1", "7", "i_offset"]));
        let operation = match (kind, self.random.below(8)) {
            ('i', 0) => format!(
                "{}({a}, {count})",
                self.choose(&["int_lshift", "int_rshift", "uint_rshift"])
            ),
            ('i', 1) => format!("int_{}({a})", self.choose(&["neg", "invert"])),
            ('i', _) => {
                let opcodes = ["add", "sub", "mul", "and", "or", "xor", "min", "max", "add"];
                format!("int_{}({a}, {b})", self.choose(&opcodes))
            }
            (_, 0) => format!("cast_int_to_float({})", self.value('i')),
            (_, 1) => {
                format!("float_{}({a})", self.choose(&["neg", "abs", "sqrt", "floor", "ceil"]))
            }
            _ => format!("float_{}({a}, {b})", self.choose(&["add", "sub", "mul", "truediv"])),
        };
        let result = self.define(kind, operation);
        self.keep(result);
    }

    /// An array, and an index that has been checked.
    fn item(&mut self, array: &str, is_regular: bool) -> String {
        let (object, constant) =
            (format!("p_{array}{}", self.random.below(2)), self.random.below(4));
        let index = self.define('i', "int_add(i_counter, i_offset)".into());
        let operation = match self.random.below(if is_regular { 7 } else { 10 }) {
            0 => format!("int_add(i_other, {constant})"),
            1 if self.random.one_in(2) => format!("int_add({constant}, 0)"),
            1..7 => format!("int_add({index}, {})", constant as i64 - 1),
            7 => format!("int_sub({}, {index})", LENGTH - 3),
            8 => format!("int_mul({index}, {})", self.choose(&["2", "3", "i_stride"])),
            _ => format!("int_and({}, 63)", self.value('i')),
        };
        let index = self.define('i', operation);
        let length = self.define('i', format!("arraylen_gc({object}, descr={array})"));
        let tests: &[(&str, &str)] = match self.random.below(4) {
            0 => &[("guard_false", "int_lt(_, 0)"), ("guard_true", "int_gt(#, _)")],
            1 => &[("guard_false", "uint_le(#, _)")],
            _ => &[("guard_true", "uint_lt(_, #)")],
        };
        for (guard, test) in tests {
            let (opcode, args) = test.split_at(test.find('(').unwrap());
            let args = args.replace('_', &index).replace('#', &length);
            let holds = self.define('i', format!("{opcode}{args}"));
            self.guard(format!("{guard}({holds})"));
        }
        format!("{object}, {index}")
    }

    fn comparison(&mut self, a: &str, b: &str) -> String {
        let opcodes = ["int_lt", "int_le", "int_gt", "int_ge", "int_ne", "uint_lt", "uint_ge"];
        let opcode = self.choose(&opcodes);
        self.define('i', format!("{opcode}({a}, {b})"))
    }

    /// A branch whose sides `write` fills, and that gives an integer.
    fn diamond(&mut self, test: String, mut write: impl FnMut(&mut Self)) {
        let [other, join] = [self.number(), self.number()];
        self.line(format!("{test} -> L{other}()"));
        for next in [format!("L{other}: []"), format!("L{join}: [i{join}]")] {
            let scope = (self.ints.clone(), self.floats.clone());
            write(self);
            let result = self.value('i');
            self.line(format!("jump({result}) -> L{join}\n{next}"));
            (self.ints, self.floats) = scope;
        }
        self.keep(format!("i{join}"));
    }

    fn array_statement(&mut self, (array, kind): (&str, char), is_regular: bool) {
        match self.random.below(if is_regular { 8 } else { 12 }) {
            0..3 => {
                let place = self.item(array, is_regular);
                let item =
                    self.define(kind, format!("getarrayitem_gc_{kind}({place}, descr={array})"));
                self.keep(item);
            }
            3..5 => {
                let (place, value) = (self.item(array, is_regular), self.value(kind));
                self.line(format!("setarrayitem_gc({place}, {value}, descr={array})"));
            }
            5..8 => self.arithmetic(kind),
            8 | 9 => {
                let (a, b) = (self.value('i'), self.value('i'));
                let holds = self.comparison(&a, &b);
                let guard = self.choose(&["guard_true", "guard_false"]);
                self.diamond(format!("{guard}({holds})"), |this| match this.random.below(4) {
                    0 => this.array_statement((array, kind), true),
                    1 => {}
                    _ => this.arithmetic('i'),
                });
            }
            sort => {
                let (value, rare) = (self.value('i'), self.random.below(40));
                let holds = self.define('i', format!("int_ne({value}, {rare})"));
                match sort {
                    10 => self.line(format!("guard_true({holds}) -> Lend(i_counter, {value})")),
                    _ => self.guard(format!("guard_true({holds})")),
                }
            }
        }
    }
}

/// A loop over arrays, with counters that go either way and a reduction.
pub fn counted(seed: u64) -> String {
    let mut this = Writer::new(seed);
    let is_regular = this.random.one_in(2);
    let arrays = [("Ints", 'i'), ("Floats", 'f'), ("Ints", 'i'), ("Bytes", 'i')];
    let array = this.choose(&arrays[..if is_regular { 2 } else { 4 }]);
    let step = if is_regular { 1 } else { this.choose(&[1, 1, -1, -1, 2, -3]) };
    let [first, last] = if step > 0 { ["i_start", "i_limit"] } else { ["i_limit", "i_start"] };
    let (name, least) = (array.0, this.choose(&[-1, -1, 1]));
    this.line(format!(
        "L0: [i_start, i_limit, i_offset, f_scale, p_{name}0, p_{name}1, p_node]
         {kind}_longest = getarrayitem_gc_{kind}(p_{name}0, {}, descr={name})
         i_bits = int_and(i_limit, 3)
         i_stride = int_sub(i_bits, {least})
         jump({first}, 1, i_offset) -> Lloop
         Lloop: [i_counter, i_other, i_total]",
        LENGTH - 1,
        kind = array.1,
    ));
    this.state = "i_counter, i_other, i_total".into();
    this.ints.insert(0, "i_counter".into());
    if !this.random.one_in(5) {
        this.guard("guard_no_interrupt()".into());
    }
    if this.random.one_in(4) {
        let limit = this.choose(&["i_limit", "i_start", "-4", "40", "i_other"]);
        let holds = this.comparison("i_counter", limit);
        let guard = this.choose(&["guard_true", "guard_false"]);
        this.guard(format!("{guard}({holds})"));
    }
    if this.random.one_in(5) {
        // As a guest counts its fuel.
        let left = this.define('i', "getfield_gc_i(p_node, descr=Node.value)".into());
        let has_some = this.define('i', format!("int_ne({left}, -20)"));
        this.guard(format!("guard_true({has_some})"));
        let left = this.define('i', format!("int_sub({left}, 1)"));
        this.line(format!("setfield_gc(p_node, {left}, descr=Node.value)"));
    }
    for _ in 0..2 + this.random.below(6) {
        this.array_statement(array, is_regular);
    }
    let (value, opcode) =
        (this.value('i'), this.choose(&["add", "sub", "xor", "and", "or", "min", "max"]));
    let mut total = this.define('i', format!("int_{opcode}(i_total, {value})"));
    if this.random.one_in(4) {
        let (value, opcode) = (this.value('i'), this.choose(&[opcode, opcode, "add", "mul"]));
        let args = this.choose(&[[&total, &value], [&value, &total]]);
        total = this.define('i', format!("int_{opcode}({}, {})", args[0], args[1]));
    }
    if this.random.one_in(4) {
        let shown = this.choose(&[&total, &total, "i_counter", "i_total"]);
        let boxed = this.define('d', format!("box({shown}, descr=integer)"));
        this.line(format!("setfield_gc(p_node, {boxed}, descr=Node.any)"));
    }
    // A stride of 0 would never end the loop, so only an index is ever multiplied by that.
    let next = match !is_regular && least < 0 && this.random.one_in(2) {
        true => format!("int_{}(i_counter, i_stride)", if step > 0 { "add" } else { "sub" }),
        false => format!("int_add(i_counter, {step})"),
    };
    let next = this.define('i', next);
    let other = this.define('i', "int_add(i_other, 1)".into());
    let tests =
        if step > 0 { ["int_lt", "int_le", "int_ne"] } else { ["int_gt", "int_ge", "int_ne"] };
    let (test, tested) = (this.choose(&tests), this.choose(&["i_counter", &next]));
    let more = this.define('i', format!("{test}({tested}, {last})"));
    let (again, results) = (format!("{next}, {other}, {total}"), format!("{other}, {total}"));
    let goes_on_by_bridge = this.random.one_in(3);
    this.line(match goes_on_by_bridge {
        true => format!("guard_false({more}) -> Lloop({again})\njump({results}) -> Lend"),
        false => format!("guard_true({more}) -> Lend({results})\njump({again}) -> Lloop"),
    });
    this.line("Lend: [i_a, i_b]\nfinish(i_a, i_b)");
    this.text
}

/// Loops that a pass must nearly, but not quite, treat like a common one. Chance seldom writes them.
/// Each has its type of array and its body, which defines `i_sum` if it changes `i_total`.
const NEAR_MISSES: [(&str, &str); 12] = [
    // The sides of a branch do the same to different arguments.
    (
        "Ints",
        "i1 = load(p0, i_at); i2 = int_lt(i1, 3); guard_true(i2) -> L1(); i3 = int_add(i1, 1)
         jump(i3) -> L2; L1: []; i4 = int_add(i_total, 1); jump(i4) -> L2; L2: [i_sum]",
    ),
    // The iteration that leaves has stored already.
    (
        "Ints",
        "i1 = load(p0, i_at); i2 = int_add(i1, 1); store(p0, i_at, i2); i3 = int_and(i2, 7)
         guard_true(i3) -> Lend(i_total)",
    ),
    // A second store may replace the item that the next iteration loads.
    (
        "Ints",
        "i1 = load(p0, i_before); i2 = int_add(i1, 1); store(p0, i_at, i2); store(p1, i_at, 7)
         i_sum = int_add(i_total, i1)",
    ),
    // The store truncates it.
    (
        "Bytes",
        "i1 = load(p0, i_before); i2 = int_add(i1, 200); store(p0, i_at, i2); i_sum = int_add(i_total, i1)",
    ),
    // Whether iterations depend on each other shows only at run time.
    ("Ints", "i1 = load(p0, i_either); i2 = int_add(i1, 1); store(p1, i_at, i2)"),
    ("Ints", "store(p1, i_either, i_counter); i1 = load(p0, i_at); i_sum = int_add(i_total, i1)"),
    // The total changes its sign.
    ("Ints", "i1 = load(p0, i_at); i_sum = int_sub(i1, i_total)"),
    // A guard that fails right after a strip shows the field that the strip has written last.
    ("Ints", "store(p0, i_at, 1); setfield_gc(p_node, i_at, descr=Node.value)"),
    // Bytes are filled by copying, but only with one value, and only in one array.
    ("Bytes", "store(p0, i_at, i_limit); setfield_gc(p_node, i_at, descr=Node.value)"),
    ("Bytes", "store(p0, i_at, i_counter)"),
    ("Bytes", "store(p0, i_at, 1); store(p1, i_before, 2)"),
    // The field may be read through another name.
    (
        "Ints",
        "i1 = getfield_gc_i(p_other, descr=Node.value); store(p0, i_at, i1)
         setfield_gc(p_node, i_at, descr=Node.value)",
    ),
];

/// One of `NEAR_MISSES`, with the guards that it needs.
pub fn near_miss(seed: u64) -> String {
    let (array, body) = NEAR_MISSES[seed as usize % NEAR_MISSES.len()];
    let mut this = Writer::new(seed);
    this.state = "i_counter, i_total".into();
    this.line(format!(
        "L0: [i_start, i_limit, i_offset, p0, p1, p_node, p_other]
         i_longest = getarrayitem_gc_i(p0, {}, descr={array})
         i_length0 = arraylen_gc(p0, descr={array})
         i_length1 = arraylen_gc(p1, descr={array})
         i_gap = int_and(i_limit, 1)
         jump(i_start, 0) -> Lloop
         Lloop: [i_counter, i_total]
         i_at = int_add(i_counter, i_offset)
         i_before = int_add(i_at, -1)
         i_either = int_sub(i_at, i_gap)",
        LENGTH - 1,
    ));
    for (index, length) in [("i_at", 0), ("i_at", 1), ("i_before", 0), ("i_before", 1)] {
        let holds = format!("i_{index}_fits{length}");
        this.line(format!("{holds} = uint_lt({index}, i_length{length})"));
        this.guard(format!("guard_true({holds})"));
    }
    for line in body.split([';', '\n']) {
        let access =
            line.replace("load(", "getarrayitem_gc_i(").replace("store(", "setarrayitem_gc(");
        this.line(if access == line {
            access
        } else {
            access.replace(')', &format!(", descr={array})"))
        });
    }
    let sum = if body.contains("i_sum") { "i_sum" } else { "i_total" };
    this.line(format!(
        "i_next = int_add(i_counter, 1)
         i_more = int_lt(i_next, i_limit)
         guard_true(i_more) -> Lend({sum})
         jump(i_next, {sum}) -> Lloop
         Lend: [i_result]
         finish(i_result)"
    ));
    this.text
}

/// Statements that start from dynamic values and check all that they need, as a recorder's do.
impl Writer {
    /// A guard that resumes, or whose bridge goes on with the next iteration.
    fn check(&mut self, test: String, [label, counter]: [&str; 2]) {
        if !self.random.one_in(6) {
            return self.guard(test);
        }
        let bridge = self.number();
        self.line(format!("{test} -> L{bridge}()"));
        writeln!(self.tail, "L{bridge}: []\njump({counter}, nil) -> {label}").unwrap();
    }

    fn object_statement(&mut self, dynamic: &mut Vec<String>, latch: [&str; 2], depth: usize) {
        let sort = self.random.below(if depth < 2 { 12 } else { 9 });
        let source = dynamic[self.random.below(dynamic.len())].clone();
        if sort == 9 {
            let odd = self.define('i', format!("int_and({}, 1)", latch[1]));
            return self.diamond(format!("guard_true({odd})"), |this| {
                this.object_statement(&mut dynamic.clone(), latch, depth + 1);
            });
        } else if sort == 10 {
            let rare = self.define('i', format!("int_and({}, 3)", latch[1]));
            let (bridge, function) = (self.number(), self.choose(&["poke", "escape"]));
            self.line(format!("guard_true({rare}) -> L{bridge}()"));
            let [label, counter] = latch;
            let call = format!("call_n({source}, descr={function})");
            return writeln!(self.tail, "L{bridge}: []\n{call}\njump({counter}, nil) -> {label}")
                .unwrap();
        } else if sort == 11 {
            return self.object_loop(&mut dynamic.clone(), depth + 1);
        }
        self.check(format!("guard_tag({source}, node)"), latch);
        let object = self.define('p', format!("unbox_r({source}, descr=node)"));
        let field = self.choose(&["Node.any", "Node.other", "Leaf.extra"]);
        if field.starts_with("Leaf") || sort < 2 {
            self.check(format!("guard_class({object}, Leaf)"), latch);
        }
        match sort {
            0 | 1 => {
                let items = self.define('p', format!("getfield_gc_r({object}, descr=Leaf.items)"));
                let index = self.choose(&["1", "i_offset", latch[1]]);
                self.check(format!("guard_nonnull_class({items}, Ints)"), latch);
                let length = self.define('i', format!("arraylen_gc({items}, descr=Ints)"));
                let holds = self.define('i', format!("uint_lt({index}, {length})"));
                self.check(format!("guard_true({holds})"), latch);
                let item =
                    self.define('i', format!("getarrayitem_gc_i({items}, {index}, descr=Ints)"));
                self.keep(item);
            }
            2 => self.line(format!("setfield_gc({object}, {source}, descr={field})")),
            3 => {
                let next = self.define('p', format!("getfield_gc_r({object}, descr=Node.next)"));
                self.check(format!("guard_nonnull({next})"), latch);
                let value = self.define('i', format!("getfield_gc_i({next}, descr=Node.value)"));
                let sum = self.define('i', format!("int_add({value}, {})", latch[1]));
                self.line(format!("setfield_gc({object}, {sum}, descr=Node.value)"));
            }
            _ => dynamic.push(self.define('d', format!("getfield_gc_d({object}, descr={field})"))),
        }
    }

    /// A loop of a few iterations. It may also end by a flag that its start tests.
    fn object_loop(&mut self, dynamic: &mut Vec<String>, depth: usize) {
        let (n, outer, scope) = (self.number(), self.state.clone(), self.ints.clone());
        self.line(format!("jump(0, d_second, 1) -> L{n}\nL{n}: [i{n}, d{n}, i{n}_flag]"));
        self.state = format!("{outer}, i{n}, d{n}");
        self.guard("guard_future_condition()".into());
        self.line(format!("guard_true(i{n}_flag) -> L{n}_end()"));
        dynamic.push(format!("d{n}"));
        let latch = [format!("L{n}_latch"), format!("i{n}")];
        for _ in 0..1 + self.random.below(4) {
            self.object_statement(dynamic, [&latch[0], &latch[1]], depth);
        }
        let carried = dynamic[self.random.below(dynamic.len())].clone();
        let kept = self.choose(&[&format!("d{n}"), &format!("d{n}_new")]).clone();
        let (sum, ending) = (self.value('i'), self.random.one_in(2));
        self.line(format!(
            "setfield_gc(p_log, {sum}, descr=Node.value)
             jump(i{n}, {carried}) -> L{n}_latch
             L{n}_latch: [i{n}_old, d{n}_new]
             i{n}_next = int_add(i{n}_old, 1)
             i{n}_more = int_lt(i{n}_next, 6)
             guard_true(i{n}_more) -> {}
             jump(i{n}_next, {kept}, 1) -> L{n}
             L{n}_end: []",
            if ending { format!("L{n}(i{n}_next, {kept}, 0)") } else { format!("L{n}_end()") }
        ));
        (self.state, self.ints) = (outer, scope);
    }
}

/// Nested loops over objects, with bridges and rare calls, that start with `guard_future_condition`.
pub fn speculative(seed: u64) -> String {
    let mut this = Writer::new(seed);
    this.line("L0: [i_start, i_limit, i_offset, d_first, d_second, p_log]");
    this.state = "d_first".into();
    this.object_loop(&mut vec!["d_first".into(), "d_second".into()], 0);
    this.text + "finish()\n" + &this.tail
}
