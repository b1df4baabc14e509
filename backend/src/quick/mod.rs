//! Turns Cranelift's IR into x86-64 code in about linear time.
//!
//! Cranelift's register allocator takes most of the time of a compilation, and a large program has
//! more warm code than it can get through. It also knows no frequencies, so an exit or a rare call
//! makes it spill in a hot loop. This generator reads the same function, so there is one lowering. It
//! gives each value one place for all its life, and each instruction a fixed sequence. Warm code gets
//! those places from a linear scan, and hot code by priority.
//!
//! Invariant: it gives code that does what Cranelift's would, or none. It knows only the
//! instructions that scalar traces are lowered to.

mod allocate;
mod assembler;
mod convention;
mod emit;
mod frequencies;
mod lives;
mod moves;
mod prioritize;
mod survey;

use cranelift_codegen::ir::Function;
use cranelift_codegen::isa::CallConv;

use crate::blocks::Odds;

/// The machine code of `function`, if this host and its instructions allow. With `odds` it takes
/// longer, and gives better code.
pub(crate) fn generate(function: &Function, odds: Option<&Odds>) -> Option<Vec<u8>> {
    #[cfg(target_arch = "x86_64")]
    let [is_supported, has_avx, has_bmi2] = {
        use std::arch::is_x86_feature_detected as has;
        [has!("sse4.1"), has!("avx"), has!("bmi2")]
    };
    #[cfg(not(target_arch = "x86_64"))]
    let [is_supported, has_avx, has_bmi2] = [false; 3];
    let survey = is_supported.then(|| survey::Survey::new(function, odds.is_some()))??;
    let frequencies = odds.map(|odds| frequencies::estimate(function, &survey.order, odds));
    let allocation = match &frequencies {
        Some(frequencies) => prioritize::allocate(function, &survey, frequencies)?,
        None => {
            let conventions = survey.calls.iter().map(|call| call.convention);
            let mut conventions = conventions.chain([function.signature.call_conv]);
            conventions
                .all(|it| it == CallConv::SystemV)
                .then(|| allocate::allocate(function, &survey))?
        }
    };
    let extensions = emit::Extensions { has_avx, has_bmi2 };
    emit::emit(function, &survey, &allocation, frequencies.as_deref(), extensions)
}
