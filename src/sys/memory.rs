//! Ranges of addresses: mapping, advising and unmapping them. Nothing here allocates.
#![allow(unsafe_code, reason = "maps and unmaps memory")]

use core::{
    ffi::c_void,
    ops::Range,
    ptr::{self, NonNull},
};

use rustix::{
    io::Errno,
    mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags},
};

pub(crate) use super::page_size::page_size;
use crate::{Error, ErrorKind, sys};

/// The size of a huge page where pages are 4 KiB, and what large regions are aligned to.
pub(crate) const HUGE_PAGE: usize = 2 << 20;

/// The granule of stores in RAM: small enough to trim closely, large enough to make few calls.
pub(crate) fn ram_granule() -> usize {
    page_size().max(64 << 10)
}

/// Refuses a capacity that no store can have.
pub(crate) fn check_capacity(capacity: usize, operation: &'static str) -> Result<(), Error> {
    match isize::try_from(capacity) {
        Ok(0) => Err(Error::invalid_input(operation, "the capacity is 0")),
        Ok(_) => Ok(()),
        Err(_) => {
            Err(Error::invalid_input(operation, "the capacity is over half of all addresses"))
        }
    }
}

/// Refuses to take more RAM than the machine has, which the kernel would answer with the OOM killer.
pub(crate) fn check_ram(len: usize, operation: &'static str) -> Result<(), Error> {
    // A sandbox may not tell.
    let Ok(total) = sys::libc::ram_and_swap() else { return Ok(()) };
    if len as u128 > total {
        let cause = "that is more than all RAM and kernel swap; ask for less, or use a swap file";
        return Err(Error::new(ErrorKind::OutOfMemory, operation, cause)
            .over_limit(len as u64, total as u64));
    }
    Ok(())
}

/// Maps `len` private bytes that read as zeros and cost nothing until they are written.
pub(crate) fn map_private(hint: *mut c_void, len: usize) -> Result<NonNull<[u8]>, Error> {
    map_anonymous(hint, len, ProtFlags::READ | ProtFlags::WRITE)
}

/// Reserves addresses for `len` such bytes, which cannot be accessed until they are [opened](open). Neither
/// `mlockall` nor strict overcommit charges for them before.
pub(crate) fn map_closed(hint: *mut c_void, len: usize) -> Result<NonNull<[u8]>, Error> {
    map_anonymous(hint, len, ProtFlags::empty())
}

/// Makes the pages that `bytes` touches readable and writable.
///
/// # Safety
///
/// They lie in a mapping from [`map_closed`] that the caller owns.
pub(crate) unsafe fn open(bytes: NonNull<[u8]>) -> Result<(), Error> {
    let lead = bytes.addr().get() % page_size();
    let start = bytes.cast::<c_void>().as_ptr().wrapping_byte_sub(lead);
    let access = MprotectFlags::READ | MprotectFlags::WRITE;
    // SAFETY: the pages are the caller's, and more access harms nothing that uses them.
    sys::call("mprotect", || unsafe { mm::mprotect(start, lead + bytes.len(), access) })
}

fn map_anonymous(hint: *mut c_void, len: usize, prot: ProtFlags) -> Result<NonNull<[u8]>, Error> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: without `MAP_FIXED` the kernel takes only unused addresses.
    mapped(len, || unsafe { mm::mmap_anonymous(hint, len, prot, flags) })
}

/// Runs an `mmap` of `len` bytes.
pub(crate) fn mapped(
    len: usize,
    mmap: impl FnMut() -> Result<*mut c_void, Errno>,
) -> Result<NonNull<[u8]>, Error> {
    let start = NonNull::new(sys::call("mmap", mmap)?).ok_or(sys::error("mmap", Errno::NOMEM))?;
    Ok(NonNull::slice_from_raw_parts(start.cast(), len))
}

/// An address at which `len` bytes are free and line up with huge pages, or null.
///
/// It is only a hint for `mmap`. Mapping over a reservation would be exact, but a failed
/// `MAP_FIXED` leaves a gap that another thread can take.
pub(crate) fn aligned_hint(len: usize) -> *mut c_void {
    hint_aligned_to(len, HUGE_PAGE)
}

/// As [`aligned_hint`], for any alignment that is a multiple of a page.
pub(crate) fn hint_aligned_to(len: usize, align: usize) -> *mut c_void {
    let padded = len.checked_add(2 * align).filter(|_| len >= align);
    match padded.map(|padded| map_closed(ptr::null_mut(), padded)) {
        Some(Ok(room)) => {
            // SAFETY: the mapping was made a line ago, and nothing points into it.
            unsafe { unmap(room) };
            ptr::without_provenance_mut(room.addr().get().next_multiple_of(align))
        }
        _ => ptr::null_mut(),
    }
}

/// # Safety
///
/// `range` lies in `memory`, which is mapped.
pub(crate) unsafe fn part(memory: NonNull<[u8]>, range: Range<usize>) -> NonNull<[u8]> {
    // SAFETY: the caller's contract is the same.
    NonNull::slice_from_raw_parts(unsafe { memory.cast::<u8>().add(range.start) }, range.len())
}

/// The pages that lie wholly in `memory`, if any do.
pub(crate) fn whole_pages(memory: NonNull<[u8]>) -> Option<NonNull<[u8]>> {
    let lead = memory.addr().get().wrapping_neg() % page_size();
    let len = memory.len().checked_sub(lead)? / page_size() * page_size();
    let start = NonNull::new(memory.cast::<u8>().as_ptr().wrapping_add(lead))?;
    (len > 0).then(|| NonNull::slice_from_raw_parts(start, len))
}

/// Gives back the RAM of the whole pages of some private memory, which then read as zeros. If the
/// kernel refuses, they stay as they are.
pub(crate) fn discard(bytes: &mut [u8]) {
    if let Some(pages) = whole_pages(bytes.into()) {
        // SAFETY: the pages are borrowed exclusively, and any bytes are valid in them.
        let _ = unsafe { advise(pages, Advice::LinuxDontNeed) };
    }
}

/// The step in which parts of `region` get advice that lasts.
///
/// Each change of advice splits the mapping, and a process may have only 65,530 mappings. This step
/// keeps a region to a sixteenth of that.
pub(crate) fn advice_step(region: NonNull<[u8]>) -> usize {
    (region.len() / 4096).next_power_of_two().max(HUGE_PAGE)
}

/// Turns huge pages off for good in the steps of `region` that `range` touches, before its RAM is given
/// back. Where they are always on, one live page nearby would make the kernel fill the hole again.
///
/// # Safety
///
/// The caller owns `region`, which starts on a page, and `range` lies in it.
pub(crate) unsafe fn keep_pages_small(region: NonNull<[u8]>, range: Range<usize>) {
    let step = advice_step(region);
    let steps = range.start / step * step..range.end.next_multiple_of(step).min(region.len());
    // SAFETY: this lies in the region, and the advice keeps the contents. A kernel that refuses it has
    // no huge pages.
    let _ = unsafe { advise(part(region, steps), Advice::LinuxNoHugepage) };
}

/// # Safety
///
/// `pages` is a whole mapping that is not used again.
pub(crate) unsafe fn unmap(pages: NonNull<[u8]>) {
    // SAFETY: the caller gives the mapping up. A failure only leaks addresses.
    let _ = sys::call("munmap", || unsafe { mm::munmap(pages.as_ptr().cast(), pages.len()) });
}

/// # Safety
///
/// `pages` starts on a page of a mapping that the caller owns. If the advice changes contents,
/// nothing uses them.
pub(crate) unsafe fn advise(pages: NonNull<[u8]>, advice: Advice) -> Result<(), Error> {
    // SAFETY: the caller's contract is the same.
    sys::call("madvise", || unsafe { mm::madvise(pages.as_ptr().cast(), pages.len(), advice) })
}
