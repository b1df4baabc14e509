//! Compiles the functions that Rust cannot define.

fn main() {
    println!("cargo::rerun-if-changed=src/variadic.c");
    cc::Build::new().file("src/variadic.c").opt_level(2).compile("moonwake_variadic");
}
