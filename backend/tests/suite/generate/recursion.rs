//! Writes functions that call themselves, and that test and change the objects which they pass on.
//!
//! They have more inputs than there are registers, and mostly make no call that may write anything.
//! So their workers have premises, which the stores and the changed arguments must take away.

use moonwake_ir::eval::Random;

use super::OWN_ENTRY;

const START: &str = "\
tag nil
tag integer of int
tag node of ref
class Node { value: int in a, next: ref in a, any: dyn in b, id: const int }
function peek reads(a)
function poke reads(b) writes(a)
function stir reads(a) writes(b)
L0: [i_depth, p_a, p_b, d_c, f_x, i_y, d_z]
";
const STATE: &str = "i_depth, p_a, p_b, d_c, f_x, i_y, d_z";

struct Writer {
    random: Random,
    text: String,
    names: usize,
    objects: Vec<String>,
    dynamics: Vec<String>,
    /// A sum of all the integers that have been read.
    total: String,
    /// For each input, one in how many calls passes something else.
    habits: [usize; 6],
}

impl Writer {
    fn line(&mut self, line: &str) {
        self.text.extend([line, "\n"]);
    }

    fn define(&mut self, kind: char, value: String) -> String {
        self.names += 1;
        let name = format!("{kind}{}", self.names);
        self.line(&format!("{name} = {value}"));
        name
    }

    fn guard(&mut self, guard: String) {
        self.line(&format!("{guard} [{STATE}, {}]", self.total));
    }

    fn object(&mut self) -> String {
        self.objects[self.random.below(self.objects.len())].clone()
    }

    fn dynamic(&mut self) -> String {
        self.dynamics[self.random.below(self.dynamics.len())].clone()
    }

    fn count(&mut self, value: String) {
        let value = self.define('i', value);
        self.total = self.define('i', format!("int_add({}, {value})", self.total));
    }

    fn open(&mut self, dynamic: String) {
        self.guard(format!("guard_tag({dynamic}, integer)"));
        self.count(format!("unbox_i({dynamic}, descr=integer)"));
        self.dynamics.push(dynamic);
    }

    fn statement(&mut self) {
        let (object, total) = (self.object(), self.total.clone());
        let load = |kind, field| format!("getfield_gc_{kind}({object}, descr=Node.{field})");
        let store =
            |value: &str, field| format!("setfield_gc({object}, {value}, descr=Node.{field})");
        match self.random.below(24) {
            0..=3 => {
                let next = self.define('p', load('r', "next"));
                self.guard(format!("guard_nonnull_class({next}, Node)"));
                self.objects.push(next);
            }
            4..=8 => {
                let any = self.define('d', load('d', "any"));
                self.open(any);
            }
            9..=13 => self.count(load('i', "value")),
            14 => self.count(load('i', "id")),
            15 => {
                let value = self.define('i', load('i', "value"));
                self.guard(format!("guard_value({value}, 1)"));
            }
            16 => self.open("d_c".into()),
            17 | 18 => self.line(&store(&total, "value")),
            19 => {
                let boxed = self.define('d', format!("box({total}, descr=integer)"));
                let value = if self.random.one_in(2) { boxed } else { self.dynamic() };
                self.line(&store(&value, "any"));
            }
            20 => {
                let other = self.object();
                self.line(&store(&other, "next"));
            }
            21 => self.count(format!("call_i({object}, descr=peek)")),
            _ => {
                let function = if self.random.one_in(2) { "poke" } else { "stir" };
                self.line(&format!("call_n({object}, descr={function})"));
            }
        }
    }

    fn statements(&mut self) {
        (0..self.random.below(4)).for_each(|_| self.statement());
    }

    fn call(&mut self) {
        let mut args = vec![self.define('i', "int_sub(i_depth, 1)".into())];
        let float = self.define('f', "float_add(f_x, 0.5)".into());
        let others = [
            self.object(),
            self.object(),
            self.dynamic(),
            float,
            self.total.clone(),
            self.dynamic(),
        ];
        for ((own, other), habit) in STATE.split(", ").skip(1).zip(others).zip(self.habits) {
            args.push(if self.random.one_in(habit) { other } else { own.into() });
        }
        let count = self.define('i', format!("call_unit({OWN_ENTRY}, {})", args.join(", ")));
        self.guard(format!("guard_value({count}, 3)"));
        self.count(format!("call_result_i({count}, 0)"));
    }

    /// Makes the calls twice, in a loop.
    fn repeated_call(&mut self) {
        self.line(&format!("jump(2, {}) -> Lloop\nLloop: [i_left, i_sum]", self.total));
        self.total = "i_sum".into();
        self.statements();
        self.call();
        self.statements();
        let left = self.define('i', "int_sub(i_left, 1)".into());
        self.line(&format!("guard_false({left}) -> Lloop({left}, {})", self.total));
    }
}

pub fn over_objects(seed: u64) -> String {
    let mut random = Random(seed);
    let mut this = Writer {
        habits: [(); 6].map(|()| [1, 2, 1000, 1000][random.below(4)]),
        random,
        text: START.into(),
        names: 0,
        objects: vec!["p_a".into(), "p_b".into()],
        dynamics: vec!["d_c".into(), "d_z".into()],
        total: "i_y".into(),
    };
    if !this.random.one_in(3) {
        this.guard("guard_future_condition()".into());
    }
    this.guard("guard_nonnull_class(p_a, Node)".into());
    this.guard("guard_nonnull_class(p_b, Node)".into());
    this.statements();
    this.line("i_deeper = int_gt(i_depth, 0)");
    this.line(&format!("guard_true(i_deeper) -> Lend({})", this.total));
    this.statements();
    this.call();
    this.statements();
    match this.random.below(3) {
        0 => this.call(),
        1 => this.repeated_call(),
        _ => {}
    }
    this.statements();
    this.line(&format!("jump({}) -> Lend\nLend: [i_all]\nfinish(i_all, f_x, d_z)", this.total));
    this.text
}
