//! Typed arrays cut from bookkeeping memory, so that placement and commit tracking are safe code.
#![allow(unsafe_code, reason = "turns raw bookkeeping memory into slices")]

mod bits;

use core::{
    ops::{Deref, DerefMut},
    ptr::NonNull,
};

pub(crate) use bits::Bits;
use bytemuck::Zeroable;

use crate::Bookkeeping;

/// An array that is owned like a `Box<[T]>`, in memory that someone else frees.
pub(crate) struct Table<T>(NonNull<[T]>);

// SAFETY: a table has exclusive access to its items.
unsafe impl<T: Send> Send for Table<T> {}

impl<T> Deref for Table<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: `Cutter::new` guarantees valid, zeroed memory, and zeros are valid items.
        unsafe { self.0.as_ref() }
    }
}

impl<T> DerefMut for Table<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and tables do not overlap.
        unsafe { self.0.as_mut() }
    }
}

/// The bytes that a table of `len` items takes.
pub(crate) const fn table_bytes<T>(len: usize) -> usize {
    (len * size_of::<T>()).next_multiple_of(Bookkeeping::ALIGN)
}

/// Cuts consecutive tables from one piece of memory.
pub(crate) struct Cutter(NonNull<[u8]>);

impl Cutter {
    /// # Safety
    ///
    /// `memory` is zeroed and aligned to [`Bookkeeping::ALIGN`]. It stays valid, and nothing else
    /// accesses it, while the tables are in use.
    pub(crate) unsafe fn new(memory: NonNull<[u8]>) -> Self {
        Self(memory)
    }

    pub(crate) fn cut<T: Zeroable>(&mut self, len: usize) -> Table<T> {
        const { assert!(align_of::<T>() <= Bookkeeping::ALIGN) };
        let bytes = table_bytes::<T>(len);
        let rest = self.0.len().checked_sub(bytes).expect("the geometry counts every table");
        let start = self.0.cast::<u8>();
        // SAFETY: the memory is at least `bytes` long.
        self.0 = NonNull::slice_from_raw_parts(unsafe { start.add(bytes) }, rest);
        Table(NonNull::slice_from_raw_parts(start.cast(), len))
    }
}

/// The first broken invariant that a scan of some tables found.
#[cfg(feature = "check")]
pub(crate) type Verdict = Result<(), &'static str>;

#[cfg(feature = "check")]
pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise) }
}
