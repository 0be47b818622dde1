//! Maps a file over pages that are in use. A `MAP_FIXED` that is refused can leave a hole, so the file is
//! mapped elsewhere first, and then moved.
#![allow(unsafe_code, reason = "maps a file")]

use core::{
    ffi::c_void,
    ptr::{self, NonNull},
};

use rustix::{
    fd::BorrowedFd,
    mm::{self, Advice, MapFlags, MprotectFlags, ProtFlags},
};

use super::{
    call, libc,
    memory::{self, page_size},
};
use crate::{Error, ErrorKind};

/// Replaces `pages` with the bytes of `fd` at `offset`, in one step. `hint` is where to map them first,
/// or null.
///
/// After an error the pages are as before. Only before Linux 5.1 can they be unmapped, if another thread
/// takes the process's last mappings meanwhile.
///
/// # Safety
///
/// `pages` are mapped pages of the caller's. Either nothing uses them, or they have the same bytes. The
/// `advice` keeps their contents.
pub(super) unsafe fn map_over(
    pages: NonNull<[u8]>,
    (fd, offset): (BorrowedFd<'_>, u64),
    (access, flags): (ProtFlags, MapFlags),
    advice: &[Advice],
    hint: *mut c_void,
) -> Result<(), Error> {
    check_spare_mappings()?;
    let (start, len) = (pages.as_ptr().cast::<c_void>(), pages.len());
    // SAFETY: without `MAP_FIXED` the kernel takes only unused addresses.
    let new = memory::mapped(len, || unsafe { mm::mmap(hint, len, access, flags, fd, offset) })?;
    // SAFETY: the mapping is ours, and the advice keeps its contents. It is only for speed.
    advice.iter().for_each(|&advice| _ = unsafe { memory::advise(new, advice) });
    // SAFETY: the caller lets `pages` be replaced, and nothing points into the new mapping.
    let moved = call("mremap", || unsafe { libc::mremap(new, libc::REPLACE, start) });
    // SAFETY: the new mapping has not moved, and has no other use.
    moved.map(drop).inspect_err(|_| unsafe { memory::unmap(new) })
}

/// Before Linux 5.1, `mremap` unmaps its target and only then refuses a process that has fewer than four
/// mappings to spare. This makes seven or more for a moment, which also covers the new one and a split target.
fn check_spare_mappings() -> Result<(), Error> {
    let probe = memory::map_closed(ptr::null_mut(), 9 * page_size())?;
    let split = [1, 3, 5, 7].into_iter().try_for_each(|index| {
        let page = probe.as_ptr().cast::<c_void>().wrapping_byte_add(index * page_size());
        // SAFETY: the page is in the probe, which has no other use.
        call("mprotect", || unsafe { mm::mprotect(page, page_size(), MprotectFlags::READ) })
    });
    // SAFETY: the mapping is ours, and this is its last use.
    unsafe { memory::unmap(probe) };
    // A sandbox may refuse the call for reasons of its own.
    split.or_else(|error| if error.kind() == ErrorKind::OutOfMemory { Err(error) } else { Ok(()) })
}
