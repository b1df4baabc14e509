//! Reduces the library to what cannot reach outside the VM, bar printing and the clock.
//!
//! Invariant: modules keep only the names listed here, so a new function is absent until it is listed.

use moonwake_heap::{Gc, Naming, Str, Table, Value};

use super::private;
use crate::error::Result;
use crate::vm::Vm;

const MODULES: &str = "_G coroutine math os package string table utf8";
const GLOBALS: &str = "_VERSION assert collectgarbage error getmetatable ipairs load next pairs \
    pcall print rawequal rawget rawlen rawset require select setmetatable tonumber tostring type \
    warn xpcall";
const STRING: &str = "byte char find format gmatch gsub len lower match pack packsize rep reverse \
    sub unpack upper";

fn keep_only(vm: &mut Vm, table: Gc<Table>, names: &[&str]) -> Result<()> {
    let is_kept = |key: Gc<Str>| {
        names.iter().flat_map(|list| list.split(' ')).any(|name| key.holds(name.as_bytes()))
    };
    let keys: Vec<_> = table.pairs().filter_map(|(key, _)| key.as_str()).collect();
    for key in keys.into_iter().filter(|&key| !is_kept(key)) {
        table.set_short(&mut vm.heap, key, Value::NIL, Naming::Literal)?;
    }
    Ok(())
}

pub(super) fn confine(vm: &mut Vm, loaded: Gc<Table>) -> Result<()> {
    let mut module = |name| vm.field(loaded, name).as_table().expect("it has been installed");
    let (os, package, string) = (module("os"), module("package"), module("string"));
    keep_only(vm, loaded, &[MODULES])?;
    keep_only(vm, vm.globals, &[MODULES, GLOBALS])?;
    keep_only(vm, os, &["clock date difftime time"])?;
    keep_only(vm, package, &["config loaded preload"])?;
    keep_only(vm, string, &[STRING])?;
    let preload = vm.field(package, "preload").as_table().expect("it has been installed");
    keep_only(vm, preload, &["moonwake.hints"])?;
    let searchers = [private(vm, "search_preload")];
    let searchers = vm.heap.new_list(&searchers)?;
    package.set_field(&mut vm.heap, "searchers", searchers)?;
    Ok(())
}
