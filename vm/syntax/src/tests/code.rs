//! The code that is generated for small programs.

use expect_test::{Expect, expect};

use super::compile;
use crate::Constant;

fn check(source: &str, listing: Expect) {
    listing.assert_eq(&compile(source).listing());
}

#[test]
fn operands_come_straight_from_locals_and_constants() {
    check(
        "local k <const> = 2 ^ 3
         local a, t = ...
         a = a * k + t.x
         t[a] = 'a' .. a .. 1 // 0",
        expect![[r#"
            main chunk: params 0+, registers 5, upvalues _ENV
                0 [0]    enter
                1 [2]    r0..r1 = ...
                2 [3]    r2 = r0:a * 8.0
                3 [3]    r3 = r1:t["x"]
                4 [3]    r0:a = r2 + r3
                5 [4]    r2 = "a"
                6 [4]    r3 = r0:a
                7 [4]    r4 = 1 // 0
                8 [4]    r2 = concat r2..r4
                9 [4]    r1:t[r0:a] = r2
               10 [4]    return
        "#]],
    );
}

#[test]
fn conditions_become_jumps() {
    check(
        "local a, b = ...
         if a == nil or not (b > 1) then b = a and b or 0 end
         a = a or {}
         return a < b",
        expect![[r#"
            main chunk: params 0+, registers 3, upvalues _ENV
                0 [0]    enter
                1 [1]    r0..r1 = ...
                2 [2]    if r0:a == nil goto 4
                3 [2]    if 1 < r1:b goto 7
                4 [2]    unless r0:a goto 6
                5 [2]    if r1:b goto 7
                6 [2]    r1:b = 0
                7 [3]    if r0:a goto 9
                8 [3]    r0:a = {}
                9 [4]    if r0:a < r1:b goto 12
               10 [4]    r2 = false
               11 [4]    goto 13
               12 [4]    r2 = true
               13 [4]    return r2
               14 [4]    return
        "#]],
    );
}

#[test]
fn captured_locals_are_read_late() {
    check(
        "local a, t = ...
         local function f(p) a = p; return t, f, function() return p end end
         t[a] = a + f()",
        expect![[r#"
            main chunk: params 0+, registers 6, upvalues _ENV
                0 [0]    enter
                1 [1]    r0..r1 = ...
                2 [2]    r0:a = cell r0
                3 [2]    r1:t = cell r1
                4 [2]    r2 = nil
                5 [2]    r2:f = cell r2
                6 [2]    r3 = function at line 2
                7 [2]    *r2:f = r3
                8 [3]    r3 = *r2:f
                9 [3]    r3 = call r3()
               10 [3]    r4 = *r0:a
               11 [3]    r3 = r4 + r3
               12 [3]    r4 = *r1:t
               13 [3]    r5 = *r0:a
               14 [3]    r4[r5] = r3
               15 [3]    return

            function at lines 2-2: params 1, registers 4, upvalues a t f
                0 [2]    enter
                1 [2]    r0:p = cell r0
                2 [2]    r1 = *r0:p
                3 [2]    ^a = r1
                4 [2]    r1 = ^t
                5 [2]    r2 = ^f
                6 [2]    r3 = function at line 2
                7 [2]    return r1..r3
                8 [2]    return

            function at lines 2-2: params 0, registers 2, upvalues p
                0 [2]    enter
                1 [2]    r0 = ^p
                2 [2]    return r0
                3 [2]    return
        "#]],
    );
}

#[test]
fn assignments_see_the_old_values() {
    check(
        "local a, b, t = ...
         a, b = b, a
         t[a], a, t = b, 1, 2",
        expect![[r#"
            main chunk: params 0+, registers 5, upvalues _ENV
                0 [0]    enter
                1 [1]    r0..r2 = ...
                2 [2]    r3 = r1:b
                3 [2]    r1:b = r0:a
                4 [2]    r0:a = r3
                5 [3]    r3 = r0:a
                6 [3]    r4 = r2:t
                7 [3]    r2:t = 2
                8 [3]    r0:a = 1
                9 [3]    r4[r3] = r1:b
               10 [3]    return
        "#]],
    );
}

#[test]
fn every_way_out_closes() {
    check(
        "for k in next, t do
         local c <close> = k
         if k then break end
         if c then return f(c) end
         end",
        expect![[r#"
            main chunk: params 0+, registers 9, upvalues _ENV
                0 [0]    enter
                1 [1]    r0 = ^_ENV["next"]
                2 [1]    r1 = ^_ENV["t"]
                3 [1]    r2..r3 = nil
                4 [1]    r4 = nil
                5 [1]    check closable r3
                6 [1]    loop until 23, live 5
                7 [1]    r5 = iterate r0
                8 [1]    advance r0 else goto 23
                9 [2]    r6:c = r5:k
               10 [2]    check closable r6:c
               11 [3]    unless r5:k goto 14
               12 [3]    close r6:c
               13 [3]    goto 23
               14 [4]    unless r6:c goto 21
               15 [4]    r7 = ^_ENV["f"]
               16 [4]    r8 = r6:c
               17 [4]    r7..top = call r7(r8)
               18 [4]    close r6:c
               19 [4]    close r3
               20 [4]    return r7..top
               21 [4]    close r6:c
               22 [4]    goto 6
               23 [5]    close r3
               24 [5]    return
        "#]],
    );
}

#[test]
fn a_backward_goto_makes_a_loop() {
    check(
        "::top::
         for i = 9, 1, -1 do
         if x then goto top end
         if y then goto continue end
         local z <close> = i
         ::continue::
         end",
        expect![[r#"
            main chunk: params 0+, registers 5, upvalues _ENV
                0 [0]    enter
                1 [2]    loop until 9, live 0
                2 [2]    r0 = 9
                3 [2]    r1 = 1
                4 [2]    r2 = -1
                5 [2]    for r0 else goto 15
                6 [3]    loop until 15, live 4
                7 [3]    r4 = ^_ENV["x"]
                8 [3]    if r4 goto 1
                9 [4]    r4 = ^_ENV["y"]
               10 [4]    if r4 goto 14
               11 [5]    r4:z = r3:i
               12 [5]    check closable r4:z
               13 [6]    close r4:z
               14 [2]    step r0 goto 6
               15 [7]    return
        "#]],
    );
}

#[test]
fn constructors_have_templates() {
    check(
        "local t = f({x = 1, 2, ['y'] = 3, x = 4, ...}, {})
         t.x = 1
         function t:z() end",
        expect![[r#"
            main chunk: params 0+, registers 4, upvalues _ENV
                0 [0]    enter
                1 [1]    r0 = ^_ENV["f"]
                2 [1]    r1 = {"x", "y", 1 later, 1 items}
                3 [1]    r1["x"] = 1
                4 [1]    r2 = 2
                5 [1]    r1["y"] = 3
                6 [1]    r1["x"] = 4
                7 [1]    r3..top = ...
                8 [1]    r1[1...] = r2..top
                9 [1]    r2 = {}
               10 [1]    r0 = call r0(r1..r2)
               11 [2]    r0:t["x"] = 1
               12 [3]    r1 = function at line 3
               13 [3]    r0:t["z"] = r1
               14 [3]    return

            function at lines 3-3: params 1, registers 2
                0 [3]    enter
                1 [3]    return
        "#]],
    );
}

#[test]
fn strings_are_decoded() {
    let cases: [(&str, &[u8]); 4] = [
        ("'\\65\\0661\\x43\\t\\z \r\n \\\r\n'", b"AB1C\t\n"),
        (
            "'\\u{7f}\\u{80}\\u{7ff}\\u{800}\\u{10000}'",
            "\u{7f}\u{80}\u{7ff}\u{800}\u{10000}".as_bytes(),
        ),
        ("'\\u{7fffffff}'", b"\xfd\xbf\xbf\xbf\xbf\xbf"),
        ("[=[\r\na\r\r\n]]]==]]=]", b"a\n\n]]]==]"),
    ];
    for (source, text) in cases {
        assert_eq!(compile(&format!("return {source}")).constants, [Constant::Str(text.into())]);
    }
}
