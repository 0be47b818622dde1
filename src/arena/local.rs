//! The arena for one thread, which takes no lock.

use core::{cell::Cell, marker::PhantomData};

use lock_api::{GuardNoSend, RawMutex};

use super::{Builder, engine::Engine};
use crate::{BackingStore, Error};

/// An [`Arena`](crate::Arena) for one thread at a time. It takes no lock.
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

impl<S: BackingStore> LocalArena<S> {
    /// Makes an arena with the default options. See [`Builder`] for others.
    ///
    /// # Errors
    ///
    /// As [`Arena::new`](crate::Arena::new).
    pub fn new(store: S) -> Result<Self, Error> {
        Builder::new().build_local(store)
    }
}

impl_unwind_safe!([S] LocalArena<S>);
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
