//! Gives each value a register or a slot, by a linear scan that never splits an interval.
//!
//! Invariant: values whose intervals overlap have different places, but a result may take that of
//! an argument which its instruction is the last to read. What lives across a call is in a register
//! that calls preserve, or in a slot.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use cranelift_codegen::ir::types::F64;
use cranelift_codegen::ir::{Function, Value};
use rustc_hash::FxHashMap;

use super::assembler::{RBP, RBX, RDI, RSI, Register};
use super::survey::{Form, Life, Survey};

/// `rax`, `rcx`, `rdx` and the last two float registers are left for the code of one instruction.
pub const INTEGER: [Register; 12] = [RSI, RDI, 8, 9, 10, 11, RBX, RBP, 12, 13, 14, 15];
const PRESERVED: &[Register] = INTEGER.split_at(6).1;
/// Float registers are numbered from 16 here.
pub const FLOAT: [Register; 14] = [16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29];

/// Where the bits of a value are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Nowhere,
    Integer(Register),
    Float(Register),
    /// In the word this far above the stack pointer.
    Slot(i32),
    Constant(u64),
    /// They are the stack pointer plus this.
    Address(i32),
}

impl Place {
    pub fn of_register(register: Register) -> Place {
        if register < 16 { Place::Integer(register) } else { Place::Float(register - 16) }
    }
}

/// A register whose value waits in a slot during a call.
#[derive(Clone, Copy)]
pub struct Shelter {
    pub register: Place,
    pub slot: Place,
    /// The value has been there since its definition.
    pub is_filled: bool,
}

pub struct Allocation {
    places: Vec<Place>,
    /// The registers that the function must restore.
    pub saved: Vec<Register>,
    /// By call: the registers that are restored after it.
    pub sheltered: Vec<Vec<Shelter>>,
    /// The values that are stored where they are defined, and their slots.
    pub stored_early: FxHashMap<Value, Place>,
    pub frame_size: i32,
}

impl Allocation {
    /// One in which nothing has a place yet.
    pub fn new(function: &Function, survey: &Survey) -> Allocation {
        Allocation {
            places: vec![Place::Nowhere; function.dfg.num_values()],
            saved: Vec::new(),
            sheltered: vec![Vec::new(); survey.calls.len()],
            stored_early: FxHashMap::default(),
            frame_size: survey.frame_size,
        }
    }

    pub fn set(&mut self, value: Value, place: Place) {
        self.places[value.as_u32() as usize] = place;
    }

    pub fn new_slot(&mut self) -> i32 {
        self.frame_size += 8;
        self.frame_size - 8
    }

    #[inline]
    pub fn place(&self, survey: &Survey, value: Value) -> Place {
        let value = survey.source(value);
        match survey.life(value).form {
            Form::Constant(bits) => Place::Constant(bits),
            Form::Address(offset) => Place::Address(offset),
            _ => self.places[value.as_u32() as usize],
        }
    }
}

/// Whether a register serves `a` less well than `b`: it has fewer uses for each position.
fn is_sparser(a: &Life, b: &Life) -> bool {
    let length = |life: &Life| u64::from(life.end - life.start) + 1;
    u64::from(a.weight) * length(b) < u64::from(b.weight) * length(a)
}

/// The function and its calls must have the C convention.
pub fn allocate(function: &Function, survey: &Survey) -> Allocation {
    let mut registers: Vec<Option<Register>> = vec![None; function.dfg.num_values()];
    let mut holders: [Option<Value>; 32] = [None; 32];
    let mut free_from = [0; 32];
    let mut calls = &survey.calls[..];
    for &value in &survey.kept {
        let life = survey.life(value);
        while calls.first().is_some_and(|call| call.position <= life.start) {
            calls = &calls[1..];
        }
        let crosses_call = calls.first().is_some_and(|call| call.position < life.end);
        let candidates: &[Register] = match (function.dfg.value_type(value), crosses_call) {
            (F64, true) => &[],
            (F64, false) => &FLOAT,
            (_, true) => PRESERVED,
            (_, false) => &INTEGER,
        };
        let is_free = |register: &Register| free_from[usize::from(*register)] <= life.start;
        let partner = life.partner.and_then(|partner| registers[partner.as_u32() as usize]);
        let held = |register: Register| holders[usize::from(register)].map(|v| survey.life(v));
        let sparsest = || {
            let lives = candidates.iter().filter_map(|&register| Some((register, held(register)?)));
            let found = lives.reduce(|a, b| if is_sparser(b.1, a.1) { b } else { a });
            found.filter(|(_, other)| is_sparser(other, life)).map(|(register, _)| register)
        };
        let chosen = partner
            .filter(|register| is_free(register) && candidates.contains(register))
            .or_else(|| candidates.iter().copied().find(is_free))
            .or_else(sparsest);
        let Some(register) = chosen else { continue };
        let evicted = holders[usize::from(register)].replace(value).filter(|_| !is_free(&register));
        evicted.inspect(|evicted| registers[evicted.as_u32() as usize] = None);
        (registers[value.as_u32() as usize], free_from[usize::from(register)]) =
            (Some(register), life.end);
    }

    let (mut allocation, mut slots) = (Allocation::new(function, survey), BinaryHeap::new());
    for &value in &survey.kept {
        let (life, index) = (survey.life(value), value.as_u32() as usize);
        allocation.places[index] = match registers[index] {
            Some(register) => Place::of_register(register),
            None => {
                let is_free = slots.peek().is_some_and(|&Reverse((end, _))| end <= life.start);
                let free = is_free.then(|| slots.pop()).flatten().map(|Reverse((_, slot))| slot);
                let slot = free.unwrap_or_else(|| allocation.new_slot());
                slots.push(Reverse((life.end, slot)));
                Place::Slot(slot)
            }
        };
    }
    let is_used = |register: &Register| holders[usize::from(*register)].is_some();
    Allocation { saved: PRESERVED.iter().copied().filter(is_used).collect(), ..allocation }
}
