//! An allocator's counters.

/// A snapshot of an allocator, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The length of the store's region.
    pub capacity: usize,
    /// What is allocated. Small blocks count with the size of their class. Free blocks in an explicit
    /// [`Cache`](crate::Cache) count as allocated, and those in a thread's own cache do not.
    pub live: usize,
    /// The most that has been live at once. In an arena it also counts the free blocks of up to 1 KiB
    /// that the arena and its caches were keeping at hand at that moment.
    pub peak_live: usize,
    /// What has storage reserved, in whole granules.
    pub committed: usize,
    /// The limit on `committed`, if there is one.
    pub commit_limit: Option<usize>,
    /// The largest block of alignment 1 that is sure to fit within `commit_limit`, if the store has the
    /// storage. A larger one may fit too, since only 64 of the longest free ranges are examined, each
    /// from its start, and free blocks in caches are not merged with their neighbours first.
    pub largest_free: usize,
    /// The most memory that the allocator's tables can have touched, less what `trim` has given back.
    /// For tables inside the region, what they take from it.
    pub bookkeeping: usize,
    /// A capacity in which the same calls from one thread succeed again, on the same kind of store.
    ///
    /// It is about the high-water mark, plus the tables if they are inside the region. Arenas place
    /// blocks by tiers, which change at 16 KiB and 256 KiB of capacity, or at about 17, 47 and 275 KiB
    /// of a [`Slice`](crate::backends::Slice). The figure stays within the arena's own tier, and every
    /// larger capacity of that tier suffices too. For another tier, or if the arena was nearly full,
    /// add 10%, which is nearly always enough.
    ///
    /// A block can need more padding in the second run if it is aligned above a page, or above
    /// 64 bytes in a `Slice` below the highest tier.
    pub needed_capacity: usize,
}
