//! The standard library.
//!
//! Each part lists its natives, and may bring Lua code for whatever has to call back. That code
//! runs with private globals, which programs cannot change: every native is there under its own
//! name with `_` for `.`, and `body[name]` is where the code puts a native's body.

mod arguments;
mod base;
mod buffer;
mod collector;
mod control;
mod coroutine;
mod debug;
mod dump;
mod host;
mod io;
mod iterate;
mod load;
mod math;
mod os;
mod package;
mod string;
mod table;
mod utf8;

pub use io::{Stream, flush_all};
pub use iterate::{IPAIRS_STEP, NEXT};

use crate::heap::{Gc, Marker};
use crate::native::NativeDef;
use crate::object::{Builtin, Chunk, Frame, Native, Table};
use crate::value::Value;
use crate::vm::Vm;

/// What the library keeps outside the heap.
#[derive(Default)]
pub struct LibraryState {
    /// `LUA_PATH` and its kin have no effect.
    pub ignores_environment: bool,
    pub shows_warnings: bool,
    roots: Roots,
    spare: buffer::Buffer,
    patterns: string::PatternCache,
    random: math::Random,
    collector: collector::Settings,
}

/// The values that natives need too often to look them up by name.
#[derive(Default)]
struct Roots {
    next: Value,
    ipairs_step: Value,
    n: Value,
    integer: Value,
    float: Value,
    file_metatable: Value,
    default_files: [Value; 2],
}

impl LibraryState {
    pub fn warn(&mut self, message: &[u8]) {
        if self.shows_warnings {
            Stream::errors().show(&[b"Lua warning: ", message, b"\n"].concat());
        }
    }

    pub fn trace(&self, marker: &mut Marker) {
        let Roots { next, ipairs_step, n, integer, float, file_metatable, default_files } =
            self.roots;
        marker.values([next, ipairs_step, n, integer, float, file_metatable].into_iter());
        marker.values(default_files.into_iter());
    }
}

/// A part of the library.
struct Part {
    /// The table that it fills, which is also what `require` finds: `_G`, or a global's name.
    module: &'static str,
    /// Each goes into the module under the last word of its name, unless it is a helper or its
    /// name does not start with the module's.
    natives: &'static [&'static NativeDef],
    code: &'static str,
    /// Runs last, with the module.
    finish: fn(&mut Vm, Gc<Table>),
}

const PARTS: &[Part] = &[
    base::PART,
    control::PART,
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
    host::PART,
];

pub fn install(vm: &mut Vm) {
    let (loaded, bodies) = (vm.heap.new_table(), vm.heap.new_table());
    vm.registry.set_field(&mut vm.heap, "_LOADED", loaded);
    vm.private.set_field(&mut vm.heap, "body", bodies);
    vm.registry.set_int(&mut vm.heap, 1, vm.main_thread.into());
    vm.registry.set_int(&mut vm.heap, 2, vm.globals.into());
    bodies.make_own(&mut vm.heap);
    loaded.make_own(&mut vm.heap);
    loaded.set_field(&mut vm.heap, "_G", vm.globals);
    let mut natives = Vec::new();
    let mut modules = Vec::new();
    for part in PARTS {
        let module = vm.field(loaded, part.module).as_table();
        let module = module.unwrap_or_else(|| vm.heap.new_table());
        module.make_own(&mut vm.heap);
        loaded.set_field(&mut vm.heap, part.module, module);
        vm.globals.set_field(&mut vm.heap, part.module, module);
        natives.extend(part.natives.iter().map(|def| define(vm, part, module, def)));
        modules.push(module);
    }
    // Nothing has asked for a collection yet, so the natives and modules stay valid.
    vm.heap.pace.stopped = true;
    let source = PARTS.iter().flat_map(|part| ["do ", part.code, "\nend "]).collect::<String>();
    let (name, source) = ((*b"=[C]").into(), source.into_bytes().into());
    let chunk = Chunk { name, source, is_stripped: false, is_library: true };
    let code = vm.compile(chunk, vm.private.into()).unwrap_or_else(|message| {
        panic!("the library does not compile: {}", String::from_utf8_lossy(&message))
    });
    vm.call_from_host(&[code.into()]).expect("the library only defines functions");
    natives.into_iter().for_each(|native| attach_body(vm, bodies, native));
    PARTS.iter().zip(modules).for_each(|(part, module)| (part.finish)(vm, module));
    vm.heap.pace.stopped = false;
}

fn define(vm: &mut Vm, part: &Part, module: Gc<Table>, def: &'static NativeDef) -> Gc<Native> {
    let native = vm.heap.new_native(def, &[]);
    vm.private.set_field(&mut vm.heap, &def.name.replace('.', "_"), native);
    let (prefix, name) = def.name.rsplit_once('.').unwrap_or(("_G", def.name));
    if prefix == part.module && !def.is_helper {
        module.set_field(&mut vm.heap, name, native);
    }
    native
}

fn attach_body(vm: &mut Vm, bodies: Gc<Table>, native: Gc<Native>) {
    let Some(body) = native.def.body else { return };
    let closure = vm.field(bodies, native.def.name).as_closure();
    let closure = closure.unwrap_or_else(|| panic!("{} lacks its body", native.def.name));
    native.body.set(Some(closure));
    closure.proto.make_builtin(Builtin {
        stands_for: Some(native).filter(|native| !native.def.is_helper),
        catch: body.catch,
        frame_flags: if body.may_yield { 0 } else { Frame::NO_YIELD },
        nests: true,
    });
}

/// A function or table that the library's Lua code defined.
fn private(vm: &mut Vm, name: &str) -> Value {
    vm.field(vm.private, name)
}

/// A new table of the part's natives whose names start with `prefix` and a dot.
fn table_of(vm: &mut Vm, part: &Part, prefix: &str) -> Gc<Table> {
    let table = vm.heap.new_table();
    table.make_own(&mut vm.heap);
    for def in part.natives {
        if let Some(name) = def.name.strip_prefix(prefix).and_then(|rest| rest.strip_prefix('.')) {
            let native = private(vm, &def.name.replace('.', "_"));
            table.set_field(&mut vm.heap, name, native);
        }
    }
    table
}
