//! Any sequence of pager operations keeps the budget, the guards and the data.
#![no_main]

#[path = "../../tests/pager/operations.rs"]
mod operations;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/pager/simulated.rs"]
mod simulated;

libfuzzer_sys::fuzz_target!(|choices: &[u8]| operations::run(choices));
