//! A store from outside the crate, which has one piece of bookkeeping memory to give.

use std::{cell::Cell, ops::Range, ptr::NonNull};

pub struct Outside {
    region: NonNull<[u8]>,
    /// The most bookkeeping memory that it gives.
    allowance: usize,
    asked: Cell<Option<usize>>,
}

impl Outside {
    /// # Safety
    ///
    /// `region` outlives the store, and nothing else uses it.
    pub unsafe fn new(region: NonNull<[u8]>, allowance: usize) -> Self {
        Self { region, allowance, asked: Cell::new(None) }
    }

    /// The bytes of bookkeeping memory that the arena asked for.
    pub fn asked(&self) -> usize {
        self.asked.get().unwrap()
    }

    fn give(&self, len: usize) -> NonNull<[u8]> {
        assert_eq!(self.asked.replace(Some(len)), None, "asked for bookkeeping memory twice");
        assert!(len <= self.allowance, "asked for {len} bytes, and {} before", self.allowance);
        let words = NonNull::from(vec![0_u64; len.div_ceil(8)].leak());
        NonNull::slice_from_raw_parts(words.cast(), len)
    }
}

unsafe fn release(memory: NonNull<[u8]>) {
    let words = NonNull::slice_from_raw_parts(memory.cast::<u64>(), memory.len().div_ceil(8));
    // SAFETY: `give` leaked exactly these words.
    drop(unsafe { Box::from_raw(words.as_ptr()) });
}

macro_rules! store_of {
    ($($library:ident),*) => {$(
        // SAFETY: the region is the store's alone, and nothing is claimed of its contents.
        unsafe impl $library::BackingStore for Outside {
            fn region(&self) -> NonNull<[u8]> {
                self.region
            }

            fn granule(&self) -> usize {
                4096
            }

            fn capabilities(&self) -> $library::Capabilities {
                $library::Capabilities::RESERVES
            }

            unsafe fn commit(&self, _: Range<usize>) -> Result<$library::Contents, $library::Error> {
                Ok($library::Contents::Unknown)
            }

            fn bookkeeping(&self, len: usize) -> Result<$library::Bookkeeping, $library::Error> {
                // SAFETY: the memory is new, zeroed and aligned to 8, and `release` frees it.
                Ok(unsafe { $library::Bookkeeping::from_raw(self.give(len), release) })
            }
        }
    )*};
}

store_of!(released, today);
