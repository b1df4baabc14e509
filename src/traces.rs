//! `--optimize`: the optimizer alone, on a trace in text or on all those of a dump.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::path::Path;

use moonwake_ir::{Graph, Kind, Op, Opcode, ParseError};
use moonwake_optimizer::{Options, Pass};
use moonwake_report::{Profile, Selection, marked_text, sizes};
use moonwake_resume::Slots;

use crate::arguments::Arguments;
use crate::explanation::{Explanation, check_selection};

/// What starts each section of a dump. A title, a colon and the stage follow.
const HEADING: &str = "# ==== ";

struct Trace<'a> {
    /// What its dump calls it, unless it is alone.
    title: Option<&'a str>,
    graph: Graph,
    lines: Vec<&'a str>,
}

impl Trace<'_> {
    /// No guest runs it, so its strings are plain unless it could tell by their addresses.
    fn passes(&self, arguments: &Arguments) -> Options {
        let compares_addresses = |op: &Op| match op.opcode {
            Opcode::GuardValue => matches!(self.graph.kind(op.args[0]), Kind::Ref | Kind::Dyn),
            opcode => matches!(opcode, Opcode::PtrEq | Opcode::PtrNe),
        };
        let passes = arguments.options.jit.passes.clone();
        if self.graph.ops().any(compares_addresses) { passes } else { passes.with_plain_strings() }
    }

    /// Whether one of its comments, which start with `FILE:LINE`, is about a selected line.
    fn is_in(&self, selection: &Selection) -> bool {
        let comments = self.lines.iter().filter_map(|line| line.strip_prefix("# "));
        let mut places = comments.filter_map(|text| text.split("  ").next()?.rsplit_once(':'));
        places.any(|(file, line)| line.parse().is_ok_and(|line| selection.includes(file, line)))
    }
}

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    if path != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).and(Ok(bytes))
}

fn show(text: &str) -> Result<(), String> {
    // Rust's own handle takes a write to a closed output for a success.
    let output = std::io::stdout().as_fd().try_clone_to_owned().map(File::from);
    let written = output.and_then(|mut output| output.write_all(text.as_bytes()));
    written.map_err(|error| format!("cannot write the trace: {error}"))
}

/// The title in a line, if that is the heading of a trace and not of, say, machine code.
fn title_of_trace(line: &str) -> Option<&str> {
    let (title, stage) = line.strip_prefix(HEADING)?.rsplit_once(": ")?;
    (stage.starts_with("raw") || stage.starts_with("optimized")).then_some(title)
}

/// Reads one trace, or else the traces of a dump. A trace may have comments that look like headings.
fn parse(text: &str) -> Result<Vec<Trace<'_>>, ParseError> {
    let error = match moonwake_ir::parse(text) {
        Ok(graph) => return Ok(vec![Trace { title: None, graph, lines: text.lines().collect() }]),
        Err(error) => error,
    };
    let lines: Vec<&str> = text.trim_start_matches('\u{feff}').lines().collect();
    let (mut traces, mut lines_before) = (Vec::new(), 0);
    for section in lines.chunk_by(|_, next| !next.starts_with(HEADING)) {
        if let title @ Some(_) = title_of_trace(section[0]) {
            let graph = moonwake_ir::parse(&section.join("\n")).map_err(|mut error| {
                error.line += lines_before;
                error
            })?;
            traces.push(Trace { title, graph, lines: section.into() });
        }
        lines_before += section.len();
    }
    if traces.is_empty() { Err(error) } else { Ok(traces) }
}

fn size(graph: &Graph) -> usize {
    graph.blocks.iter().map(|block| block.ops.len()).sum()
}

type Failure = Box<dyn std::error::Error>;

/// The trace as it is given, and after each pass that changes it.
fn each_pass(raw: &Graph, passes: &Options) -> Result<String, Failure> {
    let mut previous = raw.to_string();
    let mut steps = format!("# as given: {} operations\n{previous}", size(raw));
    for (pass, so_far) in passes.steps() {
        let graph = moonwake_optimizer::optimize(raw, &so_far)?;
        let text = graph.to_string();
        steps += &match text == previous {
            true => format!("\n# after {pass}: no change\n"),
            false => format!("\n# after {pass}: {} operations\n{text}", size(&graph)),
        };
        previous = text;
    }
    Ok(steps)
}

/// What `--dump` asks for of the stages after the optimizer.
fn later_stages(
    graph: &Graph,
    title: Option<&str>,
    arguments: &Arguments,
) -> Result<String, Failure> {
    let (jit, mut text) = (&arguments.options.jit, String::new());
    let slots = if jit.passes.has(Pass::Slots) { Slots::Shared } else { Slots::Separate };
    let heading = |stage: &str| format!("{HEADING}{}: {stage}\n", title.unwrap_or("trace"));
    if jit.dumps.resume {
        text.extend(title.map(|_| heading("resume data")));
        text += &moonwake_resume::listing(graph, slots)?;
    }
    if jit.dumps.clif || jit.dumps.asm {
        let listing = moonwake_backend::listing(graph, slots, arguments.target)?;
        if jit.dumps.clif {
            text += &(heading("Cranelift IR") + &listing.clif);
        }
        if jit.dumps.asm {
            text += &(heading(&format!("machine code, {} bytes", listing.size)) + &listing.asm);
        }
    }
    Ok(text)
}

/// Writes the trace's dumps, and gives the text for the standard output.
fn optimize_trace(trace: &Trace, arguments: &Arguments) -> Result<String, Failure> {
    let passes = trace.passes(arguments);
    let graph = moonwake_optimizer::optimize(&trace.graph, &passes)?;
    _ = std::io::stderr().write_all(later_stages(&graph, trace.title, arguments)?.as_bytes());
    let text = match arguments.shows_each_pass {
        true => each_pass(&trace.graph, &passes)?,
        false if trace.title.is_some() => marked_text(&graph),
        false => graph.to_string(),
    };
    let Some(title) = trace.title else { return Ok(text) };
    Ok(format!("{HEADING}{title}: optimized, {}\n{text}\n", sizes(&trace.graph, &graph)))
}

pub fn optimize(path: &Path, arguments: &Arguments) -> Result<(), String> {
    let name = path.display();
    let bytes = read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    let text = String::from_utf8_lossy(&bytes);
    let mut traces = parse(&text).map_err(|error| format!("{name}:{error}"))?;
    traces.retain(|trace| arguments.options.jit.dump_at.as_ref().is_none_or(|at| trace.is_in(at)));
    check_selection(arguments);
    if traces.len() > 1 && (arguments.explains || arguments.report.is_some()) {
        let count = traces.len();
        return Err(format!("'--explain' and '--report' take one trace, and {name} has {count}"));
    }
    let explanation = Explanation::prepare(arguments)?;
    if let Some(trace) = traces.first().filter(|_| explanation.is_wanted()) {
        let profile = Profile::of_trace(trace.graph.clone(), trace.passes(arguments));
        let profile = profile.map_err(|error| format!("{name}: {error}"))?;
        explanation.write(&name.to_string(), &profile)?;
    }
    traces.iter().try_for_each(|trace| {
        let text = optimize_trace(trace, arguments).map_err(|error| match trace.title {
            Some(title) => format!("{name}: {title}: {error}"),
            None => format!("{name}: {error}"),
        })?;
        show(&text)
    })
}
