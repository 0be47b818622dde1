//! Moves ranges of a [`Mapping`] into and out of RAM.
//!
//! Every call here keeps the contents and none dereferences the mapping, so any thread may make it
//! on any range at any time. Ranges grow to whole pages.
#![allow(unsafe_code, reason = "advises the kernel on a mapping")]

use core::{num::NonZeroU64, ops::Range, ptr::NonNull, sync::atomic::Ordering::SeqCst};

use rustix::{
    fs,
    io::Errno,
    mm::{self, Advice, MsyncFlags},
};

use super::{
    Filesystem, Mapping, call, extents, file, libc,
    memory::{self, page_size},
};
use crate::{Error, ErrorKind, sys};

/// The kernel cuts read-ahead advice to the device's window, which is this large by default.
const READ_AHEAD: usize = 128 << 10;

impl Mapping {
    /// Asks for page faults to read whole huge pages, which loads several times faster.
    pub(crate) fn prefer_large_folios(&self) {
        // A kernel that refuses has none.
        let _ = self.advise(0..self.region().len(), Advice::LinuxHugepage);
    }

    /// Reads `range` into RAM, and waits for it.
    pub(crate) fn load(&self, range: Range<usize>) -> Result<(), Error> {
        match self.advise(range.clone(), Advice::LinuxPopulateRead) {
            Err(error) if sys::is_missing(&error) => self.read_ahead(range),
            Err(error) if sys::failed_with(&error, &[Errno::FAULT]) => {
                Err(UNREADABLE.with_errno(Errno::FAULT.raw_os_error()))
            }
            loaded => loaded,
        }
    }

    /// Reads exactly `range` into the page cache, in small pages, and waits for it.
    pub(crate) fn read_ahead(&self, range: Range<usize>) -> Result<(), Error> {
        self.will_need(range.clone())?;
        // Advice neither waits nor reports errors, and reads nothing where the filesystem has no
        // read-ahead, as on UBIFS. Reading a byte of each page makes up for all three.
        let (pages, start) = self.pages(range.clone(), "load")?;
        let end = self.file_offset() + range.end as u64;
        for page in 1..=pages.len() / page_size() {
            let last_byte = end.min(start + (page * page_size()) as u64) - 1;
            if file::read_at(self.fd(), last_byte, &mut [0])? == 0 {
                return Err(UNREADABLE);
            }
        }
        Ok(())
    }

    /// Starts reading exactly `range` into the page cache, in small pages.
    pub(crate) fn will_need(&self, range: Range<usize>) -> Result<(), Error> {
        self.steps(range)?.try_for_each(|step| self.advise_file(step, fs::Advice::WillNeed))
    }

    /// Where `range` lies in the file, in pieces that one read-ahead covers.
    fn steps(&self, range: Range<usize>) -> Result<impl Iterator<Item = Range<u64>>, Error> {
        let (pages, start) = self.pages(range.clone(), "load")?;
        let end = self.file_offset() + range.end as u64;
        let steps = (0..pages.len()).step_by(READ_AHEAD).map(move |step| start + step as u64);
        Ok(steps.map(move |from| from..end.min(from + READ_AHEAD as u64)))
    }

    /// Whether the byte at `offset` is known to be in the page cache.
    pub(crate) fn is_cached(&self, offset: usize) -> bool {
        self.any_cached(offset..offset + 1) == Ok(true)
    }

    /// Whether any page of `range` is in the page cache. For a file that the process can neither
    /// write nor owns, the kernel says that every page is.
    pub(crate) fn any_cached(&self, range: Range<usize>) -> Result<bool, Error> {
        let (pages, _) = self.pages(range, "mincore")?;
        let mut states = [0; 512];
        let step = states.len() * page_size();
        for done in (0..pages.len()).step_by(step) {
            let states = &mut states[..(pages.len() - done).min(step) / page_size()];
            // SAFETY: `done` is less than the length of `pages`.
            let first = unsafe { pages.cast::<u8>().add(done) };
            call("mincore", || libc::mincore(first, states))?;
            if states.iter().any(|state| state & 1 == 1) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `range` seems to hold nothing, in RAM or on storage. That is good for counting only:
    /// `mincore` can miss a changed page, such as one that the kernel is moving to other RAM.
    #[cfg(feature = "alloc")]
    pub(crate) fn seems_blank(&self, range: Range<usize>) -> bool {
        self.any_cached(range.clone()) == Ok(false) && self.has_data(range) == Ok(false)
    }

    /// Whether `range`, which nothing is writing to, is certain to read as zeros.
    pub(crate) fn is_blank(&self, range: Range<usize>) -> bool {
        if self.any_cached(range.clone()) != Ok(false) {
            return false;
        }
        // Write-back finds every changed page, and storage then shows it. There is hardly ever one.
        let written =
            self.pages(range.clone(), "load").and_then(|(it, at)| self.write_back(it, at));
        // The kernel reports a failed write only once, and it may be that of another range.
        if let Some(errno) = written.err().and_then(|error| error.errno()) {
            self.untold.store(errno, SeqCst);
        }
        written.is_ok() && self.has_data(range) == Ok(false)
    }

    fn has_data(&self, range: Range<usize>) -> Result<bool, Error> {
        let (pages, start) = self.pages(range, "load")?;
        extents::has_data(self.fd(), start..start + pages.len() as u64)
    }

    /// Writes `range` out if it is dirty, and drops it from this process and from the page cache.
    pub(crate) fn evict(&self, range: Range<usize>) -> Result<(), Error> {
        let (pages, start) = self.pages(range.clone(), "evict")?;
        if pages.is_empty() {
            return Ok(());
        }
        if let errno @ 1.. = self.untold.swap(0, SeqCst) {
            return Err(sys::error("evict", Errno::from_raw_os_error(errno)));
        }
        let in_file = start..start + pages.len() as u64;
        let folio = file::largest_folio() as u64;
        let whole_folios = in_file.start.next_multiple_of(folio)..in_file.end / folio * folio;
        let advise = |part: Range<u64>, advice| {
            // SAFETY: the part is whole pages of `pages`, and the file keeps a shared mapping's bytes.
            unsafe {
                let first = pages.cast::<u8>().add((part.start - start) as usize);
                let len = (part.end - part.start) as usize;
                memory::advise(NonNull::slice_from_raw_parts(first, len), advice)
            }
        };

        // Unmapping first spares write-back from protecting the pages one by one.
        if !whole_folios.is_empty() {
            advise(whole_folios.clone(), Advice::LinuxDontNeed)?;
        }
        self.write_back(pages, start)?;
        if whole_folios != in_file {
            // The page cache drops only whole folios. This advice splits a clean one that is mapped
            // and lies partly in the range. A kernel that lacks it has no large folios either.
            let page = page_size() as u64;
            if in_file.start % folio != 0 {
                let _ = advise(in_file.start..in_file.start + page, Advice::LinuxCold);
            }
            if in_file.end % folio != 0 {
                let _ = advise(in_file.end - page..in_file.end, Advice::LinuxCold);
            }
            advise(in_file.clone(), Advice::LinuxDontNeed)?;
        }
        self.advise_file(in_file, fs::Advice::DontNeed)
    }

    /// Unmaps `range`, and drops those of its pages from the page cache that are clean and are
    /// mapped nowhere else.
    #[cfg(feature = "alloc")]
    pub(crate) fn uncache(&self, range: Range<usize>) -> Result<(), Error> {
        let (pages, start) = self.pages(range.clone(), "evict")?;
        self.advise(range, Advice::LinuxDontNeed)?;
        self.advise_file(start..start + pages.len() as u64, fs::Advice::DontNeed)
    }

    /// Evicts the whole folio at each end of `range` that [`evict`](Self::evict) has left in RAM.
    ///
    /// That is one that could not be split, because it was read ahead and never mapped.
    pub(crate) fn evict_remains(&self, range: Range<usize>) -> Result<(), Error> {
        let folio = file::largest_folio();
        for end in [range.clone().next(), range.clone().next_back()].into_iter().flatten() {
            if self.is_cached(end) {
                let start = end / folio * folio;
                self.evict(start..self.region().len().min(start + folio))?;
            }
        }
        Ok(())
    }

    /// As [`evict_remains`](Self::evict_remains), for only the part of each folio that is in `range`.
    /// The file must be the process's own, so that `mincore` tells the truth.
    #[cfg(feature = "alloc")]
    pub(crate) fn split_remains(&self, range: Range<usize>) -> Result<(), Error> {
        let is_inside_folio = |edge: usize| !edge.is_multiple_of(file::largest_folio());
        let first = range.clone().next().filter(|_| is_inside_folio(range.start));
        let last = range.clone().next_back().filter(|_| is_inside_folio(range.end));
        let mut is_left = false;
        for end in [first, last].into_iter().flatten().filter(|&end| self.is_cached(end)) {
            // Mapping the page reads nothing, and lets the next eviction split its folio.
            is_left |= self.advise(end..end + 1, Advice::LinuxPopulateRead).is_ok();
        }
        if is_left { self.evict(range) } else { Ok(()) }
    }

    /// Writes the dirty ones of `pages`, which start at `offset` of the file, and waits for them.
    fn write_back(&self, pages: NonNull<[u8]>, offset: u64) -> Result<(), Error> {
        // Unlike `msync`, this commits no journal and flushes no device cache, which a file without
        // a name has no use for. But on a stacked filesystem it does not reach the mapping's pages.
        if self.filesystem() != Filesystem::Other {
            match call("sync_file_range", || libc::sync_file_range(self.fd(), offset, pages.len()))
            {
                Err(error) if sys::is_missing(&error) => {}
                written => return written,
            }
        }
        // SAFETY: the pages are mapped, and writing them out keeps their contents.
        call("msync", || unsafe { mm::msync(pages.as_ptr().cast(), pages.len(), MsyncFlags::SYNC) })
    }

    /// Gives `advice`, which must be one that keeps the contents of a shared mapping.
    pub(crate) fn advise(&self, range: Range<usize>, advice: Advice) -> Result<(), Error> {
        let (pages, _) = self.pages(range, "load")?;
        // SAFETY: the pages are ours, and callers give only such advice.
        unsafe { memory::advise(pages, advice) }
    }

    fn advise_file(&self, range: Range<u64>, advice: fs::Advice) -> Result<(), Error> {
        let len = NonZeroU64::new(range.end - range.start);
        call("fadvise", || fs::fadvise(self.fd(), range.start, len, advice))
    }
}

const UNREADABLE: Error = Error::new(
    ErrorKind::Other,
    "load",
    "the file cannot be read there: it was truncated, or the device failed",
);
