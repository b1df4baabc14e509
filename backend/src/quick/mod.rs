//! Turns Cranelift's IR into x86-64 code in linear time.
//!
//! Cranelift's register allocator takes most of the time of a compilation, and a large program has
//! more warm code than it can get through. This generator reads the same function, so there is one
//! lowering. It gives each value one place for all its life, and each instruction a fixed sequence.
//!
//! Invariant: it gives code that does what Cranelift's would, or none. It knows only the
//! instructions that scalar traces are lowered to.

mod allocate;
mod assembler;
mod emit;
mod moves;
mod survey;

use cranelift_codegen::ir::Function;

/// The machine code of `function`, which has the C convention, if this host and its instructions
/// allow.
pub(crate) fn generate(function: &Function) -> Option<Vec<u8>> {
    #[cfg(target_arch = "x86_64")]
    let is_supported = std::arch::is_x86_feature_detected!("sse4.1");
    #[cfg(not(target_arch = "x86_64"))]
    let is_supported = false;
    let survey = is_supported.then(|| survey::Survey::new(function))??;
    let allocation = allocate::allocate(function, &survey);
    emit::emit(function, &survey, &allocation)
}
