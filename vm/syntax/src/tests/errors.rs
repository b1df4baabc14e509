//! Error messages, and the limits of size and depth.

use expect_test::expect;

use super::{compile, try_compile};

fn error(source: &str) -> String {
    try_compile(source).unwrap_err().to_string()
}

#[test]
fn messages_match_the_reference() {
    let sources = [
        "x = 'a\\65\\q'",
        "x = '\\u{80000000}'",
        "x = '\\256'",
        "x = 'open\n'",
        "x = [==[\r\n\n\r]=]",
        "x = [=",
        "x = 3x",
        "x = \x01",
        "x = 1 [[a]]",
        "f(\n\n1",
        "x",
        "(x) = 1",
        "for x do end",
        "function f() return ... end",
        "local x <const> = 1; function f() x = 2 end",
        "local x <closed>",
        "local x <close>, y <close>",
        "goto a; local x; ::a:: f()",
        "do ::a:: end\ngoto a",
        "::a:: do\n::a:: end",
        "while x do f(function() break end) end",
    ];
    expect![[r#"
        1: invalid escape sequence near ''aA\q'
        1: UTF-8 value too large near ''\u{80000000'
        1: decimal escape too large near ''\256''
        1: unfinished string near ''open'
        3: unfinished long string (starting at line 1) near <eof>
        1: invalid long string delimiter near '[='
        1: malformed number near '3x'
        1: unexpected symbol near '<\1>'
        1: unexpected symbol near '[[a]]'
        3: ')' expected (to close '(' at line 1) near <eof>
        1: syntax error near <eof>
        1: syntax error near '='
        1: '=' or 'in' expected near 'do'
        1: cannot use '...' outside a vararg function near '...'
        1: attempt to assign to const variable 'x'
        1: unknown attribute 'closed'
        1: multiple to-be-closed variables in local list
        1: <goto a> at line 1 jumps into the scope of local 'x'
        2: no visible label 'a' for <goto> at line 2
        2: label 'a' already defined on line 1
        1: break outside loop at line 1
    "#]]
    .assert_eq(&sources.map(|source| error(source) + "\n").concat());
}

#[test]
fn limits_are_exact() {
    let names = |prefix: &str, count| {
        (0..count).map(|index| format!("{prefix}{index}")).collect::<Vec<_>>().join(",")
    };
    let locals = |count| format!("local {}", names("a", count));
    let values = |count| format!("return {}", names("", count));
    let upvalues = |count| {
        let (outer, inner) = (names("a", 200), names("b", count - 200));
        let user = format!("function() return {{{outer},{inner}}} end");
        format!("local {outer} return function() local {inner}\nreturn {user} end")
    };
    for fitting in [locals(200), values(254), upvalues(255)] {
        compile(&fitting);
    }
    let errors = [locals(201), values(255), upvalues(256)].map(|source| error(&source) + "\n");
    expect![[r#"
        1: too many local variables (limit is 200) in main function near <eof>
        1: function or expression needs too many registers near <eof>
        2: too many upvalues (limit is 255) in function at line 2 near '}'
    "#]]
    .assert_eq(&errors.concat());
}

#[test]
fn deep_nesting_is_an_error() {
    let shapes = [
        ("return ", "(", "x", ").y + 1 < 2 and x or x"),
        ("return ", "{", "", "}"),
        ("return ", "-", "x", ""),
        ("return ", "x..", "x", ""),
        ("return ", "x[", "x", "]"),
        ("", "do ", "", " end"),
        ("", "if x then ", "", " end"),
        ("", "local function f() ", "x()", " end"),
        ("x", ",x", "=1", ""),
    ];
    for (start, open, middle, close) in shapes {
        let nest = |depth| {
            [start, &format!("{open} ").repeat(depth), middle, &close.repeat(depth)].concat()
        };
        compile(&nest(195));
        assert_eq!(error(&nest(100_000)), "1: C stack overflow");
    }
}

#[test]
fn long_chains_do_not_recurse() {
    const LENGTH: usize = 100_000;
    let shapes = [
        ("return x", " + x", ""),
        ("return x", ".y", ""),
        ("x", ":m()", ""),
        ("return x", " == x", ""),
        ("local x; x = x", " and x or x", ""),
        ("if x", " and x", " then end"),
        ("if x then", " elseif x then", " end"),
        ("return {", "x,", "}"),
        ("", "do local x end ", ""),
        ("", "if x then goto out end ", "::out::"),
    ];
    for (start, link, end) in shapes {
        assert!(compile(&[start, &link.repeat(LENGTH), end].concat()).code.len() > LENGTH);
    }
}
