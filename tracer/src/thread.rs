//! The thread that compiles while the program goes on.
//!
//! Invariant: a job is charged for from when it is submitted until its outcome is taken.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::compile::{Job, Outcome, Pipeline};
use crate::interrupt::InterruptHandle;
use crate::memory::Charge;

/// A thread that compiles. It ends by itself once this is dropped, after the job that it is at.
pub struct CompilerThread {
    jobs: Sender<Job>,
    outcomes: Receiver<Outcome>,
    /// One for each job whose outcome has not been taken, oldest first.
    charges: VecDeque<Charge>,
}

impl CompilerThread {
    /// Gives `None` if the host has no threads. `done` is requested after each job.
    pub fn start(mut pipeline: Pipeline, done: InterruptHandle) -> Option<CompilerThread> {
        let ((jobs, queue), (results, outcomes)) = (channel::<Job>(), channel());
        let work = move || {
            let _ =
                queue.iter().all(|job| results.send(pipeline.run(job)).is_ok() && done.request());
        };
        std::thread::Builder::new().name("moonwake-compiler".into()).spawn(work).ok()?;
        Some(CompilerThread { jobs, outcomes, charges: VecDeque::new() })
    }

    pub fn submit(&mut self, job: Job, charge: Charge) {
        self.charges.push_back(charge);
        let _ = self.jobs.send(job);
    }

    pub fn finished(&mut self) -> Option<Outcome> {
        let outcome = self.outcomes.try_recv().ok()?;
        self.charges.pop_front();
        Some(outcome)
    }

    pub fn backlog(&self) -> usize {
        self.charges.len()
    }
}
