//! Any sequence of operations on direct tensors keeps their contents and the budget.
//!
//! The files go to `STOWAGE_TEST_DIR`, or `/var/tmp`, which must be on real storage.
#![no_main]

#[path = "../../tests/pager/direct/mixed.rs"]
mod mixed;

use std::env;

libfuzzer_sys::fuzz_target!(|choices: &[u8]| {
    let parent = env::var_os("STOWAGE_TEST_DIR").unwrap_or("/var/tmp".into());
    // Each operation does real I/O, so a run is kept short.
    mixed::run(&choices[..choices.len().min(900)], tempfile::tempdir_in(parent).unwrap().path());
});
