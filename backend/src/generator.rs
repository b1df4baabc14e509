//! Drives Cranelift: builds one function at a time, and turns it into bytes.
//!
//! Invariant: the bytes need no relocation, so they run wherever they are put.

use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Signature;
use cranelift_codegen::isa::{CallConv, OwnedTargetIsa};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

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
        Ok(Generator {
            isa: target.isa()?,
            context: cranelift_codegen::Context::new(),
            builder_context: FunctionBuilderContext::new(),
        })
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

    /// Its machine code from the quick generator, if that can make it.
    pub fn generate_quickly(&self) -> Option<Vec<u8>> {
        crate::quick::generate(&self.context.func)
    }

    /// Compiles the function that has been built. Gives its machine code, and if `lists` that as text.
    pub fn generate(&mut self, lists: bool) -> Result<(&[u8], Option<String>), Error> {
        self.context.set_disasm(lists);
        let compiled = self.context.compile(&*self.isa, &mut ControlPlane::default());
        let compiled = compiled.map_err(|error| Error::Codegen(format!("{:?}", error.inner)))?;
        match compiled.buffer.relocs() {
            [] => Ok((compiled.code_buffer(), compiled.vcode.clone())),
            _ => Err(Error::Codegen("the processor lacks an instruction".into())),
        }
    }
}
