//! The safetensors reader, on a good header that has been edited, and on any text.
//!
//! What the reference reader accepts is read alike, unless a name is repeated. Whatever is accepted
//! has tensors that can all be viewed.
#![no_main]

use std::io::Write;

use safetensors::SafeTensors;
use stowage::{
    ErrorKind,
    weights::{Safetensors, WeightFile},
};

const GOOD: &str = r#"{"__metadata__":{"format":"pt","\u00e9":"\n"},
    "w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]},
    "n\"one":{"dtype":"F64","shape":[0,3],"data_offsets":[8,8],"extra":[{},null]},
    "scalar":{"data_offsets":[8,9],"dtype":"U8","shape":[]},
    "nibbles":{"dtype":"F4","shape":[4],"data_offsets":[9,11]}}"#;

/// Where an edit starts, how many bytes it removes, and what it puts there.
type Edit<'a> = (u16, u8, &'a [u8]);

libfuzzer_sys::fuzz_target!(|input: (u8, bool, [Option<Edit>; 3])| {
    let (data_len, is_raw, edits) = input;
    let mut header = GOOD.as_bytes().to_vec();
    for (at, len, bytes) in edits.into_iter().flatten() {
        let start = usize::from(at) % (header.len() + 1);
        header.splice(start..header.len().min(start + usize::from(len)), bytes.iter().copied());
    }
    let prefix = (header.len() as u64).to_le_bytes();
    let data: Vec<u8> = (0..(data_len % 16) ^ 11).collect();
    let bytes = if is_raw { header } else { [&prefix[..], &header, &data].concat() };
    let mut file = tempfile::tempfile_in("/dev/shm").or_else(|_| tempfile::tempfile()).unwrap();
    file.write_all(&bytes).unwrap();

    // SAFETY: the file has no name, and nothing writes to it again.
    let model = unsafe { WeightFile::from_fd(file.into()) }.and_then(Safetensors::from_file);
    match (model, SafeTensors::deserialize(&bytes)) {
        (Ok(model), Ok(reference)) => {
            assert_eq!(model.tensors().len(), reference.len());
            for (name, info) in model.tensors() {
                let expected = reference.tensor(name).unwrap();
                assert_eq!(info.dtype().name(), expected.dtype().to_string());
                assert_eq!(info.dims(), expected.shape());
                assert_eq!(*model.bytes(name).unwrap(), *expected.data());
            }
            let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
            for (key, value) in header.metadata().iter().flatten() {
                assert_eq!(model.metadata(key), Some(&**value));
            }
        }
        (Ok(model), Err(_)) => {
            model.tensors().for_each(|(name, _)| drop(model.bytes(name).unwrap()))
        }
        (Err(error), reference) => {
            assert_eq!(error.kind(), ErrorKind::InvalidData);
            assert!(reference.is_err() || error.to_string().contains("name"), "{error}");
        }
    }
});
