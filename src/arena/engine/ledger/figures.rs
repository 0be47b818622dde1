//! What the ledger can say about itself: statistics, refusals, free ranges and broken invariants.

use core::{alloc::Layout, ops::Range};

use super::Ledger;
use crate::{
    Error, Stats,
    arena::{
        engine::geometry::Geometry,
        place::{Classes, Stacks},
    },
    raw::refusal::{self, OUT_OF_SPACE},
};

/// The free runs that `largest_free` looks at.
const LARGEST_PROBES: usize = 64;

/// The bytes that a search for free ones begins with.
const FIRST_WINDOW: usize = 256;

/// What lies on some stacks.
#[derive(Default)]
pub(in crate::arena::engine) struct Stacked {
    bytes: usize,
    largest: usize,
}

impl Ledger {
    pub(in crate::arena::engine) fn addresses(&self) -> Range<usize> {
        self.space.addresses()
    }

    pub(in crate::arena::engine) fn last_error(&self) -> Option<Error> {
        self.last_error
    }

    /// Records that a block of `layout`, which takes `len` bytes, could not be had.
    pub(in crate::arena::engine) fn refuse(
        &mut self,
        layout: Layout,
        len: usize,
        error: Error,
    ) -> Error {
        let under_limit = self.commits.ceiling().saturating_sub(self.live);
        let free = (self.space.free_bytes() + self.slabs().map_or(0, |slabs| slabs.free_bytes()))
            .min(under_limit);
        let in_pieces = error == OUT_OF_SPACE && len <= free && self.live > 0;
        *self.last_error.insert(match in_pieces {
            true => refusal::fragmented(layout, free),
            false => refusal::of(layout, free, error),
        })
    }

    /// Adds the blocks on `stacks` to `stacked`.
    pub(in crate::arena::engine) fn count(&self, stacks: &Stacks<'_>, stacked: &mut Stacked) {
        for (class, blocks) in stacks.blocks() {
            let size_of = |&address: &usize| {
                self.slabs().and_then(|it| it.class_at(address)).unwrap_or(class).size()
            };
            stacked.bytes += if self.has_shrunk {
                blocks.iter().map(size_of).sum()
            } else {
                blocks.len() * class.size()
            };
            stacked.largest = stacked.largest.max(class.size());
        }
    }

    /// `may_trim` says whether a request that lacks storage gets that of idle granules.
    pub(in crate::arena::engine) fn stats(
        &self,
        geometry: &Geometry,
        classes: &Classes,
        stacked: Stacked,
        may_trim: bool,
    ) -> Stats {
        let (live, reach) = (self.live - stacked.bytes, self.commits.reach());
        let busy = self.commits.committed() - self.idle();
        let spare =
            self.commits.limit().filter(|_| may_trim).map_or(0, |limit| limit.saturating_sub(busy));
        let mask = self.commits.granule() - 1;
        let largest_in = |free: Range<usize>, is_top| {
            let (free, run) = (self.offsets(free.clone()), self.offsets(classes.aligned(free)));
            // A block needs no more than its length, unless alignment starts it inside a granule that has
            // no storage, or is free and so loses it.
            let before = run.start & !mask..run.start;
            let is_paid_for =
                before.start < free.start && self.commits.missing(before.clone()) == 0;
            let lead = if is_paid_for { 0 } else { before.len() };
            let after_trim = run.len().min((spare & !mask).saturating_sub(lead));
            classes.largest_in(self.commits.affordable(run).max(after_trim), is_top)
        };
        let mut largest_free =
            stacked.largest.max(self.slabs().map_or(0, |slabs| slabs.largest_free()));
        if live == 0 {
            // Draining the stacks would free everything.
            largest_free = largest_in(self.space.addresses(), true);
        } else if !self.space.is_out_of_tables() {
            largest_free = largest_free.max(largest_in(self.space.top(), true));
            self.space.visit_longest(LARGEST_PROBES, |run| {
                largest_free = largest_free.max(largest_in(run, false))
            });
        }
        let outside = || {
            let slabs = self.slabs().map_or(0, |slabs| slabs.table_bytes_in_use());
            geometry.other_table_bytes(reach) + self.space.table_bytes_in_use(reach) + slabs
        };
        Stats {
            capacity: geometry.region().len(),
            live,
            peak_live: self.peak,
            committed: self.commits.committed(),
            commit_limit: self.commits.limit(),
            largest_free,
            bookkeeping: geometry.bytes_taken_by_tables().unwrap_or_else(outside),
            needed_capacity: geometry.capacity_for(reach, self.space.least_len()),
        }
    }

    /// The first free bytes from `address` on. More may follow them directly.
    pub(in crate::arena::engine) fn free_from(&self, address: usize) -> Option<Range<usize>> {
        let end = self.addresses().end;
        let Some(slabs) = self.slabs() else { return self.space.free_in(address..end) };
        // Either the next free run or the next slab with a free block may be far off, and slow to find. So
        // both are sought in a window that doubles.
        let wider =
            |&last: &usize| (last < end).then(|| end.min(last.saturating_add(last - address)));
        core::iter::successors(Some(end.min(address + FIRST_WINDOW)), wider).find_map(|until| {
            let run = self.space.free_in(address..until);
            let before = address..run.as_ref().map_or(until, |run| run.start);
            slabs.within(before).find_map(|slab| slabs.free_from(slab.start.max(address))).or(run)
        })
    }

    /// Shows `visit` the offsets of all free bytes that have storage and have ever been in a block.
    #[cfg(stowage_linux)]
    pub(in crate::arena::engine) fn visit_stale(&self, mut visit: impl FnMut(Range<usize>)) {
        let mut visit_committed = |free| {
            let Range { mut start, end } = self.offsets(free);
            let end = end.min(self.commits.reach());
            for hole in self.commits.holes(start.min(end)..end).chain(core::iter::once(end..end)) {
                visit(start..hole.start.min(end));
                start = hole.end;
            }
        };
        self.space.visit_longest(usize::MAX, &mut visit_committed);
        visit_committed(self.space.top());
        let Some(slabs) = self.slabs() else { return };
        for slab in slabs.within(self.space.addresses()) {
            let next =
                |last: &Range<usize>| (last.end < slab.end).then(|| slabs.free_from(last.end))?;
            core::iter::successors(slabs.free_from(slab.start), next)
                .for_each(&mut visit_committed);
        }
    }
}

#[cfg(feature = "check")]
impl Ledger {
    /// Names the first broken invariant, apart from the stacks.
    pub(in crate::arena::engine) fn verify(&self, stacked: &Stacked) -> crate::table::Verdict {
        use crate::table::ensure;
        self.commits.verify()?;
        self.space.verify()?;
        self.slabs().map_or(Ok(()), |slabs| slabs.verify())?;
        ensure(
            self.live <= self.addresses().len() - self.space.free_bytes(),
            "more bytes are live than are in use",
        )?;
        ensure(stacked.bytes <= self.live, "more bytes are stacked than are live")?;
        let granule = self.commits.granule();
        let whole = |run: Range<usize>| {
            (run.end / granule).saturating_sub(run.start.div_ceil(granule)) * granule
        };
        let mut free = 0;
        self.space.visit_longest(usize::MAX, |run| free += whole(self.offsets(run)));
        let busy = (self.space.end_of_blocks() - self.base).next_multiple_of(granule) - free;
        ensure(
            !self.retention.is_on() || self.retention.busy() == busy,
            "the busy granules are miscounted",
        )
    }

    pub(in crate::arena::engine) fn verify_stacked(
        &self,
        stacks: &Stacks<'_>,
    ) -> crate::table::Verdict {
        use crate::table::ensure;
        for (_, blocks) in stacks.blocks() {
            for (at, &address) in blocks.iter().enumerate() {
                ensure(!blocks[..at].contains(&address), "a block is stacked twice")?;
                let is_placed = (self.addresses().start..self.space.top().start).contains(&address);
                ensure(
                    is_placed && self.space.run_at(address).is_none(),
                    "a stacked block is free",
                )?;
                ensure(
                    !self.slabs().is_some_and(|slabs| slabs.is_free(address)),
                    "a stacked block is free",
                )?;
            }
        }
        Ok(())
    }
}
