//! A first plan, made without going back on any choice. It is quick for a trace of any shape.
//!
//! The tops of the placed items form a skyline of flat *ledges*. The lowest ledge gets the best item
//! that lies within it. If there is none, the ledge rises to its lower neighbour.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    vec,
    vec::Vec,
};
use core::{cmp::Reverse, ops::Range};

use super::{
    problem::{Item, Problem},
    waiting::Waiting,
};

/// The offsets that result from preferring the items with the highest `merit`.
pub(super) fn place(problem: &Problem, merit: fn(&Item) -> u128) -> Vec<u64> {
    let items = &problem.items;
    let mut by_rank: Vec<_> = (0..items.len()).collect();
    by_rank.sort_by_cached_key(|&item| Reverse(merit(&items[item])));
    let mut waiting = Waiting::new(by_rank.iter().map(|&item| items[item].span()));
    let mut skyline = Skyline::new(problem.sections());
    let (mut offsets, mut left) = (vec![0; items.len()], items.len());
    while left > 0 {
        let (ledge, height) = skyline.lowest();
        if let Some(rank) = waiting.take_within(&ledge) {
            let item = &items[by_rank[rank]];
            let offset = item.resting_on(height);
            skyline.raise(&ledge, item.span(), offset + item.size);
            offsets[by_rank[rank]] = offset;
            left -= 1;
        } else {
            let neighbours = skyline.neighbours(&ledge).into_iter().flatten();
            let wall = neighbours.min().expect("a ledge over all sections fits any item");
            skyline.raise(&ledge, ledge.clone(), wall);
        }
    }
    offsets
}

/// Ledges that cover all sections. No two neighbours have the same height.
struct Skyline {
    /// Each ledge's height, by its first section.
    by_start: BTreeMap<usize, u64>,
    /// Each ledge's height and first section.
    by_height: BTreeSet<(u64, usize)>,
    sections: usize,
}

impl Skyline {
    fn new(sections: usize) -> Self {
        Self { by_start: [(0, 0)].into(), by_height: [(0, 0)].into(), sections }
    }

    fn lowest(&self) -> (Range<usize>, u64) {
        let &(height, start) = self.by_height.first().expect("a ledge starts at section 0");
        let end = self.by_start.range(start + 1..).next().map_or(self.sections, |(&end, _)| end);
        (start..end, height)
    }

    /// The heights just before and just after `sections`, which end where a ledge ends.
    fn neighbours(&self, sections: &Range<usize>) -> [Option<u64>; 2] {
        let before = self.by_start.range(..sections.start).next_back().map(|(_, &height)| height);
        [before, self.by_start.get(&sections.end).copied()]
    }

    /// Raises `part` of `ledge` to `height`.
    fn raise(&mut self, ledge: &Range<usize>, part: Range<usize>, height: u64) {
        if part.end < ledge.end {
            self.insert(part.end, self.by_start[&ledge.start]);
        }
        self.remove(part.start);
        let [before, after] = self.neighbours(&part);
        if before != Some(height) {
            self.insert(part.start, height);
        }
        if after == Some(height) {
            self.remove(part.end);
        }
    }

    fn insert(&mut self, start: usize, height: u64) {
        self.by_start.insert(start, height);
        self.by_height.insert((height, start));
    }

    /// Joins the ledge that starts here, if one does, to the one before it.
    fn remove(&mut self, start: usize) {
        if let Some(height) = self.by_start.remove(&start) {
            self.by_height.remove(&(height, start));
        }
    }
}
