//! Lets the pager move a [`Mapping`], and so a [`Swap`] store, in and out of RAM.
//!
//! The budget holds only if the kernel reads nothing but the frames that it is asked for. So its
//! read-ahead is turned off, and it may use large folios only where they fit in a frame.
#![allow(unsafe_code, reason = "implements a paged store")]

use alloc::sync::Arc;
use core::ops::Range;

use rustix::mm::Advice;

use super::{PagedStore, Pages};
use crate::{
    Error,
    backends::{FileStore, Swap},
    sys::{Mapping, file::largest_folio, memory::page_size},
};

/// A huge page where pages are 4 KiB. Loading them is several times faster than loading pages.
const LARGE_FRAME: usize = 2 << 20;
/// The smallest budget that has enough large frames for a few guards and the look-ahead.
const LARGE_BUDGET: usize = 12 * LARGE_FRAME;
/// A smaller budget is cut into at least this many frames.
const SMALL_FRAMES: usize = 64;

impl Pages for Mapping {
    fn prepare(&self, budget: usize) -> usize {
        let frame = match budget {
            LARGE_BUDGET.. => LARGE_FRAME,
            _ => 1 << (budget / SMALL_FRAMES).max(page_size()).ilog2(),
        };
        let folios =
            if largest_folio() <= frame { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
        // A kernel that refuses has no huge pages, and in a forked child every load fails anyway.
        let _ = self.advise(0..self.region().len(), folios);
        let _ = self.advise(0..self.region().len(), Advice::Random);
        frame
    }

    fn load(&self, range: Range<usize>) -> Result<(), Error> {
        self.pages(range.clone(), "load")?;
        // A part that spanned two folios would get the second one read in small pages.
        for frame in (range.start / LARGE_FRAME * LARGE_FRAME..range.end).step_by(LARGE_FRAME) {
            let part = range.start.max(frame)..range.end.min(frame + LARGE_FRAME);
            // Without large folios faults read page by page, so ask for the pages in bulk.
            if !part.is_empty() && !load_as_one_folio(self, &part) {
                self.will_need(part)?;
            }
        }
        Mapping::load(self, range)
    }

    fn evict(&self, range: Range<usize>) -> Result<(), Error> {
        Mapping::evict(self, range)
    }
}

impl Pages for FileStore {
    fn prepare(&self, budget: usize) -> usize {
        self.mapping().prepare(budget)
    }

    fn load(&self, range: Range<usize>) -> Result<(), Error> {
        Pages::load(self.mapping(), range)
    }

    fn evict(&self, range: Range<usize>) -> Result<(), Error> {
        self.mapping().evict(range)
    }

    fn is_blank(&self, range: Range<usize>) -> bool {
        self.mapping().is_blank(range)
    }

    unsafe fn discard(&self, range: Range<usize>) -> Result<Range<usize>, Error> {
        // SAFETY: the caller's contract is the same.
        unsafe { FileStore::discard(self, range) }
    }
}

// SAFETY: the store's region is its mapping's, which discards only whole granules inside a range.
unsafe impl PagedStore for Swap {
    fn pages(&self) -> Arc<dyn Pages> {
        self.file.clone()
    }
}

/// Faults the first page of `part` in, and returns whether that was seen to bring the last one too.
///
/// It asks `mincore`, because a `read` on a large folio would start the kernel's read-ahead, whatever
/// the advice. It also asks beforehand: for a file that the process cannot write, `mincore` reports
/// every page as cached, and only a change from "no" to "yes" means something.
fn load_as_one_folio(mapping: &Mapping, part: &Range<usize>) -> bool {
    let was_cached = mapping.is_cached(part.end - 1);
    mapping.advise(part.start..part.start + 1, Advice::LinuxPopulateRead).is_ok()
        && !was_cached
        && mapping.is_cached(part.end - 1)
}
