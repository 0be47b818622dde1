//! Sleeping on a word of this process's memory.

use core::sync::atomic::AtomicU32;

use rustix::thread::futex::{self, Flags};

/// Sleeps if `word` is `value`. A signal or a changed word ends the wait, so callers look again.
pub(crate) fn wait(word: &AtomicU32, value: u32) {
    let _ = futex::wait(word, Flags::PRIVATE, value, None);
}

/// Wakes one thread that sleeps on `word`.
#[cold]
pub(crate) fn wake_one(word: &AtomicU32) {
    // Waking fails only for an invalid address.
    let _ = futex::wake(word, Flags::PRIVATE, 1);
}
