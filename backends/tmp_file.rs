//! The store in a temporary file.

use super::file_store::{FileStore, impl_store};
use crate::{
    Error, ErrorKind,
    sys::{Filesystem, Residency, explain, path::AsPath, unnamed},
};

/// A store in a file without a name, for services that take a descriptor.
///
/// The directory may be in RAM or on real storage. The kernel reclaims the file when the last
/// descriptor closes, also after `kill -9`.
///
/// ```
/// use stowage::{Arena, Buffer, backends::TmpFile};
///
/// let arena = Arena::new(TmpFile::new(1 << 28)?)?;
/// let mut input = Buffer::<u8, _>::zeroed_in(224 * 224 * 3, &arena)?;
/// input.fill(128);
/// println!("the file is in RAM: {}", arena.store().is_ram());
/// # Ok::<(), stowage::Error>(())
/// ```
pub struct TmpFile {
    pub(crate) file: FileStore,
}

impl TmpFile {
    /// Makes a sparse file of `capacity` bytes in `$TMPDIR`, or in `/tmp` if that is not set or
    /// there is no `std`. An Android app has no `/tmp`.
    ///
    /// # Errors
    ///
    /// As [`new_in`](Self::new_in).
    pub fn new(capacity: usize) -> Result<Self, Error> {
        #[cfg(feature = "std")]
        if let Some(dir) = std::env::var_os("TMPDIR").filter(|dir| !dir.is_empty()) {
            return Self::new_in(dir, capacity);
        }
        let cause = "/tmp is missing or forbidden, as on Android; name a directory, or set TMPDIR";
        let fd = unnamed::create("/tmp")
            .map_err(explain(ErrorKind::NotFound, cause))
            .map_err(explain(ErrorKind::PermissionDenied, cause))?;
        Ok(Self { file: FileStore::new(fd, capacity)? })
    }

    /// Makes a sparse file of `capacity` bytes in `dir`.
    ///
    /// # Errors
    ///
    /// When `capacity` is 0 or too large, `dir` is missing or not writable, its filesystem has no
    /// shared writable mappings, or the process is out of descriptors.
    pub fn new_in(dir: impl AsPath, capacity: usize) -> Result<Self, Error> {
        Ok(Self { file: FileStore::new(unnamed::create(&dir)?, capacity)? })
    }

    /// Whether the directory is on tmpfs or ramfs, so that the file's bytes take RAM.
    pub fn is_ram(&self) -> bool {
        self.file.mapping().filesystem() == Filesystem::Ram
    }

    /// Takes RAM for the whole capacity now, and later for the arena's tables, so that using them
    /// causes no page fault. `trim` then gives nothing back.
    ///
    /// # Errors
    ///
    /// When the file is not [in RAM](Self::is_ram), or the capacity cannot be reserved.
    pub fn prefault(self) -> Result<Self, Error> {
        Ok(Self { file: self.file.hold(Residency::Prefaulted)? })
    }

    /// As [`prefault`](Self::prefault), and keeps the pages out of kernel swap.
    ///
    /// # Errors
    ///
    /// As `prefault`, and [`LockLimit`](crate::ErrorKind::LockLimit) when `RLIMIT_MEMLOCK` is too low.
    pub fn lock(self) -> Result<Self, Error> {
        Ok(Self { file: self.file.hold(Residency::Locked)? })
    }
}

impl_store!(TmpFile);
