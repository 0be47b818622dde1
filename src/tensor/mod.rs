//! Typed tensors in any allocator, with shapes, pitches and a description for other processes.
//!
//! A [`Shape`] says how elements lie in bytes. A [`Tensor`] holds them in an allocator, a
//! [`StoreTensor`] in a store of its own, and a [`View`] borrows them. All have the methods of
//! [`TensorBase`].

#[cfg(feature = "ndarray")]
mod array;
mod description;
mod dtype;
mod in_store;
mod shape;
mod tensor_base;
pub(crate) mod wire;

pub use description::Description;
pub use dtype::{Dtype, Element};
pub use in_store::{InStore, StoreTensor};
pub use shape::Shape;
pub use tensor_base::{Tensor, TensorBase, View, ViewMut};
