//! The thread that compiles while the program goes on.
//!
//! Invariant: a job is charged for from when it is submitted until its outcome is taken. Between
//! two jobs the thread has nothing of its own, so a forked process can give its work to a new one.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::Thread;

use crate::background;
use crate::compile::{Compiled, Job, Outcome, Pipeline};
use crate::interrupt::InterruptHandle;
use crate::memory::Charge;

struct Workshop {
    pipeline: Mutex<Pipeline>,
    jobs: Mutex<VecDeque<Job>>,
    outcomes: Mutex<VecDeque<Outcome>>,
    /// Code that nothing runs. Unmapping it takes too long for the program's thread.
    scrap: Mutex<Vec<Compiled>>,
    done: InterruptHandle,
    is_closed: AtomicBool,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Workshop {
    /// Compiles the oldest job, and tells whether there was one.
    fn serve(&self) -> bool {
        let scrap = std::mem::take(&mut *lock(&self.scrap));
        drop(scrap);
        let Some(job) = lock(&self.jobs).pop_front() else { return false };
        let outcome = lock(&self.pipeline).run(job);
        lock(&self.outcomes).push_back(outcome);
        self.done.request();
        true
    }

    fn hire(self: &Arc<Self>) -> Option<Thread> {
        let (this, (starting, started)) = (Arc::clone(self), std::sync::mpsc::channel::<()>());
        let work = move || {
            drop(starting);
            while !this.is_closed.load(Ordering::Acquire) {
                if !background::step(|| this.serve()) {
                    std::thread::park();
                }
            }
        };
        let thread = background::spawn("moonwake-compiler", work).ok()?.thread().clone();
        // A new thread is often queued behind its busy maker for some milliseconds, although
        // another core is idle. Whichever of the two is woken goes to that core.
        let _ = started.recv_timeout(std::time::Duration::from_millis(2));
        Some(thread)
    }
}

/// A thread that compiles. It ends by itself once this is dropped, after the job that it is at.
pub struct CompilerThread {
    workshop: Arc<Workshop>,
    thread: Thread,
    /// That of the process that has the thread.
    generation: u32,
    /// One for each job whose outcome has not been taken, oldest first.
    charges: VecDeque<Charge>,
}

impl CompilerThread {
    /// Gives `None` if the host has no threads. `done` is requested after each job.
    pub fn start(pipeline: Pipeline, done: InterruptHandle) -> Option<CompilerThread> {
        let (pipeline, (jobs, outcomes, scrap, is_closed)) = (pipeline.into(), Default::default());
        let workshop = Arc::new(Workshop { pipeline, jobs, outcomes, scrap, done, is_closed });
        let (thread, generation) = (workshop.hire()?, background::generation());
        Some(CompilerThread { workshop, thread, generation, charges: VecDeque::new() })
    }

    fn follow_fork(&mut self) {
        if self.generation != background::generation()
            && let Some(thread) = self.workshop.hire()
        {
            (self.thread, self.generation) = (thread, background::generation());
        }
    }

    pub fn submit(&mut self, job: Job, charge: Charge) {
        self.follow_fork();
        self.charges.push_back(charge);
        lock(&self.workshop.jobs).push_back(job);
        self.thread.unpark();
    }

    /// Frees `code`, after the job that the thread is at if there is one.
    pub fn scrap(&self, code: Compiled) {
        let is_busy = self.charges.len() > lock(&self.workshop.outcomes).len();
        if is_busy && self.generation == background::generation() {
            lock(&self.workshop.scrap).push(code);
        }
    }

    pub fn finished(&mut self) -> Option<Outcome> {
        self.charges.front()?;
        self.follow_fork();
        let outcome = lock(&self.workshop.outcomes).pop_front()?;
        self.charges.pop_front();
        Some(outcome)
    }

    pub fn backlog(&self) -> usize {
        self.charges.len()
    }
}

impl Drop for CompilerThread {
    fn drop(&mut self) {
        self.workshop.is_closed.store(true, Ordering::Release);
        self.thread.unpark();
    }
}
