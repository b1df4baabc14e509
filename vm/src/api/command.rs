//! What only the `moonwake` command needs. The `moonwake` crate does not pass it on.

use moonwake_heap::interrupt;
use moonwake_report::Profile;
pub use moonwake_tracer::{Watch, background};

use super::state::Reach;
use super::{Error, Function, Lua, Result};
use crate::jit::Engine;
use crate::library::Stream;
pub use crate::spare_stack::on_spare_stack;

/// Compiles the rest of the standard input, like a file.
pub fn load_input(lua: &Lua) -> Result<Function> {
    lua.compile(|vm| vm.load_file(None, b"bt", vm.globals.into()))
}

/// Reads a line, without its newline, through the buffer that `io.read` uses.
pub fn read_input_line() -> Option<Vec<u8>> {
    Stream::input().next_line()
}

/// Writes to the standard output at once, after whatever `io.write` has left in its buffer.
pub fn write_output(bytes: &[u8]) {
    Stream::output().show(bytes);
}

/// Withdraws an [`Interrupter::interrupt`](super::Interrupter::interrupt) that no code has raised,
/// and tells whether there was one.
pub fn take_interrupt(lua: &Lua) -> bool {
    lua.with_all(|vm| vm.heap.take_request(interrupt::STOP)) == Ok(true)
}

/// Starts gathering a profile, which slows compiled code a little.
/// Code that has been compiled already is not covered.
pub fn observe(lua: &Lua, watch: Watch) -> Result<()> {
    let failure = |cause| Error::runtime(format!("cannot start sampling: {cause}"));
    lua.with_vm(Reach::Everything, |vm| Engine::of(vm).observe(watch).map_err(failure))
}

/// Ends what [`observe`] began, and discards the code that was compiled meanwhile.
pub fn take_profile(lua: &Lua) -> Option<Profile> {
    lua.with_all(|vm| Engine::of(vm).take_profile()).ok()?
}

/// From now on, writes a line to `map` for each piece of compiled code, as `perf` reads them.
pub fn write_perf_map(lua: &Lua, map: std::fs::File) -> Result<()> {
    lua.with_all(|vm| Engine::of(vm).jit.perf_map = Some(map))
}
