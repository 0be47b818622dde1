//! A per-thread front for a shared arena.

use core::{alloc::Layout, cell::UnsafeCell, fmt, ptr::NonNull};

use lock_api::RawMutex;

use super::{
    Arena,
    engine::Supplier,
    raw::{Fill, RawAlloc},
};
use crate::{
    BackingStore, DefaultLock,
    place::{CacheSlots, Class, Classes, Stacks},
    region::Region,
};

/// An allocator for one thread that takes its [`Arena`]'s lock once per batch of small blocks.
///
/// It needs no thread-local storage: make one in each thread and pass references to it. A raw block
/// may be freed through any cache of the arena, or through the arena. Collections that cross
/// threads use `&Arena` or a [`Handle`](crate::Handle) instead.
///
/// The free blocks that a cache holds count as live until it is flushed or dropped. It holds them
/// inline, so it is about 4,096 words large.
///
/// ```
/// use stowage::{Arena, Box, backends::Heap};
///
/// let arena = Arena::new(Heap::new(1 << 20)?)?;
/// std::thread::scope(|threads| {
///     for _ in 0..2 {
///         threads.spawn(|| {
///             let cache = arena.cache();
///             let total: u32 = (0..1000).map(|n| *Box::new_in(n, &cache)).sum();
///             assert_eq!(total, 499_500);
///         });
///     }
/// });
/// assert_eq!(arena.stats().live, 0);
/// # Ok::<(), stowage::Error>(())
/// ```
pub struct Cache<'a, S: BackingStore, L: RawMutex = DefaultLock> {
    arena: &'a Arena<S, L>,
    // Copies, so that the fast paths read no cache line that other threads write.
    region: Region,
    classes: Classes,
    stacks: CacheStacks,
}

/// The stacks of a cache. They are not `Sync`.
pub(super) struct CacheStacks(UnsafeCell<Stacks<CacheSlots>>);

impl CacheStacks {
    /// Runs `work` on the stacks. It must not call anything outside the crate.
    #[inline]
    pub(super) fn with<R>(&self, work: impl FnOnce(&mut Stacks<CacheSlots>) -> R) -> R {
        // SAFETY: no other thread can reach them, and `work` cannot re-enter.
        work(unsafe { &mut *self.0.get() })
    }
}

impl<S: BackingStore, L: RawMutex> Arena<S, L> {
    /// Makes a front for the calling thread.
    #[inline]
    pub fn cache(&self) -> Cache<'_, S, L> {
        let engine = &self.engine;
        let stacks =
            CacheStacks(UnsafeCell::new(Stacks::new(CacheSlots::new(engine.stack_depth()))));
        Cache { arena: self, region: engine.region(), classes: engine.classes(), stacks }
    }
}

impl<'a, S: BackingStore, L: RawMutex> Cache<'a, S, L> {
    /// The arena behind the cache, which has the statistics and the last error.
    pub fn arena(&self) -> &'a Arena<S, L> {
        self.arena
    }

    /// Returns the free blocks that the cache holds to the arena.
    pub fn flush(&self) {
        self.supplier().drain();
    }

    fn supplier(&self) -> Supplier<'_> {
        self.arena.engine.supplier().through(&self.stacks)
    }

    /// Runs `attempt`, and again if it fails while the cache holds blocks that may be in the way.
    #[inline]
    fn retrying<R>(&self, attempt: impl Fn() -> Option<R>) -> Option<R> {
        attempt().or_else(|| {
            let held = self.stacks.with(|stacks| stacks.bytes());
            self.flush();
            if held > 0 { attempt() } else { None }
        })
    }

    #[cold]
    fn refill(&self, class: Class) -> Option<usize> {
        self.retrying(|| self.supplier().small(class))
    }

    #[cold]
    fn overflow(&self, class: Class, offset: usize) {
        self.supplier().overflow(class, offset);
    }

    #[inline(never)]
    fn alloc_run(&self, layout: Layout, fill: Fill) -> Option<NonNull<u8>> {
        self.retrying(|| self.arena.engine.alloc_run(layout, fill))
    }
}

impl<S: BackingStore, L: RawMutex> RawAlloc for Cache<'_, S, L> {
    #[inline]
    fn alloc(&self, layout: Layout, fill: Fill) -> Option<NonNull<u8>> {
        let Some(class) = self.classes.of(layout) else { return self.alloc_run(layout, fill) };
        let offset = self.stacks.with(|stacks| stacks.pop(class)).or_else(|| self.refill(class))?;
        // SAFETY: stacked blocks are committed, and this one is now the caller's.
        Some(unsafe { fill.hand_out(self.region, offset, layout.size()) })
    }

    #[inline]
    unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        let offset = self.region.take_back(block, layout.size());
        let Some(class) = self.classes.of(layout) else {
            return self.arena.engine.release_run(offset, layout.size());
        };
        if !self.stacks.with(|stacks| stacks.push(class, offset)) {
            self.overflow(class, offset);
        }
    }

    #[inline]
    unsafe fn resize_in_place(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        fill: Fill,
    ) -> bool {
        // SAFETY: the caller's contract is the same, and the block is the arena's.
        unsafe { self.arena.engine.resize_in_place(block, old, new, fill) }
    }
}

impl_store_allocator!([S: BackingStore, L: RawMutex] Cache<'_, S, L>, |self| self, self.arena.store());

impl<S: BackingStore, L: RawMutex> fmt::Debug for Cache<'_, S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = self.stacks.with(|stacks| stacks.bytes());
        f.debug_struct("Cache").field("held", &held).field("arena", self.arena).finish()
    }
}

impl<S: BackingStore, L: RawMutex> Drop for Cache<'_, S, L> {
    fn drop(&mut self) {
        self.flush();
    }
}
