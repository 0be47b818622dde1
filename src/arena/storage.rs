//! Commits and decommits, with the tables unlocked while the store works.
//!
//! Only the thread that holds the gate changes which granules count as committed. A granule counts
//! from after its commit until before its decommit. So a thread that places a block in one that is
//! on its way in or out sees a hole, and waits at the gate.

use core::ops::Range;

use lock_api::RawMutex;

use super::{
    engine::{Engine, State},
    raw::Fill,
    unwind::{OnDrop, contain, no_unwind},
};
use crate::{BackingStore, Capabilities, Contents, Error, ErrorKind};

pub(super) const OVER_LIMIT: Error = Error::new(
    ErrorKind::CommitLimit,
    "commit",
    "the commit limit would be passed; free something or raise the limit",
);

pub(super) const REENTERED: Error = Error::new(
    ErrorKind::Busy,
    "call the store",
    "the store called back into its own allocator, which needs the store",
);

impl<S: BackingStore, L: RawMutex> Engine<S, L> {
    /// Takes the gate until the result is dropped.
    fn enter(&self) -> Result<impl Drop, Error> {
        let thread = if self.local { Some(0) } else { current_thread() };
        if thread.is_some() && self.locked(|state| state.in_store == thread) {
            return Err(REENTERED);
        }
        self.gate.lock();
        let leave = OnDrop(|| {
            no_unwind(|| {
                self.locked(|state| state.in_store = None);
                // SAFETY: the gate was taken just before this guard was made.
                unsafe { self.gate.unlock() };
            });
        });
        self.locked(|state| state.in_store = thread);
        Ok(leave)
    }

    /// Commits the holes in a placed `block`, fills it and hands it out.
    #[cold]
    pub(super) fn commit(&self, block: Range<usize>, fill: Fill) -> Result<(), Error> {
        let _gate = self.enter()?;
        let allowed = self.locked(|State { ledger, commit_limit, .. }| {
            let missing = ledger.commits.missing(block.clone());
            missing == 0 || ledger.commits.committed + missing <= *commit_limit
        });
        if !allowed {
            return Err(OVER_LIMIT);
        }
        let mut at = block.start;
        while at < block.end {
            // Each piece is one hole, or the committed bytes up to the next.
            let hole = self.locked(|state| state.ledger.commits.first_hole(at..block.end));
            let (end, fresh) = match hole {
                Some(hole) if hole.start <= at => {
                    // SAFETY: these granules are uncommitted, and the gate is held.
                    let contents = unsafe { self.store.commit(hole.clone()) }?;
                    self.region.poison(hole.clone());
                    (hole.end.min(block.end), Some((hole, contents)))
                }
                Some(hole) => (hole.start, None),
                None => (block.end, None),
            };
            // If the lock panicked here, the store would have a commit that the ledger lacks.
            let zeros = no_unwind(|| {
                self.locked(|State { ledger, .. }| {
                    if let Some((span, contents)) = fresh {
                        ledger.commits.add(span, contents);
                    }
                    ledger.commits.take_zeros(at..end)
                })
            });
            self.fill(at..end, zeros, fill);
            at = end;
        }
        self.locked(|state| state.ledger.commits.hand_out(block));
        Ok(())
    }

    /// Gives back all the storage that it can, and returns how many bytes that was.
    pub(super) fn trim(&self) -> Result<usize, Error> {
        self.locked(|State { stacks, ledger, .. }| {
            stacks.drain(ledger);
            ledger.take_surplus();
        });
        self.decommit(0..usize::MAX, 0)
    }

    /// Gives back what is over the retention limit. A failure leaves it committed for `trim`,
    /// which can report the cause.
    #[cold]
    pub(super) fn shed_surplus(&self) {
        contain(|| {
            let (ids, keep) =
                self.locked(|State { ledger, .. }| (ledger.take_surplus(), ledger.retention));
            self.decommit(ids, keep)
        });
    }

    /// Decommits within the free runs `ids` until only `keep` committed bytes are free.
    fn decommit(&self, mut ids: Range<usize>, keep: usize) -> Result<usize, Error> {
        let _gate = self.enter()?;
        if !self.store.capabilities().contains(Capabilities::DECOMMIT) {
            return Ok(0);
        }
        let mut released = 0;
        while let Some(span) = self.locked(|state| state.ledger.take_idle(&mut ids, keep)) {
            let restore = OnDrop(|| {
                self.region.poison(span.clone());
                let restore =
                    |state: &mut State| state.ledger.commits.add(span.clone(), Contents::Unknown);
                no_unwind(|| self.locked(restore));
            });
            self.region.unpoison(span.clone());
            // SAFETY: these granules were committed and free. A block placed in them since then is
            // not used before its thread gets the gate, which is held.
            unsafe { self.store.decommit(span.clone()) }?;
            restore.defuse();
            released += span.len();
        }
        Ok(released)
    }
}

/// A number that no other running thread has.
#[cfg(feature = "std")]
fn current_thread() -> Option<usize> {
    std::thread_local!(static MARK: u8 = const { 0 });
    MARK.try_with(|mark| core::ptr::from_ref(mark).addr()).ok()
}

#[cfg(not(feature = "std"))]
fn current_thread() -> Option<usize> {
    None
}
