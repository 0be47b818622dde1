//! What the crate asks of Linux: files, mappings, advice, paths, fork and futexes.
//!
//! Only `pthread` needs `std` or libc, and nothing needs a global allocator. The modules `libc`,
//! `futex` and `page_size` call libc if it is linked.

#[cfg(feature = "warm")]
pub(crate) mod acl;
#[cfg(feature = "alloc")]
pub(crate) mod aio;
#[cfg(feature = "alloc")]
mod cgroups;
pub(crate) mod dma;
pub(crate) mod dump;
mod errno;
mod extents;
pub(crate) mod file;
mod filesystem;
#[cfg(feature = "alloc")]
mod footprint;
#[cfg_attr(all(test, stowage_loom), allow(unused, reason = "the lock sleeps on a model"))]
pub(crate) mod futex;
mod held_lock;
pub(crate) mod libc;
#[cfg(feature = "alloc")]
mod lines;
#[cfg(feature = "alloc")]
mod map_over;
mod mapping;
pub(crate) mod memory;
mod page_size;
#[cfg(feature = "alloc")]
pub(crate) mod page_tables;
mod paged_mapping;
mod paging;
pub(crate) mod path;
#[cfg(feature = "std")]
pub(crate) mod private_pages;
mod process;
#[cfg(feature = "std")]
pub(crate) mod pthread;
mod residency;
pub(crate) mod short_path;
pub(crate) mod sleep;
#[cfg(feature = "alloc")]
mod spare;
#[cfg(feature = "alloc")]
mod stamp;
#[cfg(stowage_thread_caches)]
pub(crate) mod threads;
mod uninherited;
pub(crate) mod unnamed;
mod write_back;

pub(crate) use errno::{call, error, explain, failed_with, is_missing};
pub(crate) use filesystem::Filesystem;
#[cfg(feature = "alloc")]
pub(crate) use footprint::Footprint;
pub(crate) use held_lock::HeldLock;
pub(crate) use mapping::{Mapping, Protection};
pub(crate) use paged_mapping::PagedMapping;
pub(crate) use process::{Process, generation};
pub(crate) use residency::Residency;
#[cfg(feature = "alloc")]
pub(crate) use spare::Spare;
#[cfg(feature = "alloc")]
pub(crate) use stamp::Stamp;
pub(crate) use uninherited::Uninherited;
