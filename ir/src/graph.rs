//! Operations, blocks and graphs.
//!
//! Invariant: block 0 is the entry and its parameters are the inputs. Every block ends with its
//! only terminator. Guards may leave a block in its middle, so a block is a linear trace.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use crate::{
    Descr, Descrs, Frame, FrameId, Kind, Opcode, Operand, Snapshot, SnapshotId, Var, Virtual,
    VirtualId, index_type,
};

/// The most values that `finish`, or any call, can give.
pub const MAX_RESULTS: usize = 256;

index_type! {
    /// Names a [`Block`].
    BlockId
}
index_type! {
    /// Names an entry of [`Graph::origins`].
    Origin
}

/// A transfer of control to a block, with a value for each of its parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Edge {
    /// Where control goes.
    pub target: BlockId,
    /// The values of the target's parameters.
    pub args: Vec<Operand>,
}

/// Where control goes when a guard fails, or when a terminator is reached.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Exit {
    /// Nowhere: the operation is not a guard, `jump` or `leave`.
    None,
    /// Back to the guest. For guards and `leave`.
    Resume(SnapshotId),
    /// To another block. For `jump`, and for a guard with a bridge.
    Edge(Box<Edge>),
}

/// One resop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Op {
    /// What it does.
    pub opcode: Opcode,
    /// The variable that it defines. Its kind selects the `_i`, `_f`, `_r` or `_d` form.
    pub result: Option<Var>,
    /// Its arguments. Those of a `jump` are in its edge.
    pub args: SmallVec<[Operand; 3]>,
    /// The type, field, function or tag that it is about.
    pub descr: Descr,
    /// Where it may transfer control.
    pub exit: Exit,
    /// The place in the guest's program that it came from.
    pub origin: Option<Origin>,
}

impl Op {
    /// An operation without result, descriptor, exit or origin.
    #[inline]
    pub fn new(opcode: Opcode, args: &[Operand]) -> Op {
        // Copying a slice of unknown length would be a call.
        let args = match *args {
            [] => SmallVec::new(),
            [a] => SmallVec::from_buf_and_len([a; 3], 1),
            [a, b] => SmallVec::from_buf_and_len([a, b, b], 2),
            _ => SmallVec::from_slice(args),
        };
        Op { opcode, result: None, args, descr: Descr::None, exit: Exit::None, origin: None }
    }

    /// Whether it is a guard with a bridge.
    #[inline]
    pub fn is_branch(&self) -> bool {
        self.opcode != Opcode::Jump && self.edge().is_some()
    }

    /// The edge of a `jump`, or of a guard with a bridge.
    #[inline]
    pub fn edge(&self) -> Option<&Edge> {
        match &self.exit {
            Exit::Edge(edge) => Some(edge),
            Exit::None | Exit::Resume(_) => None,
        }
    }
}

/// A linear run of operations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The variables that incoming edges define.
    pub params: Vec<Var>,
    /// The operations, of which the last is the terminator.
    pub ops: Vec<Op>,
}

/// A unit of compilation: a trace with its bridges.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Graph {
    /// The descriptors that its operations name.
    pub descrs: Descrs,
    /// Indexed by [`BlockId`].
    pub blocks: Vec<Block>,
    /// Indexed by [`Var`].
    pub kinds: Vec<Kind>,
    /// The variables that hold a vector of their kind.
    pub vectors: FxHashSet<Var>,
    /// Indexed by [`SnapshotId`].
    pub snapshots: Vec<Snapshot>,
    /// Indexed by [`FrameId`]. A parent precedes its children.
    pub frames: Vec<Frame>,
    /// Indexed by [`VirtualId`].
    pub virtuals: Vec<Virtual>,
    /// Descriptions of places in the guest's program, printed as comments. Indexed by [`Origin`].
    pub origins: Vec<String>,
    /// How likely a *branch*, a guard with a bridge, is to fail. The key is its block, and the
    /// number of branches before it there. This only guides the layout of code, and has no text.
    pub odds: FxHashMap<(BlockId, usize), f32>,
}

macro_rules! graph_table {
    ($id:ident, $item:ident, $table:ident, $add:ident) => {
        impl Graph {
            /// Appends an entry to its table and names it.
            #[inline]
            pub fn $add(&mut self, item: $item) -> $id {
                self.$table.push(item);
                $id(self.$table.len() as u32 - 1)
            }
        }

        impl std::ops::Index<$id> for Graph {
            type Output = $item;

            #[inline]
            fn index(&self, id: $id) -> &$item {
                &self.$table[id.index()]
            }
        }

        impl std::ops::IndexMut<$id> for Graph {
            #[inline]
            fn index_mut(&mut self, id: $id) -> &mut $item {
                &mut self.$table[id.index()]
            }
        }
    };
}

graph_table!(BlockId, Block, blocks, add_block);
graph_table!(Var, Kind, kinds, add_var);
graph_table!(SnapshotId, Snapshot, snapshots, add_snapshot);
graph_table!(FrameId, Frame, frames, add_frame);
graph_table!(VirtualId, Virtual, virtuals, add_virtual);

impl Graph {
    /// A graph without blocks.
    pub fn new(descrs: Descrs) -> Graph {
        Graph { descrs, ..Graph::default() }
    }

    /// The kind of a variable or a constant.
    #[inline]
    pub fn kind(&self, operand: Operand) -> Kind {
        match operand {
            Operand::Var(var) => self[var],
            Operand::Const(constant) => constant.kind(),
        }
    }

    /// The frames that `frame` was inlined into, innermost first.
    pub fn callers(&self, frame: FrameId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(self[frame].parent, |&caller| self[caller].parent)
    }

    /// Every operation, block by block.
    pub fn ops(&self) -> impl Iterator<Item = &Op> {
        self.blocks.iter().flat_map(|block| &block.ops)
    }
}
