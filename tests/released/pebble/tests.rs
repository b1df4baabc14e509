//! Pebble prints the same with and without its JIT.

/// Gives the output, with any error at its end, and the traces.
fn check(source: &str) -> (String, String) {
    let [interpreted, compiled] = [false, true].map(|uses_jit| {
        let mut output = Vec::new();
        let traces = super::run(source, uses_jit, &mut output);
        let error = traces.as_ref().err().map(ToString::to_string).unwrap_or_default();
        (String::from_utf8(output).unwrap() + &error, traces.unwrap_or_default())
    });
    assert_eq!(compiled.0, interpreted.0);
    compiled
}

#[test]
fn a_virtual_pair_is_built_when_a_guard_fails() {
    let (output, traces) = check(&include_str!("fibonacci.pebble").replace("1000000", "28"));
    assert_eq!(output, "(1 1)\n(317811 514229)\n");
    assert!(traces.contains("= Pair{") && !traces.contains("new("), "{traces}");
}

#[test]
fn bridges_nested_loops_and_pairs_that_escape() {
    let (output, _) = check(
        "(set i 0) (set list 0) (set sum 0)
         (while (< i 300)
           (set j 0)
           (while (< j i)
             (if (% j 3) (set list (pair j list)))
             (if (< (% (* i j) 1009) 1) (print (pair i sum)))
             (set sum (+ sum j))
             (set j (+ j 1)))
           (set i (+ i 1)))
         (while (left list) (set sum (- sum (left list))) (set list (right list)))",
    );
    assert!(output.ends_with("(299 4410549)\nexpected a pair"), "{output}");
}

#[test]
fn a_hot_guard_gets_a_bridge() {
    let source = "(set i 0) (while (< i 100) (if (% i 2) (print i)) (set i (+ i 1)))";
    let (output, traces) = check(source);
    assert_eq!(output.lines().count(), 50);
    assert!(
        traces.lines().any(|line| line.starts_with("guard") && line.contains("->")),
        "{traces}"
    );
}

#[test]
fn bad_programs_get_messages() {
    assert_eq!(check("(print (+ 1").0, "the program ends too soon");
    assert_eq!(check("(print (print 1))").0, "`print` makes no sense here");
    assert_eq!(check("(print x) (print (+ x 1))").0, "nil\nexpected an integer");
    assert_eq!(check(&"(if 1 ".repeat(200)).0, "forms nest too deeply");
}
