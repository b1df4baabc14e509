//! Resume data on a heap of plain bytes: what it rebuilds, what it shares, and how it scales.

use expect_test::expect;
use moonwake_ir::{Graph, Slot, Storage, parse};
use moonwake_resume::{Error, Filled, Heap, ResumeData, Resumed, Save, Slots, listing};

const DECLARATIONS: &str = "
    tag nil
    tag integer of int
    tag node of ref
    struct Node { next: ref, value: int }
    array Dyns of dyn
    function join pure
";

fn graph(trace: &str) -> Graph {
    parse(&format!("{DECLARATIONS}{trace}")).unwrap()
}

/// Logs what is asked of it. Its objects are numbered from 101.
#[derive(Default)]
struct Log {
    lines: Vec<String>,
    objects: u64,
}

impl Log {
    fn object(&mut self, how: String) -> u64 {
        self.objects += 1;
        self.lines.push(format!("{} = {how}", 100 + self.objects));
        100 + self.objects
    }
}

fn show(slots: &[Slot]) -> String {
    slots.iter().map(|slot| format!("{}:{}", slot.tag, slot.bits)).collect::<Vec<_>>().join(" ")
}

impl Heap for Log {
    fn allocate(&mut self, class: u16, length: u32, bytes: usize) -> u64 {
        self.object(format!("class {class}, length {length}, {bytes} bytes"))
    }

    fn initialize(&mut self, object: u64, offset: usize, storage: Storage, value: Slot) {
        self.lines.push(format!("{object}+{offset} = {storage} {}", show(&[value])));
    }

    fn store(&mut self, object: u64, offset: usize, storage: Storage, value: Slot) {
        self.lines.push(format!("store {object}+{offset} = {storage} {}", show(&[value])));
    }

    fn call(&mut self, _address: usize, args: &[Slot]) -> u64 {
        self.object(format!("call {}", show(args)))
    }
}

const SHARING: &str = "
    [p0, d1]
    i2 = unbox_i(d1, descr=integer)
    i3 = int_neg(i2)
    d4 = box(i3, descr=integer)
    guard_true(i2) [exit 8; at 1: d1, i2, 7; at 2: d4, node(v0), v2;
        setarrayitem_gc(p0, 2, node(v1), descr=Dyns);
        v0 = Node{next: v1, value: i3}; v1 = Node{next: v0}; v2 = join(v3); v3 = Dyns[nil, d4]]
    guard_true(i3) [exit 8 again]
    i5 = int_neg(i3)
    leave() [exit 9; at 1: d1, i2, 7; at 3: i5]";

#[test]
fn virtuals_are_built_once_per_exit_and_calls_get_finished_arguments() {
    let (data, _) = ResumeData::new(&graph(SHARING), Slots::Shared).unwrap();
    let (mut log, mut out) = (Log::default(), Resumed::default());
    let (saved, inputs) = ([Slot { tag: 9, bits: 33 }], [50, 11].map(|bits| Slot { tag: 1, bits }));
    data.rebuild(0, &saved, &inputs, &mut log, &mut out).unwrap();
    log.lines.extend(out.frames().map(|f| format!("at {}: {}", f.position, show(f.values))));
    assert_eq!(out.exit(), Some(8));
    expect![[r#"
        101 = class 1, length 0, 24 bytes
        102 = class 1, length 0, 24 bytes
        102+8 = ref 0:101
        101+8 = ref 0:102
        101+16 = int 0:33
        103 = class 2, length 2, 40 bytes
        103+8 = dyn 0:0
        103+24 = dyn 1:33
        104 = call 0:103
        store 50+40 = dyn 2:102
        at 1: 1:11 0:11 0:7
        at 2: 1:33 2:101 0:104"#]]
    .assert_eq(&log.lines.join("\n"));

    data.rebuild(0, &saved, &inputs, &mut log, &mut out).unwrap();
    assert_eq!(log.objects, 8);
    assert_eq!(data.rebuild(2, &saved, &inputs, &mut log, &mut out), Err(Error::WrongExit));
    assert_eq!(data.rebuild(0, &[], &inputs, &mut log, &mut out), Err(Error::WrongExit));
    assert_eq!(data.rebuild(0, &saved, &[], &mut log, &mut out), Err(Error::WrongExit));
}

#[test]
fn inputs_are_not_saved_and_slots_are_reused() {
    expect![[r#"
        # guards: 3, exits: 2, virtuals: 4, slots: 1, bytes: 183
        guard_true(i2) [exit 8;
                F0 at 1: d1, i2, 7;
                at 2: d4, node(v0), v1;
                setarrayitem_gc(p0, 2, node(v2), descr=Dyns);
                v0 = Node{next: v2, value: i3};
                v1 = join(v3);
                v2 = Node{next: v0};
                v3 = Dyns[nil, d4]]
            saves i3 in slot 0
        leave() [exit 9; F0; at 3: i5]
            saves i5 in slot 0
    "#]]
    .assert_eq(&listing(&graph(SHARING), Slots::Shared).unwrap());
}

#[test]
fn a_variable_that_a_loop_leaves_alone_is_stored_once() {
    let trace = "[i0]
        i1 = int_neg(i0)
        jump() -> L1
        L1: []
        guard_true(i0) [i1]
        i2 = int_neg(i1)
        guard_true(i2) [i2]
        jump() -> L1";
    let (_, plan) = ResumeData::new(&graph(trace), Slots::Shared).unwrap();
    let [outer, inner] = [0, 1].map(|exit| plan.save(plan.variables(exit)[0]).unwrap());
    assert_eq!((outer.filled, inner.filled), (Filled::AtDefinition, Filled::AtExits));
    // The second exit never comes back, so it may overwrite what only the first needs.
    assert_eq!(outer.slot, inner.slot);
}

/// `i1` waits through a loop, and is then passed for `i3`, which waits through another.
fn handover(second_loop_saves: &str) -> [Save; 2] {
    let trace = format!(
        "L0: [i0]
        i1 = int_neg(i0)
        jump() -> L1
        L1: []
        guard_no_interrupt() [i1]
        guard_true(i0) -> L1()
        guard_true(i0) -> L2(0)
        jump(i1) -> L2
        L2: [i3]
        jump() -> L3
        L3: []
        guard_no_interrupt() [i3]
        guard_no_interrupt() [{second_loop_saves}]
        jump() -> L3"
    );
    let (_, plan) = ResumeData::new(&graph(&trace), Slots::Shared).unwrap();
    [0, 1].map(|exit| plan.save(plan.variables(exit)[0]).unwrap())
}

#[test]
fn a_parameter_takes_over_the_slot_of_an_argument_that_it_does_not_interfere_with() {
    let [arg, param] = handover("");
    assert_eq!((param.slot, param.filled), (arg.slot, Filled::OnEdges));
    let [arg, param] = handover("i1");
    assert_ne!(param.slot, arg.slot);
    assert_eq!(param.filled, Filled::AtDefinition);
}

#[test]
fn a_long_chain_with_a_guard_at_each_link_takes_linear_space_and_no_stack() {
    let chain = |length: usize| {
        let link =
            |n| format!("guard_true(i0) [v{n}; v{n} = Node{{next: v{}, value: i1}}]\n", n - 1);
        let links: String = (1..length).map(link).collect();
        let start = "[i0]\ni1 = int_neg(i0)\nguard_true(i0) [v0; v0 = Node{}]";
        ResumeData::new(&graph(&format!("{start}\n{links}finish()")), Slots::Shared).unwrap().0
    };
    let (short, long) = (chain(10_000), chain(100_000));
    assert!(long.size() <= 11 * short.size(), "{} and {}", short.size(), long.size());
    let mut log = Log::default();
    long.rebuild(99_999, &[Slot::default()], &[], &mut log, &mut Resumed::default()).unwrap();
    assert_eq!(log.objects, 100_000);
}
