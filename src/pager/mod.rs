//! Keeps tensors that do not fit in RAM under one byte budget.
//!
//! A [`Pager`] tracks blocks of swap arenas and ranges of weight files. It loads them ahead of their
//! use and evicts the one whose next use is furthest away. Addresses never move and eviction keeps
//! contents, so a wrong guess costs time and never data. On Linux, a `Direct` tensor gives up the fixed
//! address, and loads fast on kernels without large folios.
//!
//! ```
//! # #[cfg(all(feature = "linux", any(target_os = "linux", target_os = "android")))] {
//! use stowage::{Arena, Buffer, backends::Swap, pager::Pager};
//!
//! # let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/src");
//! let arena = Arena::new(Swap::new_in(directory, 1 << 30)?)?;
//! let pager = Pager::new(4 << 20)?;
//! let mut layers = Vec::new();
//! for _ in 0..8 {
//!     layers.push(pager.track(Buffer::<f32, _>::zeroed_in(1 << 18, &arena)?));
//! }
//! for _pass in 0..3 {
//!     for layer in &mut layers {
//!         layer.write()?[0] += 1.0;
//!     }
//! }
//! assert_eq!(layers[0].read()?[0], 3.0);
//! assert!(pager.stats().peak_resident <= 4 << 20);
//! # }
//! # Ok::<(), stowage::Error>(())
//! ```
#![cfg(target_has_atomic = "ptr")]

// From the top down:
//
// - `front`, `tracked`, `part` and `guards` are what users see.
// - `registration` is a tracked buffer without its type, and `scheduler` adds the lock and runs jobs.
// - `policy` decides, with `frames`, `order` and `learner`. These are plain logic.
// - `pages` is what a store must do, and `mapped` does it for the kernel's files.
// - `direct` has the tensors that the pager keeps in memory of its own.
#[cfg(all(feature = "linux", any(target_os = "linux", target_os = "android")))]
pub(crate) mod direct;
mod frames;
mod front;
mod grid;
mod guards;
mod job;
mod learner;
mod levels;
#[cfg(all(feature = "linux", any(target_os = "linux", target_os = "android")))]
mod mapped;
mod monitor;
mod order;
pub(crate) mod pages;
mod part;
mod policy;
mod registration;
mod scheduler;
mod source;
mod stats;
mod survey;
pub(crate) mod trackable;
mod tracked;
#[cfg(feature = "std")]
mod workers;

#[cfg(all(feature = "linux", any(target_os = "linux", target_os = "android")))]
pub use direct::{Direct, DirectSwap};
pub use front::{Builder, Pager};
pub use guards::{Pinned, ReadGuard, WriteGuard};
pub use order::Id;
pub use pages::{PagedStore, Pages};
pub use part::Part;
pub use stats::Stats;
pub use trackable::Trackable;
pub use tracked::Tracked;
