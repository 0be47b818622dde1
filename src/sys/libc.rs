//! The system calls that rustix lacks, at least on Android, from the libc that `std` links. Also those whose
//! failure it ignores, although a seccomp filter can refuse them.
//!
//! Without that library most fail with `ENOSYS`, and their callers do without them.
#![allow(unsafe_code, reason = "calls C")]

#[cfg(feature = "alloc")]
pub(crate) use calls::{aio, kernel_release, mremap};
pub(crate) use calls::{mincore, ram_and_swap, sync_file_range};

/// For `sync_file_range`: wait for the writes that are under way.
pub(crate) const WAIT: u32 = 1;
/// For `sync_file_range`: wait for those, write the dirty pages, and wait again.
pub(crate) const WRITE_AND_WAIT: u32 = 7;
/// For `mremap`: `MREMAP_MAYMOVE` and `MREMAP_FIXED`.
#[cfg(feature = "alloc")]
pub(crate) const REPLACE: usize = 1 | 2;
/// For `mremap`: `MREMAP_MAYMOVE` and `MREMAP_DONTUNMAP`.
#[cfg(feature = "alloc")]
pub(crate) const KEEP_MAPPED: usize = 1 | 4;

/// The calls of asynchronous I/O.
#[cfg(feature = "alloc")]
#[derive(Clone, Copy)]
pub(crate) enum Aio {
    Setup,
    Submit,
    Wait,
    Destroy,
}

#[cfg(all(feature = "std", any(target_env = "gnu", target_env = "musl", target_os = "android")))]
mod calls {
    use core::{
        ffi::{c_int, c_void},
        ptr::NonNull,
    };

    use rustix::{
        fd::{AsRawFd, BorrowedFd},
        io::{Errno, Result},
    };

    type SyncFileRange = unsafe extern "C" fn(c_int, i64, i64, u32) -> c_int;

    #[cfg(not(target_os = "android"))]
    fn find_sync_file_range() -> Option<SyncFileRange> {
        Some(libc::sync_file_range)
    }

    /// Naming the function would keep an app that supports API levels below 26 from linking.
    #[cfg(target_os = "android")]
    fn find_sync_file_range() -> Option<SyncFileRange> {
        use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

        const UNKNOWN: *mut libc::c_void = core::ptr::dangling_mut();
        // Threads may race to fill it. A forked child could find a `OnceLock` being filled for ever.
        static FOUND: AtomicPtr<libc::c_void> = AtomicPtr::new(UNKNOWN);
        let mut address = FOUND.load(Relaxed);
        if address == UNKNOWN {
            // SAFETY: the name ends in NUL.
            address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"sync_file_range".as_ptr()) };
            FOUND.store(address, Relaxed);
        }
        // SAFETY: it is null, or a function with this signature.
        unsafe { core::mem::transmute::<*mut libc::c_void, Option<SyncFileRange>>(address) }
    }

    /// Takes the `steps` of writing a range out.
    pub fn sync_file_range(fd: BorrowedFd<'_>, offset: u64, len: usize, steps: u32) -> Result<()> {
        let function = find_sync_file_range().ok_or(Errno::NOSYS)?;
        // SAFETY: the call touches no memory.
        check(unsafe { function(fd.as_raw_fd(), offset as i64, len as i64, steps) })
    }

    /// Sets the lowest bit of a byte in `states` for each page from `first` on that is in the page
    /// cache.
    pub fn mincore(first: NonNull<u8>, states: &mut [u8]) -> Result<()> {
        let len = states.len() * crate::sys::memory::page_size();
        // SAFETY: the call writes one byte for each page, and accesses none of the pages.
        check(unsafe { libc::mincore(first.as_ptr().cast(), len, states.as_mut_ptr()) })
    }

    /// The bytes of RAM and of kernel swap that the machine has.
    pub fn ram_and_swap() -> Result<u128> {
        // SAFETY: it has only integers.
        let mut info: libc::sysinfo = unsafe { core::mem::zeroed() };
        // SAFETY: the call only fills `info` in.
        check(unsafe { libc::sysinfo(&mut info) })?;
        Ok((info.totalram as u128 + info.totalswap as u128) * u128::from(info.mem_unit))
    }

    /// The kernel's version as text, such as `6.1.0-rc2`, followed by zeros.
    pub fn kernel_release() -> Result<[u8; 65]> {
        // SAFETY: it has only integers.
        let mut names: libc::utsname = unsafe { core::mem::zeroed() };
        // SAFETY: the call only fills `names` in.
        check(unsafe { libc::uname(&mut names) })?;
        Ok(names.release.map(|it| it.to_ne_bytes()[0]))
    }

    /// Moves `pages` to `to`, or near it, and returns their new address.
    ///
    /// # Safety
    ///
    /// Nothing relies on what is at the addresses that this empties, unmaps or replaces.
    pub unsafe fn mremap(
        pages: NonNull<[u8]>,
        flags: usize,
        to: *mut c_void,
    ) -> Result<*mut c_void> {
        let (from, len) = (pages.as_ptr().cast::<c_void>(), pages.len());
        // SAFETY: the caller's contract is the same.
        let address = unsafe { libc::syscall(libc::SYS_mremap, from, len, len, flags, to) };
        check(-c_int::from(address == -1))
            .map(|()| core::ptr::with_exposed_provenance_mut(address as usize))
    }

    /// Makes a call of asynchronous I/O. Waiting has no time limit.
    ///
    /// # Safety
    ///
    /// The kernel may use the memory that the arguments lead to as that call does.
    pub unsafe fn aio(call: super::Aio, [a, b, c, d]: [usize; 4]) -> Result<usize> {
        let number = match call {
            super::Aio::Setup => libc::SYS_io_setup,
            super::Aio::Submit => libc::SYS_io_submit,
            super::Aio::Wait => libc::SYS_io_getevents,
            super::Aio::Destroy => libc::SYS_io_destroy,
        };
        // SAFETY: the caller's contract is the same.
        let count = unsafe { libc::syscall(number, a, b, c, d, 0_usize) };
        check(-c_int::from(count == -1)).map(|()| count as usize)
    }

    fn check(status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }
}

#[cfg(not(all(
    feature = "std",
    any(target_env = "gnu", target_env = "musl", target_os = "android")
)))]
mod calls {
    use rustix::io::{Errno, Result};

    pub fn sync_file_range(_: rustix::fd::BorrowedFd<'_>, _: u64, _: usize, _: u32) -> Result<()> {
        Err(Errno::NOSYS)
    }

    pub fn mincore(_: core::ptr::NonNull<u8>, _: &mut [u8]) -> Result<()> {
        Err(Errno::NOSYS)
    }

    pub fn ram_and_swap() -> Result<u128> {
        let info = rustix::system::sysinfo();
        Ok((info.totalram as u128 + info.totalswap as u128) * u128::from(info.mem_unit))
    }

    #[cfg(feature = "alloc")]
    pub fn kernel_release() -> Result<[u8; 65]> {
        Err(Errno::NOSYS)
    }

    #[cfg(feature = "alloc")]
    pub unsafe fn mremap<T>(_: core::ptr::NonNull<[u8]>, _: usize, _: *mut T) -> Result<*mut T> {
        Err(Errno::NOSYS)
    }

    #[cfg(feature = "alloc")]
    pub unsafe fn aio(_: super::Aio, _: [usize; 4]) -> Result<usize> {
        Err(Errno::NOSYS)
    }
}
