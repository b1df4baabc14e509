//! The process's memory while VMs come and go. It is alone in its process, to be measured.

#![cfg(target_os = "linux")]

use moonwake::{JitMode, Lua, Options};

fn resident_pages() -> usize {
    let figures = std::fs::read_to_string("/proc/self/statm").unwrap();
    figures.split(' ').nth(1).unwrap().parse().unwrap()
}

/// `MOONWAKE_VMS` sets how many.
#[test]
fn dropping_a_vm_frees_its_heap_and_its_code() {
    let count = std::env::var("MOONWAKE_VMS").map_or(400, |count| count.parse().unwrap());
    let use_vms = |count| {
        for _ in 0..count {
            let mut options = Options::default();
            options.jit.mode = JitMode::Eager;
            let lua = Lua::with_options(options);
            let globals = lua.globals();
            let size = lua.create_leaf_function(move |_, ()| globals.raw_len()).unwrap();
            let program = "size = ... local t = {} for i = 1, 1000 do t[i] = { size() } end";
            lua.load(program).call::<()>(size).unwrap();
            assert!(lua.stats().unwrap().loops > 0);
        }
    };
    use_vms(20);
    let before = resident_pages();
    use_vms(count);
    let after = resident_pages();
    // A single page of code left behind by each would show.
    assert!(after < before + 300, "{before} pages became {after}");
}
