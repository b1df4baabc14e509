//! A graph's code as text, for any target. It is never run, so it takes no executable memory.
//!
//! Invariant: a listing is the same in every run, since the addresses in it are stand-ins.

use moonwake_ir::Graph;
use moonwake_resume::{ResumeData, Slots};

use crate::generator::Generator;
use crate::lower::{Linkage, Role, lower};
use crate::{Error, Target};

/// What a graph compiles to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Listing {
    /// Cranelift's input.
    pub clif: String,
    /// The machine instructions.
    pub asm: String,
    /// Their length in bytes.
    pub size: usize,
}

/// Has `generator` build a graph's function. Its source locations are the operations' numbers.
fn build(graph: &Graph, slots: Slots, generator: &mut Generator) -> Result<(), Error> {
    moonwake_ir::verify(graph).map_err(Error::Malformed)?;
    let (_, plan) = ResumeData::new(graph, slots).map_err(Error::Resume)?;
    let linkage =
        Linkage { unit: 1, allocate: 2, remember: 3, is_listing: true, role: Role::default() };
    lower(graph, &plan, linkage, generator);
    Ok(())
}

/// Verifies a graph, and lists the code that a [`Compiler`](crate::Compiler) on `target` makes of it.
pub fn listing(graph: &Graph, slots: Slots, target: Target) -> Result<Listing, Error> {
    let mut generator = Generator::new(target)?;
    build(graph, slots, &mut generator)?;
    generator.forget_locations();
    let clif = generator.clif();
    let (bytes, asm) = generator.generate(true)?;
    Ok(Listing { clif, asm: asm.unwrap_or_default(), size: bytes.len() })
}

/// The lines of such a listing. An instruction that is there for one operation has the number of
/// that among [`Graph::ops`].
pub fn instructions(
    graph: &Graph,
    slots: Slots,
    target: Target,
) -> Result<Vec<(String, Option<usize>)>, Error> {
    let mut generator = Generator::with(target.isa_that(false)?);
    build(graph, slots, &mut generator)?;
    generator.tag_locations();
    let text = generator.generate(true)?.1.unwrap_or_default();
    let (mut lines, mut rest) = (Vec::new(), text.lines().peekable());
    // The operation that ends the block, and the first line that may still belong to a later one.
    let (mut of_branch, mut open) = (None, 0);
    while let Some(line) = rest.next() {
        let tag = rest.next_if(|next| next.starts_with("  ; ^--"));
        let number = tag.and_then(|tag| tag.split_once("User(")?.1.split_once(')')?.0.parse().ok());
        if line.trim() == "sequence_point" {
            of_branch = number;
        } else if !line.starts_with(' ') {
            lines.push((line.to_string(), None));
            (of_branch, open) = (None, lines.len());
        } else {
            lines.push((line.to_string(), of_branch));
        }
        // The moves of the register allocator have no tag, and serve the instruction after them.
        if number.is_some() && line.trim() != "sequence_point" {
            lines[open..].iter_mut().for_each(|(_, operation)| *operation = number);
            open = lines.len();
        }
    }
    Ok(lines)
}
