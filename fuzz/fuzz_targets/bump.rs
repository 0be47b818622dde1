//! `Bump`, with nested scopes, resets, trims, limits and failing commits.
#![no_main]

use arbitrary::{Result, Unstructured};

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let (store, capacity) = stowage_fuzz::store(&mut input)?;
    stowage_fuzz::harness::run_bump(store, &stowage_fuzz::steps(input, capacity)?).unwrap();
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Unstructured::new(bytes)).unwrap());
