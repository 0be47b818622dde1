//! Any sequence of pager operations on real files keeps the budget by the kernel's count.
//!
//! The files go to `STOWAGE_TEST_DIR`, or `/var/tmp`, which must be on real storage.
#![no_main]

#[path = "../../tests/pager/swap/mixed.rs"]
mod mixed;

use std::env;

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    let parent = env::var_os("STOWAGE_TEST_DIR").unwrap_or("/var/tmp".into());
    // Each operation does real I/O, so a run is kept short.
    mixed::run(&choices[..choices.len().min(600)], tempfile::tempdir_in(parent).unwrap().path());
});
