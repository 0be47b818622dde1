//! A read-only file of any format, whose ranges are used in place or copied out.
//!
//! It is mapped in windows, on demand. With 64-bit addresses one window holds the whole file. With
//! 32 a window holds the steps around a view, and is unmapped with its last view.
#![allow(unsafe_code, reason = "opening a file that others can change is unsafe")]

use alloc::{
    sync::{Arc, Weak},
    vec::Vec,
};
use core::{num::NonZeroU64, ops::Range};

use bytemuck::Pod;
use rustix::{
    fd::{AsFd, OwnedFd},
    fs::{self, Advice, FileType, Mode, OFlags},
};
use spin::mutex::SpinMutex;

use super::{Weights, window::Window};
use crate::{
    Allocator, Buffer, Error, ErrorKind,
    sys::{
        call, file,
        memory::page_size,
        path::{AsPath, with_c_str},
    },
};

/// Windows start and end on multiples of this, so that the pager's frames line up with folios.
const WINDOW_STEP: u64 = if cfg!(target_pointer_width = "64") { 1 << 44 } else { 32 << 20 };
/// The most that a copy has in the page cache at once.
const COPY_STEP: usize = 1 << 20;

/// A read-only file of weights, in any format.
///
/// ```
/// use stowage::{pager::Pager, weights::WeightFile};
///
/// # let file = tempfile::NamedTempFile::new()?;
/// # let path = file.path();
/// std::fs::write(path, [1.0_f32, 2.0, 3.0].map(f32::to_ne_bytes).concat())?;
/// // SAFETY: nothing changes the file while it is in use.
/// let file = unsafe { WeightFile::open(path) }?;
/// let bias = file.view::<f32>(4, 2)?;
/// assert_eq!(*bias, [2.0, 3.0]);
///
/// let pager = Pager::new(32 << 20)?;
/// let bias = pager.track(bias);
/// assert_eq!(bias.read()?[1], 3.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct WeightFile {
    fd: OwnedFd,
    len: u64,
    windows: SpinMutex<Vec<Weak<Window>>>,
}

impl WeightFile {
    /// Opens the file at `path`. It reads and maps nothing yet.
    ///
    /// # Errors
    ///
    /// When it cannot be opened, or is not a regular file.
    ///
    /// # Safety
    ///
    /// Nothing writes to the file or truncates it while it or a view of it is alive. Removing it, or
    /// renaming another file over it, is fine.
    pub unsafe fn open(path: impl AsPath) -> Result<Self, Error> {
        // Opening a FIFO would otherwise wait for a writer.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let open = |path: &_| call("open", || fs::open(path, flags, Mode::empty()));
        // SAFETY: the caller's contract is the same.
        unsafe { Self::from_fd(with_c_str(&path, "open", open)?) }
    }

    /// # Safety
    ///
    /// As [`open`](Self::open).
    pub(crate) unsafe fn from_fd(fd: OwnedFd) -> Result<Self, Error> {
        let stat = call("fstat", || fs::fstat(&fd))?;
        if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile {
            return Err(Error::invalid_input("open weights", "the path is not a regular file"));
        }
        // Read-ahead would leave pages behind a copy in the cache.
        call("fadvise", || fs::fadvise(&fd, 0, None, Advice::Random))?;
        Ok(Self { fd, len: stat.st_size as u64, windows: SpinMutex::default() })
    }

    /// The file's length in bytes.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether the file has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The `len` items at byte `offset`, in place and in the file's byte order.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidData`] when they end past the end of the file, [`ErrorKind::Misaligned`]
    /// when `offset` is not aligned for `T`, and [`ErrorKind::OutOfMemory`] when the process has run
    /// out of addresses: drop other views first.
    pub fn view<T: Pod>(&self, offset: u64, len: usize) -> Result<Weights<T>, Error> {
        let range = self.range::<T>(offset, len, "view weights")?;
        let (window, start) = self.window(&range)?;
        Weights::new(window, start..start + len * size_of::<T>())
    }

    /// Fills `items` from byte `offset`, which need not be aligned. It maps nothing, and leaves
    /// nothing in the page cache.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidData`] when they end past the end of the file, or the error of the read.
    pub fn read_into<T: Pod>(&self, offset: u64, items: &mut [T]) -> Result<(), Error> {
        const OPERATION: &str = "read weights";
        let mut at = self.range::<T>(offset, items.len(), OPERATION)?.start;
        let mut rest: &mut [u8] = bytemuck::try_cast_slice_mut(items).unwrap_or_default();
        let page = page_size() as u64;
        while !rest.is_empty() {
            let step = rest.len().min(COPY_STEP - (at % COPY_STEP as u64) as usize);
            file::read_exact_at(self.fd.as_fd(), at, &mut rest[..step], OPERATION)?;
            let first_page = at - at % page;
            at += step as u64;
            let cached = NonZeroU64::new(at.next_multiple_of(page) - first_page);
            call("fadvise", || fs::fadvise(&self.fd, first_page, cached, Advice::DontNeed))?;
            rest = &mut rest[step..];
        }
        Ok(())
    }

    /// Copies the `len` items at byte `offset` into a new block, which is aligned to 64 bytes.
    ///
    /// # Errors
    ///
    /// As [`read_into`](Self::read_into) and [`Buffer::zeroed_in`].
    pub fn copy_in<T: Pod, A: Allocator>(
        &self,
        offset: u64,
        len: usize,
        allocator: A,
    ) -> Result<Buffer<T, A>, Error> {
        self.range::<T>(offset, len, "copy weights")?;
        let mut buffer = Buffer::zeroed_aligned_in(len, 64, allocator)?;
        self.read_into(offset, &mut buffer)?;
        Ok(buffer)
    }

    /// The bytes of `len` items at `offset`, if the file has them.
    fn range<T>(&self, offset: u64, len: usize, name: &'static str) -> Result<Range<u64>, Error> {
        let bytes = (len as u64).checked_mul(size_of::<T>() as u64);
        let end = bytes.and_then(|bytes| bytes.checked_add(offset)).filter(|&end| end <= self.len);
        let cause = "the range ends past the end of the file; it is truncated or the wrong one";
        Ok(offset..end.ok_or(Error::new(ErrorKind::InvalidData, name, cause))?)
    }

    /// A window that has `range`, and where that starts in it.
    fn window(&self, range: &Range<u64>) -> Result<(Arc<Window>, usize), Error> {
        let find = |windows: &[Weak<Window>]| {
            let mut live = windows.iter().filter_map(Weak::upgrade);
            live.find_map(|window| window.find(range).map(|start| (window, start)))
        };
        if let Some(found) = find(&self.windows.lock()) {
            return Ok(found);
        }
        let start = range.start - range.start % WINDOW_STEP;
        let end = range.end.next_multiple_of(WINDOW_STEP).min(self.len);
        let len = isize::try_from(end - start).map_err(|_| {
            let cause = "the range is larger than the address space; view it in parts";
            Error::new(ErrorKind::OutOfMemory, "view weights", cause)
        })?;
        // Mapping can sleep, so it happens outside the lock, and another thread may be first.
        let window = Arc::new(Window::new(self.fd.as_fd(), start, len.unsigned_abs())?);
        let mut windows = self.windows.lock();
        Ok(find(&windows).unwrap_or_else(|| {
            windows.retain(|window| window.strong_count() > 0);
            windows.push(Arc::downgrade(&window));
            (window.clone(), (range.start - start) as usize)
        }))
    }
}
