//! What the standard library keeps for each VM outside its heap.

use moonwake_heap::{List, Marker, Meter, Value};

use super::Random;
use crate::pattern::PatternCache;

/// What a VM's library is to be like.
#[derive(Clone, Copy)]
pub struct LibraryOptions {
    /// `LUA_PATH` and its kin have no effect.
    pub ignores_environment: bool,
    pub is_sandboxed: bool,
}

/// What the library keeps outside the heap.
pub struct LibraryState {
    pub ignores_environment: bool,
    pub is_sandboxed: bool,
    pub shows_warnings: bool,
    /// A bit for each part whose Lua code has been compiled.
    pub compiled_parts: u32,
    pub roots: Roots,
    /// The memory of the last buffer that a native used.
    pub spare: Option<List<u8>>,
    pub patterns: PatternCache,
    pub random: Random,
    pub collector: CollectorSettings,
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
}

/// What the program has asked of the collector, which paces itself regardless.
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
            compiled_parts: 0,
            roots: Roots::default(),
            spare: None,
            patterns: PatternCache::new(meter),
            random: Random::default(),
            collector: CollectorSettings::default(),
        }
    }

    pub fn trace(&self, marker: &mut Marker) {
        let Roots { next, ipairs_step, n, integer, float, file_metatable, default_files } =
            self.roots;
        marker.values([next, ipairs_step, n, integer, float, file_metatable].into_iter());
        marker.values(default_files.into_iter());
    }
}
