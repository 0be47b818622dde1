//! The filesystems of raw flash and memory cards. `.ci/platforms flash` runs these on each.
//!
//! `STOWAGE_FLASH_DIR` is a directory on a filesystem of 32 to 256 MiB that nothing else uses. Run one
//! test at a time.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;

mod everywhere;
mod fat;
mod ubifs;

use std::{fs::File, path::PathBuf};

use stowage::backends::Swap;

fn directory() -> PathBuf {
    std::env::var_os("STOWAGE_FLASH_DIR").expect("set STOWAGE_FLASH_DIR").into()
}

/// The bytes that are free once everything is written out.
fn free_space() -> usize {
    let dir = File::open(directory()).unwrap();
    rustix::fs::syncfs(&dir).unwrap();
    let space = rustix::fs::fstatvfs(&dir).unwrap();
    (space.f_bavail * space.f_frsize) as usize
}

/// Fills `bytes` with what no filesystem can compress.
fn fill(bytes: &mut [u8], seed: u64) {
    fastrand::Rng::with_seed(seed).fill(bytes);
}

fn holds(bytes: &[u8], seed: u64) -> bool {
    let mut expected = vec![0; bytes.len()];
    fill(&mut expected, seed);
    bytes == expected
}

/// Fills `block`, and checks that the same comes back from storage.
fn write_and_read_back(swap: &Swap, block: &mut [u8], seed: u64) {
    fill(block, seed);
    swap.evict(block).unwrap();
    assert_eq!(common::resident(block), 0);
    assert!(holds(block, seed));
}
