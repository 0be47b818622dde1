//! An arena as the program's global allocator.

use core::{
    alloc::{GlobalAlloc, Layout},
    cell::UnsafeCell,
    fmt,
    ptr::{self, NonNull},
    sync::atomic::{AtomicBool, Ordering},
};

use lock_api::{Mutex, RawMutex};

use super::{
    Arena, Builder,
    raw::{Fill, RawAlloc},
};
use crate::{DefaultLock, Error, GlobalStore, unwind::no_unwind};

/// A `#[global_allocator]` that makes its store and its [`Arena`] on first use.
///
/// ```
/// use stowage::{GlobalArena, backends::{Slice, StaticBuffer}};
///
/// static MEMORY: StaticBuffer<{ 1 << 20 }> = StaticBuffer::new();
/// #[global_allocator]
/// static HEAP: GlobalArena<Slice> = GlobalArena::new(|| MEMORY.take());
///
/// fn main() {
///     let text = String::from("no operating system needed");
///     assert!(HEAP.arena().unwrap().contains(text.as_ptr()));
/// }
/// ```
///
/// On Linux, use `GlobalArena::new(|| Anon::new(1 << 30))`. All threads share one lock, so a child
/// that is forked while other threads run must not allocate before it calls `exec`.
pub struct GlobalArena<S, L = DefaultLock> {
    make_store: fn() -> Result<S, Error>,
    options: Builder,
    starting: Mutex<L, ()>,
    /// Set once `arena` is written, after which it is only read.
    started: AtomicBool,
    arena: UnsafeCell<Option<Result<Arena<S, L>, Error>>>,
}

// SAFETY: the arena is written once under `starting`, by any thread, and then shared by all.
unsafe impl<S: GlobalStore, L: RawMutex + Send + Sync> Sync for GlobalArena<S, L> {}

impl<S: GlobalStore, L: RawMutex> GlobalArena<S, L> {
    /// Prepares an arena with the default options. `make_store` is called once, and must not use
    /// the global allocator.
    pub const fn new(make_store: fn() -> Result<S, Error>) -> Self {
        Self::with_options(Builder::new(), make_store)
    }

    /// As [`new`](Self::new), with options such as a retention limit.
    pub const fn with_options(options: Builder, make_store: fn() -> Result<S, Error>) -> Self {
        let started = AtomicBool::new(false);
        Self {
            make_store,
            options,
            starting: Mutex::new(()),
            started,
            arena: UnsafeCell::new(None),
        }
    }

    /// The arena, for its statistics, `trim` and `last_error`. Starts it if need be.
    ///
    /// # Errors
    ///
    /// Why the store or the arena could not be made. Every allocation then fails.
    #[inline]
    pub fn arena(&self) -> Result<&Arena<S, L>, Error> {
        loop {
            if self.started.load(Ordering::Acquire) {
                // SAFETY: nothing writes the cell once `started` is set.
                if let Some(arena) = unsafe { &*self.arena.get() } {
                    return arena.as_ref().map_err(|error| *error);
                }
            }
            self.start();
        }
    }

    #[cold]
    fn start(&self) {
        let _starting = self.starting.lock();
        if !self.started.load(Ordering::Acquire) {
            let arena = (self.make_store)().and_then(|store| self.options.build_with_lock(store));
            // SAFETY: the lock keeps other writers out, and nothing reads before `started` is set.
            unsafe { *self.arena.get() = Some(arena) };
            self.started.store(true, Ordering::Release);
        }
    }

    /// Runs `work` as a global allocator must: it never unwinds, and fails with a null pointer.
    #[inline]
    fn serve(&self, work: impl FnOnce(&Arena<S, L>) -> Option<NonNull<u8>>) -> *mut u8 {
        no_unwind(|| self.arena().ok().and_then(work).map_or(ptr::null_mut(), NonNull::as_ptr))
    }
}

// SAFETY: the arena keeps the `Allocator` contract, which is the stricter one, and `serve` stops
// unwinding.
unsafe impl<S: GlobalStore, L: RawMutex> GlobalAlloc for GlobalArena<S, L> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.serve(|arena| arena.engine.alloc(layout, Fill::Any))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        self.serve(|arena| arena.engine.alloc(layout, Fill::Zeros))
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.serve(|arena| {
            // SAFETY: the caller passes a live block with its layout.
            unsafe { arena.engine.free(NonNull::new(block)?, layout) };
            None
        });
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        self.serve(|arena| {
            let new = Layout::from_size_align(size, old.align()).ok()?;
            // SAFETY: the caller passes a live block with its layout.
            unsafe { arena.engine.resize(NonNull::new(block)?, old, new, Fill::Any) }
        })
    }
}

impl<S, L> fmt::Debug for GlobalArena<S, L> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GlobalArena").field("started", &self.started).finish_non_exhaustive()
    }
}
