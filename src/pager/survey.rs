//! Asks a store what a buffer has in RAM and on storage, before it is tracked.

use alloc::vec::Vec;
use core::{iter::once, ops::Range};

use super::{grid::Grid, trackable::Location};

/// How far the kernel reads ahead of faults that take whole folios.
const READ_AHEAD_FOLIOS: usize = 4;

/// All ranges are whole large frames.
pub(super) struct Survey {
    pub grid: Grid,
    /// The file is in RAM, and cannot be evicted.
    pub in_ram: bool,
    /// What holds nothing at all.
    pub blank: Vec<Range<usize>>,
    /// What may be in RAM, and gets frames.
    pub cached: Vec<Range<usize>>,
    /// What may be in RAM, and is too much to get frames.
    pub stray: Range<usize>,
    /// What filling the buffer may have brought into RAM if the read-ahead was still on.
    pub read_ahead: Range<usize>,
}

impl Survey {
    /// Prepares the buffer's store for a pager with `budget` bytes, and looks at the buffer.
    pub fn new(location: &Location, budget: usize) -> Self {
        let Location { pages, bytes, writable, region, .. } = location;
        let (grid, cache) = (Grid::prepare(&**pages, region.len(), budget), pages.page_cache());
        let in_ram = cache.is_some_and(|cache| cache.is_ram());
        let (blank, cached) = (Vec::new(), Vec::new());
        let mut survey = Self { grid, in_ram, blank, cached, stray: 0..0, read_ahead: 0..0 };
        let all = grid.outward(bytes, grid.large);
        let is_oversized = all.len() > budget;
        let last = all.end.saturating_sub(1) / grid.large * grid.large;
        let mut at = all.start;
        // What the pager's own memory holds, the policy knows already.
        while at < all.end && !in_ram && pages.own_memory().is_none() {
            // The frames at the ends may hold a neighbour, which says nothing about the rest.
            let is_middle = is_oversized && at != all.start && at != last;
            let part = if is_middle { at..last } else { grid.around(at, grid.large) };
            at = part.end;
            if *writable && pages.is_blank(part.clone()) {
                survey.blank.push(part);
            } else if cache.is_none_or(|cache| cache.may_be_cached(part.clone())) {
                match is_middle {
                    true => survey.stray = part,
                    false => survey.cached.push(part),
                }
            }
        }
        if let Some(cache) = cache.filter(|_| *writable && survey.filled() > 0) {
            let (_, folio) = cache.units();
            let end = bytes.end.saturating_add(READ_AHEAD_FOLIOS * folio);
            survey.read_ahead = grid.outward(&(bytes.start..end), folio);
        }
        survey
    }

    /// The stretches beside `bytes` that a fault in them reads too, each of at most one `folio`.
    pub fn reach(
        &self,
        bytes: &Range<usize>,
        folio: usize,
        reads_ahead: bool,
    ) -> Vec<Range<usize>> {
        let Some(last) = bytes.clone().next_back() else { return Vec::new() };
        let (step, ahead) = match reads_ahead {
            true => (folio, READ_AHEAD_FOLIOS),
            false => (self.grid.large, 0),
        };
        let offsets = once(bytes.start).chain((last..self.grid.len).step_by(step).take(1 + ahead));
        let mut reach: Vec<_> = offsets.map(|offset| self.grid.around(offset, step)).collect();
        reach.dedup();
        reach
    }

    /// How many bytes may be in RAM.
    pub fn filled(&self) -> usize {
        self.cached.iter().chain([&self.stray]).map(Range::len).sum()
    }
}
