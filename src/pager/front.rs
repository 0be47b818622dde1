//! The pager as users hold it, and its options.

use alloc::{sync::Arc, vec::Vec};
use core::fmt;

use super::{Id, Stats, Trackable, Tracked, scheduler::Scheduler};
use crate::Error;

/// The options of a [`Pager`].
///
/// ```
/// let pager = stowage::pager::Builder::new().look_ahead(8 << 20).build(64 << 20)?;
/// assert_eq!(pager.budget(), 64 << 20);
/// # Ok::<(), stowage::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    look_ahead: Option<usize>,
    #[cfg(feature = "std")]
    workers: Option<usize>,
}

impl Builder {
    /// The default options.
    pub const fn new() -> Self {
        Self {
            look_ahead: None,
            #[cfg(feature = "std")]
            workers: None,
        }
    }

    /// Loads the ranges that start within the next `bytes` of the order before they are used. The
    /// default is a quarter of the budget, up to 32 MiB, and 0 turns it off.
    ///
    /// More hides longer hiccups of the storage, and leaves less of the budget to hold ranges from
    /// one pass to the next.
    pub const fn look_ahead(mut self, bytes: usize) -> Self {
        self.look_ahead = Some(bytes);
        self
    }

    /// Sets the number of threads that load ahead, at most 64. The default is 1. With 0, the
    /// caller does it through [`Pager::advance`].
    #[cfg(feature = "std")]
    pub const fn workers(mut self, count: usize) -> Self {
        self.workers = Some(count);
        self
    }

    /// Makes a pager that keeps at most `budget` bytes of its ranges in RAM.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a budget of 0 or too many workers, and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) when a worker cannot be started.
    pub fn build(&self, budget: usize) -> Result<Pager, Error> {
        if budget == 0 {
            return Err(Error::invalid_input("make a pager", "the budget is 0 bytes"));
        }
        let look_ahead = self.look_ahead.unwrap_or((budget / 4).min(32 << 20));
        let pager = Pager {
            scheduler: Arc::new(Scheduler::new(budget, look_ahead)),
            #[cfg(feature = "std")]
            workers: Vec::new(),
        };
        #[cfg(feature = "std")]
        let pager = pager.with_workers(self.workers.unwrap_or(1))?;
        Ok(pager)
    }
}

/// One byte budget over blocks of swap arenas and ranges of weight files. See the
/// [module](super) for an example.
///
/// Any number of threads may share a pager. Dropping it ends its workers; ranges that are still
/// tracked stay usable and under the budget. It must not be used in a forked child.
pub struct Pager {
    scheduler: Arc<Scheduler>,
    #[cfg(feature = "std")]
    workers: Vec<std::thread::JoinHandle<()>>,
}

impl Pager {
    /// Makes a pager with the default options.
    ///
    /// # Errors
    ///
    /// As [`Builder::build`].
    pub fn new(budget: usize) -> Result<Self, Error> {
        Builder::new().build(budget)
    }

    /// Takes over `buffer`, and pages it until the wrapper is dropped.
    ///
    /// What the buffer already has in RAM counts from now on, so this may evict. It cannot fail: an
    /// I/O error, or a buffer that is larger than the budget, is reported by the next use.
    pub fn track<B: Trackable>(&self, buffer: B) -> Tracked<B> {
        Tracked::new(self.scheduler.clone(), buffer)
    }

    /// Declares the order of one pass, which then repeats. Without this call the pager learns it.
    ///
    /// A range may appear more than once. Ranges that are left out are evicted by recency, so an
    /// empty order gives plain recency.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) when this pager does not track one of them.
    pub fn set_order(&self, order: impl IntoIterator<Item = Id>) -> Result<(), Error> {
        let order: Vec<_> = order.into_iter().collect();
        let mut policy = self.scheduler.lock();
        if !policy.set_order(&order) {
            let cause = "a range has been dropped, or belongs to another pager";
            return Err(Error::invalid_input("set the order", cause));
        }
        self.scheduler.unlock(policy);
        Ok(())
    }

    /// Does one load or eviction of the work that a worker would do, and returns whether there was
    /// any. Without workers, call it from a task of your own or while a device computes.
    ///
    /// # Errors
    ///
    /// When the I/O fails, or earlier I/O failed and no caller has been told.
    pub fn advance(&self) -> Result<bool, Error> {
        self.scheduler.advance()
    }

    /// The most bytes that the pager keeps in RAM.
    pub fn budget(&self) -> usize {
        self.scheduler.budget
    }

    /// The counters, since the pager was made.
    pub fn stats(&self) -> Stats {
        self.scheduler.lock().stats()
    }

    #[cfg(feature = "std")]
    fn with_workers(mut self, count: usize) -> Result<Self, Error> {
        const OPERATION: &str = "start the pager's workers";
        if count > 64 {
            return Err(Error::invalid_input(OPERATION, "more than 64 were asked for"));
        }
        for _ in 0..count {
            let scheduler = self.scheduler.clone();
            let thread = std::thread::Builder::new().name("stowage-pager".into());
            self.workers.push(thread.spawn(move || scheduler.work()).map_err(|error| {
                let cause = "the system refused a thread; ask for 0 workers and call advance";
                let refused = Error::new(crate::ErrorKind::OutOfMemory, OPERATION, cause);
                error.raw_os_error().map_or(refused, |errno| refused.with_errno(errno))
            })?);
        }
        Ok(self)
    }
}

impl fmt::Debug for Pager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pager = f.debug_struct("Pager");
        pager.field("budget", &self.budget()).field("stats", &self.stats()).finish_non_exhaustive()
    }
}

#[cfg(feature = "std")]
impl Drop for Pager {
    fn drop(&mut self) {
        self.scheduler.close();
        // A worker's panic has already been reported as an error.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}
