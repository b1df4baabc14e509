//! Lowers the ways out through snapshots.
//!
//! Each saved variable has a slot in the frame. An exit's block fills the slots, notes its number,
//! and jumps to one shared block, which has the slots copied to the context and returns. That
//! block takes everything from the frame, so the register allocator has nothing to carry there.
//!
//! The plan has some variables stored earlier, and exits leave their slots as they are.
//!
//! Invariant: at the shared block, every slot that the exit's resume data reads is filled.

use std::mem::offset_of;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    self as clif, InstBuilder, StackSlot, StackSlotData, StackSlotKind, Value,
};
use cranelift_frontend::FunctionBuilder;
use moonwake_ir::{Operand, Point, SnapshotId, Storage, Var};
use moonwake_resume::{Filled, Plan, Save};
use rustc_hash::FxHashMap;

use super::Lowering;
use super::calls::Callee;
use crate::SLOT_SIZE;
use crate::context::{SaveArea, leave};

pub(super) struct Exits {
    area: StackSlot,
    /// Cranelift folds this address into each store.
    area_address: Value,
    /// The block that all exits end in, once there is one.
    shared: Option<clif::Block>,
    blocks: FxHashMap<SnapshotId, (Point, clif::Block)>,
}

impl Exits {
    pub fn new(builder: &mut FunctionBuilder, plan: &Plan) -> Exits {
        let size = size_of::<SaveArea>() + plan.slot_count() * SLOT_SIZE as usize;
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, size as u32, 3);
        let area = builder.create_sized_stack_slot(data);
        let area_address = builder.ins().stack_addr(I64, area, 0);
        Exits { area, area_address, shared: None, blocks: FxHashMap::default() }
    }
}

impl Lowering<'_, '_> {
    /// Tells the shared block's callee where the context and the inputs are. A worker keeps both for
    /// its calls anyway, so it does this there. Any other graph does it first, and may then forget them.
    pub(super) fn begin_area(&mut self) {
        let area = self.exits.area_address;
        self.write(self.context, (area, offset_of!(SaveArea, context) as i32));
        self.write(self.inputs, (area, offset_of!(SaveArea, inputs) as i32));
    }

    fn save_if(&self, var: Var, filled: Filled) -> Option<Save> {
        self.plan.save(var).filter(|save| save.filled == filled)
    }

    /// Stores a variable that has just been defined, if exits rely on that.
    pub(super) fn save_early(&mut self, var: Var) {
        if let Some(save) = self.save_if(var, Filled::AtDefinition) {
            self.save(var.into(), save);
        }
    }

    /// Stores what an edge passes for a parameter, if its block relies on that.
    pub(super) fn save_passed(&mut self, param: Var, arg: Operand) {
        let save = self.save_if(param, Filled::OnEdges);
        if let Some(save) = save.filter(|&save| !self.plan.is_in_place(save, arg)) {
            self.save(arg, save);
        }
    }

    fn save(&mut self, value: Operand, save: Save) {
        let offset = size_of::<SaveArea>() as i32 + save.slot as i32 * SLOT_SIZE;
        self.store(self.held(value), Storage::Dyn, (self.exits.area_address, offset));
    }

    /// A block that leaves through `snapshot` from here, if there is one already.
    pub(super) fn known_exit(&self, snapshot: SnapshotId) -> Option<clif::Block> {
        self.recall(self.exits.blocks.get(&snapshot))
    }

    /// Makes `block` leave through `snapshot`. The current block must be empty.
    pub(super) fn fill_exit(&mut self, block: clif::Block, snapshot: SnapshotId) {
        self.aside(block, true, |this| this.leave(snapshot));
        self.exits.blocks.insert(snapshot, (self.here, block));
    }

    /// Ends the current block by leaving through `snapshot`.
    pub(super) fn leave(&mut self, snapshot: SnapshotId) {
        let shared = *self.exits.shared.get_or_insert_with(|| self.builder.create_block());
        let plan = self.plan;
        let index = plan.exit_index(snapshot).unwrap_or_default();
        for &var in plan.variables(index) {
            if let Some(save) = self.save_if(var, Filled::AtExits) {
                self.save(var.into(), save);
            }
        }
        let index = self.constant(index as i64);
        self.write(index, (self.exits.area_address, offset_of!(SaveArea, exit_index) as i32));
        self.ins().jump(shared, &[]);
    }

    pub(super) fn finish_exits(&mut self) {
        let Some(shared) = self.exits.shared else { return };
        self.switch_to(shared);
        self.builder.set_cold_block(shared);
        let area = self.builder.ins().stack_addr(I64, self.exits.area, 0);
        if self.is_worker() {
            self.begin_area();
        }
        let unit = self.absolute(self.linkage.unit);
        let function = self.absolute(leave as *const () as usize);
        let results = self.call(Callee::Leave, function, &[area, unit]);
        self.ins().return_(&results);
    }
}
