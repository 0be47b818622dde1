//! Odd and wrong arguments give a correct result or an error, never a panic.

use std::{
    ffi::CString,
    fs,
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
};

use stowage::{
    Arena, Buffer, ErrorKind,
    backends::{AsPath, Shm, Swap, TmpFile},
};

use crate::{
    common::{self, MIB, alone},
    every_store,
    exhaustion::{all_are, reserve},
    unprivileged,
};

#[test]
fn impossible_capacities_are_errors() {
    let max = isize::MAX as usize;
    for (name, make) in every_store() {
        let kind = |capacity| make(capacity).err().map(|error| error.kind());
        for capacity in [0, max + 1, usize::MAX - 4095, usize::MAX] {
            assert_eq!(kind(capacity), Some(ErrorKind::InvalidInput), "{name}, {capacity}");
        }
        #[cfg(target_pointer_width = "64")]
        for capacity in [1 << 60, max - 4095, max] {
            assert!(kind(capacity).is_some(), "{name}, {capacity}");
        }
    }
}

#[test]
fn any_capacity_is_one_block_at_offset_0_and_no_more() {
    for (name, make) in every_store() {
        for capacity in [1, 100, 4095, 4097, 65_537, 2 * MIB, 2 * MIB + 1, 5 * MIB - 3] {
            let arena = Arena::new(make(capacity).unwrap()).unwrap();
            assert!(reserve(&arena, capacity + 1).is_none(), "{name}, {capacity}");
            // The second round finds what the trim left of the first.
            for _ in 0..2 {
                let block = Buffer::<u8, _>::zeroed_in(capacity, &arena);
                let mut block = block.unwrap_or_else(|_| panic!("{name}, {capacity}"));
                assert_eq!(block.as_ptr(), arena.store().region().cast().as_ptr());
                assert!(all_are(&block, 0), "{name}, {capacity}");
                block.fill(0xff);
                drop(block);
                arena.trim().unwrap();
            }
        }
    }
}

#[test]
fn sizes_near_isize_max_are_refused() {
    for (name, make) in every_store() {
        let arena = Arena::new(make(MIB).unwrap()).unwrap();
        let mut block = reserve(&arena, 10).unwrap();
        for len in [0, 1, 63, 4096, 2 * MIB].map(|less| isize::MAX as usize - less) {
            assert!(reserve(&arena, len).is_none(), "{name}");
            assert!(block.try_reserve_exact(len).is_err(), "{name}");
        }
    }
}

/// Why neither store can be made in `dir`.
fn refusal(dir: impl AsPath) -> ErrorKind {
    let error = TmpFile::new_in(&dir, MIB).unwrap_err();
    assert_eq!(Swap::new_in(&dir, MIB).unwrap_err(), error);
    assert_eq!(error.operation(), "open");
    error.kind()
}

#[test]
fn bad_directories_are_errors() {
    let dir = common::disk_dir();
    fs::write(dir.path().join("file"), "kept").unwrap();
    assert_eq!(refusal(dir.path().join("missing")), ErrorKind::NotFound);
    assert_eq!(refusal(""), ErrorKind::NotFound);
    assert_eq!(refusal(dir.path().join("file")), ErrorKind::InvalidInput);
    assert_eq!(refusal("a\0b"), ErrorKind::InvalidInput);
    for len in [300, 4095, 4096, 100_000] {
        assert_eq!(refusal("x".repeat(len)), ErrorKind::InvalidInput);
    }
    assert_eq!(fs::read(dir.path().join("file")).unwrap(), b"kept");
}

#[test]
fn a_read_only_directory_is_an_error() {
    alone(|| {
        let dir = common::disk_dir();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o555)).unwrap();
        assert_eq!(unprivileged(|| refusal(dir.path())), ErrorKind::PermissionDenied);
    });
}

#[test]
fn a_directory_can_be_any_kind_of_path() {
    let parent = common::disk_dir();
    let text = parent.path().to_str().unwrap();
    let not_utf8 = parent.path().join(std::ffi::OsStr::from_bytes(b"\xff\xfe"));
    fs::create_dir(&not_utf8).unwrap();
    let c_string = CString::new(not_utf8.as_os_str().as_bytes()).unwrap();

    let home = |store: Result<Swap, _>| {
        let store = store.unwrap();
        let file = common::file_at(stowage::BackingStore::region(&store).as_ptr());
        file.read_link().unwrap().parent().unwrap().to_owned()
    };
    let parent = parent.path().canonicalize().unwrap();
    assert_eq!(home(Swap::new_in(text, 1)), parent);
    assert_eq!(home(Swap::new_in(String::from(text), 1)), parent);
    let not_utf8 = not_utf8.canonicalize().unwrap();
    assert_eq!(home(Swap::new_in(c_string.as_c_str(), 1)), not_utf8);
    assert_eq!(home(Swap::new_in(&not_utf8, 1)), not_utf8);
}

#[test]
fn labels_are_checked() {
    let kind = |label: &str| Shm::with_label(label, 1).err().map(|error| error.kind());
    for good in ["", "model/layer.0", &"é".repeat(124), &"x".repeat(249)] {
        assert_eq!(kind(good), None);
    }
    for bad in ["a\0b", &"x".repeat(250)] {
        assert_eq!(kind(bad), Some(ErrorKind::InvalidInput));
    }
}
