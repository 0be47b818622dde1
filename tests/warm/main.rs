//! The warm cache: it is whole and the caller's, or the start is cold.
#![cfg(all(target_os = "linux", target_endian = "little"))]

#[path = "../common/mod.rs"]
mod common;

mod building;
mod damage;
mod format;
mod kills;
mod limits;
mod paths;
mod permissions;
mod sample;
mod sharing;

// The injector knows the system calls of one architecture, and a sanitizer makes calls of its own.
#[cfg(all(target_arch = "x86_64", not(stowage_asan)))]
mod injected;
#[cfg(all(target_arch = "x86_64", not(stowage_asan)))]
#[path = "../faults/injected/injector.rs"]
#[allow(dead_code, reason = "these tests tell calls by their numbers")]
mod injector;
