//! What is known about one run.
//!
//! Invariant: it holds copies, so it outlives the VM and the units that it describes.

use std::cmp::Reverse;

use moonwake_ir::{Graph, Op};
use moonwake_optimizer::{Error, Journal, OpRef, Options, optimize_with_journal};

/// What the JIT did in one run.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Profile {
    /// The sources that places refer to.
    pub files: Vec<File>,
    /// The loops and functions that became hot, in that order.
    pub units: Vec<Unit>,
    /// The time outside compiled code.
    pub time: Time,
    /// The passes that the optimizer ran.
    pub passes: Options,
    /// What kept all code in the interpreter, for some or all of the run.
    pub obstacle: Option<Obstacle>,
    /// The hints that saw too many values to be of use, by name and line.
    pub wasted_hints: Vec<(&'static str, Option<Place>)>,
}

/// A chunk of source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct File {
    /// What error messages call it.
    pub name: String,
    /// Its lines, without their ends.
    pub lines: Vec<String>,
}

/// A line of source.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    /// An index into [`Profile::files`].
    pub file: usize,
    /// Counted from 1.
    pub line: u32,
}

/// Seconds that were spent at a line, or in code that has none.
pub type Sample = (Option<Place>, f64);

/// Seconds spent outside compiled code.
#[derive(Clone, Debug, Default)]
pub struct Time {
    /// In the interpreter, and in the library functions that it called.
    pub interpreter: Vec<Sample>,
    /// In the collector.
    pub collector: f64,
    /// In the compiler, while the program waited.
    pub compiler: f64,
    /// The interpreter's time once more, by why it had no code to run, largest first.
    pub reasons: Vec<(&'static str, f64)>,
    /// How much of the interpreter's time went into recording.
    pub recorder: f64,
    /// The processor's time for the whole run, if that is known.
    pub processor: Option<f64>,
}

/// Why nothing is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// The JIT is switched off.
    Off,
    /// A debug hook is set.
    Hook,
    /// The host forbids executable memory.
    NoExecutableMemory,
    /// The backend has no code generator for the host.
    UnsupportedHost,
}

/// A hot loop or function.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// Its number in dumps.
    pub id: u64,
    /// What it is, such as `loop` or `function`.
    pub kind: String,
    /// What the source calls the function that it is, or is in.
    pub name: Option<String>,
    /// Where it starts.
    pub place: Option<Place>,
    /// The time in its compiled code.
    pub samples: Vec<(Spot, f64)>,
    /// How many operations that code has run, if they were counted.
    pub operations_run: u64,
    /// How often it was compiled.
    pub compilations: u32,
    /// How long that took altogether.
    pub compile_seconds: f64,
    /// The latest of those.
    pub compilation: Option<Compilation>,
    /// The ways by which it has gone back to the interpreter.
    pub exits: Vec<Exit>,
    /// What put an end to it.
    pub setback: Option<Setback>,
    /// What in the program caused that.
    pub culprit: Option<Culprit>,
    /// A unit that inlines more has taken its place.
    pub is_superseded: bool,
}

/// A part of a unit's code whose time is measured by itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Spot {
    /// The line that it counts for.
    pub place: Option<Place>,
    /// See [`Site::is_library`].
    pub is_library: bool,
    /// See [`Site::bridge_of`].
    pub bridge_of: Option<u32>,
    /// What it does.
    pub work: Work,
}

/// What a spot does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Work {
    /// Anything but the following.
    #[default]
    Inline,
    /// It makes an object, and fills it.
    Allocation,
    /// It runs the runtime's function of this name.
    Call(String),
}

/// Where a recorded operation comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Site {
    /// Its line, and then the calls that it is inlined into.
    pub lines: Vec<Place>,
    /// It is in a function without source, which the first of those lines calls.
    pub is_library: bool,
    /// It is in another version of an instruction, which runs when this exit's guard fails.
    pub bridge_of: Option<u32>,
}

/// What made a unit's code wrong or useless.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Culprit {
    /// The write on this line.
    Write(Place),
    /// Something that the program did shortly before it came to this line.
    Before(Place),
    /// This object, such as `the function at a.lua:3`, died. The code used it on this line.
    Dead(String, Option<Place>),
}

/// A graph on its way through the optimizer and the backend.
#[derive(Clone, Debug, Default)]
pub struct Compilation {
    /// As it was recorded.
    pub raw: Graph,
    /// After the optimizer.
    pub optimized: Graph,
    /// How the one became the other.
    pub journal: Journal,
    /// The passes that ran.
    pub passes: Options,
    /// The calls in `raw` by which the unit runs itself.
    pub self_calls: Vec<OpRef>,
    /// By origin.
    pub sites: Vec<Site>,
    /// The operation of `raw` that takes each exit, or that leads to its bridge.
    pub guards: Vec<(u32, OpRef)>,
    /// By position in snapshots: what the source calls each value. Empty unless it was asked for.
    pub names: Vec<Vec<Option<String>>>,
    /// By block of `optimized`: how often it was entered, and then how often each guard with a
    /// bridge was passed. Empty unless it was asked for.
    pub runs: Vec<Vec<u64>>,
}

/// A way from compiled code back to the interpreter.
#[derive(Clone, Debug)]
pub struct Exit {
    /// Its number in snapshots.
    pub id: u32,
    /// Where the interpreter goes on.
    pub place: Option<Place>,
    /// How often it was taken. That is never if the unit was not worth entering.
    pub count: u64,
    /// The time in the interpreter from there until compiled code next ran.
    pub seconds: f64,
    /// Whether the path behind it has since been recorded.
    pub is_bridged: bool,
    /// Why it was first taken.
    pub cause: Cause,
}

/// Why compiled code left.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A guard met a value that the code was not specialized for.
    Guard {
        /// What about the value was different.
        aspect: Aspect,
        /// What the source calls the value, such as `local 'x'`.
        subject: String,
        /// Such as `an integer`.
        expected: String,
        /// Such as `a float`.
        saw: String,
    },
    /// A branch went a way that had not been compiled.
    Branch,
    /// The loop was over.
    LoopEnd,
    /// A call could not be finished in compiled code.
    Call,
    /// The recorder does not handle this, such as `a call of coroutine.yield`.
    Unsupported(String),
    /// The unit has reached its largest size, so this path will never be added.
    Full,
}

/// What a guard checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aspect {
    /// The type of a value, or of an array's items.
    Type,
    /// The fields and the metatable of a table.
    Shape,
    /// Which function is called.
    Callee,
    /// Anything else, such as whether an index is in range.
    Value,
}

/// Why a unit has no code, or no longer has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Setback {
    /// The global or field of this name, which was compiled as a constant, was assigned.
    Assigned(String),
    /// The field of this name got a value of another type than it had always had.
    Retyped(String),
    /// A table that was compiled as a constant got another metatable.
    Metatable,
    /// Such a table became weak, or was reorganized.
    Table,
    /// The metatable of a whole type was replaced.
    TypeMetatable,
    /// The debug library changed a variable.
    DebugLibrary,
    /// The program began to use finalizers or weak tables.
    Finalizers,
    /// An object that the code names was collected.
    Collected,
    /// The program needed the memory that the JIT held.
    Memory,
    /// Not even its first instruction could be recorded.
    Unrecorded,
    /// Leaving its code cost more than running it saved.
    Futile,
    /// The optimizer or the backend refused it, with this message.
    Refused(String),
}

impl File {
    /// Splits `source` into lines, which end with CR, LF, or the two in either order.
    pub fn new(name: &[u8], source: &[u8]) -> File {
        let source = String::from_utf8_lossy(source);
        let mut rest = source.trim_start_matches('\u{feff}');
        let mut lines = Vec::new();
        while !rest.is_empty() {
            let (line, end) = rest.split_at(rest.find(['\n', '\r']).unwrap_or(rest.len()));
            let is_pair = end.starts_with("\r\n") || end.starts_with("\n\r");
            rest = end.get(1 + usize::from(is_pair)..).unwrap_or_default();
            lines.push(line.into());
        }
        File { name: String::from_utf8_lossy(name).into(), lines }
    }
}

pub(crate) fn total(samples: &[Sample]) -> f64 {
    samples.iter().fold(0.0, |sum, sample| sum + sample.1)
}

impl Profile {
    /// The profile of optimizing `raw`, which has no source and never runs.
    pub fn of_trace(raw: Graph, passes: Options) -> Result<Profile, Error> {
        let (optimized, journal) = optimize_with_journal(&raw, &passes)?;
        let compilation = Compilation { raw, optimized, journal, ..Compilation::default() };
        let compilation = Some(Compilation { passes: passes.clone(), ..compilation });
        let unit = Unit { id: 1, kind: "trace".into(), compilation, ..Unit::default() };
        Ok(Profile { units: vec![unit], passes, ..Profile::default() })
    }

    /// `file.lua:12`.
    pub(crate) fn name_of(&self, place: Option<Place>) -> String {
        let Some(Place { file, line }) = place else { return "[no source]".into() };
        format!("{}:{line}", self.short_name_of(file))
    }

    /// A long path keeps only the folders that it needs to differ from the others.
    pub(crate) fn short_name_of(&self, file: usize) -> &str {
        const LONGEST_PATH: usize = 24;
        let path = &self.files[file].name[..];
        let is_own = |end: &&str| {
            let shares = |other: &str| other.ends_with(end) || other == &end[1..];
            self.files.iter().all(|other| other.name == path || !shares(&other.name))
        };
        let mut ends = path.rmatch_indices('/').map(|(at, _)| &path[at..]);
        let end = ends.find(is_own).filter(|_| path.len() > LONGEST_PATH);
        end.map_or(path, |end| &end[1..])
    }

    pub(crate) fn title_of(&self, unit: &Unit) -> String {
        let (kind, place) = (&unit.kind, self.name_of(unit.place));
        match &unit.name {
            _ if unit.place.is_none() => kind.clone(),
            None => format!("{kind} at {place}"),
            Some(name) if unit.is_function() => format!("{kind} {name} at {place}"),
            Some(name) => format!("{kind} in {name} at {place}"),
        }
    }

    pub(crate) fn compiled_seconds(&self) -> f64 {
        self.units.iter().fold(0.0, |sum, unit| sum + unit.seconds())
    }

    pub(crate) fn seconds(&self) -> f64 {
        let Time { interpreter, collector, compiler, .. } = &self.time;
        self.compiled_seconds() + total(interpreter) + collector + compiler
    }

    /// The units, those that took longest first.
    pub(crate) fn ranked_units(&self) -> Vec<&Unit> {
        let mut units: Vec<_> = self.units.iter().collect();
        // The bits of floats that are not negative are in their order.
        units.sort_by_cached_key(|unit| Reverse((unit.seconds().to_bits(), unit.operations_run)));
        units
    }
}

impl Unit {
    pub(crate) fn is_function(&self) -> bool {
        self.kind.starts_with("function")
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.seconds_in(|_| true)
    }

    pub(crate) fn seconds_in(&self, counts: impl Fn(&Spot) -> bool) -> f64 {
        self.samples.iter().filter(|(spot, _)| counts(spot)).fold(0.0, |sum, (_, time)| sum + time)
    }
}

impl Compilation {
    pub(crate) fn raw_op(&self, at: OpRef) -> &Op {
        &self.raw[at.block].ops[at.index]
    }

    pub(crate) fn site_of(&self, op: &Op) -> Option<&Site> {
        self.sites.get(op.origin?.index())
    }

    pub(crate) fn place_of(&self, op: &Op) -> Option<Place> {
        self.site_of(op)?.lines.first().copied()
    }

    /// How often each operation of a block of `optimized` has run, if that was counted.
    pub(crate) fn runs_in(&self, block: usize) -> Option<Vec<u64>> {
        let mut counts = self.runs.get(block)?.iter().copied();
        let mut count = counts.next()?;
        let runs = self.optimized.blocks[block].ops.iter().map(|op| {
            let next = if op.edge().is_some() { counts.next().unwrap_or(0) } else { count };
            std::mem::replace(&mut count, next)
        });
        Some(runs.collect())
    }
}
