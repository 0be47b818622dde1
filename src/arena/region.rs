//! The step between offsets and pointers, and the two things done to a store's bytes: zeroing them
//! and, under AddressSanitizer, poisoning the free ones.

use core::{ops::Range, ptr::NonNull};

use super::raw::Fill;
use crate::{BackingStore, Capabilities, Error};

/// A store's addresses. Every block's pointer derives from it.
#[derive(Clone, Copy)]
pub(super) struct Region(NonNull<[u8]>);

// SAFETY: it is only an address and a length. Its methods that access memory are unsafe.
unsafe impl Send for Region {}
// SAFETY: as for `Send`.
unsafe impl Sync for Region {}

impl Region {
    /// The region and the granule of `store`, if they are usable.
    pub(super) fn of(store: &impl BackingStore) -> Result<(Self, usize), Error> {
        let (region, granule) = (store.region(), store.granule());
        let refuse = |cause| Err(Error::invalid_input("create an allocator", cause));
        if region.is_empty() {
            refuse("the store's capacity is 0")
        } else if isize::try_from(region.len()).is_err() {
            refuse("the store's capacity is over isize::MAX")
        } else if !granule.is_power_of_two() {
            refuse("the store's granule is not a power of two")
        } else {
            Ok((Self(region), granule))
        }
    }

    #[inline]
    pub(super) fn address(self) -> usize {
        self.0.addr().get()
    }

    #[inline]
    pub(super) fn len(self) -> usize {
        self.0.len()
    }

    /// The offset of `pointer`. It is `len` or more if the pointer is outside.
    #[inline]
    pub(super) fn offset(self, pointer: *const u8) -> usize {
        pointer.addr().wrapping_sub(self.address())
    }

    /// # Safety
    ///
    /// `offset` is at most the length, and the store is alive.
    #[inline]
    pub(super) unsafe fn pointer(self, offset: usize) -> NonNull<u8> {
        // SAFETY: the result stays inside the region.
        unsafe { self.0.cast::<u8>().add(offset) }
    }

    /// As [`pointer`](Self::pointer), from an address. It takes no instruction.
    ///
    /// # Safety
    ///
    /// `address` is in the region or at its end.
    #[inline]
    pub(super) unsafe fn at_address(self, address: usize) -> NonNull<u8> {
        // SAFETY: no address of a region is null, nor is its end.
        unsafe { NonNull::new_unchecked(self.0.cast::<u8>().as_ptr().with_addr(address)) }
    }

    /// Makes `size` bytes at `offset` into a block for the user.
    ///
    /// # Safety
    ///
    /// The caller owns these bytes, which are committed.
    #[inline]
    pub(super) unsafe fn hand_out(self, offset: usize, size: usize, fill: Fill) -> NonNull<u8> {
        self.unpoison(offset..offset + size);
        if fill == Fill::Zeros {
            // SAFETY: the caller's contract is the same.
            unsafe { self.zero(offset..offset + size) };
        }
        // SAFETY: committed bytes are inside the region.
        unsafe { self.pointer(offset) }
    }

    /// The offset of a block that the user has given up. That of an empty block means nothing.
    #[inline]
    pub(super) fn take_back(self, block: NonNull<u8>, size: usize) -> usize {
        let offset = self.offset(block.as_ptr());
        self.poison(offset..offset.wrapping_add(size));
        offset
    }

    /// # Safety
    ///
    /// The caller owns `range`, which is committed.
    #[inline]
    pub(super) unsafe fn zero(self, range: Range<usize>) {
        self.unpoison(range.clone());
        // SAFETY: committed memory is writable, and nobody else uses this range.
        unsafe { self.pointer(range.start).write_bytes(0, range.end - range.start) };
    }

    /// Zeroes `range` except for `zeros`, a part that `store` committed as zero and that has not
    /// been handed out since.
    ///
    /// # Safety
    ///
    /// As for [`zero`](Self::zero).
    pub(super) unsafe fn zero_around(
        self,
        range: Range<usize>,
        zeros: Range<usize>,
        store: &impl BackingStore,
    ) {
        let trusted = !zeros.is_empty() && !exposed(store);
        let zeros = if trusted { zeros } else { range.end..range.end };
        // SAFETY: both parts lie in `range`.
        unsafe {
            self.zero(range.start..zeros.start);
            self.zero(zeros.end..range.end);
        }
    }

    /// Makes AddressSanitizer report any access to `range`.
    #[inline]
    pub(super) fn poison(self, range: Range<usize>) {
        self.set_poison(range, true);
    }

    #[inline]
    pub(super) fn unpoison(self, range: Range<usize>) {
        self.set_poison(range, false);
    }

    #[cfg(not(stowage_asan))]
    #[inline]
    fn set_poison(self, _: Range<usize>, _: bool) {}

    #[cfg(stowage_asan)]
    fn set_poison(self, range: Range<usize>, poisoned: bool) {
        unsafe extern "C" {
            safe fn __asan_poison_memory_region(start: *const u8, len: usize);
            safe fn __asan_unpoison_memory_region(start: *const u8, len: usize);
        }
        let set =
            if poisoned { __asan_poison_memory_region } else { __asan_unpoison_memory_region };
        set(self.0.cast::<u8>().as_ptr().wrapping_add(range.start), range.len());
    }
}

/// Whether someone else may have written to free memory. A store that panics may have.
fn exposed(store: &impl BackingStore) -> bool {
    super::unwind::contain(|| store.capabilities().contains(Capabilities::EXPOSED)).unwrap_or(true)
}

/// The methods that relate pointers to the store, given the way from `self` to it and its region.
macro_rules! region_methods {
    (|$this:ident| $store:expr, $region:expr) => {
        /// The store that holds the blocks.
        pub fn store(&$this) -> &S {
            $store
        }

        /// Whether `pointer` lies in the store. That of an empty block need not.
        pub fn contains<T: ?Sized>(&$this, pointer: *const T) -> bool {
            $this.offset_of(pointer).is_some()
        }

        /// The distance of `pointer` from the store's start, which in a file-backed store is its
        /// file offset. `None` if it lies outside.
        pub fn offset_of<T: ?Sized>(&$this, pointer: *const T) -> Option<usize> {
            Some($region.offset(pointer.cast())).filter(|&offset| offset < $region.len())
        }

        /// The pointer to the byte at `offset`. `None` if that is past the capacity.
        pub fn pointer_at(&$this, offset: usize) -> Option<core::ptr::NonNull<u8>> {
            // SAFETY: the offset is inside the region.
            (offset < $region.len()).then(|| unsafe { $region.pointer(offset) })
        }

        /// The address at which a device sees `pointer`, if the store has one for it.
        pub fn device_address<T: ?Sized>(&$this, pointer: *const T) -> Option<u64> {
            $this.store().device_address($this.offset_of(pointer)?)
        }
    };
}
