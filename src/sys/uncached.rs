//! Reads and writes whole pages of a file, and leaves none of them in the page cache.

use core::{num::NonZeroU64, ops::Range};

use allocator_api2::alloc::Global;
use rustix::{
    fd::{AsFd, BorrowedFd, OwnedFd},
    fs::{self, Advice, OFlags},
    io::{self, Errno},
};

use super::{call, file, memory::page_size, short_path};
use crate::{Buffer, Error, ErrorKind, sys};

/// The most that a transfer has in the page cache at once.
const CACHED_STEP: usize = 256 << 10;

/// Offsets, lengths and addresses in its calls are multiples of the page size.
#[derive(Debug)]
pub(crate) struct UncachedFile {
    fd: OwnedFd,
    is_direct: bool,
}

impl UncachedFile {
    /// Opens the file of `fd` anew with `O_DIRECT`, or else duplicates `fd`. Setting the flag on a
    /// duplicate would set it for `fd` too.
    pub(crate) fn new(fd: BorrowedFd<'_>, access: OFlags) -> Result<Self, Error> {
        let mut page = page_buffer()?;
        // Some filesystems take the flag, and then want a larger alignment than a page.
        let direct = short_path::reopen(fd, access | OFlags::DIRECT)
            .and_then(|fd| call("pread", || io::pread(&fd, &mut page[..], 0)).map(|_| fd));
        let file = match direct {
            Ok(fd) => Self { fd, is_direct: true },
            Err(error) if is_refusal(&error) => Self { fd: file::duplicate(fd)?, is_direct: false },
            Err(error) => return Err(error),
        };
        call("fadvise", || fs::fadvise(&file.fd, 0, None, Advice::Random))?;
        Ok(file)
    }

    /// Whether it has `O_DIRECT`.
    pub(crate) fn is_direct(&self) -> bool {
        self.is_direct
    }

    /// Reads into `target` from `offset`, as far as the file goes. It must go on until `end`, if
    /// `target` does.
    pub(crate) fn read(&self, offset: u64, target: &mut [u8], end: u64) -> Result<(), Error> {
        let needed = end.saturating_sub(offset).min(target.len() as u64) as usize;
        let mut done = 0;
        while done < needed {
            let (at, len) = (offset + done as u64, self.step().min(target.len() - done));
            match call("pread", || io::pread(&self.fd, &mut target[done..][..len], at)) {
                Ok(0) => return Err(SHRUNK),
                // `O_DIRECT` stops inside a page only at the file's end, and cannot go on from there.
                Err(_) if self.is_direct && done % page_size() != 0 => return Err(SHRUNK),
                read => done += read?,
            }
            self.uncache(at..at + len as u64)?;
        }
        Ok(())
    }

    /// Writes `source` at `offset`, and waits until it has left RAM.
    pub(crate) fn write(&self, mut offset: u64, source: &[u8]) -> Result<(), Error> {
        for piece in source.chunks(self.step()) {
            file::write_all_at(self.fd.as_fd(), offset, piece)?;
            if !self.is_direct {
                call("fdatasync", || fs::fdatasync(&self.fd))?;
            }
            self.uncache(offset..offset + piece.len() as u64)?;
            offset += piece.len() as u64;
        }
        Ok(())
    }

    fn step(&self) -> usize {
        if self.is_direct { usize::MAX } else { CACHED_STEP }
    }

    /// Also needed with `O_DIRECT`, which ext4, f2fs and btrfs ignore for some kinds of file.
    fn uncache(&self, range: Range<u64>) -> Result<(), Error> {
        let len = NonZeroU64::new(range.end - range.start);
        call("fadvise", || fs::fadvise(&self.fd, range.start, len, Advice::DontNeed))
    }
}

/// A page that an [`UncachedFile`] can read into.
pub(crate) fn page_buffer() -> Result<Buffer<u8, Global>, Error> {
    Buffer::zeroed_aligned_in(page_size(), page_size(), Global)
}

/// Whether the filesystem has no `O_DIRECT`, or a sandbox keeps the file from being opened again.
fn is_refusal(error: &Error) -> bool {
    sys::is_missing(error) || sys::failed_with(error, &[Errno::ACCESS, Errno::PERM, Errno::NOENT])
}

const SHRUNK: Error = Error::new(ErrorKind::InvalidData, "load", "the file has shrunk");
