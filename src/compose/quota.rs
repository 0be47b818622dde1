//! An exact limit on the bytes that are allocated through it.

#[cfg(target_has_atomic = "8")]
use core::sync::atomic::AtomicUsize;
use core::{alloc::Layout, fmt, ptr::NonNull, sync::atomic::Ordering::Relaxed};

#[cfg(not(target_has_atomic = "8"))]
use portable_atomic::AtomicUsize;
use spin::mutex::SpinMutex;

use super::Bank;
use crate::{
    Allocator, Error, ErrorKind, Refusal,
    arena::{
        forward,
        raw::{Fill, RawAlloc},
    },
    unwind::OnDrop,
};

const OVER_QUOTA: Error = Error::new(
    ErrorKind::OverBudget,
    "allocate",
    "the quota would be passed; free something or raise its limit",
);

const REFUSED_BELOW: Error = Error::new(
    ErrorKind::Other,
    "allocate",
    "the quota had room, but the allocator under it refused; ask that one why",
);

/// An allocator over any other that refuses to hold more than a limit of bytes.
///
/// It counts the sizes that were asked for and nothing else, so all of the limit can be used. Quotas
/// nest, and many can share one arena.
///
/// ```
/// use stowage::{Arena, Quota, Vec, backends::Heap};
///
/// let arena = Arena::new(Heap::new(1 << 20)?)?;
/// let tenant = Quota::new(&arena, 3000);
/// let script = Quota::new(&tenant, 1000);
/// let mut text = Vec::<u8, _>::new_in(&script);
/// assert!(text.try_reserve_exact(1000).is_ok());
/// assert!(text.try_reserve_exact(1001).is_err());
///
/// script.set_limit(2000);
/// assert!(text.try_reserve_exact(1001).is_ok());
/// drop(text);
/// assert_eq!((tenant.used(), tenant.peak()), (0, 1001));
/// # Ok::<(), stowage::Error>(())
/// ```
///
/// Threads can share it, and it can be the global allocator. A resize counts by its difference, even
/// if the allocator under it holds both blocks for a moment.
pub struct Quota<A> {
    inner: A,
    limit: AtomicUsize,
    used: AtomicUsize,
    peak: AtomicUsize,
    /// An allocation never waits for this lock, since it may have interrupted the holder.
    last_refusal: SpinMutex<Option<Refusal>>,
}

impl<A: Allocator> Quota<A> {
    /// Allows `limit` bytes of `inner`.
    pub const fn new(inner: A, limit: usize) -> Self {
        Self {
            inner,
            limit: AtomicUsize::new(limit),
            used: AtomicUsize::new(0),
            peak: AtomicUsize::new(0),
            last_refusal: SpinMutex::new(None),
        }
    }

    /// The most bytes that it allows.
    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    /// Changes the limit. Blocks that are already over it stay, and can shrink.
    pub fn set_limit(&self, limit: usize) {
        self.limit.store(limit, Relaxed);
    }

    /// The bytes in live blocks.
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// The most bytes that have been used at once.
    pub fn peak(&self) -> usize {
        self.peak.load(Relaxed)
    }

    /// Why the latest failed allocation failed. A success does not clear it.
    pub fn last_refusal(&self) -> Option<Refusal> {
        *self.last_refusal.lock()
    }

    /// Makes a call that replaces `old` bytes by a block of `new`, if the limit allows it.
    fn charged(
        &self,
        old: usize,
        new: Layout,
        call: impl FnOnce() -> Option<NonNull<u8>>,
    ) -> Option<NonNull<u8>> {
        let growth = new.size().saturating_sub(old);
        // Charged in advance, so that threads cannot pass the limit together.
        let charge = |used: usize| {
            used.checked_add(growth).filter(|&used| used <= self.limit() || growth == 0)
        };
        let Ok(before) = self.used.fetch_update(Relaxed, Relaxed, charge) else {
            return self.refuse(new, OVER_QUOTA);
        };
        let refund = OnDrop(|| self.refund(growth));
        let Some(block) = call() else {
            drop(refund);
            return self.refuse(new, REFUSED_BELOW);
        };
        refund.defuse();
        if before + growth > self.peak() {
            self.peak.fetch_max(before + growth, Relaxed);
        }
        if new.size() < old {
            self.refund(old - new.size());
        }
        Some(block)
    }

    fn refund(&self, bytes: usize) {
        self.used.fetch_sub(bytes, Relaxed);
    }

    #[cold]
    fn refuse(&self, layout: Layout, error: Error) -> Option<NonNull<u8>> {
        let free = self.limit().saturating_sub(self.used());
        *self.last_refusal.try_lock()? = Some(Refusal::new(layout, free, error));
        None
    }
}

impl<A: Allocator> RawAlloc for Quota<A> {
    fn alloc(&self, layout: Layout, fill: Fill) -> Option<NonNull<u8>> {
        self.charged(0, layout, || forward::alloc(&self.inner, layout, fill))
    }

    unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is live in `inner`, with the same layout.
        unsafe { self.inner.deallocate(block, layout) };
        self.refund(layout.size());
    }

    unsafe fn resize(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        fill: Fill,
    ) -> Option<NonNull<u8>> {
        // SAFETY: the block is live in `inner`, with the same layout.
        let resize =
            || unsafe { forward::resize(&self.inner, block, (old, new), old.size(), fill) };
        self.charged(old.size(), new, resize)
    }
}

impl_allocator!([A: crate::Allocator] Quota<A>, |self| self);
impl_global_alloc!([A: crate::Allocator] Quota<A>);

// SAFETY: its blocks are those of `inner`.
unsafe impl<A: Bank> Bank for Quota<A> {
    fn range_len(&self, address: NonNull<u8>) -> Option<usize> {
        self.inner.range_len(address)
    }
}

impl<A: core::panic::RefUnwindSafe> core::panic::RefUnwindSafe for Quota<A> {}

impl<A: Allocator> fmt::Debug for Quota<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Quota")
            .field("limit", &self.limit())
            .field("used", &self.used())
            .field("peak", &self.peak())
            .finish_non_exhaustive()
    }
}
