//! The graph that a run is writing, and the journal of why it differs from the raw one.
//!
//! Invariant: the current block has no terminator yet. Until the output is compacted, the origin of
//! each operation is the [`OpId`] of the raw operation behind it.

use moonwake_ir::{
    Block, BlockId, Descr, Edge, Exit, Frame, FrameId, Graph, Kind, Op, Opcode, Operand, Origin,
    Snapshot, SnapshotId, TypeId, Var, Virtual, VirtualId,
};

use crate::analysis::{Flow, OpId};
use crate::{Escape, Forcing, Pass, Rewrite};

/// How many rules may be applied inside one another.
const MAX_NESTING: u32 = 12;

/// The journal's entries so far.
#[derive(Default)]
pub struct Notes {
    pub rewrites: Vec<Rewrite>,
    /// Each with the variable that holds the object, since that may yet turn out to be unused.
    pub forcings: Vec<(Var, Forcing)>,
}

/// Where operations go, and the raw operation that they are emitted for.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub block: BlockId,
    pub source: OpId,
}

/// The size of the output at one moment.
pub struct Checkpoint {
    blocks: usize,
    /// The blocks that had no terminator yet, with their lengths.
    open: Vec<(BlockId, usize)>,
    tables: [usize; 4],
    saved_values: usize,
    notes: (usize, usize),
}

impl Checkpoint {
    /// The first block that was made after it.
    pub fn first_new_block(&self) -> BlockId {
        BlockId(self.blocks as u32)
    }
}

pub struct Emitter<'a> {
    flow: &'a Flow,
    graph: Graph,
    /// How many values its frames have in all.
    saved_values: usize,
    cursor: Cursor,
    nesting: u32,
    notes: Option<Notes>,
    /// The first rule that applied to the current raw operation.
    rule: Option<(Pass, &'static str)>,
    /// Why a virtual escapes if the current operation needs it.
    escape: Escape,
    is_peeling: bool,
}

impl<'a> Emitter<'a> {
    /// An emitter at the start of an empty entry block.
    pub fn new(raw: &Graph, flow: &'a Flow, keeps_journal: bool) -> Emitter<'a> {
        let mut graph = Graph::default();
        graph.kinds.reserve(flow.size / 2);
        graph.snapshots.reserve(raw.snapshots.len());
        graph.frames.reserve(raw.frames.len());
        let cursor = Cursor { block: graph.add_block(Block::default()), source: OpId(0) };
        let (notes, escape) = (keeps_journal.then(Notes::default), Escape::Accessed);
        Emitter {
            flow,
            graph,
            saved_values: 0,
            cursor,
            nesting: 0,
            notes,
            rule: None,
            escape,
            is_peeling: false,
        }
    }

    pub fn finish(self) -> (Graph, Option<Notes>) {
        (self.graph, self.notes)
    }

    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Goes on elsewhere, and tells where it was.
    pub fn move_to(&mut self, cursor: Cursor) -> Cursor {
        std::mem::replace(&mut self.cursor, cursor)
    }

    pub fn switch_to_block(&mut self, block: BlockId) {
        self.cursor.block = block;
    }

    pub fn source(&self) -> OpId {
        self.cursor.source
    }

    /// Attributes what follows to another raw operation, and gives the previous one.
    pub fn set_source(&mut self, source: OpId) -> OpId {
        std::mem::replace(&mut self.cursor.source, source)
    }

    pub fn new_block(&mut self) -> BlockId {
        self.graph.add_block(Block::default())
    }

    pub fn new_var(&mut self, kind: Kind) -> Var {
        self.graph.add_var(kind)
    }

    /// Gives the current block another parameter.
    pub fn new_param(&mut self, kind: Kind) -> Var {
        let var = self.graph.add_var(kind);
        self.graph[self.cursor.block].params.push(var);
        var
    }

    pub fn add_snapshot(&mut self, snapshot: Snapshot) -> SnapshotId {
        self.graph.add_snapshot(snapshot)
    }

    pub fn add_frame(&mut self, frame: Frame) -> FrameId {
        self.saved_values += frame.values.len();
        self.graph.add_frame(frame)
    }

    pub fn saved_values(&self) -> usize {
        self.saved_values
    }

    /// Numbers a virtual before it is described, so that descriptions can form cycles.
    pub fn declare_virtual(&mut self) -> VirtualId {
        self.graph.add_virtual(Virtual::Array(TypeId(0), Vec::new()))
    }

    pub fn define_virtual(&mut self, id: VirtualId, description: Virtual) {
        self.graph[id] = description;
    }

    /// The operations of the current block.
    pub fn ops(&self) -> &[Op] {
        &self.graph[self.cursor.block].ops
    }

    pub fn ops_mut(&mut self) -> &mut [Op] {
        &mut self.graph[self.cursor.block].ops
    }

    pub fn reserve(&mut self, ops: usize) {
        self.graph[self.cursor.block].ops.reserve(ops);
    }

    pub fn emit(
        &mut self,
        opcode: Opcode,
        descr: Descr,
        args: &[Operand],
        result: Option<Var>,
        exit: Exit,
    ) {
        let origin = Some(Origin(self.cursor.source.0));
        let op = Op { result, descr, exit, origin, ..Op::new(opcode, args) };
        self.graph[self.cursor.block].ops.push(op);
    }

    pub fn emit_var(&mut self, opcode: Opcode, descr: Descr, args: &[Operand], kind: Kind) -> Var {
        let var = self.graph.add_var(kind);
        self.emit(opcode, descr, args, Some(var), Exit::None);
        var
    }

    pub fn emit_jump(&mut self, target: BlockId, args: Vec<Operand>) {
        let exit = Exit::Edge(Box::new(Edge { target, args }));
        self.emit(Opcode::Jump, Descr::None, &[], None, exit);
    }

    /// Emits a guard that goes to a new block when it fails, and gives that block.
    pub fn emit_branch(&mut self, guard: Opcode, args: &[Operand]) -> BlockId {
        let target = self.new_block();
        let exit = Exit::Edge(Box::new(Edge { target, args: Vec::new() }));
        self.emit(guard, Descr::None, args, None, exit);
        target
    }

    /// Runs a rule that may apply further ones, unless they already nest too deeply.
    #[inline]
    pub fn nested<R>(&mut self, rule: impl FnOnce(&mut Self) -> Option<R>) -> Option<R> {
        if self.nesting == MAX_NESTING {
            return None;
        }
        self.nesting += 1;
        let result = rule(self);
        self.nesting -= 1;
        result
    }

    /// `open` are the existing blocks that may get further operations.
    pub fn checkpoint(&self, open: impl Iterator<Item = BlockId>) -> Checkpoint {
        let graph = &self.graph;
        Checkpoint {
            blocks: graph.blocks.len(),
            open: open.map(|block| (block, graph[block].ops.len())).collect(),
            tables: [
                graph.kinds.len(),
                graph.snapshots.len(),
                graph.frames.len(),
                graph.virtuals.len(),
            ],
            saved_values: self.saved_values,
            notes: self.notes.as_ref().map_or((0, 0), |n| (n.rewrites.len(), n.forcings.len())),
        }
    }

    pub fn roll_back(&mut self, to: &Checkpoint) {
        self.graph.blocks.truncate(to.blocks);
        to.open.iter().for_each(|&(block, length)| self.graph[block].ops.truncate(length));
        self.graph.kinds.truncate(to.tables[0]);
        self.graph.snapshots.truncate(to.tables[1]);
        self.graph.frames.truncate(to.tables[2]);
        self.saved_values = to.saved_values;
        self.graph.virtuals.truncate(to.tables[3]);
        if let Some(notes) = &mut self.notes {
            notes.rewrites.truncate(to.notes.0);
            notes.forcings.truncate(to.notes.1);
        }
    }

    /// Starts on a raw operation.
    pub fn begin_op(&mut self, source: OpId) {
        (self.cursor.source, self.escape, self.rule) = (source, Escape::Accessed, None);
    }

    /// Enters the rule that applied to the current raw operation in the journal.
    pub fn end_op(&mut self) {
        if let Some((pass, rule)) = self.rule {
            self.note_rewrite(self.cursor.source, pass, rule);
        }
    }

    /// Names the rule that removes or changes the current operation. The first one counts.
    #[inline]
    pub fn note_rule(&mut self, pass: Pass, rule: &'static str) {
        self.rule.get_or_insert((pass, rule));
    }

    pub fn note_rewrite(&mut self, op: OpId, pass: Pass, rule: &'static str) {
        if let Some(notes) = &mut self.notes {
            let (op, peeled) = (self.flow.op_ref(op), self.is_peeling);
            notes.rewrites.push(Rewrite { op, pass, rule, peeled });
        }
    }

    /// Notes that the current raw operation's allocation stays because of the operation `by`.
    pub fn note_forcing(&mut self, object: Var, by: OpId, reason: Escape) {
        if let Some(notes) = &mut self.notes {
            let (allocation, by) = (self.flow.op_ref(self.cursor.source), self.flow.op_ref(by));
            let peeled = self.is_peeling;
            notes.forcings.push((object, Forcing { allocation, by, reason, peeled }));
        }
    }

    pub fn escape(&self) -> Escape {
        self.escape
    }

    /// Sets the reason that the journal gives for virtuals that are forced from now on.
    pub fn set_escape(&mut self, reason: Escape) {
        self.escape = reason;
    }

    pub fn set_peeling(&mut self, is_peeling: bool) {
        self.is_peeling = is_peeling;
    }

    /// Exchanges the journal's entries. With `None` it keeps none until they are put back.
    pub fn replace_notes(&mut self, notes: Option<Notes>) -> Option<Notes> {
        std::mem::replace(&mut self.notes, notes)
    }
}
