//! The stores: where an arena's memory comes from.

#[cfg(feature = "alloc")]
mod heap;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod linux;
mod slice;

#[cfg(all(feature = "linux", target_os = "linux"))]
pub(crate) mod share;
#[cfg(all(feature = "warm", target_os = "linux"))]
pub(crate) mod warm;
#[cfg(all(feature = "linux", feature = "alloc", target_os = "linux"))]
pub(crate) mod weights;

#[cfg(feature = "alloc")]
pub use heap::Heap;
#[cfg(all(feature = "linux", target_os = "linux"))]
pub use linux::*;
pub use slice::{Slice, StaticBuffer};
