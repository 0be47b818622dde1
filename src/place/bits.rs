//! A bit array that is searched and filled a word at a time.

use core::ops::Range;

use super::table::{Cutter, Table, table_bytes};

const WORD: usize = usize::BITS as usize;

pub(super) struct Bits(Table<usize>);

impl Bits {
    pub(super) const fn bytes(len: usize) -> usize {
        table_bytes::<usize>(len.div_ceil(WORD))
    }

    /// `len` bits, all clear.
    pub(super) fn new(cutter: &mut Cutter, len: usize) -> Self {
        Self(cutter.cut(len.div_ceil(WORD)))
    }

    /// The first bit in `range` that equals `value`, or else `range.end`.
    #[inline]
    pub(super) fn find(&self, range: Range<usize>, value: bool) -> usize {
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

    /// The first stretch of bits in `range` that equal `value`.
    #[inline]
    pub(super) fn stretch(&self, range: Range<usize>, value: bool) -> Option<Range<usize>> {
        let start = self.find(range.clone(), value);
        (start < range.end).then(|| start..self.find(start..range.end, !value))
    }

    #[inline]
    pub(super) fn fill(&mut self, range: Range<usize>, value: bool) {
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
