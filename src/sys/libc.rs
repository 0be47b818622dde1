//! The two system calls that rustix lacks, from the libc that `std` links.
//!
//! Without that library they fail with `ENOSYS`, and their callers do without them.
#![allow(unsafe_code, reason = "calls C")]

pub(super) use calls::{is_cached, sync_file_range};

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

    /// Whether the page that starts at `page` is in the page cache.
    pub fn is_cached(page: NonNull<u8>) -> Result<bool> {
        let mut state = 0;
        // SAFETY: the call writes one byte for the one page, which it does not access.
        check(unsafe { c::mincore(page.as_ptr().cast(), 1, &mut state) })?;
        Ok(state & 1 == 1)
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

    pub fn is_cached(_: core::ptr::NonNull<u8>) -> Result<bool> {
        Err(Errno::NOSYS)
    }
}
