//! Keeps tensors that do not fit in RAM under one byte budget.
//!
//! A [`Pager`] tracks blocks of swap arenas and ranges of weight files. It loads them ahead of their
//! use and evicts the one whose next use is furthest away. Addresses never move and eviction keeps
//! contents, so a wrong guess costs time and never data.
//!
//! ```
//! # #[cfg(all(feature = "linux", target_os = "linux"))] {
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

// The policy (`order`, `learner`, `frames`, `policy`) is plain logic. `scheduler` adds the lock and
// runs its jobs, and `front` and `tracked` are what users see.
mod frames;
mod front;
mod learner;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod mapped;
mod monitor;
mod order;
mod pages;
mod policy;
mod scheduler;
pub(crate) mod trackable;
mod tracked;

pub use front::{Builder, Pager};
pub use order::Id;
pub use pages::{PagedStore, Pages};
pub use policy::Stats;
pub use trackable::Trackable;
pub use tracked::{ReadGuard, Tracked, WriteGuard};
