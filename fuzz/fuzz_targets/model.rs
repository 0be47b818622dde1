//! The kit against itself: its allocators must satisfy its model, whichever calls fail.
#![no_main]

use stowage::{
    allocator_api2::alloc::Global,
    check::{Checked, Failing, Faults, Model, Op},
};

libfuzzer_sys::fuzz_target!(|input: (bool, Vec<Op>, &[u8])| {
    let (strict, ops, failures) = input;
    let checked = if strict { Checked::strict(Global) } else { Checked::new(Global) };
    Model::new(Failing::new(&checked, Faults::from_bytes(failures))).run(ops).unwrap();
    checked.finish().unwrap();
});
