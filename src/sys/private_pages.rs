//! Puts a file's bytes under some pages, so that a write to them changes only this process's copy.
#![allow(unsafe_code, reason = "maps a file")]

use core::{ptr, ptr::NonNull};

use rustix::{
    fd::BorrowedFd,
    mm::{self, Advice, MapFlags, MlockFlags, MprotectFlags, ProtFlags},
};

use super::{call, futex, is_missing, libc, memory};
use crate::{Error, ErrorKind};

/// Maps `len` bytes of zeros at an address that lines up with the large folios of a file from `offset` on.
pub(crate) fn reserve(offset: u64, len: usize) -> Result<NonNull<[u8]>, Error> {
    let lead = (offset % memory::HUGE_PAGE as u64) as usize;
    let hint = match len >= memory::HUGE_PAGE {
        true => memory::aligned_hint(len.saturating_add(lead)),
        false => ptr::null_mut(),
    };
    memory::map_private(if hint.is_null() { hint } else { hint.wrapping_byte_add(lead) }, len)
}

/// Replaces `pages` with a private mapping of `fd` at `offset`, as [`super::map_over::map_over`] does.
///
/// # Safety
///
/// `pages` are mapped pages of the caller's. Either nothing uses them, or they have the same bytes.
pub(crate) unsafe fn map_over(
    pages: NonNull<[u8]>,
    fd: BorrowedFd<'_>,
    offset: u64,
) -> Result<(), Error> {
    check_spare_mappings()?;
    let private = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    let advice = &[Advice::LinuxHugepage];
    // SAFETY: the caller's contract is the same, and the advice keeps the contents.
    unsafe { super::map_over::map_over(pages, (fd, offset), private, advice, ptr::null_mut()) }
}

/// Before Linux 5.1, `mremap` unmaps its target and only then refuses a process that has fewer than four
/// mappings to spare. This makes seven or more for a moment, which also covers the new one and a split target.
/// Another thread can still take them afterwards.
fn check_spare_mappings() -> Result<(), Error> {
    let probe = memory::map_closed(ptr::null_mut(), 9 * memory::page_size())?;
    let split = [1, 3, 5, 7].into_iter().try_for_each(|index| {
        let page = probe
            .as_ptr()
            .cast::<core::ffi::c_void>()
            .wrapping_byte_add(index * memory::page_size());
        // SAFETY: the page is in the probe, which has no other use.
        call("mprotect", || unsafe { mm::mprotect(page, memory::page_size(), MprotectFlags::READ) })
    });
    // SAFETY: the mapping is ours, and this is its last use.
    unsafe { memory::unmap(probe) };
    // A sandbox may refuse the call for reasons of its own.
    split.or_else(|error| if error.kind() == ErrorKind::OutOfMemory { Err(error) } else { Ok(()) })
}

/// Gives this process its own copy of every page, without changing a byte.
///
/// # Safety
///
/// `pages` are mapped and writable.
pub(crate) unsafe fn copy_to_ram(pages: NonNull<[u8]>) -> Result<(), Error> {
    // SAFETY: the advice keeps the contents.
    match unsafe { memory::advise(pages, Advice::LinuxPopulateWrite) } {
        // That advice came with Linux 5.14.
        Err(error) if is_missing(&error) => {}
        done => return done,
    }
    (0..pages.len()).step_by(memory::page_size()).try_for_each(|offset| {
        // SAFETY: the word is at the start of one of the pages.
        call("futex", || unsafe { futex::rewrite(pages.cast::<u8>().add(offset).cast()) })
    })
}

/// Shows `visit` the stretches of the whole pages of `memory` that are in RAM.
pub(crate) fn for_each_resident(
    memory: NonNull<[u8]>,
    mut visit: impl FnMut(NonNull<[u8]>),
) -> Result<(), Error> {
    const STEP: usize = 512;
    let (Some(pages), size) = (memory::whole_pages(memory), memory::page_size()) else {
        return Ok(());
    };
    let part = |first: usize, count| {
        let start = pages.cast::<u8>().map_addr(|it| it.saturating_add(first * size));
        NonNull::slice_from_raw_parts(start, count * size)
    };
    for mut first in (0..pages.len() / size).step_by(STEP) {
        let states = &mut [0; STEP][..STEP.min(pages.len() / size - first)];
        call("mincore", || libc::mincore(part(first, 0).cast(), states))?;
        for alike in states.chunk_by(|a, b| a & 1 == b & 1) {
            if alike[0] & 1 == 1 {
                visit(part(first, alike.len()));
            }
            first += alike.len();
        }
    }
    Ok(())
}

/// Some bytes of a file that are locked in RAM, through a read-only mapping that nothing accesses. `mlock`
/// would copy those of a writable one.
pub(crate) struct Locked(NonNull<[u8]>);

// SAFETY: it owns the mapping, which any thread may unmap.
unsafe impl Send for Locked {}

impl Locked {
    /// Reads the `len` bytes at `offset` and no others, in large folios where the kernel has them.
    pub(crate) fn new(fd: BorrowedFd<'_>, offset: u64, len: usize) -> Result<Self, Error> {
        let hint = memory::aligned_hint(len);
        // SAFETY: without `MAP_FIXED` the kernel takes only unused addresses.
        let mmap =
            || unsafe { mm::mmap(hint, len, ProtFlags::READ, MapFlags::PRIVATE, fd, offset) };
        let locked = Self(memory::mapped(len, mmap)?);
        for advice in [Advice::LinuxHugepage, Advice::Random] {
            // SAFETY: the mapping is ours, and the advice keeps its contents. It is only for speed.
            let _ = unsafe { memory::advise(locked.0, advice) };
        }
        // SAFETY: locking mapped pages changes no contents.
        call("mlock", || unsafe { mm::mlock(locked.0.as_ptr().cast(), len) }).map(|()| locked)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and this is its last use.
        unsafe { memory::unmap(self.0) }
    }
}

/// Whether this process may lock `len` more bytes in RAM.
pub(crate) fn may_lock(len: usize) -> bool {
    memory::map_closed(ptr::null_mut(), len).is_ok_and(|pages| {
        let (start, on_fault) = (pages.as_ptr().cast(), MlockFlags::ONFAULT);
        // SAFETY: the pages are mapped. None is ever touched, so none takes RAM.
        let locked = call("mlock", || unsafe { mm::mlock_with(start, len, on_fault) });
        // SAFETY: the mapping is ours, and this is its last use.
        unsafe { memory::unmap(pages) };
        locked.is_ok()
    })
}
