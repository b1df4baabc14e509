//! Pebble's values and memory, and their description for the JIT.
//!
//! Invariant: a slot tagged [`PAIR`] holds the address of a [`Pair`] in the running program's heap.
//! Pairs never change, and are only freed with that heap, so there is no collector or barrier.

use std::io::Write;

use moonwake_backend::{Bump, Context, Runtime};
use moonwake_ir::*;

/// Descriptors are numbered in the order in which `descriptors` adds them.
pub const INT: Tag = Tag(1);
pub const PAIR: Tag = Tag(2);
pub const PAIR_TYPE: TypeId = TypeId(0);
pub const HALVES: [FieldId; 2] = [FieldId(0), FieldId(1)];
pub const PRINT: FunctionId = FunctionId(0);
pub const RUNTIME: Runtime = Runtime { allocate, remember };

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Pair {
    header: u64,
    halves: [Slot; 2],
}

/// The context comes first, so that functions can cast its pointer back.
#[repr(C)]
pub struct Heap<'a> {
    context: Context,
    chunks: Vec<Vec<Pair>>,
    output: &'a mut dyn Write,
    pub output_error: Option<std::io::Error>,
}

impl<'a> Heap<'a> {
    pub fn new(output: &'a mut dyn Write) -> Self {
        Heap { context: Context::new(), chunks: Vec::new(), output, output_error: None }
    }

    pub fn context(&mut self) -> *mut Context {
        std::ptr::from_mut(self).cast()
    }

    /// Takes a pair from the memory that compiled code allocates from too.
    fn take(&mut self) -> *mut Pair {
        let bump = &mut self.context.bump[size_of::<Pair>() / 8];
        if bump.cursor == bump.limit {
            let chunk = self.chunks.push_mut(vec![Pair::default(); 1024]).as_mut_ptr_range();
            *bump = Bump { cursor: chunk.start as usize, limit: chunk.end as usize };
        }
        bump.cursor += size_of::<Pair>();
        (bump.cursor - size_of::<Pair>()) as *mut Pair
    }

    pub fn pair(&mut self, halves: [Slot; 2]) -> Slot {
        let pair = self.take();
        // SAFETY: `take` gives a pair that nothing else uses.
        unsafe { (*pair).halves = halves };
        Slot { tag: PAIR.0, bits: pair as u64 }
    }

    pub fn halves(&self, value: Slot) -> Option<[Slot; 2]> {
        // SAFETY: by the module's invariant.
        (value.tag == PAIR.0).then(|| unsafe { (*(value.bits as *const Pair)).halves })
    }

    pub fn print(&mut self, value: Slot) {
        let (mut line, mut work) = (String::new(), vec![Ok(value)]);
        while let Some(next) = work.pop() {
            match next.map(|value| (value, self.halves(value))) {
                Err(text) => line += text,
                Ok((_, Some([a, b]))) => work.extend([Err(")"), Ok(b), Err(" "), Ok(a), Err("(")]),
                Ok((int, None)) if int.tag == INT.0 => line += &(int.bits as i64).to_string(),
                Ok(_) => line += "nil",
            }
        }
        self.output_error = writeln!(self.output, "{line}").err().or(self.output_error.take());
    }
}

unsafe extern "C" fn allocate(context: *mut Context, _bytes: usize) -> *mut u8 {
    // SAFETY: compiled code passes on the pointer from `Heap::context`. It only allocates pairs.
    unsafe { (*context.cast::<Heap>()).take().cast() }
}

extern "C" fn remember(_context: *mut Context, _object: *mut u8) {}

unsafe extern "C" fn print(context: *mut Context, args: *const Slot, _count: usize) -> Slot {
    // SAFETY: compiled code passes on the pointer from `Heap::context`, and one value.
    unsafe { (*context.cast::<Heap>()).print(*args) };
    Slot::default()
}

pub fn descriptors() -> Descrs {
    let mut descrs = Descrs::default();
    for (name, payload) in [("nil", None), ("int", Some(Kind::Int)), ("pair", Some(Kind::Ref))] {
        descrs.add_tag(TagDescr { name: name.into(), payload });
    }
    let layout = Layout::Struct { size: size_of::<Pair>() as u32 };
    let owner = descrs.add_type(TypeDescr { name: "Pair".into(), class: 0, layout });
    for (index, name) in ["left", "right"].into_iter().enumerate() {
        let offset = (std::mem::offset_of!(Pair, halves) + index * size_of::<Slot>()) as u32;
        let mut place = Place::new(offset, Storage::Dyn);
        place.immutable = true;
        descrs.add_field(FieldDescr { owner, name: name.into(), place });
    }
    let effects = Effects { external: true, ..Effects::PURE };
    descrs.add_function(FunctionDescr::new("print", print as *const () as usize, effects));
    descrs
}
