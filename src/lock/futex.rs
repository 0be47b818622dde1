//! A three-state lock on a futex. The kernel is called only when a thread has had to wait.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use lock_api::{GuardNoSend, RawMutex};

#[cfg(all(test, stowage_loom))]
use super::loom_futex::{AtomicU32, wait, wake_one};
#[cfg(not(all(test, stowage_loom)))]
use {
    crate::sys::futex::{wait, wake_one},
    core::sync::atomic::AtomicU32,
};

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may be asleep.
const CONTENDED: u32 = 2;

/// How often a waiter looks before it sleeps. The pause doubles each time.
const SPINS: u32 = if cfg!(all(test, stowage_loom)) { 1 } else { 6 };

pub(super) struct FutexLock(AtomicU32);

impl FutexLock {
    #[cold]
    fn lock_contended(&self) {
        // Backing off lets the holder run many operations while it has the arena's cache lines.
        for round in 0..SPINS {
            (0..4 << round).for_each(|_| core::hint::spin_loop());
            if self.0.load(Relaxed) == FREE && self.try_lock() {
                return;
            }
        }
        while self.0.swap(CONTENDED, Acquire) != FREE {
            wait(&self.0, CONTENDED);
        }
    }
}

// SAFETY: only a change from `FREE` acquires the lock, and only `unlock` stores `FREE`.
unsafe impl RawMutex for FutexLock {
    const INIT: Self = Self(AtomicU32::new(FREE));

    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        if !self.try_lock() {
            self.lock_contended();
        }
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
    }

    #[inline]
    unsafe fn unlock(&self) {
        if self.0.swap(FREE, Release) == CONTENDED {
            wake_one(&self.0);
        }
    }
}
