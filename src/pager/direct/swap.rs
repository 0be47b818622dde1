//! The file that writable direct tensors are evicted to.
#![allow(unsafe_code, reason = "frees the blocks of an arena")]

use core::{alloc::Layout, fmt, ptr::NonNull};

use bytemuck::Pod;

use super::{Direct, Mirrors, mirrors::OPERATION};
use crate::{
    Allocator, Arena, BackingStore, Error, ErrorKind, Handle,
    backends::{AsPath, Swap},
    pager::Pager,
    sys::memory::page_size,
};

/// A file without a name, for [`Direct`] tensors that can be written.
///
/// ```
/// use stowage::pager::{DirectSwap, Pager};
///
/// # let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
/// let (swap, pager) = (DirectSwap::new_in(directory, 1 << 30)?, Pager::new(4 << 20)?);
/// let mut state = swap.zeroed::<f32>(&pager, 100_000)?;
/// state.write()?[7] = 1.0;
/// state.evict()?;
/// assert_eq!(state.read()?[6..8], [0.0, 1.0]);
/// # Ok::<(), stowage::Error>(())
/// ```
pub struct DirectSwap {
    /// It places tensors and reserves their storage. Its mapping is never touched, so the page cache
    /// has nothing that could be written over a direct write.
    arena: Handle<Swap>,
    mirrors: Mirrors,
}

impl DirectSwap {
    /// Makes a sparse file of `capacity` bytes in `dir`. It goes with the last of its tensors.
    ///
    /// # Errors
    ///
    /// As [`Swap::new_in`].
    pub fn new_in(dir: impl AsPath, capacity: usize) -> Result<Self, Error> {
        let arena = Arena::new(Swap::new_in(dir, capacity)?)?.into_handle();
        Ok(Self { arena, mirrors: Mirrors::default() })
    }

    /// Makes a tensor of `len` zeros under `pager`. It starts on a page and takes whole pages. Their
    /// storage is reserved now, and once the tensor is dropped it stays reserved for the next ones.
    ///
    /// # Errors
    ///
    /// [`OutOfSpace`](ErrorKind::OutOfSpace) when the capacity is used up, and
    /// [`StorageFull`](ErrorKind::StorageFull) when the disk is.
    pub fn zeroed<T: Pod>(&self, pager: &Pager, len: usize) -> Result<Direct<T>, Error> {
        let too_large = |_| Error::invalid_input(OPERATION, "the size is over isize::MAX bytes");
        let items = Layout::array::<T>(len).map_err(too_large)?;
        let layout = items.align_to(page_size()).map_err(too_large)?.pad_to_align();
        let refused = Error::new(ErrorKind::OutOfSpace, OPERATION, "the swap file is full");
        let start =
            self.arena.allocate(layout).map_err(|_| self.arena.last_error().unwrap_or(refused))?;
        let block = Block { arena: self.arena.clone(), start: start.cast(), layout };
        let store = self.arena.store();
        let file = (store.file.mapping().fd(), store.region().len() as u64);
        self.mirrors.track_block(pager, file, block, items.size())
    }
}

impl fmt::Debug for DirectSwap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DirectSwap").field("stats", &self.arena.stats()).finish_non_exhaustive()
    }
}

/// Whole pages of a swap file.
pub(super) struct Block {
    arena: Handle<Swap>,
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the pointer only names the block to an arena that threads may share.
unsafe impl Send for Block {}
// SAFETY: as for `Send`.
unsafe impl Sync for Block {}

impl Block {
    /// Where it starts in the file. An empty block starts at 0.
    pub fn offset(&self) -> u64 {
        let offset = self.arena.offset_of(self.start.as_ptr()).filter(|_| self.layout.size() > 0);
        offset.unwrap_or(0) as u64
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: the arena gave out this block with this layout.
        unsafe { self.arena.deallocate(self.start, self.layout) }
    }
}
