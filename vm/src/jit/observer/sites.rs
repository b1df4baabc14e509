//! Where in the user's source things are.
//!
//! Invariant: the library's own Lua code has no places. What it does counts for the line that
//! called it.

use moonwake_heap::{Chunk, Gc, Proto};
use moonwake_ir::Origin;
use moonwake_report::{File, Place};
use moonwake_syntax::{Instr, Pc};
use rustc_hash::FxHashMap;

use crate::jit::assemble::source_place;
use crate::jit::unit::{Activity, Anchor, PositionId, Trace, Unit};

/// The chunks that places refer to.
#[derive(Default)]
pub struct Sources {
    /// Holding a chunk keeps its address from being used again.
    numbers: FxHashMap<u64, usize>,
    files: Vec<File>,
}

/// Where the operations of a unit come from.
#[derive(Default)]
pub struct Origins {
    /// By trace and operation.
    pub of_ops: Vec<Vec<Origin>>,
    /// By origin: its line, and then the calls that it is inlined into.
    pub sites: Vec<Vec<Place>>,
    /// By origin: what dumps say about it.
    pub comments: Vec<String>,
}

type Frames = Vec<(Gc<Proto>, Pc)>;

/// The frames at a position, outermost first.
fn frames_at(unit: &Unit, position: PositionId) -> Frames {
    let frame = |id| match unit.position(id).activity {
        Activity::Running { proto, pc, .. } | Activity::Calling { proto, pc, .. } => {
            Some((proto, pc))
        }
        Activity::Resuming(_) | Activity::Raising { .. } | Activity::Outside => None,
    };
    unit.chain(position).into_iter().filter_map(frame).collect()
}

/// Moves `frames` on from the instruction that it ends with to the one that ran next.
fn advance(frames: &mut Frames, next: (Gc<Proto>, Pc)) {
    let Some((proto, pc)) = frames.pop() else { return frames.push(next) };
    let ends = matches!(proto.instr(pc), Instr::Return { .. } | Instr::TailCall { .. });
    if next.1 == 0 {
        frames.extend((!ends).then_some((proto, pc)));
    } else if ends || proto != next.0 {
        frames.truncate(frames.iter().rposition(|frame| frame.0 == next.0).unwrap_or(0));
    }
    frames.push(next);
}

/// What the user would call a unit, and the instruction that stands for it.
fn describe(anchor: Anchor) -> (String, Option<u32>) {
    let function = &anchor.proto.function;
    let (kind, line) = match anchor.loop_range() {
        // A `for` has its own instructions at the end of its body.
        Some(range) => (anchor.kind(), range.filter_map(|pc| anchor.proto.line(pc)).min()),
        None if anchor.is_continuation() => (anchor.kind(), anchor.proto.line(anchor.pc - 1)),
        None => {
            (anchor.kind(), anchor.proto.line(0).map(|line| line.min(function.first_line).max(1)))
        }
    };
    match line {
        Some(_) => (kind.into(), line),
        None => (format!("{kind} in {}", source_place(anchor.proto, anchor.pc)), None),
    }
}

pub fn name_for_profilers(anchor: Anchor) -> String {
    let (kind, line) = describe(anchor);
    let file = String::from_utf8_lossy(&anchor.proto.chunk.short_name()).into_owned();
    let place = line.map(|line| format!(" at {file}:{line}")).unwrap_or_default();
    format!("{kind}{place}").replace(char::is_control, "?")
}

impl Sources {
    pub fn into_files(self) -> Vec<File> {
        self.files
    }

    fn file(&mut self, chunk: &Chunk) -> usize {
        *self.numbers.entry(chunk.number).or_insert_with(|| {
            self.files.push(File::new(&chunk.short_name(), chunk.source.bytes()));
            self.files.len() - 1
        })
    }

    pub fn place(&mut self, proto: Gc<Proto>, pc: Pc) -> Option<Place> {
        proto.line(pc).map(|line| Place { file: self.file(&proto.chunk), line })
    }

    pub fn anchor(&mut self, anchor: Anchor) -> (String, Option<Place>) {
        let (kind, line) = describe(anchor);
        (kind, line.map(|line| Place { file: self.file(&anchor.proto.chunk), line }))
    }

    fn site(&mut self, frames: &Frames) -> Vec<Place> {
        frames.iter().rev().filter_map(|&(proto, pc)| self.place(proto, pc)).collect()
    }

    pub fn position(&mut self, unit: &Unit, position: PositionId) -> Vec<Place> {
        self.site(&frames_at(unit, position))
    }

    fn comment(&self, place: Option<&Place>) -> String {
        let Some(&Place { file, line }) = place else { return "[library]".into() };
        let File { name, lines } = &self.files[file];
        let text = lines.get((line as usize).wrapping_sub(1)).map_or("", |text| text.trim());
        format!("{name}:{line}  {text:.100}")
    }

    pub fn origins(&mut self, unit: &Unit) -> Origins {
        let bridges =
            unit.exits.iter().filter_map(|exit| Some((exit.bridge?, exit.state.position)));
        let joins = unit.joins.iter().map(|(&position, &trace)| (trace, position));
        let starts: FxHashMap<_, _> = bridges.chain(joins).collect();
        let (mut origins, mut numbers) = (Origins::default(), FxHashMap::default());
        for (id, Trace { ops, steps, .. }) in (0..).zip(&unit.traces) {
            let mut frames = starts.get(&id).map_or_else(Vec::new, |&start| frames_at(unit, start));
            let mut of_ops = Vec::new();
            for (index, step) in steps.iter().enumerate() {
                if index > 0 || frames.is_empty() {
                    advance(&mut frames, (step.proto, step.pc));
                }
                let origin = *numbers.entry(self.site(&frames)).or_insert_with_key(|site| {
                    origins.comments.push(self.comment(site.first()));
                    origins.sites.push(site.clone());
                    Origin(origins.sites.len() as u32 - 1)
                });
                let end = steps.get(index + 1).map_or(ops.len(), |next| next.first_op as usize);
                of_ops.resize(end, origin);
            }
            origins.of_ops.push(of_ops);
        }
        origins
    }
}
