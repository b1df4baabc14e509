//! Checks a snapshot with its frames, virtuals and pending stores.
//!
//! Invariant: what was valid at one point is valid at every point that it dominates, so shared
//! frames and virtuals are not examined again there.

use smallvec::SmallVec;

use super::signature::{expect, role_signature};
use super::{Checked, Kinds, Verifier, ensure, fault};
use crate::{Descr, Graph, Kind, Layout, Operand, Point, Saved, SnapshotId, Virtual, VirtualId};

/// Where each frame and virtual was last found valid.
pub(super) struct LastChecked {
    frames: Vec<Option<Point>>,
    virtuals: Vec<Option<Point>>,
    /// The virtuals that are still to be examined for the current snapshot.
    queue: Vec<VirtualId>,
    visits: Vec<Visit>,
}

/// The state of a virtual in the search for cycles.
#[derive(Clone, Copy)]
enum Visit {
    New,
    /// At this place in the list of those whose cycles are not all known.
    Open(usize),
    Closed,
}

impl LastChecked {
    pub fn new(graph: &Graph) -> Self {
        LastChecked {
            frames: vec![None; graph.frames.len()],
            virtuals: vec![None; graph.virtuals.len()],
            queue: Vec::new(),
            visits: vec![Visit::New; graph.virtuals.len()],
        }
    }
}

impl Verifier<'_> {
    pub(super) fn snapshot(&mut self, id: SnapshotId) -> Checked {
        let graph = self.graph;
        let snapshot = graph.snapshots.get(id.index()).ok_or_else(|| fault("no such snapshot"))?;
        let mut next = Some(snapshot.frame);
        while let Some(id) = next {
            let frame = graph.frames.get(id.index()).ok_or_else(|| fault("no such frame"))?;
            ensure(frame.parent < Some(id), "a frame's parent must precede it")?;
            if self.is_settled(self.checked.frames[id.index()]) {
                break;
            }
            self.checked.frames[id.index()] = Some(self.here);
            frame.values.iter().try_for_each(|&saved| self.saved(saved).map(drop))?;
            next = frame.parent;
        }
        for store in &snapshot.pending {
            self.descr(store.descr)?;
            let place = graph.descrs.place(store.descr);
            let place = place.ok_or_else(|| fault("a pending store takes a field or an array"))?;
            let mut wanted = vec![Kind::Ref];
            wanted.extend(matches!(store.descr, Descr::Type(_)).then_some(Kind::Int));
            wanted.push(place.storage.kind());
            let mut given = vec![self.operand(store.object)?];
            given.extend(self.kinds(store.index.as_slice())?);
            given.push(self.saved(store.value)?);
            expect("a pending store", &wanted, &given)?;
        }
        let mut examined = Vec::new();
        while let Some(id) = self.checked.queue.pop() {
            self.virtual_object(&graph[id])?;
            examined.push(id);
        }
        examined.into_iter().try_for_each(|id| self.no_call_in_cycle(id))
    }

    fn is_settled(&self, checked: Option<Point>) -> bool {
        checked.is_some_and(|checked| self.dominance.dominates(checked, self.here))
    }

    #[inline(always)]
    fn saved(&mut self, saved: Saved) -> Checked<Kind> {
        let (tag, kind) = match saved {
            Saved::Value(operand) => return self.operand(operand),
            Saved::Virtual(id) => return self.enqueue(id),
            Saved::Boxed(_, Operand::NULL) => {
                return Err(fault("a null reference cannot be boxed"));
            }
            Saved::Boxed(tag, operand) => (tag, self.operand(operand)?),
            Saved::BoxedVirtual(tag, id) => (tag, self.enqueue(id)?),
        };
        expect("a tag in this snapshot", self.payload(tag)?.as_slice(), &[kind])?;
        Ok(Kind::Dyn)
    }

    fn saved_kinds(&mut self, values: &[Saved]) -> Checked<Kinds> {
        values.iter().map(|&saved| self.saved(saved)).collect()
    }

    fn enqueue(&mut self, id: VirtualId) -> Checked<Kind> {
        let checked = self.checked.virtuals.get(id.index());
        if !self.is_settled(*checked.ok_or_else(|| fault("no such virtual"))?) {
            self.checked.virtuals[id.index()] = Some(self.here);
            self.checked.queue.push(id);
        }
        Ok(Kind::Ref)
    }

    fn virtual_object(&mut self, object: &Virtual) -> Checked {
        let descrs = &self.graph.descrs;
        match *object {
            Virtual::Object(id, ref fields) => {
                self.descr(Descr::Type(id))?;
                let is_array = matches!(descrs[id].layout, Layout::Array(_));
                ensure(!is_array, "a virtual array has items, not fields")?;
                let mut listed: SmallVec<[_; 16]> = fields.iter().map(|field| field.0).collect();
                listed.sort_unstable();
                ensure(listed.is_sorted_by(|a, b| a < b), "a virtual lists a field twice")?;
                for &(field, value) in fields {
                    self.descr(Descr::Field(field))?;
                    let wanted = descrs[field].place.storage.kind();
                    expect("a virtual's field", &[wanted], &[self.saved(value)?])?;
                }
                Ok(())
            }
            Virtual::Array(id, ref items) => {
                self.descr(Descr::Type(id))?;
                let place = descrs.place(Descr::Type(id));
                let place = place.ok_or_else(|| fault("only an array has items"))?;
                items.iter().try_for_each(|&item| {
                    expect("a virtual's item", &[place.storage.kind()], &[self.saved(item)?])
                })
            }
            Virtual::Call(id, ref args) => {
                self.descr(Descr::Function(id))?;
                let given = self.saved_kinds(args)?;
                let Some(role) = descrs[id].role else { return Ok(()) };
                let (wanted, result) = role_signature(role);
                ensure(result == Kind::Ref, "a virtual call must give a reference")?;
                expect("a virtual call", &wanted.like(&given), &given)
            }
        }
    }

    /// Finds the strongly connected components that `root` leads to, by the path-based method.
    fn no_call_in_cycle(&mut self, root: VirtualId) -> Checked {
        let (graph, visits) = (self.graph, &mut self.checked.visits);
        let (mut open, mut starts, mut path) = (Vec::new(), Vec::new(), Vec::new());
        let mut next = Some(root);
        loop {
            match next.map(|id| (id, visits[id.index()])) {
                Some((_, Visit::Closed)) => {}
                Some((id, Visit::New)) => {
                    visits[id.index()] = Visit::Open(open.len());
                    path.push((open.len(), graph[id].parts().filter_map(Saved::as_virtual)));
                    starts.push(open.len());
                    open.push(id);
                }
                Some((id, Visit::Open(place))) => {
                    // Everything on the path since `id` is in a cycle with it.
                    let is_call = |id: VirtualId| matches!(graph[id], Virtual::Call(..));
                    let mut has_call = is_call(id);
                    while let Some(start) = starts.pop_if(|start| *start > place) {
                        has_call |= is_call(open[start]);
                    }
                    ensure(!has_call, "a virtual call depends on its own result")?;
                }
                None => {
                    let Some((place, _)) = path.pop() else { return Ok(()) };
                    if starts.pop_if(|start| *start == place).is_some() {
                        open.drain(place..).for_each(|id| visits[id.index()] = Visit::Closed);
                    }
                }
            }
            next = path.last_mut().and_then(|(_, parts)| parts.next());
        }
    }
}
