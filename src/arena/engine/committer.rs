//! The commit protocol: how an arena calls its store with the ledger unlocked.
//!
//! Only the thread that holds the gate changes which granules count as committed. A granule counts
//! from after its commit until before its decommit. So a thread that places a block in one that is
//! on its way in or out sees a hole, and waits at the gate.

use core::ops::Range;

use super::{
    Fill, Ledger, Surplus,
    locks::{LockPair, Locks},
};
use crate::{
    BackingStore, Capabilities, Contents, Error,
    commit::{self, Claim},
    place::Walk,
    region::Region,
    unwind::{contain, no_unwind},
};

/// An arena's store and locks, without their types.
#[derive(Clone, Copy)]
pub(in crate::arena) struct Committer<'a> {
    locks: &'a Locks<dyn LockPair + 'a>,
    store: &'a dyn BackingStore,
    region: Region,
}

impl<'a> Committer<'a> {
    #[inline]
    pub(super) fn new(
        locks: &'a Locks<dyn LockPair + 'a>,
        store: &'a dyn BackingStore,
        region: Region,
    ) -> Self {
        Self { locks, store, region }
    }

    #[inline]
    pub(super) fn locked<R>(&self, work: impl FnOnce(&mut Ledger) -> R) -> R {
        self.locks.locked(work)
    }

    pub(super) fn region(&self) -> Region {
        self.region
    }

    /// Commits the holes in a placed `block`, and fills it.
    pub(super) fn commit(&self, block: Range<usize>, fill: Fill) -> Result<(), Error> {
        let _gate = self.locks.enter_store()?;
        let mut claim = self.locked(|ledger| {
            ledger.commits().check_limit(block.clone())?;
            Ok(ledger.commits().claim(block.clone()))
        })?;
        loop {
            self.fill(&claim, fill);
            let Some(hole) = claim.hole else { return Ok(()) };
            // SAFETY: these granules are uncommitted, and the gate is held.
            let contents = unsafe { commit::commit(self.store, self.region, hole.clone()) }?;
            let record = |ledger: &mut Ledger| {
                ledger.commits().add(hole, contents);
                ledger.commits().claim(claim.bytes.end..block.end)
            };
            // If the lock panicked here, the store would have a commit that the ledger lacks.
            claim = no_unwind(|| self.locked(record));
        }
    }

    /// Fills a part of a block that has been placed and not yet given to the user.
    pub(super) fn fill(&self, claim: &Claim, fill: Fill) {
        if fill == Fill::Zeros {
            // SAFETY: claimed bytes are committed, and placing them made them this call's own.
            unsafe {
                commit::zero(self.store, self.region, claim.bytes.clone(), claim.zeros.clone())
            };
        }
    }

    /// Gives back what a free run holds over the retention limit. A failure leaves it committed for
    /// `trim`, which can report the cause.
    #[inline]
    pub(super) fn shed(&self, surplus: Surplus) {
        if let Some(run) = surplus {
            contain(|| self.decommit(&mut |ledger| ledger.take_surplus(run)));
        }
    }

    /// Gives back all the storage that it can, and returns how many bytes that was.
    pub(in crate::arena) fn trim(&self) -> Result<usize, Error> {
        let mut walk = self.locked(|ledger| {
            // Any surplus goes with the rest.
            while ledger.drain(None).is_some() {}
            Walk::new(ledger.commits().granule())
        });
        self.decommit(&mut |ledger| ledger.take_idle(&mut walk))
    }

    /// Decommits the granules that `take` removes from the ledger, until it finds no more.
    fn decommit(
        &self,
        take: &mut dyn FnMut(&mut Ledger) -> Option<Range<usize>>,
    ) -> Result<usize, Error> {
        let _gate = self.locks.enter_store()?;
        if !self.store.capabilities().contains(Capabilities::DECOMMIT) {
            return Ok(0);
        }
        let mut released = 0;
        while let Some(granules) = self.locked(&mut *take) {
            let restore =
                |ledger: &mut Ledger| ledger.commits().add(granules.clone(), Contents::Unknown);
            let restore = || no_unwind(|| self.locked(restore));
            // SAFETY: these granules were committed and free. A block placed in them since then is
            // not used before its thread gets the gate, which is held.
            unsafe { commit::decommit(self.store, self.region, granules.clone(), restore) }?;
            released += granules.len();
        }
        Ok(released)
    }
}
