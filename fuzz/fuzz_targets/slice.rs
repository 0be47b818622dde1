//! Arenas in tiny, misaligned slices, where the tables and the blocks share the memory.
#![no_main]

use arbitrary::{Result, Unstructured};
use stowage_fuzz::harness::{Options, run_in_slice};

fn run(mut input: Unstructured<'_>) -> Result<()> {
    let most = *input.choose(&[256, 4 << 10, 20 << 10])?;
    let (len, skew) = (input.int_in_range(0..=most)?, input.arbitrary()?);
    let options = Options::decode(input.arbitrary()?);
    run_in_slice(len, skew, options, &stowage_fuzz::steps(input, len + 1)?);
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Unstructured::new(bytes)).unwrap());
