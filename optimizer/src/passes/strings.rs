//! `strings`: keeps a concatenation or a slice as its arguments, and reads through to those.
//!
//! Invariant: a virtual string is a slice of a real string, a concatenation of such slices and
//! real strings, or a slice of that. A forced one may be interned, so it is not a fresh object.

use moonwake_ir::{Descr, Edge, Exit, FunctionId, Kind, Opcode, Operand, Role, TypeId, Var};
use smallvec::SmallVec;

use crate::Pass;
use crate::engine::Optimizer;
use crate::passes::virtuals::{Contents, Shape};
use crate::range::Range;
use crate::state::{Entry, Fact, RefFact};
use crate::values::{Def, Expr, Val};

/// The most parts of a virtual concatenation.
const MAX_PARTS: usize = 12;

type Parts = SmallVec<[Val; 4]>;

enum Text {
    Real,
    Slice { string: Val, start: Val, length: Val },
    Concat(TypeId, Parts),
}

impl Optimizer<'_> {
    fn text(&self, value: Val) -> Text {
        let Some(Contents { shape: Shape::String(id, function), slots }) = self.contents_of(value)
        else {
            return Text::Real;
        };
        match (self.raw.descrs[*function].role, &slots[..]) {
            (Some(Role::Slice(_)), &[(_, string), (_, start), (_, length)]) => {
                Text::Slice { string, start, length }
            }
            _ => Text::Concat(*id, slots.iter().map(|slot| slot.1).collect()),
        }
    }

    /// The result of a call with a role, if it need not be made.
    pub fn string_call(&mut self, function: FunctionId, args: &[Val], kind: Kind) -> Option<Val> {
        let role = self.raw.descrs[function].role.filter(|_| self.has(Pass::Strings))?;
        let args: Parts = args.iter().map(|&arg| self.resolve(arg)).collect();
        let kinds: SmallVec<[Kind; 4]> = args.iter().map(|&arg| self.values.kind(arg)).collect();
        let id = role.string_type();
        // An array that is still being filled, or a string of another type, is just a reference.
        for &arg in &args {
            if self.contents_of(arg).is_some_and(|c| !c.is_string() || c.shape.type_id() != id) {
                self.force(arg);
            }
        }
        let parts = match (role, &kinds[..], kind) {
            (Role::Equal(_), [Kind::Ref, Kind::Ref], Kind::Int) => {
                return self.strings_equal(id, args[0], args[1]);
            }
            (Role::Slice(_), [Kind::Ref, Kind::Int, Kind::Int], Kind::Ref) => self.slice(args),
            (Role::Concat(_), _, Kind::Ref) if kinds.iter().all(|&kind| kind == Kind::Ref) => {
                self.concatenation(args)?
            }
            _ => return None,
        };
        self.credit(Pass::Strings, "built only where it escapes");
        let slots = (0..).zip(parts).collect();
        Some(self.new_virtual(Contents { shape: Shape::String(id, function), slots }))
    }

    fn slice(&mut self, mut args: Parts) -> Parts {
        if let Text::Slice { string, start, .. } = self.text(args[0]) {
            (args[0], args[1]) = (string, self.compute(Opcode::IntAdd, start, args[1]));
        }
        args
    }

    fn concatenation(&mut self, args: Parts) -> Option<Parts> {
        let mut parts = Parts::new();
        for (position, &arg) in args.iter().enumerate() {
            let room = MAX_PARTS.checked_sub(parts.len() + args.len() - position)? + 1;
            match self.text(arg) {
                Text::Concat(_, inner) if inner.len() <= room => {
                    parts.extend(inner);
                    continue;
                }
                Text::Concat(..) => self.force_if_virtual(arg),
                Text::Slice { string, .. } => self.force_if_virtual(string),
                Text::Real => {}
            }
            parts.push(arg);
        }
        Some(parts)
    }

    fn strings_equal(&mut self, id: TypeId, a: Val, b: Val) -> Option<Val> {
        let equal = a == b || {
            self.contents_of(a).or(self.contents_of(b))?;
            let [a, b] = [a, b].map(|string| self.length(Descr::Type(id), string));
            self.ints_equal(self.resolve(a), self.resolve(b)).filter(|&equal| !equal)?
        };
        self.credit(Pass::Strings, "known comparison");
        Some(self.values.int(equal.into()))
    }

    pub fn string_length(&mut self, string: Val) -> Val {
        self.credit(Pass::Strings, "length of a virtual string");
        match self.text(string) {
            Text::Slice { length, .. } => length,
            Text::Concat(id, parts) => {
                let zero = self.values.int(0);
                parts.iter().fold(zero, |total, &part| {
                    let length = self.length(Descr::Type(id), part);
                    self.compute(Opcode::IntAdd, total, length)
                })
            }
            Text::Real => unreachable!("only virtual strings are measured here"),
        }
    }

    pub fn string_item(&mut self, descr: Descr, string: Val, index: Val) -> Option<Val> {
        self.contents_of(string).filter(|text| descr == Descr::Type(text.shape.type_id()))?;
        self.credit(Pass::Strings, "read from a part");
        let parts = match self.text(string) {
            Text::Slice { string, start, .. } => {
                let index = self.compute(Opcode::IntAdd, start, index);
                return Some(self.load(descr, string, index));
            }
            Text::Concat(_, parts) => parts,
            Text::Real => return None,
        };
        // Each part that may hold the byte, with the index there and the test that it does.
        let mut candidates = SmallVec::<[(Val, Val, Val); 4]>::new();
        let mut index = index;
        for (position, &part) in parts.iter().enumerate() {
            let length = self.length(descr, part);
            let inside = self.compare(Expr::new(Opcode::IntLt, index, length));
            if inside == Some(true) || position + 1 == parts.len() {
                candidates.push((part, index, Val::NONE));
                break;
            }
            if inside.is_none() {
                candidates.push((part, index, self.compute(Opcode::IntLt, index, length)));
            }
            index = self.compute(Opcode::IntSub, index, length);
        }
        match candidates[..] {
            [] => None,
            [(part, index, _)] => Some(self.load(descr, part, index)),
            _ => Some(self.select_item(descr, &candidates)),
        }
    }

    /// Branches to a load from the first candidate whose test holds. The arms learn nothing.
    fn select_item(&mut self, descr: Descr, candidates: &[(Val, Val, Val)]) -> Val {
        let mut arms = SmallVec::<[_; 4]>::new();
        for &(part, index, test) in candidates {
            let (part, index) = match self.text(part) {
                Text::Slice { string, start, .. } => {
                    (string, self.compute(Opcode::IntAdd, start, index))
                }
                _ => (part, index),
            };
            arms.push((self.operands(&[part, index]), self.operands(&[test])));
        }
        let mut ends = SmallVec::<[_; 4]>::new();
        for (place, test) in arms {
            let trunk = self.block;
            if !test.is_empty() {
                let arm = self.new_block();
                let exit = Exit::Edge(Box::new(Edge { target: arm, args: Vec::new() }));
                self.emit(Opcode::GuardFalse, Descr::None, &test, None, exit);
                self.block = arm;
            }
            ends.push((self.block, self.emit_var(Opcode::GetItem, descr, &place, Kind::Int)));
            self.block = trunk;
        }
        let join = self.new_block();
        for (block, byte) in ends {
            self.block = block;
            self.emit_jump(join, vec![byte.into()]);
        }
        self.block = join;
        let byte = self.values.fresh(Def::Opaque, Kind::Int);
        self.add_param(byte, Fact::Int(Range::BYTE, None));
        byte
    }

    /// Makes the call that a virtual string stands for. Its arguments exist.
    pub fn build_string(&mut self, string: Val, id: TypeId, function: FunctionId) -> Var {
        let slots = self.contents_of(string).map(|contents| contents.slots.clone());
        let args: SmallVec<[Operand; 4]> =
            slots.iter().flatten().map(|&(_, arg)| self.operand(arg)).collect();
        let text = self.text(string);
        let var = self.emit_var(Opcode::Call, Descr::Function(function), &args, Kind::Ref);
        let fact = Fact::Ref(RefFact { nonnull: true, class: Some(id), born: None });
        self.set_entry(string, Entry { location: Some(var), fact });
        if let Text::Slice { length, .. } = text {
            self.learn_length(string, length);
        }
        self.state.results_lost = true;
        var
    }
}
