//! A shared mapping of a file, which it keeps open.
//!
//! Every store with a descriptor is one, and so is a weight file or an adopted buffer. `storage`
//! adds committing to it, and `paging` loading and evicting. A mapping never reads its own bytes.
//!
//! A writable mapping is not inherited across `fork`. A child may have mapped something else at the
//! same addresses, and it shares the file with its parent, so there it leaves both alone.
#![allow(unsafe_code, reason = "maps a file")]

use core::{
    ops::Range,
    ptr::NonNull,
    sync::atomic::{AtomicBool, AtomicU32},
};

use rustix::{
    fd::{AsFd, BorrowedFd, OwnedFd},
    mm::{self, Advice, MapFlags, ProtFlags},
};

use super::{
    Process,
    file::Filesystem,
    pages::{self, HUGE_PAGE, Residency, page_size},
};
use crate::{Error, ErrorKind};

/// What a mapping allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    /// Reading a file that is sealed against writes, of which Linux before 6.7 refuses even a
    /// read-only shared mapping.
    Sealed,
    ReadWrite,
}

/// Some bytes of a file, at fixed addresses. Ranges are offsets from the first of those bytes.
#[derive(Debug)]
pub(crate) struct Mapping {
    pages: Pages,
    /// The bytes of the first page that come before the region.
    lead: usize,
    len: usize,
    /// Where in the file the region starts.
    offset: u64,
    fd: OwnedFd,
    pub(super) filesystem: Filesystem,
    /// The bits of a store's `Capabilities`.
    pub(super) capabilities: AtomicU32,
    pub(super) residency: Residency,
    /// Whether a failed punch may have left old bytes in an uncommitted granule.
    pub(super) stale_holes: AtomicBool,
    /// Whether a discard has ever left committed granules without storage.
    #[cfg(feature = "alloc")]
    pub(super) discard_failed: AtomicBool,
}

#[derive(Debug)]
struct Pages {
    memory: NonNull<[u8]>,
    /// The only process that has the pages, if children do not inherit them.
    owner: Option<Process>,
}

// SAFETY: it owns the mapping, which any thread may unmap.
unsafe impl Send for Pages {}
// SAFETY: a shared reference gives only raw pointers to the bytes.
unsafe impl Sync for Pages {}

impl Pages {
    fn is_here(&self) -> bool {
        self.owner.is_none_or(|owner| owner.is_current())
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if self.is_here() {
            // SAFETY: the mapping is ours, and this is its last use.
            unsafe { pages::unmap(self.memory) }
        }
    }
}

impl Mapping {
    /// Maps the `len` bytes at any `offset` of `fd`.
    ///
    /// The file is not changed, and its length is not checked: touching a page past its end is
    /// `SIGBUS`.
    pub(crate) fn new(fd: OwnedFd, offset: u64, len: usize, access: Access) -> Result<Self, Error> {
        let filesystem = Filesystem::of(fd.as_fd())?;
        let lead = (offset % page_size() as u64) as usize;
        let total = len.saturating_add(lead);
        if total > isize::MAX as usize || offset.saturating_add(len as u64) > i64::MAX as u64 {
            return Err(Error::invalid_input("mmap", "the range is too large to map"));
        }
        let (prot, flags, owner) = match access {
            Access::Read => (ProtFlags::READ, MapFlags::SHARED, None),
            Access::Sealed => (ProtFlags::READ, MapFlags::PRIVATE, None),
            Access::ReadWrite => {
                (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED, Some(Process::current()?))
            }
        };
        let hint = match access {
            _ if !offset.is_multiple_of(HUGE_PAGE as u64) => core::ptr::null_mut(),
            // A file's format may promise tensors that are aligned in memory, however small it is.
            Access::Read => pages::aligned_hint(len.max(HUGE_PAGE)),
            _ => pages::aligned_hint(len),
        };
        // An empty range still gets an address.
        let (mapped, first_page) = (total.max(1), offset - lead as u64);
        // SAFETY: without `MAP_FIXED` the kernel takes only unused addresses.
        let mmap = || unsafe { mm::mmap(hint, mapped, prot, flags, &fd, first_page) };
        let pages = Pages { memory: pages::mapped(mapped, mmap)?, owner };
        if owner.is_some() {
            // SAFETY: the mapping is ours, and the advice keeps its contents.
            unsafe { pages::advise(pages.memory, Advice::LinuxDontFork) }?;
        }
        Ok(Self {
            pages,
            lead,
            len,
            offset,
            fd,
            filesystem,
            capabilities: AtomicU32::new(0),
            residency: Residency::Lazy,
            stale_holes: AtomicBool::new(false),
            #[cfg(feature = "alloc")]
            discard_failed: AtomicBool::new(false),
        })
    }

    /// The bytes that were asked for.
    pub(crate) fn region(&self) -> NonNull<[u8]> {
        // SAFETY: `new` mapped `lead + len` bytes.
        let start = unsafe { self.pages.memory.cast::<u8>().add(self.lead) };
        NonNull::slice_from_raw_parts(start, self.len)
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }

    /// Where in the file the region starts.
    pub(crate) fn file_offset(&self) -> u64 {
        self.offset
    }

    /// Unmaps the file and keeps it open.
    pub(crate) fn into_fd(self) -> OwnedFd {
        self.fd
    }

    /// Fails in a forked child, unless the mapping is read-only.
    pub(crate) fn check_process(&self, operation: &'static str) -> Result<(), Error> {
        let cause = "the store belongs to the parent process; make a new one after fork";
        self.pages.is_here().then_some(()).ok_or(Error::new(ErrorKind::Forked, operation, cause))
    }

    /// Where `value` lies in the region. An empty value lies anywhere.
    pub(crate) fn range_of<T: ?Sized>(
        &self,
        value: &T,
        operation: &'static str,
    ) -> Result<Range<usize>, Error> {
        let start = core::ptr::from_ref(value).addr().wrapping_sub(self.region().addr().get());
        match size_of_val(value) {
            0 => Ok(0..0),
            len if start <= self.len && len <= self.len - start => Ok(start..start + len),
            _ => Err(Error::invalid_input(
                operation,
                "the bytes are not in this store; pass a Vec's contents, as in &v[..]",
            )),
        }
    }

    /// The whole pages that `range` touches, and where in the file they start. Safe to advise on.
    pub(crate) fn pages(
        &self,
        range: Range<usize>,
        operation: &'static str,
    ) -> Result<(NonNull<[u8]>, u64), Error> {
        self.check_process(operation)?;
        if range.start > range.end || range.end > self.len {
            return Err(Error::invalid_input(operation, "the range is not inside the mapping"));
        }
        let start = (self.lead + range.start) / page_size() * page_size();
        let end = (self.lead + range.end).next_multiple_of(page_size());
        let len = if range.is_empty() { 0 } else { end - start };
        // SAFETY: `start` is at most `lead + len`, which `new` mapped.
        let first = unsafe { self.pages.memory.cast::<u8>().add(start) };
        let in_file = self.offset - self.lead as u64 + start as u64;
        Ok((NonNull::slice_from_raw_parts(first, len), in_file))
    }
}
