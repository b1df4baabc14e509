//! Where in the user's source things are.
//!
//! Invariant: a function without a source has no places. What it does counts for the line that
//! called it.

use moonwake_ir::{Const, Operand, Origin};
use moonwake_report::{File, Place, Selection, Site};
use rustc_hash::FxHashMap;

use crate::unit::Trace;
use crate::{Guest, Location, PositionId, Unit};

/// The source files that a profile refers to.
#[derive(Default)]
pub struct Sources {
    numbers: FxHashMap<u64, usize>,
    files: Vec<File>,
    bytes: usize,
}

/// Where the steps of a unit come from.
#[derive(Default)]
pub struct Origins {
    /// By trace and step.
    pub of_steps: Vec<Vec<Origin>>,
    /// By origin: what dumps say about it.
    pub comments: Vec<String>,
}

impl Origins {
    /// One origin for each line of each function, as dumps show them.
    pub fn by_line<G: Guest>(guest: &G, unit: &Unit<G>) -> Origins {
        let (mut origins, mut numbers) = (Origins::default(), FxHashMap::default());
        for trace in &unit.traces {
            let of_steps = trace.steps.iter().map(|step| {
                let at = step.location;
                *numbers.entry((at.function, guest.line(at))).or_insert_with(|| {
                    origins.comments.push(guest.comment(at));
                    Origin(origins.comments.len() as u32 - 1)
                })
            });
            origins.of_steps.push(of_steps.collect());
        }
        origins
    }

    /// One origin for each step, without a comment.
    pub fn by_step<G: Guest>(unit: &Unit<G>) -> Origins {
        let mut numbers = (0..).map(Origin);
        let of_trace = |trace: &Trace<_>| numbers.by_ref().take(trace.steps.len()).collect();
        let of_steps: Vec<Vec<_>> = unit.traces.iter().map(of_trace).collect();
        let comments = vec![String::new(); of_steps.iter().map(Vec::len).sum()];
        Origins { of_steps, comments }
    }
}

impl Sources {
    /// The index of the file that the guest calls `key`. `read` is only called the first time.
    pub fn file(&mut self, key: u64, read: impl FnOnce() -> File) -> usize {
        *self.numbers.entry(key).or_insert_with(|| {
            let file = self.files.push_mut(read());
            self.bytes +=
                file.lines.iter().map(|line| size_of::<String>() + line.len()).sum::<usize>();
            self.files.len() - 1
        })
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes
    }

    pub(crate) fn into_files(self) -> Vec<File> {
        self.files
    }

    pub(crate) fn place<G: Guest>(
        &mut self,
        guest: &G,
        at: Location<G::Function>,
    ) -> Option<Place> {
        Some(Place { file: guest.file(at.function, self)?, line: guest.line(at) })
    }

    /// What the user would call a unit, and the line that stands for it.
    pub(crate) fn describe<G: Guest>(
        &mut self,
        guest: &G,
        unit: &Unit<G>,
    ) -> (String, Option<Place>) {
        let kind = unit.kind().name();
        let Some(at) = G::location(unit.anchor()) else { return (kind.into(), None) };
        match guest.file(at.function, self) {
            Some(file) => (kind.into(), Some(Place { file, line: guest.first_line(at) })),
            None => (format!("{kind} in {}", guest.comment(at)), None),
        }
    }

    /// What profilers call a unit.
    pub(crate) fn symbol<G: Guest>(&mut self, guest: &G, unit: &Unit<G>) -> String {
        let (kind, place) = self.describe(guest, unit);
        let place =
            place.map(|place| format!(" at {}:{}", self.files[place.file].name, place.line));
        format!("{kind}{}", place.unwrap_or_default()).replace(char::is_control, "?")
    }

    /// The line of each frame at a position, outermost first.
    fn frames<G: Guest>(
        &mut self,
        guest: &G,
        unit: &Unit<G>,
        id: PositionId,
    ) -> Vec<Option<Place>> {
        unit.chain(id).map(|id| self.place(guest, G::location(unit.position(id))?)).collect()
    }

    /// The innermost line at a position.
    pub(crate) fn position<G: Guest>(
        &mut self,
        guest: &G,
        unit: &Unit<G>,
        id: PositionId,
    ) -> Option<Place> {
        self.frames(guest, unit, id).into_iter().flatten().next_back()
    }

    /// The first line whose operations name the object at `address`.
    pub(crate) fn user<G: Guest>(
        &mut self,
        guest: &G,
        unit: &Unit<G>,
        address: u64,
    ) -> Option<Place> {
        let is_it = |arg: &Operand| matches!(arg.as_const(), Some(Const::Ref(at) | Const::Dyn(_, at)) if at == address);
        let mut users = unit.traces.iter().flat_map(|trace| {
            let names_it =
                |step| trace.ops[trace.ops_of(step)].iter().any(|op| op.args.iter().any(is_it));
            (0..trace.steps.len())
                .filter(move |&step| names_it(step))
                .map(|step| trace.steps[step].location)
        });
        users.find_map(|location| self.place(guest, location))
    }

    fn comment(&self, place: Option<&Place>) -> String {
        let Some(&Place { file, line }) = place else { return "[library]".into() };
        let File { name, lines, .. } = &self.files[file];
        let text = lines.get((line as usize).wrapping_sub(1)).map_or("", |text| text.trim());
        format!("{name}:{line}  {text:.100}")
    }

    /// Whether a unit has an instruction from a line that is selected.
    pub(crate) fn selects<G: Guest>(guest: &G, unit: &Unit<G>, selection: &Selection) -> bool {
        let mut sources = Sources::default();
        let own = sources.describe(guest, unit).1;
        let steps = unit.traces.iter().flat_map(|trace| &trace.steps);
        let places: Vec<_> = steps.map(|step| sources.place(guest, step.location)).collect();
        let is_selected = |at: Place| selection.includes(&sources.files[at.file].name, at.line);
        places.into_iter().chain([own]).flatten().any(is_selected)
    }

    /// One origin for each site, and those sites.
    pub(crate) fn origins<G: Guest>(&mut self, guest: &G, unit: &Unit<G>) -> (Origins, Vec<Site>) {
        let (mut origins, mut sites) = (Origins::default(), Vec::new());
        let mut numbers = FxHashMap::default();
        let exits = (0..).zip(&unit.exits);
        let bridged: FxHashMap<_, u32> =
            exits.filter_map(|(id, exit)| Some((exit.bridge?, id))).collect();
        for (trace, Trace { start, steps, .. }) in (0..).zip(&unit.traces) {
            let mut frames = self.frames(guest, unit, *start);
            let mut bridge_of = bridged.get(&trace).copied();
            let of_steps = steps.iter().map(|step| {
                let place = self.place(guest, step.location);
                frames.resize((step.depth as usize).saturating_sub(1), None);
                frames.push(place);
                let lines = frames.iter().rev().flatten().copied().collect();
                // After its first instruction, a bridge does what the trace would have done.
                let site = Site { lines, is_library: place.is_none(), bridge_of: bridge_of.take() };
                *numbers.entry(site).or_insert_with_key(|site| {
                    origins.comments.push(self.comment(site.lines.first()));
                    sites.push(site.clone());
                    Origin(sites.len() as u32 - 1)
                })
            });
            origins.of_steps.push(of_steps.collect());
        }
        (origins, sites)
    }
}
