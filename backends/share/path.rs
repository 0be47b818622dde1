//! Builds the few short paths that sharing needs, without a heap.

use core::fmt::{self, Write};

use rustix::{
    fd::{AsRawFd, BorrowedFd, OwnedFd},
    fs::{self, Mode, OFlags},
};

use crate::{Error, ErrorKind, backends::linux::sys::call};

/// A path that is short enough for rustix to pass without allocating.
#[derive(Clone)]
pub(super) struct ShortPath {
    bytes: [u8; 255],
    len: usize,
}

impl ShortPath {
    pub(super) fn new(text: fmt::Arguments<'_>) -> Result<Self, Error> {
        let mut path = Self { bytes: [0; 255], len: 0 };
        path.write_fmt(text).map_err(|_| Error::invalid_input("open", "the name is too long"))?;
        Ok(path)
    }

    pub(super) fn as_str(&self) -> &str {
        core::str::from_utf8(&self.bytes[..self.len]).expect("only whole strings were written")
    }

    /// Opens it close-on-exec. Anything that is created gets mode 0600.
    pub(super) fn open(&self, flags: OFlags) -> Result<OwnedFd, Error> {
        call("open", || fs::open(self.as_str(), flags | OFlags::CLOEXEC, Mode::RUSR | Mode::WUSR))
    }

    /// The path by which a file can be opened or linked, even if it has no name.
    pub(super) fn of(fd: BorrowedFd<'_>) -> Result<Self, Error> {
        // `/proc/self` is the main thread, which may have ended.
        Self::new(format_args!("/proc/thread-self/fd/{}", fd.as_raw_fd()))
    }
}

impl Write for ShortPath {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let room = self.bytes[self.len..].get_mut(..text.len()).ok_or(fmt::Error)?;
        room.copy_from_slice(text.as_bytes());
        self.len += text.len();
        Ok(())
    }
}

impl fmt::Debug for ShortPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Opens the file of `fd` anew. Unlike a duplicate, the result has its own position and locks.
pub(super) fn reopen(fd: BorrowedFd<'_>, flags: OFlags) -> Result<OwnedFd, Error> {
    let opened = ShortPath::of(fd)?.open(flags);
    opened.map_err(explain(ErrorKind::NotFound, "/proc is not mounted; mount it"))
}

/// Replaces the general cause of errors of one kind with a more helpful one.
pub(super) fn explain(kind: ErrorKind, cause: &'static str) -> impl Fn(Error) -> Error {
    move |error| match error.errno() {
        Some(errno) if error.kind() == kind => {
            Error::new(kind, error.operation(), cause).with_errno(errno)
        }
        _ => error,
    }
}
