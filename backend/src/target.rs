//! The processors that code is generated for, and Cranelift's settings for each.
//!
//! Invariant: the code for a named target does not depend on the host.

use std::str::FromStr;

use cranelift_codegen::isa::{self, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};
use target_lexicon::{
    Aarch64Architecture, Architecture, BinaryFormat, Environment, OperatingSystem, Triple, Vendor,
};

use crate::Error;

/// A processor to list code for: the one that this runs on, or one parsed from its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Target(Option<Architecture>);

impl FromStr for Target {
    type Err = Error;

    /// Takes `x86_64` or `aarch64`.
    fn from_str(name: &str) -> Result<Target, Error> {
        match name.parse() {
            Ok(
                known
                @ (Architecture::X86_64 | Architecture::Aarch64(Aarch64Architecture::Aarch64)),
            ) => Ok(Target(Some(known))),
            _ => Err(Error::UnknownTarget(name.into())),
        }
    }
}

fn unsupported(cause: impl ToString) -> Error {
    Error::UnsupportedHost(cause.to_string())
}

impl Target {
    /// The processor that this runs on, with all its extensions.
    pub const HOST: Target = Target(None);

    pub(crate) fn isa(self) -> Result<OwnedTargetIsa, Error> {
        self.isa_that(cfg!(debug_assertions))
    }

    /// The same, with or without Cranelift's checks of its input.
    pub(crate) fn isa_that(self, verifies: bool) -> Result<OwnedTargetIsa, Error> {
        let mut flags = settings::builder();
        let checks = if verifies { "true" } else { "false" };
        // The optimizer has done all folding and hoisting, and Cranelift's would only cost time.
        for (name, value) in [
            ("opt_level", "none"),
            ("enable_verifier", checks),
            ("unwind_info", "false"),
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
        ] {
            flags.set(name, value).map_err(unsupported)?;
        }
        let builder = self.0.map_or_else(host, linux_on)?;
        builder.finish(settings::Flags::new(flags)).map_err(unsupported)
    }
}

fn host() -> Result<isa::Builder, Error> {
    if !cfg!(all(unix, target_pointer_width = "64")) {
        return Err(unsupported("it is not a 64-bit Unix"));
    }
    cranelift_native::builder().map_err(unsupported)
}

fn linux_on(architecture: Architecture) -> Result<isa::Builder, Error> {
    let triple = Triple {
        architecture,
        vendor: Vendor::Unknown,
        operating_system: OperatingSystem::Linux,
        environment: Environment::Gnu,
        binary_format: BinaryFormat::Elf,
    };
    let mut builder = isa::lookup(triple).map_err(unsupported)?;
    if architecture == Architecture::X86_64 {
        // What the hosts of today have. The first of the family cannot even round a float.
        for extensions in ["x86-64-v3", "has_avx"] {
            builder.enable(extensions).map_err(unsupported)?;
        }
    }
    Ok(builder)
}
