//! Wrappers through which compiled code calls the guest's [`Runtime`].
//!
//! Invariant: a trampoline takes the context and one argument, and preserves every register. So a
//! slow path that is never taken costs the hot path no spill.

use std::mem::offset_of;

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData};
use cranelift_codegen::isa::CallConv;

use crate::generator::Generator;
use crate::lower::signature;
use crate::memory::CodeMemory;
use crate::{Context, Error, Runtime};

#[derive(Debug)]
pub(crate) struct Trampolines {
    memory: CodeMemory,
    remember_offset: usize,
}

impl Trampolines {
    pub fn new(generator: &mut Generator, runtime: Runtime) -> Result<Self, Error> {
        let mut code = wrap(generator, runtime.allocate as usize, true)?;
        let remember_offset = code.len().next_multiple_of(64);
        code.resize(remember_offset, 0);
        code.extend(wrap(generator, runtime.remember as usize, false)?);
        Ok(Trampolines { memory: CodeMemory::new(&code).map_err(Error::Memory)?, remember_offset })
    }

    /// It leaves the new object's address in the context.
    pub fn allocate(&self) -> usize {
        self.memory.entry()
    }

    pub fn remember(&self) -> usize {
        self.memory.entry() + self.remember_offset
    }
}

fn wrap(generator: &mut Generator, function: usize, allocates: bool) -> Result<Vec<u8>, Error> {
    let results = if allocates { &[I64][..] } else { &[] };
    let wrapped = signature(generator.convention(), 2, results);
    generator.build(signature(CallConv::PreserveAll, 2, &[]), |mut builder| {
        let (wrapped, block) = (builder.import_signature(wrapped), builder.create_block());
        let args = [(); 2].map(|()| builder.append_block_param(block, I64));
        builder.switch_to_block(block);
        let callee = builder.ins().iconst(I64, function as i64);
        let call = builder.ins().call_indirect(wrapped, callee, &args);
        if let Some(&object) = builder.inst_results(call).first() {
            let place = offset_of!(Context, allocated) as i32;
            builder.ins().store(MemFlagsData::trusted(), object, args[0], place);
        }
        builder.ins().return_(&[]);
        (builder, ())
    });
    Ok(generator.generate(false)?.0)
}
