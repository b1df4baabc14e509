//! The statements that give the analyses of loops and recursion something to find.

use super::Type::{self, *};
use super::{Generator, Loop, OWN_ENTRY};

impl Generator {
    /// A float that depends on a few small integers, on a boxed number, or on any float.
    fn math_argument(&mut self) -> String {
        match self.random.below(5) {
            0 | 1 => {
                let mask = self.favourite(2, &[1, 3, 6, 31, 1023]);
                let (small, other) = (self.small(mask), self.small(3));
                let constant = self.constant(Int);
                let (opcode, right) = self.choose(&[
                    ("int_add", &constant),
                    ("int_sub", &other),
                    ("int_mul", &constant),
                    ("int_floor_div", &other),
                ]);
                let number = self.define(Int, format!("{opcode}({small}, {right})"));
                self.define(Float, format!("cast_int_to_float({number})"))
            }
            2 => {
                let boxed = self.oldest(Dyn);
                self.guard(format!("guard_tag({boxed}, number)"));
                self.define(Float, format!("unbox_f({boxed}, descr=number)"))
            }
            _ => {
                let (old, other) = (self.oldest(Float), self.pick(Float));
                let right = self.choose(&[&old, "0.5", &other]);
                let opcode = self.favourite(1, &["float_mul", "float_truediv", "float_sub"]);
                self.define(Float, format!("{opcode}({old}, {right})"))
            }
        }
    }

    /// A value from long ago, which the loops around here may well leave alone.
    fn oldest(&mut self, wanted: Type) -> String {
        let mut found = self.scope.iter().filter(|value| value.1 == wanted);
        let found = found.nth(self.random.below(3) / 2).map(|value| value.0.clone());
        found.unwrap_or_else(|| self.pick(wanted))
    }

    pub(super) fn math(&mut self) {
        let first = self.math_argument();
        let call = match self.random.one_in(3) {
            true => format!("call_f({first}, {}, descr=pow)", self.math_argument()),
            false => format!("call_f({first}, descr=sin)"),
        };
        let result = self.define(Float, call);
        if self.random.one_in(3) {
            self.define(Float, format!("call_f({result}, descr=sin)"));
        }
        self.show_latest();
    }

    /// Makes the latest value count in every iteration, without a call that forgets the heap.
    fn show_latest(&mut self) {
        let latest = self.scope.last().unwrap().0.clone();
        self.emit(format!("call_n({latest}, descr=clock)"));
    }

    /// A short array that is indexed by variables, so that it must exist.
    pub(super) fn scratch_array(&mut self) {
        let (name, content) = self.favourite(1, &[("Ints", Int), ("Floats", Float), ("Dyns", Dyn)]);
        let array = self.define(Object(name), format!("new_array(4, descr={name})"));
        for step in 0..1 + self.random.below(6) {
            let index = if step < 2 { self.random.below(4).to_string() } else { self.small(3) };
            if step < 2 || self.random.one_in(3) {
                let value = self.choose(&[Self::pick, Self::constant])(self, content);
                self.emit(format!("setarrayitem_gc({array}, {index}, {value}, descr={name})"));
            } else {
                let suffix = content.suffix();
                self.define(
                    content,
                    format!("getarrayitem_gc_{suffix}({array}, {index}, descr={name})"),
                );
                self.show_latest();
            }
        }
    }

    /// Compares a counter with its limit, either of them perhaps a little off.
    fn near_limit(&mut self, counter: &str, limit: &str) -> String {
        let mut sides = [counter, limit].map(|side| match self.choose(&[0, 0, 0, 0, 1, -1, 2]) {
            0 => side.to_owned(),
            offset => self.define(Int, format!("int_add({side}, {offset})")),
        });
        let usual = ["int_lt", "int_le", "int_lt", "int_le", "uint_lt", "int_ne", "int_gt"];
        let opcode = self.choose(&usual);
        sides.rotate_left(usize::from(opcode == "int_gt"));
        self.define(Int, format!("{opcode}({}, {})", sides[0], sides[1]))
    }

    /// Mostly a small number that the optimizer knows nothing about, so that ranges decide nothing.
    fn limit(&mut self) -> String {
        let index = self.pick(Int);
        match self.random.below(6) {
            0 => self.define(Int, format!("int_and({index}, 7)")),
            1 => self.define(Int, format!("lookup_i({index}, 3, {})", i64::MAX)),
            _ => self.define(Int, format!("lookup_i({index}, 1, 2, 3, 4)")),
        }
    }

    /// A new object that escapes in a box.
    fn boxed_escape(&mut self) {
        let object = self.make(Object("Node"));
        self.define(Dyn, format!("box({object}, descr=node)"));
        self.show_latest();
    }

    /// A loop that is tested at its end. It shows how its counter compares with its limit, which
    /// is what the optimizer guesses to hold in every iteration.
    pub(super) fn counted_loop(&mut self) {
        if !self.may_branch() {
            return;
        }
        let (label, after) = (self.label(), self.label());
        let mut first = self.choose(&["0", "1", "1", "2"]).to_owned();
        if self.random.one_in(3) {
            first = self.small(3);
        }
        let limit = self.limit();
        let other = self.random.one_in(4).then(|| self.limit());
        let (comparison, step) = (self.choose(&["int_lt", "int_le"]), self.choose(&[1, 1, 2, 3]));
        let enters = self.define(Int, format!("{comparison}({first}, {limit})"));
        match self.random.one_in(5) {
            true => self.show_latest(),
            false => self.guard(format!("guard_true({enters})")),
        }
        if first.starts_with('i') && self.random.one_in(2) {
            first = self.define(Int, format!("int_add({first}, 1)"));
        }
        let types = [vec![Int], self.types(2)].concat();
        let args = [vec![first], self.pick_all(&types[1..])].concat();
        self.jump(label, args);
        let params = self.start(label, &types);
        for _ in 0..1 + self.random.below(3) {
            self.near_limit(&params[0], &limit);
            self.show_latest();
        }
        // Where the counter cannot wrap, the optimizer can tell how far past its limit it may get.
        if self.random.one_in(2) {
            let is_small = self.define(Int, format!("int_lt({}, 100)", params[0]));
            self.guard(format!("guard_true({is_small})"));
        }
        let fuse = self.fuse.clone();
        self.nested(|this| {
            let bodies =
                [Self::few_statements, Self::math, Self::scratch_array, Self::boxed_escape];
            this.choose(&bodies)(this);
            // A loop with a loop in it is not peeled, so its first iteration runs on the guess too.
            if this.random.one_in(4) {
                this.inner_loop();
            }
            let next = this.define(Int, format!("int_add({}, {step})", params[0]));
            let tested = this.choose(&[&next, &next, &params[0]]);
            let more = this.near_limit(tested, other.as_ref().unwrap_or(&limit));
            this.emit(format!("guard_true({more}) -> L{after}({fuse})"));
            let args = [vec![next], this.pick_all(&types[1..])].concat();
            this.jump(label, args);
        });
        self.start(after, &[]);
    }

    /// Two loops in a row, each with branches, which values from before them must outlive.
    pub(super) fn loops_in_a_row(&mut self) {
        for statement in [Self::inner_loop, Self::diamond, Self::inner_loop, Self::probe] {
            statement(self);
        }
    }

    /// A function whose first input counts down to its base case, and that may call itself.
    pub(super) fn recursive_function(&mut self, types: Vec<Type>, params: Vec<String>) {
        self.results = Some(self.types(3));
        let goes_on = self.define(Int, format!("int_gt({}, 0)", params[0]));
        self.bridge(format!("guard_true({goes_on})"), Self::end);
        self.function = Some(Loop { label: 0, types, params });
        for _ in 0..1 + self.random.below(2) {
            self.few_statements();
            self.self_call();
            if self.random.one_in(3) {
                self.math();
            }
        }
        self.few_statements();
        if self.random.one_in(5) {
            let value = self.pick(Int);
            self.bridge(format!("guard_true({value})"), Self::tail_call);
        }
    }

    fn tail_call(&mut self) {
        let count = self.start_self_call().expect("the function may call itself");
        self.emit(format!("finish_call({count})"));
    }

    pub(super) fn self_call(&mut self) {
        let Some(count) = self.start_self_call() else { return };
        for (index, of) in self.results.clone().unwrap().into_iter().enumerate() {
            self.define(of, format!("call_result_{}({count}, {index})", of.suffix()));
        }
    }

    /// Gives the count of a call that has returned.
    fn start_self_call(&mut self) -> Option<String> {
        let Loop { types, params, .. } = self.function.clone()?;
        let mut args = vec![self.define(Int, format!("int_sub({}, 1)", params[0]))];
        let mut made = Vec::new();
        for (position, (&of, param)) in types.iter().zip(params).enumerate().skip(1) {
            args.push(match self.habit(position) {
                0 => param,
                1 if matches!(of, Float | Dyn) => param,
                1 => self.pick(of),
                _ => self.make(of),
            });
            made.extend(args.last().cloned().filter(|_| self.habit(position) > 1));
        }
        // An object crosses the call as its fields only if the caller has done with it.
        self.scope.retain(|value| !made.contains(&value.0) || self.random.one_in(8));
        let (count, results) = (self.name(Int), self.results.clone().unwrap());
        self.emit(format!("{count} = call_unit({OWN_ENTRY}, {})", self.with_fuse(args)));
        self.scope.extend(self.random.one_in(12).then(|| (count.clone(), Int)));
        let snapshot = self.snapshot();
        self.emit(format!("guard_value({count}, {}) {snapshot}", results.len()));
        Some(count)
    }

    /// How this trace mostly obtains the input or result at `position`.
    fn habit(&mut self, position: usize) -> u64 {
        if self.random.one_in(10) {
            self.random.bits() % 4
        } else {
            self.focus >> (2 * position) & 3
        }
    }

    pub(super) fn function_results(&mut self, types: &[Type]) -> String {
        let result = |(position, &of)| match self.habit(16 + position) {
            0 => self.pick(of),
            _ => self.make(of),
        };
        types.iter().enumerate().map(result).collect::<Vec<_>>().join(", ")
    }
}
