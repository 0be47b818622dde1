//! The direct mode: frames that lie in the pager's own memory, and not in the page cache.
//!
//! A mirror is private memory with a byte for each byte of a file. It is a source like any mapping,
//! so the policy is the same. But only the frames that are resident have their contents, and so here
//! the policy's rules keep memory safe:
//!
//! - A guard is given only for resident frames, and those are neither loaded nor evicted under it.
//! - A mirror has one scheduler.
//! - A job reads just the bytes that are not blank, and writes just those that are dirty.
//! - In a swap file, tensors own whole pages. A page that has no tensor is blank, and zero in RAM.

mod mirror;
mod mirrors;
mod swap;
mod tensor;

pub(crate) use mirrors::Mirrors;
pub use swap::DirectSwap;
pub use tensor::Direct;
