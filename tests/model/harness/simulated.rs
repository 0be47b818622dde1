//! A portable store that really decommits, with any granule.

use std::{cell::Cell, ops::Range, ptr::NonNull};

use stowage::{BackingStore, Bookkeeping, Capabilities, Contents, Error, backends::Heap};

/// Decommitted memory turns to junk, and so does every third commit, which does not claim zeros.
pub struct Simulated {
    memory: Heap,
    granule: usize,
    /// The bytes of `memory` that come before the region.
    skew: usize,
    holds_tables: bool,
    commits: Cell<usize>,
}

impl Simulated {
    pub fn new(capacity: usize, granule: usize) -> Self {
        Self::skewed(capacity, granule, 0)
    }

    /// The region starts `skew` bytes past an aligned address.
    pub fn skewed(capacity: usize, granule: usize, skew: usize) -> Self {
        let memory = Heap::new(skew + capacity).unwrap();
        Self { memory, granule, skew, holds_tables: false, commits: Cell::new(0) }
    }

    /// Has an arena keep its tables in the region.
    pub fn holding_tables(self) -> Self {
        Self { holds_tables: true, ..self }
    }

    /// # Safety
    ///
    /// `range` is in the region and not in use.
    unsafe fn fill(&self, range: Range<usize>, byte: u8) {
        // SAFETY: the whole region is writable.
        unsafe { self.region().cast::<u8>().add(range.start).write_bytes(byte, range.len()) }
    }
}

// SAFETY: the heap store keeps the region valid, and only the ranges of calls are written.
unsafe impl BackingStore for Simulated {
    fn region(&self) -> NonNull<[u8]> {
        let memory = self.memory.region();
        // SAFETY: the memory was made longer by the skew.
        let start = unsafe { memory.cast::<u8>().add(self.skew) };
        NonNull::slice_from_raw_parts(start, memory.len() - self.skew)
    }

    fn granule(&self) -> usize {
        self.granule
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::RESERVES | Capabilities::DECOMMIT | Capabilities::PRIVATE
    }

    unsafe fn commit(&self, range: Range<usize>) -> Result<Contents, Error> {
        let zeroed = self.commits.replace(self.commits.get() + 1) % 3 != 2;
        // SAFETY: an uncommitted range is not in use.
        unsafe { self.fill(range, if zeroed { 0 } else { 0xc0 }) };
        Ok(if zeroed { Contents::Zeroed } else { Contents::Unknown })
    }

    unsafe fn decommit(&self, range: Range<usize>) -> Result<(), Error> {
        // SAFETY: the caller no longer uses the range.
        unsafe { self.fill(range, 0xde) };
        Ok(())
    }

    fn bookkeeping(&self, len: usize) -> Result<Bookkeeping, Error> {
        if self.holds_tables { Ok(Bookkeeping::in_region()) } else { Bookkeeping::heap(len) }
    }
}
