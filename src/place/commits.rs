//! Which granules are committed, and which committed bytes are known to be zero.
//!
//! Only one stretch of zeros is remembered: what is left of the latest commit. That serves
//! consecutive allocations from fresh memory, and forgetting costs a `memset`, never correctness.

use core::ops::Range;

use super::{bits::Bits, table::Cutter};
use crate::Contents;

pub(crate) struct Commits {
    pub(super) granules: Bits,
    /// No granule from here on has ever been committed, so searches of a huge region stop early.
    pub(super) ceiling: usize,
    pub(super) shift: u32,
    /// The region's length. The last granule may be short.
    pub(super) len: usize,
    /// The bytes in committed granules.
    pub(crate) committed: usize,
    /// Committed bytes that are zero and have never been handed out.
    pub(super) zeros: Range<usize>,
    /// The end of the highest block so far.
    pub(crate) reach: usize,
    /// Below this there is no hole and no known zero, and it is at most `reach`. So a block that
    /// ends there changes nothing here.
    pub(super) warm: usize,
}

impl Commits {
    pub(super) const fn bytes(len: usize, granule: usize) -> usize {
        Bits::bytes(len.div_ceil(granule))
    }

    pub(super) fn new(cutter: &mut Cutter, len: usize, granule: usize) -> Self {
        let granules = Bits::new(cutter, len.div_ceil(granule));
        let shift = granule.ilog2();
        Self { granules, ceiling: 0, shift, len, committed: 0, zeros: 0..0, reach: 0, warm: 0 }
    }

    /// The granules that `range` touches.
    fn touched(&self, range: &Range<usize>) -> Range<usize> {
        range.start >> self.shift..range.end.div_ceil(1 << self.shift)
    }

    fn span(&self, granules: Range<usize>) -> Range<usize> {
        granules.start << self.shift..self.len.min(granules.end << self.shift)
    }

    /// The first stretch of uncommitted granules that `range` touches.
    pub(crate) fn first_hole(&self, range: Range<usize>) -> Option<Range<usize>> {
        let hole = self.granules.stretch(self.touched(&range), false)?;
        (!range.is_empty()).then(|| self.span(hole))
    }

    /// The bytes that must be committed before `range` can be used.
    pub(crate) fn missing(&self, mut range: Range<usize>) -> usize {
        let mut bytes = 0;
        while let Some(hole) = self.first_hole(range.clone()) {
            bytes += hole.len();
            range.start = hole.end;
        }
        bytes
    }

    /// The first stretch of committed granules that lie wholly in `range`.
    pub(crate) fn first_within(&self, range: Range<usize>) -> Option<Range<usize>> {
        let end =
            if range.end == self.len { self.touched(&range).end } else { range.end >> self.shift };
        let end = end.min(self.ceiling);
        let stretch = self.granules.stretch(range.start.div_ceil(1 << self.shift)..end, true)?;
        Some(self.span(stretch))
    }

    /// Records that the granules of `span` are committed.
    pub(crate) fn add(&mut self, span: Range<usize>, contents: Contents) {
        let granules = self.touched(&span);
        self.ceiling = self.ceiling.max(granules.end);
        self.granules.fill(granules, true);
        self.committed += span.len();
        if contents == Contents::Zeroed {
            self.zeros = span;
        }
    }

    /// Records as uncommitted the last granules of `span` that hold `bytes`, and returns them.
    pub(super) fn remove(&mut self, span: Range<usize>, bytes: usize) -> Range<usize> {
        let granules = self.touched(&(span.start.max(span.end.saturating_sub(bytes))..span.end));
        let span = self.span(granules.clone());
        self.granules.fill(granules, false);
        self.committed -= span.len();
        self.warm = self.warm.min(span.start);
        self.take_zeros(span.clone());
        span
    }

    /// Hands `block` out if it is committed, and returns the part of it that is known to be zero.
    #[inline]
    pub(crate) fn hand_out(&mut self, block: Range<usize>) -> Option<Range<usize>> {
        if block.end <= self.warm {
            Some(block.start..block.start)
        } else {
            self.hand_out_cold(block)
        }
    }

    fn hand_out_cold(&mut self, block: Range<usize>) -> Option<Range<usize>> {
        if self.first_hole(block.clone()).is_some() {
            return None;
        }
        self.reach = self.reach.max(block.end);
        let zeros = self.take_zeros(block);
        let end = if self.zeros.is_empty() { self.reach } else { self.reach.min(self.zeros.start) };
        let hole = self.granules.find(self.touched(&(self.warm..end)), false);
        self.warm = end.min(hole << self.shift);
        Some(zeros)
    }

    /// Forgets the zeros in `range`, and returns them.
    pub(crate) fn take_zeros(&mut self, range: Range<usize>) -> Range<usize> {
        let zeros = range.start.max(self.zeros.start)..range.end.min(self.zeros.end);
        if zeros.is_empty() {
            return range.start..range.start;
        }
        self.zeros.start = zeros.end;
        zeros
    }
}
