//! Everything that an arena's lock guards: the stacks, placement and the record of commits.
//!
//! It is plain `&mut` code. It takes no lock and never calls the store, but says when that is needed.

use core::ops::Range;

use super::Geometry;
use crate::{
    Error, Stats,
    commit::Commits,
    place::{CacheSlots, Class, Classes, FreeRun, Search, Slots, Space, Stacks, Walk},
    table::Table,
};

/// A free run that holds storage over the retention limit. Whoever gets it passes it to
/// [`Committer::shed`](super::committer::Committer::shed) once the lock is released.
pub(in crate::arena) type Surplus = Option<FreeRun>;

/// A cache's stacks, to use in place of the arena's own.
pub(in crate::arena) type Cached<'a> = Option<&'a mut Stacks<CacheSlots>>;

pub(in crate::arena) struct Ledger {
    stacks: Stacks<Table<usize>>,
    space: Space,
    commits: Commits,
    last_error: Option<Error>,
}

/// What a small request got.
pub(super) enum Small {
    Block(usize),
    /// A place for a slab, which must be committed and then [added](Ledger::add_slab).
    Slab(usize),
    /// There is no slab and no room for one.
    Nothing,
}

impl Ledger {
    pub(super) fn new(stacks: Stacks<Table<usize>>, space: Space, commits: Commits) -> Self {
        Self { stacks, space, commits, last_error: None }
    }

    #[inline]
    pub(in crate::arena) fn commits(&mut self) -> &mut Commits {
        &mut self.commits
    }

    pub(in crate::arena) fn last_error(&self) -> Option<Error> {
        self.last_error
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.last_error = Some(error);
    }

    #[inline]
    pub(super) fn pop(&mut self, class: Class) -> Option<usize> {
        self.stacks.pop(class)
    }

    /// Returns whether there was room on the stack.
    #[inline]
    pub(super) fn push(&mut self, class: Class, offset: usize) -> bool {
        self.stacks.push(class, offset)
    }

    /// Pops a block, after refilling an empty stack from existing slabs.
    pub(super) fn refill(&mut self, class: Class, cached: Cached<'_>) -> Option<usize> {
        match cached {
            _ if !self.space.has_slabs() && cached.is_none() => self.stacks.pop(class),
            None => self.stacks.pop_refilling(class, &mut self.space),
            Some(stacks) => {
                self.stacks.pass_batch(class, stacks);
                stacks.pop_refilling(class, &mut self.space)
            }
        }
    }

    /// Finds a small block in a slab, which may be a new one.
    pub(super) fn place_small(
        &mut self,
        class: Class,
        align: usize,
        mut cached: Cached<'_>,
    ) -> Small {
        if !self.space.has_slabs() {
            return Small::Nothing;
        }
        if let Some(offset) = self.refill(class, cached.as_deref_mut()) {
            return Small::Block(offset);
        }
        match self.place(class.slab_size(), align, Search::Quick) {
            None => Small::Nothing,
            Some(slab) if self.commits.claim_whole(slab..slab + class.slab_size()) => {
                self.space.add_slab(class, slab);
                self.refill(class, cached).map_or(Small::Nothing, Small::Block)
            }
            Some(slab) => Small::Slab(slab),
        }
    }

    /// Takes a block from a slab that has been committed since it was placed.
    pub(super) fn add_slab(
        &mut self,
        class: Class,
        slab: usize,
        mut cached: Cached<'_>,
    ) -> (Option<usize>, Surplus) {
        // Another thread may have freed a block meanwhile. The new slab is then given up, because a
        // slab is freed with its last block, and so one that never gave out a block would stay.
        if let Some(offset) = self.refill(class, cached.as_deref_mut()) {
            return (Some(offset), self.release(slab, class.slab_size()));
        }
        self.space.add_slab(class, slab);
        (self.refill(class, cached), None)
    }

    /// Pushes a block on a full stack, after giving half of the stack back to placement. If there is
    /// a surplus it stops early and does not push, and is to be called again.
    pub(super) fn overflow(&mut self, class: Class, offset: usize, cached: Cached<'_>) -> Surplus {
        fn overflow(
            stacks: &mut Stacks<impl Slots>,
            class: Class,
            offset: usize,
            space: &mut Space,
            commits: &Commits,
        ) -> Surplus {
            let surplus =
                stacks.halve(class, |offset| release_small(space, commits, class, offset));
            if surplus.is_none() {
                stacks.push(class, offset);
            }
            surplus
        }
        let Self { stacks, space, commits, .. } = self;
        let Some(cached) = cached else { return overflow(stacks, class, offset, space, commits) };
        // Blocks that one thread frees and another allocates then skip the slabs.
        if cached.is_full(class) {
            cached.pass_batch(class, stacks);
        }
        overflow(cached, class, offset, space, commits)
    }

    /// Gives all stacked blocks back to placement. If there is a surplus it stops early, and is to be
    /// called again.
    pub(super) fn drain(&mut self, cached: Cached<'_>) -> Surplus {
        let Self { stacks, space, commits, .. } = self;
        let release = |class, offset| release_small(space, commits, class, offset);
        match cached {
            None => stacks.drain(release),
            Some(cached) => cached.drain(release),
        }
    }

    /// Places a run, which may lie in granules that are not committed.
    #[inline(always)]
    pub(super) fn place(&mut self, size: usize, align: usize, search: Search) -> Option<usize> {
        self.space.allocate(size, align, search, |_| true)
    }

    /// Places a run where it needs no new storage.
    pub(super) fn place_committed(&mut self, size: usize, align: usize) -> Option<usize> {
        let committed = |offset| self.commits.first_hole(offset..offset + size).is_none();
        self.space.allocate(size, align, Search::Thorough, committed)
    }

    #[inline(always)]
    pub(super) fn release(&mut self, offset: usize, size: usize) -> Surplus {
        let run = self.space.release(offset, size);
        surplus(&self.space, &self.commits, run)
    }

    /// Resizes a run in place, if it can. What it grows by may not be committed.
    pub(super) fn resize(&mut self, offset: usize, old: usize, new: usize) -> Option<Surplus> {
        let freed = self.space.resize(offset, old, new).ok()?;
        Some(freed.and_then(|run| surplus(&self.space, &self.commits, run)))
    }

    /// Records as uncommitted the next granules of `run` that are over the retention limit.
    pub(super) fn take_surplus(&mut self, run: FreeRun) -> Option<Range<usize>> {
        self.commits.remove(self.space.range_of(run)?, self.commits.surplus(self.space.live()))
    }

    /// Records as uncommitted the next free granules of `walk`.
    pub(super) fn take_idle(&mut self, walk: &mut Walk) -> Option<Range<usize>> {
        loop {
            // The walk stays before a run until all of its granules are taken.
            let mut next = *walk;
            let run = self.space.next_free_run(&mut next)?;
            if let Some(granules) = self.commits.remove(self.space.range_of(run)?, usize::MAX) {
                return Some(granules);
            }
            *walk = next;
        }
    }

    pub(super) fn stats(&self, geometry: &Geometry, classes: Classes) -> Stats {
        let live = self.space.live() - self.stacks.bytes();
        // With nothing live, draining the stacks would free everything.
        let largest = self.space.largest_free(geometry.address(), classes, live == 0);
        Stats {
            capacity: geometry.capacity(),
            live,
            committed: self.commits.committed(),
            largest_free: largest.max(self.stacks.largest()),
            bookkeeping: geometry.table_bytes_in_use(&self.space, self.commits.reach()),
            needed_capacity: geometry.capacity_for(self.commits.reach()),
        }
    }

    /// Names the first broken invariant.
    #[cfg(feature = "check")]
    pub(in crate::arena) fn verify(&self) -> crate::table::Verdict {
        use crate::table::ensure;
        self.commits.verify()?;
        self.space.verify(self.commits.reach(), self.stacks.blocks(), |used, unit| {
            ensure(used.end <= self.commits.reach(), "a block is past the high-water mark")?;
            let hole = self.commits.first_hole(used);
            ensure(hole.is_none_or(|hole| hole.len() < unit), "a block is in a hole")
        })?;
        ensure(self.stacks.bytes() <= self.space.live(), "more bytes are stacked than are live")
    }
}

#[inline]
fn release_small(space: &mut Space, commits: &Commits, class: Class, offset: usize) -> Surplus {
    let run = space.release_small(class, offset)?;
    surplus(space, commits, run)
}

/// `run`, which has just grown, if it has storage to give back.
#[inline]
fn surplus(space: &Space, commits: &Commits, run: FreeRun) -> Surplus {
    #[cold]
    fn holding_storage(space: &Space, commits: &Commits, run: FreeRun) -> Surplus {
        commits.first_within(space.range_of(run)?).map(|_| run)
    }
    if commits.surplus(space.live()) > 0 { holding_storage(space, commits, run) } else { None }
}
