//! Puts the policy behind a lock and runs its jobs, with the lock released.
//!
//! A thread that needs a range does the I/O itself, and waits only for jobs that are running. So
//! nothing depends on a worker, and nothing can deadlock.

use alloc::{sync::Arc, vec::Vec};

use super::{
    Id,
    frames::Extent,
    monitor::{Guard, Monitor, Signal},
    order::Step,
    policy::{Job, Next, Origin, Policy},
    trackable::Location,
};
use crate::{Error, ErrorKind};

type Locked<'a> = Guard<'a, Policy>;

pub(super) struct Scheduler {
    pub budget: usize,
    policy: Monitor<Policy>,
}

/// Ends a job even if the store panics, so that nobody waits for it for ever.
struct Running<'a> {
    scheduler: &'a Scheduler,
    job: Job,
    result: Result<(), Error>,
    /// No caller is waiting for the result, so the next use is told.
    unattended: bool,
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut policy = self.scheduler.lock();
        policy.finish(&self.job, self.result.is_ok());
        if self.unattended {
            policy.error = policy.error.or(self.result.err());
        }
        self.scheduler.unlock(policy);
        self.scheduler.policy.notify(Signal::JobEnded);
    }
}

impl Scheduler {
    pub fn new(budget: usize, look_ahead: usize) -> Self {
        Self { budget, policy: Monitor::new(Policy::new(budget, look_ahead)) }
    }

    pub fn lock(&self) -> Locked<'_> {
        self.policy.lock()
    }

    /// Releases the lock, and wakes the workers if there is something to load ahead.
    pub fn unlock(&self, mut policy: Locked<'_>) {
        let is_behind = policy.is_behind();
        drop(policy);
        if is_behind {
            self.policy.notify(Signal::WorkAhead);
        }
    }

    /// Tracks a range. Returns its frames too, unless they exceed the budget: then it has none.
    pub fn track(&self, location: &Location) -> (Id, Option<Extent>) {
        let Location { pages, bytes, mapping_len, writable, .. } = location;
        let frame = pages.prepare(self.budget).max(1);
        let end = bytes.end.checked_next_multiple_of(frame).unwrap_or(usize::MAX).min(*mapping_len);
        let bytes = if bytes.is_empty() { 0..0 } else { bytes.start - bytes.start % frame..end };
        let extent = Extent { mapping: Arc::as_ptr(pages).addr(), bytes, frame };
        let fitting = (extent.bytes.len() <= self.budget).then_some(extent);
        let extent = fitting.clone().unwrap_or_default();

        let origin = |(_, start): (usize, usize)| match writable {
            false => Origin::Stored,
            true if pages.is_blank(start..start + frame.min(end - start)) => Origin::Blank,
            true => Origin::Filled,
        };
        let origins: Vec<_> = extent.keys().map(origin).collect();
        let mut policy = self.lock();
        while policy.is_busy(&extent) {
            policy = self.policy.wait(policy, Signal::JobEnded);
        }
        let id = policy.track(&extent, pages, &origins);
        // The next use reports a failure, so that the caller keeps its buffer.
        _ = self.drive(policy, true, Policy::settle);
        (id, fitting)
    }

    /// Forgets a range. The frames that it leaves unused are evicted first if `evict` is set.
    pub fn untrack(&self, id: Id, extent: &Extent, evict: bool) {
        let mut policy = self.lock();
        policy.untrack(id);
        let mut rest = extent.clone();
        _ = self.drive(policy, true, |policy| match evict {
            true => policy.evict(&mut rest, true),
            false if policy.is_busy(extent) => Next::Wait,
            false => Next::Done,
        });
        let mut policy = self.lock();
        policy.abandon(extent);
        self.unlock(policy);
    }

    /// Starts a use. On success the caller must [`unpin`](Self::unpin).
    pub fn pin(&self, step: Step) -> Result<(), Error> {
        let mut policy = self.lock();
        let result = policy.error.take().map_or_else(|| policy.pin(step), Err);
        self.unlock(policy);
        result
    }

    pub fn unpin(&self, id: Id) {
        let mut policy = self.lock();
        policy.unpin(id);
        self.unlock(policy);
    }

    /// Returns when the pinned `extent` is in RAM.
    pub fn load(&self, extent: &Extent) -> Result<(), Error> {
        let mut policy = self.lock();
        let mut first = match policy.demand(extent) {
            Next::Done => {
                policy.stats.hits += 1;
                return Ok(());
            }
            next => Some(next),
        };
        policy.stats.stalls += 1;
        #[cfg(feature = "std")]
        let start = std::time::Instant::now();
        let result = self
            .drive(policy, false, |policy| first.take().unwrap_or_else(|| policy.demand(extent)));
        #[cfg(feature = "std")]
        {
            self.lock().stats.time_stalled += start.elapsed();
        }
        result
    }

    /// Evicts the frames of `extent` that have no guard.
    pub fn evict(&self, extent: &Extent) -> Result<(), Error> {
        let mut rest = extent.clone();
        self.drive(self.lock(), false, |policy| policy.evict(&mut rest, false))
    }

    /// Runs one job of loading ahead. Returns false if there is none.
    pub fn advance(&self) -> Result<bool, Error> {
        let mut policy = self.lock();
        if let Some(error) = policy.error.take() {
            return Err(error);
        }
        let job = policy.ahead();
        drop(policy);
        job.map_or(Ok(false), |job| self.run(job, false).map(|()| true))
    }

    /// Loads ahead until [`close`](Self::close).
    #[cfg(feature = "std")]
    pub fn work(&self) {
        let mut policy = self.lock();
        while !policy.closed {
            policy = match policy.ahead() {
                Some(job) => {
                    drop(policy);
                    _ = self.run(job, true);
                    self.lock()
                }
                None => self.policy.wait(policy, Signal::WorkAhead),
            };
        }
    }

    #[cfg(feature = "std")]
    pub fn close(&self) {
        self.lock().closed = true;
        self.policy.notify(Signal::WorkAhead);
    }

    /// Follows `next` until it is done or a job fails.
    fn drive<'a>(
        &'a self,
        mut policy: Locked<'a>,
        unattended: bool,
        mut next: impl FnMut(&mut Policy) -> Next,
    ) -> Result<(), Error> {
        loop {
            policy = match next(&mut policy) {
                Next::Done => return Ok(()),
                Next::Wait => self.policy.wait(policy, Signal::JobEnded),
                Next::Run(job) => {
                    drop(policy);
                    self.run(job, unattended)?;
                    self.lock()
                }
            };
        }
    }

    fn run(&self, job: Job, unattended: bool) -> Result<(), Error> {
        let panicked = Error::new(ErrorKind::Other, "page", "the store panicked");
        let mut running = Running { scheduler: self, job, result: Err(panicked), unattended };
        running.result = running.job.run();
        running.result
    }
}
