//! Files that were cut short or changed. None gives wrong bytes, and all are rebuilt.

use std::{
    fs::{self, File},
    ops::Range,
    os::unix::fs::FileExt,
    path::Path,
};

use stowage::{
    ErrorKind,
    warm::{Reason, Start, Verify},
};
use twox_hash::XxHash3_64;

use crate::sample::*;

const MODES: [Verify; 3] = [Verify::FirstUse, Verify::AtOpen, Verify::Never];

fn flip(path: &Path, at: usize, bit: usize) {
    let (file, mut byte) = (File::options().read(true).write(true).open(path).unwrap(), [0]);
    file.read_exact_at(&mut byte, at as u64).unwrap();
    file.write_all_at(&[byte[0] ^ 1 << bit], at as u64).unwrap();
}

/// Where each safetensors entry lies in `file`, fillers included.
fn ranges(file: &[u8]) -> Vec<(String, Range<usize>)> {
    let (_, header) = safetensors::SafeTensors::read_metadata(file).unwrap();
    let place = |(start, end)| data_start(file) + start..data_start(file) + end;
    header.tensors().into_iter().map(|(name, info)| (name, place(info.data_offsets))).collect()
}

fn range_of(file: &[u8], name: &str) -> Range<usize> {
    ranges(file).into_iter().find(|entry| entry.0 == name).unwrap().1
}

#[test]
fn a_cut_at_any_byte_is_truncation() {
    let (_dir, path, whole) = place_with_cache();
    let file = File::options().write(true).open(&path).unwrap();
    for len in (0..whole.len()).rev() {
        file.set_len(len as u64).unwrap();
        assert_eq!(reason(open_with(&path, OLD, Verify::Never)), Some(Reason::Truncated), "{len}");
    }
}

#[test]
fn a_cache_that_is_cut_at_any_boundary_is_rebuilt() {
    let (_dir, path, whole) = place_with_cache();
    let in_header = [0, 1, 8, find(&whole, "1\""), find(&whole, "\"weight\""), find(&whole, "  ")];
    for len in ranges(&whole).into_iter().map(|entry| entry.1.start).chain(in_header) {
        fs::write(&path, &whole[..len]).unwrap();
        build(&path, OLD);
    }
}

#[test]
fn a_flipped_bit_anywhere_in_the_header_is_found_at_open() {
    let (_dir, path, whole) = place_with_cache();
    let version = find(&whole, "1\"");
    for at in (0..data_start(&whole)).chain(whole.len() - 24..whole.len()) {
        // Every bit of the part that is not just hashed, and one in each byte after it.
        for bit in (0..8).filter(|bit| at < 128 || at % 8 == *bit) {
            flip(&path, at, bit);
            let is_version = at == version && (b'1' ^ 1 << bit).is_ascii_digit();
            let expected = if is_version { Reason::OtherVersion } else { Reason::Damaged };
            assert_eq!(reason(open_with(&path, OLD, Verify::Never)), Some(expected), "{at}.{bit}");
            flip(&path, at, bit);
        }
    }
    check(&warm(&path, OLD), OLD);
}

#[test]
fn a_flipped_bit_in_each_tensor_is_found_when_the_option_says() {
    let (dir, path, whole) = place_with_cache();
    for (name, _) in tensors() {
        let range = range_of(&whole, name);
        for at in [range.start, range.start.midpoint(range.end), range.end - 1] {
            flip(&path, at, at % 8);
            assert_eq!(reason(open_with(&path, OLD, Verify::AtOpen)), Some(Reason::Damaged));

            let Ok(Start::Warm(unchecked)) = open_with(&path, OLD, Verify::Never) else { panic!() };
            assert_ne!(*unchecked.bytes(name).unwrap(), whole[range.clone()]);

            let cache = warm(&path, OLD);
            for (other, _) in tensors().into_iter().chain(tensors()) {
                let expected = (other == name).then_some(ErrorKind::InvalidData);
                assert_eq!(cache.bytes(other).err().map(|error| error.kind()), expected);
            }
            assert_eq!(cold(&path, OLD).reason(), Reason::Damaged);
            build(&path, OLD);
        }
    }
    assert_eq!(listing(&dir), ["cache"]);
}

#[test]
fn damage_in_an_old_cache_does_not_retire_its_successor() {
    let (_dir, path, whole) = place_with_cache();
    flip(&path, range_of(&whole, "weight").start, 0);
    let old = warm(&path, OLD);
    build(&path, NEW);
    assert_eq!(old.tensor::<f32>("weight").unwrap_err().kind(), ErrorKind::InvalidData);
    check(&warm(&path, NEW), NEW);
}

#[test]
fn a_cache_that_lost_either_end_or_grew_is_rebuilt() {
    let (_dir, path, whole) = place_with_cache();
    let erased = |range: Range<usize>, byte| {
        let mut file = whole.clone();
        file[range].fill(byte);
        file
    };
    let files = [
        erased(0..8, 0xff),
        erased(0..8, 0),
        erased(0..4096, 0),
        erased(0..4096, 0xff),
        erased(4096..whole.len(), 0),
        [&whole[..], &[0]].concat(),
        whole.repeat(2),
    ];
    for file in files {
        fs::write(&path, file).unwrap();
        for verify in MODES {
            assert_eq!(reason(open_with(&path, OLD, verify)), Some(Reason::Damaged));
        }
        build(&path, OLD);
    }
}

#[test]
fn a_header_that_contradicts_itself_is_damaged_despite_its_checksum() {
    let (_dir, path, whole) = place_with_cache();
    let rewrite = |from: &str, to: &str| {
        let (mut file, at) = (whole.clone(), find(&whole, from));
        file[at..at + from.len()].copy_from_slice(to.as_bytes());
        let checksum = format!("{:016x}", XxHash3_64::oneshot(&file[80..data_start(&whole)]));
        file[64..80].copy_from_slice(checksum.as_bytes());
        fs::write(&path, file).unwrap();
        reason(open_with(&path, OLD, Verify::Never))
    };
    assert_eq!(rewrite("engine 1", "engine 1"), None);
    assert_eq!(rewrite("engine 1", "engine 7"), Some(Reason::OtherFingerprint));
    for (from, to) in [
        ("stowage.fingerprint", "stowage.fingerprinT"),
        ("stowage.tensor.bias", "stowage.tensor.biaS"),
        ("xxh3=", "xxh4="),
        ("align=64", "align=00"),
        ("align=64", "align=32"),
        ("align=64", "align=96"),
        ("dims=25,70", "dims=70,25"),
        ("dims=25,70", "dims=26,70"),
        ("pitches=7000,280", "pitches=7280,280"),
        ("pitches=7000,280", "pitches=7000 280"),
        ("[25,70]", "[70,25]"),
        ("[0,7000]", "[4,7004]"),
        ("\"F32\"", "\"F33\""),
        ("}}", "}]"),
    ] {
        assert_eq!(rewrite(from, to), Some(Reason::Damaged), "{to}");
    }
}

#[test]
fn a_header_over_the_limit_is_refused_without_reading_it() {
    crate::common::alone(|| {
        let (_dir, path, _) = place_with_cache();
        let file = File::options().write(true).open(&path).unwrap();
        file.set_len(64 << 20).unwrap();
        file.write_all_at(&((16 << 20) + 248_u64).to_le_bytes(), 0).unwrap();
        let read = || crate::common::proc_field("/proc/self/io", "rchar");
        let before = read();
        assert_eq!(cold(&path, OLD).reason(), Reason::Damaged);
        assert!(read() - before < 4096);
    });
}

#[test]
fn a_cache_from_a_descriptor_is_checked_as_one_from_a_path_and_is_left_in_place() {
    let (dir, path, whole) = place_with_cache();
    let adopt = |path: &Path, fingerprint, verify| {
        let (options, file) =
            (stowage::warm::Builder::new().verify(verify), File::open(path).unwrap());
        // SAFETY: the file changes only while no cache is open.
        unsafe { options.open_fd(file.into(), fingerprint) }
    };
    check(&adopt(&path, OLD, Verify::AtOpen).unwrap().unwrap(), OLD);
    assert_eq!(adopt(&path, NEW, Verify::Never).unwrap().unwrap_err(), Reason::OtherFingerprint);

    flip(&path, range_of(&whole, "bias").start, 0);
    assert_eq!(adopt(&path, OLD, Verify::AtOpen).unwrap().unwrap_err(), Reason::Damaged);
    let cache = adopt(&path, OLD, Verify::FirstUse).unwrap().unwrap();
    assert_eq!(cache.bytes("bias").unwrap_err().kind(), ErrorKind::InvalidData);
    // Under a pager the checksum takes another way.
    let _paged = stowage::pager::Pager::new(1 << 20).unwrap().track(cache.bytes("weight").unwrap());
    assert_eq!(cache.bytes("bias").unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(fs::metadata(&path).unwrap().len(), whole.len() as u64);

    fs::write(dir.path().join("other"), "some other file").unwrap();
    let other = adopt(&dir.path().join("other"), OLD, Verify::Never);
    assert_eq!(other.unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!(adopt(dir.path(), OLD, Verify::Never).unwrap_err().kind(), ErrorKind::InvalidInput);
}
