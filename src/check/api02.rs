//! The bridges between the `Allocator` traits of allocator-api2 0.2 and 0.4.
#![allow(unsafe_code, reason = "implements allocators")]

use core::{alloc::Layout, ptr::NonNull};

use allocator_api2::alloc as v04;
use allocator_api2_02::alloc as v02;

use super::{Checked, Failing};

/// Lets the kit take an allocator of the allocator-api2 0.2 line, such as bumpalo's.
///
/// ```
/// use stowage::check::{Api02, Checked};
///
/// let bump = bumpalo::Bump::new();
/// let checked = Checked::new(Api02::new(&bump));
/// drop(stowage::Box::new_in(7, &checked));
/// checked.finish()?;
/// # Ok::<(), stowage::check::Violation>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Api02<A>(A);

impl<A: v02::Allocator> Api02<A> {
    /// Wraps `allocator`.
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }

    /// The wrapped allocator.
    pub fn inner(&self) -> &A {
        &self.0
    }
}

/// Implements the trait of line `$to` by calling that of line `$from` on `self` or on its field.
macro_rules! bridge {
    ($from:ident => $to:ident for $wrapper:ident $(.$field:tt)?) => {
        // SAFETY: the two traits have the same contract, and every call is passed on unchanged.
        unsafe impl<A: $from::Allocator> $to::Allocator for $wrapper<A> {
            bridge!(@allocate $from $to allocate $($field)?);
            bridge!(@allocate $from $to allocate_zeroed $($field)?);
            bridge!(@resize $from $to grow $($field)?);
            bridge!(@resize $from $to grow_zeroed $($field)?);
            bridge!(@resize $from $to shrink $($field)?);

            unsafe fn deallocate(&self, start: NonNull<u8>, layout: Layout) {
                // SAFETY: the caller's contract is the same.
                unsafe { $from::Allocator::deallocate(&(*self)$(.$field)?, start, layout) }
            }
        }
    };
    (@allocate $from:ident $to:ident $method:ident $($field:tt)?) => {
        fn $method(&self, layout: Layout) -> Result<NonNull<[u8]>, $to::AllocError> {
            $from::Allocator::$method(&(*self)$(.$field)?, layout).map_err(|_| $to::AllocError)
        }
    };
    (@resize $from:ident $to:ident $method:ident $($field:tt)?) => {
        unsafe fn $method(
            &self,
            start: NonNull<u8>,
            old: Layout,
            new: Layout,
        ) -> Result<NonNull<[u8]>, $to::AllocError> {
            // SAFETY: the caller's contract is the same.
            unsafe { $from::Allocator::$method(&(*self)$(.$field)?, start, old, new) }
                .map_err(|_| $to::AllocError)
        }
    };
}

bridge!(v02 => v04 for Api02.0);
bridge!(v04 => v02 for Checked);
bridge!(v04 => v02 for Failing);
