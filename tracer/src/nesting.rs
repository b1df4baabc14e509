//! Makes the usual way round a loop a loop of its own, and the rare ways an outer one.
//!
//! A loop that appends to an array has a path that grows it. So the array seems to change in every
//! iteration, and with a call in it the loop gets no strips. Once only the usual paths go straight
//! back to the header, they make a loop that changes little, and the optimizer treats it so.
//!
//! Invariant: an edge only comes to pass through a block that changes nothing, and jumps to its target.
//! So wrong odds cost time and nothing else.

use moonwake_ir::{
    Block, BlockId, Edge, Exit, Frame, FrameId, Graph, Op, OpClass, Opcode, Operand, Saved,
};

use crate::cycles::{At, Cycles};

/// A back edge is rare below this share of the iterations.
const RARE: f32 = 0.2;
/// The share that the other back edges must have together.
const USUAL: f32 = 0.8;
/// A larger loop would not be peeled, and has little to gain.
const MAX_BLOCKS: usize = 64;

/// Works on a graph that has odds.
pub fn set_rare_paths_apart(graph: &mut Graph) {
    let cycles = Cycles::of(graph);
    let headers = cycles.headers().filter(|&header| header > 0);
    let plans: Vec<_> =
        headers.filter_map(|at| Some((at, rare_edges(&cycles, graph, at)?))).collect();
    // The edges go first, while their positions hold.
    for (&(header, ref rare), outer) in plans.iter().zip((graph.blocks.len() as u32..).map(BlockId))
    {
        for (rank, index) in cycles.entries(header).chain(rare.iter().copied()) {
            if let Exit::Edge(edge) = &mut graph[cycles.block(rank)].ops[index].exit {
                edge.target = outer;
            }
        }
    }
    plans.iter().for_each(|&(header, _)| add_way_in(graph, cycles.block(header)));
}

/// A block that passes its parameters on to `header`, and takes over its invitation. What a rare
/// path has changed is then no more tested ahead than it was before.
fn add_way_in(graph: &mut Graph, header: BlockId) {
    let (inner, origin) = (graph[header].params.clone(), graph[header].ops[0].origin);
    let params: Vec<_> = inner.iter().map(|&param| graph.add_var(graph[param])).collect();
    let mut ops = Vec::new();
    if let Op { opcode: Opcode::GuardFutureCondition, exit: Exit::Resume(id), .. } =
        graph[header].ops[0]
    {
        let renamed = |value: Saved| {
            let position = inner.iter().position(|&param| value == Saved::Value(param.into()));
            position.map_or(value, |at| Saved::Value(params[at].into()))
        };
        graph[id].frame = copy_frames(graph, graph[id].frame, &renamed);
        ops.push(graph[header].ops.remove(0));
    }
    let args = params.iter().copied().map(Operand::Var).collect();
    let exit = Exit::Edge(Box::new(Edge { target: header, args }));
    ops.push(Op { exit, origin, ..Op::new(Opcode::Jump, &[]) });
    graph.add_block(Block { params, ops });
}

fn copy_frames(graph: &mut Graph, id: FrameId, renamed: &impl Fn(Saved) -> Saved) -> FrameId {
    let Frame { parent, position, values } = graph[id].clone();
    let parent = parent.map(|parent| copy_frames(graph, parent, renamed));
    graph.add_frame(Frame { parent, position, values: values.into_iter().map(renamed).collect() })
}

/// The ways from `header` to these back edges, unless they are long, or have a loop or another entry.
fn cycle(cycles: &Cycles, header: usize, edges: Vec<At>) -> Option<Vec<At>> {
    let ways = cycles.ways_to(header, edges);
    (ways.len() <= MAX_BLOCKS && cycles.are_plain(header, &ways)).then_some(ways)
}

/// The back edges of an innermost loop that had better go to an outer one.
fn rare_edges(cycles: &Cycles, graph: &Graph, header: usize) -> Option<Vec<At>> {
    cycles.back_edges(header).nth(1)?;
    let whole = cycle(cycles, header, cycles.back_edges(header).collect())?;
    let ops = |&at: &At| cycles.ops_until(graph, at);
    let calls = |blocks: &[At]| {
        let is_call = |op: &Op| matches!(op.opcode.class(), OpClass::Call | OpClass::Allocate);
        blocks.iter().flat_map(ops).any(is_call)
    };
    let mut shares = shares(cycles, graph, &whole);
    // Recordings mostly see a loop's first iterations, which do its growing and converting. So
    // whatever the odds say, a path that calls is taken for rare beside one that does not.
    let has_call = |edge: At| cycle(cycles, header, vec![edge]).is_none_or(|way| calls(&way));
    if !shares.iter().all(|edge| has_call(edge.0)) {
        shares.iter_mut().filter(|edge| has_call(edge.0)).for_each(|edge| edge.1 = 0.0);
    }
    let total: f32 = shares.iter().map(|edge| edge.1).sum();
    let (usual, rare): (Vec<_>, Vec<_>) = shares.iter().partition(|edge| edge.1 > RARE * total);
    let usual_share: f32 = usual.iter().map(|edge: &(At, f32)| edge.1).sum();
    (usual_share > USUAL * total && !rare.is_empty()).then_some(())?;
    let inner = cycle(cycles, header, usual.iter().map(|edge| edge.0).collect())?;

    let stores = |blocks| {
        let all = <[At]>::iter(blocks).flat_map(ops);
        all.filter(|op| op.opcode.class() == OpClass::Store).map(|op| op.descr)
    };
    let is_loaded = |descr| {
        let mut all = inner.iter().flat_map(ops);
        all.any(|op| op.opcode.class() == OpClass::Load && op.descr == descr)
    };
    // A call of a unit makes the usual paths forget as much as the rare ones could.
    let forgets = inner.iter().flat_map(ops).any(|op| op.opcode == Opcode::CallUnit);
    let size = |blocks: &[At]| blocks.iter().map(|end| end.1 + 1).sum::<usize>();
    let gains = calls(&whole) && !calls(&inner)
        || 2 * size(&inner) <= size(&whole)
        || stores(&whole).any(|it| is_loaded(it) && stores(&inner).all(|own| own != it));
    (gains && !forgets).then(|| rare.iter().map(|edge| edge.0).collect())
}

/// The back edges of a cycle, each with the share of the header's runs that take it.
fn shares(cycles: &Cycles, graph: &Graph, cycle: &[At]) -> Vec<(At, f32)> {
    let (mut arrivals, mut shares) = (vec![0.0; cycle.len()], Vec::new());
    arrivals[0] = 1.0;
    for (position, &(rank, end)) in cycle.iter().enumerate() {
        let (block, mut left) = (cycles.block(rank), arrivals[position]);
        let edges = graph[block].ops[..=end].iter().enumerate();
        let edges = edges.filter_map(|(index, op)| Some((index, op, op.edge()?.target)));
        for (number, (index, op, target)) in edges.enumerate() {
            let odds = graph.odds.get(&(block, number)).copied().unwrap_or(0.5);
            let taken = if op.is_branch() { left * odds } else { left };
            left -= taken;
            match cycle.binary_search_by_key(&cycles.rank(target), |end| end.0) {
                Ok(0) => shares.push(((rank, index), taken)),
                Ok(later) => arrivals[later] += taken,
                Err(_) => {}
            }
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use moonwake_optimizer::{Options, optimize};

    use super::*;

    const APPEND: &str = "
        array Ints of int
        class List { length: int, items: ref }
        function grow
        L0: [p0, i1]
        jump(0) -> L1
        L1: [i2]
        guard_future_condition() [p0, i1, i2]
        guard_no_interrupt() [p0, i1, i2]
        p3 = getfield_gc_r(p0, descr=List.items)
        i4 = arraylen_gc(p3, descr=Ints)
        i5 = uint_lt(i2, i4)
        guard_true(i5) -> L2()
        setarrayitem_gc(p3, i2, i2, descr=Ints)
        i6 = int_add(i2, 1)
        i7 = int_lt(i6, i1)
        guard_true(i7) [p0, i1, i6]
        jump(i6) -> L1
        L2: []
        call_n(p0, descr=grow)
        jump(i2) -> L1";

    /// The loop, once it has been set apart for these odds of its branch.
    fn nested(text: &str, odds: f32) -> Graph {
        let mut graph = moonwake_ir::parse(text).unwrap();
        graph.odds.insert((BlockId(1), 0), odds);
        set_rare_paths_apart(&mut graph);
        moonwake_ir::verify(&graph).unwrap();
        graph
    }

    fn is_vectorized(graph: &Graph) -> bool {
        !optimize(graph, &Options::default()).unwrap().vectors.is_empty()
    }

    #[test]
    fn a_loop_that_seldom_grows_its_array_runs_on_vectors() {
        assert!(is_vectorized(&nested(APPEND, 0.05)));
        assert!(is_vectorized(&nested(APPEND, 0.9)), "the odds are those of its first iterations");
        assert!(!is_vectorized(&moonwake_ir::parse(APPEND).unwrap()));
    }

    #[test]
    fn the_outer_header_takes_the_invitation() {
        let graph = nested(APPEND, 0.05);
        let first = |block: usize| graph.blocks[block].ops[0].opcode;
        assert_eq!([first(3), first(1)], [Opcode::GuardFutureCondition, Opcode::GuardNoInterrupt]);
    }

    #[test]
    fn a_path_without_a_call_stays_in_the_loop_unless_it_is_rare() {
        let text =
            APPEND.replace("call_n(p0, descr=grow)", "setfield_gc(p0, p0, descr=List.items)");
        assert_eq!([0.4, 0.05].map(|odds| nested(&text, odds).blocks.len()), [3, 4]);
    }
}
