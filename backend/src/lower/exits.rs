//! Lowers the ways out through snapshots.
//!
//! Each saved variable has a slot in the frame. An exit's block fills the slots, notes its number,
//! and jumps to one shared block, which has the slots copied to the context and returns -1. That
//! block takes everything from the frame, so the register allocator has nothing to carry there.
//!
//! The plan has some variables stored earlier, and exits leave their slots as they are.
//!
//! Invariant: at the shared block, every slot that the exit's resume data reads is filled.

use std::mem::offset_of;

use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    self as clif, InstBuilder, StackSlot, StackSlotData, StackSlotKind, Value,
};
use moonwake_ir::{Operand, Point, SnapshotId, Storage, Var};
use moonwake_resume::{Filled, Plan, Save};
use rustc_hash::FxHashMap;

use super::calls::Callee;
use super::{Lowering, TRUSTED};
use crate::SLOT_SIZE;
use crate::context::{SaveArea, Unit, leave};

pub(super) struct Exits {
    area: StackSlot,
    /// Cranelift folds this address into each store.
    area_address: Value,
    /// The block that all exits end in, once there is one.
    shared: Option<clif::Block>,
    blocks: FxHashMap<SnapshotId, (Point, clif::Block)>,
}

impl Exits {
    pub fn new(
        cursor: &mut FuncCursor,
        plan: &Plan,
        unit: &Unit,
        [context, inputs]: [Value; 2],
    ) -> Exits {
        let size = size_of::<SaveArea>() + plan.slot_count() * SLOT_SIZE as usize;
        let data = StackSlotData::new(StackSlotKind::ExplicitSlot, size as u32, 3);
        let area = cursor.func.create_sized_stack_slot(data);
        let area_address = cursor.ins().stack_addr(I64, area, 0);
        cursor.ins().store(TRUSTED, context, area_address, offset_of!(SaveArea, context) as i32);
        if unit.resume.input_count() > 0 {
            cursor.ins().store(TRUSTED, inputs, area_address, offset_of!(SaveArea, inputs) as i32);
        }
        Exits { area, area_address, shared: None, blocks: FxHashMap::default() }
    }
}

impl Lowering<'_> {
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

    /// The block that leaves through `snapshot` from here.
    pub(super) fn exit_block(&mut self, snapshot: SnapshotId) -> clif::Block {
        if let Some(block) = self.recall(self.exits.blocks.get(&snapshot)) {
            return block;
        }
        let shared = *self.exits.shared.get_or_insert_with(|| self.cursor.func.dfg.make_block());
        let (plan, block) = (self.plan, self.new_block());
        let index = plan.exit_index(snapshot).unwrap_or_default();
        self.aside(block, true, |this| {
            for &var in plan.variables(index) {
                if let Some(save) = this.save_if(var, Filled::AtExits) {
                    this.save(var.into(), save);
                }
            }
            let index = this.constant(index as i64);
            this.write(index, (this.exits.area_address, offset_of!(SaveArea, exit_index) as i32));
            this.ins().jump(shared, &[]);
        });
        self.exits.blocks.insert(snapshot, (self.here, block));
        block
    }

    pub(super) fn finish_exits(&mut self) {
        let Some(shared) = self.exits.shared else { return };
        let area = self.exits.area;
        self.aside(shared, true, |this| {
            let area = this.ins().stack_addr(I64, area, 0);
            let unit = std::ptr::from_ref(this.linkage.unit).expose_provenance();
            let unit = this.constant(unit as i64);
            let function = this.constant(leave as *const () as i64);
            let results = this.call(Callee::Leave, function, &[area, unit]);
            this.ins().return_(&results);
        });
    }
}
