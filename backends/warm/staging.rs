//! A new file on its way to the cache's name.
//!
//! It has no name, so the kernel reclaims it if the process dies. Linux cannot link a file over
//! another, so to replace a cache it takes one of a few *slots*, hidden names beside the cache, and is
//! renamed from there. Without `O_TMPFILE` or `/proc` it has a slot from the start.
//!
//! Only the holder of a file's `flock` takes that file off a slot. The writer holds it, so a file
//! whose lock is free was left by a process that died, and [`sweep`] removes it.

use alloc::{ffi::CString, format, sync::Arc};
use core::{ffi::CStr, time::Duration};

use rustix::{
    fd::{AsFd, AsRawFd, OwnedFd},
    fs::{self, AtFlags, CWD, FlockOperation, Mode, OFlags, RenameFlags},
    io::{self, Errno},
};
use twox_hash::XxHash3_64;

use super::site::{Site, sync};
use crate::{
    Error, ErrorKind,
    backends::linux::{
        Process,
        file::OWNER_ONLY,
        sys::{self, call},
    },
};

/// Few, so that every start can look at all of them without listing the directory.
const SLOTS: usize = 16;
/// While all are taken, a writer tries this often, with this pause.
const ROUNDS: usize = 200;
const PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub(super) struct Staged {
    pub(super) site: Arc<Site>,
    dir: OwnedFd,
    file: OwnedFd,
    slot: Option<CString>,
    /// A forked child leaves the slot to its parent.
    owner: Process,
}

impl Staged {
    /// Makes an empty file. The second descriptor is read-only, so that the finished cache does not
    /// keep its filesystem from being remounted read-only.
    pub(super) fn new(site: Arc<Site>) -> Result<(Self, OwnedFd), Error> {
        let (dir, owner) = (site.syncable_dir()?, Process::current()?);
        let reopen = |file: &OwnedFd| {
            let flags = OFlags::RDONLY | OFlags::CLOEXEC;
            call("open", || fs::open(proc_path(file), flags, Mode::empty()))
        };
        match create(&site, c".", OFlags::TMPFILE) {
            // Giving it a name will need `/proc`, as this does.
            Ok(file) => match reopen(&file) {
                Ok(reader) => return Ok((Self { site, dir, file, slot: None, owner }, reader)),
                Err(error) if sys::failed_with(&error, &[Errno::NOENT, Errno::ACCESS]) => {}
                Err(error) => return Err(error),
            },
            // A kernel that does not know the flag sees an attempt to write to a directory.
            Err(error) if sys::is_missing(&error) || sys::failed_with(&error, &[Errno::ISDIR]) => {}
            Err(error) => return Err(error),
        }
        let (slot, file) = take_slot(&site, |slot| {
            let file = create(&site, slot, OFlags::CREATE | OFlags::EXCL)?;
            // A sweep may have come between creating and locking.
            site.names(slot, file.as_fd())?.then_some(file).ok_or(TAKEN)
        })?;
        let staged = Self { site, dir, file, slot: Some(slot.clone()), owner };
        let reader = staged.site.open(&slot, OFlags::RDONLY)?.ok_or(TAKEN)?;
        Ok((staged, reader))
    }

    /// Another writable descriptor of the file.
    pub(super) fn writer(&self) -> Result<OwnedFd, Error> {
        call("fcntl", || io::fcntl_dupfd_cloexec(&self.file, 0))
    }

    /// Syncs the file, gives it the cache's name in one step, and syncs the directory.
    ///
    /// With `only_over`, it does so only while that file has the name.
    pub(super) fn publish(mut self, only_over: Option<&OwnedFd>) -> Result<(), Error> {
        sync(&self.file)?;
        let site = self.site.clone();
        let (dir, name) = (&site.dir, &*site.name);
        if only_over.is_some() || !self.take_free_name()? {
            let slot = match self.slot.clone() {
                Some(slot) => slot,
                None => take_slot(&site, |slot| self.link(slot))?.0,
            };
            self.slot = Some(slot.clone());
            // Without a journal, the link count is the file's own metadata.
            sync(&self.file)?;
            // These come last, to leave the least time for the name to change hands.
            match only_over {
                Some(old) if !site.names(name, old.as_fd())? => return Ok(()),
                Some(_) => {}
                None => drop(site.find()?),
            }
            call("renameat", || fs::renameat(dir, &*slot, dir, name))?;
            self.slot = None;
        }
        sync(&self.dir)
    }

    /// Gives the file the cache's name if nothing has it.
    fn take_free_name(&mut self) -> Result<bool, Error> {
        let Site { dir, name } = &*self.site;
        let named = match &self.slot {
            None => self.link(name).and_then(|()| sync(&self.file)),
            Some(slot) => call("renameat2", || {
                fs::renameat_with(dir, &**slot, dir, &**name, RenameFlags::NOREPLACE)
            }),
        };
        match named {
            Ok(()) => self.slot = None,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(false),
            Err(error) if self.slot.is_some() && sys::is_missing(&error) => return Ok(false),
            Err(error) => return Err(error),
        }
        Ok(true)
    }

    fn link(&self, name: &CStr) -> Result<(), Error> {
        let (path, dir) = (proc_path(&self.file), &self.site.dir);
        call("linkat", || fs::linkat(CWD, &path, dir, name, AtFlags::SYMLINK_FOLLOW))
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        if let Some(slot) = self.slot.as_ref().filter(|_| self.owner.is_current()) {
            // If this fails, the next sweep tries again.
            let _ = self.site.unlink(slot);
        }
    }
}

/// Removes what dead writers have left in the slots. A reader may lack the permission, which is fine.
pub(super) fn sweep(site: &Site) {
    for slot in slots(site) {
        // NFS locks only files that are open for writing.
        if let Ok(Some(file)) = site.open(&slot, OFlags::RDWR)
            && lock(&file).is_ok()
            && site.names(&slot, file.as_fd()) == Ok(true)
        {
            let _ = site.unlink(&slot);
        }
    }
}

fn slots(site: &Site) -> impl Iterator<Item = CString> {
    // The cache's own name may leave no room for a suffix.
    let hash = XxHash3_64::oneshot(site.name.to_bytes());
    (0..SLOTS).flat_map(move |slot| CString::new(format!(".stowage-{hash:016x}-{slot}")))
}

/// Calls `take` on one slot after another, until it does not find that one taken.
fn take_slot<T>(
    site: &Site,
    mut take: impl FnMut(&CStr) -> Result<T, Error>,
) -> Result<(CString, T), Error> {
    for _ in 0..ROUNDS {
        for slot in slots(site) {
            match take(&slot) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::Busy) => {}
                taken => return Ok((slot, taken?)),
            }
        }
        std::thread::sleep(PAUSE);
        sweep(site);
    }
    Err(TAKEN)
}

/// Creates a file, and locks it.
fn create(site: &Site, name: &CStr, how: OFlags) -> Result<OwnedFd, Error> {
    let flags = how | OFlags::RDWR | OFlags::CLOEXEC;
    let file = call("openat", || fs::openat(&site.dir, name, flags, OWNER_ONLY))?;
    match lock(&file) {
        // Where there are no locks, no sweep gets one either.
        Err(error) if sys::is_missing(&error) || sys::failed_with(&error, &[Errno::NOLCK]) => {}
        locked => locked?,
    }
    Ok(file)
}

fn lock(file: &OwnedFd) -> Result<(), Error> {
    call("flock", || fs::flock(file, FlockOperation::NonBlockingLockExclusive))
}

fn proc_path(file: &OwnedFd) -> alloc::string::String {
    // `/proc/self` has no descriptors once the main thread has ended.
    format!("/proc/thread-self/fd/{}", file.as_raw_fd())
}

const TAKEN: Error = Error::new(
    ErrorKind::Busy,
    "stage a warm cache",
    "16 others are writing this cache; open it again when one has finished",
);
