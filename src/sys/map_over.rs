//! Maps a file over pages that are in use. A `MAP_FIXED` that is refused can leave a hole, so the file is
//! mapped elsewhere first, and then moved.
#![allow(unsafe_code, reason = "maps a file")]

use core::{ffi::c_void, ptr::NonNull};

use rustix::{
    fd::BorrowedFd,
    mm::{self, Advice, MapFlags, ProtFlags},
};

use super::{call, libc, memory};
use crate::Error;

/// Replaces `pages` with the bytes of `fd` at `offset`, in one step. `hint` is where to map them first,
/// or null.
///
/// After an error the pages are as before. Only before Linux 5.1 can they be unmapped, if the process is
/// out of mappings.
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
