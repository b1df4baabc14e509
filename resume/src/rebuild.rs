//! Rebuilds the guest's frames after a guard fails.
//!
//! Invariant: each virtual is built once per exit, so identity and cycles survive. An object is
//! allocated before its parts are built, and a call is made after. The guest's collector does not
//! run meanwhile. Nothing recurses, and a reused [`Resumed`] allocates nothing of its own.

use std::ops::Range;

use moonwake_ir::{Slot, Storage};

use crate::format::{self, Reader};
use crate::{Error, ResumeData};

/// The guest's memory, as rebuilding needs it. Objects are named by their addresses.
pub trait Heap {
    /// Makes an object of `bytes` that is zero, but for the class number and length in its header.
    fn allocate(&mut self, class: u16, length: u32, bytes: usize) -> u64;

    /// Writes `value` at `offset` in an object that `allocate` has just made.
    fn initialize(&mut self, object: u64, offset: usize, storage: Storage, value: Slot);

    /// Writes `value` at `offset` in any object, with the write barrier.
    fn store(&mut self, object: u64, offset: usize, storage: Storage, value: Slot);

    /// Calls the function that a descriptor gives the `address` of, and gives its reference.
    fn call(&mut self, address: usize, args: &[Slot]) -> u64;
}

/// The state that the guest resumes with. Reuse one from exit to exit.
#[derive(Clone, Debug, Default)]
pub struct Resumed {
    exit: Option<u32>,
    /// The position of each frame and its part of `values`, innermost first.
    frames: Vec<(u32, Range<usize>)>,
    values: Vec<Slot>,
    builder: Builder,
}

/// One of the guest's frames.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResumedFrame<'a> {
    /// Where it resumes.
    pub position: u32,
    /// Its values, in the snapshot's order. Those that are not dynamic have tag 0.
    pub values: &'a [Slot],
}

impl Resumed {
    /// The guest's name for the way out.
    #[inline]
    pub fn exit(&self) -> Option<u32> {
        self.exit
    }

    /// The frames, outermost first. There is at least one after a rebuild.
    #[inline]
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = ResumedFrame<'_>> + ExactSizeIterator {
        self.frames.iter().rev().map(|(position, range)| ResumedFrame {
            position: *position,
            values: &self.values[range.clone()],
        })
    }
}

/// The working memory for building virtuals.
#[derive(Clone, Debug, Default)]
struct Builder {
    /// Counts rebuilds, so that `built` never needs clearing.
    round: u64,
    /// For each virtual, the round in which it was last built, and its address then.
    built: Vec<(u64, u64)>,
    unfinished: Vec<Unfinished>,
    args: Vec<Slot>,
}

/// A virtual that still lacks parts.
#[derive(Clone, Copy, Debug)]
struct Unfinished {
    number: usize,
    /// Where its next part is encoded, and how many are left.
    at: usize,
    remaining: usize,
    form: Form,
}

#[derive(Clone, Copy, Debug)]
enum Form {
    Object,
    Array { next_offset: usize, storage: Storage },
    Call { address: usize, first_arg: usize },
}

struct Sources<'a> {
    data: &'a ResumeData,
    saved: &'a [Slot],
    inputs: &'a [Slot],
}

impl ResumeData {
    /// Builds the virtuals of an exit in `heap`, performs its pending stores, and fills `out`.
    ///
    /// `saved` holds the exit's variables in the slots of the [`Plan`](crate::Plan), and `inputs`
    /// holds what the graph was entered with.
    pub fn rebuild(
        &self,
        exit_index: usize,
        saved: &[Slot],
        inputs: &[Slot],
        heap: &mut impl Heap,
        out: &mut Resumed,
    ) -> Result<(), Error> {
        let exit = self.exits.get(exit_index).ok_or(Error::WrongExit)?;
        if saved.len() < exit.slot_count as usize || inputs.len() < self.input_count {
            return Err(Error::WrongExit);
        }
        let sources = Sources { data: self, saved, inputs };
        let Resumed { exit: name, frames, values, builder } = out;
        builder.round += 1;
        if builder.built.len() < self.virtuals.len() {
            builder.built.resize(self.virtuals.len(), (0, 0));
        }
        frames.clear();
        values.clear();

        let mut header = Reader { bytes: &self.bytes, at: exit.start };
        *name = header.number().checked_sub(1).map(|name| name as u32);
        let mut next = Some(header.number());
        while let Some(at) = next {
            let mut reader = Reader { bytes: &self.bytes, at };
            next = reader.number().checked_sub(1);
            let (position, count) = (reader.number() as u32, reader.number());
            frames.push((position, values.len()..values.len() + count));
            let first = values.len();
            values.resize(first + count, Slot::default());
            let mut rest = &mut values[first..];
            while let [value, after @ ..] = read_plain_values(&mut reader, &sources, rest) {
                (*value, rest) = (builder.value(&mut reader, &sources, heap), after);
            }
        }
        for _ in 0..header.number() {
            let object = builder.value(&mut header, &sources, heap).bits;
            let index = builder.value(&mut header, &sources, heap).bits as usize;
            let (offset, storage) = header.place();
            let value = builder.value(&mut header, &sources, heap);
            let offset = offset.wrapping_add(index.wrapping_mul(storage.size() as usize));
            heap.store(object, offset, storage, value);
        }
        Ok(())
    }
}

/// Fills `values` up to the first that is virtual or has a long number, and gives the rest. Exits
/// differ too much for branches to be predicted, so the forms of a value share one path.
#[inline(always)]
fn read_plain_values<'a>(
    reader: &mut Reader,
    sources: &Sources,
    mut values: &'a mut [Slot],
) -> &'a mut [Slot] {
    let tables = [sources.saved, sources.inputs, &sources.data.constants, &[]];
    while !values.is_empty()
        && let Some(&[form, second, third]) = reader.bytes[reader.at..].first_chunk()
    {
        let has_tag = form & format::HAS_TAG != 0;
        let (tag, index) = std::hint::select_unpredictable(has_tag, (second, third), (0, second));
        let table = tables[usize::from(form & format::SOURCE_MASK)];
        let Some(found) = table.get(usize::from(index)).filter(|_| index < 0x80) else { break };
        let tag = std::hint::select_unpredictable(form & format::KEEPS_TAG != 0, found.tag, tag);
        values[0] = Slot { tag, bits: found.bits };
        (values, reader.at) = (&mut values[1..], reader.at + 2 + usize::from(has_tag));
    }
    values
}

impl Builder {
    /// Reads a value, and gives with it the number of the virtual that it still lacks, if any.
    #[inline(always)]
    fn read(&self, reader: &mut Reader, sources: &Sources) -> (Slot, Option<usize>) {
        let form = reader.byte();
        let tag = if form & format::HAS_TAG != 0 { reader.byte() } else { 0 };
        let index = reader.number();
        let found = match form & format::SOURCE_MASK {
            format::SLOT => sources.saved[index],
            format::INPUT => sources.inputs[index],
            format::CONSTANT => sources.data.constants[index],
            _ => {
                let (round, bits) = self.built[index];
                return (Slot { tag, bits }, (round != self.round).then_some(index));
            }
        };
        let tag = if form & format::KEEPS_TAG != 0 { found.tag } else { tag };
        (Slot { tag, bits: found.bits }, None)
    }

    #[inline(always)]
    fn value(&mut self, reader: &mut Reader, sources: &Sources, heap: &mut impl Heap) -> Slot {
        match self.read(reader, sources) {
            (slot, None) => slot,
            (Slot { tag, .. }, Some(number)) => {
                Slot { tag, bits: self.build(number, sources, heap) }
            }
        }
    }

    /// Builds a virtual and all that it leads to, depth first.
    #[inline(never)]
    fn build(&mut self, root: usize, sources: &Sources, heap: &mut impl Heap) -> u64 {
        let mut current = self.start(root, sources.data, heap);
        loop {
            if current.remaining == 0 {
                if let Form::Call { address, first_arg } = current.form {
                    let result = heap.call(address, &self.args[first_arg..]);
                    self.built[current.number] = (self.round, result);
                    self.args.truncate(first_arg);
                }
                let Some(parent) = self.unfinished.pop() else { return self.built[root].1 };
                current = parent;
                continue;
            }
            let mut reader = Reader { bytes: &sources.data.bytes, at: current.at };
            let (offset, storage) = match current.form {
                Form::Object => reader.place(),
                Form::Array { next_offset, storage } => (next_offset, storage),
                Form::Call { .. } => (0, Storage::Dyn),
            };
            let (part, missing) = self.read(&mut reader, sources);
            if let Some(number) = missing {
                // This part is read again once its virtual exists.
                self.unfinished.push(current);
                current = self.start(number, sources.data, heap);
                continue;
            }
            (current.at, current.remaining) = (reader.at, current.remaining - 1);
            if let Form::Array { next_offset, .. } = &mut current.form {
                *next_offset += storage.size() as usize;
            }
            match current.form {
                Form::Call { .. } => self.args.push(part),
                _ => heap.initialize(self.built[current.number].1, offset, storage, part),
            }
        }
    }

    fn start(&mut self, number: usize, data: &ResumeData, heap: &mut impl Heap) -> Unfinished {
        let mut reader = Reader { bytes: &data.bytes, at: data.virtuals[number] };
        let (code, count, descr) = (reader.byte(), reader.number(), reader.number());
        let form = match code {
            format::OBJECT => {
                self.built[number] = (self.round, heap.allocate(descr as u16, 0, reader.number()));
                Form::Object
            }
            format::ARRAY => {
                let (next_offset, storage) = reader.place();
                let bytes = next_offset + count * storage.size() as usize;
                self.built[number] = (self.round, heap.allocate(descr as u16, count as u32, bytes));
                Form::Array { next_offset, storage }
            }
            _ => Form::Call {
                address: data.constants[descr].bits as usize,
                first_arg: self.args.len(),
            },
        };
        Unfinished { number, at: reader.at, remaining: count, form }
    }
}
