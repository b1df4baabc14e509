//! Integers outside any heap that compiled code reads and writes.

use std::cell::Cell;

use moonwake_ir::{
    BlockId, Const, Descr, Descrs, Exit, FieldDescr, FieldId, Graph, Kind, Layout, Op, Opcode,
    Operand, Place, Storage, TypeDescr,
};

/// An integer that compiled code can load and store, laid out like an object with one field.
///
/// It must stay in place for as long as any code has its [`operand`](Self::operand).
#[derive(Debug, Default)]
#[repr(C)]
pub struct Word {
    header: u64,
    /// The integer.
    pub value: Cell<i64>,
}

impl Word {
    /// Where the integer lies in it.
    pub const OFFSET: usize = std::mem::offset_of!(Word, value);

    pub(crate) fn new(value: i64) -> Word {
        Word { header: 0, value: value.into() }
    }

    /// Its address, as a constant.
    pub fn operand(&self) -> Operand {
        Const::Ref(std::ptr::from_ref(self) as u64).into()
    }
}

/// Describes the integer at `offset` in a struct that no collector knows.
pub(crate) fn add_unmanaged_word(descrs: &mut Descrs, name: &str, offset: usize) -> FieldId {
    let layout = Layout::Struct { size: offset as u32 + 8 };
    let owner = descrs.add_type(TypeDescr { name: name.into(), class: u16::MAX, layout });
    let mut place = Place::new(offset as u32, Storage::Int);
    place.unmanaged = true;
    descrs.add_field(FieldDescr { owner, name: name.to_lowercase(), place })
}

/// A word that compiled code counts down.
#[derive(Clone, Copy)]
pub(crate) struct Countdown {
    pub word: Operand,
    pub field: FieldId,
}

impl Countdown {
    /// The operations that count once, and take `exit` if the word is used up.
    pub fn ops(self, graph: &mut Graph, exit: Exit) -> [Op; 5] {
        let (word, descr) = (self.word, Descr::Field(self.field));
        let [before, after, is_left] = [(); 3].map(|()| graph.add_var(Kind::Int));
        let compute =
            |result, opcode, args: &[Operand]| Op { result: Some(result), ..Op::new(opcode, args) };
        [
            Op { descr, ..compute(before, Opcode::GetField, &[word]) },
            compute(after, Opcode::IntSub, &[before.into(), Operand::int(1)]),
            Op { descr, ..Op::new(Opcode::SetField, &[word, after.into()]) },
            compute(is_left, Opcode::IntGt, &[after.into(), Operand::int(0)]),
            Op { exit, ..Op::new(Opcode::GuardTrue, &[is_left.into()]) },
        ]
    }

    /// Has the poll at `index` of a block count, and gives how many operations that has added.
    pub fn add_to_poll(self, graph: &mut Graph, block: BlockId, index: usize) -> usize {
        let ops = self.ops(graph, graph[block].ops[index].exit.clone());
        let added = ops.len();
        graph[block].ops.splice(index + 1..index + 1, ops);
        added
    }
}

/// Has each poll of an optimized graph count `word` down, and fail once it is used up.
pub(crate) fn count_polls(graph: &mut Graph, word: Operand) {
    let field = add_unmanaged_word(&mut graph.descrs, "Heat", Word::OFFSET);
    for block in (0..graph.blocks.len() as u32).map(BlockId) {
        for index in (0..graph[block].ops.len()).rev() {
            if graph[block].ops[index].opcode == Opcode::GuardNoInterrupt {
                Countdown { word, field }.add_to_poll(graph, block, index);
            }
        }
    }
}
