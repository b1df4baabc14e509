//! Keeps docs/optimizer.md and examples/traces true.

use std::path::Path;

use expect_test::expect_file;
use moonwake_ir::parse;
use moonwake_optimizer::{Options, Pass};
use moonwake_resume::{Slots, listing};

use crate::optimized;
use crate::recursion::recursive;

#[test]
fn every_pass_has_an_example_and_a_section() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let read = |name: &str| std::fs::read_to_string(root.join(name)).unwrap();
    let page = read("docs/optimizer.md").replace("\r\n", "\n");
    let mut pieces: Vec<String> = page.split("```").map(str::to_owned).collect();
    for &pass in Pass::ALL {
        let raw = parse(&read(&format!("examples/traces/{pass}.trace"))).unwrap();
        let [after, without] =
            [Options::default(), Options::default().without(pass)].map(|options| match pass {
                Pass::Signatures => recursive(&raw, &options),
                Pass::Slots => {
                    let slots = if options.has(pass) { Slots::Shared } else { Slots::Separate };
                    listing(&optimized(&raw, &options), slots).unwrap()
                }
                _ => optimized(&raw, &options).to_string_without_declarations(),
            });
        assert_ne!(after, without, "{pass} makes no difference");

        let heading = format!("### `{pass}`");
        let section = pieces.iter().position(|piece| piece.contains(&heading)).expect(&heading);
        pieces[section + 1] = format!("\n{}", raw.to_string_without_declarations());
        pieces[section + 3] = format!("\n{after}");
    }
    expect_file!["../../../docs/optimizer.md"].assert_eq(&pieces.join("```"));
}
