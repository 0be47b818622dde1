//! Finds memory when no stack has any, and tries everything before it fails.

use core::ops::Range;

use lock_api::RawMutex;

use super::{
    engine::{Engine, State},
    raw::Fill,
    unwind::OnDrop,
};
use crate::{
    BackingStore, Error, ErrorKind,
    place::{Class, Ledger, Search},
};

pub(super) const OUT_OF_SPACE: Error = Error::new(
    ErrorKind::OutOfSpace,
    "allocate",
    "no free range is large enough; free something or choose a larger capacity",
);

impl<S: BackingStore, L: RawMutex> Engine<S, L> {
    /// Finds a small block. `pop` takes one from a stack, which it refills from existing slabs.
    pub(super) fn supply_small(
        &self,
        class: Class,
        mut pop: impl FnMut(&mut State) -> Option<usize>,
    ) -> Option<usize> {
        let align = self.classes.align(1);
        if self.plan.has_slabs() {
            if let Some(offset) = self.locked(&mut pop) {
                return Some(offset);
            }
            if let Ok(slab) = self.place_cold(class.slab_size(), align, Fill::Any, Search::Quick) {
                return self.freeing(|state| {
                    // A block may have turned up meanwhile. A slab from which none is taken would
                    // never be freed.
                    if let Some(offset) = pop(state) {
                        state.ledger.release(slab, class.slab_size());
                        return Some(offset);
                    }
                    state.ledger.add_slab(class, slab);
                    pop(state)
                });
            }
        }
        // With no room for a slab the block becomes a run of its own. The search for that drains
        // the arena's stacks, which may put blocks of this class back in their slabs.
        self.supply_run(class.size(), align, Fill::Any).or_else(|| self.locked(pop))
    }

    /// Places, commits and fills a run, or records why it cannot.
    #[inline]
    pub(super) fn supply_run(&self, size: usize, align: usize, fill: Fill) -> Option<usize> {
        match self.place(size, align, fill, Search::Quick) {
            Ok(offset) => Some(offset),
            Err(error) => self.recover(size, align, fill, error).map_err(|e| self.fail(e)).ok(),
        }
    }

    #[cold]
    fn recover(&self, size: usize, align: usize, fill: Fill, first: Error) -> Result<usize, Error> {
        let place = |search| self.place_cold(size, align, fill, search);
        let mut result = Err(first);
        if first == OUT_OF_SPACE {
            self.drain();
            result = place(Search::Thorough);
        }
        if result.is_err_and(|error| error != OUT_OF_SPACE) {
            // Storage is lacking. Free memory elsewhere may be holding some.
            if self.trim().is_ok_and(|released| released > 0) {
                result = place(Search::Thorough);
            }
            result = result.or_else(|error| place(Search::Committed).or(Err(error)));
        }
        result
    }

    /// [`place`](Self::place), without another copy of its code.
    #[inline(never)]
    fn place_cold(
        &self,
        size: usize,
        align: usize,
        fill: Fill,
        search: Search,
    ) -> Result<usize, Error> {
        self.place(size, align, fill, search)
    }

    #[inline(always)]
    fn place(&self, size: usize, align: usize, fill: Fill, search: Search) -> Result<usize, Error> {
        let placed = self.locked(|State { ledger, .. }| {
            let offset = ledger.allocate(size, align, search)?;
            Some((offset, ledger.commits.hand_out(offset..offset + size)))
        });
        let (offset, zeros) = placed.ok_or(OUT_OF_SPACE)?;
        self.prepare(offset..offset + size, zeros, fill, |ledger| ledger.release(offset, size))?;
        Ok(offset)
    }

    /// Makes a newly placed `range` ready for use. `zeros` is what `hand_out` said of it. If it
    /// cannot be committed, or the store panics, `undo` takes the placement back.
    #[inline]
    pub(super) fn prepare(
        &self,
        range: Range<usize>,
        zeros: Option<Range<usize>>,
        fill: Fill,
        undo: impl Fn(&mut Ledger),
    ) -> Result<(), Error> {
        if let Some(zeros) = zeros {
            self.fill(range, zeros, fill);
            return Ok(());
        }
        let undo = OnDrop(|| self.freeing(|state| undo(&mut state.ledger)));
        self.commit(range, fill)?;
        undo.defuse();
        Ok(())
    }

    /// Fills a committed `range` that has been placed and not yet given to the user.
    #[inline]
    pub(super) fn fill(&self, range: Range<usize>, zeros: Range<usize>, fill: Fill) {
        if fill == Fill::Zeros {
            // SAFETY: the range is committed, and placing it made it this call's own.
            unsafe { self.region.zero_around(range, zeros, &self.store) };
        }
    }

    /// Gives the blocks on the arena's stacks back to the ledger.
    pub(super) fn drain(&self) {
        self.freeing(|state| state.stacks.drain(&mut state.ledger));
    }
}
