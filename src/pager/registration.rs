//! The part of a tracked buffer that does not depend on its type: its uses, discards and end.
#![allow(unsafe_code, reason = "discards the bytes of a buffer that is borrowed exclusively")]

use alloc::sync::Arc;
use core::ops::Range;

use super::{
    Id,
    grid::{Extent, inward},
    guards::Pin,
    job::GivenUp,
    pages::Entered,
    policy::{Next, Policy, Storage},
    scheduler::Scheduler,
    trackable::Location,
};
use crate::{Error, ErrorKind, unwind::OnDrop};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    Write,
}

pub(super) struct Registration {
    scheduler: Arc<Scheduler>,
    pub id: Id,
    pub location: Location,
    _entered: Entered,
}

impl Registration {
    pub fn new(scheduler: Arc<Scheduler>, order: u32, location: Location) -> Self {
        let _entered = Entered::new(location.pages.clone());
        let id = scheduler.track(&location, order);
        Self { scheduler, id, location, _entered }
    }

    /// Pins and loads `bytes` of the mapping, or the whole buffer, for a use that needs the contents.
    pub fn acquire(&self, bytes: Option<Range<usize>>, access: Access) -> Result<Pin<'_>, Error> {
        let (mapping, owned) = (self.location.mapping(), &self.location.owned);
        let policy = self.scheduler.lock();
        let mut extent = policy.whole(self.id.1);
        // A buffer that needs no loading as a whole needs none in parts.
        if let Some(bytes) = bytes.clone().filter(|_| !extent.bytes.is_empty()) {
            extent = Extent { mapping, bytes, exact: true };
        }
        let mut policy = self.scheduler.drive(policy, false, |policy| match access {
            _ if policy.is_discarding(mapping, owned) => Next::Wait,
            Access::Write if extent.exact => policy.split_ends(&extent),
            Access::Read | Access::Write => Next::Done,
        })?;
        if policy.take_back(mapping, owned) != Storage::Reserved {
            let cause =
                "a discard could not reserve the storage again; free some and discard again";
            return Err(Error::new(ErrorKind::StorageFull, "page in", cause));
        }
        let key = policy.error.take().map_or_else(|| policy.pin(self.id.1, &extent, true), Err);
        self.scheduler.unlock(policy);
        let bytes = bytes.unwrap_or(self.location.bytes.clone());
        let pin = Pin::new(&self.scheduler, key?, self.location.region, bytes);
        self.scheduler.load(&extent, None)?;
        if access == Access::Write {
            self.scheduler.lock().mark_dirty(&extent);
        }
        Ok(pin)
    }

    /// Pins the whole buffer for a use that replaces its contents, and reads as little as it can.
    pub fn overwrite(&mut self) -> Result<Pin<'_>, Error> {
        let (tensor, Location { bytes, owned, region, discardable, .. }) =
            (self.id.1, &self.location);
        let mapping = self.location.mapping();
        let mut policy = self.scheduler.wait_while(|policy| policy.is_discarding(mapping, owned));
        let is_reserved = policy.take_back(mapping, owned) == Storage::Reserved;
        let mut extent = policy.whole(tensor);
        // An owned pin does not borrow the buffer, and its pointer may be in use.
        let saves = bytes.len() <= policy.budget()
            && !policy.has_owned_pins(tensor)
            && policy.would_read(&extent);
        // A large frame at an end would have to be read for the neighbour's sake.
        extent.exact = saves;
        let key = policy.error.take().map_or_else(|| policy.pin(tensor, &extent, false), Err);
        self.scheduler.unlock(policy);
        let pin = Pin::new(&self.scheduler, key?, *region, bytes.clone());
        if !is_reserved || saves && *discardable {
            // SAFETY: the buffer is borrowed exclusively, and was discardable if it lost its storage.
            // It has no owned pin, which a buffer without storage cannot get.
            unsafe { self.punch(false) }?;
        }
        // SAFETY: the buffer is writable plain data, borrowed exclusively, and has no owned pin.
        let given_up = saves.then(|| unsafe { GivenUp::new(bytes.clone()) });
        self.scheduler.load(&extent, given_up.as_ref())?;
        self.scheduler.lock().mark_dirty(&extent);
        Ok(pin)
    }

    pub fn prefetch(&self) {
        let mut policy = self.scheduler.lock();
        policy.hint(self.id.1);
        self.scheduler.unlock(policy);
    }

    pub fn evict(&self) -> Result<(), Error> {
        self.scheduler.evict(self.location.mapping(), self.location.bytes.clone())
    }

    pub fn check_unpinned(&self) -> Result<(), Error> {
        if self.scheduler.lock().has_owned_pins(self.id.1) {
            let cause = "the buffer has an owned pin; drop that first";
            return Err(Error::new(ErrorKind::Busy, "discard", cause));
        }
        Ok(())
    }

    pub fn discard(&mut self) -> Result<(), Error> {
        self.check_unpinned()?;
        if !self.location.discardable || self.location.owned.is_empty() {
            return Ok(());
        }
        // SAFETY: every guard borrows the registration, so there is none, and there is no owned pin.
        let gone = unsafe { self.punch(true) }?;
        // A failure here leaves the frames counted, and the next eviction reports it.
        _ = self.scheduler.evict(self.location.mapping(), gone);
        Ok(())
    }

    /// Discards the buffer, and with it any granule at its ends that the neighbours have given up.
    /// Returns the bytes that are gone. If `for_good` is set, neighbours may do the same later.
    ///
    /// # Safety
    ///
    /// The location is discardable, and nothing else can reach the buffer.
    unsafe fn punch(&self, for_good: bool) -> Result<Range<usize>, Error> {
        let Location { pages, owned, granule, .. } = &self.location;
        let mapping = self.location.mapping();
        let is_blocked = |policy: &Policy| policy.is_discarding(mapping, &(0..usize::MAX));
        let bytes = self.scheduler.wait_while(is_blocked).begin_discard(mapping, owned, *granule);
        let end = |gone| {
            let mut policy = self.scheduler.lock();
            policy.end_discard(mapping, owned, *granule, gone);
            if !for_good {
                policy.take_back(mapping, owned);
            }
            self.scheduler.end_job(policy);
        };
        // If the store fails or panics, the bytes count as having no storage.
        let failure = OnDrop(|| end(None));
        // SAFETY: the caller has the buffer to itself. The other bytes are those of discardable
        // buffers that were given up, and whose owners wait for this discard before they use or
        // free them. All of it is plain data.
        let gone = unsafe { pages.discard(bytes) }?;
        failure.defuse();
        end(Some(gone.clone()));
        Ok(gone)
    }

    /// Stops neighbours from discarding the buffer's bytes, and reserves their storage if a discard
    /// has lost it. A failure comes with what is still lost.
    pub fn withdraw(&mut self) -> Result<(), (Storage, Error)> {
        let (mapping, owned) = (self.location.mapping(), &self.location.owned);
        let take_back = || {
            self.scheduler
                .wait_while(|it| it.is_discarding(mapping, owned))
                .take_back(mapping, owned)
        };
        if take_back() == Storage::Reserved {
            return Ok(());
        }
        // SAFETY: only a discardable buffer loses its storage, and this one is borrowed exclusively.
        // It has no owned pin, which a buffer without storage cannot get.
        unsafe { self.punch(false) }.map(drop).map_err(|error| (take_back(), error))
    }

    /// Notes that the buffer goes back to its owner.
    pub fn hand_back(&self) {
        if self.location.resizable {
            self.scheduler.lock().hand_back(self.location.mapping(), self.location.bytes.clone());
        }
    }

    /// Notes that the whole granules inside the buffer have been decommitted.
    pub fn note_decommitted(&self) {
        let Location { owned, granule, .. } = &self.location;
        self.scheduler.lock().forget_contents(
            self.location.mapping(),
            owned,
            inward(owned, *granule),
        );
    }
}

/// What differs for a tensor in the pager's own memory, which owns its pages.
#[cfg(all(feature = "linux", any(target_os = "linux", target_os = "android")))]
impl Registration {
    /// As [`overwrite`](Self::overwrite).
    pub fn overwrite_direct(&mut self) -> Result<Pin<'_>, Error> {
        let (tensor, Location { bytes, owned, region, .. }) = (self.id.1, &self.location);
        let mut policy = self.scheduler.lock();
        let extent = policy.whole(tensor);
        let key = policy.error.take().map_or_else(|| policy.pin(tensor, &extent, false), Err);
        // An owned pin may go on writing, and its pages must stay dirty even if the load fails.
        if key.is_ok() && !policy.has_owned_pins(tensor) {
            policy.give_up(extent.mapping, owned);
        }
        self.scheduler.unlock(policy);
        let pin = Pin::new(&self.scheduler, key?, *region, bytes.clone());
        self.scheduler.load(&extent, None)?;
        self.scheduler.lock().mark_dirty(&extent);
        Ok(pin)
    }

    /// Makes it zero without any I/O, and frees its RAM.
    ///
    /// # Safety
    ///
    /// It is writable, and nothing else can reach it.
    pub unsafe fn blank(&mut self) -> Result<(), Error> {
        let (mapping, Location { pages, owned, .. }) = (self.location.mapping(), &self.location);
        let memory = pages.own_memory().expect("it is a direct tensor");
        self.scheduler.wait_while(|it| it.is_busy(mapping, owned)).give_up(mapping, owned);
        // SAFETY: the caller has it to itself, and no job that starts from now on copies its pages.
        unsafe { memory.empty(owned.clone()) }?;
        let is_own =
            |_: &Policy, frame: &Range<usize>| super::grid::overlap(frame, owned) == *frame;
        let mut rest = owned.clone();
        let next = |policy: &mut Policy| policy.evict(mapping, &mut rest, is_own);
        self.scheduler.drive(self.scheduler.lock(), false, next).map(drop)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.scheduler.untrack(self.id.1, &self.location);
    }
}
