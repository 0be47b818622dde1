//! The warm cache's reader, on a good file that has been edited, and on any bytes.
//!
//! A start is refused, cold, or warm with a valid safetensors file. An edit that leaves the checksums
//! as they were never changes a tensor.
#![no_main]

use std::fs;

use arbitrary::Arbitrary;
use stowage::{
    ErrorKind,
    warm::{Builder, Start, Verify},
};
use twox_hash::XxHash3_64;

const GOOD: &[u8] = include_bytes!("../../tests/warm/version-1.safetensors");
const FINGERPRINT: &str = "model \"é\", 100%";

#[derive(Arbitrary, Debug)]
enum Edit<'a> {
    Flip {
        at: u16,
        bit: u8,
    },
    Write {
        at: u16,
        bytes: &'a [u8],
    },
    /// Replaces a number in the header, and keeps the header's length.
    Number {
        nth: u8,
        value: u64,
        shift: u8,
    },
    Cut {
        len: u16,
    },
    Append(&'a [u8]),
}

libfuzzer_sys::fuzz_target!(|input: (bool, u8, [Option<Edit>; 4])| {
    let (reseal, verify, edits) = input;
    let verify = [Verify::FirstUse, Verify::AtOpen, Verify::Never][usize::from(verify % 3)];
    let mut file = GOOD.to_vec();
    edits.into_iter().flatten().for_each(|edit| apply(edit, &mut file));
    // Without a right checksum, no edit would reach the parser.
    if let Some(checked) = file.get(80..header_len()).filter(|_| reseal) {
        let checksum = format!("{:016x}", XxHash3_64::oneshot(checked));
        file[64..80].copy_from_slice(checksum.as_bytes());
    }
    let dir = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
    let path = dir.path().join("cache");
    fs::write(&path, &file).unwrap();

    // SAFETY: the directory is this program's own.
    match unsafe { Builder::new().verify(verify).open(&path, FINGERPRINT) } {
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::AlreadyExists);
            assert!(!file.starts_with(&GOOD[..41]), "a cache was taken for someone else's file");
            assert_eq!(fs::read(&path).unwrap(), file);
        }
        Ok(Start::Cold(cold)) => {
            assert_ne!(file, GOOD);
            cold.create().unwrap().commit().unwrap();
        }
        Ok(Start::Warm(cache)) => {
            let theirs = safetensors::SafeTensors::deserialize(&file).unwrap();
            let good = safetensors::SafeTensors::deserialize(GOOD).unwrap();
            for (name, shape) in cache.tensors() {
                match cache.bytes(name) {
                    Ok(bytes) => {
                        assert_eq!(bytes.len(), shape.byte_len());
                        assert!(bytes.is_empty() || bytes.as_ptr().addr() % 64 == 0);
                        assert_eq!(*bytes, *theirs.tensor(name).unwrap().data());
                        if !reseal && verify != Verify::Never {
                            assert_eq!(*bytes, *good.tensor(name).unwrap().data());
                        }
                    }
                    Err(error) => {
                        assert_eq!(
                            (error.kind(), verify),
                            (ErrorKind::InvalidData, Verify::FirstUse)
                        );
                    }
                }
                if let Ok(tensor) = cache.tensor::<u8>(name) {
                    assert_eq!(tensor.rows().flatten().count(), shape.len());
                }
            }
        }
    }
});

fn header_len() -> usize {
    8 + usize::from(u16::from_le_bytes([GOOD[0], GOOD[1]]))
}

fn apply(edit: Edit<'_>, file: &mut Vec<u8>) {
    let place = |at: u16| usize::from(at) % GOOD.len();
    match edit {
        Edit::Flip { at, bit } => {
            file.get_mut(place(at)).into_iter().for_each(|it| *it ^= 1 << (bit % 8))
        }
        Edit::Write { at, bytes } => {
            file.iter_mut().skip(place(at)).zip(bytes).for_each(|(old, new)| *old = *new);
        }
        Edit::Number { nth, value, shift } => {
            let Some(header) = file.get_mut(..header_len()) else { return };
            let starts =
                |&at: &usize| b"=,[".contains(&header[at - 1]) && header[at].is_ascii_digit();
            let Some(at) = (1..header.len()).filter(starts).nth(nth.into()) else { return };
            let digits = header[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
            let mut edited = header.to_vec();
            edited.splice(at..at + digits, (value >> (shift % 64)).to_string().bytes());
            edited.resize(header.len(), b' ');
            header.copy_from_slice(&edited);
        }
        Edit::Cut { len } => file.truncate(place(len)),
        Edit::Append(bytes) => file.extend(bytes),
    }
}
