//! Where a frame is, as far as a trace knows: in its function, and on the stack.
//!
//! Invariant: a position and the values of its live slots are all that rebuilding the frame needs.

use std::rc::Rc;

use moonwake_heap::{Gc, Proto, Resumer, Want};
use moonwake_syntax::{Instr, Pc};

use super::anchors::Flow;

/// How a frame hangs on its caller. Offsets count from the start of the unit's outermost frame,
/// whose own results go wherever the unit was entered with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    pub start: u32,
    pub results: u32,
    pub want: Want,
    pub is_tail: bool,
}

impl Link {
    pub const ROOT: Link = Link { start: 0, results: 0, want: Want::ALL, is_tail: false };
}

/// What a frame is doing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Activity {
    /// It is about to run `pc`. Open values, if there are any, end at offset `top`.
    Running { proto: Gc<Proto>, pc: Pc, top: Option<u32> },
    /// Its instruction `pc` waits for the frame that starts at offset `callee`.
    Calling { proto: Gc<Proto>, pc: Pc, callee: u32 },
    /// It is a native that has resumed a coroutine, which is its one argument. The frames after it
    /// are that coroutine's, and only its stack knows where the first one's results go.
    Resuming(Resumer),
    /// It is `error` with so many arguments, and waits for the message handler.
    Raising { args: u32 },
    /// It is a call that was not inlined. Its one value is the count that the call gave.
    Outside,
}

/// One frame.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Position {
    pub link: Link,
    pub varargs: u32,
    pub activity: Activity,
}

impl Position {
    pub fn base(&self) -> u32 {
        self.link.start + self.varargs + 1
    }

    /// The offsets of the slots that resuming here needs.
    pub fn live_slots(&self, flow_of: impl Fn(Gc<Proto>) -> Rc<Flow>) -> Box<[u32]> {
        let base = self.base();
        let mut slots: Vec<u32> = (self.link.start..base).collect();
        let registers = |proto: Gc<Proto>, pc: Pc| {
            let live = flow_of(proto).live[pc as usize];
            live.iter().map(|reg| base + u32::from(reg)).collect::<Vec<_>>()
        };
        match self.activity {
            Activity::Outside => slots.clear(),
            Activity::Resuming(_) => slots.push(base),
            Activity::Raising { args } => slots.extend(base..base + args),
            Activity::Running { proto, pc, top } => {
                slots.extend(registers(proto, pc));
                if let Some(top) = top {
                    slots.extend(base + first_open_register(proto, pc)..top);
                }
            }
            Activity::Calling { proto, pc, callee } => {
                slots.extend(registers(proto, pc).into_iter().filter(|&slot| slot < callee));
                match proto.instr(pc) {
                    Instr::Method { dst, .. } => slots.push(base + u32::from(dst) + 1),
                    Instr::Close { open: true, .. } => {
                        slots.extend(base + first_open_register(proto, pc)..callee);
                    }
                    _ => {}
                }
            }
        }
        slots.sort_unstable();
        slots.dedup();
        slots.into()
    }
}

/// Where the open values start that wait at `pc`.
fn first_open_register(proto: Gc<Proto>, pc: Pc) -> u32 {
    let producer = (0..pc).rev().find_map(|pc| match proto.instr(pc) {
        Instr::Call { func, .. } | Instr::TailCall { func, .. } => Some(func),
        Instr::Vararg { dst, .. } => Some(dst),
        _ => None,
    });
    producer.map_or(0, u32::from)
}
