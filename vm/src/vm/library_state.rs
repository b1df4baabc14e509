//! What the standard library keeps for each VM outside its heap.

use moonwake_heap::{List, Marker, Meter, Value};

use super::{Random, Vm};
use crate::error::Result;
use crate::pattern::PatternCache;

/// What a VM's library is to be like.
#[derive(Clone, Copy)]
pub struct LibraryOptions {
    /// `LUA_PATH` and its kin have no effect.
    pub ignores_environment: bool,
    pub is_sandboxed: bool,
}

/// The library's way to C code, which a host may give it.
#[derive(Clone, Copy)]
pub struct Linker {
    /// Links the library at a path, and gives its function of this name. For `*` it gives `true`,
    /// and lets later libraries use this one's symbols.
    pub load: fn(&mut Vm, &[u8], &[u8]) -> Result<Linked>,
    /// The `lua_CFunction` at an address, as a value.
    pub function_at: unsafe fn(&mut Vm, usize) -> Result<Value>,
}

/// A function, or the step that failed, as `package.loadlib` names it, and why.
pub type Linked = std::result::Result<Value, (&'static str, Vec<u8>)>;

/// What the library keeps outside the heap.
pub struct LibraryState {
    pub ignores_environment: bool,
    pub is_sandboxed: bool,
    pub shows_warnings: bool,
    /// The program has required `moonwake.hints`.
    pub has_hints: bool,
    /// A bit for each part whose Lua code has been compiled.
    pub compiled_parts: u32,
    pub roots: Roots,
    /// The memory of the last buffer that a native used.
    pub spare: Option<List<u8>>,
    pub patterns: PatternCache,
    pub random: Random,
    pub collector: CollectorSettings,
    pub linker: Option<Linker>,
}

/// The values that natives need too often to look them up by name.
#[derive(Default)]
pub struct Roots {
    pub next: Value,
    pub ipairs_step: Value,
    pub n: Value,
    pub integer: Value,
    pub float: Value,
    pub file_metatable: Value,
    pub default_files: [Value; 2],
    /// Unless it is nil, this function gets the pieces of each warning.
    pub warner: Value,
    /// The native whose frames stand for the host, and their message handler. Both are private globals.
    pub host: Value,
    pub host_handler: Value,
    /// Unless it is nil, the userdata of a `gsub` that has ended, for the next one to use.
    pub idle_job: Value,
}

/// What the program has asked of the collector. The heap limits these to what it can do.
pub struct CollectorSettings {
    pub is_generational: bool,
    pub pause: i64,
    pub step_multiplier: i64,
}

impl Default for CollectorSettings {
    fn default() -> CollectorSettings {
        CollectorSettings { is_generational: true, pause: 200, step_multiplier: 100 }
    }
}

impl LibraryState {
    pub fn new(options: LibraryOptions, meter: &Meter) -> LibraryState {
        LibraryState {
            ignores_environment: options.ignores_environment,
            is_sandboxed: options.is_sandboxed,
            shows_warnings: false,
            has_hints: false,
            compiled_parts: 0,
            roots: Roots::default(),
            spare: None,
            patterns: PatternCache::new(meter),
            random: Random::default(),
            collector: CollectorSettings::default(),
            linker: None,
        }
    }

    pub fn trace(&self, marker: &mut Marker) {
        let Roots {
            next,
            ipairs_step,
            n,
            integer,
            float,
            file_metatable,
            default_files,
            warner,
            idle_job,
            ..
        } = self.roots;
        marker.values([next, ipairs_step, n, integer, float, file_metatable, warner].into_iter());
        marker.values(default_files.into_iter());
        marker.value(idle_job);
        self.patterns.forget_addresses();
    }
}
