//! A read-only mapping of a weight file or of a part of it, which its views share.

use core::{
    ops::Range,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rustix::fd::BorrowedFd;

use crate::{
    Error,
    pager::Pages,
    sys::{
        Mapping, Protection,
        file::{self, largest_folio},
    },
};

#[derive(Debug)]
pub(super) struct Window {
    pub mapping: Mapping,
    /// Whether the large folios that others left in the page cache have been dropped.
    cleared: AtomicBool,
}

impl Window {
    pub fn new(fd: BorrowedFd<'_>, offset: u64, len: usize) -> Result<Self, Error> {
        let fd = file::duplicate(fd)?;
        let mapping = Mapping::new(fd, offset, len, Protection::Read)?;
        Ok(Self { mapping, cleared: AtomicBool::new(false) })
    }

    /// Where the file's bytes `range` start in the window, if it has all of them.
    pub fn find(&self, range: &Range<u64>) -> Option<usize> {
        let start = range.start.checked_sub(self.mapping.file_offset())?;
        let end = range.end - self.mapping.file_offset();
        (end <= self.mapping.region().len() as u64).then_some(start as usize)
    }
}

impl Pages for Window {
    fn prepare(&self, budget: usize) -> usize {
        let frame = self.mapping.prepare(budget);
        // A folio that is larger than a frame could never be evicted frame by frame.
        if frame < largest_folio() && !self.cleared.swap(true, Relaxed) {
            // The evictions that follow report a failure.
            let _ = self.mapping.evict(0..self.mapping.region().len());
        }
        frame
    }

    fn load(&self, range: Range<usize>) -> Result<(), Error> {
        Pages::load(&self.mapping, range)
    }

    fn evict(&self, range: Range<usize>) -> Result<(), Error> {
        self.mapping.evict(range)
    }
}
