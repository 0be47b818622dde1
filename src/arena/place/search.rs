//! What both placers share: the bins that free runs are sorted into, and what a search looks for.
//!
//! They are two-level segregated fit, as in TLSF (Masmano and others, 2004), with one change. A search
//! first tries a few runs of the request's own bin, where TLSF starts with the next. So a freed tensor's
//! place serves the next tensor of its size.

use core::ops::Range;

use super::{Footprint, UNIT};
use crate::raw::padding;

/// The bin of a free run of `len` bytes. Lengths below 16 units have one each, and each doubling above
/// has 8.
#[inline]
pub(super) const fn bin_of(len: usize) -> usize {
    let units = len / UNIT;
    let shift = (units | 8).ilog2() as usize - 3;
    (shift << 3) + (units >> shift)
}

/// A request for a place.
#[derive(Clone, Copy)]
pub(crate) struct Search<'a> {
    pub(crate) footprint: Footprint,
    pub(crate) align: usize,
    /// The address from which alignment is counted.
    pub(crate) base: usize,
    /// How many runs of each bin to try.
    pub(crate) probes: usize,
    /// The address that the block must not pass.
    pub(crate) bound: usize,
    /// Gets the first and the last address at which the block could start in a run, and picks an aligned
    /// one that the caller can use. Without it the first is taken.
    pub(crate) choose: Option<&'a dyn Fn(usize, usize) -> Option<usize>>,
}

impl Search<'_> {
    /// A search that takes constant time. It may miss a run that barely fits.
    #[inline]
    pub(crate) fn quick(footprint: Footprint, align: usize) -> Self {
        Self { footprint, align, base: 0, probes: 4, bound: usize::MAX, choose: None }
    }

    /// Where the block would start in the free `run`, of which it needs `len` bytes.
    #[inline(always)]
    pub(super) fn start_in(&self, run: &Range<usize>, len: usize) -> Option<usize> {
        let skip = padding(run.start.wrapping_sub(self.base), self.align);
        let start = (skip + len <= run.end - run.start).then(|| run.start + skip)?;
        self.choose.map_or(Some(start), |choose| choose(start, run.end - len))
    }
}
