//! The two system calls that rustix lacks, from the libc that `std` links.
//!
//! Without that library they fail with `ENOSYS`, and their callers do without them.
#![allow(unsafe_code, reason = "calls C")]

pub(super) use calls::{mincore, sync_file_range};

#[cfg(all(feature = "std", any(target_env = "gnu", target_env = "musl")))]
mod calls {
    use core::{ffi::c_int, ptr::NonNull};

    use rustix::{
        fd::{AsRawFd, BorrowedFd},
        io::{Errno, Result},
    };

    mod c {
        use core::ffi::{c_int, c_uint, c_void};

        // SAFETY: these are the signatures in both libraries. The first touches no memory.
        unsafe extern "C" {
            pub safe fn sync_file_range(fd: c_int, offset: i64, len: i64, flags: c_uint) -> c_int;
            pub fn mincore(start: *mut c_void, len: usize, states: *mut u8) -> c_int;
        }
    }

    /// Writes the dirty pages of a range out, and waits for them.
    pub fn sync_file_range(fd: BorrowedFd<'_>, offset: u64, len: usize) -> Result<()> {
        const WAIT_WRITE_AND_WAIT: u32 = 7;
        check(c::sync_file_range(fd.as_raw_fd(), offset as i64, len as i64, WAIT_WRITE_AND_WAIT))
    }

    /// Sets the lowest bit of a byte in `states` for each page from `first` on that is in the page
    /// cache.
    pub fn mincore(first: NonNull<u8>, states: &mut [u8]) -> Result<()> {
        let len = states.len() * crate::sys::memory::page_size();
        // SAFETY: the call writes one byte for each page, and accesses none of the pages.
        check(unsafe { c::mincore(first.as_ptr().cast(), len, states.as_mut_ptr()) })
    }

    fn check(status: c_int) -> Result<()> {
        match status {
            0 => Ok(()),
            _ => Err(Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO)),
        }
    }
}

#[cfg(not(all(feature = "std", any(target_env = "gnu", target_env = "musl"))))]
mod calls {
    use rustix::io::{Errno, Result};

    pub fn sync_file_range(_: rustix::fd::BorrowedFd<'_>, _: u64, _: usize) -> Result<()> {
        Err(Errno::NOSYS)
    }

    pub fn mincore(_: core::ptr::NonNull<u8>, _: &mut [u8]) -> Result<()> {
        Err(Errno::NOSYS)
    }
}
