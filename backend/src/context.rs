//! What compiled code and its guest share at run time, and the way into and out of that code.
//!
//! Invariant: the guest's collector never runs while compiled frames are on the native stack, so
//! there are no stack maps. A failing guard appends a record here. Then either the guest finishes
//! that activation in place, or it returns -1, and its compiled caller leaves in turn.
//!
//! The guest's helpers cast the context's pointer back to their own state, and other threads write
//! its interrupt flag. So this module passes that pointer on, and never borrows the whole context.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use moonwake_ir::{MAX_RESULTS, Slot};
use moonwake_resume::{ResumeData, Resumed};

use crate::heap::RawHeap;

/// The largest object, in bytes, that compiled code allocates inline.
pub const MAX_INLINE_SIZE: usize = 256;

/// Zeroed memory for objects of one size. It is empty when both ends are 0.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Bump {
    /// The address of the next object.
    pub cursor: usize,
    /// The address that no object may end past.
    pub limit: usize,
}

/// The state that compiled code works with. A guest may put it at the start of its own state.
#[derive(Debug)]
#[repr(C)]
pub struct Context {
    /// While it is not zero, `guard_no_interrupt` fails. Any thread may set it.
    pub interrupt: AtomicU8,
    /// While it is set, `guard_no_exception` fails. Only the guest sets and clears it, and
    /// optimized code takes it to be clear on entry.
    pub exception: bool,
    /// `call_unit` refuses to call from below this address.
    pub(crate) stack_limit: usize,
    /// Where the slow path of allocation leaves its result, since it keeps every register.
    pub(crate) allocated: usize,
    /// The values of `finish`, and of a function that gives a count for `call_result`.
    /// When that count is 0, the first slot must be zero.
    pub results: [Slot; MAX_RESULTS],
    /// Indexed by size / 8, where sizes are rounded up to a multiple of 8, and to at least 16.
    pub bump: [Bump; MAX_INLINE_SIZE / 8 + 1],
    /// Set when `call_unit` finds no room to call: the number of its inputs, which it has copied
    /// to `results` so that the guest can make the call. [`run`] starts by clearing it.
    pub refused: Option<usize>,
    /// The address of the array item that [`Runtime::remember`] is called for. Other stores leave it
    /// alone, so a guest that reads it also clears it.
    pub stored_item: usize,
    /// The inputs of the latest [`run`] that is in progress, or null.
    entered: *const Slot,
    exits: Exits,
}

// SAFETY: `entered` is only compared, never read through.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Default for Context {
    fn default() -> Self {
        Context {
            interrupt: AtomicU8::new(0),
            exception: false,
            stack_limit: 0,
            allocated: 0,
            results: [Slot::default(); MAX_RESULTS],
            bump: [Bump::default(); MAX_INLINE_SIZE / 8 + 1],
            refused: None,
            stored_item: 0,
            entered: std::ptr::null(),
            exits: Exits::default(),
        }
    }
}

impl Context {
    /// A context without memory to allocate from.
    pub fn new() -> Self {
        Self::default()
    }

    /// Frees the room that the exits of a deep stack have needed.
    pub fn shrink(&mut self) {
        const USUAL: usize = 256;
        self.exits.records.shrink_to(USUAL);
        self.exits.values.shrink_to(USUAL);
    }

    /// How many activations have left through a snapshot and are still to be taken.
    pub fn pending_exits(&self) -> usize {
        self.exits.records.len()
    }

    /// Whether a [`run`] is in progress.
    #[inline]
    pub fn is_running(&self) -> bool {
        !self.entered.is_null()
    }

    /// How much of that run's budget of native stack is left below the caller.
    #[inline(always)]
    pub fn stack_room(&self) -> usize {
        stack_pointer().saturating_sub(self.stack_limit)
    }
}

/// The two functions that the guest's collector provides. Neither may collect, or unwind.
#[derive(Clone, Copy, Debug)]
pub struct Runtime {
    /// Gives `bytes` of zeroed memory, never null, for an object that needs no write barrier until
    /// the next collection. `bytes` is rounded as for [`Context::bump`], which this may refill.
    pub allocate: unsafe extern "C" fn(context: *mut Context, bytes: usize) -> *mut u8,
    /// Notes that an object whose barrier byte is not zero was given a reference. That must cover
    /// all further stores to the object until the next collection, unless [`Context::stored_item`]
    /// says which item it is about.
    pub remember: unsafe extern "C" fn(context: *mut Context, object: *mut u8),
}

/// Is called when an activation has left through a snapshot, and is told whether compiled code had
/// called it. If so, it may [`take_exit`] of all that are pending, run their frames to the end,
/// and give the number of results, which are in the context. The caller then goes on as if the
/// code had finished. Otherwise it gives -1. It may not collect, or unwind.
pub type Finisher = unsafe extern "C" fn(context: *mut Context, has_caller: bool) -> i64;

/// What the exits of one piece of code need. The code holds its address.
#[derive(Debug)]
pub(crate) struct Unit {
    pub resume: ResumeData,
    pub runtime: Runtime,
    pub token: AtomicU64,
    pub finisher: OnceLock<Finisher>,
}

/// The activations that have left, innermost first.
#[derive(Debug, Default)]
struct Exits {
    records: Vec<Record>,
    /// For each record, its saved slots and then its inputs.
    values: Vec<Slot>,
}

#[derive(Debug)]
struct Record {
    /// The address of its [`Unit`].
    unit: usize,
    exit_index: usize,
    first_value: usize,
    first_input: usize,
}

/// The part of a compiled frame that exits read. The saved slots follow it.
#[repr(C)]
pub(crate) struct SaveArea {
    pub context: *mut Context,
    pub exit_index: usize,
    pub inputs: *const Slot,
}

/// Copies what an exit needs out of a frame that is about to end, and gives the code's result.
///
/// # Safety
///
/// Only the code of `unit` calls this, with its own save area.
pub(crate) unsafe extern "C" fn leave(area: *const SaveArea, unit: *const Unit) -> i64 {
    // SAFETY: the context and the unit outlive the run, as `run` demands. The area has room for
    // the slots of every exit, and resume data reads no input past the graph's last.
    unsafe {
        let (context, exit_index) = ((*area).context, (*area).exit_index);
        let (Exits { records, values }, resume) = (&mut (*context).exits, &(*unit).resume);
        let first_value = values.len();
        let saved = area.add(1).cast::<Slot>();
        values.extend_from_slice(std::slice::from_raw_parts(saved, resume.slot_count(exit_index)));
        let first_input = values.len();
        if resume.input_count() > 0 {
            let inputs = std::slice::from_raw_parts((*area).inputs, resume.input_count());
            values.extend_from_slice(inputs);
        }
        records.push(Record {
            unit: unit.expose_provenance(),
            exit_index,
            first_value,
            first_input,
        });
        let has_caller = (*area).inputs != (*context).entered;
        (*unit).finisher.get().map_or(-1, |finish| finish(context, has_caller))
    }
}

#[inline(always)]
fn stack_pointer() -> usize {
    let marker = 0_u8;
    std::ptr::from_ref(&marker).addr()
}

/// Stands in for a `call_unit` that has no room on the stack, and gives its result.
///
/// # Safety
///
/// Only compiled code calls this, with its own context and the inputs of that call.
pub(crate) unsafe extern "C" fn refuse(
    context: *mut Context,
    inputs: *const Slot,
    count: usize,
) -> i64 {
    // SAFETY: the inputs are in the caller's frame, and the verifier has seen that they fit.
    unsafe {
        (&raw mut (*context).results).cast::<Slot>().copy_from_nonoverlapping(inputs, count);
        (*context).refused = Some(count);
    }
    -1
}

/// Runs compiled code. Gives the number of values in [`Context::results`], or -1 if the code left
/// through a snapshot, and then [`take_exit`] has the state of each activation.
///
/// Nested `call_unit`s stop once they have used `native_stack_budget` bytes.
///
/// # Safety
///
/// 1. `entry` is that of a live [`Code`](crate::Code), and so is every one that `call_unit` gets.
/// 2. `inputs` has a slot of the right kind for each input, and nothing changes them meanwhile.
/// 3. `context` is valid, and is what the [`Runtime`] and the functions expect. No reference to it
///    is alive, other than to its interrupt flag. Any other run that uses it waits in a
///    `call_unit` or a [`Finisher`], has no pending exit, and has other `inputs`.
/// 4. The graph's descriptors are true, and it does nothing that the evaluator calls undefined.
/// 5. The stack has room for the budget, one more frame, and the functions that are called.
#[inline]
pub unsafe fn run(
    context: *mut Context,
    entry: usize,
    inputs: *const Slot,
    native_stack_budget: usize,
) -> i64 {
    crate::memory::see_new_code();
    // SAFETY: the caller vouches for the context, and that the code is there and may run.
    unsafe {
        let outer = ((*context).stack_limit, (*context).entered);
        (*context).stack_limit = stack_pointer().saturating_sub(native_stack_budget);
        (*context).entered = inputs;
        (*context).refused = None;
        (*context).exits.records.clear();
        (*context).exits.values.clear();
        let code: unsafe extern "C" fn(*mut Context, *const Slot) -> i64 =
            std::mem::transmute(std::ptr::with_exposed_provenance::<u8>(entry));
        let count = code(context, inputs);
        ((*context).stack_limit, (*context).entered) = outer;
        count
    }
}

/// Rebuilds the outermost activation that is left from the last [`run`] into `out`, and gives the
/// token of its code. Gives `None` once all have been taken.
///
/// A `call_unit` that found no room to run leaves no activation, and neither does `finish_call`.
///
/// # Safety
///
/// `context` is as for [`run`]. Since that run, no code that took part has been dropped, and the
/// guest has not collected.
#[inline]
pub unsafe fn take_exit(context: *mut Context, out: &mut Resumed) -> Option<u64> {
    // SAFETY: the caller vouches for the context, and for the unit and the objects that the record
    // names. The values are moved out while the guest's functions may borrow the context.
    unsafe {
        let record = (*context).exits.records.pop()?;
        let unit = &*std::ptr::with_exposed_provenance::<Unit>(record.unit);
        let mut values = std::mem::take(&mut (*context).exits.values);
        let (saved, inputs) = values.split_at(record.first_input);
        let mut heap = RawHeap::new(context, unit.runtime);
        let saved = &saved[record.first_value..];
        let rebuilt = unit.resume.rebuild(record.exit_index, saved, inputs, &mut heap, out);
        values.truncate(record.first_value);
        (*context).exits.values = values;
        rebuilt.ok().map(|()| unit.token.load(Ordering::Relaxed))
    }
}
