//! A three-state lock on a futex. The kernel is called only when a thread has had to wait.

use core::sync::atomic::{AtomicU32, Ordering};

use lock_api::{GuardNoSend, RawMutex};

const FREE: u32 = 0;
const HELD: u32 = 1;
/// Held, and a thread may be asleep.
const CONTENDED: u32 = 2;

/// A word that threads can sleep on. It is a trait so that loom can stand in for the kernel.
pub(super) trait Futex {
    /// How often a waiter looks before it sleeps. The pause doubles each time.
    const SPINS: u32;

    fn load(&self) -> u32;
    fn swap(&self, new: u32, order: Ordering) -> u32;
    fn compare_exchange(&self, old: u32, new: u32, order: Ordering) -> bool;
    /// Sleeps if the word is `value`. May return for no reason.
    fn wait(&self, value: u32);
    fn wake_one(&self);
}

pub(super) struct FutexLock<F>(F);

impl<F: Futex> FutexLock<F> {
    #[inline]
    fn try_acquire(&self) -> bool {
        self.0.compare_exchange(FREE, HELD, Ordering::Acquire)
    }

    #[inline]
    fn acquire(&self) {
        if !self.try_acquire() {
            self.acquire_contended();
        }
    }

    #[cold]
    fn acquire_contended(&self) {
        // Backing off lets the holder run many operations while it has the arena's cache lines.
        for round in 0..F::SPINS {
            (0..4 << round).for_each(|_| core::hint::spin_loop());
            if self.0.load() == FREE && self.try_acquire() {
                return;
            }
        }
        while self.0.swap(CONTENDED, Ordering::Acquire) != FREE {
            self.0.wait(CONTENDED);
        }
    }

    #[inline]
    fn release(&self) {
        if self.0.swap(FREE, Ordering::Release) == CONTENDED {
            self.0.wake_one();
        }
    }
}

// SAFETY: only a change from `FREE` acquires the lock, and only `release` stores `FREE`.
unsafe impl RawMutex for FutexLock<AtomicU32> {
    const INIT: Self = Self(AtomicU32::new(FREE));

    type GuardMarker = GuardNoSend;

    #[inline]
    fn lock(&self) {
        self.acquire();
    }

    #[inline]
    fn try_lock(&self) -> bool {
        self.try_acquire()
    }

    #[inline]
    unsafe fn unlock(&self) {
        self.release();
    }
}

/// Implements the atomic half of [`Futex`] with the word that `$word` finds in `$this`.
macro_rules! atomic_methods {
    ($this:ident => $atomic:ty, $word:expr) => {
        #[inline]
        fn load(&$this) -> u32 {
            <$atomic>::load($word, Ordering::Relaxed)
        }

        #[inline]
        fn swap(&$this, new: u32, order: Ordering) -> u32 {
            <$atomic>::swap($word, new, order)
        }

        #[inline]
        fn compare_exchange(&$this, old: u32, new: u32, order: Ordering) -> bool {
            <$atomic>::compare_exchange($word, old, new, order, Ordering::Relaxed).is_ok()
        }
    };
}

impl Futex for AtomicU32 {
    const SPINS: u32 = 6;

    atomic_methods!(self => AtomicU32, self);

    fn wait(&self, value: u32) {
        use rustix::thread::futex;
        // A signal or a changed word ends the wait, and the caller looks again either way.
        let _ = futex::wait(self, futex::Flags::PRIVATE, value, None);
    }

    #[cold]
    fn wake_one(&self) {
        use rustix::thread::futex;
        // Waking fails only for an invalid address.
        let _ = futex::wake(self, futex::Flags::PRIVATE, 1);
    }
}

#[cfg(all(test, stowage_loom))]
mod loom_tests {
    use std::vec::Vec;

    use loom::{
        cell::UnsafeCell,
        sync::{Arc, Condvar, Mutex, atomic::AtomicU32},
    };

    use super::{Futex, FutexLock, Ordering};

    /// The kernel's side of a futex: it compares and sleeps under one lock.
    #[derive(Default)]
    struct Model {
        word: AtomicU32,
        queue: Mutex<()>,
        woken: Condvar,
    }

    impl Futex for Model {
        const SPINS: u32 = 1;

        atomic_methods!(self => AtomicU32, &self.word);

        fn wait(&self, value: u32) {
            let queue = self.queue.lock().unwrap();
            if self.load() == value {
                drop(self.woken.wait(queue));
            }
        }

        fn wake_one(&self) {
            let _queue = self.queue.lock().unwrap();
            self.woken.notify_one();
        }
    }

    #[test]
    fn lock_excludes_and_loses_no_wake_up() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let shared = Arc::new((FutexLock(Model::default()), UnsafeCell::new(0)));
            let add = |(lock, count): &(FutexLock<Model>, UnsafeCell<u32>)| {
                lock.acquire();
                // SAFETY: the lock is held, which is what loom checks.
                count.with_mut(|count| unsafe { *count += 1 });
                lock.release();
            };
            let spawn = |shared: Arc<_>| loom::thread::spawn(move || add(&shared));
            let threads: Vec<_> = (0..2).map(|_| spawn(shared.clone())).collect();
            add(&shared);
            threads.into_iter().for_each(|thread| thread.join().unwrap());
            // SAFETY: the other threads have ended.
            assert_eq!(shared.1.with(|count| unsafe { *count }), 3);
        });
    }
}
