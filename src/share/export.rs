//! Gives out a store's descriptor: writable under a contract, or read-only under seals.
#![allow(unsafe_code, reason = "a writable descriptor reaches every block")]

use rustix::{
    fd::{BorrowedFd, OwnedFd},
    fs::{self, SealFlags},
};

use super::Span;
use crate::{
    BackingStore, Error, ErrorKind,
    backends::{Shm, Swap, TmpFile},
    sys::{call, explain},
};

/// A store whose region is a range of a descriptor.
///
/// A store that has none cannot be asked for one:
///
/// ```compile_fail,E0599
/// use stowage::{backends::Heap, share::SharedStore};
///
/// let _ = unsafe { Heap::new(4096).unwrap().export() };
/// ```
///
/// # Safety
///
/// The span's bytes are the region's, from its start, and include all that is committed. From the
/// first export on, the store has [`Capabilities::EXPOSED`](crate::Capabilities::EXPOSED) and never
/// reports memory as zero.
pub unsafe trait SharedStore: BackingStore {
    /// Gives out the writable descriptor of the whole store.
    ///
    /// After [`Shm::export_read_only`] it still succeeds, but the seals bind every descriptor of the
    /// store, so the span lacks [`Access::WRITE`](super::Access::WRITE).
    ///
    /// # Errors
    ///
    /// [`ErrorKind::Forked`] in a child process.
    ///
    /// # Safety
    ///
    /// The descriptor reaches every block of the store. For as long as the store lives, whoever
    /// gets it:
    ///
    /// - does not shrink the file or punch holes in it;
    /// - writes a block only if any bytes are valid in it, and while Rust code does not access it,
    ///   which a [`Loan`](super::Loan) ensures;
    /// - writes free memory only while nothing is being allocated.
    ///
    /// A peer that breaks the last two rules garbles blocks, but never the allocator. So keep only
    /// plain data in a store that is exported.
    unsafe fn export(&self) -> Result<Span<BorrowedFd<'_>>, Error>;

    /// Gives the descriptor up for good, if the store can do without it once it is all committed.
    /// No other crate can name the argument, so none calls or overrides this.
    #[doc(hidden)]
    fn take_descriptor(&mut self, _: Private) -> Option<OwnedFd> {
        None
    }
}

#[derive(Debug)]
pub struct Private(pub(super) ());

macro_rules! shared_file_stores {
    ($($store:ty { $($more:item)* })*) => {$(
        // SAFETY: the region is the file from offset 0, and `expose` sets the flag for good.
        unsafe impl SharedStore for $store {
            unsafe fn export(&self) -> Result<Span<BorrowedFd<'_>>, Error> {
                self.file.mapping().check_process("export a store")?;
                self.file.expose();
                Span::whole(self.file.mapping().fd(), self.region().len())
            }

            $($more)*
        }
    )*};
}

shared_file_stores! {
    Shm {
        fn take_descriptor(&mut self, _: Private) -> Option<OwnedFd> {
            self.file.take_fd()
        }
    }
    TmpFile {}
    Swap {}
}

// SAFETY: the box owns the store, and every call goes to it.
#[cfg(feature = "alloc")]
unsafe impl<S: SharedStore + ?Sized> SharedStore for alloc::boxed::Box<S> {
    unsafe fn export(&self) -> Result<Span<BorrowedFd<'_>>, Error> {
        // SAFETY: the caller's contract is the same.
        unsafe { (**self).export() }
    }

    fn take_descriptor(&mut self, private: Private) -> Option<OwnedFd> {
        (**self).take_descriptor(private)
    }
}

impl Shm {
    /// Seals the store so that only mappings which exist can write it, and gives out its descriptor.
    ///
    /// This process goes on allocating and writing, and receivers see that. They cannot write,
    /// resize or punch the store, even by reopening the descriptor. The seals are permanent, so
    /// `trim` gives nothing back from now on, and a later [`export`](SharedStore::export) gives no
    /// write access either.
    ///
    /// ```
    /// use stowage::{Arena, Buffer, backends::Shm, share::Block};
    ///
    /// let arena = Arena::new(Shm::new(1 << 20)?)?;
    /// let span = arena.store().export_read_only()?;
    /// let mut status = Buffer::<u8, _>::zeroed_in(2, &arena)?;
    /// status.copy_from_slice(b"ok");
    ///
    /// let (at, mut seen) = (status.store_range().start, [0; 2]);
    /// span.read_at(at, &mut seen)?;
    /// assert_eq!(&seen, b"ok");
    /// assert!(span.write_at(at, b"no").is_err());
    /// # Ok::<(), stowage::Error>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] before Linux 5.1, which lacks the seal, and
    /// [`ErrorKind::PermissionDenied`] for a store that has a name.
    pub fn export_read_only(&self) -> Result<Span<BorrowedFd<'_>>, Error> {
        self.file.mapping().check_process("export a store")?;
        seal(self.file.mapping().fd(), SealFlags::FUTURE_WRITE)
            .map_err(explain(ErrorKind::InvalidInput, "read-only export needs Linux 5.1"))?;
        self.file.end_decommit();
        Span::whole(self.file.mapping().fd(), self.region().len())
    }
}

/// Fixes the file's length and adds `write`, one of the two seals against writing.
pub(super) fn seal(fd: BorrowedFd<'_>, write: SealFlags) -> Result<(), Error> {
    let seals = SealFlags::SHRINK | SealFlags::GROW | write;
    // A receiver may have added the seal against further seals, which fails even a repeat.
    if fs::fcntl_get_seals(fd).is_ok_and(|present| present.contains(seals)) {
        return Ok(());
    }
    let cause = "the file takes no more seals; use a Shm without a name";
    call("fcntl", || fs::fcntl_add_seals(fd, seals))
        .map_err(explain(ErrorKind::PermissionDenied, cause))
}
