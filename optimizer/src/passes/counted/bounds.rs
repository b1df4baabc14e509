//! Finds the guards of a loop that compare a counter with a limit, and counts how long they hold.
//!
//! Invariant: the *room* of a comparison is a distance that its rising or falling side can go without
//! wrapping and without changing the outcome. It is only believed if it is positive as a signed
//! integer, and if the comparison holds at first.

use moonwake_ir::{Graph, Kind, Op, Opcode, Operand, Origin};

use super::affine::{Affine, Slope};
use super::body::{At, Body};
use super::writer::Writer;

/// The most iterations between two polls.
const MAX_STRIP: i64 = 8192;

/// A comparison that must hold for the loop to go on.
#[derive(Clone, Copy)]
struct Check {
    at: At,
    origin: Option<Origin>,
    comparison: Opcode,
    counter: Operand,
    limit: Operand,
    /// How much closer they come, or further apart, in each iteration.
    slope: Slope,
}

/// The guards that a strip goes without.
pub struct Checks {
    checks: Vec<Check>,
    polls: Vec<(At, Option<Origin>)>,
}

/// Each comparison with its opposite, and with the one that takes its arguments the other way round.
const COMPARISONS: [[Opcode; 3]; 10] = {
    use Opcode::*;
    [
        [IntLt, IntGe, IntGt],
        [IntLe, IntGt, IntGe],
        [IntGt, IntLe, IntLt],
        [IntGe, IntLt, IntLe],
        [UintLt, UintGe, UintGt],
        [UintLe, UintGt, UintGe],
        [UintGt, UintLe, UintLt],
        [UintGe, UintLt, UintLe],
        [IntEq, IntNe, IntEq],
        [IntNe, IntEq, IntNe],
    ]
};

fn related(comparison: Opcode) -> Option<[Opcode; 3]> {
    COMPARISONS.into_iter().find(|row| row[0] == comparison)
}

impl Check {
    fn new(graph: &Graph, body: &Body, affine: &Affine, at: At, guard: &Op) -> Option<Check> {
        let holds = body.stays_by_passing(at)? != (guard.opcode == Opcode::GuardFalse);
        let (comparison, a, b) = match (guard.opcode, &guard.args[..]) {
            (Opcode::GuardValue, &[a, b]) if graph.kind(a) == Kind::Int => (Opcode::IntEq, a, b),
            (Opcode::GuardTrue | Opcode::GuardFalse, &[tested]) => {
                match tested.as_var().and_then(|var| body.definition(var)) {
                    Some(op) if related(op.opcode).is_some() => (op.opcode, op.args[0], op.args[1]),
                    _ => (Opcode::IntNe, tested, Operand::int(0)),
                }
            }
            _ => return None,
        };
        let comparison = related(comparison)?[usize::from(!holds)];
        let slopes = (affine.any_slope(a)?, affine.any_slope(b)?);
        let (comparison, counter, limit, slope) = match slopes {
            (Slope::FLAT, Slope::FLAT) => (comparison, a, b, Slope::FLAT),
            (left, right)
                if left == right && matches!(comparison, Opcode::IntEq | Opcode::IntNe) =>
            {
                (comparison, a, b, Slope::FLAT)
            }
            _ if comparison == Opcode::IntEq => return None,
            (slope, Slope::FLAT) => (comparison, a, b, slope),
            (Slope::FLAT, slope) => (related(comparison)?[2], b, a, slope),
            // Two counters that close in on each other stay between their first values.
            (left, right)
                if left.times.signum() != right.times.signum() && comparison != Opcode::IntNe =>
            {
                let (origin, slope) = (guard.origin, left.plus(-1, right)?);
                let check = Check { at, origin, comparison, counter: a, limit: b, slope };
                return check.approaches().then_some(check);
            }
            _ => return None,
        };
        Some(Check { at, origin: guard.origin, comparison, counter, limit, slope })
    }

    /// Whether the counter moves towards the limit.
    fn approaches(&self) -> bool {
        use Opcode::*;
        match self.comparison {
            _ if self.slope.times == 0 => false,
            IntLt | IntLe | UintLt | UintLe => self.slope.times > 0,
            IntGt | IntGe | UintGt | UintGe => self.slope.times < 0,
            _ => true,
        }
    }

    /// Tests the first iteration, and gives the room, if that is limited.
    fn write(&self, writer: &mut Writer) -> Option<Operand> {
        let (counter, limit) = (writer.first_value(self.counter), writer.first_value(self.limit));
        let holds = writer.compute(self.comparison, &[counter, limit]);
        writer.require(holds);
        // A counter that moves away from its limit must not wrap around to it.
        let far = match self.comparison {
            _ if self.slope.times == 0 => return None,
            _ if self.approaches() => limit,
            _ if self.slope.times > 0 => Operand::int(i64::MAX),
            Opcode::UintLt | Opcode::UintLe => Operand::int(0),
            _ => Operand::int(i64::MIN / 2),
        };
        let ends = if self.slope.times > 0 { [far, counter] } else { [counter, far] };
        Some(writer.compute(Opcode::IntSub, &ends))
    }
}

/// How many steps fit in `room`.
fn steps(writer: &mut Writer, room: Operand, step: Operand) -> Operand {
    match step.as_int().filter(|step| step.count_ones() == 1) {
        Some(step) => writer.compute(Opcode::IntRshift, &[room, Operand::int(step.ilog2().into())]),
        None => writer.compute(Opcode::IntFloorDiv, &[room, step]),
    }
}

impl Checks {
    /// The checks of a loop, unless none of them ends it.
    pub fn find(graph: &Graph, body: &Body, affine: &Affine) -> Option<Checks> {
        let check = |(at, op)| Check::new(graph, body, affine, at, op);
        let mut checks: Vec<_> = body.numbered_ops().filter_map(check).collect();
        // The test that ends the loop leads to a block. It comes first, to turn a short loop away.
        let leaves_graph = |at: At| body.blocks()[at.0].1.ops[at.1].edge().is_none();
        checks.reverse();
        checks.sort_by_key(|check| (!check.approaches(), leaves_graph(check.at)));
        let polls = body.numbered_ops().filter(|&(at, _)| body.is_poll(at));
        let polls = polls.map(|(at, op)| (at, op.origin)).collect();
        checks.first()?.approaches().then_some(Checks { checks, polls })
    }

    pub fn covers(&self, at: At) -> bool {
        self.checks.iter().any(|check| check.at == at) || self.polls.iter().any(|poll| poll.0 == at)
    }

    fn has_poll(&self) -> bool {
        !self.polls.is_empty()
    }

    pub fn origins(&self) -> impl Iterator<Item = Option<Origin>> {
        self.checks.iter().map(|check| check.origin).chain(self.polls.iter().map(|poll| poll.1))
    }

    /// Goes to the loop as it was unless `least` iterations are sure to pass, and gives how many are.
    pub fn write(&self, writer: &mut Writer, least: i64) -> Operand {
        let require_enough = |writer: &mut Writer, room, step| {
            let needed = writer.multiply(step, least);
            let is_enough = writer.compute(Opcode::IntGe, &[room, needed]);
            writer.require(is_enough);
        };
        // The least room for each size of step, since a division is slow.
        let mut rooms: Vec<(Operand, Operand)> = Vec::new();
        for check in &self.checks {
            let Some(room) = check.write(writer) else { continue };
            let step = writer.step(check.slope);
            if rooms.is_empty() {
                require_enough(writer, room, step);
            }
            match rooms.iter_mut().find(|other| other.1 == step) {
                Some((least, _)) if *least == room => {}
                Some((least, _)) => *least = writer.compute(Opcode::IntMin, &[*least, room]),
                None => rooms.push((room, step)),
            }
        }
        let mut counts: Vec<_> = rooms.iter().map(|it| steps(writer, it.0, it.1)).collect();
        counts.extend(self.has_poll().then_some(Operand::int(MAX_STRIP)));
        let fewest = counts.into_iter().reduce(|a, b| writer.compute(Opcode::IntMin, &[a, b]));
        let fewest = fewest.expect("one check approaches its limit");
        require_enough(writer, fewest, Operand::int(1));
        if self.has_poll() {
            writer.poll();
        }
        fewest
    }
}
