//! Turns a fuzzer's bytes into steps for the harness that the property tests use.

#[path = "../../tests/model/harness/mod.rs"]
pub mod harness;

use arbitrary::{Result, Unstructured};
use harness::Step;
use stowage::check::Op;

/// All the remaining input as steps, with blocks of up to `max_size` bytes.
pub fn steps(mut input: Unstructured<'_>, max_size: usize) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    while !input.is_empty() {
        steps.push(Step::decode((input.arbitrary()?, Op::arbitrary_up_to(&mut input, max_size)?)));
    }
    // Fuzzing runs under AddressSanitizer, where free memory is poisoned.
    steps.retain(|step| !matches!(step, Step::Scribble));
    Ok(steps)
}

/// A store that decommits, in any of the arena's three geometries, and its capacity.
pub fn store(input: &mut Unstructured<'_>) -> Result<(harness::Audited<'static>, usize)> {
    let (least, most) =
        *input.choose(&[(1, 16 << 10), (16 << 10, 256 << 10), (256 << 10, 640 << 10)])?;
    let capacity = input.int_in_range(least..=most)?;
    let granule = *input.choose(&[4 << 10, 16 << 10, 64 << 10, 256])?;
    Ok((harness::Audited::new(harness::Simulated::new(capacity, granule), 1), capacity))
}
