//! A recorded program, and passes that stray from its plan, leak blocks and meet a failing fallback.
#![no_main]

#[path = "../../tests/plan/harness.rs"]
mod harness;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    harness::run(arbitrary::Unstructured::new(bytes)).unwrap();
});
