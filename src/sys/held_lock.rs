//! A lock on a file that takes no descriptor.
//!
//! An `flock` belongs to the open file, and a mapping keeps that open as a descriptor does. So the
//! lock lasts until the mapping is gone, in this process and in the children that inherited it.
#![allow(unsafe_code, reason = "maps a file")]

use core::ptr::{self, NonNull};

use rustix::{
    fd::OwnedFd,
    fs::{self, FlockOperation},
    mm::{self, MapFlags, ProtFlags},
};

use super::{call, memory};
use crate::Error;

/// A shared `flock`, which ends when this is dropped or the process dies.
pub(crate) struct HeldLock(NonNull<[u8]>);

// SAFETY: it owns the mapping, which any thread may unmap.
unsafe impl Send for HeldLock {}
// SAFETY: a shared reference allows nothing.
unsafe impl Sync for HeldLock {}

impl HeldLock {
    /// Locks `file`, which is open for reading and has no duplicate, and closes the descriptor.
    pub(crate) fn shared(file: OwnedFd) -> Result<Self, Error> {
        call("flock", || fs::flock(&file, FlockOperation::LockShared))?;
        let (no_access, flags) = (ProtFlags::empty(), MapFlags::PRIVATE);
        // SAFETY: without `MAP_FIXED` the kernel takes only unused addresses.
        let mmap = || unsafe { mm::mmap(ptr::null_mut(), 1, no_access, flags, &file, 0) };
        memory::mapped(1, mmap).map(Self)
    }
}

impl Drop for HeldLock {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours, and nothing points into it.
        unsafe { memory::unmap(self.0) }
    }
}
