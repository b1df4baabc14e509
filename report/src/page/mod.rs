//! The report as one HTML page that needs no network.
//!
//! Invariant: all that comes from the program is in JSON without a `<` or in Base64, and the page's
//! script only ever makes text nodes of it. Each bulky kind of content has an allowance, which goes
//! to the hottest code first, and which hot code may exceed.

mod listing;
mod stages;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use moonwake_optimizer::Pass;
use serde_json::{Value, json};

use crate::exits::{describe_exit, describe_setback};
use crate::steady::Steady;
use crate::{Cause, Compilation, Exit, Place, Profile, Site, Unit, allocations, findings};

const MOST_FINDINGS: usize = 100;
const MOST_UNITS: usize = 5000;
const MOST_EXITS: usize = 5000;
/// For the traces and the machine code of units that are not hot.
const MOST_BYTES: usize = 16_000_000;
const MOST_SOURCE_BYTES: usize = 3_000_000;
/// A unit with this share of the run is hot.
const HOT: f64 = 0.001;
/// Showing a trace after each pass means optimizing it once for each. These count operations.
const LARGEST_STEPPED_TRACE: usize = 4000;
const MOST_STEPPED: usize = 12_000;

fn embed(data: &Value) -> String {
    data.to_string().replace('<', "\\u003c")
}

/// Browsers can inflate, and traces shrink to a tenth.
fn pack(data: &Value) -> String {
    const LEVEL: u8 = 3;
    BASE64.encode(miniz_oxide::deflate::compress_to_vec_zlib(data.to_string().as_bytes(), LEVEL))
}

/// Takes `amount` from an allowance, if that has so much.
fn admit(allowance: &mut usize, amount: usize) -> bool {
    allowance.checked_sub(amount).map(|left| *allowance = left).is_some()
}

fn place(place: Option<Place>) -> Value {
    json!(place.map(|Place { file, line }| (file, line)))
}

fn exit(unit: &Unit, exit: &Exit) -> Value {
    json!({
        "unit": unit.id,
        "id": exit.id,
        "place": place(exit.place),
        "count": exit.count,
        "seconds": exit.seconds,
        "text": describe_exit(exit).0,
        "isBridged": exit.is_bridged,
        "isFailure": exit.cause != Cause::LoopEnd,
    })
}

/// The exits of some units, those that were taken most first.
fn exits(units: &[&Unit]) -> Value {
    let all = units.iter().flat_map(|&unit| unit.exits.iter().map(move |exit| (unit, exit)));
    let mut all: Vec<_> = all.collect();
    all.sort_by_key(|(_, exit)| Reverse(exit.count));
    all.into_iter().take(MOST_EXITS).map(|(unit, it)| exit(unit, it)).collect()
}

impl Profile {
    /// The whole report, under the heading `title`.
    pub fn to_html(&self, title: &str) -> String {
        let mut units = self.ranked_units();
        units.truncate(MOST_UNITS);
        let (overview, mut data) = (embed(&self.overview(title, &units)), String::new());
        let (mut stepped, hot) = (MOST_STEPPED, self.seconds() * HOT);
        for unit in units {
            let has_room = data.len() < MOST_BYTES || unit.seconds() > hot;
            let compilation = unit.compilation.as_ref().filter(|_| has_room);
            let detail = json!({
                "exits": exits(&[unit]),
                "traces": compilation.map(|it| self.traces(it, &mut stepped)),
            });
            let (id, detail) = (unit.id, pack(&detail));
            data += &format!("<script type=\"text/plain\" id=\"unit-{id}\">{detail}</script>\n");
        }
        let script = [
            include_str!("common.js"),
            include_str!("address.js"),
            include_str!("source.js"),
            include_str!("operations.js"),
            include_str!("traces.js"),
            include_str!("graph.js"),
            include_str!("overview.js"),
            include_str!("main.js"),
        ];
        format!(
            include_str!("page.html"),
            style = include_str!("page.css"),
            run = overview,
            units = data,
            script = script.concat()
        )
    }

    fn overview(&self, title: &str, units: &[&Unit]) -> Value {
        let findings = findings::of(self).into_iter().take(MOST_FINDINGS).map(|finding| {
            json!({
                "unit": finding.unit,
                "exit": finding.exit,
                "place": place(finding.place),
                "text": finding.sentence(),
                "advice": finding.advice,
                "seconds": (!self.is_too_short_to_rank()).then_some(finding.seconds),
            })
        });
        let summaries = units.iter().map(|unit| {
            json!({
                "id": unit.id,
                "kind": unit.kind,
                "name": unit.name,
                "place": place(unit.place),
                "seconds": unit.seconds(),
                "compilations": unit.compilations,
                "compileSeconds": unit.compile_seconds,
                "balance": Steady::of(unit).map(|steady| steady.balance()),
                "setback": describe_setback(self, unit).map(|(fate, _)| fate),
                "isSuperseded": unit.is_superseded,
            })
        });
        let passes: BTreeMap<_, _> = Pass::ALL.iter().map(|it| (it.name(), it.summary())).collect();
        json!({
            "title": title,
            "seconds": self.seconds(),
            "parts": self.parts(),
            "backgroundSeconds": self.background_seconds(),
            "passes": passes,
            "files": self.sources(units),
            "findings": findings.collect::<Value>(),
            "units": summaries.collect::<Value>(),
            "exits": exits(units),
            "exitCount": self.units.iter().map(|unit| unit.exits.len()).sum::<usize>(),
        })
    }

    /// The files. Each line has its seconds in compiled code and in the interpreter, and its units.
    fn sources(&self, units: &[&Unit]) -> Vec<Value> {
        let mut times = vec![BTreeMap::<u32, [f64; 2]>::new(); self.files.len()];
        let compiled = self.units.iter().flat_map(|unit| &unit.samples);
        let compiled = compiled.map(|(spot, seconds)| (spot.place, *seconds, 0));
        let interpreted = self.time.interpreter.iter().map(|&(place, seconds)| (place, seconds, 1));
        for (place, seconds, part) in compiled.chain(interpreted) {
            if let Some(Place { file, line }) = place {
                times[file].entry(line).or_default()[part] += seconds;
            }
        }
        let mut users = vec![BTreeMap::<u32, Vec<u64>>::new(); self.files.len()];
        for unit in units {
            let sites = unit.compilation.iter().flat_map(|compilation| &compilation.sites);
            let lines = sites.filter_map(|site| site.lines.first()).chain(&unit.place);
            for &Place { file, line } in lines.collect::<BTreeSet<_>>() {
                users[file].entry(line).or_default().push(unit.id);
            }
        }
        let seconds =
            |file: usize| times[file].values().flatten().fold(0.0, |sum, time| sum + time);
        let mut hottest: Vec<_> = (0..self.files.len()).collect();
        hottest.sort_by(|&a, &b| seconds(b).total_cmp(&seconds(a)));
        let (mut files, mut allowance) = (vec![Value::Null; hottest.len()], MOST_SOURCE_BYTES);
        for file in hottest {
            let lines = json!(self.files[file].lines);
            files[file] = json!({
                "name": self.files[file].name,
                "shortName": self.short_name_of(file),
                "seconds": seconds(file),
                "times": times[file],
                "units": users[file],
                "lines": admit(&mut allowance, embed(&lines).len()).then_some(lines),
            });
        }
        files
    }

    /// `stepped` is how many more operations may be shown after each pass.
    fn traces(&self, compilation: &Compilation, stepped: &mut usize) -> Value {
        let Compilation { raw, optimized, journal, sites, guards, passes, .. } = compilation;
        let (number, size) = (listing::numbering(raw), raw.ops().count());
        let escapes = journal.forcings.iter().map(|forcing| {
            let reason = allocations::describe(self, compilation, forcing).reason;
            json!([number(forcing.allocation), number(forcing.by), reason])
        });
        let site = |site: &Site| site.lines.iter().map(|&at| place(Some(at))).collect::<Value>();
        let has_steps = size <= LARGEST_STEPPED_TRACE
            && passes.steps().next().is_some()
            && admit(stepped, size);
        let runs = (0..optimized.blocks.len()).filter_map(|block| compilation.runs_in(block));
        json!({
            "sites": sites.iter().map(site).collect::<Value>(),
            "raw": listing::blocks(raw, &number),
            "steps": has_steps.then(|| stages::steps(compilation)),
            "optimized": (!has_steps).then(|| stages::last(compilation)),
            "runs": runs.flatten().collect::<Value>(),
            "guards": guards.iter().map(|&(exit, at)| json!([exit, number(at)])).collect::<Value>(),
            "escapes": escapes.collect::<Value>(),
            "code": listing::machine_code(compilation),
        })
    }
}
