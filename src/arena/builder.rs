//! Options for an arena.

use lock_api::RawMutex;

use super::{Arena, LocalArena, engine::Engine};
use crate::{BackingStore, Error};

/// Makes an [`Arena`] or a [`LocalArena`] with options.
///
/// ```
/// use stowage::{Builder, Vec, backends::Heap};
///
/// let arena = Builder::new().min_align(64).commit_limit(1 << 20).build(Heap::new(1 << 24)?)?;
/// let mut row = Vec::<f32, _>::new_in(&arena);
/// row.try_reserve(3)?;
/// assert_eq!(row.as_ptr().addr() % 64, 0);
/// assert!(row.try_reserve(1 << 20).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Builder {
    pub(super) min_align: usize,
    pub(super) retention: usize,
    pub(super) commit_limit: usize,
}

impl Builder {
    /// The defaults: blocks aligned to at least 16, and no limits.
    pub const fn new() -> Self {
        Self { min_align: 1, retention: usize::MAX, commit_limit: usize::MAX }
    }

    /// Aligns every block that is not empty to at least `align` bytes, a power of two.
    pub const fn min_align(self, align: usize) -> Self {
        Self { min_align: align, ..self }
    }

    /// Gives storage back while freeing, whenever more than `bytes` are committed and free.
    ///
    /// Only wholly free granules can be given back. Without this option they stay committed until
    /// [`trim`](Arena::trim), so that a steady workload makes no system calls.
    pub const fn retention(self, bytes: usize) -> Self {
        Self { retention: bytes, ..self }
    }

    /// Fails allocations that would commit more than `bytes`, counted in the store's granules.
    /// [`set_commit_limit`](Arena::set_commit_limit) changes it later.
    pub const fn commit_limit(self, bytes: usize) -> Self {
        Self { commit_limit: bytes, ..self }
    }

    /// Makes an arena that threads can share.
    ///
    /// # Errors
    ///
    /// As [`Arena::new`], and when the minimum alignment is not a power of two.
    pub fn build<S: BackingStore>(&self, store: S) -> Result<Arena<S>, Error> {
        self.build_with_lock(store)
    }

    /// Makes an arena that is guarded by locks of type `L`.
    ///
    /// The arena has two. One is held briefly for each operation. The other is held while the store
    /// commits or decommits, and the first is then taken inside it. If `unlock` panics, the program
    /// aborts.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_with_lock<L: RawMutex, S: BackingStore>(
        &self,
        store: S,
    ) -> Result<Arena<S, L>, Error> {
        Ok(Arena { engine: Engine::new(store, self, false)? })
    }

    /// Makes an arena for one thread.
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    pub fn build_local<S: BackingStore>(&self, store: S) -> Result<LocalArena<S>, Error> {
        Ok(LocalArena { engine: Engine::new(store, self, true)? })
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}
