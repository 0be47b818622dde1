//! A scan of every invariant that the other modules state, for tests and fuzzers.

use alloc::vec::Vec;

use super::{NodeId, Runs, bin_of};
use crate::{
    place::{Class, classes::CLASSES, runs},
    table::{Verdict, ensure},
};

impl Runs {
    pub(in crate::place) fn verify_stacked(&self, class: Class, offset: usize) -> Verdict {
        let Some(id) = self.slab_at(offset) else { return Ok(()) };
        let slab = self.pool[id];
        let index = (offset - slab.start as usize * runs::UNIT) / class.size();
        ensure(index < class.slab_blocks(), "a stacked block is of another class")?;
        ensure(slab.free >> index & 1 == 0, "a stacked block is free in its slab")
    }

    pub(in crate::place) fn verify(&self, reach: usize) -> Verdict {
        let units = self.len.div_ceil(runs::UNIT);
        ensure(self.top <= units, "the top is past the end")?;
        let (mut runs, mut run_tags) = (0, 0);
        for bin in 1..self.bins {
            let members = self.verified_list(bin)?;
            let occupied = self.occupied[bin as usize / 64] >> (bin % 64) & 1 == 1;
            ensure(occupied != members.is_empty(), "a bin's bit is wrong")?;
            for id in members {
                let (start, units) = (self.pool[id].start as usize, self.pool[id].free as usize);
                ensure(bin_of(units) == bin, "a run is in the wrong bin")?;
                ensure(start + units < self.top, "a free run reaches the top")?;
                let ends = [self.tags.run(start), self.tags.run(start + units - 1)];
                ensure(ends == [Some(id); 2], "a free run's tags are wrong")?;
                ensure(self.tags.run(start + units).is_none(), "two free runs touch")?;
                runs += 1;
                run_tags += units.min(2);
            }
        }

        let reached = units.min(reach.div_ceil(runs::UNIT));
        let tagged = (0..reached).filter_map(|unit| self.tags.run(unit)).count();
        ensure(tagged == run_tags, "a tag belongs to no free run")?;

        let (mut slabs, mut open_slabs) = (0, 0);
        for (unit, id) in (0..reached).filter_map(|unit| Some((unit, self.tags.slab(unit)?))) {
            ensure(unit < self.top, "a slab is above the top")?;
            if self.pool[id].start as usize == unit {
                slabs += 1;
                open_slabs += usize::from(self.pool[id].free != 0);
            } else {
                ensure(unit > 0 && self.tags.slab(unit - 1) == Some(id), "a tag has no slab")?;
            }
        }

        let mut listed = 0;
        for class in Class::all() {
            for id in self.verified_list(self.slab_list(class))? {
                let slab = self.pool[id];
                ensure(slab.free != 0, "a full slab is listed")?;
                ensure(slab.free < class.all_free(), "an empty slab is kept")?;
                let mut units = class.slab_units(slab.start as usize * runs::UNIT);
                ensure(
                    units.all(|unit| self.tags.slab(unit) == Some(id)),
                    "a slab's tags are wrong",
                )?;
                listed += 1;
            }
        }
        ensure(listed == open_slabs, "a slab with room is not listed")?;

        let next = |&id: &NodeId| (id != 0).then(|| self.pool[id].next);
        let spare = core::iter::successors(Some(self.pool.spare), next);
        let spare = spare.take(self.pool.used as usize).count() - 1;
        let nodes = self.bins as usize + CLASSES + runs + slabs + spare;
        ensure(nodes == self.pool.used as usize, "a node is lost")
    }

    fn verified_list(&self, head: NodeId) -> Result<Vec<NodeId>, &'static str> {
        let mut members = Vec::new();
        for id in self.pool.list(head) {
            let prev = members.last().unwrap_or(&head);
            ensure(self.pool[id].prev == *prev, "a list's links disagree")?;
            members.push(id);
        }
        Ok(members)
    }
}
