//! The allocators. They join a store to [placement](crate::place), and turn offsets into pointers.
//!
//! The only accesses to a block are the zeroing in [`region`] and the copy in [`raw`].
#![allow(unsafe_code, reason = "allocators hand out raw memory")]

#[macro_use]
mod raw;
#[macro_use]
mod region;

mod builder;
mod bump;
mod cache;
mod engine;
mod general;
mod global;
#[cfg(feature = "alloc")]
mod handle;
mod scope;
mod stats;
mod storage;
mod supply;
mod unwind;

pub use builder::Builder;
pub use bump::Bump;
pub use cache::Cache;
pub use general::{Arena, LocalArena};
pub use global::GlobalArena;
#[cfg(all(feature = "alloc", target_has_atomic = "ptr"))]
pub use handle::Handle;
#[cfg(feature = "alloc")]
pub use handle::LocalHandle;
pub use scope::Scope;
pub use stats::Stats;
