//! First fit over one bit per 16 bytes, for small regions.
//!
//! Slabs for 64 classes would waste most of a small region, and tags for units this fine would take
//! a quarter of it. The bitmap takes under 1%, and is short enough to scan.

use core::ops::Range;

use super::{FreeRun, padding, space::Blocked};
use crate::table::{Bits, Cutter};

pub(super) const UNIT: usize = 16;

/// Searches for up to this many units remember where they ended.
const HINTS: usize = 32;

pub(super) struct Bitmap {
    /// Set for each unit in use.
    used: Bits,
    /// No free run of more than `n` units starts below unit `hints[n]`.
    hints: [u16; HINTS],
    /// The address of offset 0, for alignment.
    address: usize,
    /// Bytes to place blocks in. The last unit may be short.
    len: usize,
}

impl Bitmap {
    pub(super) const fn table_bytes(len: usize) -> usize {
        Bits::table_bytes(len.div_ceil(UNIT))
    }

    pub(super) fn new(cutter: &mut Cutter, address: usize, len: usize) -> Self {
        Self { used: Bits::new(cutter, len.div_ceil(UNIT)), hints: [0; HINTS], address, len }
    }

    fn units(&self) -> usize {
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

    pub(super) fn release(&mut self, offset: usize, size: usize) -> FreeRun {
        self.free_units(offset / UNIT..(offset + size).div_ceil(UNIT))
    }

    fn free_units(&mut self, units: Range<usize>) -> FreeRun {
        self.used.fill(units.clone(), false);
        // A new fit for `n + 1` units includes a freed one, so it starts at most `n` before them.
        for (n, hint) in self.hints.iter_mut().enumerate() {
            *hint = (*hint).min((units.start as u16).saturating_sub(n as u16));
        }
        FreeRun::Around(units.start)
    }

    pub(super) fn resize(
        &mut self,
        offset: usize,
        old: usize,
        new: usize,
    ) -> Result<Option<FreeRun>, Blocked> {
        if new > self.len - offset {
            return Err(Blocked);
        }
        let (old_end, new_end) = ((offset + old).div_ceil(UNIT), (offset + new).div_ceil(UNIT));
        if new_end < old_end {
            return Ok(Some(self.free_units(new_end..old_end)));
        }
        if self.used.find(old_end..new_end, true) < new_end {
            return Err(Blocked);
        }
        self.used.fill(old_end..new_end, true);
        Ok(None)
    }

    pub(super) fn range_of(&self, run: FreeRun) -> Option<Range<usize>> {
        let FreeRun::Around(unit) = run else { return None };
        let (start, end) =
            (self.used.find_back(0..unit, true), self.used.find(unit..self.units(), true));
        (unit < end).then(|| start * UNIT..self.len.min(end * UNIT))
    }

    /// The first free run above `last`.
    pub(super) fn next_free_run(&self, last: Option<FreeRun>) -> Option<FreeRun> {
        let from = match last {
            Some(FreeRun::Around(unit)) => self.used.find(unit..self.units(), true),
            _ => 0,
        };
        Some(FreeRun::Around(self.used.stretch(from..self.units(), false)?.start))
    }

    #[cfg(feature = "check")]
    pub(super) fn verify(&self) -> crate::table::Verdict {
        let mut at = 0;
        while let Some(run) = self.used.stretch(at..self.units(), false) {
            let mut hints = self.hints.iter().take(run.len());
            let below = hints.all(|&hint| usize::from(hint) <= run.start);
            crate::table::ensure(below, "a hint skips a free run")?;
            at = run.end;
        }
        Ok(())
    }
}
