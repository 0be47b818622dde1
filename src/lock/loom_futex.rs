//! The kernel's side of a futex as loom can model it, and the default lock's test on it.

use core::ops::Deref;
use std::{
    sync::{Arc, OnceLock},
    vec::Vec,
};

use lock_api::RawMutex;
use loom::{
    cell::UnsafeCell,
    sync::{Condvar, Mutex, atomic},
};

use super::DefaultLock;

/// Loom's types cannot be made in a constant, so this makes them on first use. That must come
/// before a second thread has the word.
pub(super) struct AtomicU32(u32, OnceLock<Futex>);

struct Futex {
    word: atomic::AtomicU32,
    queue: Mutex<()>,
    woken: Condvar,
}

impl AtomicU32 {
    pub(super) const fn new(value: u32) -> Self {
        Self(value, OnceLock::new())
    }

    fn futex(&self) -> &Futex {
        self.1.get_or_init(|| Futex {
            word: self.0.into(),
            queue: Mutex::new(()),
            woken: Condvar::new(),
        })
    }
}

impl Deref for AtomicU32 {
    type Target = atomic::AtomicU32;

    fn deref(&self) -> &atomic::AtomicU32 {
        &self.futex().word
    }
}

/// The kernel compares and sleeps under one lock.
pub(super) fn wait(word: &AtomicU32, value: u32) {
    let queue = word.futex().queue.lock().unwrap();
    if word.load(atomic::Ordering::Relaxed) == value {
        drop(word.futex().woken.wait(queue));
    }
}

pub(super) fn wake_one(word: &AtomicU32) {
    let _queue = word.futex().queue.lock().unwrap();
    word.futex().woken.notify_one();
}

#[test]
fn lock_excludes_and_loses_no_wake_up() {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(|| {
        let shared = Arc::new((DefaultLock::INIT, UnsafeCell::new(0)));
        let add = |(lock, count): &(DefaultLock, UnsafeCell<u32>)| {
            lock.lock();
            // SAFETY: the lock is held, which is what loom checks.
            count.with_mut(|count| unsafe { *count += 1 });
            // SAFETY: this thread has taken it.
            unsafe { lock.unlock() };
        };
        add(&shared);
        let spawn = |shared: Arc<_>| loom::thread::spawn(move || add(&shared));
        let threads: Vec<_> = (0..2).map(|_| spawn(shared.clone())).collect();
        add(&shared);
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        // SAFETY: the other threads have ended.
        assert_eq!(shared.1.with(|count| unsafe { *count }), 4);
    });
}
