//! Keeps unreachable files from using up the process's descriptors.
//!
//! The collector paces itself by bytes, and descriptors run out long before those do. So an opener
//! collects first when open files have piled up, and tries again when the system has no more.
//!
//! Invariant: one call of an opener causes at most one round of collecting.

use std::cell::Cell;
use std::rc::Rc;

use moonwake_heap::Frame;

use super::stream::{OpenStreams, Stream};
use crate::error::Result;
use crate::library::private;
use crate::native::{Access, Args, NativeDef, Ret};
use crate::vm::Vm;

/// A VM's open files, and when they call for a collection.
#[derive(Default)]
pub(super) struct Descriptors {
    pub streams: Rc<OpenStreams>,
    /// The weight of the open streams at which to collect. It is found when first needed.
    threshold: Cell<Option<usize>>,
    has_just_collected: Cell<bool>,
}

/// How many descriptors the process may have, besides a few for its own use.
fn descriptor_limit() -> usize {
    const RESERVED: usize = 8;
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: it writes to the structure given.
    unsafe { libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) };
    usize::try_from(limit.rlim_cur).unwrap_or(usize::MAX).saturating_sub(RESERVED)
}

fn is_shortage(error: &std::io::Error) -> bool {
    // The last is a shortage of processes.
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN))
}

impl Descriptors {
    pub fn install(vm: &mut Vm) -> Result<()> {
        let descriptors = vm.heap.new_userdata(Rc::new(Descriptors::default()), None);
        vm.private.set_field(&mut vm.heap, "descriptors", descriptors)?;
        Ok(())
    }

    pub fn of(vm: &mut Vm) -> Rc<Descriptors> {
        let userdata = private(vm, "descriptors").as_userdata().expect("`install` put it there");
        let descriptors = userdata.borrow_mut::<Rc<Descriptors>>().expect("it is only cloned");
        Rc::clone(&descriptors)
    }

    /// Lets the open files double, but leaves half of the free descriptors to `require`, to
    /// commands and to the host.
    fn set_threshold(&self) -> usize {
        const USUAL_ALLOWANCE: usize = 512;
        let (weight, count) = (self.streams.weight(), self.streams.count());
        let free = descriptor_limit().saturating_sub(count);
        let threshold = weight + weight.max(USUAL_ALLOWANCE).min(free / 2).max(1);
        self.threshold.set(Some(threshold));
        threshold
    }

    fn is_collection_due(&self) -> bool {
        self.streams.weight() >= self.threshold.get().unwrap_or_else(|| self.set_threshold())
    }
}

/// Opens a stream, or gives `None` if the opener must end with [`collect_and_repeat`].
pub(super) fn acquire(
    vm: &mut Vm,
    open: impl FnOnce() -> std::io::Result<Stream>,
) -> Option<std::io::Result<Stream>> {
    let descriptors = Descriptors::of(vm);
    let may_collect = !descriptors.has_just_collected.take() && !vm.heap.is_stopped();
    if may_collect && descriptors.is_collection_due() {
        return None;
    }
    match open() {
        Err(error) if may_collect && is_shortage(&error) => {
            descriptors.threshold.set(Some(0));
            None
        }
        outcome => Some(outcome.map(|stream| stream.listed_in(&descriptors.streams))),
    }
}

/// Ends an opener by a collection, the finalizers that it makes due, and the same call again.
pub(super) fn collect_and_repeat(vm: &mut Vm, args: Args) -> Result<Ret> {
    let routine = private(vm, REOPEN.name);
    vm.call_instead(routine, args.from(0))
}

pub(super) static REOPEN: NativeDef =
    NativeDef::helper("reopen", Access::NoTables, |_, _| Ok(Ret::None)).with_body(|_, _| true);

/// Collects if that is still due, and tells whether it did.
pub(super) static COLLECT_FILES: NativeDef =
    NativeDef::helper("collect_files", Access::Frames, |vm, _| {
        let is_finalizing = vm.frame().flags & Frame::FINALIZING != 0;
        let collects = !is_finalizing && Descriptors::of(vm).is_collection_due();
        if collects {
            vm.collect(true, vm.stack.frame_end());
        }
        Ret::one(collects)
    });

pub(super) static END_COLLECTING_FILES: NativeDef =
    NativeDef::helper("end_collecting_files", Access::NoTables, |vm, _| {
        let descriptors = Descriptors::of(vm);
        descriptors.set_threshold();
        descriptors.has_just_collected.set(true);
        Ok(Ret::None)
    });

/// A file that only a finalized object holds is freed by the collection after.
pub(super) const CODE: &str = r#"
    function body_reopen(opener, ...)
      for _ = 1, 2 do
        if collect_files() then run_finalizers() end
      end
      end_collecting_files()
      return opener(...)
    end"#;
