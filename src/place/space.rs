//! The part of a region in which blocks are placed, by one method or the other.

use core::ops::Range;

use super::{
    Class, Classes,
    bitmap::{self, Bitmap},
    padding,
    runs::{self, NodeId, Runs},
};
use crate::table::Cutter;

/// How blocks are placed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    /// Segregated fit, with slabs for small blocks.
    Runs,
    /// First fit in a bitmap.
    Bitmap,
}

impl Method {
    /// Blocks start on multiples of this, and take up whole ones.
    pub(crate) const fn unit(self) -> usize {
        match self {
            Self::Runs => runs::UNIT,
            Self::Bitmap => bitmap::UNIT,
        }
    }

    /// The bytes that the tables for a space of `len` bytes take in the worst case.
    pub(crate) fn table_bytes(self, len: usize) -> usize {
        match self {
            Self::Runs => Runs::table_bytes(len),
            Self::Bitmap => Bitmap::table_bytes(len),
        }
    }
}

/// How hard to look for a place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Search {
    /// In bounded time. May miss a run that barely fits.
    Quick,
    /// Through every free run that may be long enough.
    Thorough,
}

/// Names a free run. It can be kept while the tables change: [`Space::range_of`] then gives some run
/// that is free at that moment, or none.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FreeRun {
    /// Everything above the highest block.
    Top,
    /// The run that this node describes.
    Node(NodeId),
    /// In a bitmap, the free units around this one.
    Around(usize),
}

/// A position in a walk over the free runs of some least length.
#[derive(Clone, Copy)]
pub(crate) struct Walk {
    least: usize,
    /// The run that was visited last, and for a node the bin that it was in.
    last: Option<(FreeRun, u32)>,
}

impl Walk {
    /// Visits at least the top and the free runs of `least` bytes or more.
    pub(crate) fn new(least: usize) -> Self {
        Self { least, last: None }
    }
}

enum Tables {
    Runs(Runs),
    Bitmap(Bitmap),
}

pub(crate) struct Space {
    /// They count their offsets from the start of `bytes`.
    tables: Tables,
    /// Where the space lies in its region.
    bytes: Range<usize>,
    /// The bytes in blocks that are handed out or on a stack.
    live: usize,
}

impl Space {
    /// An empty space over `bytes` of the region that starts at `address`.
    pub(crate) fn new(
        cutter: &mut Cutter,
        method: Method,
        address: usize,
        bytes: Range<usize>,
    ) -> Self {
        let (address, len) = (address + bytes.start, bytes.len());
        let tables = match method {
            Method::Runs => Tables::Runs(Runs::new(cutter, address, len)),
            Method::Bitmap => Tables::Bitmap(Bitmap::new(cutter, address, len)),
        };
        Self { tables, bytes, live: 0 }
    }

    #[inline]
    pub(crate) fn live(&self) -> usize {
        self.live
    }

    pub(crate) fn has_slabs(&self) -> bool {
        matches!(self.tables, Tables::Runs(_))
    }

    /// Places a block at an offset that the caller will `accept`.
    #[inline(always)]
    pub(crate) fn allocate(
        &mut self,
        size: usize,
        align: usize,
        search: Search,
        accept: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let origin = self.bytes.start;
        let accept = |offset| accept(origin + offset);
        let offset = match &mut self.tables {
            Tables::Runs(runs) => runs.allocate(size, align, search, accept),
            Tables::Bitmap(bitmap) => bitmap.allocate(size, align, accept),
        }?;
        self.live += size;
        Some(origin + offset)
    }

    /// Frees a block that is not in a slab, and returns the free run that it is now part of.
    #[inline(always)]
    pub(crate) fn release(&mut self, offset: usize, size: usize) -> FreeRun {
        self.live -= size;
        let offset = offset - self.bytes.start;
        match &mut self.tables {
            Tables::Runs(runs) => runs.release(offset, size),
            Tables::Bitmap(bitmap) => bitmap.release(offset, size),
        }
    }

    /// Resizes a block in place, unless it is in a slab or its neighbour is in the way. Returns the
    /// free run that has grown, if any has.
    pub(crate) fn resize(
        &mut self,
        offset: usize,
        old: usize,
        new: usize,
    ) -> Result<Option<FreeRun>, Blocked> {
        let offset = offset - self.bytes.start;
        let freed = match &mut self.tables {
            Tables::Runs(runs) => runs.resize(offset, old, new),
            Tables::Bitmap(bitmap) => bitmap.resize(offset, old, new),
        }?;
        self.live = self.live - old + new;
        Ok(freed)
    }

    /// Turns the block at `offset`, of the class's slab size, into free small blocks.
    pub(crate) fn add_slab(&mut self, class: Class, offset: usize) {
        if let Tables::Runs(runs) = &mut self.tables {
            runs.add_slab(class, offset - self.bytes.start);
            self.live -= class.slab_size();
        }
    }

    /// Fills `slots` with blocks from existing slabs as far as they go, and returns their number.
    pub(super) fn take_small<'a>(
        &mut self,
        class: Class,
        slots: impl Iterator<Item = &'a mut usize>,
    ) -> usize {
        let Tables::Runs(runs) = &mut self.tables else { return 0 };
        let count = runs.take_small(class, self.bytes.start, slots);
        self.live += count * class.size();
        count
    }

    /// Frees a block that has a class. Returns the free run that has grown, if any has.
    #[inline]
    pub(crate) fn release_small(&mut self, class: Class, offset: usize) -> Option<FreeRun> {
        let Tables::Runs(runs) = &mut self.tables else {
            return Some(self.release(offset, class.size()));
        };
        self.live -= class.size();
        runs.release_small(class, offset - self.bytes.start)
    }

    /// The bytes of `run`, if it is free.
    pub(crate) fn range_of(&self, run: FreeRun) -> Option<Range<usize>> {
        let range = match &self.tables {
            Tables::Runs(runs) => runs.range_of(run),
            Tables::Bitmap(bitmap) => bitmap.range_of(run),
        }?;
        Some(self.bytes.start + range.start..self.bytes.start + range.end)
    }

    /// The next free run of `walk`. If the tables have changed since its last step, it may come to a
    /// run again, and misses only runs that have changed.
    pub(crate) fn next_free_run(&self, walk: &mut Walk) -> Option<FreeRun> {
        let next = match &self.tables {
            Tables::Runs(runs) => runs.next_free_run(walk.last, walk.least),
            Tables::Bitmap(bitmap) => {
                bitmap.next_free_run(walk.last.map(|last| last.0)).map(|run| (run, 0))
            }
        }?;
        walk.last = Some(next);
        Some(next.0)
    }

    fn free_ranges(&self) -> impl Iterator<Item = Range<usize>> {
        let mut walk = Walk::new(1);
        core::iter::from_fn(move || self.range_of(self.next_free_run(&mut walk)?))
    }

    /// The largest size that fits in a free run or a slab. With `emptied`, as if all were free.
    pub(crate) fn largest_free(&self, address: usize, classes: Classes, emptied: bool) -> usize {
        let largest_in = |run: Range<usize>| {
            let skip = padding(address.wrapping_add(run.start), classes.align(1));
            classes.largest_in(run.len().saturating_sub(skip))
        };
        if emptied {
            return largest_in(self.bytes.clone());
        }
        let in_slabs = match &self.tables {
            Tables::Runs(runs) => runs.largest_in_slabs(),
            Tables::Bitmap(_) => None,
        };
        self.free_ranges().map(largest_in).chain(in_slabs).max().unwrap_or(0)
    }

    /// An upper bound on the table bytes that have been touched while blocks stayed below `reach`.
    pub(crate) fn table_bytes_in_use(&self, reach: usize) -> usize {
        match &self.tables {
            Tables::Runs(runs) => runs.table_bytes_in_use(reach),
            Tables::Bitmap(_) => Bitmap::table_bytes(reach),
        }
    }
}

/// A block cannot be resized where it is.
pub(crate) struct Blocked;

#[cfg(feature = "check")]
mod verify {
    use alloc::{collections::BTreeSet, vec::Vec};

    use super::{Class, Method, Range, Space, Tables};
    use crate::table::{Verdict, ensure};

    impl Space {
        /// Names the first broken invariant. `check_used` is given each stretch that is in use, and
        /// the unit in bytes.
        pub(crate) fn verify(
            &self,
            reach: usize,
            stacked: impl Iterator<Item = (Class, usize)>,
            check_used: impl Fn(Range<usize>, usize) -> Verdict,
        ) -> Verdict {
            let method = match &self.tables {
                Tables::Runs(runs) => runs.verify(reach).map(|()| Method::Runs),
                Tables::Bitmap(bitmap) => bitmap.verify().map(|()| Method::Bitmap),
            }?;
            let (unit, end) = (method.unit(), self.bytes.end);
            let mut free: Vec<_> = self.free_ranges().chain(core::iter::once(end..end)).collect();
            free.sort_by_key(|run| (run.start, run.end));
            let (mut at, mut used) = (self.bytes.start, 0);
            for run in &free {
                ensure(at <= run.start, "free runs overlap")?;
                used += run.start - at;
                if at < run.start {
                    // A block need not fill its last unit.
                    check_used(at..at + (run.start - at - 1) / unit * unit + 1, unit)?;
                }
                at = run.end;
            }
            ensure(self.live <= used, "more bytes are live than are in use")?;
            ensure(self.live > 0 || used == 0, "nothing is live, but not everything is free")?;

            let mut seen = BTreeSet::new();
            for (class, offset) in stacked {
                ensure(seen.insert(offset), "a block is stacked twice")?;
                ensure(!free.iter().any(|run| run.contains(&offset)), "a stacked block is free")?;
                if let Tables::Runs(runs) = &self.tables {
                    runs.verify_stacked(class, offset - self.bytes.start)?;
                }
            }
            Ok(())
        }
    }
}
