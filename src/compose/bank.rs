//! How a fallback tells whose a block is.

use core::ptr::NonNull;

use crate::Allocator;

/// An allocator that knows which addresses its blocks can have, so that it can be part of a
/// [`Fallback`](crate::Fallback).
///
/// For an allocator of your own whose blocks can lie anywhere, an empty `unsafe impl` is enough.
///
/// # Safety
///
/// The answer for an address does not change while a block of the fallback is live there.
pub unsafe trait Bank: Allocator {
    /// The length of the range that the allocator takes blocks from and that contains `address`, if
    /// there is one. It is `usize::MAX` if blocks can lie anywhere.
    ///
    /// Where one store was cut from another, both contain the address, and the shorter range wins.
    fn range_len(&self, address: NonNull<u8>) -> Option<usize> {
        let _ = address;
        Some(usize::MAX)
    }
}

// SAFETY: a reference allocates from the allocator that it points to.
unsafe impl<A: Bank + ?Sized> Bank for &A {
    fn range_len(&self, address: NonNull<u8>) -> Option<usize> {
        (**self).range_len(address)
    }
}

// SAFETY: the answer is a constant.
#[cfg(feature = "alloc")]
unsafe impl Bank for allocator_api2::alloc::Global {}

// SAFETY: the answer is a constant.
#[cfg(feature = "std")]
unsafe impl Bank for allocator_api2::alloc::System {}
