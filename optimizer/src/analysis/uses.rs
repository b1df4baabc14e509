//! Walks over the values in snapshots.

use moonwake_ir::{Graph, Operand, Saved, SnapshotId, Var, Virtual};

/// Finds the variables in snapshots, looking at each shared frame and virtual only once.
pub struct Uses {
    frames: Vec<u32>,
    virtuals: Vec<u32>,
    stamp: u32,
    stack: Vec<Saved>,
}

impl Uses {
    pub fn new(graph: &Graph) -> Uses {
        let (frames, virtuals) = (vec![0; graph.frames.len()], vec![0; graph.virtuals.len()]);
        Uses { frames, virtuals, stamp: 1, stack: Vec::new() }
    }

    /// Makes the next visits look at everything again.
    pub fn forget(&mut self) {
        self.stamp += 1;
    }

    pub fn visit(&mut self, graph: &Graph, snapshot: SnapshotId, mut found: impl FnMut(Var)) {
        let snapshot = &graph[snapshot];
        for store in &snapshot.pending {
            self.stack.extend([Saved::Value(store.object), store.value]);
            self.stack.extend(store.index.map(Saved::Value));
        }
        let mut next = Some(snapshot.frame);
        while let Some(frame) = next.filter(|frame| self.frames[frame.index()] != self.stamp) {
            self.frames[frame.index()] = self.stamp;
            for &saved in &graph[frame].values {
                match saved.as_operand() {
                    Some(Operand::Var(var)) => found(var),
                    Some(Operand::Const(_)) => {}
                    None => self.stack.push(saved),
                }
            }
            next = graph[frame].parent;
        }
        while let Some(saved) = self.stack.pop() {
            if let Some(Operand::Var(var)) = saved.as_operand() {
                found(var);
            } else if let Some(id) = saved.as_virtual()
                && std::mem::replace(&mut self.virtuals[id.index()], self.stamp) != self.stamp
            {
                self.stack.extend(graph[id].parts());
            }
        }
    }
}

/// Replaces each field, item or argument of a virtual.
pub fn map_parts(description: &mut Virtual, mut map: impl FnMut(Saved) -> Saved) {
    match description {
        Virtual::Object(_, fields) => fields.iter_mut().for_each(|field| field.1 = map(field.1)),
        Virtual::Array(_, parts) | Virtual::Call(_, parts) => {
            parts.iter_mut().for_each(|part| *part = map(*part));
        }
    }
}
