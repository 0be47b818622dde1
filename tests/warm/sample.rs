//! A small cache whose contents follow from its fingerprint, and short ways to open it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use stowage::{
    Error,
    tensor::{Dtype, Shape},
    warm::{Builder, Cold, Draft, Reason, Start, Verify, WarmCache},
};
use tempfile::TempDir;

use crate::common;

pub const OLD: &str = "engine 1";
pub const NEW: &str = "engine 2";

/// An empty directory, and the path of a cache in it.
pub fn place() -> (TempDir, PathBuf) {
    let dir = common::disk_dir();
    let path = dir.path().join("cache");
    (dir, path)
}

/// The same with the cache [`OLD`] at the path, and its bytes.
pub fn place_with_cache() -> (TempDir, PathBuf, Vec<u8>) {
    let (dir, path) = place();
    build(&path, OLD);
    let bytes = fs::read(&path).unwrap();
    (dir, path, bytes)
}

pub fn open_with(path: &Path, fingerprint: &str, verify: Verify) -> Result<Start, Error> {
    // SAFETY: the tests change a file only while nothing has it open.
    unsafe { Builder::new().verify(verify).open(path, fingerprint) }
}

pub fn open(path: &Path, fingerprint: &str) -> Result<Start, Error> {
    // SAFETY: as above.
    unsafe { WarmCache::open(path, fingerprint) }
}

#[track_caller]
pub fn warm(path: &Path, fingerprint: &str) -> WarmCache {
    match open(path, fingerprint).unwrap() {
        Start::Warm(cache) => cache,
        Start::Cold(cold) => panic!("{cold:?}"),
    }
}

#[track_caller]
pub fn cold(path: &Path, fingerprint: &str) -> Cold {
    match open(path, fingerprint).unwrap() {
        Start::Warm(cache) => panic!("{cache:?}"),
        Start::Cold(cold) => cold,
    }
}

/// Why a start is cold, if it is.
pub fn reason(start: Result<Start, Error>) -> Option<Reason> {
    match start.unwrap() {
        Start::Warm(_) => None,
        Start::Cold(cold) => Some(cold.reason()),
    }
}

pub fn shape(dtype: Dtype, dims: &[usize]) -> Shape {
    Shape::new(dtype, dims).unwrap()
}

pub fn tensors() -> [(&'static str, Shape); 5] {
    [
        ("weight", shape(Dtype::F32, &[25, 70])),
        ("scale", shape(Dtype::F64, &[])),
        ("image", shape(Dtype::U8, &[3, 5, 3]).with_pitch_align(1, 32).unwrap()),
        ("nibbles", shape(Dtype::F4, &[2, 64])),
        ("bias", shape(Dtype::I16, &[33])),
    ]
}

/// The bytes of a tensor.
pub fn contents(fingerprint: &str, name: &str, len: usize) -> Vec<u8> {
    let text = fingerprint.bytes().chain(name.bytes());
    let seed = text.fold(0, |seed: u64, byte| seed.wrapping_mul(257) ^ u64::from(byte));
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub fn fill(draft: &mut Draft, fingerprint: &str, name: &str) {
    let bytes = draft.bytes_mut(name).unwrap();
    bytes.copy_from_slice(&contents(fingerprint, name, bytes.len()));
}

pub fn declared(mut cold: Cold) -> Cold {
    tensors().into_iter().for_each(|(name, shape)| cold.declare(name, shape).unwrap());
    cold
}

/// A draft that lacks only its commit.
pub fn filled(cold: Cold, fingerprint: &str) -> Result<Draft, Error> {
    let mut draft = declared(cold).create()?;
    tensors().into_iter().for_each(|(name, _)| fill(&mut draft, fingerprint, name));
    Ok(draft)
}

/// What a program does when it starts.
pub fn start(path: &Path, fingerprint: &str) -> Result<WarmCache, Error> {
    match open(path, fingerprint)? {
        Start::Warm(cache) => Ok(cache),
        Start::Cold(cold) => filled(cold, fingerprint)?.commit(),
    }
}

/// Starts cold, and checks both what that gives and the warm start after it.
#[track_caller]
pub fn build(path: &Path, fingerprint: &str) {
    check(&filled(cold(path, fingerprint), fingerprint).unwrap().commit().unwrap(), fingerprint);
    check(&warm(path, fingerprint), fingerprint);
}

#[track_caller]
pub fn check(cache: &WarmCache, fingerprint: &str) {
    let found: Vec<_> = cache.tensors().map(|(name, shape)| (name, *shape)).collect();
    assert_eq!(found, tensors());
    for (name, shape) in tensors() {
        let is_right = *cache.bytes(name).unwrap() == contents(fingerprint, name, shape.byte_len());
        assert!(is_right, "{name} of {fingerprint} has other bytes");
    }
}

/// The fingerprint of the cache at `path`, which must be whole or missing.
#[track_caller]
pub fn survivor(path: &Path) -> Option<&'static str> {
    [OLD, NEW].into_iter().find(|fingerprint| match open(path, fingerprint).unwrap() {
        Start::Warm(cache) => {
            check(&cache, fingerprint);
            true
        }
        Start::Cold(cold) => {
            assert!(
                matches!(cold.reason(), Reason::Missing | Reason::OtherFingerprint),
                "{cold:?}"
            );
            false
        }
    })
}

/// The names in `dir`, sorted.
pub fn listing(dir: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names: Vec<_> = entries.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

/// Where the data of a safetensors file starts.
pub fn data_start(file: &[u8]) -> usize {
    8 + u64::from_le_bytes(file[..8].try_into().unwrap()) as usize
}

/// Where `text` first stands in `file`.
pub fn find(file: &[u8], text: &str) -> usize {
    file.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}
