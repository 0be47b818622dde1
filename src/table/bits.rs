//! A bit array that is searched and filled a word at a time.
//!
//! As a [tree](Shape::Tree) it also skips any stretch of clear bits in logarithmic time. On bare metal
//! the searches stay out of line, to save flash.

use core::ops::Range;

use super::{Cutter, Maxima, Shape, maxima::GROUP};

const WORD: usize = usize::BITS as usize;

/// The leaves are the words, so a maximum of 0 means that no bit under it is set.
pub(crate) struct Bits(Maxima);

impl Bits {
    pub(crate) const fn table_bytes(len: usize, shape: Shape) -> usize {
        Maxima::table_bytes(len.div_ceil(WORD), shape)
    }

    /// `len` bits, all clear.
    pub(crate) fn new(cutter: &mut Cutter, len: usize, shape: Shape) -> Self {
        Self(Maxima::new(cutter, len.div_ceil(WORD), shape))
    }

    #[inline]
    pub(crate) fn get(&self, at: usize) -> bool {
        self.0.get(at / WORD) >> (at % WORD) & 1 == 1
    }

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn set(&mut self, at: usize, value: bool) {
        let others = self.0.get(at / WORD) & !(1 << (at % WORD));
        self.0.set(at / WORD, others | usize::from(value) << (at % WORD));
    }

    /// The number of set bits.
    pub(crate) fn count(&self) -> usize {
        (0..self.0.len()).map(|word| self.0.get(word).count_ones() as usize).sum()
    }

    /// The first bit in `range` that equals `value`, or else `range.end`.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn find(&self, range: Range<usize>, value: bool) -> usize {
        let flip = if value { 0 } else { usize::MAX };
        let mut at = range.start;
        while at < range.end {
            let hits = (self.0.get(at / WORD) ^ flip) >> (at % WORD);
            if hits != 0 {
                return range.end.min(at + hits.trailing_zeros() as usize);
            }
            at += WORD - at % WORD;
            if value && at + GROUP * WORD < range.end {
                let word = self.0.first(at / WORD..range.end.div_ceil(WORD), 1);
                at = word.map_or(range.end, |word| word * WORD);
            }
        }
        range.end
    }

    /// One past the last bit in `range` that equals `value`, or else `range.start`.
    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn find_back(&self, range: Range<usize>, value: bool) -> usize {
        let flip = if value { 0 } else { usize::MAX };
        let mut end = range.end;
        while end > range.start {
            let (word, bits) = ((end - 1) / WORD, (end - 1) % WORD + 1);
            let hits = (self.0.get(word) ^ flip) << (WORD - bits);
            if hits != 0 {
                return range.start.max(end - hits.leading_zeros() as usize);
            }
            end -= bits;
            if value && range.start + GROUP * WORD < end {
                let word = self.0.last(range.start / WORD..end / WORD, 1);
                end = word.map_or(range.start, |word| (word + 1) * WORD);
            }
        }
        range.start
    }

    /// The first stretch of bits in `range` that equal `value`.
    #[inline]
    pub(crate) fn stretch(&self, range: Range<usize>, value: bool) -> Option<Range<usize>> {
        let start = self.find(range.clone(), value);
        (start < range.end).then(|| start..self.find(start..range.end, !value))
    }

    #[cfg_attr(target_os = "none", inline(never))]
    #[cfg_attr(not(target_os = "none"), inline)]
    pub(crate) fn fill(&mut self, range: Range<usize>, value: bool) {
        if range.is_empty() {
            return;
        }
        let (first, last) = (range.start / WORD, (range.end - 1) / WORD);
        self.0.update(first..last + 1, |at, word| {
            let from = if at == first { usize::MAX << (range.start % WORD) } else { usize::MAX };
            let to = if at == last { usize::MAX >> (!(range.end - 1) % WORD) } else { usize::MAX };
            if value { word | from & to } else { word & !(from & to) }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::vec;

    use super::{Bits, Shape};
    use crate::table::with_cutter;

    #[test]
    fn searches_agree_with_a_plain_list() {
        const LEN: usize = 40_003;
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut range = |longest: usize| {
            let start = rng.usize(..=LEN);
            start..LEN.min(start + rng.usize(..longest))
        };
        for shape in [Shape::Flat, Shape::Tree] {
            with_cutter(&mut [0; 700], |cutter| {
                let (mut bits, mut list) = (Bits::new(cutter, LEN, shape), vec![false; LEN]);
                for step in 0..400 {
                    let (value, searched) = (step % 4 != 0, range(LEN));
                    let filled = range(if value { 100 } else { LEN / 2 });
                    bits.fill(filled.clone(), value);
                    list[filled].fill(value);
                    for value in [true, false] {
                        let mut hits = searched.clone().filter(|&at| list[at] == value);
                        let first = hits.clone().next().unwrap_or(searched.end);
                        let end = hits.next_back().map_or(searched.start, |at| at + 1);
                        assert_eq!(bits.find(searched.clone(), value), first);
                        assert_eq!(bits.find_back(searched.clone(), value), end);
                    }
                }
            });
        }
    }
}
