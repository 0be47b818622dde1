//! The buffers that a pager can track, and how it finds their bytes.
#![allow(unsafe_code, reason = "finds the items of a buffer, and decommits one that is freed")]

use alloc::sync::Arc;
use core::{
    ops::{Deref, Range},
    ptr::NonNull,
};

use bytemuck::Pod;

use super::{PagedStore, Pages};
use crate::{
    Allocator, Error, StoreAllocator,
    collection::{for_collections, range_in_store},
    region::Region,
    tensor::{InStore, TensorBase},
};

/// What a [`Pager`](super::Pager) can track: a [`Buffer`](crate::Buffer), [`Vec`](crate::Vec) or
/// boxed slice of plain data in a [`PagedStore`], a view of a weight file, or a
/// [tensor](crate::tensor::TensorBase) that holds one of these or such a store.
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

/// Seals [`Trackable`].
///
/// # Safety
///
/// The location's bytes are those of the buffer's target, which is a slice of plain data. They stay
/// put for as long as only the target is lent out. If the buffer can lend them mutably, the location
/// is writable and the buffer has its owned bytes to itself.
pub unsafe trait Locate {
    fn locate(&self) -> Location;

    /// As [`StoreAllocator::decommit_doomed`]. Unless it is `urgent`, a buffer may decline.
    ///
    /// # Safety
    ///
    /// `bytes` lies in the location's owned bytes, and is not touched again before the buffer is
    /// dropped.
    unsafe fn decommit(&self, bytes: Range<usize>, urgent: bool) -> bool {
        let _ = (bytes, urgent);
        false
    }
}

/// Where a buffer's bytes are. Ranges are offsets into the region.
#[allow(missing_debug_implementations, reason = "users cannot name it")]
#[derive(Clone)]
pub struct Location {
    pub(crate) pages: Arc<dyn Pages>,
    pub(crate) region: Region,
    pub(crate) bytes: Range<usize>,
    /// The number of items in them.
    pub(crate) len: usize,
    /// The bytes, and padding around them that nothing else can ever use.
    pub(crate) owned: Range<usize>,
    /// The step in which the store discards.
    pub(crate) granule: usize,
    pub(crate) writable: bool,
    /// Its owner can resize it while it is not tracked, which may move it.
    pub(crate) resizable: bool,
    /// Leaking the buffer keeps its bytes from being handed out again, which a discard that fails
    /// relies on.
    pub(crate) discardable: bool,
}

impl Location {
    /// The location of `items`, which lie in `store` and cannot be discarded.
    fn in_store<T>(store: &impl PagedStore, items: &[T]) -> Self {
        let bytes = range_in_store(store, items);
        Self {
            pages: store.pages(),
            region: Region::new(store.region()),
            owned: bytes.clone(),
            bytes,
            len: items.len(),
            granule: store.granule(),
            writable: true,
            resizable: false,
            discardable: false,
        }
    }

    /// Tells the mapping from all others, for as long as something holds its pages.
    pub(super) fn mapping(&self) -> usize {
        Arc::as_ptr(&self.pages).addr()
    }

    /// Whether decommitting is known to cover all that a discard can leave without storage.
    pub(super) fn can_decommit(&self) -> bool {
        // The kernel's files discard in folios. A store around one of them may have other granules.
        self.discardable && self.pages.page_cache().is_some_and(|it| it.units().1 == self.granule)
    }

    /// The bytes of some of the buffer's items, which are `T`, and a pointer to them.
    ///
    /// The pointer derives from the region, so making it disturbs no other pointer into the buffer.
    pub(super) fn items<T>(
        &self,
        items: Range<usize>,
        operation: &'static str,
    ) -> Result<(Range<usize>, NonNull<[T]>), Error> {
        if items.start > items.end || items.end > self.len {
            return Err(Error::invalid_input(operation, "the range is not inside the buffer"));
        }
        let byte = |item| self.bytes.start + item * size_of::<T>();
        let bytes = byte(items.start)..byte(items.end);
        let first = match self.bytes.is_empty() {
            true => NonNull::dangling(),
            // SAFETY: the offset lies in the buffer or at its end, and so in the region.
            false => unsafe { self.region.pointer(bytes.start).cast() },
        };
        Ok((bytes, NonNull::slice_from_raw_parts(first, items.len())))
    }
}

/// Whether a collection can change its length. A box can by way of a `Vec`.
trait Resizable {
    const IS: bool = true;
}

impl<T, A: Allocator> Resizable for crate::Vec<T, A> {}
impl<T, A: Allocator> Resizable for crate::Box<[T], A> {}
impl<T, A: Allocator> Resizable for crate::Buffer<T, A> {
    const IS: bool = false;
}

macro_rules! locate_blocks {
    ($($block:ty),*) => {$(
        // SAFETY: the collection owns its block, which moves only when it is resized.
        unsafe impl<T: Pod, A: StoreAllocator<Store: PagedStore>> Locate for $block {
            fn locate(&self) -> Location {
                let allocator = Self::allocator(self);
                // A guard lends only the items, so a `Vec`'s spare capacity is never used.
                let mut location = Location::in_store(allocator.store(), self);
                location.resizable = <Self as Resizable>::IS;
                location.discardable = allocator.keeps_leaked_blocks();
                // The arena may count padding as zero, and only the kernel's discards keep it so.
                if location.can_decommit() {
                    location.owned.end = location.bytes.start + allocator.padded_len(size_of_val::<[T]>(self));
                }
                location
            }

            unsafe fn decommit(&self, bytes: Range<usize>, _: bool) -> bool {
                // SAFETY: the bytes lie in the block, and dropping plain data does not touch them.
                unsafe { Self::allocator(self).decommit_doomed(bytes) }
            }
        }
    )*};
}

for_collections!(locate_blocks);

// SAFETY: the elements own their store, and lie at its start.
unsafe impl<T: Pod, S: PagedStore> Locate for InStore<T, S> {
    fn locate(&self) -> Location {
        Location::in_store(&self.store, self)
    }
}

// SAFETY: a tensor's target is that of its data.
unsafe impl<D: Locate> Locate for TensorBase<D> {
    fn locate(&self) -> Location {
        self.data.locate()
    }

    unsafe fn decommit(&self, bytes: Range<usize>, urgent: bool) -> bool {
        // SAFETY: the caller's contract is the same.
        unsafe { self.data.decommit(bytes, urgent) }
    }
}
