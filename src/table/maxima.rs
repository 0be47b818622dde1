//! An array of numbers in which the next one of some least value is found in logarithmic time.
//!
//! The numbers are the *leaves*. Above them each row holds the maximum of every 16 entries of the row
//! below, up to a row of at most 16. All rows lie in one table, the leaves first. A *flat* array has
//! only the leaves, and is searched by scanning.

use core::ops::Range;

use super::{Cutter, Table, table_bytes};

/// The entries that one entry of the row above stands for.
pub(super) const GROUP: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    Flat,
    Tree,
}

pub(crate) struct Maxima {
    entries: Table<usize>,
    leaves: usize,
}

/// Where a row lies in the table.
type Row = Range<usize>;

impl Maxima {
    const fn entries(leaves: usize, shape: Shape) -> usize {
        match shape {
            Shape::Tree if leaves > GROUP => leaves + Self::entries(leaves.div_ceil(GROUP), shape),
            _ => leaves,
        }
    }

    pub(crate) const fn table_bytes(leaves: usize, shape: Shape) -> usize {
        table_bytes::<usize>(Self::entries(leaves, shape))
    }

    /// `leaves` zeros.
    pub(crate) fn new(cutter: &mut Cutter, leaves: usize, shape: Shape) -> Self {
        Self { entries: cutter.cut(Self::entries(leaves, shape)), leaves }
    }

    pub(crate) fn len(&self) -> usize {
        self.leaves
    }

    #[inline]
    pub(crate) fn get(&self, leaf: usize) -> usize {
        self.entries[leaf]
    }

    #[inline]
    pub(crate) fn set(&mut self, leaf: usize, value: usize) {
        self.update(leaf..leaf + 1, |_, _| value);
    }

    /// Replaces each of `leaves` by what `change` makes of its number and its value.
    #[inline]
    pub(crate) fn update(&mut self, leaves: Range<usize>, change: impl Fn(usize, usize) -> usize) {
        for leaf in leaves.clone() {
            self.entries[leaf] = change(leaf, self.entries[leaf]);
        }
        if self.leaves < self.entries.len() {
            self.refresh_above(0..self.leaves, leaves);
        }
    }

    fn refresh_above(&mut self, mut row: Row, mut changed: Range<usize>) {
        while let Some(above) = self.above(&row) {
            changed = changed.start / GROUP..changed.end.div_ceil(GROUP);
            for group in changed.clone() {
                let members = &self.entries[row.clone()][members(group, &row)];
                self.entries[above.start + group] = members.iter().copied().fold(0, usize::max);
            }
            row = above;
        }
    }

    fn above(&self, row: &Row) -> Option<Row> {
        (row.end < self.entries.len()).then(|| row.end..row.end + row.len().div_ceil(GROUP))
    }

    pub(crate) fn max(&self) -> usize {
        let rows = core::iter::successors(Some(0..self.leaves), |row| self.above(row));
        rows.last().map_or(0, |top| self.entries[top].iter().copied().fold(0, usize::max))
    }

    /// The first of `leaves` that is at least `least`.
    pub(crate) fn first(&self, leaves: Range<usize>, least: usize) -> Option<usize> {
        self.first_in(0..self.leaves, leaves.start..leaves.end.min(self.leaves), least)
    }

    fn first_in(&self, row: Row, range: Range<usize>, least: usize) -> Option<usize> {
        let scan = |part: Range<usize>| {
            (part.start..part.end.min(range.end)).find(|at| self.entries[row.start + at] >= least)
        };
        let Some(above) = self.above(&row) else { return scan(range.clone()) };
        let groups = range.start.div_ceil(GROUP)..range.end.div_ceil(GROUP);
        scan(range.start..groups.start * GROUP)
            .or_else(|| scan(members(self.first_in(above, groups, least)?, &row)))
    }

    /// The last of `leaves` that is at least `least`.
    pub(crate) fn last(&self, leaves: Range<usize>, least: usize) -> Option<usize> {
        self.last_in(0..self.leaves, leaves, least)
    }

    fn last_in(&self, row: Row, range: Range<usize>, least: usize) -> Option<usize> {
        let scan = |part: Range<usize>| {
            (part.start.max(range.start)..part.end)
                .rfind(|at| self.entries[row.start + at] >= least)
        };
        let Some(above) = self.above(&row) else { return scan(range.clone()) };
        let groups = range.start / GROUP..range.end / GROUP;
        scan(groups.end * GROUP..range.end)
            .or_else(|| scan(members(self.last_in(above, groups, least)?, &row)))
    }
}

/// The entries of `row` that make up its group number `group`.
fn members(group: usize, row: &Row) -> Range<usize> {
    group * GROUP..row.len().min((group + 1) * GROUP)
}
