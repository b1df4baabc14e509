//! Writes random text traces: linear ones, and graphs with diamonds, bridges and nested loops.
//!
//! Values are tracked by type, so that most traces are defined in most worlds. The last input is a
//! fuse: it counts down at some guards, so that a run can be made to leave at any of those.
//!
//! Faults hide where operations meet, and in a uniform mix they seldom do. So each trace has a
//! focus: a few statements, opcodes, fields, arrays and functions that it uses most of the time.

pub mod loops;
pub mod recursion;
mod regions;
mod statements;
pub mod strings;

use moonwake_ir::eval::Random;

use self::statements::STATEMENTS;

const DECLARATIONS: &str = "\
tag nil
tag yes
tag integer of int
tag number of float
tag node of ref
tag string of ref
class Node { value: int in a, next: ref in a, weight: float in b, any: dyn in b, id: const int, small: u8 in a, wide: u32 in b }
class Leaf : Node { items: ref in b }
struct Pair { left: ref in a, right: ref in b, text: ref in a, count: int in b }
array Ints of int in a
array Floats of float in b
array Nodes of ref in a
array Dyns of dyn in b
array Bytes of u8 in a
array Str of const u8
function escape
function hash pure
function peek reads(a)
function poke reads(b) writes(a)
function clock external
function check reads(all) raises
function join concat(Str)
function cut slice(Str)
function same equal(Str)
function sin pure libm
function pow pure libm
";

/// The entry by which a recursive trace calls itself.
pub const OWN_ENTRY: i64 = 7777;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Type {
    Int,
    Float,
    Dyn,
    /// An object of the named type, or of one that extends it.
    Object(&'static str),
    /// The same, or null.
    Maybe(&'static str),
}
use Type::*;

const FIELDS: [(&str, &str, Type); 12] = [
    ("Node", "value", Int),
    ("Node", "next", Maybe("Node")),
    ("Node", "weight", Float),
    ("Node", "any", Dyn),
    ("Node", "id", Int),
    ("Node", "small", Int),
    ("Node", "wide", Int),
    ("Leaf", "items", Maybe("Ints")),
    ("Pair", "left", Maybe("Node")),
    ("Pair", "right", Maybe("Dyns")),
    ("Pair", "text", Maybe("Str")),
    ("Pair", "count", Int),
];
const ARRAYS: [(&str, Type); 6] = [
    ("Ints", Int),
    ("Floats", Float),
    ("Nodes", Maybe("Node")),
    ("Dyns", Dyn),
    ("Bytes", Int),
    ("Str", Int),
];
const TAGS: [(&str, Type); 4] =
    [("integer", Int), ("number", Float), ("node", Object("Node")), ("string", Object("Str"))];
const INTS: [i64; 18] =
    [0, 1, -1, 2, 3, 4, 7, 8, -8, 10, 63, 64, 255, 256, 0xFFFF_FFFF, 1 << 62, i64::MAX, i64::MIN];
const FLOATS: [&str; 9] = ["0.0", "-0.0", "1.0", "-1.0", "2.0", "0.5", "3.25", "1.0e19", "Inf"];

impl Type {
    fn prefix(self) -> char {
        match self {
            Int => 'i',
            Float => 'f',
            Dyn => 'd',
            Object(_) | Maybe(_) => 'p',
        }
    }

    fn suffix(self) -> char {
        if self.prefix() == 'p' { 'r' } else { self.prefix() }
    }

    fn fits(self, wanted: Type) -> bool {
        match (self, wanted) {
            (Object(own), Object(name) | Maybe(name)) | (Maybe(own), Maybe(name)) => {
                own == name || (own, name) == ("Leaf", "Node")
            }
            _ => self == wanted,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Theme {
    /// One block of integer arithmetic and guards, without a fuse.
    Integers,
    Everything,
    /// All that, in a function that calls itself.
    Recursion,
}

/// A loop that the code being written is inside.
#[derive(Clone)]
struct Loop {
    label: usize,
    types: Vec<Type>,
    /// The first is the counter.
    params: Vec<String>,
}

struct Generator {
    random: Random,
    /// Seeds the choice of what this trace favours.
    focus: u64,
    /// Whether exits show all recent numbers, and not only a few values.
    shows_all: bool,
    /// How likely each sort of statement is in this trace.
    weights: Vec<usize>,
    has_blocks: bool,
    names_exits: bool,
    blocks: Vec<String>,
    current: usize,
    scope: Vec<(String, Type)>,
    loops: Vec<Loop>,
    /// The inputs of a recursive function once it may call itself, and the types of its results.
    function: Option<Loop>,
    results: Option<Vec<Type>>,
    fuse: String,
    caller: String,
    count: usize,
    depth: usize,
}

pub fn generate(seed: u64, theme: Theme) -> String {
    let mut random = Random(seed);
    let mut weights = Vec::new();
    for (statement, &(weight, _)) in STATEMENTS.iter().enumerate() {
        let emphasis = [0, 0, 1, 1, 2, 8][random.below(6)].max(usize::from(statement == 0));
        let is_allowed = theme != Theme::Integers || statement < 4;
        weights.extend(vec![statement; if is_allowed { weight * emphasis } else { 0 }]);
    }
    let mut this = Generator {
        has_blocks: theme != Theme::Integers && !random.one_in(3),
        names_exits: theme == Theme::Integers || !random.one_in(5),
        focus: random.bits(),
        shows_all: !random.one_in(4),
        random,
        weights,
        blocks: Vec::new(),
        current: 0,
        scope: Vec::new(),
        loops: Vec::new(),
        function: None,
        results: None,
        fuse: "-1".into(),
        caller: String::new(),
        count: 0,
        depth: 0,
    };
    let label = this.label();
    let length = 3 + this.random.below(24);
    if theme == Theme::Integers {
        this.blocks[label] = "L0: [i_a, i_b, i_c]\n".into();
        this.scope = ["i_a", "i_b", "i_c"].map(|name| (name.into(), Int)).into();
        this.statements(length / 2);
        let results = [(); 3].map(|()| this.pick(Int)).join(", ");
        return format!("{}finish({results})\n", this.blocks[0]);
    }
    let mut types = [vec![Int], this.types(4), this.types(5)].concat();
    types.truncate(if theme == Theme::Recursion { 4 } else { usize::MAX });
    types.extend([Float, Dyn].into_iter().filter(|_| this.random.one_in(3)));
    let params = this.start(label, &types);
    if theme == Theme::Recursion {
        this.recursive_function(types, params);
        this.end();
        return format!("{DECLARATIONS}{}", this.blocks.concat());
    }
    if this.random.one_in(2) {
        let more = this.define(Int, format!("uint_lt({}, 6)", params[0]));
        this.guard(format!("guard_true({more})"));
        this.loops.push(Loop { label, types, params });
    }
    this.statements(length);
    this.end();
    format!("{DECLARATIONS}{}", this.blocks.concat())
}

/// Choosing and defining values.
impl Generator {
    fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        self.random.pick(choices).unwrap()
    }

    /// Mostly one of the same `count` choices, throughout the trace.
    fn favourite<T: Copy>(&mut self, count: usize, choices: &[T]) -> T {
        let rank = self.random.below(count) + choices.len() * 100;
        let favourite = Random(self.focus ^ rank as u64).pick(choices);
        favourite.filter(|_| !self.random.one_in(8)).unwrap_or_else(|| self.choose(choices))
    }

    fn emit(&mut self, line: String) {
        self.blocks[self.current] += &(line + "\n");
    }

    fn name(&mut self, of: Type) -> String {
        self.count += 1;
        format!("{}{}", of.prefix(), self.count)
    }

    fn define(&mut self, of: Type, operation: String) -> String {
        let name = self.name(of);
        self.emit(format!("{name} = {operation}"));
        self.scope.push((name.clone(), of));
        name
    }

    fn any_type(&mut self) -> Type {
        let object = if self.random.one_in(10) { "Leaf" } else { self.field().0 };
        let array = self.favourite(1, &ARRAYS).0;
        let (object, array) = (Object(object), Object(array));
        let usual = [Int, Int, Float, Dyn, object, object, object, array, array];
        if self.random.one_in(12) { Maybe("Node") } else { self.choose(&usual) }
    }

    fn types(&mut self, most: usize) -> Vec<Type> {
        (0..self.random.below(most + 1)).map(|_| self.any_type()).collect()
    }

    fn any_value(&mut self, obtain: fn(&mut Self, Type) -> String) -> String {
        let of = self.any_type();
        obtain(self, of)
    }

    fn existing(&mut self, wanted: Type) -> Option<String> {
        let found: Vec<_> = self.scope.iter().filter(|value| value.1.fits(wanted)).collect();
        let recent = if self.random.one_in(2) { found.len().min(3) } else { found.len() };
        Some(found.iter().rev().nth(self.random.below(recent))?.0.clone())
    }

    fn pick(&mut self, wanted: Type) -> String {
        match self.existing(wanted) {
            Some(name) if !self.random.one_in(8) => name,
            _ if self.random.one_in(2) => self.constant(wanted),
            _ => self.make(wanted),
        }
    }

    fn pick_all(&mut self, types: &[Type]) -> Vec<String> {
        types.iter().map(|&of| self.pick(of)).collect()
    }

    /// Some of the values in scope.
    fn live(&mut self, most: usize) -> String {
        let count = self.random.below(most + 1);
        let names = (0..count).map(|_| self.scope[self.random.below(self.scope.len())].0.clone());
        names.collect::<Vec<_>>().join(", ")
    }

    /// The values that an exit gives.
    fn shown(&mut self) -> String {
        let numbers = self.scope.iter().rev().filter(|value| matches!(value.1, Int | Float));
        let count = if self.shows_all { 20 } else { 0 };
        let mut names: Vec<_> = numbers.take(count).map(|value| value.0.clone()).collect();
        names.extend(Some(self.live(6)).filter(|others| !others.is_empty()));
        names.join(", ")
    }

    fn constant(&mut self, of: Type) -> String {
        match of {
            Int if self.random.one_in(3) => (self.random.below(24) as i64 - 8).to_string(),
            Int => self.favourite(4, &INTS).to_string(),
            Float => self.favourite(3, &FLOATS).into(),
            Dyn => self.choose(&["nil", "yes", "integer(1)", "number(0.0)", "node(@Node0)"]).into(),
            Maybe(_) => "NULL".into(),
            Object(name) => {
                // Worlds learn a constant's type from its uses.
                let constant = format!("@{name}{}", self.random.below(2));
                self.define(Int, format!("instanceof({constant}, descr={name})"));
                constant
            }
        }
    }

    fn make(&mut self, of: Type) -> String {
        let name = match of {
            Int | Float => return self.constant(of),
            Dyn => {
                let (tag, payload) = self.favourite(2, &TAGS);
                let payload = self.pick(payload);
                return self.define(Dyn, format!("box({payload}, descr={tag})"));
            }
            Object("Str") | Maybe("Str") => {
                let part = |this: &mut Self| {
                    this.existing(Object("Str")).unwrap_or_else(|| this.constant(Object("Str")))
                };
                let parts: Vec<_> = (0..2 + self.random.below(2)).map(|_| part(self)).collect();
                return self
                    .define(Object("Str"), format!("call_r({}, descr=join)", parts.join(", ")));
            }
            Object(name) | Maybe(name) => name,
        };
        if ARRAYS.iter().any(|array| array.0 == name) {
            let length = match self.random.below(8) {
                0 => self.small(63),
                1 => self.choose(&["0", "1", "40"]).into(),
                _ => (4 + self.random.below(3)).to_string(),
            };
            return self.define(Object(name), format!("new_array({length}, descr={name})"));
        }
        let operation = if name == "Pair" { "new" } else { "new_with_vtable" };
        let object = self.define(Object(name), format!("{operation}(descr={name})"));
        for (bit, (owner, field, content)) in (40..).zip(FIELDS) {
            // Objects cross a recursive call as their fields only if they all have the same ones.
            let dice = if self.results.is_some() { self.focus } else { self.random.bits() };
            let content = if let Maybe(name) = content { Object(name) } else { content };
            if Object(name).fits(Object(owner))
                && dice >> bit & 1 == 0
                && let Some(value) = self.existing(content)
            {
                self.emit(format!("setfield_gc({object}, {value}, descr={owner}.{field})"));
            }
        }
        object
    }

    fn small(&mut self, mask: usize) -> String {
        let value = self.pick(Int);
        self.define(Int, format!("int_and({value}, {mask})"))
    }

    fn object(&mut self, name: &'static str) -> String {
        let is_unproved = |value: &&(String, Type)| value.1 == Maybe(name);
        let Some((value, _)) = self.scope.iter().rev().take(4).find(is_unproved).cloned() else {
            return self.pick(Object(name));
        };
        let test = match self.random.one_in(3) {
            true => format!("guard_nonnull_class({value}, {name})"),
            false => format!("guard_nonnull({value})"),
        };
        self.guard(test);
        self.scope.iter_mut().filter(|other| other.0 == value).for_each(|v| v.1 = Object(name));
        value
    }
}

/// Guards and the flow of control.
impl Generator {
    fn label(&mut self) -> usize {
        self.blocks.push(String::new());
        self.blocks.len() - 1
    }

    /// Goes on in the block `label`, whose last parameter is the fuse.
    fn start(&mut self, label: usize, types: &[Type]) -> Vec<String> {
        let params: Vec<_> = types.iter().map(|&of| self.name(of)).collect();
        self.scope.extend(params.iter().cloned().zip(types.iter().copied()));
        (self.current, self.fuse) = (label, self.name(Int));
        self.emit(format!("L{label}: [{}]", self.with_fuse(params.clone())));
        params
    }

    fn with_fuse(&self, mut values: Vec<String>) -> String {
        values.push(self.fuse.clone());
        values.join(", ")
    }

    fn snapshot(&mut self) -> String {
        self.count += 1;
        let exit = if self.names_exits { format!("exit {}; ", self.count) } else { String::new() };
        if self.random.one_in(6) {
            let values = self.live(4);
            self.caller = format!("at {}: {values}; ", self.count);
        }
        let values = self.shown();
        format!("[{exit}{}at {}: {values}]", self.caller, self.count)
    }

    /// Writes code that nothing after it can see.
    fn nested(&mut self, write: impl FnOnce(&mut Self)) {
        let saved = (self.current, self.scope.clone(), self.fuse.clone(), self.caller.clone());
        self.depth += 1;
        write(self);
        self.depth -= 1;
        (self.current, self.scope, self.fuse, self.caller) = saved;
    }

    fn may_branch(&self) -> bool {
        self.has_blocks && self.depth < 3 && self.blocks.len() < 14
    }

    /// Emits a guard whose bridge `write` continues.
    fn bridge(&mut self, test: String, write: impl FnOnce(&mut Self)) {
        let label = self.label();
        let count = self.random.below(3);
        let passed = (0..count).map(|_| self.scope[self.random.below(self.scope.len())].clone());
        let (args, types): (Vec<_>, Vec<_>) = passed.unzip();
        self.emit(format!("{test} -> L{label}({})", self.with_fuse(args)));
        self.nested(|this| {
            this.start(label, &types);
            this.few_statements();
            write(this);
        });
    }

    fn guard(&mut self, test: String) {
        if self.may_branch() && self.random.one_in(3) {
            return self.bridge(test, Self::end);
        }
        let snapshot = self.snapshot();
        self.emit(format!("{test} {snapshot}"));
    }

    fn probe(&mut self) {
        let (fuse, is_lit) = (self.name(Int), self.name(Int));
        self.emit(format!("{fuse} = int_sub({}, 1)", self.fuse));
        self.emit(format!("{is_lit} = int_ne({fuse}, 0)"));
        self.fuse = fuse;
        let snapshot = self.snapshot();
        self.emit(format!("guard_true({is_lit}) {snapshot}"));
    }

    fn statements(&mut self, count: usize) {
        for _ in 0..count {
            STATEMENTS[self.random.pick(&self.weights).unwrap()].1(self);
        }
    }

    fn few_statements(&mut self) {
        let count = self.random.below(6);
        self.statements(count);
    }

    fn jump(&mut self, label: usize, args: Vec<String>) {
        self.emit(format!("jump({}) -> L{label}", self.with_fuse(args)));
    }

    fn repeat(&mut self, Loop { label, types, params }: Loop) {
        let step = self.choose(&[1, 1, 2]);
        let mut args = vec![self.define(Int, format!("int_add({}, {step})", params[0]))];
        for (&of, param) in types.iter().zip(params).skip(1) {
            args.push(match (self.random.below(4), of) {
                (0, _) => param,
                (1, Int) => {
                    let step = self.favourite(2, &[1, 2, -1, i64::MAX / 2]);
                    self.define(Int, format!("int_add({param}, {step})"))
                }
                (1, _) => self.make(of),
                _ => self.pick(of),
            });
        }
        self.jump(label, args);
    }

    fn end(&mut self) {
        let enclosing = self.loops.get(self.random.below(self.loops.len())).cloned();
        let line = match enclosing {
            Some(enclosing) if !self.random.one_in(6) => return self.repeat(enclosing),
            _ if let Some(types) = self.results.clone().filter(|_| !self.random.one_in(12)) => {
                format!("finish({})", self.function_results(&types))
            }
            _ if self.results.is_some() || self.random.one_in(3) => {
                format!("leave() {}", self.snapshot())
            }
            _ if self.random.one_in(12) => {
                let count = self.call_unit();
                format!("finish_call({count})")
            }
            _ => format!("finish({})", self.shown()),
        };
        self.emit(line);
    }

    fn diamond(&mut self) {
        if !self.may_branch() {
            return;
        }
        let (join, types) = (self.label(), self.types(3));
        let arrive = |this: &mut Self| {
            let args = this.pick_all(&types);
            this.jump(join, args);
        };
        let test = match self.random.below(4) {
            0 => format!("guard_tag({}, {})", self.pick(Dyn), self.favourite(2, &TAGS).0),
            1 => format!("guard_class({}, Node)", self.pick(Object("Node"))),
            _ => format!("guard_true({})", self.comparison()),
        };
        self.bridge(test, arrive);
        self.nested(|this| {
            this.few_statements();
            arrive(this);
        });
        self.start(join, &types);
    }

    fn inner_loop(&mut self) {
        if !self.may_branch() {
            return;
        }
        let (label, after) = (self.label(), self.label());
        let types = [vec![Int], self.types(4)].concat();
        let mut args = vec![self.choose(&["0", "1"]).to_string()];
        let obtain = self.choose(&[Self::pick, Self::make]);
        args.extend(types[1..].iter().map(|&of| obtain(self, of)));
        let limit = if self.random.one_in(3) { "3".into() } else { self.small(7) };
        // With a test on the way in, the counter is within the limit at first but not always.
        let comparison = self.choose(&["int_lt", "int_le", "uint_lt"]);
        if self.random.one_in(3) {
            let enters = self.define(Int, format!("{comparison}({}, {limit})", args[0]));
            self.guard(format!("guard_true({enters})"));
        }
        self.jump(label, args);
        let params = self.start(label, &types);
        if self.random.one_in(2) {
            let other = self.choose(&["int_lt", "int_le", "int_ne"]);
            let is_within = self.define(Int, format!("{other}({}, {limit})", params[0]));
            self.guard(format!("guard_true({is_within})"));
        }
        let more = self.define(Int, format!("{comparison}({}, {limit})", params[0]));
        self.emit(format!("guard_true({more}) -> L{after}({})", self.fuse));
        self.nested(|this| {
            let this_loop = Loop { label, types, params };
            this.loops.push(this_loop.clone());
            (0..2).for_each(|_| this.few_statements());
            this.loops.pop();
            this.repeat(this_loop);
        });
        self.start(after, &[]);
    }
}
