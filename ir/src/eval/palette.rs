//! Draws values that suit a graph: numbers near its constants, and objects of the types it expects.
//!
//! Invariant: a draw depends on nothing but the graph, the generator and the objects on offer.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Heap;
use crate::{Const, Descr, Descrs, Exit, Graph, Kind, Op, Opcode, Operand, Tag, TypeId};

/// A small seeded generator (SplitMix64), which gives the same numbers everywhere.
#[derive(Clone, Debug)]
pub struct Random(pub u64);

impl Random {
    /// The next 64 bits.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ (mixed >> 31)
    }

    /// A number below `limit`, or 0 if there is none.
    pub fn below(&mut self, limit: usize) -> usize {
        ((u128::from(self.bits()) * limit as u128) >> 64) as usize
    }

    /// True once in `times`, on average.
    pub fn one_in(&mut self, times: usize) -> bool {
        self.below(times) == 0
    }

    /// One of the `choices`, if there are any.
    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        choices.get(self.below(choices.len())).copied()
    }
}

/// Something that holds a value: an operand, or whatever a field, array or function yields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Source {
    Operand(Operand),
    Descr(Descr),
}

/// What the graph seems to expect from a source.
#[derive(Clone, Copy, Debug, Default)]
struct Expectation {
    type_id: Option<TypeId>,
    tag: Option<Tag>,
    value: Option<Const>,
}

#[derive(Debug, Default)]
pub(super) struct Palette {
    hints: FxHashMap<Source, Expectation>,
    ints: Vec<i64>,
    floats: Vec<f64>,
    /// The constant references, each with the type that it seems to have.
    pub constants: BTreeMap<u64, Option<TypeId>>,
    /// An array length that covers the graph's small constant indexes.
    pub length: usize,
}

impl Palette {
    pub fn new(graph: &Graph) -> Palette {
        let mut this = Palette {
            ints: vec![0, i64::MIN, i64::MAX, 1 << 32, 64],
            floats: vec![0.0, -0.0, 1.0, -1.5, 1e19, f64::INFINITY, f64::NEG_INFINITY, f64::NAN],
            length: 8,
            ..Palette::default()
        };
        // The second round carries hints over the edges that lead backwards.
        for _ in 0..2 {
            let ops = graph.blocks.iter().rev().flat_map(|block| block.ops.iter().rev());
            ops.for_each(|op| this.learn(graph, op));
        }
        for op in graph.ops() {
            let edge_args = op.edge().map_or(&[][..], |edge| &edge.args);
            op.args.iter().chain(edge_args).for_each(|&arg| this.collect(&graph.descrs, arg));
            if let Exit::Resume(id) = op.exit {
                graph[id].pending.iter().for_each(|s| this.collect(&graph.descrs, s.object));
            }
            if matches!(op.opcode, Opcode::GetItem | Opcode::SetItem)
                && let Some(index @ 0..128) = op.args[1].as_int()
            {
                this.length = this.length.max(index as usize + 1);
            }
        }
        this
    }

    fn collect(&mut self, descrs: &Descrs, operand: Operand) {
        let payload = match operand.as_const() {
            Some(boxed @ Const::Dyn(tag, _)) => {
                descrs[tag].payload.map(|kind| Const::from_slot(kind, boxed.to_slot()))
            }
            other => other,
        };
        match payload {
            Some(Const::Int(value)) => self.ints.push(value),
            Some(Const::Float(bits)) => self.floats.push(f64::from_bits(bits)),
            Some(Const::Ref(address @ 1..)) => {
                let expected = self.hint(Source::Operand(operand)).type_id;
                let known = self.constants.entry(address).or_default();
                *known = known.or(expected);
            }
            _ => {}
        }
    }

    fn hint(&self, source: Source) -> Expectation {
        self.hints.get(&source).copied().unwrap_or_default()
    }

    fn add(&mut self, descrs: &Descrs, source: Source, new: Expectation) {
        let hint = self.hints.entry(source).or_default();
        if let (Some(old), Some(new)) = (hint.type_id, new.type_id)
            && descrs.is_subclass(old, new)
        {
            return;
        }
        hint.type_id = new.type_id.or(hint.type_id);
        hint.tag = new.tag.or(hint.tag);
        hint.value = new.value.or(hint.value);
    }

    /// Passes what `op`, and the later uses of its result, expect on to its arguments.
    fn learn(&mut self, graph: &Graph, op: &Op) {
        let descrs = &graph.descrs;
        let of = |this: &Self, operand| this.hint(Source::Operand(operand));
        let result = op.result.map(|var| of(self, var.into())).unwrap_or_default();
        let of_type = |id| Expectation { type_id: Some(id), ..Expectation::default() };
        let hint = match op.descr {
            Descr::Field(field) => of_type(descrs[field].owner),
            Descr::Type(id) => of_type(id),
            Descr::Function(id) => {
                descrs[id].role.map(|r| of_type(r.string_type())).unwrap_or_default()
            }
            Descr::Tag(tag) => Expectation { tag: Some(tag), value: None, ..result },
            Descr::None if op.opcode == Opcode::GuardValue => {
                let expected = of(self, op.args[0]);
                self.add(descrs, Source::Operand(op.args[1]), expected);
                Expectation { value: op.args[1].as_const(), ..Expectation::default() }
            }
            Descr::None => Expectation::default(),
        };
        let count = match op.opcode {
            Opcode::Call => op.args.len(),
            Opcode::CopyItems => 2,
            _ => 1,
        };
        op.args.iter().take(count).for_each(|&arg| self.add(descrs, Source::Operand(arg), hint));
        if matches!(op.opcode, Opcode::GetField | Opcode::GetItem | Opcode::Call) {
            self.add(descrs, Source::Descr(op.descr), result);
        }
        if let Some(edge) = op.edge() {
            for (&arg, &param) in edge.args.iter().zip(&graph[edge.target].params) {
                self.add(descrs, Source::Operand(arg), of(self, param.into()));
            }
        }
    }

    /// A value for `source`. A reference is null or one of the objects at `offered`.
    pub fn draw(
        &self,
        descrs: &Descrs,
        (heap, offered): (&Heap, &[u64]),
        (source, kind): (Source, Kind),
        random: &mut Random,
    ) -> Const {
        let hint = self.hint(source);
        if let Some(value) = hint.value.filter(|value| value.kind() == kind && !random.one_in(4)) {
            return value;
        }
        let object = |random: &mut Random| {
            let fits = |address: &u64| {
                hint.type_id.is_none_or(|id| descrs.is_subclass(heap.objects[address].type_id, id))
            };
            let fitting: Vec<_> = offered.iter().copied().filter(fits).collect();
            random.pick(&fitting).or_else(|| random.pick(offered)).unwrap_or(0)
        };
        match kind {
            Kind::Int => Const::Int(self.int(random)),
            Kind::Float => Const::Float(self.float(random).to_bits()),
            Kind::Ref if random.one_in(12) => Const::Ref(0),
            Kind::Ref => Const::Ref(object(random)),
            Kind::Dyn => {
                let any = Tag(random.below(descrs.tags.len()) as u8);
                let tag = hint.tag.filter(|_| !random.one_in(6)).unwrap_or(any);
                match descrs[tag].payload {
                    Some(Kind::Int) => Const::Dyn(tag, self.int(random) as u64),
                    Some(Kind::Float) => Const::Dyn(tag, self.float(random).to_bits()),
                    Some(_) if offered.is_empty() => Const::zero(Kind::Dyn),
                    Some(_) => Const::Dyn(tag, object(random)),
                    None => Const::Dyn(tag, 0),
                }
            }
        }
    }

    fn int(&self, random: &mut Random) -> i64 {
        match random.below(8) {
            0..3 => random.below(4) as i64,
            3 => random.below(40) as i64 - 20,
            4 => random.bits() as i64 >> random.below(64),
            _ => random.pick(&self.ints).unwrap_or(0).wrapping_add(random.below(3) as i64 - 1),
        }
    }

    fn float(&self, random: &mut Random) -> f64 {
        match random.below(8) {
            0 => -0.0,
            1..4 => self.int(random) as f64 / 4.0,
            _ => random.pick(&self.floats).unwrap_or(0.0),
        }
    }
}
