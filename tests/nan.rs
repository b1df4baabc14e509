//! The sign of a NaN is the same in the interpreter and in compiled code.

#[allow(dead_code)]
mod observed;
#[allow(dead_code)]
mod support;

use observed::Run;

/// Each expression has a loop of its own, which prints what every pair of operands last gave.
/// Those that load their left operand would show it if Cranelift swapped the two to save a move.
const PROGRAM: &str = r#"
    local nan = string.unpack("<d", "\0\0\0\0\0\0\xf8\x7f")
    local operands = { nan, -nan, 1.0, -1.0, 0.0, -0.0, 1 / 0, -1 / 0, 0.5 }
    for expression in ([[
        a+b b+a a*b b*a a-b b-a a/b a%b a//b a^b a^2 -a -(-a) a*-1 a*1 a*2 a/-4 a-1 1-a a+-0.0 0-a
        -a+b a+-b a-(-b) -a*-b (a+b)-(b+a) (b*a)-(a*b) (a-b)+a (a/b)*b N+a a+N N*a a*N N+-N -N*N
        math.abs(a) math.abs(-a)*b math.sqrt(a) math.sin(a) math.log(a) math.exp(a)
        operands[1]+b operands[2]+b operands[1]*b operands[2]*b
        math.fmod(a,b) math.max(a,b) math.min(a,b)
    ]]):gmatch("%S+") do
        local run = load([[
            local operands, signs, N = ...
            for _ = 1, 3 do
                for i = 0, #operands * #operands - 1 do
                    local a, b = operands[i // #operands + 1], operands[i % #operands + 1]
                    signs[i + 1] = ]] .. expression .. "\n" .. [[
                end
            end
            return signs]])
        print(expression, table.concat(run(operands, {}, nan), " "))
    end
"#;

#[test]
fn compiled_code_gives_the_interpreters_signs() {
    let interpreted = Run::of(&["--jit=off", "-e", PROGRAM]);
    for passes in ["--opt=all", "--opt=none"] {
        let compiled = Run::of(&["--jit=eager", passes, "-e", PROGRAM]);
        assert!(compiled.units() >= interpreted.output.lines().count() as u64);
        for (ours, expected) in compiled.output.lines().zip(interpreted.output.lines()) {
            assert_eq!(ours, expected, "{passes}");
        }
    }
}

#[test]
fn of_two_nans_the_left_one_gives_the_sign() {
    let code = r#"local p = string.unpack("<d", "\0\0\0\0\0\0\xf8\x7f")
        local n = -p
        print(p + n, n + p, p * n, n * p, p - n, n - p, p / n, n / p)"#;
    let output = Run::of(&["--jit=off", "-e", code]).output;
    assert_eq!(output.split_whitespace().collect::<Vec<_>>(), ["nan", "-nan"].repeat(4));
}
