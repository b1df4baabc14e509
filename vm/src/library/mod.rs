//! The standard library.
//!
//! Each part lists its natives, and may bring Lua code for whatever has to call back. That code
//! consists of definitions of global functions, and is compiled when it is first needed. Its globals
//! are private, so programs cannot change them: every native is there under its own name with `_`
//! for `.`, and a native's body is the function of that name after `body_`.

mod arguments;
mod base;
mod buffer;
mod collector;
mod control;
mod coroutine;
mod debug;
mod dump;
mod hints;
mod host;
mod io;
mod iterate;
mod load;
mod math;
mod os;
mod package;
mod sandbox;
mod stackless;
mod string;
mod table;
mod utf8;

pub use self::string::{Search, plain_pieces};
pub use coroutine::WRAPPED;
pub use hints::{MOST_GREENS, cache_key, cache_signature};
pub use io::{CStream, Stream, share_with_c};
pub use iterate::{IPAIRS_STEP, NEXT};
pub use load::Loaded;

use std::sync::OnceLock;

use moonwake_heap::{Frame, Gc, Naming, Native, Role, Table, Value};
use moonwake_syntax::Function;

use crate::error::{Result, compose};
use crate::exec::assign_role;
use crate::native::{Defined, NativeDef};
use crate::vm::Vm;

/// A part of the library.
struct Part {
    /// The table that it fills, which is also what `require` finds: `_G`, or a global's name.
    module: &'static str,
    /// Each goes into the module under the last word of its name, unless it is a helper or its
    /// name does not start with the module's.
    natives: &'static [&'static NativeDef],
    code: &'static str,
    /// Runs last, with the module.
    finish: fn(&mut Vm, Gc<Table>) -> Result<()>,
}

const PARTS: &[Part] = &[
    control::PART,
    host::PART,
    base::PART,
    iterate::PART,
    load::PART,
    collector::PART,
    package::PART,
    coroutine::PART,
    table::PART,
    io::PART,
    os::PART,
    string::PART,
    math::PART,
    utf8::PART,
    debug::PART,
    hints::PART,
];

/// The first parts, whose code the VM itself or the other parts' code calls by name.
const ESSENTIAL_PARTS: usize = 2;

pub fn install(vm: &mut Vm) -> Result<()> {
    let loaded = vm.heap.new_table();
    vm.registry.set_field(&mut vm.heap, "_LOADED", loaded)?;
    vm.registry.set_int(&mut vm.heap, 1, vm.main_thread.into())?;
    vm.registry.set_int(&mut vm.heap, 2, vm.globals.into())?;
    loaded.make_own(&mut vm.heap);
    loaded.set_field(&mut vm.heap, "_G", vm.globals)?;
    for (index, part) in PARTS.iter().enumerate() {
        let module = vm.field(loaded, part.module).as_table();
        let module = module.unwrap_or_else(|| vm.heap.new_table());
        module.make_own(&mut vm.heap);
        loaded.set_field(&mut vm.heap, part.module, module)?;
        vm.globals.set_field(&mut vm.heap, part.module, module)?;
        part.natives.iter().try_for_each(|def| define(vm, part, module, def))?;
        if index < ESSENTIAL_PARTS {
            compile_part(vm, index)?;
        }
        (part.finish)(vm, module)?;
    }
    if vm.library.is_sandboxed {
        sandbox::confine(vm, loaded)?;
    }
    Ok(())
}

fn private_name(def: &NativeDef) -> String {
    def.name.replace('.', "_")
}

fn define(vm: &mut Vm, part: &Part, module: Gc<Table>, def: &'static NativeDef) -> Result<()> {
    let native = vm.new_native(def, &[]);
    vm.private.set_field(&mut vm.heap, &private_name(def), native)?;
    let (prefix, name) = def.name.rsplit_once('.').unwrap_or(("_G", def.name));
    if prefix == part.module && !def.is_helper {
        module.set_field(&mut vm.heap, name, native)?;
    }
    Ok(())
}

/// Each part's code, once any VM of the process has needed it.
static BYTECODE: [OnceLock<Function>; PARTS.len()] = [const { OnceLock::new() }; PARTS.len()];

/// Defines the functions of a part's code, without running any Lua.
#[cold]
fn compile_part(vm: &mut Vm, index: usize) -> Result<()> {
    let part = &PARTS[index];
    let compile = || moonwake_syntax::compile(part.code.as_bytes()).expect("the library compiles");
    define_routines(vm, BYTECODE[index].get_or_init(compile).clone())?;
    part.natives.iter().for_each(|def| attach_body(vm, def));
    vm.library.compiled_parts |= 1 << index;
    Ok(())
}

/// Adds the global functions that a chunk defines to the library's private globals.
pub fn define_routines(vm: &mut Vm, function: Function) -> Result<()> {
    let chunk = vm.heap.new_library_chunk();
    let main = vm.instantiate(function, chunk, vm.private.into())?;
    let (names, functions) = (&main.proto.constants, &main.proto.children);
    assert_eq!(names.len(), functions.len(), "the library only defines global functions");
    for (name, &proto) in names.iter().filter_map(|name| name.as_str()).zip(functions) {
        let closure = vm.heap.new_closure(proto, |_, _| main.cell(0));
        vm.private.set_short(&mut vm.heap, name, closure.into(), Naming::Literal)?;
    }
    Ok(())
}

fn attach_body(vm: &mut Vm, def: &NativeDef) {
    let Some(body) = def.body else { return };
    let name = private_name(def);
    let native = private(vm, &name).as_native().expect("`define` put it there");
    let closure = private(vm, &format!("body_{name}")).as_closure();
    let closure = closure.unwrap_or_else(|| panic!("{} lacks its body", def.name));
    native.body.set(Some(closure));
    assign_role(
        &closure.proto,
        Role {
            stands_for: Some(native).filter(|_| !def.is_helper),
            catch: body.catch,
            frame_flags: if body.may_yield { 0 } else { Frame::NO_YIELD },
            nests: true,
        },
    );
    vm.heap.barrier(native);
}

/// Compiles the part that has the body of `native`.
pub fn compile_body(vm: &mut Vm, native: Gc<Native>) -> Result<()> {
    let has_it = |part: &Part| part.natives.iter().any(|def| def.name == native.def().name);
    compile_part(vm, PARTS.iter().position(has_it).expect("it is of the library"))
}

/// Gives every native its body, which the recorder expects to find in place.
#[inline]
pub fn compile_all(vm: &mut Vm) -> Result<()> {
    while vm.library.compiled_parts.trailing_ones() < PARTS.len() as u32 {
        compile_part(vm, vm.library.compiled_parts.trailing_ones() as usize)?;
    }
    Ok(())
}

fn warn(vm: &Vm, message: &[u8]) {
    if vm.library.shows_warnings {
        Stream::errors().show(&compose(&[b"Lua warning: ", message, b"\n"]));
    }
}

/// A function or table that the library's Lua code defined.
fn private(vm: &mut Vm, name: &str) -> Value {
    vm.field(vm.private, name)
}

/// A new table of the part's natives whose names start with `prefix` and a dot.
fn table_of(vm: &mut Vm, part: &Part, prefix: &str) -> Result<Gc<Table>> {
    let table = vm.heap.new_table();
    table.make_own(&mut vm.heap);
    for def in part.natives {
        if let Some(name) = def.name.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')) {
            let native = private(vm, &private_name(def));
            table.set_field(&mut vm.heap, name, native)?;
        }
    }
    Ok(table)
}
