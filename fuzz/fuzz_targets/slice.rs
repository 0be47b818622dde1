//! Arenas in misaligned slices, where the tables and the blocks share the memory, and the kit's model
//! on a `TinyArena`.
#![no_main]

use arbitrary::{Result, Unstructured};
use stowage_fuzz::harness::{Options, run_in_slice};

fn run(mut input: Unstructured<'_>) -> Result<()> {
    // The last ones start with runs, and are packed when they fill up.
    let (least, most) =
        *input.choose(&[(0, 256), (0, 4 << 10), (0, 20 << 10), (255 << 10, 300 << 10)])?;
    let (len, skew) = (input.int_in_range(least..=most)?, input.arbitrary()?);
    let options = Options::decode(input.arbitrary()?);
    run_in_slice(len, skew, options, &stowage_fuzz::steps(input, len + 1)?);
    Ok(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| run(Unstructured::new(bytes)).unwrap());
