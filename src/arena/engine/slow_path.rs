//! What an allocation tries before it fails.

use core::{alloc::Layout, ptr::NonNull};

use lock_api::RawMutex;

use super::{
    Engine, Front, Through,
    ledger::{Effort, Miss, Placed},
};
use crate::{
    BackingStore, Error, ErrorKind,
    arena::place::{Footprint, SLAB},
    raw::{
        Fill,
        refusal::{self, OUT_OF_SPACE},
    },
};

impl<S: BackingStore, L: RawMutex> Engine<S, L> {
    /// Allocates a block that is not empty, or records why it cannot.
    #[cold]
    pub(super) fn alloc_slowly(
        &self,
        through: Through<'_>,
        layout: Layout,
        fill: Fill,
        miss: Miss,
    ) -> Option<NonNull<u8>> {
        self.climb(through, layout, fill, miss).map_err(|error| self.refuse(layout, error)).ok()
    }

    /// The ladder: place, drain the caches, search, trim, refuse.
    pub(super) fn climb(
        &self,
        through: Through<'_>,
        layout: Layout,
        fill: Fill,
        miss: Miss,
    ) -> Result<NonNull<u8>, Error> {
        self.check_usable()?;
        let search = |budget| {
            self.attempt(through, layout, fill, Effort::Thorough { budget }, Miss::NoPlace)
        };
        let budget = || self.locked(|ledger| ledger.commits.budget());
        let lacks_storage =
            |result: &Result<_, Error>| result.as_ref().is_err_and(|error| *error != OUT_OF_SPACE);

        let mut result = self.attempt(through, layout, fill, Effort::Quick, miss);
        if result.is_err() {
            // Blocks that wait on any stack may be in the way. Their storage stays for the search.
            self.with_stacks(through, |ledger, stacks| ledger.drain(stacks));
            self.locks.locked(|guarded| self.drain_all(guarded));
        }
        if result == Err(OUT_OF_SPACE) {
            result = search(usize::MAX);
        }
        if lacks_storage(&result) {
            // Another place may need less. If the store itself has failed, it has to need none.
            let is_limit =
                result.as_ref().is_err_and(|error| error.kind() == ErrorKind::CommitLimit);
            result = search(if is_limit { budget() } else { 0 }).or(result);
        }
        if lacks_storage(&result) && self.trim_for_a_request() {
            result = search(budget()).or(result);
        }
        self.decommit_surplus_if(self.locked(|ledger| ledger.has_surplus()));
        result
    }

    /// Places a block unless a fast path has, and gets it storage. If that fails, it frees the place.
    fn attempt(
        &self,
        through: Through<'_>,
        layout: Layout,
        fill: Fill,
        effort: Effort,
        miss: Miss,
    ) -> Result<NonNull<u8>, Error> {
        let (footprint, align) = (self.classes.footprint(layout), self.classes.align(layout));
        let class = self.classes.of(layout);
        let placed = match miss {
            Miss::Uncommitted(address) => Placed::Run(address.get()),
            Miss::NoPlace => self.with_stacks(through, |ledger, stacks| match class {
                Some(class) => ledger.place_small(class, align, stacks, effort),
                None => ledger.place_run(footprint, align, stacks, effort).map(Placed::Run),
            })?,
        };
        let commit = |address, len, fill, footprint: Footprint| {
            self.commit(address..address + len, footprint.len, fill, |ledger| {
                _ = ledger.release_run(address, Footprint { len: 0, ..footprint })
            })?;
            let offset = address - self.region().address();
            self.region().poison(offset..offset + len);
            Ok(())
        };
        let (address, unfilled) = match (placed, class) {
            (Placed::Block(address), _) => (address, fill),
            (Placed::Slab(slab), Some(class)) if cfg!(stowage_hosted) => {
                // Until the slab is added, an export would take it for a block, and leave its old bytes.
                let cleared = if self.store.is_sealable() { Fill::Zeros } else { Fill::Any };
                commit(slab, SLAB, cleared, Footprint::SLAB)?;
                (self.locked(|ledger| ledger.add_slab(class, slab)), fill)
            }
            (Placed::Run(address) | Placed::Slab(address), _) => {
                commit(address, footprint.len, fill, footprint)?;
                (address, Fill::Any)
            }
        };
        // SAFETY: the block has been placed and committed for this caller.
        Ok(unsafe { self.hand_out(self.region(), address, layout, unfilled) })
    }

    /// Gives the blocks of an explicit cache back to placement.
    pub(in crate::arena) fn drain(&self, through: Through<'_>) {
        if through.is_some() && self.is_usable() {
            self.decommit_surplus_if(self.with_stacks(through, |ledger, stacks| {
                ledger.drain(stacks) && ledger.has_surplus()
            }));
        }
    }

    #[cold]
    pub(super) fn refuse(&self, layout: Layout, error: Error) {
        let len = self.classes.footprint(layout).len;
        refusal::report(match self.check_usable() {
            Ok(()) => self.locked(|ledger| ledger.refuse(layout, len, error)),
            Err(forked) => forked,
        });
    }
}
