//! Being called when a thread ends and around a fork, through the libc that `std` links.
//!
//! `std`'s own thread-local destructors will not do for a global allocator: before Rust 1.93,
//! registering one allocates on musl.
#![allow(unsafe_code, reason = "calls C")]

use core::ffi::{c_int, c_uint, c_void};

use rustix::io::Errno;

use crate::{Error, sys};

type Hook = unsafe extern "C" fn();

// SAFETY: these are the signatures in glibc and musl, where a key is an unsigned int.
unsafe extern "C" {
    fn pthread_key_create(key: *mut c_uint, destructor: extern "C" fn(*mut c_void)) -> c_int;
    fn pthread_setspecific(key: c_uint, value: *const c_void) -> c_int;
    fn pthread_atfork(prepare: Hook, parent: Hook, child: Hook) -> c_int;
}

fn check(operation: &'static str, status: c_int) -> Result<(), Error> {
    if status == 0 { Ok(()) } else { Err(sys::error(operation, Errno::from_raw_os_error(status))) }
}

/// A function that threads can ask to have called when they end.
#[derive(Clone, Copy)]
pub(crate) struct AtThreadEnd(c_uint);

impl AtThreadEnd {
    pub(crate) fn new(function: extern "C" fn(*mut c_void)) -> Result<Self, Error> {
        let mut key = 0;
        // SAFETY: the call writes only the key, and the function is safe to call with anything.
        check("pthread_key_create", unsafe { pthread_key_create(&mut key, function) })?;
        Ok(Self(key))
    }

    /// Asks for the call on this thread.
    pub(crate) fn request(self) -> Result<(), Error> {
        // SAFETY: the key exists and is never deleted. Its value only has to be other than null.
        check("pthread_setspecific", unsafe { pthread_setspecific(self.0, core::ptr::dangling()) })
    }
}

/// Has `before` called ahead of every `fork`, and `after` once it is over, in both processes.
///
/// # Safety
///
/// Both may be called in that way.
pub(crate) unsafe fn around_fork(before: Hook, after: Hook) -> Result<(), Error> {
    // SAFETY: the caller's contract is the same.
    check("pthread_atfork", unsafe { pthread_atfork(before, after, after) })
}
