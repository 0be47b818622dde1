//! Waiting for what another thread brings about.

use std::{thread, time::Duration};

/// Waits until `done`. The limit only keeps a failure from hanging.
#[track_caller]
pub fn eventually(mut done: impl FnMut() -> bool) {
    let pause = || thread::sleep(Duration::from_millis(1));
    assert!((0..120_000).any(|_| {
        pause();
        done()
    }));
}
