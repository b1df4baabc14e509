//! The report as one HTML page that needs no network.
//!
//! Invariant: all that comes from the program is in JSON without a `<`, and the page's script only
//! ever makes text nodes of it. Each bulky kind of content has an allowance, which goes to the
//! hottest code first, so the page stays under 20 MB.

mod listing;

use std::collections::BTreeMap;

use moonwake_optimizer::{Pass, optimize_with_journal};
use serde_json::{Value, json};

use crate::findings::{self, describe_exit, describe_setback};
use crate::steady::Steady;
use crate::{Cause, Compilation, Exit, Place, Profile, Unit, allocations};

const MOST_FINDINGS: usize = 100;
const MOST_UNITS: usize = 1000;
const MOST_EXITS: usize = 200;
/// Showing the trace after each pass means optimizing it once for each.
const LARGEST_STEPPED_TRACE: usize = 2000;

/// Bytes that one kind of content may still take.
struct Allowance(usize);

impl Allowance {
    /// The content, or null if there is no room. A miss halves the room, so misses stay few.
    fn admit(&mut self, content: impl FnOnce() -> Value) -> Value {
        if self.0 == 0 {
            return Value::Null;
        }
        let content = content();
        let left = self.0.checked_sub(embed(&content).len());
        self.0 = left.unwrap_or(self.0 / 2);
        if left.is_some() { content } else { Value::Null }
    }
}

fn embed(data: &Value) -> String {
    data.to_string().replace('<', "\\u003c")
}

fn place(place: Option<Place>) -> Value {
    json!(place.map(|Place { file, line }| (file, line)))
}

fn exit(exit: &Exit) -> Value {
    json!({
        "id": exit.id,
        "place": place(exit.place),
        "count": exit.count,
        "text": describe_exit(exit).0,
        "isBridged": exit.is_bridged,
        "isFailure": exit.cause != Cause::LoopEnd,
    })
}

impl Profile {
    /// The whole report, under the heading `title`.
    pub fn to_html(&self, title: &str) -> String {
        let mut units = self.ranked_units();
        units.truncate(MOST_UNITS);
        let [mut traces, mut steps, mut code, mut exits] =
            [8, 3, 3, 1].map(|mb| Allowance(mb * 1_000_000));
        let (overview, mut data) = (embed(&self.overview(title, &units)), String::new());
        for unit in units {
            let compilation = unit.compilation.as_ref();
            let mut taken: Vec<_> = unit.exits.iter().collect();
            taken.sort_by_key(|exit| std::cmp::Reverse(exit.count));
            let detail = json!({
                "exits": exits.admit(|| taken.into_iter().take(MOST_EXITS).map(exit).collect()),
                "traces": compilation.map(|it| traces.admit(|| self.traces(it))),
                "steps": compilation.map(|it| steps.admit(|| self.steps(it))),
                "code": compilation.map(|it| code.admit(|| json!(it.machine_code))),
            });
            let (id, detail) = (unit.id, embed(&detail));
            data +=
                &format!("<script type=\"application/json\" id=\"unit-{id}\">{detail}</script>\n");
        }
        let script = [
            include_str!("common.js"),
            include_str!("traces.js"),
            include_str!("graph.js"),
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
                "place": place(finding.place),
                "text": finding.sentence(),
                "advice": finding.advice,
            })
        });
        let units = units.iter().map(|unit| {
            json!({
                "id": unit.id,
                "kind": unit.kind,
                "place": place(unit.place),
                "seconds": unit.seconds(),
                "compilations": unit.compilations,
                "compileSeconds": unit.compile_seconds,
                "balance": Steady::of(unit).map(|steady| steady.balance()),
                "setback": unit.setback.as_ref().map(|setback| describe_setback(setback).0),
            })
        });
        let passes = Pass::ALL.iter().filter(|&&pass| self.passes.has(pass));
        json!({
            "title": title,
            "seconds": self.seconds(),
            "parts": self.parts(),
            "backgroundSeconds": self.background_seconds(),
            "passes": passes.map(|pass| [pass.name(), pass.summary()]).collect::<Vec<_>>(),
            "files": self.sources(),
            "findings": findings.collect::<Value>(),
            "units": units.collect::<Value>(),
        })
    }

    /// The files, each line with its seconds in compiled code and in the interpreter.
    fn sources(&self) -> Vec<Value> {
        let mut times = vec![BTreeMap::<u32, [f64; 2]>::new(); self.files.len()];
        let compiled = self.units.iter().flat_map(|unit| &unit.samples).map(|sample| (sample, 0));
        for (&(place, seconds), part) in
            compiled.chain(self.time.interpreter.iter().map(|sample| (sample, 1)))
        {
            if let Some(Place { file, line }) = place {
                times[file].entry(line).or_default()[part] += seconds;
            }
        }
        let seconds =
            |file: usize| times[file].values().flatten().fold(0.0, |sum, time| sum + time);
        let mut hottest: Vec<_> = (0..self.files.len()).collect();
        hottest.sort_by(|&a, &b| seconds(b).total_cmp(&seconds(a)));
        let (mut files, mut allowance) = (vec![Value::Null; hottest.len()], Allowance(3_000_000));
        for file in hottest {
            files[file] = json!({
                "name": self.files[file].name,
                "seconds": seconds(file),
                "times": times[file],
                "lines": allowance.admit(|| json!(self.files[file].lines)),
            });
        }
        files
    }

    fn traces(&self, compilation: &Compilation) -> Value {
        let Compilation { raw, optimized, journal, sites, .. } = compilation;
        let number = listing::numbering(raw);
        let escapes = journal.forcings.iter().map(|forcing| {
            let reason = allocations::describe(self, compilation, forcing).reason;
            json!([number(forcing.allocation), number(forcing.by), reason])
        });
        let site = |site: &Vec<Place>| site.iter().map(|&at| place(Some(at))).collect::<Value>();
        json!({
            "sites": sites.iter().map(site).collect::<Value>(),
            "raw": listing::blocks(raw, &number),
            "optimized": listing::stage(raw, optimized, journal),
            "escapes": escapes.collect::<Value>(),
        })
    }

    /// The stage after each pass, or null where that is the stage before.
    fn steps(&self, Compilation { raw, .. }: &Compilation) -> Value {
        if raw.ops().count() > LARGEST_STEPPED_TRACE {
            return Value::Null;
        }
        let mut previous = Value::Null;
        let stages = self.passes.steps().map(|(_, passes)| {
            let (graph, journal) = optimize_with_journal(raw, &passes).ok()?;
            let stage = listing::stage(raw, &graph, &journal);
            (stage != std::mem::replace(&mut previous, stage.clone())).then_some(stage)
        });
        json!(stages.collect::<Vec<_>>())
    }
}
