//! The record of one region: what is live, what is free and what is committed.

use core::ops::Range;

use super::{Class, Classes, bitmap::Bitmap, commits::Commits, padding, runs::Runs};

/// How hard to look for a place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    /// In bounded time. May miss a run that barely fits.
    Quick,
    /// Through every run.
    Thorough,
    /// Through every run, for a place that needs no new storage.
    Committed,
}

/// The runs that a quick search tries in each bin.
const PROBES: usize = 4;

/// The ids of all free runs.
const ALL: Range<usize> = 0..usize::MAX;

pub(super) enum Space {
    Runs(Runs),
    Bitmap(Bitmap),
}

pub(crate) struct Ledger {
    /// Counts its offsets from `origin`.
    pub(super) space: Space,
    pub(super) origin: usize,
    pub(crate) commits: Commits,
    /// The bytes in blocks that are handed out or on a stack.
    pub(crate) live: usize,
    /// The committed bytes that may stay free.
    pub(crate) retention: usize,
    /// The ids of free runs whose storage is over the retention limit.
    surplus: Range<usize>,
}

impl Ledger {
    pub(super) fn new(space: Space, commits: Commits, origin: usize) -> Self {
        Self { space, origin, commits, live: 0, retention: usize::MAX, surplus: 0..0 }
    }

    /// Places a block. It may lie in granules that are not committed yet.
    #[inline]
    pub(crate) fn allocate(&mut self, size: usize, align: usize, search: Search) -> Option<usize> {
        let accept = |offset| {
            let start = self.origin + offset;
            search != Search::Committed || self.commits.first_hole(start..start + size).is_none()
        };
        let probes = if search == Search::Quick { PROBES } else { usize::MAX };
        let offset = match &mut self.space {
            Space::Runs(runs) => runs.allocate(size, align, probes, accept),
            Space::Bitmap(bitmap) => bitmap.allocate(size, align, accept),
        }?;
        self.live += size;
        Some(self.origin + offset)
    }

    #[inline]
    pub(crate) fn release(&mut self, offset: usize, size: usize) {
        self.live -= size;
        let over_retention = self.over_retention();
        let ids = match &mut self.space {
            Space::Runs(runs) => one(runs.release(offset - self.origin, size)),
            Space::Bitmap(bitmap) => {
                bitmap.release(offset - self.origin, size);
                ALL
            }
        };
        if over_retention {
            self.note_surplus(ids);
        }
    }

    /// Resizes a block in place, unless it is in a slab or its neighbour is in the way.
    pub(crate) fn resize(&mut self, offset: usize, old: usize, new: usize) -> bool {
        let offset = offset - self.origin;
        let freed = match &mut self.space {
            Space::Runs(runs) if runs.slab_at(offset).is_some() => None,
            Space::Runs(runs) => runs.resize(offset, old, new).map(one),
            Space::Bitmap(bitmap) => bitmap.resize(offset, old, new).then_some(ALL),
        };
        let Some(freed) = freed else { return false };
        self.live = self.live - old + new;
        if new < old && self.over_retention() {
            self.note_surplus(freed);
        }
        true
    }

    /// Turns the committed block at `offset`, of the class's slab size, into free small blocks.
    pub(crate) fn add_slab(&mut self, class: Class, offset: usize) {
        if let Space::Runs(runs) = &mut self.space {
            runs.add_slab(class, offset - self.origin);
            self.live -= class.slab_size();
        }
    }

    /// Fills `slots` with blocks from existing slabs as far as they go, and returns their number.
    pub(super) fn take_blocks<'a>(
        &mut self,
        class: Class,
        slots: impl Iterator<Item = &'a mut usize>,
    ) -> usize {
        let Space::Runs(runs) = &mut self.space else { return 0 };
        let count = runs.take_blocks(class, self.origin, slots);
        self.live += count * class.size();
        count
    }

    pub(super) fn release_blocks(&mut self, class: Class, blocks: impl Iterator<Item = usize>) {
        for offset in blocks {
            let Space::Runs(runs) = &mut self.space else {
                self.release(offset, class.size());
                continue;
            };
            self.live -= class.size();
            if let Some(id) = runs.release_block(class, offset - self.origin)
                && self.over_retention()
            {
                self.note_surplus(one(id));
            }
        }
    }

    /// The first free run with an id in `ids`, and the next id to try. Ids survive other changes to
    /// the ledger, so a walk can be resumed after the lock was released.
    pub(super) fn free_run(&self, ids: Range<usize>) -> Option<(Range<usize>, usize)> {
        let (run, next) = match &self.space {
            _ if ids.is_empty() => None,
            Space::Runs(runs) => runs.free_run(ids),
            Space::Bitmap(bitmap) => bitmap.free_run(ids),
        }?;
        Some((self.origin + run.start..self.origin + run.end, next))
    }

    pub(super) fn free_runs(&self) -> impl Iterator<Item = Range<usize>> {
        let mut ids = ALL;
        core::iter::from_fn(move || {
            let run;
            (run, ids.start) = self.free_run(ids.clone())?;
            Some(run)
        })
    }

    /// The first committed granules that lie wholly in a free run of `ids`, which it advances.
    fn next_idle(&self, ids: &mut Range<usize>) -> Option<Range<usize>> {
        loop {
            let (run, next) = self.free_run(ids.clone())?;
            if let Some(span) = self.commits.first_within(run) {
                return Some(span);
            }
            ids.start = next;
        }
    }

    /// Marks the next idle granules in `ids` as uncommitted, and returns them for the store to
    /// decommit. It stops once no more than `keep` committed bytes are free.
    pub(crate) fn take_idle(
        &mut self,
        ids: &mut Range<usize>,
        keep: usize,
    ) -> Option<Range<usize>> {
        let excess = if keep == 0 { usize::MAX } else { self.idle().checked_sub(keep)? };
        let span = self.next_idle(ids).filter(|_| excess > 0)?;
        Some(self.commits.remove(span, excess))
    }

    #[inline]
    fn idle(&self) -> usize {
        self.commits.committed.saturating_sub(self.live)
    }

    #[inline]
    fn over_retention(&self) -> bool {
        self.idle() > self.retention
    }

    #[cold]
    fn note_surplus(&mut self, mut ids: Range<usize>) {
        if self.next_idle(&mut ids).is_some() {
            if self.has_surplus() {
                ids = ids.start.min(self.surplus.start)..ids.end.max(self.surplus.end);
            }
            self.surplus = ids;
        }
    }

    #[inline]
    pub(crate) fn has_surplus(&self) -> bool {
        self.surplus.end != 0
    }

    pub(crate) fn take_surplus(&mut self) -> Range<usize> {
        core::mem::take(&mut self.surplus)
    }

    /// The largest size that fits in a free run or a slab. With `emptied`, as if all were free.
    pub(crate) fn largest_free(&self, address: usize, classes: Classes, emptied: bool) -> usize {
        let largest_in = |run: Range<usize>| {
            let skip = padding(address.wrapping_add(run.start), classes.align(1));
            classes.largest_in(run.len().saturating_sub(skip))
        };
        let (len, in_slabs) = match &self.space {
            Space::Bitmap(bitmap) => (bitmap.len, None),
            Space::Runs(runs) => {
                let has_room = |&class: &Class| runs.pool[runs.slab_list(class)].next != 0;
                (runs.len, Class::all().rfind(has_room).map(Class::size))
            }
        };
        if emptied {
            return largest_in(self.origin..self.origin + len);
        }
        self.free_runs().map(largest_in).chain(in_slabs).max().unwrap_or(0)
    }
}

#[inline]
fn one(id: usize) -> Range<usize> {
    id..id + 1
}
