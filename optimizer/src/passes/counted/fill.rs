//! A strip that only fills bytes: it stores a few, and then doubles them by copying.
//!
//! Invariant: each copy reads items that the strip has filled already, and writes none past its last.

use moonwake_ir::{Op, Opcode, Operand};

use super::writer::{Writer, edge};

/// So many items are stored one by one, which takes about as long as one copy.
pub const SEED: i64 = 16;

/// Does `store` for `count` iterations, which are more than [`SEED`]. The writer is left in the block
/// after that.
pub fn write(writer: &mut Writer, store: &Op, count: Operand) {
    let [array, first, value] = [0, 1, 2].map(|at| writer.first_value(store.args[at]));
    writer.origin = store.origin;
    for offset in 0..SEED {
        let args = [array, writer.add(first, offset), value];
        writer.push(Op { descr: store.descr, ..Op::new(Opcode::SetItem, &args) });
    }
    let (doubling, done) = (writer.new_block(), writer.new_block());
    writer.jump(edge(doubling, vec![Operand::int(SEED)]));

    writer.switch_to(doubling);
    let filled = writer.add_param(doubling, count);
    let left = writer.compute(Opcode::IntSub, &[count, filled]);
    let more = writer.compute(Opcode::IntMin, &[filled, left]);
    let args = [array, array, first, writer.compute(Opcode::IntAdd, &[first, filled]), more];
    writer.push(Op { descr: store.descr, ..Op::new(Opcode::CopyItems, &args) });
    let filled = writer.compute(Opcode::IntAdd, &[filled, more]);
    writer.repeat_until([filled, count], edge(doubling, vec![filled]), edge(done, Vec::new()));
    writer.switch_to(done);
}
