//! Takes the same tensors through each store, and prints a row for each.

use std::{
    env,
    hash::{DefaultHasher, Hasher},
    io::{self, Write},
    path::PathBuf,
    time::Instant,
};

use bytemuck::Pod;
use stowage::{
    Allocator, Arena, BackingStore, Builder, Error,
    backends::{Anon, Heap, Shm, Slice, Swap, TmpFile},
};

use crate::{Result, source::Source};

pub fn run(sources: &[Source]) -> Result<()> {
    let bytes: usize = sources.iter().map(|source| source.bytes.len()).sum();
    // Room for rounding, and for the tables that an arena cuts from a `Slice`.
    let capacity = bytes + bytes / 8 + sources.len() * 8192 + (1 << 20);
    let (swap, swap_dir) = swap_anywhere(capacity)?;
    let tour = Tour { sources, bytes };

    let expected = checksum(sources.iter().map(|source| &*source.bytes));
    writeln!(io::stdout(), "{} tensors, {bytes} bytes, checksum {expected:016x}", sources.len())?;
    writeln!(io::stdout(), "swap directory: {}\n", swap_dir.display())?;
    print_row([
        "store",
        "bytes",
        "resident before",
        "resident after",
        "on disk",
        "time",
        "checksum",
    ])?;

    tour.visit("Slice", Slice::new(&mut Box::new_uninit_slice(capacity)), stay, no_file)?;
    tour.visit("Heap", Heap::new(capacity)?, stay, no_file)?;
    tour.visit("Anon", Anon::new(capacity)?, stay, no_file)?;
    tour.visit("Shm", Shm::with_label("tensors", capacity)?, stay, no_file)?;
    let on_disk = |file: &TmpFile| if file.is_ram() { Ok(0) } else { file.storage_bytes() };
    tour.visit("TmpFile", TmpFile::new(capacity)?, stay, on_disk)?;
    tour.visit("Swap", swap, Swap::evict, Swap::storage_bytes)?;

    writeln!(io::stdout(), "\nResident is the tensors' RAM and page cache. Only Swap evicts.")?;
    writeln!(io::stdout(), "Every store gave back every tensor unchanged.")?;
    Ok(())
}

struct Tour<'a> {
    sources: &'a [Source<'a>],
    bytes: usize,
}

impl Tour<'_> {
    fn visit<S: BackingStore>(
        &self,
        name: &str,
        store: S,
        evict: impl Fn(&S, &[u8]) -> std::result::Result<(), Error>,
        on_disk: impl Fn(&S) -> std::result::Result<u64, Error>,
    ) -> Result<()> {
        let start = Instant::now();
        let arena: Arena<S> = Builder::new().min_align(64).build(store)?;
        let store = arena.store();

        let mut tensors = Vec::new();
        for source in self.sources {
            let tensor = Tensor::copy_in(source, &arena).ok_or_else(|| {
                let cause = arena.last_error().map(|error| error.to_string()).unwrap_or_default();
                format!("{name} has no room for {}: {cause}", source.name)
            })?;
            tensors.push(tensor);
        }
        let norms: Vec<_> = tensors.iter().map(Tensor::norm).collect();

        let before = resident(&tensors)?;
        for tensor in &tensors {
            evict(store, tensor.bytes())?;
        }
        let after = resident(&tensors)?;

        // An evicted tensor is where it always was. Reading it is all that it takes to get it back.
        let checksum = checksum(tensors.iter().map(Tensor::bytes));
        let time = start.elapsed();
        print_row([
            name,
            &self.bytes.to_string(),
            &mebibytes(before),
            &mebibytes(after),
            &mebibytes(on_disk(store)?),
            &format!("{} ms", time.as_millis()),
            &format!("{checksum:016x}"),
        ])?;

        for ((tensor, norm), source) in tensors.iter().zip(norms).zip(self.sources) {
            if tensor.bytes() != &*source.bytes || tensor.norm().total_cmp(&norm).is_ne() {
                return Err(format!("{} came back changed from {name}", source.name).into());
            }
        }
        Ok(())
    }
}

/// An ordinary `Vec` in an arena. Other element types than `f32` are kept as their bytes.
enum Tensor<A: Allocator> {
    F32(stowage::Vec<f32, A>),
    Bytes(stowage::Vec<u8, A>),
}

impl<A: Allocator> Tensor<A> {
    fn copy_in(source: &Source, allocator: A) -> Option<Self> {
        fn copy<T: Pod, A: Allocator>(bytes: &[u8], allocator: A) -> Option<stowage::Vec<T, A>> {
            let mut items = stowage::Vec::new_in(allocator);
            // A full disk shows here, and not as a signal when the items are written.
            items.try_reserve_exact(bytes.len() / size_of::<T>()).ok()?;
            items.extend(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>));
            Some(items)
        }
        Some(match source.is_f32 {
            true => Self::F32(copy(&source.bytes, allocator)?),
            false => Self::Bytes(copy(&source.bytes, allocator)?),
        })
    }

    /// The Euclidean norm of the items.
    fn norm(&self) -> f64 {
        fn norm<T: Copy + Into<f64>>(items: &[T]) -> f64 {
            items.iter().map(|&item| item.into().powi(2)).sum::<f64>().sqrt()
        }
        match self {
            Self::F32(items) => norm(items),
            Self::Bytes(items) => norm(items),
        }
    }

    fn bytes(&self) -> &[u8] {
        match self {
            Self::F32(items) => bytemuck::cast_slice(items),
            Self::Bytes(items) => items,
        }
    }
}

/// A swap store in the first usual place that is writable and on real storage. `/tmp` is often RAM.
fn swap_anywhere(capacity: usize) -> Result<(Swap, PathBuf)> {
    let build_dir = env::current_exe().ok().and_then(|exe| Some(exe.parent()?.to_owned()));
    let places = [Some(env::temp_dir()), Some("/var/tmp".into()), build_dir, env::home_dir()];
    let mut refusals = String::new();
    for dir in places.into_iter().flatten() {
        match Swap::new_in(&dir, capacity) {
            Ok(swap) => return Ok((swap, dir)),
            Err(error) => refusals += &format!("\n  {}: {error}", dir.display()),
        }
    }
    Err(format!("no directory can hold a swap file; set TMPDIR to one{refusals}").into())
}

fn stay<S>(_: &S, _: &[u8]) -> std::result::Result<(), Error> {
    Ok(())
}

fn no_file<S>(_: &S) -> std::result::Result<u64, Error> {
    Ok(0)
}

/// The bytes of the pages under `tensors` that the kernel has in RAM, page cache included.
fn resident<A: Allocator>(tensors: &[Tensor<A>]) -> io::Result<u64> {
    let blocks = tensors.iter().map(Tensor::bytes).filter(|bytes| !bytes.is_empty());
    let ends = blocks.map(<[u8]>::as_ptr_range).map(|block| (block.start, block.end));
    let Some((start, end)) = ends.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) else { return Ok(0) };

    // SAFETY: the call touches no memory.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let first = start.wrapping_sub(start.addr() % page);
    let len = end.addr() - first.addr();
    let mut pages = vec![0_u8; len.div_ceil(page)];
    // SAFETY: `pages` has a byte for each page, and the tensors are not accessed.
    if unsafe { libc::mincore(first.cast_mut().cast(), len, pages.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(pages.iter().map(|state| u64::from(state & 1)).sum::<u64>() * page as u64)
}

fn checksum<'a>(tensors: impl Iterator<Item = &'a [u8]>) -> u64 {
    let mut hasher = DefaultHasher::new();
    tensors.for_each(|bytes| hasher.write(bytes));
    hasher.finish()
}

fn mebibytes(bytes: u64) -> String {
    format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20))
}

fn print_row([store, bytes, before, after, disk, time, checksum]: [&str; 7]) -> io::Result<()> {
    writeln!(
        io::stdout(),
        "{store:<8}{bytes:>11}{before:>17}{after:>16}{disk:>12}{time:>10}  {checksum}"
    )
}
