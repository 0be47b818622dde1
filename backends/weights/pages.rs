//! Lets the pager move a [`Mapping`], and so a [`Swap`] store, in and out of RAM.
//!
//! The budget holds only if the kernel reads nothing but the frames that it is asked for. So its
//! read-ahead is turned off, and it may use large folios only where they fit in a frame.
#![allow(unsafe_code, reason = "advises the kernel on a mapping")]

use alloc::sync::Arc;
use core::{num::NonZeroU64, ops::Range};

use rustix::{fs, io::Errno, mm::Advice};

use crate::{
    Error,
    backends::linux::{
        Mapping, Swap,
        file::largest_folio,
        pages::{self, page_size},
        sys::call,
    },
    pager::{PagedStore, Pages},
};

/// A huge page where pages are 4 KiB. Loading them is several times faster than loading pages.
const LARGE_FRAME: usize = 2 << 20;
/// The smallest budget that has enough large frames for a few guards and the look-ahead.
const LARGE_BUDGET: usize = 12 * LARGE_FRAME;
/// A smaller budget is cut into at least this many frames.
const SMALL_FRAMES: usize = 64;
/// One piece of advice loads no more than the device's read-ahead window, by default this much.
const ADVICE_STEP: usize = 128 << 10;

impl Pages for Mapping {
    fn prepare(&self, budget: usize) -> usize {
        let frame = match budget {
            LARGE_BUDGET.. => LARGE_FRAME,
            _ => 1 << (budget / SMALL_FRAMES).max(page_size()).ilog2(),
        };
        let folios =
            if largest_folio() <= frame { Advice::LinuxHugepage } else { Advice::LinuxNoHugepage };
        // A kernel that refuses has no huge pages, and in a forked child every load fails anyway.
        let _ = advise(self, 0..self.region().len(), folios);
        let _ = advise(self, 0..self.region().len(), Advice::Random);
        frame
    }

    fn load(&self, range: Range<usize>) -> Result<(), Error> {
        // With large folios one fault reads a whole frame. The last step reports any failure.
        for start in range.clone().step_by(LARGE_FRAME) {
            let _ = advise(self, start..start + 1, Advice::LinuxPopulateRead);
        }
        // Without them faults read page by page, so ask for the rest in bulk. A `read` here would
        // start the kernel's read-ahead from a large folio, whatever it was advised.
        for start in range.clone().step_by(ADVICE_STEP) {
            let len = NonZeroU64::new(ADVICE_STEP.min(range.end - start) as u64);
            let start = self.file_offset() + start as u64;
            call("fadvise", || fs::fadvise(self.fd(), start, len, fs::Advice::WillNeed))?;
        }
        Mapping::load(self, range)
    }

    fn evict(&self, range: Range<usize>) -> Result<(), Error> {
        Mapping::evict(self, range)
    }

    fn is_blank(&self, range: Range<usize>) -> bool {
        // Reserved storage counts as a hole until a page of it is cached. A store's position in its
        // file means nothing, so moving it is harmless.
        match fs::seek(self.fd(), fs::SeekFrom::Data(self.file_offset() + range.start as u64)) {
            Ok(data) => data >= self.file_offset() + range.end as u64,
            Err(errno) => errno == Errno::NXIO,
        }
    }

    unsafe fn discard(&self, range: Range<usize>) -> Result<Range<usize>, Error> {
        // SAFETY: the caller's contract is the same.
        unsafe { Mapping::discard(self, range) }
    }
}

// SAFETY: the store's region is its mapping's, which discards only whole granules inside a range.
unsafe impl PagedStore for Swap {
    fn pages(&self) -> Arc<dyn Pages> {
        self.mapping.clone()
    }
}

fn advise(mapping: &Mapping, range: Range<usize>, advice: Advice) -> Result<(), Error> {
    let (pages, _) = mapping.pages(range, "load")?;
    // SAFETY: the pages are the mapping's, and this file gives only advice that keeps contents.
    unsafe { pages::advise(pages, advice) }
}
