//! The buffers that a pager can track, and how it finds their bytes.

use alloc::sync::Arc;
use core::ops::{Deref, Range};

use bytemuck::Pod;

use super::{PagedStore, Pages};
use crate::{
    BackingStore, StoreAllocator,
    collection::{for_collections, range_in_store},
};

/// What a [`Pager`](super::Pager) can track: a [`Buffer`](crate::Buffer), [`Vec`](crate::Vec) or
/// boxed slice of plain data in a [`PagedStore`], or a view of a weight file.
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

macro_rules! locate_blocks {
    ($($block:ty),*) => {$(
        impl<T: Pod, A: StoreAllocator<Store: PagedStore>> Locate for $block {
            fn locate(&self) -> Location {
                let allocator = Self::allocator(self);
                let store = allocator.store();
                Location {
                    pages: store.pages(),
                    mapping_len: store.region().len(),
                    // A guard lends only the items, so a `Vec`'s spare capacity is never used.
                    bytes: range_in_store(store, self),
                    writable: true,
                    discardable: allocator.keeps_leaked_blocks(),
                }
            }
        }
    )*};
}

for_collections!(locate_blocks);
