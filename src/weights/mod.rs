//! Read-only weight files, mapped for use in place and for the pager.

#[cfg(feature = "safetensors")]
mod safetensors;
mod view;
mod weight_file;
mod window;

#[cfg(feature = "safetensors")]
pub use safetensors::{Safetensors, TensorInfo};
pub use view::Weights;
pub use weight_file::WeightFile;
