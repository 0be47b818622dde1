//! The walk over an arena's live and free ranges.

use core::{iter, ops::Range};

use lock_api::RawMutex;

use super::{Engine, Front};
use crate::BackingStore;

/// A stretch of an arena, in bytes from the start of its store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Extent {
    /// One block or several in a row, with what their sizes were rounded up by.
    Live(Range<usize>),
    /// Free bytes. Those among small blocks may serve only blocks of the same size.
    Free(Range<usize>),
}

impl<S: BackingStore, L: RawMutex> Engine<S, L> {
    /// Each step takes the lock for itself, and only an offset is kept between steps.
    pub(in crate::arena) fn extents(&self) -> impl Iterator<Item = Extent> {
        if self.store.is_in_this_process() {
            self.supplier().drain();
        }
        let mut rest = self.try_locked(|ledger| ledger.space().bytes()).unwrap_or_default();
        let next_free = |from| self.try_locked(|ledger| ledger.space().free_from(from)).ok()?;
        iter::from_fn(move || {
            if rest.is_empty() {
                return None;
            }
            let start = rest.start;
            let mut free = next_free(start).unwrap_or(rest.end..rest.end);
            if free.start > start {
                rest.start = free.start;
                return Some(Extent::Live(start..free.start));
            }
            while let Some(more) = next_free(free.end).filter(|more| more.start == free.end) {
                free.end = more.end;
            }
            rest.start = free.end;
            Some(Extent::Free(free))
        })
    }
}
