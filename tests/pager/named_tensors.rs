//! Safetensors files, compared with what the `safetensors` crate makes of them.

use std::{fs::File, io::Write};

use safetensors::{SafeTensors, tensor::TensorView};
use stowage::{
    Error, ErrorKind, allocator_api2::alloc::Global, tensor::Dtype, weights::Safetensors,
};
use tempfile::NamedTempFile;

const HEADER: &str = r#"{"__metadata__":{"format":"pt"},
    "w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},
    "none":{"dtype":"F64","shape":[0,3],"data_offsets":[8,8]},
    "scalar":{"dtype":"U8","shape":[],"data_offsets":[8,9]},
    "nibbles":{"dtype":"F4","shape":[4],"data_offsets":[9,11]}}"#;

/// A file whose data starts `lead` bytes after a multiple of 8.
fn file_with(header: &str, lead: usize) -> Vec<u8> {
    let len = header.len().next_multiple_of(8) + lead;
    let (prefix, header) = ((len as u64).to_le_bytes(), format!("{header:len$}"));
    let data = [1.5_f32, -2.0].map(f32::to_le_bytes).concat();
    [&prefix, header.as_bytes(), &data, &[7, 0x21, 0x43]].concat()
}

fn open_resized(bytes: &[u8], resize: impl FnOnce(&File)) -> Result<Safetensors, Error> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    resize(file.as_file());
    // SAFETY: nothing writes to the file again.
    unsafe { Safetensors::open(file.path()) }
}

pub fn open(bytes: &[u8]) -> Result<Safetensors, Error> {
    open_resized(bytes, |_| ())
}

#[test]
fn tensors_are_found_by_name_with_their_type() {
    let model = open(&file_with(HEADER, 0)).unwrap();
    let names = Vec::from_iter(model.tensors().map(|(name, _)| name));
    assert_eq!(names, ["nibbles", "none", "scalar", "w"]);
    assert_eq!((model.metadata("format"), model.metadata("other")), (Some("pt"), None));
    let info = model.info("w").unwrap();
    assert_eq!((info.dtype(), info.dims()), (Dtype::F32, &[1, 2][..]));
    assert_eq!(*model.view::<f32>("w").unwrap(), [1.5, -2.0]);
    assert_eq!(*model.view::<u8>("scalar").unwrap(), [7]);
    assert_eq!(*model.bytes("nibbles").unwrap(), [0x21, 0x43]);
    assert!(model.view::<f64>("none").unwrap().is_empty());
    assert_eq!(model.view::<i32>("w").unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(model.bytes("v").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_misaligned_tensor_says_so_and_is_copied_in_one_call() {
    let model = open(&file_with(HEADER, 3)).unwrap();
    assert_eq!(model.view::<f32>("w").unwrap_err().kind(), ErrorKind::Misaligned);
    let copy = model.copy_in::<f32, _>("w", Global).unwrap();
    assert_eq!((&copy[..], copy.as_ptr().addr() % 64), (&[1.5, -2.0][..], 0));
}

#[test]
fn a_file_from_the_reference_writer_is_read() {
    let tensor = TensorView::new(safetensors::Dtype::I16, vec![2], &[1, 0, 2, 1]).unwrap();
    let bytes = safetensors::serialize([("größe \"x\"", tensor)], None).unwrap();
    assert_eq!(*open(&bytes).unwrap().view::<i16>("größe \"x\"").unwrap(), [1, 258]);
}

#[test]
fn a_file_of_any_other_length_is_an_error_at_open() {
    let bytes = file_with(HEADER, 0);
    let padded = [&bytes[..], &[0]].concat();
    for len in (0..=padded.len()).filter(|&len| len != bytes.len()) {
        assert_eq!(open(&padded[..len]).unwrap_err().kind(), ErrorKind::InvalidData, "{len}");
    }
}

#[test]
fn an_inconsistent_header_is_an_error_that_names_the_cause() {
    for (from, to, cause) in [
        ("[8,9]", "[7,8]", "overlap"),
        ("[9,11]", "[10,12]", "hole"),
        ("[0,8]", "[8,0]", "reversed"),
        ("[9,11]", "[18446744073709551613,18446744073709551615]", "offsets"),
        ("[1,2]", "[1,3]", "does not match"),
        ("[1,2]", "[4294967295,4294967295,4294967295]", "does not match"),
        ("[4]", "[3]", "does not match"),
        ("F32", "F33", "unknown"),
        ("\"pt\"", "1", "metadata"),
        ("}}", "}", "JSON"),
    ] {
        let error = open(&file_with(&HEADER.replace(from, to), 0)).unwrap_err();
        assert!(error.to_string().contains(cause), "{to}: {error}");
    }
    let huge = open_resized(&100_000_001_u64.to_le_bytes(), |file| file.set_len(1 << 27).unwrap());
    assert!(huge.unwrap_err().to_string().contains("over 100 MB"));
}

#[test]
fn a_damaged_file_is_accepted_exactly_when_the_reference_reader_accepts_it() {
    let (good, mut rng) = (file_with(HEADER, 0), fastrand::Rng::with_seed(5));
    for _ in 0..1500 {
        let mut bytes = good.clone();
        bytes[rng.usize(..good.len())] = *rng.choice(b"0123489 ,:[]{}\"-F\xff").unwrap();
        let text = String::from_utf8_lossy(&bytes);
        assert_eq!(open(&bytes).is_ok(), SafeTensors::deserialize(&bytes).is_ok(), "{text}");
    }
}

#[test]
fn offsets_past_32_bits_are_read_on_every_platform() {
    let header = r#"{"table":{"dtype":"U8","shape":[5,1000000000],"data_offsets":[0,5000000000]},
        "last":{"dtype":"U8","shape":[2],"data_offsets":[5000000000,5000000002]}}"#;
    let bytes = file_with(header, 0);
    let len = bytes.len() as u64 - 11 + 5_000_000_002;
    let model = open_resized(&bytes, |file| file.set_len(len).unwrap()).unwrap();
    assert_eq!(model.info("last").unwrap().range(), len - 2..len);
    assert_eq!(*model.view::<u8>("last").unwrap(), [0, 0]);
}
