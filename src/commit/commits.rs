//! An arena's record of its committed granules and known zeros, and its limit on them.
//!
//! Only one stretch of zeros is remembered: what is left of the latest commit. That serves
//! consecutive allocations from fresh memory, and forgetting costs a `memset`, never correctness.

use core::ops::{Range, RangeInclusive};

use super::OVER_LIMIT;
use crate::{
    Contents, Error,
    table::{Bits, Cutter},
};

/// The granules by which one call may move the settled mark.
const SETTLING_STEP: usize = 4096;

/// All ranges are of bytes. A *hole* is a stretch of granules that are not committed.
pub(crate) struct Commits {
    /// Set for each granule that is committed. It is empty if the record is `flat`.
    granules: Bits,
    /// Whether the store always has storage. The granules up to the reach then count as committed, for
    /// the statistics and the limit, and only [`claim_flat`](Self::claim_flat) changes that.
    flat: bool,
    /// The logarithm of the granule.
    shift: u32,
    /// The region's length. The last granule may be short.
    len: usize,
    /// The bytes in committed granules.
    committed: usize,
    limit: usize,
    /// Committed bytes that are zero and have never been handed out.
    zeros: Range<usize>,
    /// The end of the highest block so far.
    reach: usize,
    /// Below this there is no hole and no known zero, and it is at most `reach`. So a block that
    /// ends there changes nothing here, which is the common case.
    settled: usize,
}

/// The committed bytes at the start of a block, which now count as handed out.
pub(crate) struct Claim {
    pub(crate) bytes: Range<usize>,
    /// The part of them that is known to be zero.
    pub(crate) zeros: Range<usize>,
    /// The hole that follows them, unless they are the whole block.
    pub(crate) hole: Option<Range<usize>>,
}

impl Commits {
    pub(crate) const fn table_bytes(len: usize, granule: usize, flat: bool) -> usize {
        if flat { 0 } else { Bits::table_bytes(len.div_ceil(granule)) }
    }

    /// Nothing is committed.
    pub(crate) fn new(
        cutter: &mut Cutter,
        len: usize,
        granule: usize,
        flat: bool,
        limit: usize,
    ) -> Self {
        let granules = Bits::new(cutter, if flat { 0 } else { len.div_ceil(granule) });
        let shift = granule.ilog2();
        Self { granules, flat, shift, len, committed: 0, limit, zeros: 0..0, reach: 0, settled: 0 }
    }

    #[inline]
    pub(crate) fn committed(&self) -> usize {
        self.committed
    }

    /// The end of the highest block so far.
    #[inline]
    pub(crate) fn reach(&self) -> usize {
        self.reach
    }

    pub(crate) fn region_len(&self) -> usize {
        self.len
    }

    pub(crate) fn granule(&self) -> usize {
        1 << self.shift
    }

    pub(crate) fn limit(&self) -> Option<usize> {
        Some(self.limit).filter(|&limit| limit != usize::MAX)
    }

    /// The most bytes that can have storage. What is committed stays usable if the limit is lowered.
    pub(crate) fn ceiling(&self) -> usize {
        self.limit.max(self.committed)
    }

    pub(crate) fn set_limit(&mut self, bytes: usize) {
        self.limit = bytes;
    }

    /// The numbers of the granules that `range` touches.
    fn touched(&self, range: &Range<usize>) -> Range<usize> {
        range.start >> self.shift..range.end.div_ceil(1 << self.shift)
    }

    fn bytes_of(&self, granules: Range<usize>) -> Range<usize> {
        granules.start << self.shift..self.len.min(granules.end << self.shift)
    }

    /// The first hole in the granules that `range` touches.
    pub(crate) fn first_hole(&self, range: Range<usize>) -> Option<Range<usize>> {
        let touched = self.touched(&range);
        let hole = match self.flat {
            true => touched.start.max(self.committed.div_ceil(1 << self.shift))..touched.end,
            false => self.granules.stretch(touched, false)?,
        };
        (!range.is_empty() && !hole.is_empty()).then(|| self.bytes_of(hole))
    }

    /// The holes in the granules that `range` touches.
    pub(crate) fn holes(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let end = range.end;
        core::iter::successors(self.first_hole(range), move |last| self.first_hole(last.end..end))
    }

    /// The bytes that must be committed before `range` can be used.
    pub(crate) fn missing(&self, range: Range<usize>) -> usize {
        match self.flat {
            true => self.missing_flat(range.end),
            false => self.holes(range).map(|hole| hole.len()).sum(),
        }
    }

    pub(crate) fn missing_flat(&self, end: usize) -> usize {
        self.bytes_of(self.touched(&(0..end))).end.saturating_sub(self.committed)
    }

    /// The bytes that the limit still lets be committed.
    pub(crate) fn budget(&self) -> usize {
        self.limit().map_or(usize::MAX, |limit| limit.saturating_sub(self.committed))
    }

    /// Refuses to commit `missing` bytes if they would pass the limit.
    pub(crate) fn check_limit(&self, missing: usize) -> Result<(), Error> {
        match missing <= self.budget() {
            true => Ok(()),
            false => {
                Err(OVER_LIMIT.over_limit((self.committed + missing) as u64, self.limit as u64))
            }
        }
    }

    /// How much of `range`, from its start, can be used within the limit.
    pub(crate) fn affordable(&self, range: Range<usize>) -> usize {
        let (mut budget, from) = (self.budget(), if self.flat { 0 } else { range.start });
        let mut holes = self.holes(from..range.end).take_while(|_| self.limit != usize::MAX);
        let end = holes.find_map(|hole| match budget.checked_sub(hole.len()) {
            Some(left) => {
                budget = left;
                None
            }
            None => Some(hole.start + (budget >> self.shift << self.shift)),
        });
        end.unwrap_or(range.end).min(range.end).saturating_sub(range.start)
    }

    /// One of `starts` from which `len` bytes lack at most `budget`. They are `step` apart, which is a power
    /// of two. The first is preferred, and no other is tried beyond the reach, where there is no storage.
    pub(crate) fn affordable_start(
        &self,
        starts: RangeInclusive<usize>,
        step: usize,
        len: usize,
        budget: usize,
    ) -> Option<usize> {
        let (first, last) = starts.into_inner();
        if budget == usize::MAX {
            return Some(first);
        }
        let last = last.min(self.reach.max(first));
        let floor = |at: usize| at >> self.shift << self.shift;
        let down = |at: usize| first + ((at - first) & !(step - 1));
        let up = |at: usize| down(at.max(first) + (step - 1));
        let mut start = first;
        while start <= last {
            let excess = self.missing(start..start + len).saturating_sub(budget);
            if excess == 0 {
                return Some(start);
            }
            // Moving on pays only by leaving a hole behind, and it costs nothing to leave all of that.
            let hole = self.first_hole(start..last + 1)?;
            let past_hole = floor(down(hole.end.min(last)));
            let past_excess = floor(start) + floor(excess - 1) + self.granule();
            start = up(past_hole.max(past_excess));
        }
        None
    }

    /// The last committed granules in a row that lie wholly in `range`: as many as hold `bytes`, or
    /// else the whole stretch.
    pub(crate) fn last_within(&self, range: Range<usize>, bytes: usize) -> Option<Range<usize>> {
        let first = range.start.div_ceil(1 << self.shift);
        let end =
            if range.end == self.len { self.touched(&range).end } else { range.end >> self.shift };
        let end = self.granules.find_back(first..end, true);
        if end == first || bytes == 0 {
            return None;
        }
        let lowest = self.bytes_of(first..end).end.saturating_sub(bytes) >> self.shift;
        Some(self.bytes_of(self.granules.find_back(first.max(lowest)..end, false)..end))
    }

    /// Records that the whole granules of `range` are committed.
    pub(crate) fn add(&mut self, range: Range<usize>, contents: Contents) {
        self.granules.fill(self.touched(&range), true);
        self.committed += range.len();
        if contents == Contents::Zeroed {
            self.zeros = range;
        }
    }

    /// Records the granules of [`last_within`](Self::last_within) as uncommitted, and returns them
    /// for the store to decommit.
    pub(crate) fn remove(&mut self, free: Range<usize>, bytes: usize) -> Option<Range<usize>> {
        let range = self.last_within(free, bytes)?;
        self.granules.fill(self.touched(&range), false);
        self.committed -= range.len();
        self.settled = self.settled.min(range.start);
        self.take_zeros(range.clone());
        Some(range)
    }

    /// Whether handing out a block that ends at `end` changes nothing here.
    #[inline]
    pub(crate) fn is_settled(&self, end: usize) -> bool {
        end <= self.settled
    }

    /// In a flat record, hands out a block that ends at `end`, whatever the limit.
    pub(crate) fn claim_flat(&mut self, end: usize) {
        debug_assert!(self.flat);
        self.committed += self.missing_flat(end);
        self.reach = self.reach.max(end);
        self.settled = self.reach;
    }

    /// Hands all of `block` out if it is committed, for a caller that needs no zeros.
    #[inline(never)]
    pub(crate) fn claim_whole(&mut self, block: Range<usize>) -> bool {
        self.first_hole(block.clone()).is_none() && {
            self.hand_out(block);
            true
        }
    }

    /// Hands `block` out as far as its first hole.
    pub(crate) fn claim(&mut self, block: Range<usize>) -> Claim {
        if self.is_settled(block.end) {
            return Claim { bytes: block, zeros: 0..0, hole: None };
        }
        match self.first_hole(block.clone()) {
            None => Claim { zeros: self.hand_out(block.clone()), bytes: block, hole: None },
            Some(hole) => {
                let bytes = block.start..hole.start.max(block.start);
                Claim { zeros: self.take_zeros(bytes.clone()), bytes, hole: Some(hole) }
            }
        }
    }

    /// Moves the marks past a committed block, and returns its known zeros.
    fn hand_out(&mut self, block: Range<usize>) -> Range<usize> {
        self.reach = self.reach.max(block.end);
        let zeros = self.take_zeros(block);
        let end = if self.zeros.is_empty() { self.reach } else { self.reach.min(self.zeros.start) };
        let ahead = self.touched(&(self.settled..end));
        let hole =
            self.granules.find(ahead.start..ahead.end.min(ahead.start + SETTLING_STEP), false);
        self.settled = end.min(hole << self.shift);
        zeros
    }

    /// Forgets the zeros in `range`, and returns them.
    fn take_zeros(&mut self, range: Range<usize>) -> Range<usize> {
        let zeros = range.start.max(self.zeros.start)..range.end.min(self.zeros.end);
        if zeros.is_empty() {
            return 0..0;
        }
        self.zeros.start = zeros.end;
        zeros
    }

    #[cfg(feature = "check")]
    pub(crate) fn verify(&self) -> crate::table::Verdict {
        use crate::table::ensure;
        ensure(
            self.committed == self.len - self.missing(0..self.len),
            "the committed count is wrong",
        )?;
        ensure(self.settled <= self.reach && self.reach <= self.len, "the marks are out of order")?;
        ensure(self.first_hole(0..self.settled).is_none(), "there is a hole in settled memory")?;
        ensure(self.first_hole(self.zeros.clone()).is_none(), "known zeros are in a hole")?;
        ensure(self.zeros.is_empty() || self.settled <= self.zeros.start, "known zeros are settled")
    }
}

#[cfg(test)]
mod tests {
    use super::Commits;
    use crate::{Contents, table::with_cutter};

    #[test]
    fn an_affordable_start_is_found_whenever_trying_each_finds_one() {
        const GRANULE: usize = 16;
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..if cfg!(miri) { 20 } else { 20_000 } {
            let (region, step) = (rng.usize(200..400), 1 << rng.u32(..7));
            let (first, len) = (rng.usize(..100), rng.usize(1..100));
            let (last, budget) = (rng.usize(first..=region - len), rng.usize(..4 * GRANULE));
            with_cutter(&mut [0; 64], |cutter| {
                let mut commits = Commits::new(cutter, region, GRANULE, false, usize::MAX);
                for start in (0..region).step_by(GRANULE).filter(|_| rng.u8(..3) == 0) {
                    let granule = start..region.min(start + GRANULE);
                    commits.add(granule.clone(), Contents::Unknown);
                    commits.claim(granule);
                }
                let fits = |&start: &usize| commits.missing(start..start + len) <= budget;
                let tried = first..=last.min(commits.reach().max(first));
                let fitting: std::vec::Vec<_> = tried.step_by(step).filter(fits).collect();
                match commits.affordable_start(first..=last, step, len, budget) {
                    Some(start) if fits(&first) => assert_eq!(start, first),
                    Some(start) => assert!(fitting.contains(&start), "{start}, {fitting:?}"),
                    None => assert_eq!(fitting, [0; 0]),
                }
            });
        }
    }
}
