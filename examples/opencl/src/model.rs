//! The weights as they were published, and the network on the CPU.

use std::path::Path;

use stowage::{Buffer, allocator_api2::alloc::Global, weights::Safetensors};

use crate::Result;

pub const TOKENS: usize = 10;
pub const INPUT: &str = "embeddings.position_embeddings.weight";

/// The names of each layer's weight and bias, in order.
pub fn layers() -> impl Iterator<Item = [String; 2]> {
    let names = (0..6).flat_map(|n| ["intermediate", "output"].map(|part| (n, part)));
    names.map(|(n, part)| {
        ["weight", "bias"].map(|end| format!("encoder.layer.{n}.{part}.dense.{end}"))
    })
}

pub struct Model {
    file: Safetensors,
    /// Changes when the file does, and costs no reading of it.
    pub identity: String,
}

impl Model {
    /// Opens the file, and checks the shapes that the kernels rely on.
    pub fn open(path: &Path) -> Result<Self> {
        let stat = path.metadata()?;
        let identity = format!("{:?} {} {:?}", path.canonicalize()?, stat.len(), stat.modified()?);
        // SAFETY: nothing changes the model while the example runs.
        let model = Self { file: unsafe { Safetensors::open(path) }?, identity };

        let [positions, mut width] = model.matrix(INPUT)?;
        let mut fits = positions >= TOKENS && width % 4 == 0;
        for [weight, bias] in layers() {
            let [outputs, inputs] = model.matrix(&weight)?;
            fits &= inputs == width && outputs % 4 == 0;
            fits &= model.file.info(&bias)?.dims() == [outputs];
            width = outputs;
        }
        if fits { Ok(model) } else { Err("the layers do not fit together".into()) }
    }

    /// The rows and columns of a tensor.
    pub fn matrix(&self, name: &str) -> Result<[usize; 2]> {
        let dims = self.file.info(name).ok().and_then(|info| info.dims().try_into().ok());
        Ok(dims.ok_or_else(|| format!("there is no matrix {name}; use all-MiniLM-L6-v2"))?)
    }

    /// A copy, because a published file need not be aligned.
    pub fn values(&self, name: &str) -> Result<Buffer<f32, Global>> {
        Ok(self.file.copy_in(name, Global)?)
    }

    /// The outputs for each token, computed without OpenCL or the cache.
    pub fn reference(&self) -> Result<Vec<f32>> {
        let [_, width] = self.matrix(INPUT)?;
        let mut x = self.values(INPUT)?[..TOKENS * width].to_vec();
        for [weight, bias] in layers() {
            let (weight, bias, inputs) =
                (self.values(&weight)?, self.values(&bias)?, x.len() / TOKENS);
            let mut y = Vec::new();
            for token in x.chunks(inputs) {
                for (row, bias) in weight.chunks(inputs).zip(&*bias) {
                    y.push(row.iter().zip(token).fold(*bias, |sum, (w, x)| sum + w * x).tanh());
                }
            }
            x = y;
        }
        Ok(x)
    }
}
