//! The slow paths of allocating, freeing and resizing. They try everything before they fail.
//!
//! Nothing here is generic, so a program has one copy whatever its stores and locks.

use core::{alloc::Layout, ops::Range, ptr::NonNull};

use super::{
    Fill, Ledger, Surplus,
    committer::Committer,
    ledger::{Cached, Small},
};
use crate::{
    Error,
    arena::{OUT_OF_SPACE, cache::CacheStacks},
    commit::Claim,
    place::{Class, Classes, Search},
    unwind::OnDrop,
};

#[derive(Clone, Copy)]
pub(in crate::arena) struct Supplier<'a> {
    committer: Committer<'a>,
    classes: &'a Classes,
    /// The cache that the call came through. Its stacks are used in place of the arena's.
    cache: Option<&'a CacheStacks>,
}

/// A way to place a run.
#[derive(Clone, Copy)]
enum Attempt {
    Anywhere(Search),
    /// Where it needs no new storage.
    Committed,
}

impl<'a> Supplier<'a> {
    #[inline]
    pub(super) fn new(committer: Committer<'a>, classes: &'a Classes) -> Self {
        Self { committer, classes, cache: None }
    }

    #[inline]
    pub(in crate::arena) fn through(self, cache: &'a CacheStacks) -> Self {
        Self { cache: Some(cache), ..self }
    }

    fn with_stacks<R>(&self, work: impl FnOnce(&mut Ledger, Cached<'_>) -> R) -> R {
        self.committer.locked(|ledger| match self.cache {
            Some(cache) => cache.with(|stacks| work(ledger, Some(stacks))),
            None => work(ledger, None),
        })
    }

    /// Finds a small block when its stack is empty, or records why it cannot.
    pub(in crate::arena) fn small(&self, class: Class) -> Option<usize> {
        let align = self.classes.align(1);
        match self.with_stacks(|ledger, cached| ledger.place_small(class, align, cached)) {
            Small::Block(offset) => return Some(offset),
            Small::Slab(slab) if self.commit_run(slab, class.slab_size(), Fill::Any).is_ok() => {
                let (block, surplus) =
                    self.with_stacks(|ledger, cached| ledger.add_slab(class, slab, cached));
                self.committer.shed(surplus);
                return block;
            }
            Small::Slab(_) | Small::Nothing => {}
        }
        // With no room for a slab the block becomes a run of its own. The search for that drains
        // the arena's stacks, which may put blocks of this class back in their slabs.
        self.run(class.size(), align, Fill::Any)
            .or_else(|| self.with_stacks(|ledger, cached| ledger.refill(class, cached)))
    }

    /// Frees a small block when its stack is full.
    pub(in crate::arena) fn overflow(&self, class: Class, offset: usize) {
        self.shedding(|ledger, cached| ledger.overflow(class, offset, cached));
    }

    /// Gives all stacked blocks back to placement.
    pub(in crate::arena) fn drain(&self) {
        self.shedding(Ledger::drain);
    }

    /// Repeats `free` for as long as it stops early with a surplus.
    fn shedding(&self, free: impl Fn(&mut Ledger, Cached<'_>) -> Surplus) {
        while let surplus @ Some(_) = self.with_stacks(&free) {
            self.committer.shed(surplus);
        }
    }

    /// Places, commits and fills a run, or records why it cannot.
    pub(super) fn run(&self, size: usize, align: usize, fill: Fill) -> Option<usize> {
        let placed = self.place(size, align, fill, Attempt::Anywhere(Search::Quick));
        placed.ok().or_else(|| self.recover(size, align, fill, placed))
    }

    /// Goes on where the fast path for runs had to stop: with a place that has holes, or with none.
    pub(super) fn finish_run(
        &self,
        place: Option<usize>,
        size: usize,
        align: usize,
    ) -> Option<usize> {
        let placed =
            place.ok_or(OUT_OF_SPACE).and_then(|offset| self.commit_run(offset, size, Fill::Any));
        placed.ok().or_else(|| self.recover(size, align, Fill::Any, placed))
    }

    #[cold]
    fn recover(
        &self,
        size: usize,
        align: usize,
        fill: Fill,
        mut result: Result<usize, Error>,
    ) -> Option<usize> {
        let place = |attempt| self.place(size, align, fill, attempt);
        if result == Err(OUT_OF_SPACE) {
            Self { cache: None, ..*self }.drain();
            result = place(Attempt::Anywhere(Search::Thorough));
        }
        if result.is_err_and(|error| error != OUT_OF_SPACE) {
            // Storage is lacking. Free memory elsewhere may be holding some.
            if self.committer.trim().is_ok_and(|released| released > 0) {
                result = place(Attempt::Anywhere(Search::Thorough));
            }
            result = result.or_else(|error| place(Attempt::Committed).or(Err(error)));
        }
        result.map_err(|error| self.fail(error)).ok()
    }

    #[inline(never)]
    fn place(
        &self,
        size: usize,
        align: usize,
        fill: Fill,
        attempt: Attempt,
    ) -> Result<usize, Error> {
        let placed = self.committer.locked(|ledger| {
            let offset = match attempt {
                Attempt::Anywhere(search) => ledger.place(size, align, search),
                Attempt::Committed => ledger.place_committed(size, align),
            }?;
            Some(ledger.commits().claim(offset..offset + size))
        });
        let claim = placed.ok_or(OUT_OF_SPACE)?;
        let offset = claim.bytes.start;
        self.prepare(claim, offset + size, fill, &|ledger| ledger.release(offset, size))?;
        Ok(offset)
    }

    /// Commits and fills a placed run, or frees it again.
    fn commit_run(&self, offset: usize, size: usize, fill: Fill) -> Result<usize, Error> {
        self.commit(offset..offset + size, fill, &|ledger| ledger.release(offset, size))?;
        Ok(offset)
    }

    /// Fills what is claimed of newly placed bytes, and commits the rest of them up to `end`.
    fn prepare(
        &self,
        claim: Claim,
        end: usize,
        fill: Fill,
        undo: &dyn Fn(&mut Ledger) -> Surplus,
    ) -> Result<(), Error> {
        self.committer.fill(&claim, fill);
        if claim.hole.is_some() { self.commit(claim.bytes.end..end, fill, undo) } else { Ok(()) }
    }

    /// Commits and fills `bytes`. If that fails, or the store panics, `undo` takes their place back.
    fn commit(
        &self,
        bytes: Range<usize>,
        fill: Fill,
        undo: &dyn Fn(&mut Ledger) -> Surplus,
    ) -> Result<(), Error> {
        let undo = OnDrop(|| self.committer.shed(self.committer.locked(undo)));
        self.committer.commit(bytes, fill)?;
        undo.defuse();
        Ok(())
    }

    #[cold]
    fn fail(&self, error: Error) {
        self.committer.locked(|ledger| ledger.fail(error));
    }

    /// As [`RawAlloc::resize_in_place`](crate::arena::raw::RawAlloc::resize_in_place).
    ///
    /// # Safety
    ///
    /// The same.
    pub(super) unsafe fn resize_in_place(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        fill: Fill,
    ) -> bool {
        let region = self.committer.region();
        let offset = region.offset(block.as_ptr());
        let (from, to) = (self.classes.footprint(old), self.classes.footprint(new));
        let stays = match (self.classes.of(old), self.classes.of(new)) {
            (Some(old), Some(new)) if old == new => true,
            // Also at the same size: a block without a class is freed as a run, so it must be one.
            _ => self.resize_run(offset..offset + from, to, fill),
        };
        if !stays {
            region.unpoison(offset..offset + old.size());
            return false;
        }
        let slack = old.size()..new.size().min(from);
        if fill == Fill::Zeros && !slack.is_empty() {
            // SAFETY: these bytes are in the block's footprint, which is committed.
            unsafe { region.zero(offset + slack.start..offset + slack.end) };
        }
        region.poison(offset..offset + to);
        region.unpoison(offset..offset + new.size());
        true
    }

    /// Makes `block` take up `size` bytes where it is, if it can.
    fn resize_run(&self, block: Range<usize>, size: usize, fill: Fill) -> bool {
        let (offset, old) = (block.start, block.len());
        if size < old {
            self.committer.region().poison(offset + size..block.end);
            let shrunk = self.committer.locked(|ledger| ledger.resize(offset, old, size));
            return shrunk.map(|surplus| self.committer.shed(surplus)).is_some();
        }
        let grown = self.committer.locked(|ledger| {
            ledger.resize(offset, old, size)?;
            Some(ledger.commits().claim(block.end..offset + size))
        });
        let undo = |ledger: &mut Ledger| ledger.resize(offset, size, old).flatten();
        grown.is_some_and(|claim| {
            self.prepare(claim, offset + size, fill, &undo)
                .map_err(|error| self.fail(error))
                .is_ok()
        })
    }
}
