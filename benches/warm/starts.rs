//! The measurements. A cold build here only copies each tensor, so no real repacking is faster.

use std::{
    error::Error,
    fs::{self, File},
    hint::black_box,
    os::fd::AsRawFd,
    path::Path,
    time::Instant,
};

use safetensors::SafeTensors;
use stowage::{
    tensor::{Dtype, Shape},
    warm::{Builder, Start, Verify, WarmCache},
    weights::Safetensors,
};

type Result<T> = std::result::Result<T, Box<dyn Error>>;
type Source<'a> = (String, Shape, &'a [u8]);

const SLOW_RUNS: usize = 3;
const FAST_RUNS: usize = 51;

pub fn run(model: Option<String>) -> Result<()> {
    let file = match &model {
        Some(path) => fs::read(path).map_err(|error| format!("{path}: {error}"))?,
        None => stand_in()?,
    };
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let path = &dir.path().join("cache");
    println!("Model: {}. Medians.\n", model.as_deref().unwrap_or("random, of GPT-2's size"));

    println!(
        "| Tensors | MB | Cold build, ms | Warm open, ms | Share | Open from disk, ms | Share |"
    );
    println!("|---|---|---|---|---|---|---|");
    let (mut size, mut built) = (0.0, 0.0);
    for divisor in [256, 16, 1] {
        let tensors = tensors(&file, divisor)?;
        size = tensors.iter().map(|tensor| tensor.2.len()).sum::<usize>() as f64 / 1e6;
        built = median(SLOW_RUNS, || Ok(WarmCache::remove(path)?), || build(path, &tensors))?;
        let [cached, uncached] = both(FAST_RUNS, path, || open(path, Verify::FirstUse))?;
        let share = |time: f64| format!("{time:.2} | {:.2}%", 100.0 * time / built);
        let count = tensors.len();
        println!("| {count} | {size:.0} | {built:.0} | {} | {} |", share(cached), share(uncached));
    }

    println!(
        "\n| Open, and read a byte of every page | In RAM, ms | GB/s | From disk, ms | GB/s |"
    );
    println!("|---|---|---|---|---|");
    let row = |name: &str, times: [f64; 2]| {
        let [cached, uncached] = times.map(|time| format!("{time:.0} | {:.1}", size / time));
        println!("| {name} | {cached} | {uncached} |");
    };
    for verify in [Verify::FirstUse, Verify::AtOpen, Verify::Never] {
        let start = || {
            let cache = open(path, verify)?;
            cache.tensors().try_for_each(|(name, _)| cache.bytes(name).map(|it| touch(&it)))?;
            Ok(cache)
        };
        row(&format!("`Verify::{verify:?}`"), both(SLOW_RUNS, path, start)?);
    }
    let read = || Ok(SafeTensors::deserialize(&fs::read(path)?)?.len());
    row("`fs::read` and the safetensors crate, unchecked", both(SLOW_RUNS, path, read)?);

    // SAFETY: the directory is this program's own.
    let plain = median(FAST_RUNS, || Ok(()), || Ok(unsafe { Safetensors::open(path) }?))?;
    println!("\nOpening the same file as plain safetensors takes {plain:.2} ms.");
    let copy = dir.path().join("copy");
    let write = || {
        fs::write(&copy, &file)?;
        Ok(File::open(&copy)?.sync_all()?)
    };
    let written = median(SLOW_RUNS, || Ok(fs::remove_file(&copy).is_ok()), write)?;
    println!("Writing and syncing the model takes {written:.0} ms, and the cold build {built:.0}.");
    Ok(())
}

/// 160 tensors and 548 MB.
fn stand_in() -> Result<Vec<u8>> {
    let mut data = vec![0; 3_425_600];
    fastrand::fill(&mut data);
    let dims = vec![800, 4282];
    let tensor = safetensors::tensor::TensorView::new(safetensors::Dtype::U8, dims, &data)?;
    Ok(safetensors::serialize((0..160).map(|n| (format!("h.{n}.weight"), tensor.clone())), None)?)
}

/// The model's tensors, with the longest dimension of each cut by `divisor`.
fn tensors(file: &[u8], divisor: usize) -> Result<Vec<Source<'_>>> {
    let mut tensors = SafeTensors::deserialize(file)?.tensors();
    tensors.sort_by_key(|(_, tensor)| tensor.data().as_ptr());
    let cut = tensors.into_iter().map(|(name, tensor)| {
        let mut dims = tensor.shape().to_vec();
        dims.iter_mut().max().into_iter().for_each(|dim| *dim = dim.div_ceil(divisor));
        let dtype = Dtype::from_name(&tensor.dtype().to_string()).ok_or("unknown element type")?;
        let shape = Shape::new(dtype, &dims)?;
        Ok((name, shape, &tensor.data()[..shape.byte_len()]))
    });
    cut.collect()
}

fn start(path: &Path, verify: Verify) -> Result<Start> {
    // SAFETY: the directory is this program's own.
    Ok(unsafe { Builder::new().verify(verify).open(path, "benchmark") }?)
}

fn build(path: &Path, tensors: &[Source<'_>]) -> Result<WarmCache> {
    let Start::Cold(mut cold) = start(path, Verify::FirstUse)? else { Err("the start is warm")? };
    tensors.iter().try_for_each(|(name, shape, _)| cold.declare(name, *shape))?;
    let mut draft = cold.create()?;
    for (name, _, bytes) in tensors {
        draft.bytes_mut(name)?.copy_from_slice(bytes);
    }
    Ok(draft.commit()?)
}

fn open(path: &Path, verify: Verify) -> Result<WarmCache> {
    match start(path, verify)? {
        Start::Warm(cache) => Ok(cache),
        Start::Cold(cold) => Err(cold.reason().to_string().into()),
    }
}

fn touch(bytes: &[u8]) {
    black_box(bytes.iter().step_by(4096).fold(0, |sum, byte| sum ^ byte));
}

/// The times of `body` with the file in the page cache, and without.
fn both<T>(runs: usize, path: &Path, body: impl Fn() -> Result<T>) -> Result<[f64; 2]> {
    let forget = || {
        let file = File::open(path)?;
        // SAFETY: the call touches no memory.
        match unsafe { libc::posix_fadvise(file.as_raw_fd(), 0, 0, libc::POSIX_FADV_DONTNEED) } {
            0 => Ok(()),
            errno => Err(std::io::Error::from_raw_os_error(errno).into()),
        }
    };
    let uncached = median(runs, forget, &body)?;
    Ok([median(runs, || Ok(()), &body)?, uncached])
}

/// In milliseconds, without `prepare` and without dropping the result.
fn median<P, T>(
    runs: usize,
    prepare: impl Fn() -> Result<P>,
    body: impl Fn() -> Result<T>,
) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..runs {
        prepare()?;
        let began = Instant::now();
        let _result = body()?;
        times.push(began.elapsed().as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[runs / 2])
}
