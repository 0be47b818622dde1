//! Files: making one without a name, telling its filesystem, and reserving and punching its bytes.
//!
//! Nothing here can raise `SIGXFSZ`: whatever grows or writes a file checks the limit first.

use core::{ffi::CStr, ops::Range};

use rustix::{
    fd::{BorrowedFd, OwnedFd},
    fs::{self, AtFlags, FallocateFlags, Mode, OFlags},
    io::{self, Errno},
    process::{Resource, getpid, getrlimit},
    rand::{GetRandomFlags, getrandom},
};

use super::{
    AsPath,
    pages::page_size,
    path::with_c_str,
    sys::{self, call},
};
use crate::{Error, ErrorKind};

/// Mode 0600.
pub(crate) const OWNER_ONLY: Mode = Mode::RUSR.union(Mode::WUSR);

/// The most that one `fallocate` is asked for.
const CHUNK: u64 = 64 << 20;

/// The filesystems, by what a mapping of their files can rely on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filesystem {
    /// tmpfs, which memfds are on too, or ramfs.
    Ram,
    /// Rewriting reserved bytes needs no new space: ext2 to ext4, xfs, f2fs.
    Reserving,
    /// Copies on write unless told not to, and even then after a snapshot.
    Btrfs,
    /// Its files come in whole huge pages only.
    Hugetlbfs,
    /// Nothing is known, as of overlayfs, FUSE or NFS.
    Other,
}

impl Filesystem {
    pub(crate) fn of(fd: BorrowedFd<'_>) -> Result<Self, Error> {
        // The magic numbers of `linux/magic.h` have 32 bits, whatever the field's width and sign.
        Ok(match call("fstatfs", || fs::fstatfs(fd))?.f_type as u32 {
            0x0102_1994 | 0x8584_58f6 => Self::Ram,
            0xef53 | 0x5846_5342 | 0xf2f5_2010 => Self::Reserving,
            0x9123_683e => Self::Btrfs,
            0x9584_58f6 => Self::Hugetlbfs,
            _ => Self::Other,
        })
    }
}

/// The largest run of a file that the page cache may treat as one page.
///
/// That is a huge page, which is one page table's worth, but never more than 2,048 pages.
pub(crate) fn largest_folio() -> usize {
    let entry_size = if cfg!(target_arch = "x86") { 4 } else { 8 };
    page_size() * (page_size() / entry_size).min(2048)
}

/// Creates an empty file in `dir` that has no name, mode 0600 and close-on-exec.
pub(crate) fn create_unnamed(dir: &(impl AsPath + ?Sized)) -> Result<OwnedFd, Error> {
    // With `O_TMPFILE`, `O_EXCL` means that the file can never be given a name.
    let flags = OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC;
    with_c_str(dir, "open", |dir| {
        match call("open", || fs::open(dir, flags | OFlags::TMPFILE, OWNER_ONLY)) {
            // A kernel that does not know the flag sees an attempt to write to a directory.
            Err(error) if sys::is_missing(&error) || sys::failed_with(&error, &[Errno::ISDIR]) => {
                create_and_unlink(dir, flags | OFlags::CREATE)
            }
            opened => opened,
        }
    })
}

fn create_and_unlink(dir: &CStr, flags: OFlags) -> Result<OwnedFd, Error> {
    let dir_flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let dir = call("open", || fs::open(dir, dir_flags, Mode::empty()))?;
    for attempt in 0..256 {
        let name = random_name(attempt);
        match call("openat", || fs::openat(&dir, &name[..], flags, OWNER_ONLY)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            opened => {
                let file = opened?;
                // Nothing else will ever remove the name, so a failure is worth a second try.
                let unlink =
                    || call("unlinkat", || fs::unlinkat(&dir, &name[..], AtFlags::empty()));
                unlink().or_else(|_| unlink())?;
                return Ok(file);
            }
        }
    }
    Err(sys::error("openat", Errno::EXIST))
}

fn random_name(attempt: u64) -> [u8; 25] {
    // Early in boot there is no randomness. The process and the attempt still tell names apart.
    let mut random = [0; 8];
    let _ = getrandom(&mut random, GetRandomFlags::NONBLOCK);
    let process = u64::from(getpid().as_raw_nonzero().get().unsigned_abs());
    let bits = u64::from_ne_bytes(random) ^ (process << 8 | attempt);
    let mut name = *b".stowage-0000000000000000";
    for (nibble, digit) in name.iter_mut().rev().take(16).enumerate() {
        *digit = b"0123456789abcdef"[(bits >> (4 * nibble)) as usize % 16];
    }
    name
}

/// The largest file that `RLIMIT_FSIZE` allows.
pub(crate) fn size_limit() -> u64 {
    getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX)
}

/// Refuses a file of `len` bytes where the kernel would kill the process for it.
pub(crate) fn check_size_limit(len: u64, operation: &'static str) -> Result<(), Error> {
    if len > size_limit() {
        let cause = "the file would be larger than RLIMIT_FSIZE allows; raise the limit";
        return Err(Error::new(ErrorKind::FileSizeLimit, operation, cause));
    }
    Ok(())
}

/// Sets the file's length.
pub(crate) fn set_len(fd: BorrowedFd<'_>, len: u64) -> Result<(), Error> {
    check_size_limit(len, "ftruncate")?;
    call("ftruncate", || fs::ftruncate(fd, len))
}

/// Reserves storage for `range`, and grows the file if it is shorter.
///
/// The contents of `range` must not matter: without `fallocate` it is overwritten with zeros. After
/// an error, part of it may be reserved.
pub(crate) fn reserve(fd: BorrowedFd<'_>, mut range: Range<u64>) -> Result<(), Error> {
    check_size_limit(range.end, "fallocate")?;
    let mut chunk = CHUNK;
    while !range.is_empty() {
        let len = chunk.min(range.end - range.start);
        match fs::fallocate(fd, FallocateFlags::empty(), range.start, len) {
            Ok(()) => range.start += len,
            // tmpfs undoes an interrupted call, so only one that fits between two signals gets on.
            Err(Errno::INTR) => chunk = (len / 2).next_multiple_of(page_size() as u64).max(1),
            Err(Errno::OPNOTSUPP | Errno::NOSYS) => return write_zeros(fd, range),
            Err(errno) => return Err(sys::error("fallocate", errno)),
        }
    }
    Ok(())
}

fn write_zeros(fd: BorrowedFd<'_>, mut range: Range<u64>) -> Result<(), Error> {
    static ZEROS: [u8; 16 << 10] = [0; 16 << 10];
    while !range.is_empty() {
        let len = (range.end - range.start).min(ZEROS.len() as u64) as usize;
        match call("pwrite", || io::pwrite(fd, &ZEROS[..len], range.start))? {
            0 => return Err(sys::error("pwrite", Errno::NOSPC)),
            written => range.start += written as u64,
        }
    }
    Ok(())
}

/// Gives the storage of `range` back without writing it out. It then reads as zeros.
pub(crate) fn punch(fd: BorrowedFd<'_>, range: Range<u64>) -> Result<(), Error> {
    let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    call("fallocate", || fs::fallocate(fd, mode, range.start, range.end - range.start))
}
