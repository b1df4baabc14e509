//! Fibers: native stacks on which C code runs, and which it suspends to ask for something.
//!
//! Invariant: an idle fiber waits for its next job. One that is given up in the middle of a job is
//! never unwound, so what is on it must need no destructor.

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult, Yielder};

/// As much as a main thread has. Only the pages that are used take memory.
const STACK_SIZE: usize = 8 << 20;
const SUSPENDED: c_int = -1;

/// What a fiber runs.
pub trait Job: 'static {
    /// Gives a number that is not negative.
    fn run(&self, suspender: Suspender<Self>) -> c_int;
}

/// Leads from a fiber back to whoever runs it.
pub struct Suspender<J: ?Sized>(NonNull<Yielder<NonNull<J>, c_int>>);

impl<J: ?Sized> Clone for Suspender<J> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<J: ?Sized> Copy for Suspender<J> {}

impl<J> Suspender<J> {
    /// # Safety
    /// The job that was given this must be running.
    #[inline(always)]
    pub unsafe fn suspend(self) {
        // SAFETY: the yielder lives as long as the fiber.
        unsafe { self.0.as_ref() }.suspend(SUSPENDED);
    }
}

type Server<J> = ManuallyDrop<Coroutine<NonNull<J>, c_int, (), DefaultStack>>;

pub struct Fiber<J: Job> {
    coroutine: Server<J>,
    next_idle: Option<Box<Fiber<J>>>,
}

impl<J: Job> Fiber<J> {
    fn serve_on(stack: DefaultStack) -> Server<J> {
        let serve = |yielder: &Yielder<NonNull<J>, c_int>, mut job: NonNull<J>| {
            loop {
                // SAFETY: the promise made to `resume`.
                job = yielder.suspend(unsafe { job.as_ref() }.run(Suspender(yielder.into())));
            }
        };
        ManuallyDrop::new(Coroutine::with_stack(stack, serve))
    }

    /// Starts `job` or goes on with it, and gives its result unless it has suspended itself.
    ///
    /// # Safety
    /// The job must stay in place until it ends or is given up.
    #[inline(always)]
    pub unsafe fn resume(&mut self, job: &J) -> Option<usize> {
        match self.coroutine.resume(job.into()) {
            CoroutineResult::Yield(result) => usize::try_from(result).ok(),
            CoroutineResult::Return(()) => unreachable!("a fiber serves for ever"),
        }
    }

    /// # Safety
    /// The coroutine must not be used again.
    unsafe fn take_stack(&mut self) -> DefaultStack {
        // SAFETY: the caller's promise, and the module's invariant.
        unsafe {
            self.coroutine.force_reset();
            ManuallyDrop::take(&mut self.coroutine).into_stack()
        }
    }
}

impl<J: Job> Drop for Fiber<J> {
    fn drop(&mut self) {
        // SAFETY: this is its last use.
        drop(unsafe { self.take_stack() });
    }
}

/// The idle fibers of one VM. There are as many as calls have nested.
pub struct Pool<J: Job> {
    idle: Cell<Option<Box<Fiber<J>>>>,
    busy: Cell<usize>,
}

impl<J: Job> Pool<J> {
    pub fn new() -> Pool<J> {
        Pool { idle: Cell::new(None), busy: Cell::new(0) }
    }

    /// How many have been taken and not given back.
    pub fn busy(&self) -> usize {
        self.busy.get()
    }

    /// An idle fiber or a new one, unless the system refuses that.
    #[inline(always)]
    pub fn take(&self) -> Option<Box<Fiber<J>>> {
        let mut fiber = self.idle.take().or_else(Pool::new_fiber)?;
        // Both are empty, which spares the test for something to drop.
        std::mem::forget(self.idle.replace(fiber.next_idle.take()));
        self.busy.update(|busy| busy + 1);
        Some(fiber)
    }

    /// Starts `job` on the fiber that [`Pool::take`] would give next, which must be called if the job
    /// suspends itself. That spares a job that simply ends both steps.
    ///
    /// # Safety
    /// As for [`Fiber::resume`]. The job must not use the pool before it suspends itself.
    #[inline(always)]
    pub unsafe fn start_in_place(&self, job: &J) -> Option<Option<usize>> {
        // SAFETY: the caller's promises.
        unsafe {
            let idle = &mut *self.idle.as_ptr();
            if idle.is_none() {
                *idle = Pool::new_fiber();
            }
            Some(idle.as_mut()?.resume(job))
        }
    }

    #[cold]
    fn new_fiber() -> Option<Box<Fiber<J>>> {
        let coroutine = Fiber::serve_on(DefaultStack::new(STACK_SIZE).ok()?);
        Some(Box::new(Fiber { coroutine, next_idle: None }))
    }

    /// Takes back a fiber whose job has ended.
    #[inline(always)]
    pub fn release(&self, mut fiber: Box<Fiber<J>>) {
        self.busy.update(|busy| busy - 1);
        std::mem::forget(std::mem::replace(&mut fiber.next_idle, self.idle.take()));
        std::mem::forget(self.idle.replace(Some(fiber)));
    }

    /// Takes back a fiber in the middle of its job.
    pub fn give_up(&self, mut fiber: Box<Fiber<J>>) {
        // SAFETY: the coroutine is replaced at once.
        fiber.coroutine = Fiber::serve_on(unsafe { fiber.take_stack() });
        self.release(fiber);
    }
}
