//! The statements that random traces are made of.

use moonwake_ir::{Kind, OpClass, Opcode};

use super::Type::{self, *};
use super::{ARRAYS, FIELDS, Generator, TAGS};

type Statement = fn(&mut Generator);

/// Each with its usual weight. The first four only use integers.
pub(super) const STATEMENTS: [(usize, Statement); 28] = [
    (8, Generator::integer),
    (4, Generator::integer_guard),
    (1, Generator::overflow),
    (3, Generator::integer_expression),
    (1, Generator::float_expression),
    (2, Generator::accesses),
    (3, Generator::float),
    (4, Generator::probe),
    (5, |this| _ = this.any_value(Generator::make)),
    (6, Generator::get_field),
    (6, Generator::set_field),
    (4, Generator::get_item),
    (4, Generator::set_item),
    (2, Generator::copy_items),
    (3, Generator::dynamic),
    (2, Generator::reference_test),
    (3, Generator::call),
    (1, Generator::call_with_results),
    (2, Generator::string),
    (2, Generator::diamond),
    (2, Generator::inner_loop),
    (1, |this| this.guard("guard_no_interrupt()".into())),
    (1, Generator::guards_of_one_exit),
    (2, Generator::math),
    (2, Generator::scratch_array),
    (3, Generator::counted_loop),
    (1, Generator::loops_in_a_row),
    (1, Generator::self_call),
];

impl Generator {
    fn computed(&mut self, is_wanted: impl Fn(Opcode, &[Kind], Kind) -> bool) -> String {
        let fits = |op: &Opcode| op.signature().is_some_and(|(args, to)| is_wanted(*op, args, to));
        let opcode =
            self.favourite(3, &Opcode::ALL.iter().copied().filter(fits).collect::<Vec<_>>());
        let (kinds, result) = opcode.signature().unwrap();
        let type_of = |kind| if kind == Kind::Int { Int } else { Float };
        let mut args = self.pick_all(&kinds.iter().map(|&kind| type_of(kind)).collect::<Vec<_>>());
        if args.len() == 2 && self.random.below(3) <= self.focus as usize % 2 {
            args[usize::from(!self.random.one_in(4))] = self.constant(type_of(kinds[0]));
        }
        self.define(type_of(result), format!("{}({})", opcode.name(), args.join(", ")))
    }

    fn integer(&mut self) {
        if self.random.one_in(3) {
            let common = [Opcode::IntAdd, Opcode::IntSub, Opcode::IntAnd];
            self.computed(|opcode, _, _| common.contains(&opcode));
        } else {
            self.computed(|_, args, result| args[0] == Kind::Int && result == Kind::Int);
        }
    }

    /// Related operations on a few operands and on each other, which is what rewrite rules match.
    fn expression(&mut self, of: Type, family: &[Opcode]) {
        let mut pool = vec![self.constant(of), self.pick(of), self.pick(of)];
        for _ in 0..2 + self.random.below(4) {
            let opcode = self.choose(family);
            let (kinds, result) = opcode.signature().unwrap();
            let mut args = [self.random.below(pool.len()), pool.len() - 1].map(|n| &*pool[n]);
            args.rotate_left(self.random.below(2));
            let operation = format!("{}({})", opcode.name(), args[..kinds.len()].join(", "));
            let value = self.define(if result == Kind::Int { Int } else { Float }, operation);
            pool.extend((result == kinds[0]).then_some(value));
        }
    }

    fn integer_expression(&mut self) {
        use Opcode::*;
        let family = self.choose(&[
            &[IntAdd, IntSub, IntAdd, IntSub, IntNeg][..],
            &[IntAnd, IntOr, IntXor, IntInvert, IntAdd],
            &[IntLshift, IntRshift, UintRshift, IntAnd, IntMul],
            &[IntMul, IntFloorDiv, IntFloorMod, UintDiv, IntSub],
            &[IntAdd, IntSub, IntMin, IntMax, IntLt, IntLe, UintLt, UintGe],
            &[IntAdd, IntSub, IntXor, IntEq, IntNe, IntIsZero, IntIsTrue],
        ]);
        self.expression(Int, family);
    }

    fn float_expression(&mut self) {
        use Opcode::*;
        let family = self.choose(&[
            &[FloatAdd, FloatSub, FloatNeg][..],
            &[FloatMul, FloatTrueDiv, FloatNeg, FloatAbs],
            &[FloatFloor, FloatCeil, FloatAbs, CastFloatToInt, FloatEq, FloatNe, FloatLe],
        ]);
        self.expression(Float, family);
    }

    /// Loads and stores of a few places that may be the same.
    fn accesses(&mut self) {
        let (array, field) = (self.array(true), self.field());
        let (owner, operation, descr, content) = match field {
            (owner, name, content) if name != "id" && self.random.one_in(2) => {
                (owner, "field", format!("{owner}.{name}"), content)
            }
            _ => (array.0, "arrayitem", array.0.into(), array.1),
        };
        let objects = [self.object(owner), self.object(owner)];
        let indexes = match operation {
            "field" => [String::new(), String::new()],
            _ => [self.small(1), self.index()].map(|index| format!(", {index}")),
        };
        for _ in 0..3 + self.random.below(3) {
            let place = objects[self.random.below(2)].clone() + &indexes[self.random.below(2)];
            if self.random.one_in(2) {
                let suffix = content.suffix();
                self.define(content, format!("get{operation}_gc_{suffix}({place}, descr={descr})"));
            } else {
                let value = self.pick(content);
                self.emit(format!("set{operation}_gc({place}, {value}, descr={descr})"));
            }
            if self.random.one_in(4) {
                self.probe();
            }
        }
    }

    fn float(&mut self) {
        let value =
            self.computed(|_, args, result| args[0] == Kind::Float || result == Kind::Float);
        if value.starts_with('i') && self.random.one_in(2) {
            self.guard(format!("guard_true({value})"));
        }
    }

    pub(super) fn comparison(&mut self) -> String {
        let endings = ["lt", "le", "gt", "ge", "eq", "ne", "true", "zero"];
        self.computed(|opcode, args, _| {
            args[0] == Kind::Int && endings.iter().any(|ending| opcode.name().ends_with(ending))
        })
    }

    fn integer_guard(&mut self) {
        let test = match self.random.below(12) {
            0 => format!("guard_value({}, {})", self.pick(Int), self.constant(Int)),
            1 => format!("guard_true({})", self.pick(Int)),
            2..6 => format!("guard_false({})", self.comparison()),
            _ => format!("guard_true({})", self.comparison()),
        };
        self.guard(test);
    }

    /// Two tests of one value that leave alike, so that the first may take over the second.
    fn guards_of_one_exit(&mut self) {
        let (number, object) = (self.pick(Int), self.pick(Maybe("Node")));
        let (snapshot, is_numeric) = (self.snapshot(), !self.random.one_in(3));
        for second in [false, true] {
            let test = if is_numeric {
                let opcode =
                    self.favourite(1, &["int_lt", "int_le", "int_gt", "int_ge", "uint_lt"]);
                let limit = self.constant(Int);
                format!("guard_true({})", self.define(Int, format!("{opcode}({number}, {limit})")))
            } else if second {
                format!("guard_class({object}, {})", self.choose(&["Node", "Leaf"]))
            } else {
                format!("guard_nonnull({object})")
            };
            self.emit(format!("{test} {snapshot}"));
        }
    }

    fn overflow(&mut self) {
        self.computed(|opcode, _, _| opcode.class() == OpClass::Overflow);
        let test = if self.random.one_in(10) { "guard_overflow()" } else { "guard_no_overflow()" };
        self.guard(test.into());
    }

    fn get_field(&mut self) {
        let (owner, field, content) = self.field();
        let (object, suffix) = (self.object(owner), content.suffix());
        self.define(content, format!("getfield_gc_{suffix}({object}, descr={owner}.{field})"));
    }

    pub(super) fn field(&mut self) -> (&'static str, &'static str, Type) {
        self.favourite(2, &FIELDS)
    }

    fn set_field(&mut self) {
        let (owner, field, content) = self.field();
        if field != "id" {
            let (object, value) = (self.object(owner), self.pick(content));
            self.emit(format!("setfield_gc({object}, {value}, descr={owner}.{field})"));
        }
    }

    /// Guards that `count` items from `start` on are in `array`.
    fn check_range(&mut self, (array, name): (&str, &str), start: &str, count: &str) {
        let length = self.define(Int, format!("arraylen_gc({array}, descr={name})"));
        let is_inside = match count {
            "1" => self.define(Int, format!("uint_lt({start}, {length})")),
            _ => {
                let end = self.define(Int, format!("int_add({start}, {count})"));
                self.define(Int, format!("int_le({end}, {length})"))
            }
        };
        self.guard(format!("guard_true({is_inside})"));
    }

    fn index(&mut self) -> String {
        match (self.random.below(6), self.loops.last()) {
            (0, Some(enclosing)) => enclosing.params[0].clone(),
            (1, _) => self.small(self.focus as usize % 2 * 2 + 1),
            (2, _) => {
                let (base, step) =
                    (self.small(1), self.choose(&["int_add(_, 1)", "int_sub(_, -2)"]));
                self.define(Int, step.replace("(_", &format!("({base}")))
            }
            _ => self.random.below(3).to_string(),
        }
    }

    fn array(&mut self, is_written: bool) -> (&'static str, Type) {
        match self.favourite(1, &ARRAYS) {
            ("Str", _) if is_written => ARRAYS[0],
            array => array,
        }
    }

    /// An array and an index into it.
    fn item(&mut self, is_written: bool) -> (String, &'static str, Type) {
        let (name, content) = self.array(is_written);
        let (array, index) = (self.object(name), self.index());
        if self.random.one_in(2) {
            self.check_range((&array, name), &index, "1");
        }
        (format!("{array}, {index}"), name, content)
    }

    fn get_item(&mut self) {
        let (place, name, content) = self.item(false);
        self.define(
            content,
            format!("getarrayitem_gc_{}({place}, descr={name})", content.suffix()),
        );
    }

    fn set_item(&mut self) {
        let (place, name, content) = self.item(true);
        let value = self.pick(content);
        self.emit(format!("setarrayitem_gc({place}, {value}, descr={name})"));
    }

    fn copy_items(&mut self) {
        let name = self.array(true).0;
        let (source, target) = (self.object(name), self.object(name));
        let (from, to, count) = (self.index(), self.index(), self.index());
        if self.random.one_in(2) {
            self.check_range((&source, name), &from, &count);
            self.check_range((&target, name), &to, &count);
        }
        self.emit(format!("copyarray_gc({source}, {target}, {from}, {to}, {count}, descr={name})"));
    }

    fn dynamic(&mut self) {
        let (value, (tag, payload)) = (self.pick(Dyn), self.favourite(2, &TAGS));
        match self.random.below(8) {
            0 => {
                let constant = self.constant(Dyn);
                self.guard(format!("guard_value({value}, {constant})"));
            }
            1 => self.guard(format!("guard_tag({value}, nil)")),
            2 | 3 => {
                let number = self.define(Int, format!("tag_of({value})"));
                let (test, limit) =
                    (self.choose(&["int_ne", "int_gt", "uint_le"]), self.random.below(6));
                let holds = self.define(Int, format!("{test}({number}, {limit})"));
                self.guard(format!("guard_true({holds})"));
            }
            _ => {
                self.guard(format!("guard_tag({value}, {tag})"));
                self.define(payload, format!("unbox_{}({value}, descr={tag})", payload.suffix()));
            }
        }
    }

    fn reference_test(&mut self) {
        let name = self.choose(&["Node", "Node", "Node", "Pair", "Ints", "Str"]);
        let (a, b) = (self.pick(Object(name)), self.pick(Maybe(name)));
        let class = self.choose(&["Node", "Leaf"]);
        let test = match self.random.below(10) {
            0 => format!("guard_class({a}, {class})"),
            1 => format!("guard_isnull({b})"),
            2 => format!("guard_value({b}, {})", self.constant(Object(name))),
            3 | 4 => format!(
                "guard_true({})",
                self.define(Int, format!("instanceof({a}, descr={class})"))
            ),
            5 | 6 => format!("guard_false({})", self.define(Int, format!("ptr_eq({a}, {b})"))),
            _ => format!("guard_true({})", self.define(Int, format!("ptr_ne({b}, {a})"))),
        };
        if !self.random.one_in(3) {
            self.guard(test);
        }
    }

    fn arguments(&mut self, last: &str) -> String {
        let values = self.live(2);
        if values.is_empty() { last.into() } else { format!("{values}, {last}") }
    }

    fn call(&mut self) {
        let function = self.favourite(2, &["escape", "hash", "peek", "poke", "clock", "check"]);
        let args = self.arguments(&format!("descr={function}"));
        for _ in 0..1 + self.random.below(2) {
            match self.favourite(1, &[None, Some(Int), Some(Float), Some(Dyn), Some(Maybe("Node"))])
            {
                None => self.emit(format!("call_n({args})")),
                Some(of) => _ = self.define(of, format!("call_{}({args})", of.suffix())),
            }
            if self.random.one_in(2) {
                self.guard("guard_no_exception()".into());
            }
            let count = self.random.below(2);
            (0..count).for_each(|_| {
                self.choose(&[Self::set_field as Statement, Self::set_item, Self::get_field])(self)
            });
        }
    }

    pub(super) fn call_unit(&mut self) -> String {
        let args = self.arguments("0");
        self.define(Int, format!("call_unit(&1, {args})"))
    }

    fn call_with_results(&mut self) {
        let count = self.call_unit();
        let has_returned = self.define(Int, format!("int_ge({count}, 0)"));
        let snapshot = self.snapshot();
        self.emit(format!("guard_true({has_returned}) {snapshot}"));
        for index in 0..self.random.below(4) {
            self.define(Dyn, format!("call_result_d({count}, {index})"));
        }
    }

    fn string(&mut self) {
        let string = self.object("Str");
        if self.random.one_in(2) {
            let other = self.pick(Object("Str"));
            self.define(Int, format!("call_i({string}, {other}, descr=same)"));
        } else {
            let (start, length) = (self.index(), self.index());
            self.check_range((&string, "Str"), &start, &length);
            self.define(Object("Str"), format!("call_r({string}, {start}, {length}, descr=cut)"));
        }
        let string = self.pick(Object("Str"));
        if self.random.one_in(2) {
            let index = self.index();
            self.check_range((&string, "Str"), &index, "1");
            self.define(Int, format!("getarrayitem_gc_i({string}, {index}, descr=Str)"));
        }
    }
}
