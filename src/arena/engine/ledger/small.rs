//! Small blocks: where they come from when their stack is empty, and where they go when it is full.
//!
//! In a young arena each is a run of its own, since a slab for every class would take a MiB. Once there
//! are many blocks, new ones come from slabs. That depends on the calls alone, and not on the capacity.

use super::{Effort, Ledger};
use crate::{
    Error,
    arena::place::{Class, Classes, Footprint, SLAB, Search, Stacks},
};

/// Slabs begin with this many blocks, since the tables of runs provide for few more.
const MANY_BLOCKS: usize = 4000;

/// They also begin with this many, once so many bytes are live that a slab for every class adds little.
const SOME_BLOCKS: usize = 1000;
const MANY_BYTES: usize = 4 << 20;

/// Where sizes are recorded they begin sooner, since a run's size is found only under the lock.
const SOME_BYTES: usize = 1 << 20;

/// The depth of a stack while the slabs are [sparse](crate::arena::place::Slabs::are_sparse).
const SPARSE_DEPTH: usize = 4;

/// Where a block is to come from.
pub(in crate::arena::engine) enum Placed {
    /// It is at this address, and ready.
    Block(usize),
    /// A slab has been placed at this address. It must be claimed, and then [added](Ledger::add_slab).
    Slab(usize),
    /// It has been placed as a run, which must be claimed.
    Run(usize),
}

impl Ledger {
    #[inline]
    pub(in crate::arena::engine) fn uses_slabs(&self) -> bool {
        self.slabs().is_some_and(|slabs| {
            let blocks = self.space.blocks();
            slabs.have_begun()
                || blocks >= MANY_BLOCKS
                || blocks >= SOME_BLOCKS && self.live > MANY_BYTES
                || self.space.records_sizes() && self.live > SOME_BYTES
        })
    }

    /// Takes a block from its stack, after refilling that from the slabs that there are. A block that lacks
    /// the alignment leaves the stack for good.
    #[inline]
    pub(in crate::arena::engine) fn take_small(
        &mut self,
        class: Class,
        align: usize,
        stacks: &mut Stacks<'_>,
    ) -> Option<usize> {
        while let Some(address) = stacks.pop(class, 1) {
            if Classes::suits(address, align) {
                return Some(address);
            }
            self.release_small(class, &[address]);
        }
        let (slabs, mut count, mut single) =
            (self.slabs_mut().filter(|it| it.have_begun())?, 0, [0]);
        stacks.refill(class, |slots| {
            count = slabs.take(class, slots);
            count
        });
        // A class that has no stack takes its blocks one by one.
        let address = stacks.pop(class, 1).or_else(|| {
            count = slabs.take(class, &mut single);
            (count > 0).then_some(single[0])
        });
        self.add_live(count * class.size());
        address
    }

    /// Finds a place for a small block. Only a quick search makes a new slab.
    pub(in crate::arena::engine) fn place_small(
        &mut self,
        class: Class,
        align: usize,
        stacks: &mut Stacks<'_>,
        effort: Effort,
    ) -> Result<Placed, Error> {
        if let Some(address) = self.take_small(class, align, stacks) {
            return Ok(Placed::Block(address));
        }
        if effort == Effort::Quick
            && self.uses_slabs()
            && let Some(slab) = self.place_slab()?
        {
            return Ok(Placed::Slab(slab));
        }
        self.place_run(Footprint::whole(class.size()), align, stacks, effort).map(Placed::Run)
    }

    fn place_slab(&mut self) -> Result<Option<usize>, Error> {
        self.space.provide()?;
        let (commits, base) = (&self.commits, self.base);
        let choose = |first: usize, last: usize| {
            let starts = first - base..=last - base;
            Some(base + commits.affordable_start(starts, SLAB, SLAB, commits.budget())?)
        };
        let search = Search {
            base: self.space.addresses().start,
            choose: Some(&choose),
            ..Search::quick(Footprint::whole(SLAB), SLAB)
        };
        let Some(change) = self.space.take_slowly(&search) else { return Ok(None) };
        self.space.set_recorded(&change.block, false);
        let slab = self.note_taken(change);
        let provided = self.slabs_mut().map_or(Ok(()), |slabs| slabs.provide(slab));
        provided.map(|()| Some(slab)).inspect_err(|_| self.release_slab(slab))
    }

    /// Divides a slab that has been claimed since it was placed, and takes a block from it. A slab is freed
    /// with its last block, so one that never gave out a block would stay.
    pub(in crate::arena::engine) fn add_slab(&mut self, class: Class, slab: usize) -> usize {
        let mut first = [0];
        if let Some(slabs) = self.slabs_mut() {
            slabs.add(class, slab);
            slabs.take(class, &mut first);
        }
        self.add_live(class.size());
        first[0]
    }

    fn release_slab(&mut self, slab: usize) {
        self.release_run(slab, Footprint::SLAB);
    }

    /// Puts a block on its stack, after making room there if need be.
    #[inline]
    pub(in crate::arena::engine) fn stack(
        &mut self,
        class: Class,
        address: usize,
        stacks: &mut Stacks<'_>,
    ) {
        if stacks.push(class, address) {
            return;
        }
        // A batch of runs would take no less time than each by itself.
        if !self.uses_slabs() {
            self.release_run(address, Footprint::whole(class.size()));
            return;
        }
        let depth = if self.slabs().is_some_and(|slabs| slabs.are_sparse()) {
            SPARSE_DEPTH
        } else {
            usize::MAX
        };
        stacks.spill(class, depth, |blocks| self.release_small(class, blocks));
        if !stacks.push(class, address) {
            self.release_small(class, &[address]);
        }
        if self.retention.is_on() && self.retention.tick() {
            self.surplus = Some(self.space.top().start);
        }
    }

    /// A stacked block that is a run of its own keeps its neighbours from merging, so the stacks are emptied
    /// before the high-water mark rises. But a steady workload would then never have room to fill them. So
    /// when that shows that nothing has grown, the next small blocks may raise the mark as it is.
    pub(super) fn drain_before_rising(&mut self, footprint: Footprint, stacks: &mut Stacks<'_>) {
        if footprint.extent <= Class::LARGEST.size() && self.rises_to_skip > 0 {
            self.rises_to_skip -= 1;
        } else if self.drain(stacks) {
            self.rises_to_skip = usize::from(self.live <= self.most_unstacked);
            self.most_unstacked = self.most_unstacked.max(self.live);
        }
    }

    /// Frees every block on `stacks`. Returns whether there were any.
    pub(in crate::arena::engine) fn drain(&mut self, stacks: &mut Stacks<'_>) -> bool {
        stacks.drain(|class, blocks| self.release_small(class, blocks))
    }

    #[inline(never)]
    fn release_small(&mut self, class: Class, mut blocks: &[usize]) {
        while let [first, rest @ ..] = blocks {
            // A block that had to shrink in its slab goes back with the class of that.
            let Some((own, slabs)) =
                self.slabs_mut().and_then(|slabs| Some((slabs.class_at(*first)?, slabs)))
            else {
                self.release_run(*first, Footprint::whole(class.size()));
                blocks = rest;
                continue;
            };
            let (freed, left) = blocks.split_at(slabs.give(own, blocks));
            if let Some(&last) = freed.last().filter(|&&last| slabs.is_empty(last)) {
                let slab = slabs.remove(own, last);
                self.release_slab(slab);
            }
            self.live -= freed.len() * own.size();
            blocks = left;
        }
    }
}
