//! Ordinary collections on the global allocator, with the calls that fail chosen by the input.
#![no_main]

use std::collections::{HashMap, TryReserveError};

use stowage::check::{FailingGlobal, Faults};

#[global_allocator]
static HEAP: FailingGlobal = FailingGlobal::new(std::alloc::System);

/// The positions of each byte.
fn index(text: &[u8]) -> Result<HashMap<u8, Vec<usize>>, TryReserveError> {
    let mut index = HashMap::<_, Vec<_>>::new();
    for (position, &byte) in text.iter().enumerate() {
        index.try_reserve(1)?;
        let positions = index.entry(byte).or_default();
        positions.try_reserve(1)?;
        positions.push(position);
    }
    Ok(index)
}

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| {
    let (failures, text) = input;
    let mut refused = false;
    let failed = Faults::from_bytes(failures).check_global(|| refused = index(text).is_err());
    assert_eq!(failed, Ok(refused.into()));
});
