//! Arenas and their caches, with trims, limits, failing commits and the whole-heap scan.
#![no_main]

use arbitrary::{Result, Unstructured};
use stowage_fuzz::harness::{Options, run_arena};

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let (store, capacity) = stowage_fuzz::store(&mut input)?;
    let options = Options::decode(input.arbitrary()?);
    run_arena(store, options, &stowage_fuzz::steps(input, capacity)?).unwrap();
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Unstructured::new(bytes)).unwrap());
