//! Where the tensors come from: a safetensors file, or a generator.

use std::borrow::Cow;

use safetensors::{Dtype, SafeTensorError, SafeTensors};

/// A tensor as it must come back from every store.
pub struct Source<'a> {
    pub name: String,
    pub is_f32: bool,
    /// Not aligned: safetensors does not promise that.
    pub bytes: Cow<'a, [u8]>,
}

/// Every tensor of a safetensors file, by name.
pub fn parse(file: &[u8]) -> Result<Vec<Source<'_>>, SafeTensorError> {
    let mut tensors = SafeTensors::deserialize(file)?.tensors();
    tensors.sort_by(|a, b| a.0.cmp(&b.0));
    let sources = tensors.into_iter().map(|(name, view)| Source {
        name,
        is_f32: view.dtype() == Dtype::F32,
        bytes: view.data().into(),
    });
    Ok(sources.collect())
}

/// The weights of a small transformer, from a fixed seed.
pub fn generate() -> Vec<Source<'static>> {
    const WIDTH: usize = 512;
    let parts = [("attention", 4 * WIDTH * WIDTH), ("mlp", 8 * WIDTH * WIDTH), ("bias", WIDTH)];
    let mut random = fastrand::Rng::with_seed(1);
    let mut sources = Vec::new();
    for layer in 0..4 {
        for (part, len) in parts {
            let bytes = (0..len).flat_map(|_| (random.f32() - 0.5).to_ne_bytes()).collect();
            sources.push(Source { name: format!("layer.{layer}.{part}"), is_f32: true, bytes });
        }
    }
    sources
}
