//! A bit array that is searched and filled a word at a time.

use core::ops::Range;

use super::{Cutter, Table, table_bytes};

const WORD: usize = usize::BITS as usize;

pub(crate) struct Bits(Table<usize>);

impl Bits {
    pub(crate) const fn table_bytes(len: usize) -> usize {
        table_bytes::<usize>(len.div_ceil(WORD))
    }

    /// `len` bits, all clear.
    pub(crate) fn new(cutter: &mut Cutter, len: usize) -> Self {
        Self(cutter.cut(len.div_ceil(WORD)))
    }

    /// The first bit in `range` that equals `value`, or else `range.end`.
    #[inline]
    pub(crate) fn find(&self, range: Range<usize>, value: bool) -> usize {
        let flip = if value { 0 } else { usize::MAX };
        let mut at = range.start;
        while at < range.end {
            let hits = (self.0[at / WORD] ^ flip) >> (at % WORD);
            if hits != 0 {
                return range.end.min(at + hits.trailing_zeros() as usize);
            }
            at += WORD - at % WORD;
        }
        range.end
    }

    /// One past the last bit in `range` that equals `value`, or else `range.start`.
    pub(crate) fn find_back(&self, range: Range<usize>, value: bool) -> usize {
        let flip = if value { 0 } else { usize::MAX };
        let mut end = range.end;
        while end > range.start {
            let (word, bits) = ((end - 1) / WORD, (end - 1) % WORD + 1);
            let hits = (self.0[word] ^ flip) << (WORD - bits);
            if hits != 0 {
                return range.start.max(end - hits.leading_zeros() as usize);
            }
            end -= bits;
        }
        range.start
    }

    /// The first stretch of bits in `range` that equal `value`.
    #[inline]
    pub(crate) fn stretch(&self, range: Range<usize>, value: bool) -> Option<Range<usize>> {
        let start = self.find(range.clone(), value);
        (start < range.end).then(|| start..self.find(start..range.end, !value))
    }

    #[inline]
    pub(crate) fn fill(&mut self, range: Range<usize>, value: bool) {
        let mut at = range.start;
        while at < range.end {
            let count = (range.end - at).min(WORD - at % WORD);
            let mask = usize::MAX >> (WORD - count) << (at % WORD);
            let word = &mut self.0[at / WORD];
            *word = if value { *word | mask } else { *word & !mask };
            at += count;
        }
    }
}
