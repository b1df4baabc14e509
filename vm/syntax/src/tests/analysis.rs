//! Liveness, joins and the names of registers.

use expect_test::expect;

use super::compile;
use crate::Instr;

#[test]
fn liveness_keeps_locals_and_leaves_out_open_values() {
    let function = compile("local unused = 1 for i = 1, 2 do f(i or 0, ...) end");
    let (listing, live, joins) = (function.listing(), function.liveness(), function.joins());
    let rows = listing.lines().skip(1).zip(live).zip(joins).map(|((row, live), is_join)| {
        format!("{:<40}{live:?}{}\n", row.trim_start(), if is_join { " join" } else { "" })
    });
    expect![[r#"
        0 [0]    enter                          {}
        1 [1]    r0:unused = 1                  {}
        2 [1]    r1 = 1                         {0}
        3 [1]    r2 = 2                         {0, 1}
        4 [1]    r3 = 1                         {0, 1, 2}
        5 [1]    for r1 else goto 14            {0, 1, 2, 3}
        6 [1]    loop until 14, live 5          {0, 1, 2, 3, 4} join
        7 [1]    r5 = ^_ENV["f"]                {0, 1, 2, 3, 4}
        8 [1]    r6 = r4:i                      {0, 1, 2, 3, 4, 5}
        9 [1]    if r6 goto 11                  {0, 1, 2, 3, 4, 5, 6}
        10 [1]    r6 = 0                        {0, 1, 2, 3, 4, 5}
        11 [1]    r7..top = ...                 {0, 1, 2, 3, 4, 5, 6} join
        12 [1]    call r5(r6..top)              {0, 1, 2, 3, 4, 5, 6}
        13 [1]    step r1 goto 6                {0, 1, 2, 3}
        14 [1]    return                        {0} join
    "#]]
    .assert_eq(&rows.collect::<String>());
}

/// The name of what the last call or closability check uses, in a first child without parameters or
/// else in the main function.
fn culprit(source: &str) -> String {
    let main = compile(source);
    let function = main.children.first().filter(|child| child.params == 0).unwrap_or(&main);
    let mut uses = function.code.iter().enumerate().filter_map(|(pc, instr)| match *instr {
        Instr::Call { func: reg, .. } | Instr::CheckClosable { reg } => Some((pc as u32, reg)),
        _ => None,
    });
    let (pc, reg) = uses.next_back().unwrap();
    let description = function.describe_register(pc, reg);
    description.map_or(String::new(), |(kind, name)| format!("{kind} {}", name.escape_ascii()))
}

#[test]
fn registers_are_named_by_their_origin() {
    let cases = [
        ("f(a or b)", "global f"),
        ("local f; f()", "local f"),
        ("local f; function g() f() end", "upvalue f"),
        ("local t; function g() t.f() end", "field f"),
        ("local f; function g(_) return f end f()", "local f"),
        ("t:m()", "method m"),
        ("t[1]()", "field integer index"),
        ("t[k]()", "field ?"),
        ("('text')()", "constant text"),
        ("local _ENV; f()", "global f"),
        ("t._ENV.f()", "field f"),
        ("(f or g)()", ""),
        ("f()()", ""),
        ("local x <close> = 1", "local x"),
        ("local x <close>, y = 1 function g(_) return x end", "local x"),
        ("for k in f do end", "local (for state)"),
    ];
    for (source, name) in cases {
        assert_eq!(culprit(source), name, "{source}");
    }
}

#[test]
fn loops_are_tangled_if_they_overlap_without_nesting() {
    let cases: [(&str, &[usize]); 5] = [
        ("while a do while b do end end while c do end", &[]),
        ("::a:: f() ::b:: if x then goto b end goto a", &[]),
        ("::a:: f() ::b:: if x then goto a end while y do end goto b", &[2]),
        ("::a:: f() ::b:: f() ::c:: if x then goto b end if y then goto a end goto c", &[3]),
        (
            "::a:: while x do if y then goto a end end ::b:: while x do if y then goto b end end",
            &[2, 2],
        ),
    ];
    for (source, sizes) in cases {
        let tangles = compile(source).tangles();
        assert!(tangles.iter().all(|(header, range)| range.contains(header)), "{source}");
        let groups = tangles.chunk_by(|a, b| a.1 == b.1);
        assert_eq!(groups.map(<[_]>::len).collect::<Vec<_>>(), sizes, "{source}");
    }
}

#[test]
fn a_call_may_compute_its_last_two_arguments_alike() {
    let repeats = |arguments: &str| {
        let function = compile(&format!("local t, i f({arguments})"));
        let call = function.code.iter().position(|instr| matches!(instr, Instr::Call { .. }));
        function.repeats_argument(call.unwrap() as u32)
    };
    for alike in ["t.a, t.a", "1, t.a.b + i, t.a.b + i", "i + 1, i + 1", "#G, #G"] {
        assert!(repeats(alike), "{alike}");
    }
    for unlike in ["t.a, t.b", "t.a, t.a, 1", "i + 1, i + 2", "t.a", "i, i"] {
        assert!(!repeats(unlike), "{unlike}");
    }
}
