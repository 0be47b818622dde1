//! Ranges of addresses: mapping, advising, prefaulting and locking them. Nothing here allocates.
#![allow(unsafe_code, reason = "maps and unmaps memory")]

use core::{
    ffi::c_void,
    ptr::{self, NonNull},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use rustix::{
    io::Errno,
    mm::{self, Advice, MapFlags, MlockFlags, MprotectFlags, ProtFlags},
};

use super::sys;
use crate::{Bookkeeping, Error, ErrorKind};

/// The size of a huge page where pages are 4 KiB, and what large regions are aligned to.
pub(super) const HUGE_PAGE: usize = 2 << 20;

/// The size of a page.
///
/// rustix's own function may allocate, so this asks the kernel which address counts as aligned.
pub(crate) fn page_size() -> usize {
    const LARGEST: usize = 256 << 10;
    static SIZE: AtomicUsize = AtomicUsize::new(0);

    let is_aligned = |&address: &usize| {
        let address = ptr::without_provenance_mut(address);
        // SAFETY: the range is empty, so nothing changes.
        unsafe { mm::mprotect(address, 0, MprotectFlags::empty()) != Err(Errno::INVAL) }
    };
    if SIZE.load(Relaxed) == 0 {
        let mut sizes = (12..LARGEST.ilog2()).map(|shift| 1 << shift);
        SIZE.store(sizes.find(is_aligned).unwrap_or(LARGEST), Relaxed);
    }
    SIZE.load(Relaxed)
}

/// The granule of stores in RAM: small enough to trim closely, large enough to make few calls.
pub(super) fn ram_granule() -> usize {
    page_size().max(64 << 10)
}

/// Refuses a capacity that no store can have.
pub(crate) fn check_capacity(capacity: usize, operation: &'static str) -> Result<(), Error> {
    match isize::try_from(capacity) {
        Ok(0) => Err(Error::invalid_input(operation, "the capacity is 0")),
        Ok(_) => Ok(()),
        Err(_) => Err(Error::invalid_input(operation, "the capacity is over isize::MAX")),
    }
}

/// Refuses to take more RAM than the machine has, which the kernel would answer with the OOM killer.
pub(super) fn check_ram(len: usize, operation: &'static str) -> Result<(), Error> {
    let info = rustix::system::sysinfo();
    let units = info.totalram as u128 + info.totalswap as u128;
    if len as u128 > units * u128::from(info.mem_unit) {
        let cause = "that is more than all RAM and kernel swap; ask for less, or use a Swap store";
        return Err(Error::new(ErrorKind::OutOfMemory, operation, cause));
    }
    Ok(())
}

/// Maps `len` private bytes that read as zeros and cost nothing until they are written.
pub(super) fn map_private(hint: *mut c_void, len: usize) -> Result<NonNull<[u8]>, Error> {
    map_anonymous(hint, len, ProtFlags::READ | ProtFlags::WRITE)
}

fn map_anonymous(hint: *mut c_void, len: usize, prot: ProtFlags) -> Result<NonNull<[u8]>, Error> {
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: without `MAP_FIXED` the kernel takes only unused addresses.
    mapped(len, || unsafe { mm::mmap_anonymous(hint, len, prot, flags) })
}

/// Runs an `mmap` of `len` bytes.
pub(super) fn mapped(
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
pub(super) fn aligned_hint(len: usize) -> *mut c_void {
    let padded = len.checked_add(2 * HUGE_PAGE).filter(|_| len >= HUGE_PAGE);
    match padded.map(|padded| map_anonymous(ptr::null_mut(), padded, ProtFlags::empty())) {
        Some(Ok(room)) => {
            // SAFETY: the mapping was made a line ago, and nothing points into it.
            unsafe { unmap(room) };
            ptr::without_provenance_mut(room.addr().get().next_multiple_of(HUGE_PAGE))
        }
        _ => ptr::null_mut(),
    }
}

/// # Safety
///
/// `pages` is a whole mapping that is not used again.
pub(super) unsafe fn unmap(pages: NonNull<[u8]>) {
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

/// How firmly a store's pages are held in RAM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Residency {
    /// A page arrives when it is first touched.
    Lazy,
    /// Every page is mapped.
    Prefaulted,
    /// Every page is mapped, and safe from kernel swap.
    Locked,
}

impl Residency {
    /// Brings `pages` to this state. `reserve` runs once the lock limit is known to allow it.
    ///
    /// # Safety
    ///
    /// `pages` is a whole writable mapping that nothing else accesses, and after `reserve` writing
    /// to it raises no signal.
    pub(super) unsafe fn apply(
        self,
        pages: NonNull<[u8]>,
        reserve: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        if self == Self::Lazy {
            return Ok(());
        }
        if self == Self::Locked {
            // SAFETY: the pages are mapped.
            unsafe { lock(pages) }?;
        }
        check_ram(pages.len(), "prefault")?;
        reserve()?;
        // SAFETY: populating keeps the contents.
        match unsafe { advise(pages, Advice::LinuxPopulateWrite) } {
            Err(error) if sys::is_missing(&error) => {}
            done => return done,
        }
        for offset in (0..pages.len()).step_by(page_size()) {
            // SAFETY: the byte is in the mapping, reserved, and accessed by no one else.
            unsafe {
                let byte = pages.cast::<core::mem::MaybeUninit<u8>>().add(offset);
                byte.write_volatile(byte.read_volatile());
            }
        }
        Ok(())
    }

    /// Maps an arena's tables, held as firmly as the store: a fault in them is a fault all the same.
    pub(super) fn bookkeeping(self, len: usize) -> Result<Bookkeeping, Error> {
        let pages = map_private(ptr::null_mut(), len.max(1))?;
        // SAFETY: a new private mapping is zeroed, aligned to a page and used by nothing else.
        let bookkeeping = unsafe { Bookkeeping::from_raw(pages, unmap) };
        // Each table is touched at its front only, where a huge page would cost megabytes. A kernel
        // that refuses the advice has no huge pages.
        // SAFETY: the advice keeps the contents.
        let _ = unsafe { advise(pages, Advice::LinuxNoHugepage) };
        // SAFETY: the mapping is still ours alone, and anonymous memory needs no reservation.
        unsafe { self.apply(pages, || Ok(())) }?;
        Ok(bookkeeping)
    }
}

/// # Safety
///
/// `pages` is mapped.
unsafe fn lock(pages: NonNull<[u8]>) -> Result<(), Error> {
    let (start, len) = (pages.as_ptr().cast(), pages.len());
    // Locking on fault checks the limit without first filling memory.
    // SAFETY: locking mapped pages changes no contents.
    let on_fault = || unsafe { mm::mlock_with(start, len, MlockFlags::ONFAULT) };
    // SAFETY: as above.
    let at_once = || unsafe { mm::mlock(start, len) };
    let locked = match sys::call("mlock", on_fault) {
        Err(error) if sys::is_missing(&error) => sys::call("mlock", at_once),
        locked => locked,
    };
    locked.map_err(|error| match error.errno() {
        Some(errno) if sys::failed_with(&error, &[Errno::NOMEM, Errno::PERM]) => {
            let cause = "RLIMIT_MEMLOCK is too low; raise it, or prefault without locking";
            Error::new(ErrorKind::LockLimit, "mlock", cause).with_errno(errno)
        }
        _ => error,
    })
}

impl Bookkeeping {
    /// Maps `len` bytes that take RAM only where they are touched, as the Linux stores do.
    ///
    /// It never calls the global allocator.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::OutOfMemory`] when the process has no such range of addresses left.
    pub fn mapped(len: usize) -> Result<Self, Error> {
        Residency::Lazy.bookkeeping(len)
    }
}
