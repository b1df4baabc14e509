//! `--optimize`: the optimizer alone, on a trace in text.

use std::io::{Read, Write};
use std::path::Path;

use moonwake_ir::Graph;
use moonwake_optimizer::Pass;
use moonwake_report::Profile;
use moonwake_resume::{Slots, listing};

use crate::arguments::Arguments;
use crate::explanation::Explanation;

fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    if path != "-" {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes).and(Ok(bytes))
}

fn size(graph: &Graph) -> usize {
    graph.blocks.iter().map(|block| block.ops.len()).sum()
}

pub fn optimize(path: &Path, arguments: &Arguments) -> Result<(), String> {
    let (name, passes) = (path.display(), &arguments.options.jit.passes);
    let bytes = read(path).map_err(|error| format!("cannot read {name}: {error}"))?;
    let raw = moonwake_ir::parse(&String::from_utf8_lossy(&bytes));
    let raw = raw.map_err(|error| format!("{name}:{error}"))?;
    let explanation = Explanation::prepare(arguments)?;
    if explanation.is_wanted() {
        let profile = Profile::of_trace(raw.clone(), passes.clone());
        let profile = profile.map_err(|error| format!("{name}: {error}"))?;
        explanation.write(&name.to_string(), &profile)?;
    }
    let optimize = |passes: &_| {
        moonwake_optimizer::optimize(&raw, passes).map_err(|error| format!("{name}: {error}"))
    };
    let show = |text: &str| {
        let written = std::io::stdout().write_all(text.as_bytes());
        written.map_err(|error| format!("cannot write the trace: {error}"))
    };
    if !arguments.shows_each_pass {
        let graph = optimize(passes)?;
        if arguments.options.jit.dumps.resume {
            let slots = if passes.has(Pass::Slots) { Slots::Shared } else { Slots::Separate };
            let listing = listing(&graph, slots).map_err(|error| format!("{name}: {error}"))?;
            _ = std::io::stderr().write_all(listing.as_bytes());
        }
        return show(&graph.to_string());
    }
    let mut previous = raw.to_string();
    show(&format!("# as given: {} operations\n{previous}", size(&raw)))?;
    for (pass, so_far) in passes.steps() {
        let graph = optimize(&so_far)?;
        let text = graph.to_string();
        if text == previous {
            show(&format!("\n# after {pass}: no change\n"))?;
        } else {
            show(&format!("\n# after {pass}: {} operations\n{text}", size(&graph)))?;
        }
        previous = text;
    }
    Ok(())
}
