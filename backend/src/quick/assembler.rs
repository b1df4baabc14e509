//! Encodes x86-64 instructions, and resolves jumps.
//!
//! Invariant: every jump has a 32-bit distance, so no instruction moves once it is written.

use rustc_hash::FxHashMap;

pub type Register = u8;

pub const RAX: Register = 0;
pub const RCX: Register = 1;
pub const RDX: Register = 2;
pub const RBX: Register = 3;
pub const RSP: Register = 4;
pub const RBP: Register = 5;
pub const RSI: Register = 6;
pub const RDI: Register = 7;

/// The operand of an instruction that may be a register or memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(Register),
    /// The index is a register, and how far it is shifted.
    Memory {
        base: Register,
        index: Option<(Register, u8)>,
        offset: i32,
    },
}

impl Operand {
    pub fn stack(offset: i32) -> Operand {
        Operand::Memory { base: RSP, index: None, offset }
    }
}

/// What comes before the opcode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Byte,
    /// Of 16 bits. It only takes a constant that fits a byte.
    Short,
    Half,
    Word,
    /// A float instruction with this prefix.
    Float(u8),
    /// The same, whose integer operand is a word.
    FloatAndWord(u8),
}

/// The low bits of the opcodes that test the flags. The lowest inverts the test.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Condition(pub u8);

impl Condition {
    pub const OVERFLOW: Condition = Condition(0x0);
    pub const BELOW: Condition = Condition(0x2);
    pub const EQUAL: Condition = Condition(0x4);
    pub const ABOVE: Condition = Condition(0x7);
    pub const PARITY: Condition = Condition(0xA);
    pub const LESS: Condition = Condition(0xC);
    pub const GREATER: Condition = Condition(0xF);

    pub fn inverse(self) -> Condition {
        Condition(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Label(pub u32);

#[derive(Default)]
pub struct Assembler {
    bytes: Vec<u8>,
    labels: Vec<u32>,
    /// Where each jump ends, and its target.
    jumps: Vec<(u32, Label)>,
    /// The float constants, which follow the code.
    floats: FxHashMap<u64, Label>,
}

impl Assembler {
    /// The first `labels` exist already.
    pub fn new(labels: usize, expected_size: usize) -> Assembler {
        let bytes = Vec::with_capacity(expected_size);
        Assembler {
            bytes,
            labels: vec![0; labels],
            jumps: Vec::with_capacity(labels),
            floats: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    /// An instruction whose other operand is `register`, or whose opcode that number extends.
    pub fn op(&mut self, width: Width, opcode: &[u8], register: Register, operand: Operand) {
        let (base, index) = match operand {
            Operand::Register(register) => (register, None),
            Operand::Memory { base, index, .. } => (base, index),
        };
        match width {
            Width::Float(prefix) | Width::FloatAndWord(prefix) => self.bytes.push(prefix),
            Width::Short => self.bytes.push(0x66),
            Width::Byte | Width::Half | Width::Word => {}
        }
        let is_wide = matches!(width, Width::Word | Width::FloatAndWord(_));
        let high_index = index.map_or(0, |(index, _)| index >> 3);
        let rex = u8::from(is_wide) << 3 | register >> 3 << 2 | high_index << 1 | base >> 3;
        // Without this prefix, four of the byte registers would be others.
        let is_renamed = register >= RSP || matches!(operand, Operand::Register(RSP..));
        if rex != 0 || width == Width::Byte && is_renamed {
            self.bytes.push(0x40 | rex);
        }
        opcode.iter().for_each(|&byte| self.bytes.push(byte));
        let (register, base) = ((register & 7) << 3, base & 7);
        let Operand::Memory { offset, .. } = operand else {
            return self.bytes.push(0xC0 | register | base);
        };
        let mode = match i8::try_from(offset) {
            Ok(0) if base != RBP => 0x00,
            Ok(_) => 0x40,
            Err(_) => 0x80,
        };
        match index {
            None if base != RSP => self.bytes.push(mode | register | base),
            _ => {
                let (index, shift) = index.unwrap_or((RSP, 0));
                self.bytes(&[mode | register | RSP, shift << 6 | (index & 7) << 3 | base]);
            }
        }
        match mode {
            0x40 => self.bytes.push(offset as u8),
            0x80 => self.bytes(&offset.to_le_bytes()),
            _ => {}
        }
    }

    /// `add`, `or`, `and`, `sub`, `xor` or `cmp`, by its number, with a constant.
    pub fn op_immediate(&mut self, width: Width, number: u8, operand: Operand, immediate: i32) {
        if width == Width::Byte || i8::try_from(immediate).is_ok() {
            self.op(width, &[if width == Width::Byte { 0x80 } else { 0x83 }], number, operand);
            self.bytes.push(immediate as u8);
        } else {
            self.op(width, &[0x81], number, operand);
            self.bytes(&immediate.to_le_bytes());
        }
    }

    /// An instruction that has its register in its opcode.
    pub fn short_op(&mut self, is_wide: bool, opcode: u8, register: Register) {
        let rex = u8::from(is_wide) << 3 | register >> 3;
        if rex != 0 {
            self.bytes.push(0x40 | rex);
        }
        self.bytes.push(opcode | register & 7);
    }

    /// Leaves the flags alone.
    pub fn load_constant(&mut self, register: Register, bits: u64) {
        if let Ok(half) = u32::try_from(bits) {
            self.short_op(false, 0xB8, register);
            self.bytes(&half.to_le_bytes());
        } else if let Ok(half) = i32::try_from(bits as i64) {
            self.op(Width::Word, &[0xC7], 0, Operand::Register(register));
            self.bytes(&half.to_le_bytes());
        } else {
            self.short_op(true, 0xB8, register);
            self.bytes(&bits.to_le_bytes());
        }
    }

    /// Leaves the flags alone.
    pub fn load_float(&mut self, register: Register, bits: u64) {
        if bits == 0 {
            return self.op(Width::Half, &[0x0F, 0x57], register, Operand::Register(register));
        }
        let label = self.floats.get(&bits).copied().unwrap_or_else(|| self.new_label());
        self.floats.insert(bits, label);
        // Its address is a distance from the instruction's end, like that of a jump.
        self.bytes(&[
            0xF2,
            0x40 | register >> 3 << 2,
            0x0F,
            0x10,
            (register & 7) << 3 | 5,
            0,
            0,
            0,
            0,
        ]);
        self.jumps.push((self.bytes.len() as u32, label));
    }

    pub fn new_label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() as u32 - 1)
    }

    pub fn bind(&mut self, label: Label) {
        self.labels[label.0 as usize] = self.bytes.len() as u32;
    }

    pub fn jump(&mut self, condition: Option<Condition>, target: Label) {
        match condition {
            Some(Condition(code)) => self.bytes(&[0x0F, 0x80 | code, 0, 0, 0, 0]),
            None => self.bytes(&[0xE9, 0, 0, 0, 0]),
        }
        self.jumps.push((self.bytes.len() as u32, target));
    }

    pub fn call(&mut self, target: Label) {
        self.bytes(&[0xE8, 0, 0, 0, 0]);
        self.jumps.push((self.bytes.len() as u32, target));
    }

    /// An AVX instruction on the lowest floats of `first` and `second`.
    pub fn float_op(&mut self, opcode: u8, to: Register, first: Register, second: Register) {
        let inverted_high_bits = !(to >> 3 << 7 | second >> 3 << 5) & 0xE0;
        let operands = 0xC0 | (to & 7) << 3 | second & 7;
        self.bytes(&[0xC4, inverted_high_bits | 1, (!first & 15) << 3 | 3, opcode, operands]);
    }

    /// The high word of the product of `rdx` and `factor`, by an instruction of BMI2.
    pub fn multiply_high(&mut self, to: Register, factor: Register) {
        let inverted_high_bits = !(to >> 3 << 7 | factor >> 3 << 5) & 0xE0;
        let operands = 0xC0 | (to & 7) << 3 | factor & 7;
        self.bytes(&[0xC4, inverted_high_bits | 2, 0x83 | (!to & 15) << 3, 0xF6, operands]);
    }

    /// Pads the code with instructions that do nothing, up to a multiple of `size`.
    pub fn align(&mut self, size: usize) {
        const NOPS: [&[u8]; 4] =
            [&[0x90], &[0x66, 0x90], &[0x0F, 0x1F, 0x40, 0], &[0x0F, 0x1F, 0x84, 0, 0, 0, 0, 0]];
        while let missing @ 1.. = self.bytes.len().wrapping_neg() % size {
            // Up to three prefixes lengthen one for free.
            let nop = NOPS[missing.ilog2().min(3) as usize];
            self.bytes(&[0x66; 3][..(missing - nop.len()).min(3)]);
            self.bytes(nop);
        }
    }

    pub fn finish(mut self) -> Vec<u8> {
        for (bits, label) in std::mem::take(&mut self.floats) {
            self.align(8);
            self.bind(label);
            self.bytes(&bits.to_le_bytes());
        }
        for (end, Label(label)) in self.jumps {
            let distance = self.labels[label as usize].wrapping_sub(end);
            self.bytes[end as usize - 4..end as usize].copy_from_slice(&distance.to_le_bytes());
        }
        self.bytes
    }
}
