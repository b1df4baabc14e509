//! Has the linker export Lua's C API from the command, for the modules that it loads.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_apple = std::env::var("CARGO_CFG_TARGET_VENDOR").is_ok_and(|vendor| vendor == "apple");
    let flag = if is_apple { "-rdynamic" } else { "-Wl,--export-dynamic-symbol=lua*" };
    println!("cargo::rustc-link-arg-bins={flag}");
    println!("cargo::rustc-link-arg-tests={flag}");
}
