//! Segregated fit over 256-byte units, with coalescing and resizing in constant time.
//!
//! - Everything from `top` on is free, and is used only when no freed run fits.
//! - A free run is in the bin of its length, and touches neither another free run nor the top.
//! - The first and last units of a free run are tagged with its node, and so is every unit of a
//!   slab. No other unit is.

mod pool;
mod slabs;
mod tags;
#[cfg(feature = "check")]
mod verify;

use core::ops::Range;

pub(super) use pool::NodeId;
use pool::{Node, Pool};
use tags::Tags;

use super::{FreeRun, Search, classes::CLASSES, padding, space::Blocked};
use crate::table::{Cutter, table_bytes};

/// The runs that a quick search tries in each bin.
const PROBES: usize = 4;

pub(super) const UNIT: usize = 256;

/// A live run accounts for at most two nodes: its own if it is a slab, and a free run's.
const MAX_LIVE_RUNS: u32 = Tags::MAX_NODES / 4;

/// Lengths below 64 units have a bin each. Above, each power of two has 32.
#[inline]
const fn bin_of(units: usize) -> NodeId {
    let shift = (units | 32).ilog2() - 5;
    (shift << 5) + (units >> shift) as u32
}

pub(super) struct Runs {
    tags: Tags,
    /// The list heads are the bins, then each class's slabs that have a free block.
    pool: Pool,
    bins: NodeId,
    /// One set bit for each bin that is not empty.
    occupied: [u64; 16],
    top: usize,
    live_runs: u32,
    /// The address of offset 0, for alignment.
    address: usize,
    /// Bytes to place blocks in. The last unit may be short.
    len: usize,
}

impl Runs {
    /// The number of tags, of bins and of nodes for `len` bytes.
    const fn dimensions(len: usize) -> (usize, NodeId, usize) {
        let units = len.div_ceil(UNIT);
        let bins = bin_of(units) + 1;
        // The worst case alternates slabs of two units with free runs of one.
        (units, bins, bins as usize + CLASSES + units / 3 * 2 + 2)
    }

    pub(super) fn table_bytes(len: usize) -> usize {
        let (tags, _, nodes) = Self::dimensions(len);
        Tags::bytes(tags) + table_bytes::<Node>(nodes)
    }

    pub(super) fn new(cutter: &mut Cutter, address: usize, len: usize) -> Self {
        let (tags, bins, nodes) = Self::dimensions(len);
        let pool = Pool::new(cutter, bins + CLASSES as NodeId, nodes);
        let tags = Tags::new(cutter, tags);
        Self { tags, pool, bins, occupied: [0; 16], top: 0, live_runs: 0, address, len }
    }

    /// The table bytes that can have been touched while blocks stayed below `reach`.
    pub(super) fn table_bytes_in_use(&self, reach: usize) -> usize {
        Tags::bytes(reach.div_ceil(UNIT)) + table_bytes::<Node>(self.pool.used as usize)
    }

    /// Tries the runs of each bin, smallest bin first, and then the top. A bin whose
    /// runs are all long enough ends the search at once, so one or two bins are usually visited.
    #[inline(always)]
    pub(super) fn allocate(
        &mut self,
        size: usize,
        align: usize,
        search: Search,
        accept: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        if size > self.len || self.live_runs == MAX_LIVE_RUNS {
            return None;
        }
        let units = size.div_ceil(UNIT);
        let probes = if search == Search::Quick { PROBES } else { usize::MAX };
        let mut bin = bin_of(units);
        while let Some(found) = self.next_bin(bin) {
            let fit = self.pool.list(found).take(probes).find_map(|id| {
                let Node { start, free, .. } = self.pool[id];
                let skip = self.skip(start as usize, align);
                let at = start as usize + skip;
                (skip + units <= free as usize && accept(at * UNIT)).then_some((id, at))
            });
            if let Some((id, start)) = fit {
                self.carve(id, start..start + units);
                self.live_runs += 1;
                return Some(start * UNIT);
            }
            bin = found + 1;
        }
        let start = self.top + self.skip(self.top, align);
        if start > (self.len - size) / UNIT || !accept(start * UNIT) {
            return None;
        }
        if start > self.top {
            self.add_padding(self.top..start);
        }
        self.top = start + units;
        self.live_runs += 1;
        Some(start * UNIT)
    }

    /// The units from `unit` to the next one that is aligned.
    #[inline]
    fn skip(&self, unit: usize, align: usize) -> usize {
        padding(self.address.wrapping_add(unit * UNIT), align) / UNIT
    }

    /// The first bin from `bin` on that is not empty.
    #[inline]
    fn next_bin(&self, bin: NodeId) -> Option<NodeId> {
        let mut word = bin / 64;
        let mut bits = self.occupied.get(word as usize)? & (u64::MAX << (bin % 64));
        while bits == 0 {
            word += 1;
            bits = *self.occupied.get(word as usize)?;
        }
        Some(word * 64 + bits.trailing_zeros())
    }

    /// Takes `units` out of the free run `id`, and keeps what is left on either side.
    #[inline(always)]
    fn carve(&mut self, id: NodeId, units: Range<usize>) {
        let run = self.unbin(id);
        self.tags.set_run(run.start, 0);
        if run.start < units.start {
            self.add_padding(run.start..units.start);
        }
        if units.end < run.end {
            // The rest keeps the node, so its last tag stays right.
            self.tags.set_run(units.end, id);
            self.bin(id, units.end..run.end);
        } else {
            self.tags.set_run(run.end - 1, 0);
            self.pool.recycle(id);
        }
    }

    /// Makes a free run of the units that were skipped to align a block.
    #[cold]
    fn add_padding(&mut self, run: Range<usize>) {
        let id = self.pool.take();
        self.tag_and_bin(id, run);
    }

    #[inline(always)]
    fn tag_and_bin(&mut self, id: NodeId, run: Range<usize>) {
        self.tags.set_run(run.start, id);
        self.tags.set_run(run.end - 1, id);
        self.bin(id, run);
    }

    #[inline(always)]
    fn bin(&mut self, id: NodeId, run: Range<usize>) {
        let bin = bin_of(run.end - run.start);
        self.occupied[bin as usize / 64 % 16] |= 1 << (bin % 64);
        self.pool.link(bin, id, run.start as u32, (run.end - run.start) as u32);
    }

    /// Takes a free run out of its bin. Its node and tags are left to the caller.
    #[inline(always)]
    fn unbin(&mut self, id: NodeId) -> Range<usize> {
        let Node { start, free, prev, next } = self.pool.unlink(id);
        let emptied = (prev < self.bins) & (next == 0);
        self.occupied[prev as usize / 64 % 16] &= !(u64::from(emptied) << (prev % 64));
        start as usize..start as usize + free as usize
    }

    /// Frees a block, and returns the free run that it is now part of.
    #[inline(always)]
    pub(super) fn release(&mut self, offset: usize, size: usize) -> FreeRun {
        self.live_runs -= 1;
        self.free_units(offset / UNIT..(offset + size).div_ceil(UNIT))
    }

    #[inline(always)]
    fn free_units(&mut self, mut run: Range<usize>) -> FreeRun {
        let (left, right) = (self.tags.run(run.start.wrapping_sub(1)), self.tags.run(run.end));
        if let Some(left) = left {
            self.tags.set_run(run.start - 1, 0);
            run.start = self.unbin(left).start;
        }
        let id = match right {
            Some(right) => {
                self.tags.set_run(run.end, 0);
                run.end = self.unbin(right).end;
                left.into_iter().for_each(|left| self.pool.recycle(left));
                right
            }
            None if run.end == self.top => {
                left.into_iter().for_each(|left| self.pool.recycle(left));
                self.tags.set_run(run.start, 0);
                self.top = run.start;
                return FreeRun::Top;
            }
            None => left.unwrap_or_else(|| self.pool.take()),
        };
        self.tag_and_bin(id, run);
        FreeRun::Node(id)
    }

    /// Resizes a block in place, and returns the free run that has grown, if any has.
    pub(super) fn resize(
        &mut self,
        offset: usize,
        old: usize,
        new: usize,
    ) -> Result<Option<FreeRun>, Blocked> {
        if new > self.len - offset || self.slab_at(offset).is_some() {
            return Err(Blocked);
        }
        let (old_end, new_end) = ((offset + old).div_ceil(UNIT), (offset + new).div_ceil(UNIT));
        if new_end < old_end {
            return Ok(Some(self.free_units(new_end..old_end)));
        }
        if old_end == self.top {
            self.top = new_end;
        } else if new_end > old_end {
            let fits = |&id: &NodeId| self.pool[id].free as usize >= new_end - old_end;
            self.carve(self.tags.run(old_end).filter(fits).ok_or(Blocked)?, old_end..new_end);
        }
        Ok(None)
    }

    pub(super) fn range_of(&self, run: FreeRun) -> Option<Range<usize>> {
        match run {
            FreeRun::Top => Some(self.len.min(self.top * UNIT)..self.len),
            FreeRun::Node(id) => self.units_of(id).map(|run| run.start * UNIT..run.end * UNIT),
            FreeRun::Around(_) => None,
        }
    }

    /// The units of node `id`, if it describes a free run.
    fn units_of(&self, id: NodeId) -> Option<Range<usize>> {
        let Node { start, free, .. } = self.pool[id];
        let start = start as usize;
        (self.tags.run(start) == Some(id)).then(|| start..start + free as usize)
    }

    /// The free run after `last`, and its bin. The top comes first, and then the bins from that of
    /// `least` bytes upwards.
    pub(super) fn next_free_run(
        &self,
        last: Option<(FreeRun, u32)>,
        least: usize,
    ) -> Option<(FreeRun, u32)> {
        let (mut before, mut bin) = match last {
            None => return Some((FreeRun::Top, 0)),
            Some((FreeRun::Node(id), bin))
                if self.units_of(id).is_some_and(|run| bin_of(run.len()) == bin) =>
            {
                (id, bin)
            }
            // The run has left its bin, so that bin is walked again.
            Some((FreeRun::Node(_), bin)) => (bin, bin),
            Some(_) => {
                let bin = self.next_bin(bin_of(least.div_ceil(UNIT)))?;
                (bin, bin)
            }
        };
        while self.pool[before].next == 0 {
            bin = self.next_bin(bin + 1)?;
            before = bin;
        }
        Some((FreeRun::Node(self.pool[before].next), bin))
    }
}
