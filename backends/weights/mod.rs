//! Weight files, and what lets the pager move them and swap stores in and out of RAM.

mod file;
mod pages;
#[cfg(feature = "safetensors")]
mod safetensors;
mod view;
mod window;

pub use file::WeightFile;
#[cfg(feature = "safetensors")]
pub use safetensors::{Safetensors, TensorInfo};
pub use view::Weights;
