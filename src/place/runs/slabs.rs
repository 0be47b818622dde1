//! Runs that are divided into small blocks of one class.
//!
//! A slab is in its class's list exactly while it has a free block, and turns back into a free run
//! as soon as all of them are. Its blocks fill its units exactly.

use core::ops::Range;

use super::{NodeId, Runs, UNIT};
use crate::place::{Class, FreeRun, classes::CLASSES};

impl Class {
    /// The number of blocks in a slab. Sixteen of any class make whole units.
    pub(super) const fn slab_blocks(self) -> usize {
        if self.size() <= 256 { 32 } else { 16 }
    }

    pub(crate) const fn slab_size(self) -> usize {
        self.slab_blocks() * self.size()
    }

    /// The units of a slab at `offset`.
    pub(super) const fn slab_units(self, offset: usize) -> Range<usize> {
        offset / UNIT..(offset + self.slab_size()) / UNIT
    }

    /// `bytes / self.size()` for whole blocks of a slab, by multiplication.
    #[inline]
    fn blocks_in(self, bytes: usize) -> u32 {
        const RECIPROCALS: [u16; CLASSES] = {
            let (mut table, mut index) = ([0; CLASSES], 0);
            while index < CLASSES {
                table[index] = (1_u16 << 15).div_ceil(index as u16 + 1);
                index += 1;
            }
            table
        };
        (bytes as u32 * u32::from(RECIPROCALS[self.index()])) >> 19
    }

    pub(super) const fn all_free(self) -> u32 {
        u32::MAX >> (32 - self.slab_blocks())
    }
}

impl Runs {
    pub(super) fn slab_list(&self, class: Class) -> NodeId {
        self.bins + class.index() as NodeId
    }

    /// The slab that holds `offset`. A small block that found no room for a slab has none.
    #[inline]
    pub(super) fn slab_at(&self, offset: usize) -> Option<NodeId> {
        self.tags.slab(offset / UNIT)
    }

    /// The size of the largest class that has a free block in a slab.
    pub(in crate::place) fn largest_in_slabs(&self) -> Option<usize> {
        Class::all().rfind(|&class| self.pool[self.slab_list(class)].next != 0).map(Class::size)
    }

    /// Turns the live run at `offset` into a slab of free blocks.
    pub(in crate::place) fn add_slab(&mut self, class: Class, offset: usize) {
        let id = self.pool.take();
        self.pool.link(self.slab_list(class), id, (offset / UNIT) as u32, class.all_free());
        self.tags.set_slab(class.slab_units(offset), Some(id));
    }

    /// Fills `slots` with `origin` plus the offsets of free blocks, as far as the class's slabs go,
    /// and returns how many it found. A slab gives its highest block first. A stack pops in the
    /// opposite order, so consecutive allocations get rising addresses.
    pub(in crate::place) fn take_small<'a>(
        &mut self,
        class: Class,
        origin: usize,
        mut slots: impl Iterator<Item = &'a mut usize>,
    ) -> usize {
        let mut count = 0;
        loop {
            let Some(id) = self.pool.list(self.slab_list(class)).next() else { return count };
            let slab = &mut self.pool[id];
            let (start, mut free) = (origin + slab.start as usize * UNIT, slab.free);
            while let Some(index) = free.checked_ilog2() {
                let Some(slot) = slots.next() else {
                    slab.free = free;
                    return count;
                };
                *slot = start + index as usize * class.size();
                free ^= 1 << index;
                count += 1;
            }
            slab.free = 0;
            self.pool.unlink(id);
        }
    }

    /// Frees a small block. If that frees a run, returns it.
    #[inline]
    pub(in crate::place) fn release_small(
        &mut self,
        class: Class,
        offset: usize,
    ) -> Option<FreeRun> {
        let Some(id) = self.slab_at(offset) else {
            return Some(self.release(offset, class.size()));
        };
        let slab = self.pool[id];
        let start = slab.start as usize * UNIT;
        let free = slab.free | 1 << class.blocks_in(offset - start);
        if slab.free == 0 {
            self.pool.link(self.slab_list(class), id, slab.start, free);
        } else if free != class.all_free() {
            self.pool[id].free = free;
        } else {
            self.pool.unlink(id);
            self.pool.recycle(id);
            self.tags.set_slab(class.slab_units(start), None);
            return Some(self.release(start, class.slab_size()));
        }
        None
    }
}
