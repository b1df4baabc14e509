//! Compiled graphs that call each other, unwind, and are stopped; and what cannot be compiled.

use std::sync::atomic::Ordering;

use moonwake_backend::{Code, Compiler, Context, Error, Resumed, Settings, run, take_exit};
use moonwake_ir::{Graph, ResultCache, Slot, parse};

use crate::guest::RUNTIME;

/// For traces that do not allocate or store, and so need no guest.
fn compile(text: &str) -> Code {
    Compiler::new(RUNTIME).unwrap().compile(&parse(text).unwrap(), Settings::default()).unwrap()
}

fn ints(values: &[usize]) -> Vec<Slot> {
    values.iter().map(|&value| Slot { tag: 0, bits: value as u64 }).collect()
}

/// Gives the results, or else the token, exit and first value of each activation.
fn call(code: &Code, inputs: &[usize], budget: usize) -> Result<Vec<u64>, Vec<(u64, u32, u64)>> {
    let (mut context, mut resumed) = (Context::new(), Resumed::default());
    let mut inputs = ints(inputs);
    // SAFETY: the traces of this module take integers, and call only live code.
    let count = unsafe { run(&raw mut context, code.entry(), inputs.as_ptr(), budget) };
    if let Ok(count) = usize::try_from(count) {
        return Ok(context.results[..count].iter().map(|slot| slot.bits).collect());
    }
    inputs.fill(Slot::default());
    let activations = std::iter::from_fn(|| {
        // SAFETY: all the code is still alive, and there is no collector.
        let token = unsafe { take_exit(&raw mut context, &mut resumed) }?;
        Some((token, resumed.exit()?, resumed.frames().next()?.values[0].bits))
    });
    Err(activations.collect())
}

/// Sums 1 to `i1` by calling itself through `i0`, and leaves when it reaches `i2`.
const SUM: &str = "
    [i0, i1, i2]
    i3 = int_ne(i1, i2)
    guard_true(i3) [exit 1; i1]
    guard_true(i1) -> L1()
    i4 = int_sub(i1, 1)
    i5 = call_unit(i0, i0, i4, i2)
    i6 = int_ge(i5, 0)
    guard_true(i6) [exit 2; i4]
    i7 = call_result_i(i5, 0)
    i8 = int_add(i7, i1)
    finish(i8)
    L1: []
    finish()";

#[test]
fn a_graph_calls_itself_and_no_results_read_as_zero() {
    let sum = compile(SUM);
    assert_eq!(call(&sum, &[sum.entry(), 100, 1000], 1 << 16), Ok(vec![5050]));
}

#[test]
fn nested_activations_unwind_outermost_first() {
    let (mut sum, mut outer) =
        (compile(SUM), compile("[i0]\ni1 = call_unit(i0, i0, 5, 3)\nleave() [exit 9; i1]"));
    assert_ne!(sum.token(), outer.token());
    sum.set_token(10);
    outer.set_token(20);
    let expected = vec![(20, 9, u64::MAX), (10, 2, 4), (10, 2, 3), (10, 1, 3)];
    assert_eq!(call(&outer, &[sum.entry()], 1 << 16), Err(expected));

    let tail = compile("[i0]\ni1 = call_unit(i0, i0, 4, 3)\nfinish_call(i1)");
    assert_eq!(call(&tail, &[sum.entry()], 1 << 16), Err(vec![(10, 2, 3), (10, 1, 3)]));
}

#[test]
fn deep_recursion_stops_at_the_stack_budget() {
    let sum = compile(SUM);
    let activations = call(&sum, &[sum.entry(), 1 << 40, 0], 1 << 16).unwrap_err();
    assert!((100..4096).contains(&activations.len()), "{}", activations.len());
    assert!(activations.iter().all(|activation| activation.1 == 2));
}

#[test]
fn a_refused_call_leaves_its_inputs_for_the_guest() {
    let code = compile("[]\ni0 = call_unit(0, 7, 8)\nfinish_call(i0)");
    let mut context = Context::new();
    // SAFETY: with no budget, the call is never made.
    assert_eq!(unsafe { run(&raw mut context, code.entry(), std::ptr::null(), 0) }, -1);
    assert_eq!((context.refused, context.pending_exits()), (Some(2), 0));
    assert_eq!([context.results[0].bits, context.results[1].bits], [7, 8]);
}

#[test]
fn another_thread_stops_an_endless_loop() {
    let code =
        std::thread::spawn(|| compile("[]\nguard_no_interrupt() []\njump()")).join().unwrap();
    let mut context = Context::new();
    let context = &raw mut context;
    // SAFETY: the context outlives both threads, and only its flag is shared.
    let flag = unsafe { &(*context).interrupt };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(std::time::Duration::from_millis(5));
            flag.store(1, Ordering::Relaxed);
        });
        // SAFETY: the trace has no inputs, and touches nothing but the context.
        assert_eq!(unsafe { run(context, code.entry(), std::ptr::null(), 0) }, -1);
    });
}

#[test]
fn a_guard_may_save_up_to_the_limit() {
    let saving = |count: usize| {
        let sums: String = (1..=count).map(|n| format!("i{n} = int_add(i0, {n})\n")).collect();
        let names: Vec<_> = (1..=count).rev().map(|n| format!("i{n}")).collect();
        let graph = parse(&format!("[i0]\n{sums}leave() [exit 0; {}]", names.join(", "))).unwrap();
        Compiler::new(RUNTIME).unwrap().compile(&graph, Settings::default())
    };
    let code = saving(1024).unwrap();
    assert_eq!(call(&code, &[1], 0), Err(vec![(code.token(), 0, 1025)]));
    let too_large = saving(1025).unwrap_err();
    assert_eq!(too_large.to_string(), "a guard saves more than 1024 values");
    assert!(!too_large.is_executable_memory_denied());
}

#[test]
fn a_malformed_graph_is_an_error() {
    let compiled = Compiler::new(RUNTIME).unwrap().compile(&Graph::default(), Settings::default());
    assert!(matches!(compiled, Err(Error::Malformed(_))));
}

#[test]
fn listings_are_kept_only_on_request() {
    let graph = parse("[i0]\ni1 = int_mul(i0, i0)\nfinish(i1)").unwrap();
    let mut compiler = Compiler::new(RUNTIME).unwrap();
    let mut settings = Settings::default();
    (settings.clif, settings.asm) = (true, true);
    let listed = compiler.compile(&graph, settings).unwrap();
    assert!(listed.clif().unwrap().contains("imul") && listed.asm().unwrap().contains("ret"));
    let plain = compiler.compile(&graph, Settings::default()).unwrap();
    assert_eq!((plain.clif(), plain.asm(), plain.size()), (None, None, listed.size()));
}

#[cfg(target_os = "linux")]
#[test]
fn code_is_executable_and_not_writable() {
    let code = compile("[]\nfinish()");
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let permissions = maps.lines().find_map(|line| {
        let (start, rest) = line.split_once('-')?;
        let (end, rest) = rest.split_once(' ')?;
        let [start, end] = [start, end].map(|text| usize::from_str_radix(text, 16).unwrap());
        (start..end).contains(&code.entry()).then(|| &rest[..3])
    });
    assert_eq!(permissions, Some("r-x"));
}

/// Makes this thread's requests for any of the `protection` bits fail with `errno`, as a sandbox
/// would. `call` is `mmap` or `mprotect`.
#[cfg(target_os = "linux")]
fn refuse(call: libc::c_long, protection: i32, errno: i32) -> bool {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, seccomp_data};
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_ABS, std::mem::offset_of!(seccomp_data, nr) as u32, 0),
        step(BPF_JMP | BPF_JEQ, call as u32, 3),
        step(BPF_LD | BPF_ABS, std::mem::offset_of!(seccomp_data, args) as u32 + 2 * 8, 0),
        step(BPF_JMP | BPF_JSET, protection as u32, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the filter outlives the calls, which only restrict this thread.
    let is_set = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &filter) == 0
    };
    if !is_set {
        eprintln!("skipped: this system has no filters for system calls");
    }
    is_set
}

#[cfg(target_os = "linux")]
#[test]
fn denied_executable_memory_is_told_from_a_shortage() {
    for (errno, is_denied) in [(libc::EPERM, true), (libc::EACCES, true), (libc::ENOMEM, false)] {
        let confined = move || {
            let (graph, mut compiler) =
                (parse("[]\nfinish()").unwrap(), Compiler::new(RUNTIME).unwrap());
            if refuse(libc::SYS_mprotect, libc::PROT_EXEC, errno) {
                let error = compiler.compile(&graph, Settings::default()).unwrap_err();
                assert!(matches!(error, Error::Memory(_)), "{error}");
                assert_eq!(error.is_executable_memory_denied(), is_denied, "{error}");
            }
        };
        std::thread::spawn(confined).join().unwrap();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn refused_pages_are_an_error() {
    let confined = || {
        let (graph, mut compiler) =
            (parse("[]\nfinish()").unwrap(), Compiler::new(RUNTIME).unwrap());
        // The compiler keeps its working memory, so it needs no new pages but those for the code.
        let _first = compiler.compile(&graph, Settings::default()).unwrap();
        if refuse(libc::SYS_mmap, libc::PROT_WRITE, libc::ENOMEM) {
            let error = compiler.compile(&graph, Settings::default()).unwrap_err();
            assert!(matches!(error, Error::Memory(_)) && !error.is_executable_memory_denied());
        }
    };
    std::thread::spawn(confined).join().unwrap();
}

#[test]
fn dropped_code_gives_its_pages_back() {
    let (graph, mut compiler) = (parse("[]\nfinish()").unwrap(), Compiler::new(RUNTIME).unwrap());
    let page = |_| compiler.compile(&graph, Settings::default()).unwrap().entry() / 4096;
    let pages: std::collections::HashSet<usize> = (0..400).map(page).collect();
    // SAFETY: this only asks whether the page is mapped. An emulator may never use one twice.
    let is_mapped =
        |&&page: &&usize| unsafe { libc::msync((page * 4096) as *mut _, 1, libc::MS_ASYNC) } == 0;
    assert!(pages.iter().filter(is_mapped).count() < 200, "the pages are still there");
}

#[test]
fn code_may_be_shared_between_threads() {
    let code = compile("[i0]\nfinish(i0)");
    std::thread::scope(|scope| _ = scope.spawn(|| assert_eq!(call(&code, &[7], 0), Ok(vec![7]))));
}

#[test]
fn a_call_with_a_cache_is_only_made_when_that_has_no_entry() {
    unsafe extern "C" fn computed(_: *mut Context, _: *const Slot, _: usize) -> Slot {
        Slot { tag: 1, bits: 5 }
    }
    let (word, key) = (0x1240_u64, 0x7718_u64);
    let mut entries = [[0_u64; 4]; 8];
    let index = (word ^ key << ResultCache::KEY_SHIFT) as usize / ResultCache::ENTRY_SIZE % 8;
    entries[index] = [word, key, 1, 9];
    let mut graph = parse(
        "tag nil
         tag integer of int
         function look_up
         [p0, p1]
         d2 = call_d(p0, p1, descr=look_up)
         guard_tag(d2, integer) [p0]
         i3 = unbox_i(d2, descr=integer)
         finish(i3)",
    )
    .unwrap();
    let function = &mut graph.descrs.functions[0];
    function.address = computed as *const () as usize;
    function.cache = Some(ResultCache::new(entries.as_ptr() as usize, 8, 8));
    for quick in [false, true] {
        let mut settings = Settings::default();
        settings.quick = quick;
        let code = Compiler::new(RUNTIME).unwrap().compile(&graph, settings).unwrap();
        // The other word and the other key lead to the same entry.
        for (word, key, expected) in [(word, key, 9), (word + 256, key, 5), (word, key + 64, 5)] {
            let object = [0, word];
            let inputs = [object.as_ptr() as usize, key as usize];
            assert_eq!(call(&code, &inputs, 1 << 16), Ok(vec![expected]));
        }
    }
}
