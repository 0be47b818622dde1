//! A scan of every invariant that the other modules state, for tests and fuzzers.

use alloc::{collections::BTreeSet, vec::Vec};
use core::ops::Range;

use super::{
    Class, Ledger, Stacks, Table,
    bitmap::{self, Bitmap},
    commits::Commits,
    ledger::Space,
    pool::NodeId,
    runs::{self, Runs, bin_of},
    stacks::CLASSES,
};

type Verdict = Result<(), &'static str>;

fn ensure(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl Ledger {
    /// Names the first broken invariant.
    pub(crate) fn verify(&self, stacks: &Stacks<Table<usize>>) -> Verdict {
        let (len, unit) = match &self.space {
            Space::Runs(runs) => runs.verify(self.commits.reach).map(|()| (runs.len, runs::UNIT)),
            Space::Bitmap(bitmap) => bitmap.verify().map(|()| (bitmap.len, bitmap::UNIT)),
        }?;
        self.commits.verify()?;

        let end = self.origin + len;
        let mut free: Vec<_> = self.free_runs().chain(core::iter::once(end..end)).collect();
        free.sort_by_key(|run| (run.start, run.end));
        let (mut at, mut used) = (self.origin, 0);
        for run in &free {
            ensure(at <= run.start, "free runs overlap")?;
            used += run.start - at;
            if at < run.start {
                // A block need not fill its last unit.
                let in_use = at..at + (run.start - at - 1) / unit * unit + 1;
                ensure(in_use.end <= self.commits.reach, "a block is past the high-water mark")?;
                let backed = |hole: Range<usize>| hole.len() < unit;
                ensure(self.commits.first_hole(in_use).is_none_or(backed), "a block is in a hole")?;
            }
            at = run.end;
        }
        ensure(self.live <= used, "more bytes are live than are in use")?;
        ensure(self.live > 0 || used == 0, "nothing is live, but not everything is free")?;
        ensure(stacks.bytes() <= self.live, "more bytes are stacked than are live")?;
        self.verify_stacks(stacks, &free)
    }

    fn verify_stacks(&self, stacks: &Stacks<Table<usize>>, free: &[Range<usize>]) -> Verdict {
        let mut seen = BTreeSet::new();
        for class in Class::all() {
            for offset in stacks.blocks(class) {
                ensure(seen.insert(offset), "a block is stacked twice")?;
                ensure(!free.iter().any(|run| run.contains(&offset)), "a stacked block is free")?;
                if let Space::Runs(runs) = &self.space
                    && let Some(id) = runs.slab_at(offset - self.origin)
                {
                    let slab = runs.pool[id];
                    let index =
                        (offset - self.origin - slab.start as usize * runs::UNIT) / class.size();
                    ensure(index < class.slab_blocks(), "a stacked block is of another class")?;
                    ensure(slab.free >> index & 1 == 0, "a stacked block is free in its slab")?;
                }
            }
        }
        Ok(())
    }
}

impl Runs {
    fn verify(&self, reach: usize) -> Verdict {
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

impl Bitmap {
    fn verify(&self) -> Verdict {
        let mut at = 0;
        while let Some(run) = self.used.stretch(at..self.units(), false) {
            let mut hints = self.hints.iter().take(run.len());
            ensure(hints.all(|&hint| usize::from(hint) <= run.start), "a hint skips a free run")?;
            at = run.end;
        }
        Ok(())
    }
}

impl Commits {
    fn verify(&self) -> Verdict {
        let end = self.len.min(self.ceiling << self.shift);
        ensure(self.committed == end - self.missing(0..end), "the committed count is wrong")?;
        ensure(self.warm <= self.reach && self.reach <= self.len, "the marks are out of order")?;
        ensure(self.first_hole(0..self.warm).is_none(), "there is a hole in warm memory")?;
        ensure(self.first_hole(self.zeros.clone()).is_none(), "known zeros are in a hole")?;
        ensure(self.zeros.is_empty() || self.warm <= self.zeros.start, "known zeros are warm")
    }
}
