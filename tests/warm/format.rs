//! Format version 1 is frozen: `version-1.safetensors` must stay readable, and is never rewritten.
//!
//! `.ci/safetensors` reads the same file with Python.

use std::fs;

use stowage::{
    tensor::{Dtype, Shape},
    warm::{Reason, Start, Verify},
};

use crate::sample::*;

const FIXTURE: &[u8] = include_bytes!("version-1.safetensors");
const FINGERPRINT: &str = "model \"é\", 100%";

/// The name, shape, alignment and bytes of each tensor in the fixture.
fn fixture_tensors() -> [(&'static str, Shape, usize, Vec<u8>); 8] {
    let floats = [-1.5_f32, 0.0, 0.25, 1.0, 2.0, 1e10].map(f32::to_le_bytes).concat();
    let pitched = |dims: &[usize]| shape(Dtype::U8, dims).with_pitch_align(1, 8).unwrap();
    [
        ("weight", shape(Dtype::F32, &[2, 3]), 64, floats),
        ("steps", shape(Dtype::I64, &[]), 256, (-7_i64).to_le_bytes().into()),
        ("empty", shape(Dtype::F32, &[0, 4]), 64, vec![]),
        ("grey", pitched(&[2, 3]), 64, vec![1, 2, 3, 0, 0, 0, 0, 0, 4, 5, 6, 0, 0, 0, 0, 0]),
        ("rgb", pitched(&[1, 2, 3]), 64, vec![1, 2, 3, 4, 5, 6, 0, 0]),
        ("\"größe\"", shape(Dtype::F16, &[2]), 64, vec![0x00, 0x3c, 0x00, 0xc0]),
        ("stowage.filler.1", shape(Dtype::Bool, &[2]), 64, vec![1, 0]),
        ("counts", shape(Dtype::U16, &[160]), 64, (0..160).flat_map(u16::to_le_bytes).collect()),
    ]
}

#[test]
fn version_1_is_still_read() {
    let (_dir, path) = place();
    fs::write(&path, FIXTURE).unwrap();
    let Ok(Start::Warm(cache)) = open_with(&path, FINGERPRINT, Verify::AtOpen) else { panic!() };
    assert_eq!(cache.tensors().len(), fixture_tensors().len());
    for (found, (name, shape, _, bytes)) in cache.tensors().zip(fixture_tensors()) {
        assert_eq!(found, (name, &shape));
        assert_eq!(*cache.bytes(name).unwrap(), bytes);
    }
}

#[test]
fn version_1_is_still_written() {
    let (_dir, path) = place();
    let mut cold = cold(&path, FINGERPRINT);
    for (name, shape, align, _) in fixture_tensors() {
        cold.declare_aligned(name, shape, align).unwrap();
    }
    let mut draft = cold.create().unwrap();
    for (name, _, _, bytes) in fixture_tensors() {
        draft.bytes_mut(name).unwrap().copy_from_slice(&bytes);
    }
    draft.commit().unwrap();
    let text = |file: &[u8]| file.escape_ascii().to_string();
    assert_eq!(text(&fs::read(&path).unwrap()), text(FIXTURE));
}

#[test]
fn a_later_version_needs_only_the_signature_to_be_recognised_and_replaced() {
    let (_dir, path) = place();
    for version in ["2", "10", "11"] {
        let json = format!(r#"{{"__metadata__":{{"stowage.warm":"{version}"}}}}"#);
        fs::write(&path, [&(json.len() as u64).to_le_bytes(), json.as_bytes()].concat()).unwrap();
        assert_eq!(cold(&path, OLD).reason(), Reason::OtherVersion);
        build(&path, OLD);
    }
}
