//! What keeps a range in RAM: guards that borrow their buffer, and pins that do not.
#![allow(unsafe_code, reason = "gives out a raw pointer")]

use alloc::sync::Arc;
use core::{
    fmt,
    mem::ManuallyDrop,
    ops::{Deref, DerefMut, Range},
    ptr::NonNull,
};

use super::{policy::PinKey, scheduler::Scheduler};
use crate::region::Region;

/// Keeps a range from eviction.
pub(super) struct Pin<'a> {
    scheduler: &'a Arc<Scheduler>,
    key: PinKey,
    /// The range's addresses.
    bytes: Region,
}

impl<'a> Pin<'a> {
    /// Takes over the pin `key`, which is on `bytes` of `region`.
    pub fn new(
        scheduler: &'a Arc<Scheduler>,
        key: PinKey,
        region: Region,
        bytes: Range<usize>,
    ) -> Self {
        // SAFETY: the offset is inside the region, whose store the pinned buffer keeps alive.
        let first = unsafe { region.pointer(bytes.start.min(region.len())) };
        Self {
            scheduler,
            key,
            bytes: Region::new(NonNull::slice_from_raw_parts(first, bytes.len())),
        }
    }

    #[cfg(all(feature = "linux", target_os = "linux"))]
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        self.bytes.as_ptr()
    }
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.scheduler.unpin(self.key);
    }
}

/// Lends a [`Tracked`](super::Tracked) buffer for reading, and keeps it in RAM.
#[must_use = "the buffer may be evicted as soon as the guard is dropped"]
pub struct ReadGuard<'a, T: ?Sized> {
    pub(super) target: &'a T,
    pub(super) pin: Pin<'a>,
}

/// Lends a [`Tracked`](super::Tracked) buffer for writing, and keeps it in RAM.
#[must_use = "the buffer may be evicted as soon as the guard is dropped"]
pub struct WriteGuard<'a, T: ?Sized> {
    pub(super) target: &'a mut T,
    pub(super) pin: Pin<'a>,
}

/// Keeps a range in RAM without borrowing its buffer, for callbacks and for C. It is made from a
/// guard, and gives only a raw pointer.
///
/// ```
/// # #[cfg(all(feature = "linux", target_os = "linux"))] {
/// use stowage::{Arena, Buffer, backends::Swap, pager::{Pager, Pinned}};
///
/// # let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
/// let arena = Arena::new(Swap::new_in(directory, 1 << 30)?)?;
/// let mut output = Pager::new(4 << 20)?.track(Buffer::<u8, _>::zeroed_in(100, &arena)?);
/// let pinned = Pinned::from(output.write_range(10..20)?);
/// // SAFETY: the buffer is alive, and has no guard.
/// let callback = move || unsafe { pinned.as_ptr().as_mut().fill(7) };
/// std::thread::spawn(callback).join().unwrap();
/// assert_eq!(output.read()?[9..11], [0, 7]);
/// # }
/// # Ok::<(), stowage::Error>(())
/// ```
///
/// A buffer may have any number of them, and each counts against the budget as a guard does. One
/// that outlives its [`Tracked`](super::Tracked) buffer holds nothing, and can still be dropped.
#[must_use = "the range may be evicted as soon as the pin is dropped"]
pub struct Pinned {
    scheduler: Arc<Scheduler>,
    key: PinKey,
    bytes: Region,
}

impl Pinned {
    fn new(pin: Pin<'_>) -> Self {
        let Pin { scheduler, key, bytes } = &*ManuallyDrop::new(pin);
        let key = scheduler.lock().own_pin(*key);
        Self { scheduler: Arc::clone(scheduler), key, bytes: *bytes }
    }

    /// The bytes that the guard lent.
    ///
    /// The pointer is valid while both the pin and the tracked buffer live. Write through it only
    /// if it came from a [`WriteGuard`]. As with any raw pointer, do not write bytes that a guard
    /// lends at the same time, and do not read those that a `WriteGuard` does.
    pub fn as_ptr(&self) -> NonNull<[u8]> {
        self.bytes.as_ptr()
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        self.scheduler.unpin(self.key);
    }
}

impl fmt::Debug for Pinned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pinned").field(&self.as_ptr()).finish()
    }
}

macro_rules! lend {
    ($($guard:ident),*) => {$(
        impl<T: ?Sized> Deref for $guard<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                self.target
            }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $guard<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.target.fmt(f)
            }
        }

        impl<T: ?Sized> From<$guard<'_, T>> for Pinned {
            fn from(guard: $guard<'_, T>) -> Self {
                Self::new(guard.pin)
            }
        }
    )*};
}

lend!(ReadGuard, WriteGuard);

impl<T: ?Sized> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.target
    }
}
