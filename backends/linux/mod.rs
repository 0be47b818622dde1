//! The stores that Linux provides. They need no `std`, libc or global allocator.
//!
//! [`Anon`] is a private mapping. [`Shm`], [`TmpFile`] and [`Swap`] differ in the file that they
//! make, and leave the rest to [`Mapping`].

mod anon;
pub(crate) mod file;
mod libc;
mod mapping;
pub(crate) mod pages;
mod paging;
pub(crate) mod path;
mod process;
mod shm;
mod storage;
mod swap;
pub(crate) mod sys;
mod tmp_file;

pub use anon::Anon;
pub(crate) use mapping::{Access, Mapping};
pub use path::AsPath;
pub(crate) use process::Process;
pub use shm::Shm;
pub use swap::Swap;
pub use tmp_file::TmpFile;
