//! The two general allocators: one engine, with a lock and without.

use core::{cell::Cell, fmt, marker::PhantomData};

use lock_api::{GuardNoSend, RawMutex};

use super::{Builder, Stats, engine::Engine};
use crate::{BackingStore, DefaultLock, Error};

/// A general allocator over a store, which threads can share.
///
/// It never touches the blocks that it manages, except to zero or move one when asked. When space
/// or storage is lacking, allocation fails and [`last_error`](Self::last_error) says why. Use the
/// fallible methods of a collection to see that: the others abort, as in `std`.
///
/// ```
/// use stowage::{Arena, ErrorKind, Vec, backends::Heap};
///
/// let arena = Arena::new(Heap::new(1 << 20)?)?;
/// let mut weights = Vec::new_in(&arena);
/// weights.try_reserve_exact(1000)?;
/// weights.resize(1000, 0.5_f32);
/// assert_eq!(arena.stats().live, 4000);
///
/// assert!(weights.try_reserve(1 << 20).is_err());
/// assert_eq!(arena.last_error().unwrap().kind(), ErrorKind::OutOfSpace);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// The store can be chosen at run time:
///
/// ```
/// use stowage::{Arena, BackingStore, backends::Heap};
///
/// let store: Box<dyn BackingStore + Send + Sync> = Box::new(Heap::new(1 << 20)?);
/// let arena = Arena::new(store)?;
/// # Ok::<(), stowage::Error>(())
/// ```
pub struct Arena<S, L = DefaultLock> {
    pub(super) engine: Engine<S, L>,
}

/// An [`Arena`] for one thread at a time. It takes no lock.
///
/// ```
/// use stowage::{LocalArena, backends::Heap};
///
/// let arena = LocalArena::new(Heap::new(1 << 20)?)?;
/// let mut names = hashbrown::HashMap::new_in(&arena);
/// names.insert("input", 0);
/// # Ok::<(), stowage::Error>(())
/// ```
pub struct LocalArena<S> {
    pub(super) engine: Engine<S, NoLock>,
}

impl<S: BackingStore> Arena<S> {
    /// Makes an arena with the default options. See [`Builder`] for others.
    ///
    /// # Errors
    ///
    /// When the store is too small for a block, is larger than 1 TiB, or has no memory for the
    /// arena's tables.
    pub fn new(store: S) -> Result<Self, Error> {
        Builder::new().build(store)
    }
}

impl<S: BackingStore> LocalArena<S> {
    /// Makes an arena with the default options. See [`Builder`] for others.
    ///
    /// # Errors
    ///
    /// As [`Arena::new`].
    pub fn new(store: S) -> Result<Self, Error> {
        Builder::new().build_local(store)
    }
}

macro_rules! impl_arena {
    ([$($generics:tt)*] $type:ty, $name:literal) => {
        impl<$($generics)*> $type {
            /// Gives the storage of wholly free granules back, and returns how many bytes that
            /// was. It is 0 if the store cannot [decommit](crate::Capabilities::DECOMMIT).
            ///
            /// # Errors
            ///
            /// The store's error. What it did not give back stays committed and usable.
            pub fn trim(&self) -> Result<usize, Error> {
                self.engine.trim()
            }

            /// The counters. It takes time in proportion to the number of free ranges.
            pub fn stats(&self) -> Stats {
                self.engine.stats()
            }

            /// Why the latest failed allocation failed. A success does not clear it.
            pub fn last_error(&self) -> Option<Error> {
                self.engine.locked(|state| state.last_error)
            }

            /// Changes or lifts the [commit limit](Builder::commit_limit). Memory that is already
            /// committed stays usable, even if it is over the new limit.
            pub fn set_commit_limit(&self, bytes: Option<usize>) {
                self.engine.locked(|state| state.commit_limit = bytes.unwrap_or(usize::MAX));
            }

            region_methods!(|self| &self.engine.store, self.engine.region);

            /// Scans all the arena's tables for a broken invariant, as a double free or a wrong
            /// layout leaves behind. No other thread may be in the middle of an allocation.
            ///
            /// # Errors
            ///
            /// [`InvalidData`](crate::ErrorKind::InvalidData), which names the invariant.
            #[cfg(feature = "check")]
            pub fn verify(&self) -> Result<(), Error> {
                let verdict = self.engine.locked(|state| state.ledger.verify(&state.stacks));
                verdict.map_err(|cause| Error::new(crate::ErrorKind::InvalidData, "verify", cause))
            }
        }

        impl<$($generics)*> fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple($name).field(&self.stats()).finish()
            }
        }

        impl_store_allocator!([$($generics)*] $type, |self| self.engine, &self.engine.store);
    };
}

impl_arena!([S: BackingStore, L: RawMutex] Arena<S, L>, "Arena");
impl_arena!([S: BackingStore] LocalArena<S>, "LocalArena");

/// The lock of an engine that one thread owns. It is not `Sync`, so neither is the engine.
pub(super) struct NoLock(PhantomData<Cell<()>>);

// SAFETY: no other thread can reach it, and the engine, its only user, never locks it twice.
unsafe impl RawMutex for NoLock {
    const INIT: Self = Self(PhantomData);

    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {}

    #[inline]
    fn try_lock(&self) -> bool {
        true
    }

    #[inline]
    unsafe fn unlock(&self) {}
}
