//! The crate's one error type.

use core::fmt;

/// What failed, why, and with which errno.
///
/// It is `Copy` and needs no heap, so it can report that memory has run out.
///
/// ```
/// use stowage::{Error, ErrorKind};
///
/// let error = Error::new(ErrorKind::StorageFull, "fallocate", "the disk is full").with_errno(28);
/// assert_eq!(error.to_string(), "fallocate: the disk is full (errno 28)");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    operation: &'static str,
    cause: &'static str,
    errno: Option<i32>,
}

/// The causes of an [`Error`] that a program can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The allocator has no free range that fits the request.
    OutOfSpace,
    /// The system or the parent allocator is out of memory or addresses.
    OutOfMemory,
    /// The filesystem is full, or its quota is used up.
    StorageFull,
    /// The arena's commit limit would be passed.
    CommitLimit,
    /// `RLIMIT_FSIZE` or the filesystem's largest file size would be passed.
    FileSizeLimit,
    /// `RLIMIT_MEMLOCK` would be passed.
    LockLimit,
    /// The process or the system has no descriptor left.
    DescriptorLimit,
    /// The pager's budget cannot hold what must be resident at once, or a [`Quota`](crate::Quota)
    /// would be passed.
    OverBudget,
    /// An argument is out of range, or belongs to something else.
    InvalidInput,
    /// A file or message is truncated, inconsistent or damaged.
    InvalidData,
    /// The bytes are not aligned for the element type.
    Misaligned,
    /// The path or name does not exist.
    NotFound,
    /// The path or name is taken by something else.
    AlreadyExists,
    /// Permissions, seals or a read-only filesystem forbid it.
    PermissionDenied,
    /// The directory is in RAM, and real storage is needed.
    RamBacked,
    /// The kernel, filesystem or store cannot do it.
    Unsupported,
    /// The resource is in use.
    Busy,
    /// The store belongs to the process that this one was forked from.
    Forked,
    /// The peer has closed the connection.
    Disconnected,
    /// Any other failure. See [`Error::errno`]; a later release may give it a kind of its own.
    Other,
}

impl Error {
    /// Makes an error. `operation` names the call that failed, and `cause` says why and what helps.
    pub const fn new(kind: ErrorKind, operation: &'static str, cause: &'static str) -> Self {
        Self { kind, operation, cause, errno: None }
    }

    /// Adds the operating system's error number.
    #[must_use]
    pub const fn with_errno(self, errno: i32) -> Self {
        Self { errno: Some(errno), ..self }
    }

    /// Why it failed.
    pub const fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The operation or system call that failed.
    pub const fn operation(&self) -> &'static str {
        self.operation
    }

    /// The operating system's error number, if it reported the failure.
    pub const fn errno(&self) -> Option<i32> {
        self.errno
    }

    pub(crate) const fn invalid_input(operation: &'static str, cause: &'static str) -> Self {
        Self::new(ErrorKind::InvalidInput, operation, cause)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.operation, self.cause)?;
        self.errno.map_or(Ok(()), |errno| write!(f, " (errno {errno})"))
    }
}

impl core::error::Error for Error {}

#[cfg(feature = "std")]
impl From<Error> for std::io::Error {
    fn from(error: Error) -> Self {
        use std::io::ErrorKind as Io;
        let kind = match (error.errno, error.kind) {
            (Some(errno), _) => Self::from_raw_os_error(errno).kind(),
            (_, ErrorKind::OutOfSpace | ErrorKind::OutOfMemory) => Io::OutOfMemory,
            (_, ErrorKind::CommitLimit | ErrorKind::OverBudget) => Io::QuotaExceeded,
            (_, ErrorKind::StorageFull) => Io::StorageFull,
            (_, ErrorKind::FileSizeLimit) => Io::FileTooLarge,
            (_, ErrorKind::InvalidInput | ErrorKind::RamBacked) => Io::InvalidInput,
            (_, ErrorKind::InvalidData | ErrorKind::Misaligned) => Io::InvalidData,
            (_, ErrorKind::NotFound) => Io::NotFound,
            (_, ErrorKind::AlreadyExists) => Io::AlreadyExists,
            (_, ErrorKind::PermissionDenied) => Io::PermissionDenied,
            (_, ErrorKind::Unsupported) => Io::Unsupported,
            (_, ErrorKind::Busy) => Io::ResourceBusy,
            (_, ErrorKind::Disconnected) => Io::BrokenPipe,
            _ => Io::Other,
        };
        Self::new(kind, error)
    }
}
