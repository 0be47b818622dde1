//! A buffer under a pager's budget, and the guards through which it is used.
#![allow(unsafe_code, reason = "discards the bytes of a buffer that it owns")]

use alloc::sync::Arc;
use core::{
    fmt, mem,
    ops::{Deref, DerefMut},
};

use super::{
    Id, Trackable, frames::Extent, order::Step, scheduler::Scheduler, trackable::Location,
};
use crate::{Error, ErrorKind};

/// A buffer that a [`Pager`](super::Pager) loads and evicts.
///
/// Dropping it frees the buffer and its RAM, without writing out what can be
/// [discarded](Self::discard).
pub struct Tracked<B> {
    // Declared first, so that the range is untracked before its block is freed.
    range: Registration,
    /// `None` only while it is being dropped or taken apart.
    buffer: Option<B>,
}

/// The part of [`Tracked`] that does not depend on the buffer's type.
struct Registration {
    scheduler: Arc<Scheduler>,
    id: Id,
    location: Location,
    /// `None` if the range is larger than the budget.
    extent: Option<Extent>,
    /// A discard failed, so touching the bytes could raise a signal.
    unreserved: bool,
    /// False once the buffer has been handed back to its owner.
    evict_on_drop: bool,
}

impl<B: Trackable> Tracked<B> {
    pub(super) fn new(scheduler: Arc<Scheduler>, buffer: B) -> Self {
        let location = buffer.locate();
        let (id, extent) = scheduler.track(&location);
        let range = Registration {
            scheduler,
            id,
            location,
            extent,
            unreserved: false,
            evict_on_drop: true,
        };
        Self { range, buffer: Some(buffer) }
    }

    /// Its name in [`Pager::set_order`](super::Pager::set_order).
    pub fn id(&self) -> Id {
        self.range.id
    }

    /// Waits until it is in RAM, and keeps it there while the guard lives. A range that is only
    /// read is never written again.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OverBudget`] when its frames and those under other guards exceed the budget.
    /// Any I/O error of this call, or of a worker since the last use of any range; the call can be
    /// repeated. [`ErrorKind::StorageFull`] after a failed [`discard`](Self::discard).
    pub fn read(&self) -> Result<ReadGuard<'_, B::Target>, Error> {
        let pin = self.range.acquire()?;
        Ok(ReadGuard { target: self.buffer.as_deref().expect(PRESENT), _pin: pin })
    }

    /// Says that it will be used soon, out of order: an expert that a router has just chosen.
    pub fn prefetch(&self) {
        let Registration { scheduler, id, extent: Some(extent), .. } = &self.range else { return };
        let mut policy = scheduler.lock();
        policy.hint(*id, extent);
        scheduler.unlock(policy);
    }

    /// Writes it back if it has changed, and frees its RAM now. Frames under a guard stay.
    ///
    /// # Errors
    ///
    /// When it cannot be written.
    pub fn evict(&self) -> Result<(), Error> {
        self.range.scheduler.evict(self.range.extent()?)
    }

    /// Stops paging it and gives the buffer back, with its contents.
    ///
    /// # Errors
    ///
    /// When a [`discard`](Self::discard) has failed and still does.
    pub fn into_inner(mut self) -> Result<B, Error> {
        if self.range.unreserved {
            self.range.discard()?;
        }
        self.range.evict_on_drop = false;
        Ok(self.buffer.take().expect(PRESENT))
    }
}

impl<B: Trackable + DerefMut> Tracked<B> {
    /// As [`read`](Self::read), for changing it. It is written back when it is evicted.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read).
    pub fn write(&mut self) -> Result<WriteGuard<'_, B::Target>, Error> {
        let pin = self.range.acquire()?;
        self.range.scheduler.lock().mark_dirty(self.range.extent()?);
        Ok(WriteGuard { target: self.buffer.as_deref_mut().expect(PRESENT), _pin: pin })
    }

    /// As [`write`](Self::write), for a caller that sets every item: the contents are unspecified,
    /// and what can be [discarded](Self::discard) is not read from storage.
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read) and [`discard`](Self::discard).
    pub fn overwrite(&mut self) -> Result<WriteGuard<'_, B::Target>, Error> {
        let Registration { scheduler, id, location, extent, unreserved, .. } = &mut self.range;
        let extent = extent.as_ref().ok_or(TOO_LARGE)?;
        let pin = Pin::new(scheduler, Step { id: *id, reads: false })?;
        if *unreserved || location.discardable && scheduler.lock().would_read(extent) {
            // SAFETY: the buffer is borrowed exclusively.
            unsafe { discard(scheduler, location, extent, unreserved) }?;
        }
        scheduler.load(extent)?;
        scheduler.lock().mark_dirty(extent);
        Ok(WriteGuard { target: self.buffer.as_deref_mut().expect(PRESENT), _pin: pin })
    }

    /// Gives up the contents, which become unspecified, and frees their RAM without writing them.
    ///
    /// Only the store's whole granules inside the buffer are discarded. The bytes around them are
    /// paged as before, so neighbours are safe and a small buffer is left as it is. So is one in a
    /// [`Bump`](crate::Bump), which would hand its storage out again even after a failure here.
    ///
    /// # Errors
    ///
    /// When the storage cannot be reserved again. The buffer then refuses to be read or written
    /// until a `discard` or an [`overwrite`](Self::overwrite) succeeds. If it is dropped before
    /// that and a last try fails, its block is leaked, so that it is never handed out unreserved.
    pub fn discard(&mut self) -> Result<(), Error> {
        self.range.discard()
    }
}

const PRESENT: &str = "a tracked buffer is there until its end";
const TOO_LARGE: Error = Error::new(
    ErrorKind::OverBudget,
    "page in",
    "the range, in whole frames, is larger than the budget; track it in parts or raise the budget",
);

/// Discards a buffer's bytes, and leaves `unreserved` set if that fails or panics.
///
/// # Safety
///
/// `location` is discardable, and nothing else can reach its buffer.
unsafe fn discard(
    scheduler: &Scheduler,
    location: &Location,
    extent: &Extent,
    unreserved: &mut bool,
) -> Result<Extent, Error> {
    *unreserved = true;
    // SAFETY: the caller has the buffer to itself, and a discardable location is plain data.
    let bytes = unsafe { location.pages.discard(location.bytes.clone()) }?;
    *unreserved = false;
    Ok(scheduler.lock().mark_discarded(extent, bytes))
}

impl Registration {
    fn extent(&self) -> Result<&Extent, Error> {
        self.extent.as_ref().ok_or(TOO_LARGE)
    }

    /// Pins the range for a use that needs its contents, and loads it.
    fn acquire(&self) -> Result<Pin<'_>, Error> {
        if self.unreserved {
            let cause =
                "a discard could not reserve the storage again; free some and discard again";
            return Err(Error::new(ErrorKind::StorageFull, "page in", cause));
        }
        let extent = self.extent()?;
        let pin = Pin::new(&self.scheduler, Step { id: self.id, reads: true })?;
        self.scheduler.load(extent)?;
        Ok(pin)
    }

    fn discard(&mut self) -> Result<(), Error> {
        if !self.location.discardable {
            return Ok(());
        }
        let extent = self.extent.clone().unwrap_or_default();
        // SAFETY: every guard borrows the registration, so there is none.
        let gone =
            unsafe { discard(&self.scheduler, &self.location, &extent, &mut self.unreserved) }?;
        // A failure here leaves the frames counted, and the next eviction reports it.
        _ = self.scheduler.evict(&gone);
        Ok(())
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.scheduler.untrack(
            self.id,
            &self.extent.take().unwrap_or_default(),
            self.evict_on_drop,
        );
    }
}

impl<B> Drop for Tracked<B> {
    fn drop(&mut self) {
        // The buffer is leaked unless its storage is known to be reserved, even in a panic.
        let buffer = mem::ManuallyDrop::new(self.buffer.take());
        if buffer.is_some() && self.range.discard().is_ok() {
            self.buffer = mem::ManuallyDrop::into_inner(buffer);
        }
    }
}

impl<B> fmt::Debug for Tracked<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Registration { id, location, .. } = &self.range;
        let mut tracked = f.debug_struct("Tracked");
        tracked.field("id", id).field("bytes", &location.bytes).finish_non_exhaustive()
    }
}

/// Keeps a range from eviction.
struct Pin<'a>(&'a Scheduler, Id);

impl<'a> Pin<'a> {
    fn new(scheduler: &'a Scheduler, step: Step) -> Result<Self, Error> {
        scheduler.pin(step).map(|()| Self(scheduler, step.id))
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.0.unpin(self.1);
    }
}

/// Lends a [`Tracked`] buffer for reading, and keeps it in RAM.
#[must_use = "the buffer may be evicted as soon as the guard is dropped"]
pub struct ReadGuard<'a, T: ?Sized> {
    target: &'a T,
    _pin: Pin<'a>,
}

/// Lends a [`Tracked`] buffer for writing, and keeps it in RAM.
#[must_use = "the buffer may be evicted as soon as the guard is dropped"]
pub struct WriteGuard<'a, T: ?Sized> {
    target: &'a mut T,
    _pin: Pin<'a>,
}

macro_rules! lend {
    ($($guard:ident),*) => {$(
        impl<T: ?Sized> Deref for $guard<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                self.target
            }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.target.fmt(f)
            }
        }
    )*};
}

lend!(ReadGuard, WriteGuard);

impl<T: ?Sized> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.target
    }
}
