//! A tensor that the pager copies between a file and its own memory.
#![allow(unsafe_code, reason = "lends the resident bytes of a mirror")]

use core::{fmt, marker::PhantomData, mem, ops::Range};

use bytemuck::Pod;

use super::swap::Block;
use crate::{
    Error, ErrorKind,
    pager::{
        Id, Pager, ReadGuard, WriteGuard,
        guards::Pin,
        registration::{Access, Registration},
        trackable::Location,
    },
};

/// A tensor that a [`Pager`] reads into memory of its own, past the page cache.
///
/// It has the calls of a [`Tracked`](crate::pager::Tracked) buffer, and shares a budget and an order
/// with those. But its address holds only under a guard or a [`Pinned`](crate::pager::Pinned). In
/// return it loads fast without large folios, a read error is never a signal, and it is written only
/// when it is evicted.
///
/// [`WeightFile::direct`](crate::weights::WeightFile::direct) makes one that is read-only, and
/// [`DirectSwap::zeroed`](super::DirectSwap::zeroed) one that can be written. Both have an example.
pub struct Direct<T> {
    // Declared first, so that the range is untracked before its block is freed.
    range: Registration,
    /// `None` for weights.
    block: Option<Block>,
    bypasses_cache: bool,
    items: PhantomData<T>,
}

impl<T: Pod> Direct<T> {
    /// `location` is in a mirror that is `pager`'s alone, and is aligned for `T`. If it has a `block`,
    /// no other tensor has its owned bytes.
    pub(super) fn new(
        pager: &Pager,
        location: Location,
        bypasses_cache: bool,
        block: Option<Block>,
    ) -> Self {
        Self { range: pager.register(location), block, bypasses_cache, items: PhantomData }
    }

    /// Its name in [`Pager::set_order`].
    pub fn id(&self) -> Id {
        self.range.id
    }

    /// Whether its file is open with `O_DIRECT`. Where the filesystem or a sandbox refuses that, it is
    /// read and written through the page cache, in pieces that are dropped from it at once.
    pub fn bypasses_cache(&self) -> bool {
        self.bypasses_cache
    }

    /// As [`Tracked::read`](crate::pager::Tracked::read).
    ///
    /// # Errors
    ///
    /// [`OverBudget`](ErrorKind::OverBudget), or any I/O error of this call or of a worker since the
    /// last use of any range. The call can be repeated.
    pub fn read(&self) -> Result<ReadGuard<'_, [T]>, Error> {
        let pin = self.range.acquire(None, Access::Read)?;
        // SAFETY: the pin has loaded all the items, and writing them takes an exclusive borrow.
        Ok(unsafe { lend(pin) })
    }

    /// As [`Tracked::read_range`](crate::pager::Tracked::read_range).
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read), and [`InvalidInput`](ErrorKind::InvalidInput) when `items` is not
    /// inside the tensor.
    pub fn read_range(&self, items: Range<usize>) -> Result<ReadGuard<'_, [T]>, Error> {
        let (bytes, _) = self.range.location.items::<T>(items, "read a range")?;
        let pin = self.range.acquire(Some(bytes), Access::Read)?;
        // SAFETY: the pin has loaded these items, and writing them takes an exclusive borrow.
        Ok(unsafe { lend(pin) })
    }

    /// As [`Tracked::write`](crate::pager::Tracked::write).
    ///
    /// # Errors
    ///
    /// As [`read`](Self::read), and [`PermissionDenied`](ErrorKind::PermissionDenied) for weights.
    pub fn write(&mut self) -> Result<WriteGuard<'_, [T]>, Error> {
        self.check_writable("write")?;
        let pin = self.range.acquire(None, Access::Write)?;
        // SAFETY: the pin has loaded all the items, which are this tensor's alone.
        Ok(unsafe { lend_mut(pin) })
    }

    /// As [`Tracked::write_range`](crate::pager::Tracked::write_range).
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write) and [`read_range`](Self::read_range).
    pub fn write_range(&mut self, items: Range<usize>) -> Result<WriteGuard<'_, [T]>, Error> {
        self.check_writable("write a range")?;
        let (bytes, _) = self.range.location.items::<T>(items, "write a range")?;
        let pin = self.range.acquire(Some(bytes), Access::Write)?;
        // SAFETY: the pin has loaded these items, which are this tensor's alone.
        Ok(unsafe { lend_mut(pin) })
    }

    /// As [`Tracked::overwrite`](crate::pager::Tracked::overwrite).
    ///
    /// # Errors
    ///
    /// As [`write`](Self::write). After an I/O error the contents are unspecified.
    pub fn overwrite(&mut self) -> Result<WriteGuard<'_, [T]>, Error> {
        self.check_writable("overwrite")?;
        let pin = self.range.overwrite_direct()?;
        // SAFETY: the pin has made all the items resident, which are this tensor's alone.
        Ok(unsafe { lend_mut(pin) })
    }

    /// Sets every item to zero, and frees their RAM without writing them. It keeps its storage.
    ///
    /// # Errors
    ///
    /// [`Busy`](ErrorKind::Busy) while it is [`Pinned`](crate::pager::Pinned), and
    /// [`PermissionDenied`](ErrorKind::PermissionDenied) for weights. If its memory is locked, that is
    /// an error too, and the contents are then unspecified.
    pub fn discard(&mut self) -> Result<(), Error> {
        self.check_writable("discard")?;
        self.range.check_unpinned()?;
        // SAFETY: it is borrowed exclusively, and has no owned pin.
        unsafe { self.range.blank() }
    }

    /// As [`Tracked::prefetch`](crate::pager::Tracked::prefetch).
    pub fn prefetch(&self) {
        self.range.prefetch();
    }

    /// As [`Tracked::evict`](crate::pager::Tracked::evict).
    ///
    /// # Errors
    ///
    /// When it cannot be written. It then stays in RAM.
    pub fn evict(&self) -> Result<(), Error> {
        self.range.evict()
    }

    fn check_writable(&self, operation: &'static str) -> Result<(), Error> {
        let cause = "weights are read-only; take a tensor from a DirectSwap";
        let refused = Error::new(ErrorKind::PermissionDenied, operation, cause);
        self.block.as_ref().map(drop).ok_or(refused)
    }
}

/// # Safety
///
/// `pin` is on resident items, which nothing writes while it lives.
unsafe fn lend<T: Pod>(pin: Pin<'_>) -> ReadGuard<'_, [T]> {
    // SAFETY: the caller's contract is the same.
    ReadGuard::new(bytemuck::cast_slice(unsafe { pin.as_ptr().as_ref() }), pin)
}

/// # Safety
///
/// `pin` is on resident items, which nothing else reaches while it lives.
unsafe fn lend_mut<T: Pod>(pin: Pin<'_>) -> WriteGuard<'_, [T]> {
    // SAFETY: the caller's contract is the same.
    WriteGuard::new(bytemuck::cast_slice_mut(unsafe { pin.as_ptr().as_mut() }), pin)
}

impl<T> Drop for Direct<T> {
    fn drop(&mut self) {
        // SAFETY: no guard is left, and the pointers of owned pins end with the tensor.
        if self.block.is_some() && unsafe { self.range.blank() }.is_err() {
            // The next tensor there would not be zero.
            mem::forget(self.block.take());
        }
    }
}

impl<T> fmt::Debug for Direct<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Direct")
            .field("id", &self.range.id)
            .field("len", &self.range.location.len)
            .field("bypasses_cache", &self.bypasses_cache)
            .finish_non_exhaustive()
    }
}
