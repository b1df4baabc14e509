//! Lets resume data build objects in the guest's real memory.
//!
//! Invariant: it allocates, writes and calls exactly as compiled code does.

use moonwake_ir::{BARRIER_OFFSET, LENGTH_OFFSET, Slot, Storage};
use moonwake_resume::Heap;

use crate::{Context, Runtime};

/// The size that an object of `bytes` takes.
pub(crate) fn rounded_size(bytes: usize) -> usize {
    bytes.next_multiple_of(8).max(16)
}

pub(crate) struct RawHeap {
    context: *mut Context,
    runtime: Runtime,
}

impl RawHeap {
    /// # Safety
    ///
    /// `context` is valid for `runtime`, and the heap is only given to the resume data of code
    /// that has run under the conditions of [`run`](crate::run), with the values of its exit.
    pub unsafe fn new(context: *mut Context, runtime: Runtime) -> Self {
        RawHeap { context, runtime }
    }
}

fn pointer(address: u64) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address as usize)
}

impl Heap for RawHeap {
    #[inline]
    fn allocate(&mut self, class: u16, length: u32, bytes: usize) -> u64 {
        let size = rounded_size(bytes);
        // SAFETY: the context is valid, as `new` demands. Either way of allocating gives at least
        // 16 bytes, which hold the header.
        unsafe {
            let bumps = &mut (*self.context).bump;
            let object = match bumps.get_mut(size / 8) {
                Some(bump) if bump.cursor + size <= bump.limit => {
                    bump.cursor += size;
                    pointer((bump.cursor - size) as u64)
                }
                _ => (self.runtime.allocate)(self.context, size),
            };
            object.cast::<u16>().write_unaligned(class);
            object.add(LENGTH_OFFSET as usize).cast::<u32>().write_unaligned(length);
            object.expose_provenance() as u64
        }
    }

    #[inline]
    fn initialize(&mut self, object: u64, offset: usize, storage: Storage, value: Slot) {
        // SAFETY: the place comes from a true descriptor of this object, as `new` demands.
        unsafe {
            let place = pointer(object).add(offset);
            match storage {
                Storage::U8 => place.write(value.bits as u8),
                Storage::U32 => place.cast::<u32>().write_unaligned(value.bits as u32),
                Storage::Int | Storage::Float | Storage::Ref => {
                    place.cast::<u64>().write_unaligned(value.bits);
                }
                Storage::Dyn => {
                    place.write(value.tag);
                    place.add(crate::PAYLOAD as usize).cast::<u64>().write_unaligned(value.bits);
                }
            }
        }
    }

    #[inline]
    fn store(&mut self, object: u64, offset: usize, storage: Storage, value: Slot) {
        self.initialize(object, offset, storage, value);
        let may_be_reference = matches!(storage, Storage::Ref | Storage::Dyn) && value.bits != 0;
        // SAFETY: the object is real and has a header, and the context suits the runtime.
        unsafe {
            if may_be_reference && pointer(object).add(BARRIER_OFFSET as usize).read() != 0 {
                (self.runtime.remember)(self.context, pointer(object));
            }
        }
    }

    fn call(&mut self, address: usize, args: &[Slot]) -> u64 {
        // SAFETY: the address comes from a true descriptor, which promises this signature.
        unsafe {
            let function: unsafe extern "C" fn(*mut Context, *const Slot, usize) -> Slot =
                std::mem::transmute(pointer(address as u64));
            function(self.context, args.as_ptr(), args.len()).bits
        }
    }
}
