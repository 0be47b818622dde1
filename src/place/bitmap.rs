//! First fit over one bit per 16 bytes, for small regions.
//!
//! Slabs for 64 classes would waste most of a small region, and tags for units this fine would take
//! a quarter of it. The bitmap takes under 1%, and is short enough to scan.

use core::ops::Range;

use super::{bits::Bits, padding, table::Cutter};

pub(super) const UNIT: usize = 16;

/// Searches for up to this many units remember where they ended.
const HINTS: usize = 32;

pub(super) struct Bitmap {
    /// Set for each unit in use.
    pub(super) used: Bits,
    /// No free run of more than `n` units starts below unit `hints[n]`.
    pub(super) hints: [u16; HINTS],
    /// The address of offset 0, for alignment.
    address: usize,
    /// Bytes to place blocks in. The last unit may be short.
    pub(super) len: usize,
}

impl Bitmap {
    pub(super) const fn bytes(len: usize) -> usize {
        Bits::bytes(len.div_ceil(UNIT))
    }

    pub(super) fn new(cutter: &mut Cutter, address: usize, len: usize) -> Self {
        Self { used: Bits::new(cutter, len.div_ceil(UNIT)), hints: [0; HINTS], address, len }
    }

    pub(super) fn units(&self) -> usize {
        self.len.div_ceil(UNIT)
    }

    pub(super) fn allocate(
        &mut self,
        size: usize,
        align: usize,
        accept: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let units = size.div_ceil(UNIT);
        let from = usize::from(self.hints[units.min(HINTS) - 1]);
        let mut start = self.next_fit(from, units)?;
        if let Some(hint) = self.hints.get_mut(units - 1) {
            *hint = start as u16;
        }
        loop {
            let skip = padding(self.address + start * UNIT, align) / UNIT;
            if skip == 0 && accept(start * UNIT) {
                break;
            }
            start = self.next_fit(start + skip.max(1), units)?;
        }
        (size <= self.len - start * UNIT).then(|| {
            self.used.fill(start..start + units, true);
            start * UNIT
        })
    }

    /// The first unit at or after `from` that begins `units` free ones.
    fn next_fit(&self, mut from: usize, units: usize) -> Option<usize> {
        let last = self.units().checked_sub(units)?;
        loop {
            let start = self.used.find(from..last + 1, false);
            if start > last {
                return None;
            }
            from = self.used.find(start..start + units, true);
            if from == start + units {
                return Some(start);
            }
        }
    }

    pub(super) fn release(&mut self, offset: usize, size: usize) {
        self.free_units(offset / UNIT..(offset + size).div_ceil(UNIT));
    }

    fn free_units(&mut self, units: Range<usize>) {
        self.used.fill(units.clone(), false);
        // A new fit for `n + 1` units includes a freed one, so it starts at most `n` before them.
        for (n, hint) in self.hints.iter_mut().enumerate() {
            *hint = (*hint).min((units.start as u16).saturating_sub(n as u16));
        }
    }

    pub(super) fn resize(&mut self, offset: usize, old: usize, new: usize) -> bool {
        if new > self.len - offset {
            return false;
        }
        let (old_end, new_end) = ((offset + old).div_ceil(UNIT), (offset + new).div_ceil(UNIT));
        if new_end < old_end {
            self.free_units(new_end..old_end);
        } else if self.used.find(old_end..new_end, true) == new_end {
            self.used.fill(old_end..new_end, true);
        } else {
            return false;
        }
        true
    }

    /// The first free run with an id in `ids`, and the next id to try. An id is a unit.
    pub(super) fn free_run(&self, ids: Range<usize>) -> Option<(Range<usize>, usize)> {
        let run = self.used.stretch(ids.start..self.units(), false)?;
        Some((run.start * UNIT..self.len.min(run.end * UNIT), run.end))
    }
}
