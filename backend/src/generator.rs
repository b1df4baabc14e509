//! Drives Cranelift: builds one function at a time, and turns it into bytes.
//!
//! Invariant: the bytes need no relocation, so they run wherever they are put.

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::{DebugTag, ExternalName, InstBuilder, Signature};
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_codegen::{FinalizedMachReloc, FinalizedRelocTarget};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use crate::blocks::Odds;
use crate::{Error, Target};

/// Nobody counts the working memory, so only that of a quick function of this size is kept.
const LARGEST_KEPT: usize = 400;

/// Cranelift, set up for one processor. It reuses its working memory.
pub(crate) struct Generator {
    isa: OwnedTargetIsa,
    context: cranelift_codegen::Context,
    builder_context: FunctionBuilderContext,
}

impl Generator {
    pub fn new(target: Target) -> Result<Generator, Error> {
        target.isa().map(Generator::with)
    }

    pub fn with(isa: OwnedTargetIsa) -> Generator {
        let context = cranelift_codegen::Context::new();
        Generator { isa, context, builder_context: FunctionBuilderContext::new() }
    }

    /// Takes the source locations out of the function that has been built.
    pub fn forget_locations(&mut self) {
        self.context.func.srclocs.clear();
    }

    /// Turns them into debug tags, which are all that Cranelift's listing shows of where an
    /// instruction comes from. Its verifier allows those only on calls and sequence points.
    ///
    /// A branch loses its tag, so each block starts with a sequence point that has the same.
    pub fn tag_locations(&mut self) {
        let function = &mut self.context.func;
        for block in function.layout.blocks().collect::<Vec<_>>() {
            let mut pairs: Vec<_> = function.layout.block_insts(block).map(|it| (it, it)).collect();
            let point = FuncCursor::new(function).at_first_inst(block).ins().sequence_point();
            pairs.extend(function.layout.last_inst(block).map(|branch| (point, branch)));
            for (tagged, located) in pairs {
                let location = Some(function.srcloc(located)).filter(|it| !it.is_default());
                function.debug_tags.set(tagged, location.map(|it| DebugTag::User(it.bits())));
            }
        }
    }

    pub fn is_x86(&self) -> bool {
        self.isa.name() == "x64"
    }

    /// The convention of `extern "C"`.
    pub fn convention(&self) -> CallConv {
        self.isa.default_call_conv()
    }

    /// Starts a new function, which `fill` gives its blocks.
    pub fn build<T>(
        &mut self,
        signature: Signature,
        fill: impl FnOnce(FunctionBuilder) -> (FunctionBuilder, T),
    ) -> T {
        self.context.clear();
        self.context.func.signature = signature;
        let builder = FunctionBuilder::new(&mut self.context.func, &mut self.builder_context);
        let (mut builder, result) = fill(builder);
        builder.seal_all_blocks();
        builder.finalize(self.isa.frontend_config());
        result
    }

    /// Frees the working memory that the latest function needed, unless that was small.
    pub fn trim(&mut self) {
        let context = &self.context;
        if context.compiled_code().is_some() || context.func.dfg.num_insts() > LARGEST_KEPT {
            self.context = cranelift_codegen::Context::new();
            self.builder_context = FunctionBuilderContext::new();
        }
    }

    /// The function that has been built, as text.
    pub fn clif(&self) -> String {
        self.context.func.display().to_string()
    }

    /// Its machine code from the quick generator, if that can make it. With `odds`, it takes care
    /// over registers.
    pub fn generate_quickly(&self, odds: Option<&Odds>) -> Option<Vec<u8>> {
        crate::quick::generate(&self.context.func, odds)
    }

    /// Compiles the function that has been built. Gives its machine code, and if `lists` that as text.
    pub fn generate(&mut self, lists: bool) -> Result<(Vec<u8>, Option<String>), Error> {
        self.context.set_disasm(lists);
        let compiled = self.context.compile(&*self.isa, &mut ControlPlane::default());
        let compiled = compiled.map_err(|error| Error::Codegen(format!("{:?}", error.inner)))?;
        let mut bytes = compiled.code_buffer().to_vec();
        let linked =
            compiled.buffer.relocs().iter().try_for_each(|at| link_to_start(&mut bytes, at));
        linked.ok_or_else(|| Error::Codegen("the processor lacks an instruction".into()))?;
        Ok((bytes, compiled.vcode.clone()))
    }
}

/// Completes a function's call of itself. Any other relocation is for a library call.
fn link_to_start(code: &mut [u8], call: &FinalizedMachReloc) -> Option<()> {
    let FinalizedRelocTarget::ExternalName(ExternalName::User(_)) = call.target else {
        return None;
    };
    let distance = i32::try_from(call.addend - i64::from(call.offset)).ok()?;
    let word = code.get_mut(call.offset as usize..)?.first_chunk_mut()?;
    let bits = match call.kind {
        Reloc::X86CallPCRel4 => distance as u32,
        // The low 26 bits count instructions.
        Reloc::Arm64Call if distance > -(1 << 27) => {
            u32::from_le_bytes(*word) | (distance >> 2) as u32 & ((1 << 26) - 1)
        }
        _ => return None,
    };
    *word = bits.to_le_bytes();
    Some(())
}
