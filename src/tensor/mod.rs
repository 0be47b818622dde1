//! Typed tensors in any allocator, with shapes, pitches and a description that other processes read.

mod dtype;
mod shape;

pub use dtype::{Dtype, Element};
pub use shape::Shape;
