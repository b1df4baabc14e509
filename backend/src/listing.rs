//! A graph's code as text, for any target. It is never run, so it takes no executable memory.
//!
//! Invariant: a listing is the same in every run, since the addresses in it are stand-ins.

use moonwake_ir::Graph;
use moonwake_resume::{ResumeData, Slots};

use crate::generator::Generator;
use crate::lower::{Linkage, lower};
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

/// Verifies a graph, and lists the code that a [`Compiler`](crate::Compiler) on `target` makes of it.
pub fn listing(graph: &Graph, slots: Slots, target: Target) -> Result<Listing, Error> {
    moonwake_ir::verify(graph).map_err(Error::Malformed)?;
    let (_, plan) = ResumeData::new(graph, slots).map_err(Error::Resume)?;
    let mut generator = Generator::new(target)?;
    let linkage = Linkage { unit: 1, allocate: 2, remember: 3, is_listing: true };
    lower(graph, &plan, linkage, &mut generator);
    let clif = generator.clif();
    let (bytes, asm) = generator.generate(true)?;
    Ok(Listing { clif, asm: asm.unwrap_or_default(), size: bytes.len() })
}
