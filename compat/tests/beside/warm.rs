//! Warm cache format 1.

const FINGERPRINT: &[u8] = b"model 7\0\xff, engine 3";

/// Each tensor's name, shape and alignment, in the types of one library.
macro_rules! tensors {
    ($library:ident) => {{
        use $library::tensor::{Dtype, Shape};
        let shape = |dtype, dims: &[usize]| Shape::new(dtype, dims).unwrap();
        [
            ("weight", shape(Dtype::F32, &[25, 70]), 64),
            ("scale", shape(Dtype::F64, &[]), 64),
            ("empty", shape(Dtype::I16, &[3, 0]), 64),
            ("image \"é\"", shape(Dtype::U8, &[3, 5, 3]).with_pitch_align(1, 32).unwrap(), 4096),
            ("nibbles", shape(Dtype::F4, &[2, 64]), 1 << 16),
        ]
    }};
}

fn contents(name: &str, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(name.bytes().map(u64::from).sum()).fill(&mut bytes);
    bytes
}

#[test]
fn a_cache_from_the_release_opens_whole() {
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let path = dir.path().join("model.warm");
    // SAFETY: only the libraries write to the path.
    let start = unsafe { released::warm::WarmCache::open(&path, FINGERPRINT) }.unwrap();
    let released::warm::Start::Cold(mut cold) = start else { panic!("{start:?}") };
    for (name, shape, align) in tensors!(released) {
        cold.declare_aligned(name, shape, align).unwrap();
    }
    let mut draft = cold.create().unwrap();
    for (name, bytes) in draft.all_bytes_mut().unwrap() {
        bytes.copy_from_slice(&contents(name, bytes.len()));
    }
    draft.commit().unwrap();

    let options = today::warm::Builder::new().verify(today::warm::Verify::AtOpen);
    // SAFETY: as above.
    let start = unsafe { options.open(&path, FINGERPRINT) }.unwrap();
    let today::warm::Start::Warm(cache) = start else { panic!("{start:?}") };
    let found: Vec<_> = cache.tensors().map(|(name, shape)| (name, *shape)).collect();
    assert_eq!(found, tensors!(today).map(|(name, shape, _)| (name, shape)));
    for (name, shape, align) in tensors!(today) {
        let bytes = cache.bytes(name).unwrap();
        assert_eq!(*bytes, contents(name, shape.byte_len()), "{name}");
        assert!(bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(align), "{name}");
    }
}
