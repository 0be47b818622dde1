//! The arena behind `Arena`, `LocalArena` and `GlobalArena`.
//!
//! | Part | Job |
//! |---|---|
//! | [`Engine`] | owns the store and the locks, and has the fast paths |
//! | [`Supplier`] | the slow paths: what to try, and in which order |
//! | [`Committer`] | calls the store, with the ledger unlocked |
//! | [`Locks`] | guards the ledger and the store |
//! | [`Ledger`] | stacks, [placement](crate::place) and [commits](crate::commit), as `&mut` code |
//! | [`Geometry`] | how the region and the tables are divided |
//!
//! Each uses only those below it, and only `Engine` is generic over the store.

mod committer;
mod geometry;
mod ledger;
mod locks;
#[cfg(all(test, stowage_loom))]
mod loom_tests;
mod supplier;

use core::{alloc::Layout, ptr::NonNull};

use committer::Committer;
use geometry::Geometry;
use ledger::{Ledger, Surplus};
use lock_api::RawMutex;
use locks::Locks;
pub(super) use supplier::Supplier;

use super::{
    Builder, Stats,
    raw::{Fill, RawAlloc, dangling},
};
use crate::{
    BackingStore, Bookkeeping, Error,
    place::{Class, Classes, Search},
    region::Region,
};

pub(super) struct Engine<S, L> {
    locks: Locks<[L; 2]>,
    region: Region,
    classes: Classes,
    geometry: Geometry,
    store: S,
    /// The memory of the ledger's tables, unless they are in the region.
    _tables: Bookkeeping,
}

impl<S: BackingStore, L: RawMutex> Engine<S, L> {
    /// `local` says that only one thread at a time can reach the engine.
    pub(super) fn new(store: S, options: &Builder, local: bool) -> Result<Self, Error> {
        // SAFETY: the engine owns the store, which is new, and keeps it and the tables with the ledger.
        let (geometry, ledger, _tables) = unsafe { Geometry::set_up(&store, options) }?;
        let (region, classes) = (geometry.region(), geometry.classes(options.min_align));
        Ok(Self { locks: Locks::new(ledger, local), region, classes, geometry, store, _tables })
    }

    pub(super) fn store(&self) -> &S {
        &self.store
    }

    #[inline]
    pub(super) fn region(&self) -> Region {
        self.region
    }

    #[inline]
    pub(super) fn classes(&self) -> Classes {
        self.classes
    }

    #[inline]
    pub(super) fn stack_depth(&self) -> usize {
        self.geometry.stack_depth()
    }

    /// Runs `work` on the ledger. It must not call the store or anything else outside the crate.
    #[inline(always)]
    pub(super) fn locked<R>(&self, work: impl FnOnce(&mut Ledger) -> R) -> R {
        self.locks.locked(work)
    }

    #[inline]
    pub(super) fn committer(&self) -> Committer<'_> {
        Committer::new(&self.locks, &self.store, self.region)
    }

    #[inline]
    pub(super) fn supplier(&self) -> Supplier<'_> {
        Supplier::new(self.committer(), &self.classes)
    }

    pub(super) fn stats(&self) -> Stats {
        self.locked(|ledger| ledger.stats(&self.geometry, self.classes))
    }

    /// Allocates a block that has no class.
    #[inline(never)]
    pub(super) fn alloc_run(&self, layout: Layout, fill: Fill) -> Option<NonNull<u8>> {
        let (size, align) = (layout.size(), self.classes.align(layout.align()));
        if size == 0 {
            return Some(dangling(layout));
        }
        let place = |ledger: &mut Ledger| {
            let offset = ledger.place(size, align, Search::Quick).ok_or(None)?;
            if ledger.commits().claim_whole(offset..offset + size) {
                Ok(offset)
            } else {
                Err(Some(offset))
            }
        };
        let offset = match fill {
            Fill::Any => {
                self.locked(place).map_or_else(|place| self.finish_run(place, size, align), Some)
            }
            Fill::Zeros => self.supplier().run(size, align, fill),
        }?;
        // SAFETY: the block has been placed, committed and filled for this caller.
        Some(unsafe { self.region.hand_out(offset, size) })
    }

    /// Frees a block that has no class.
    #[inline(never)]
    pub(super) fn release_run(&self, offset: usize, size: usize) {
        if size != 0
            && let surplus @ Some(_) = self.locked(|ledger| ledger.release(offset, size))
        {
            self.shed(surplus);
        }
    }

    // These keep the making of a `Supplier` or a `Committer` out of the fast paths.

    #[cold]
    fn finish_run(&self, place: Option<usize>, size: usize, align: usize) -> Option<usize> {
        self.supplier().finish_run(place, size, align)
    }

    #[cold]
    fn refill(&self, class: Class) -> Option<usize> {
        self.supplier().small(class)
    }

    #[cold]
    fn overflow(&self, class: Class, offset: usize) {
        self.supplier().overflow(class, offset);
    }

    #[cold]
    fn shed(&self, surplus: Surplus) {
        self.committer().shed(surplus);
    }
}

impl<S: BackingStore, L: RawMutex> RawAlloc for Engine<S, L> {
    /// ```text
    /// alloc
    /// ├─ has a class: Ledger::pop                       most calls end here
    /// │  └─ the stack is empty: Supplier::small
    /// │     ├─ Ledger::place_small                      from a slab, old or new
    /// │     ├─ the new slab has holes: Committer::commit, then Ledger::add_slab
    /// │     └─ no room for a slab: Supplier::run        the block becomes a run
    /// └─ has none: alloc_run
    ///    ├─ Ledger::place, Commits::claim_whole         most tensors end here
    ///    ├─ the place has holes: Committer::commit      calls BackingStore::commit
    ///    └─ no place, or no storage: Supplier::recover  drains, searches, trims, and fails
    /// ```
    #[inline]
    fn alloc(&self, layout: Layout, fill: Fill) -> Option<NonNull<u8>> {
        let Some(class) = self.classes.of(layout) else { return self.alloc_run(layout, fill) };
        let offset = self.locked(|ledger| ledger.pop(class)).or_else(|| self.refill(class))?;
        // SAFETY: stacked blocks are committed, and this one is now the caller's.
        Some(unsafe { fill.hand_out(self.region, offset, layout.size()) })
    }

    /// ```text
    /// free
    /// ├─ has a class: Ledger::push                      most calls end here
    /// │  └─ the stack is full: Supplier::overflow       half of it goes back to the slabs
    /// └─ has none: release_run, Ledger::release         merges with its free neighbours
    /// then, over the retention limit: Committer::shed   calls BackingStore::decommit
    /// ```
    #[inline]
    unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        let offset = self.region.take_back(block, layout.size());
        let Some(class) = self.classes.of(layout) else {
            return self.release_run(offset, layout.size());
        };
        if !self.locked(|ledger| ledger.push(class, offset)) {
            self.overflow(class, offset);
        }
    }

    #[inline]
    unsafe fn resize_in_place(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        fill: Fill,
    ) -> bool {
        // Where there are slabs, a small block is nearly always in one and has to move.
        let changes_class = matches!((self.classes.of(old), self.classes.of(new)), (Some(old), Some(new)) if old != new);
        if changes_class && self.geometry.has_slabs() {
            return false;
        }
        // SAFETY: the caller's contract is the same.
        unsafe { self.supplier().resize_in_place(block, old, new, fill) }
    }
}

/// The memory outlives the arena, as the caller's buffer or as addresses that get reused.
#[cfg(stowage_asan)]
impl<S, L> Drop for Engine<S, L> {
    fn drop(&mut self) {
        let commits = self.locks.get_mut().commits();
        let mut rest = 0..self.region.len();
        while let Some(granules) = commits.first_within(rest.clone()) {
            rest.start = granules.end;
            self.region.unpoison(granules);
        }
    }
}
