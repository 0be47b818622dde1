//! A number for each byte of a mapping, stored as the places where it changes.
//!
//! Neighbouring stretches always differ, so tensors that lie side by side share one entry.

use alloc::{collections::BTreeMap, vec::Vec};
use core::{iter::once, ops::Range};

/// Each key is where a stretch starts. The level is 0 before the first one.
#[derive(Default)]
pub(super) struct Levels(BTreeMap<usize, u32>);

impl Levels {
    fn at(&self, offset: usize) -> u32 {
        self.0.range(..=offset).next_back().map_or(0, |(_, &level)| level)
    }

    /// The parts of `range`, each with its level.
    fn stretches(&self, range: Range<usize>) -> impl Iterator<Item = (Range<usize>, u32)> {
        let end = range.end.max(range.start);
        let changes = self.0.range(range.start..end).map(|(&start, &level)| (start, level));
        let mut open = (range.start, self.at(range.start));
        let stretches = changes.chain(once((end, 0))).map(move |next| {
            let (start, level) = core::mem::replace(&mut open, next);
            (start..next.0, level)
        });
        stretches.filter(|(stretch, _)| !stretch.is_empty())
    }

    /// The levels that occur in `range`.
    pub fn within(&self, range: Range<usize>) -> impl Iterator<Item = u32> {
        self.stretches(range).map(|(_, level)| level)
    }

    /// The parts of `range` that have `level`.
    pub fn parts(&self, range: Range<usize>, level: u32) -> Vec<Range<usize>> {
        self.stretches(range).filter(|&(_, own)| own == level).map(|(bytes, _)| bytes).collect()
    }

    /// Whether a byte of `range` has a level above 0.
    pub fn any(&self, range: Range<usize>) -> bool {
        self.within(range).any(|level| level > 0)
    }

    /// Whether every byte of `range` has a level above 0.
    pub fn all(&self, range: Range<usize>) -> bool {
        self.within(range).all(|level| level > 0)
    }

    /// How many bytes of `range` have a level above 0.
    pub fn count(&self, range: Range<usize>) -> usize {
        self.stretches(range).filter(|&(_, level)| level > 0).map(|(bytes, _)| bytes.len()).sum()
    }

    pub fn set(&mut self, range: Range<usize>, level: u32) {
        self.change(range, |_| level);
    }

    pub fn change(&mut self, range: Range<usize>, change: impl Fn(u32) -> u32) {
        if self.within(range.clone()).all(|level| change(level) == level) {
            return;
        }
        let inside = self.stretches(range.clone());
        let inside: Vec<_> = inside.map(|(bytes, level)| (bytes.start, change(level))).collect();
        let after = (range.end, self.at(range.end));
        let mut before = range.start.checked_sub(1).map_or(0, |offset| self.at(offset));
        for (start, level) in inside.into_iter().chain(once(after)) {
            match core::mem::replace(&mut before, level) == level {
                true => self.0.remove(&start),
                false => self.0.insert(start, level),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_agree_with_an_array_and_keep_no_needless_entry() {
        let (mut levels, mut array) = (Levels::default(), [0_u32; 40]);
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let [range, asked] = [(); 2].map(|()| {
                let start = rng.usize(..39);
                start..rng.usize(start..40)
            });
            let step = rng.u32(..3);
            let change = |level| if step == 0 { 0 } else { (level + step) % 3 };
            levels.change(range.clone(), change);
            array[range].iter_mut().for_each(|level| *level = change(*level));

            assert!((0..40).all(|offset| levels.at(offset) == array[offset]));
            let raised = array[asked.clone()].iter().filter(|&&level| level > 0).count();
            assert_eq!(levels.count(asked.clone()), raised);
            let changes = array.windows(2).filter(|pair| pair[0] != pair[1]).count();
            assert_eq!(levels.0.len(), changes + usize::from(array[0] > 0));
        }
    }
}
