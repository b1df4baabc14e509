//! What compiled code may take for granted about the VM as a whole. Shapes watch single tables.
//!
//! Invariant: whoever breaks an assumption notes that here and asks for a poll, and the JIT takes
//! the note before any compiled code goes on or starts.

use moonwake_heap::{Heap, interrupt};

/// An assumption that no longer holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Broken {
    /// The type with this index has another shared metatable.
    TypeMetatable(usize),
    /// The debug library has set a variable that the program never assigns.
    ConstantCells,
    /// The program can now tell when collections happen.
    UnobservedCollections,
    /// The host has begun or ceased to count fuel.
    Metering,
    /// A table has been frozen, so stores must look for that.
    NoFrozenTables,
}

#[derive(Default)]
pub struct Assumptions {
    distrusts_cells: bool,
    has_frozen_tables: bool,
    /// A bit for each type whose shared metatable a trace has taken for a constant.
    assumed_metatables: u16,
    /// Those among them that have changed since.
    volatile_metatables: u16,
    broken: Vec<Broken>,
}

impl Assumptions {
    /// Whether variables that the program never assigns are constant.
    pub fn trusts_cells(&self) -> bool {
        !self.distrusts_cells
    }

    pub fn has_frozen_tables(&self) -> bool {
        self.has_frozen_tables
    }

    /// Whether a trace may take the shared metatable of this type for a constant. Sandboxes take the
    /// strings' metatable away and put it back, again and again, so it may not once that has changed.
    pub fn assume_type_metatable(&mut self, index: usize) -> bool {
        self.assumed_metatables |= 1 << index;
        self.volatile_metatables & 1 << index == 0
    }

    pub fn note(&mut self, heap: &Heap, broken: Broken) {
        let was_held = match broken {
            Broken::TypeMetatable(index) => {
                let bit = self.assumed_metatables & !self.volatile_metatables & 1 << index;
                self.volatile_metatables |= bit;
                bit != 0
            }
            Broken::ConstantCells => !std::mem::replace(&mut self.distrusts_cells, true),
            Broken::NoFrozenTables => !std::mem::replace(&mut self.has_frozen_tables, true),
            Broken::UnobservedCollections | Broken::Metering => !self.broken.contains(&broken),
        };
        if was_held {
            self.broken.push(broken);
            heap.request(interrupt::INVALIDATED);
        }
    }

    pub fn take_broken(&mut self) -> Vec<Broken> {
        std::mem::take(&mut self.broken)
    }
}
