//! The buffers that a pager can track, and how it finds their bytes.

use alloc::sync::Arc;
use core::ops::{Deref, Range};

use bytemuck::Pod;

use super::{PagedStore, Pages};
use crate::{BackingStore, Box, Buffer, StoreAllocator, Vec};

/// What a [`Pager`](super::Pager) can track: a [`Buffer`], [`Vec`] or boxed slice of plain data in
/// a [`PagedStore`], or a view of a weight file.
///
/// Other stores cannot be paged, so this does not compile:
///
/// ```compile_fail,E0277
/// use stowage::{Arena, Buffer, backends::Heap, pager::Pager};
///
/// let arena = Arena::new(Heap::new(1 << 20)?)?;
/// Pager::new(1 << 20)?.track(Buffer::<f32, _>::zeroed_in(100, &arena)?);
/// # Ok::<(), stowage::Error>(())
/// ```
pub trait Trackable: Deref + Locate {}

impl<B: Deref + Locate> Trackable for B {}

/// Seals [`Trackable`]. Discarding relies on it: a discardable location is plain data that the buffer
/// owns, and stays put for as long as only the buffer's target is lent out.
pub trait Locate {
    fn locate(&self) -> Location;
}

/// Where a buffer's bytes are.
#[allow(missing_debug_implementations, reason = "users cannot name it")]
pub struct Location {
    pub(crate) pages: Arc<dyn Pages>,
    pub(crate) mapping_len: usize,
    pub(crate) bytes: Range<usize>,
    pub(crate) writable: bool,
    /// Leaking the buffer keeps its bytes from being handed out again, which a discard that fails
    /// relies on.
    pub(crate) discardable: bool,
}

impl Location {
    /// The block of `count` items at `start`, which `allocator` handed out.
    fn of_block<T: Pod, A>(allocator: &A, start: *const T, count: usize) -> Self
    where
        A: StoreAllocator<Store: PagedStore>,
    {
        let (store, len) = (allocator.store(), count * size_of::<T>());
        let region = store.region();
        // An empty block is not in the region.
        let start = if len == 0 { 0 } else { start.addr() - region.addr().get() };
        Self {
            pages: store.pages(),
            mapping_len: region.len(),
            bytes: start..start + len,
            writable: true,
            discardable: allocator.keeps_leaked_blocks(),
        }
    }
}

impl<T: Pod, A: StoreAllocator<Store: PagedStore>> Locate for Buffer<T, A> {
    fn locate(&self) -> Location {
        Location::of_block(self.allocator(), self.as_ptr(), self.len())
    }
}

impl<T: Pod, A: StoreAllocator<Store: PagedStore>> Locate for Vec<T, A> {
    fn locate(&self) -> Location {
        // A guard lends only the items, so spare capacity is never used.
        Location::of_block(self.allocator(), self.as_ptr(), self.len())
    }
}

impl<T: Pod, A: StoreAllocator<Store: PagedStore>> Locate for Box<[T], A> {
    fn locate(&self) -> Location {
        Location::of_block(Box::allocator(self), self.as_ptr(), self.len())
    }
}
