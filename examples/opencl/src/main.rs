//! An OpenCL engine that repacks its weights once and maps them on every later start.
//!
//! ```text
//! cargo run --release -p opencl -- model.safetensors minilm.warm
//! ```
//!
//! The model is `sentence-transformers/all-MiniLM-L6-v2`. The network is a small stand-in made from
//! its weights: the position embeddings go through its twelve feed-forward matrices.

mod device;
mod engine;
mod model;
mod svm;

use std::{env, path::Path, process::ExitCode, time::Instant};

use stowage::{
    Arena,
    warm::{Builder, Start, Verify},
};

use crate::{device::Device, model::Model, svm::Svm};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Room for about a third of the scratch tensors that one pass makes.
const SCRATCH_BYTES: usize = 160 << 10;
/// The outputs lie between -1 and 1, and a device may round in other places than the CPU.
const TOLERANCE: f32 = 1e-3;

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let [model, cache] = &arguments[..] else {
        eprintln!("usage: opencl MODEL.safetensors CACHE");
        return ExitCode::from(2);
    };
    match run(model.as_ref(), cache.as_ref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("opencl: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(model_path: &Path, cache_path: &Path) -> Result<()> {
    let in_model = |error| format!("{}: {error}", model_path.display());
    let model = Model::open(model_path).map_err(in_model)?;
    let device = Device::open()?;
    println!("device: {}", device.name);

    let began = Instant::now();
    let fingerprint = format!("{}; {}; {}", model.identity, device.name, device::KERNELS);
    // Every tensor is used at once, so damage may as well turn this start into a cold one.
    // SAFETY: nothing else writes to the cache.
    let cache =
        match unsafe { Builder::new().verify(Verify::AtOpen).open(cache_path, fingerprint) }? {
            Start::Warm(cache) => {
                println!("warm start");
                cache
            }
            Start::Cold(cold) => {
                println!("cold start: {}", cold.reason());
                engine::repack(&device, &model, cold)?
            }
        };
    let (count, time) = (cache.tensors().len(), began.elapsed());
    println!("{count} tensors ready in {time:.1?}, after {} kernel runs", device.runs());

    let scratch = Arena::new(Svm::new(&device.context, SCRATCH_BYTES)?)?;
    let (output, allocated) = engine::infer(&device, &cache, &scratch)?;
    println!("scratch: {allocated} bytes of tensors in {SCRATCH_BYTES} of shared virtual memory");

    let expected = model.reference()?;
    let errors = output.iter().zip(&expected).map(|(found, expected)| (found - expected).abs());
    // In this order a NaN is the largest.
    let worst = errors.max_by(f32::total_cmp).unwrap_or(f32::NAN);
    if output.len() == expected.len() && worst <= TOLERANCE {
        println!("{} outputs match the CPU reference, to {worst:.1e}", output.len());
        return Ok(());
    }
    Err(format!("the outputs differ from the CPU reference by {worst}").into())
}
