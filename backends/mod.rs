//! The stores: where an arena's memory comes from.
//!
//! `Slice` and `Heap` are portable. The others are Linux's, and need no `std`, libc or global
//! allocator.

#[cfg(all(feature = "linux", target_os = "linux"))]
mod anon;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod file_store;
#[cfg(feature = "alloc")]
mod heap;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod shm;
mod slice;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod swap;
#[cfg(all(feature = "linux", target_os = "linux"))]
mod tmp_file;

#[cfg(all(feature = "linux", target_os = "linux"))]
pub(crate) use file_store::FileStore;
#[cfg(feature = "alloc")]
pub use heap::Heap;
pub use slice::{Slice, StaticBuffer};
#[cfg(all(feature = "linux", target_os = "linux"))]
pub use {crate::sys::path::AsPath, anon::Anon, shm::Shm, swap::Swap, tmp_file::TmpFile};
