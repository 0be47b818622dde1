//! Declaring, filling and committing, and what a warm start then sees.

use std::{fs, os::unix::fs::PermissionsExt, thread};

use stowage::{
    ErrorKind,
    tensor::Dtype,
    warm::{Cold, Draft, Reason, WarmCache},
    weights::Safetensors,
};

use crate::{
    common::{self, KIB, MIB},
    sample::*,
};

#[test]
fn a_cache_is_warm_only_for_its_own_fingerprint() {
    let (dir, path) = place();
    assert_eq!(cold(&path, OLD).reason(), Reason::Missing);
    build(&path, OLD);
    for other in [NEW, "", "engine", "engine 1 ", "engine%201"] {
        assert_eq!(cold(&path, other).reason(), Reason::OtherFingerprint);
    }
    build(&path, NEW);
    assert_eq!(cold(&path, OLD).reason(), Reason::OtherFingerprint);
    assert_eq!(listing(&dir), ["cache"]);
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_fingerprint_is_any_bytes() {
    let (_dir, path) = place();
    // SAFETY: nothing else has the path.
    let open = |fingerprint: &[u8]| unsafe { WarmCache::open(&path, fingerprint) };
    let every_byte: Vec<u8> = (0..=255).collect();
    for fingerprint in [&every_byte[..], b"\xff", b"%FF", b"\xfe", b"\"\\", b"", &[0; 64 * KIB]] {
        let stowage::warm::Start::Cold(cold) = open(fingerprint).unwrap() else { panic!() };
        cold.create().unwrap().commit().unwrap();
        assert_eq!(reason(open(fingerprint)), None);
    }
    assert_eq!(open(&[0; 64 * KIB + 1]).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn tensors_are_filled_in_any_order_and_more_than_once() {
    let (_dir, path) = place();
    let mut draft = declared(cold(&path, OLD)).create().unwrap();
    assert!(draft.bytes_mut("weight").unwrap().iter().all(|&byte| byte == 0));
    tensors().iter().for_each(|(name, _)| fill(&mut draft, NEW, name));
    tensors().iter().rev().for_each(|(name, _)| fill(&mut draft, OLD, name));
    draft.commit().unwrap();
    check(&warm(&path, OLD), OLD);
}

#[test]
fn threads_fill_tensors_at_once() {
    fn shareable<T: Send + Sync>() {}
    let _ = [shareable::<Cold>, shareable::<Draft>, shareable::<WarmCache>];

    let (_dir, path) = place();
    let mut draft = declared(cold(&path, OLD)).create().unwrap();
    thread::scope(|scope| {
        for (name, bytes) in draft.all_bytes_mut().unwrap() {
            scope.spawn(move || bytes.copy_from_slice(&contents(OLD, name, bytes.len())));
        }
    });
    draft.commit().unwrap();
    check(&warm(&path, OLD), OLD);
}

#[test]
fn a_tensor_that_was_never_filled_stops_the_commit() {
    let (_dir, path, before) = place_with_cache();
    let mut draft = declared(cold(&path, NEW)).create().unwrap();
    draft.all_bytes_mut().unwrap().take(tensors().len() - 1).for_each(|(_, bytes)| bytes.fill(1));
    assert_eq!(draft.commit().unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(fs::read(&path).unwrap(), before);
}

#[test]
fn without_a_commit_nothing_is_left() {
    common::alone(|| {
        let (dir, path) = place();
        let before = common::descriptors().len();
        let draft = filled(cold(&path, OLD), OLD).unwrap();
        assert_eq!(listing(&dir), [""; 0]);
        drop(draft);
        assert_eq!((listing(&dir).len(), common::descriptors().len()), (0, before));
    });
}

#[test]
fn tensors_have_their_alignment_in_the_file_and_in_memory() {
    for largest in [1, 256, 4 * KIB, 64 * KIB, 2 * MIB] {
        let (_dir, path) = place();
        let mut cold = cold(&path, OLD);
        cold.declare("first", shape(Dtype::U8, &[3])).unwrap();
        cold.declare_aligned("asked", shape(Dtype::U8, &[5]), largest).unwrap();
        cold.declare("plain", shape(Dtype::U8, &[7])).unwrap();
        cold.declare("rows", shape(Dtype::U8, &[2, 9]).with_row_align(512).unwrap()).unwrap();
        let aligns = [("first", 64), ("asked", largest.max(64)), ("plain", 64), ("rows", 512)];

        let mut draft = cold.create().unwrap();
        for (name, align) in aligns {
            assert_eq!(draft.bytes_mut(name).unwrap().as_ptr().addr() % align, 0, "{name}");
        }
        // SAFETY: nothing changes the file.
        let open = || unsafe { Safetensors::open(&path) }.unwrap();
        for cache in [draft.commit().unwrap(), warm(&path, OLD)] {
            for (name, align) in aligns {
                assert_eq!(cache.bytes(name).unwrap().as_ptr().addr() % align, 0, "{name}");
                assert_eq!(open().info(name).unwrap().range().start % align as u64, 0, "{name}");
            }
        }
    }
}

#[test]
fn pitches_come_back_and_other_readers_see_the_padding_as_elements() {
    let image = shape(Dtype::F32, &[2, 3, 4]);
    let cases: [(_, &[usize]); 6] = [
        (image, &[2, 3, 4]),
        (image.with_pitch_align(1, 64).unwrap(), &[2, 4, 4]),
        (image.with_row_align(32).unwrap(), &[2, 3, 8]),
        (image.with_pitches(&[104, 52, 16]).unwrap(), &[2, 13]),
        (image.with_pitches(&[100, 48, 16]).unwrap(), &[25]),
        (shape(Dtype::F32, &[2, 0]).with_pitches(&[8, 0]).unwrap(), &[2]),
    ];
    for (shape, stored) in cases {
        let (_dir, path) = place();
        let values: Vec<_> = (0..shape.len()).map(|value| value as f32).collect();
        let mut cold = cold(&path, OLD);
        cold.declare("image", shape).unwrap();
        let mut draft = cold.create().unwrap();
        draft.tensor_mut::<f32>("image").unwrap().copy_in(&values).unwrap();
        draft.commit().unwrap();

        let image = warm(&path, OLD).tensor::<f32>("image").unwrap();
        assert_eq!(*image.shape(), shape);
        assert_eq!(image.rows().flatten().copied().collect::<Vec<_>>(), values);
        let file = fs::read(&path).unwrap();
        let theirs = safetensors::SafeTensors::deserialize(&file).unwrap().tensor("image").unwrap();
        assert_eq!((theirs.shape(), theirs.data()), (stored, image.as_bytes()));
    }
}

#[test]
fn every_name_is_stored_as_it_is() {
    let names = [
        "",
        "say \"hi\"",
        "back\\slash\\",
        "poids.é.重み.🦀",
        "line\nbreak\0\u{7f}\u{2028}",
        "\"},\"x\":{",
        "stowage.filler.0",
        "stowage.filler.2",
        "stowage.filler.",
        "stowage.warm",
        "stowage.fingerprint",
        "stowage.tensor.",
        "stowage.tensor.stowage.warm",
        "__metadata__ ",
    ];
    let (_dir, path) = place();
    let mut cold = cold(&path, OLD);
    names.iter().for_each(|name| cold.declare(name, shape(Dtype::U8, &[10])).unwrap());
    let mut draft = cold.create().unwrap();
    names.iter().for_each(|name| fill(&mut draft, OLD, name));
    draft.commit().unwrap();

    let (cache, file) = (warm(&path, OLD), fs::read(&path).unwrap());
    assert_eq!(cache.tensors().map(|(name, _)| name).collect::<Vec<_>>(), names);
    let theirs = safetensors::SafeTensors::deserialize(&file).unwrap();
    // SAFETY: nothing changes the file.
    let ours = unsafe { Safetensors::open(&path) }.unwrap();
    for name in names {
        let expected = contents(OLD, name, 10);
        assert_eq!(*cache.bytes(name).unwrap(), expected, "{name}");
        assert_eq!(*ours.bytes(name).unwrap(), expected, "{name}");
        assert_eq!(theirs.tensor(name).unwrap().data(), expected, "{name}");
    }
    assert!(ours.info("stowage.filler.1").is_ok());
    assert_eq!(cache.bytes("stowage.filler.1").unwrap_err().kind(), ErrorKind::NotFound);
}

#[test]
fn a_refused_declaration_leaves_the_others() {
    let (_dir, path) = place();
    let (mut cold, small) = (declared(cold(&path, OLD)), shape(Dtype::U8, &[1]));
    assert_eq!(cold.declare("weight", small).unwrap_err().kind(), ErrorKind::AlreadyExists);
    let refusals = [
        cold.declare("__metadata__", small),
        cold.declare_aligned("x", small, 0),
        cold.declare_aligned("x", small, 96),
        cold.declare_aligned("x", small, 4 * MIB),
        cold.declare("x", shape(Dtype::U8, &[isize::MAX as usize])),
        cold.declare(&"x".repeat(8 * MIB), small),
    ];
    for refusal in refusals {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    let mut draft = cold.create().unwrap();
    tensors().iter().for_each(|(name, _)| fill(&mut draft, OLD, name));
    check(&draft.commit().unwrap(), OLD);
}

#[test]
fn a_wrong_name_or_type_is_an_error() {
    let (_dir, path) = place();
    let mut draft = filled(cold(&path, OLD), OLD).unwrap();
    assert_eq!(draft.bytes_mut("none").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(draft.tensor_mut::<f64>("bias").unwrap_err().kind(), ErrorKind::InvalidInput);
    let cache = draft.commit().unwrap();
    assert_eq!(cache.tensor::<f32>("none").unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(cache.tensor::<f64>("bias").unwrap_err().kind(), ErrorKind::InvalidInput);
}
