//! Wrappers through which compiled code calls the guest's [`Runtime`].
//!
//! Invariant: a trampoline takes the context and one argument, and preserves every register. So a
//! slow path that is never taken costs the hot path no spill.

use std::mem::offset_of;

use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData};
use cranelift_codegen::isa::CallConv;

use crate::compiler::Generator;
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
        let mut code = wrap(generator, runtime.allocate as usize, true)?.to_vec();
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

fn wrap(generator: &mut Generator, function: usize, allocates: bool) -> Result<&[u8], Error> {
    generator.context.clear();
    let func = &mut generator.context.func;
    func.signature = signature(CallConv::PreserveAll, 2, &[]);
    let results = if allocates { &[I64][..] } else { &[] };
    let wrapped = func.import_signature(signature(generator.isa.default_call_conv(), 2, results));
    let block = func.dfg.make_block();
    let args = [(); 2].map(|()| func.dfg.append_block_param(block, I64));

    let mut cursor = FuncCursor::new(func);
    cursor.insert_block(block);
    let callee = cursor.ins().iconst(I64, function as i64);
    let call = cursor.ins().call_indirect(wrapped, callee, &args);
    if let Some(&object) = cursor.func.dfg.inst_results(call).first() {
        let place = offset_of!(Context, allocated) as i32;
        cursor.ins().store(MemFlagsData::trusted(), object, args[0], place);
    }
    cursor.ins().return_(&[]);
    generator.generate()
}
