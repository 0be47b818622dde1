//! A Linux program with no `std`, libc or global allocator, which keeps buffers in shared memory and
//! in a swap file. It takes a directory on real storage, and checks itself.
#![no_std]
#![no_main]

mod runtime;

use core::ffi::CStr;

use stowage::{
    Arena, Buffer, Error, ErrorKind,
    backends::{Shm, Swap},
};

use crate::runtime::report;

const CAPACITY: usize = 64 << 20;
/// The number of `u32`s in a buffer, and the bytes that they take.
const LEN: usize = 1 << 20;
const BYTES: u64 = 4 << 20;

fn run(swap_dir: &CStr) -> Result<(), Error> {
    let shared = Arena::new(Shm::new(CAPACITY)?)?;
    let mut frame = Buffer::<u32, _>::zeroed_in(LEN, &shared)?;
    frame.iter_mut().zip(0..).for_each(|(item, index)| *item = index);
    let in_ram = shared.store().storage_bytes()?;
    assert!(in_ram >= BYTES);

    assert!(Buffer::<u8, _>::zeroed_in(CAPACITY, &shared).is_err());
    assert_eq!(shared.last_error().map(|error| error.kind()), Some(ErrorKind::OutOfSpace));

    let swap = Arena::new(Swap::new_in(swap_dir, CAPACITY)?)?;
    let mut weights = Buffer::<u32, _>::zeroed_in(LEN, &swap)?;
    weights.copy_from_slice(&frame);
    drop(frame);
    shared.trim()?;
    assert_eq!(shared.store().storage_bytes()?, 0);
    report(format_args!("shm: {in_ram} bytes taken and given back"));

    swap.store().evict(&weights[..])?;
    swap.store().load(&weights[..])?;
    assert!(weights.iter().zip(0..).all(|(&item, index)| item == index));
    let on_disk = swap.store().storage_bytes()?;
    assert!(on_disk >= BYTES);
    report(format_args!("swap: {on_disk} bytes on disk, intact after eviction"));
    Ok(())
}
