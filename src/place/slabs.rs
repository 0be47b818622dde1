//! Runs that are divided into small blocks of one class.
//!
//! A slab is in its class's list exactly while it has a free block, and turns back into a free run
//! as soon as all of them are. Its blocks fill its units exactly.

use super::{
    pool::NodeId,
    runs::{Runs, SLAB, UNIT},
    stacks::Class,
};

impl Class {
    /// The number of blocks in a slab. Sixteen of any class make whole units.
    pub(super) const fn slab_blocks(self) -> usize {
        if self.size() <= 256 { 32 } else { 16 }
    }

    pub(crate) const fn slab_size(self) -> usize {
        self.slab_blocks() * self.size()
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
        self.tags[offset / UNIT].checked_sub(SLAB)
    }

    /// Turns the live run at `offset` into a slab of free blocks.
    pub(super) fn add_slab(&mut self, class: Class, offset: usize) {
        let id = self.pool.take();
        self.pool.link(self.slab_list(class), id, (offset / UNIT) as u32, class.all_free());
        self.tags[offset / UNIT..][..class.slab_size() / UNIT].fill(id | SLAB);
    }

    /// Fills `blocks` from the class's slabs as far as they go, and returns how many it found.
    pub(super) fn take_blocks(&mut self, class: Class, blocks: &mut [usize]) -> usize {
        let mut count = 0;
        while count < blocks.len() {
            let Some(id) = self.pool.list(self.slab_list(class)).next() else { break };
            let slab = &mut self.pool[id];
            let (start, mut free) = (slab.start as usize * UNIT, slab.free);
            while free != 0 && count < blocks.len() {
                blocks[count] = start + free.trailing_zeros() as usize * class.size();
                free &= free - 1;
                count += 1;
            }
            slab.free = free;
            if free == 0 {
                self.pool.unlink(id);
            }
        }
        count
    }

    /// Frees a small block. If that frees a run, returns its id.
    #[inline]
    pub(super) fn release_block(&mut self, class: Class, offset: usize) -> Option<usize> {
        let Some(id) = self.slab_at(offset) else {
            return Some(self.release(offset, class.size()));
        };
        let slab = self.pool[id];
        let start = slab.start as usize * UNIT;
        let free = slab.free | 1 << ((offset - start) as u32 / class.size() as u32);
        if slab.free == 0 {
            self.pool.link(self.slab_list(class), id, slab.start, free);
        } else if free != class.all_free() {
            self.pool[id].free = free;
        } else {
            self.pool.unlink(id);
            self.pool.recycle(id);
            self.tags[start / UNIT..][..class.slab_size() / UNIT].fill(0);
            return Some(self.release(start, class.slab_size()));
        }
        None
    }
}
