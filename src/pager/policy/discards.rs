//! Which bytes have been given up, so that a granule can be punched once all of it has.
//!
//! Punching a part of a granule would leave a hole in a folio that a neighbour may write to, which
//! is `SIGBUS` on a full disk. So a small tensor's discard is only noted, and the one that completes
//! a granule punches it for all. A tensor takes its bytes back before it is used or untracked, and
//! waits if they are being punched at that moment.

use core::ops::Range;

use super::Policy;
use crate::pager::{frames::Presence, grid::overlap};

// The levels of `Source::discarded`.
const DISCARDED: u32 = 1;
/// A discard of this tensor failed, so granules inside it may have no storage.
const UNRESERVED: u32 = 2;
/// A discard failed for this granule, which several tensors share.
const SHARED_UNRESERVED: u32 = 3;

/// Whether a tensor's bytes have their storage.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::pager) enum Storage {
    Reserved,
    /// Granules that lie wholly inside the tensor may lack it.
    LostInside,
    /// So may a granule that it shares with others.
    LostShared,
}

impl Policy {
    /// Whether another thread is discarding some of `bytes`.
    pub fn is_discarding(&self, mapping: usize, bytes: &Range<usize>) -> bool {
        let busy = self.frames.sources[&mapping].discarding.as_ref();
        busy.is_some_and(|busy| !overlap(busy, bytes).is_empty())
    }

    /// Ends the consent to punch `owned`, which nobody is discarding.
    pub fn take_back(&mut self, mapping: usize, owned: &Range<usize>) -> Storage {
        let marks = &mut self.source(mapping).discarded;
        marks.change(owned.clone(), |level| if level == DISCARDED { 0 } else { level });
        match marks.within(owned.clone()).max() {
            Some(SHARED_UNRESERVED) => Storage::LostShared,
            Some(UNRESERVED) => Storage::LostInside,
            _ => Storage::Reserved,
        }
    }

    /// Gives up `owned`, and returns the bytes to discard: those, and the granule at each end if the
    /// rest of it has been given up too. Nobody else is discarding in the mapping.
    pub fn begin_discard(
        &mut self,
        mapping: usize,
        owned: &Range<usize>,
        granule: usize,
    ) -> Range<usize> {
        let source = self.source(mapping);
        let around = source.grid.outward(owned, granule);
        let is_given_up = |bytes| {
            source
                .discarded
                .within(bytes)
                .all(|level| matches!(level, DISCARDED | SHARED_UNRESERVED))
        };
        let mut joins = [around.start..owned.start, owned.end..around.end].map(is_given_up);
        if around.len() <= granule {
            joins = [joins == [true; 2]; 2];
        }
        let start = if joins[0] { around.start } else { owned.start };
        let bytes = start..if joins[1] { around.end } else { owned.end };
        source.discarding = Some(bytes.clone());
        bytes
    }

    /// Ends the discard of `owned`. `gone` is what the store has dropped, or `None` if it failed.
    pub fn end_discard(
        &mut self,
        mapping: usize,
        owned: &Range<usize>,
        granule: usize,
        gone: Option<Range<usize>>,
    ) {
        let source = self.source(mapping);
        let bytes = source.discarding.take().expect("the discard has begun");
        if let Some(gone) = gone {
            source.discarded.set(bytes, DISCARDED);
            return self.note_gone(mapping, gone);
        }
        source.discarded.change(owned.clone(), |level| level.max(UNRESERVED));
        for shared in [bytes.start..owned.start, owned.end..bytes.end] {
            source.discarded.set(source.grid.outward(&shared, granule), SHARED_UNRESERVED);
        }
    }

    /// Notes that `gone` has been decommitted, which makes `owned` safe to hand out again.
    pub fn forget_contents(&mut self, mapping: usize, owned: &Range<usize>, gone: Range<usize>) {
        self.source(mapping).discarded.set(owned.clone(), 0);
        self.note_gone(mapping, gone);
    }

    /// Keeps `owned`, in the pager's own memory, from being read or written until it changes.
    #[cfg(all(feature = "linux", any(target_os = "linux", target_os = "android")))]
    pub fn give_up(&mut self, mapping: usize, owned: &Range<usize>) {
        let source = self.source(mapping);
        source.dirty.set(owned.clone(), 0);
        source.blank.set(owned.clone(), 1);
    }

    /// Notes that `bytes` have left RAM and storage.
    fn note_gone(&mut self, mapping: usize, bytes: Range<usize>) {
        let source = self.source(mapping);
        source.dirty.set(bytes.clone(), 0);
        source.blank.set(bytes.clone(), 1);
        self.frames.update_over(mapping, bytes, |frame| {
            if frame.presence == Presence::Resident {
                frame.presence = Presence::Partial;
            }
        });
    }
}
