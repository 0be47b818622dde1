//! What an allocator knows about a request that it could not serve.

use core::{alloc::Layout, fmt};

use crate::{Error, ErrorKind};

pub(crate) const OUT_OF_SPACE: Error = Error::new(
    ErrorKind::OutOfSpace,
    "allocate",
    "no free range is large enough; free something or choose a larger capacity",
);

const FRAGMENTED: Error = Error::new(
    ErrorKind::OutOfSpace,
    "allocate",
    "enough is free, but not in one piece; free the blocks between or choose a larger capacity",
);

/// A failed allocation: what was asked, what there was, and what was lacking.
///
/// ```
/// use stowage::{Arena, Shortage, Vec, backends::Heap};
///
/// let arena = Arena::new(Heap::new(1 << 20)?)?;
/// let mut quarters: std::vec::Vec<Vec<u8, _>> =
///     (0..4).map(|_| Vec::with_capacity_in(1 << 18, &arena)).collect();
/// quarters.remove(2);
/// quarters.remove(0);
///
/// assert!(Vec::<u8, _>::new_in(&arena).try_reserve(300_000).is_err());
/// let refusal = arena.last_refusal().unwrap();
/// assert_eq!((refusal.layout.size(), refusal.free), (300_000, 1 << 19));
/// assert_eq!(refusal.shortage, Shortage::Fragmented);
/// # Ok::<(), stowage::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// What was asked for. For a resize, the block's new layout.
    pub layout: Layout,
    /// The bytes that were free, in all pieces together, and within any limit.
    pub free: usize,
    /// What was lacking.
    pub shortage: Shortage,
    /// The error behind it, which an arena also gives as its `last_error`.
    pub error: Error,
}

/// What an allocator lacked when it made a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Shortage {
    /// Fewer bytes were free than were asked for.
    Full,
    /// Enough bytes were free, but in no piece that was long enough and aligned.
    Fragmented,
    /// A commit limit, a [`Quota`](crate::Quota) or a limit of the process would have been passed.
    OverLimit,
    /// The store could get no more disk space or RAM.
    OutOfStorage,
    /// Something else was wrong. See the error.
    Other,
}

impl Refusal {
    pub(crate) fn new(layout: Layout, free: usize, error: Error) -> Self {
        use ErrorKind::*;
        let shortage = match error.kind() {
            OutOfSpace => Shortage::Full,
            CommitLimit | OverBudget | FileSizeLimit | LockLimit => Shortage::OverLimit,
            StorageFull | OutOfMemory => Shortage::OutOfStorage,
            _ => Shortage::Other,
        };
        Self { layout, free, shortage, error }
    }

    pub(super) fn fragmented(layout: Layout, free: usize) -> Self {
        Self { layout, free, shortage: Shortage::Fragmented, error: FRAGMENTED }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { layout, free, error, .. } = self;
        let (size, align) = (layout.size(), layout.align());
        write!(f, "{size} bytes aligned to {align} were refused, with {free} free: {error}")
    }
}

impl core::error::Error for Refusal {}
