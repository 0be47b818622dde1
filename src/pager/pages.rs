//! What the pager needs from the memory under it.
#![allow(unsafe_code, reason = "declares the contract for discarding")]

use alloc::sync::Arc;
use core::ops::Range;

use crate::{BackingStore, Error};

/// Moves parts of one mapping between RAM and storage.
///
/// Ranges are byte offsets into the mapping. All calls but [`discard`](Self::discard) keep the
/// contents: they may come from any thread, while the range is in use, and after it was freed.
pub trait Pages: Send + Sync {
    /// Readies the mapping for a pager with `budget` bytes, and returns the size of a *frame*: the
    /// aligned unit in which it is loaded, evicted and counted. The same budget gets the same answer.
    fn prepare(&self, budget: usize) -> usize;

    /// Brings whole frames into RAM, and nothing beyond them.
    ///
    /// # Errors
    ///
    /// When they cannot be read.
    fn load(&self, range: Range<usize>) -> Result<(), Error>;

    /// Writes what has changed in whole frames, and frees their RAM.
    ///
    /// # Errors
    ///
    /// When they cannot be written.
    fn evict(&self, range: Range<usize>) -> Result<(), Error>;

    /// Whether `range` is known to hold nothing, in RAM or on storage.
    fn is_blank(&self, range: Range<usize>) -> bool {
        let _ = range;
        false
    }

    /// Forgets the contents of as much of `range` as it can without writing them, and returns that
    /// part. It then holds any initialised bytes, and loading it reads nothing.
    ///
    /// # Errors
    ///
    /// When the storage could not be reserved again. The range must then be neither used nor freed
    /// until another `discard` of it succeeds.
    ///
    /// # Safety
    ///
    /// The caller owns `range` exclusively, and it holds plain data. It may span several blocks.
    unsafe fn discard(&self, range: Range<usize>) -> Result<Range<usize>, Error> {
        Ok(range.start..range.start)
    }

    /// The kernel's page cache, if the mapping is in it. This is not part of the public interface.
    #[doc(hidden)]
    fn page_cache(&self) -> Option<&dyn PageCache> {
        None
    }

    /// The pager's own memory, if the mapping is that. This is not part of the public interface.
    #[doc(hidden)]
    fn own_memory(&self) -> Option<&dyn OwnMemory> {
        None
    }
}

/// Memory that has a file's bytes only once they are copied in. Users cannot name this trait.
///
/// All ranges are whole pages.
pub trait OwnMemory {
    /// The size of a page.
    fn page(&self) -> usize;

    /// Readies `range`, which has frames of `frame` bytes, and reads its `stored` parts.
    ///
    /// # Errors
    ///
    /// When they cannot be read. They may then hold anything.
    ///
    /// # Safety
    ///
    /// Nothing else uses `range`, and its contents do not matter.
    unsafe fn fill(
        &self,
        range: Range<usize>,
        frame: usize,
        stored: &[Range<usize>],
    ) -> Result<(), Error>;

    /// Writes `range` to the file.
    ///
    /// # Errors
    ///
    /// When it cannot be written.
    ///
    /// # Safety
    ///
    /// Nothing else uses `range`.
    unsafe fn save(&self, range: Range<usize>) -> Result<(), Error>;

    /// Frees the RAM of `range`, which makes it zero.
    ///
    /// # Errors
    ///
    /// When some of it is locked. Other parts may be zero by then.
    ///
    /// # Safety
    ///
    /// As [`fill`](Self::fill).
    unsafe fn empty(&self, range: Range<usize>) -> Result<(), Error>;
}

/// What more the pager can ask of a file that the kernel maps. Users cannot name this trait.
pub trait PageCache {
    /// The size of a page, and of the largest folio.
    fn units(&self) -> (usize, usize);

    /// Whether the file is in RAM, so that evicting frees nothing.
    fn is_ram(&self) -> bool;

    /// False if no page of `range` is in RAM.
    fn may_be_cached(&self, range: Range<usize>) -> bool;

    /// As [`Pages::load`], with a folio for each page.
    ///
    /// # Errors
    ///
    /// When they cannot be read.
    fn load_pages(&self, range: Range<usize>) -> Result<(), Error>;

    /// Brings the whole pages of `range` into RAM as zeros, in folios of at most `folio` bytes, so
    /// that loading reads nothing. Where that fails they are left as they were.
    ///
    /// # Safety
    ///
    /// As [`Pages::discard`].
    unsafe fn fill_with_zeros(&self, range: Range<usize>, folio: usize);

    /// Turns the kernel's read-ahead off until a matching [`leave`](Self::leave).
    fn enter(&self);

    /// After the last of these, the mapping behaves as it did before it was prepared.
    fn leave(&self);
}

/// Keeps the read-ahead of a mapping off for as long as it lives.
pub(crate) struct Entered(Arc<dyn Pages>);

impl Entered {
    pub(crate) fn new(pages: Arc<dyn Pages>) -> Self {
        pages.page_cache().inspect(|cache| cache.enter());
        Self(pages)
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        self.0.page_cache().inspect(|cache| cache.leave());
    }
}

/// A store whose blocks a [`Pager`](super::Pager) can track.
///
/// # Safety
///
/// The offsets of [`pages`](Self::pages) are those of the store's region, and its
/// [`discard`](Pages::discard) changes no byte outside the range that it is given.
pub unsafe trait PagedStore: BackingStore {
    /// A shared owner of the mapping, the same one every time. It may outlive the store.
    fn pages(&self) -> Arc<dyn Pages>;
}

// SAFETY: the box has the region of the store in it.
unsafe impl<S: PagedStore + ?Sized> PagedStore for alloc::boxed::Box<S> {
    fn pages(&self) -> Arc<dyn Pages> {
        (**self).pages()
    }
}
