//! Stubs must end up as the code, and give the errors, that compiling everything at once does.

use super::mutation::mutant;
use crate::{Excerpt, Function, Nested, SyntaxError, compile, compile_part};

/// Gives every stub in `function` its code, and counts them.
fn complete(source: &[u8], function: &mut Function) -> usize {
    let was_stub = function.is_stub();
    if was_stub {
        let Function { origin, first_line, upvalues, .. } = &*function;
        let excerpt = Excerpt { origin, first_line: *first_line, upvalues };
        let text = &source[..origin.text.end as usize];
        let whole = compile_part(text, Some(&excerpt), Nested::Stubs, &|_| true).unwrap().unwrap();
        let names = |f: &Function| f.upvalues.iter().map(|u| u.name.clone()).collect::<Vec<_>>();
        assert_eq!(names(&whole), names(function));
        *function = Function { upvalues: upvalues.clone(), ..whole };
    }
    let inner: usize = function.children.iter_mut().map(|child| complete(source, child)).sum();
    usize::from(was_stub) + inner
}

/// Compiles `body` as a function of a large chunk both ways, and counts the stubs.
fn check(body: &[u8]) -> Result<usize, SyntaxError> {
    let padding = |bytes| format!("--{}\n", "-".repeat(bytes)).into_bytes();
    let source = [
        b"local f, g local k <const> = 'k' g = 1 function f:m(...) local z = k, f, g\n",
        &padding(2400)[..],
        body,
        b"\nend\n",
        &padding(2 * body.len() + 3000),
    ]
    .concat();
    let (expected, mut count) = (compile(&source), 0);
    let mut actual = compile_part(&source, None, Nested::Stubs, &|_| true).unwrap();
    if let Ok(main) = &mut actual {
        count = complete(&source, main);
    }
    assert_eq!(actual, expected, "{}", body.escape_ascii());
    actual.and(Ok(count))
}

#[test]
fn damaged_programs_compile_alike() {
    let stubs: usize = (0..8_000).filter_map(|seed| check(&mutant(seed)).ok()).sum();
    assert!(stubs > 200, "only {stubs} stubs");
}

#[test]
fn a_stub_can_have_stubs() {
    let pad = " ".repeat(200);
    let body = format!(
        "local a, b = 1, 2 local c <const> = 3 \
         local function p(x) {pad} return function() {pad} b = x return a, c, k, p, g end end"
    );
    assert_eq!(check(body.as_bytes()), Ok(2));
}

#[test]
fn a_lack_of_registers_is_found_at_once() {
    let kinds: [fn(usize) -> String; 9] = [
        |n| format!("f({}1)", "x, ".repeat(n)),
        |n| format!("return {}1", "x, ".repeat(n)),
        |n| format!("return {}1", "x .. ".repeat(n)),
        |n| format!("return {}1{}", "x:m(y, ".repeat(n), ")".repeat(n)),
        |n| format!("return {}1{}", "x[y] + (".repeat(n), ")".repeat(n)),
        |n| format!("{}z = {}1", "x[y], ".repeat(n), "x, ".repeat(n)),
        |n| format!("{}{}", "for i in x do ".repeat(n), "end ".repeat(n)),
        |n| format!("return {}1{}", "{ x, y, [x] = ".repeat(n), "}".repeat(n)),
        |n| {
            let items = format!("{{ {}", "x, ".repeat(49)).repeat(n / 16);
            format!("return {items}f({}1){}", "x, ".repeat(n % 16 * 2), "}".repeat(n / 16))
        },
    ];
    for kind in kinds {
        let mut outcomes = Vec::new();
        for (locals, n) in [0, 90, 140, 190].into_iter().flat_map(|l| (0..260).map(move |n| (l, n)))
        {
            outcomes.push(check(format!("{}{}", "local v ".repeat(locals), kind(n)).as_bytes()));
        }
        assert!(outcomes.contains(&Ok(1)) && outcomes.iter().any(Result::is_err));
    }
}
