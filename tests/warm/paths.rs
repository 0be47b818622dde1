//! What may be at the path, and what becomes of it.

use std::{
    ffi::CString,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
};

use safetensors::tensor::TensorView;
use stowage::{
    ErrorKind,
    warm::{Reason, WarmCache},
};

use crate::{common, sample::*};

fn model() -> Vec<u8> {
    let weight = TensorView::new(safetensors::Dtype::U8, vec![300], &[7; 300]).unwrap();
    safetensors::serialize([("weight", weight)], Some([("format".into(), "pt".into())].into()))
        .unwrap()
}

#[track_caller]
fn assert_refused(path: &Path) {
    assert_eq!(open(path, OLD).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(WarmCache::remove(path).unwrap_err().kind(), ErrorKind::AlreadyExists);
}

#[test]
fn someone_elses_file_is_never_overwritten_or_removed() {
    let (_dir, path, cache) = place_with_cache();
    let archive = [&b"!<arch>\n"[..], &cache].concat();
    // A model whose header has a length that a cache's could have.
    let mut lookalike = model();
    lookalike[0] = 0xf8;
    let files: [&[u8]; 9] = [
        &model(),
        &model()[..100],
        &model()[..8],
        &lookalike,
        &archive,
        &[0; 9000],
        b"x",
        b"12345678",
        b"notes on stowage.warm\n",
    ];
    for file in files {
        fs::write(&path, file).unwrap();
        assert_refused(&path);
        assert_eq!(fs::read(&path).unwrap(), file);
    }
}

#[test]
fn a_directory_a_fifo_and_a_link_to_a_model_are_refused() {
    let dir = common::disk_dir();
    let [folder, fifo, file, link] = ["a", "b", "c", "d"].map(|name| dir.path().join(name));
    fs::create_dir(&folder).unwrap();
    let name = CString::new(fifo.as_os_str().as_bytes()).unwrap();
    // SAFETY: the call only reads the name.
    assert_eq!(unsafe { libc::mkfifo(name.as_ptr(), 0o600) }, 0);
    fs::write(&file, model()).unwrap();
    symlink(&file, &link).unwrap();
    [folder, fifo, link].iter().for_each(|path| assert_refused(path));
    assert_eq!(listing(&dir), ["a", "b", "c", "d"]);
}

#[test]
fn a_file_that_takes_the_path_during_the_build_stays() {
    let (dir, path) = place();
    let draft = filled(cold(&path, OLD), OLD).unwrap();
    fs::write(&path, model()).unwrap();
    assert_eq!(draft.commit().unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert_eq!(fs::read(&path).unwrap(), model());
    assert_eq!(listing(&dir), ["cache"]);
}

#[test]
fn a_link_stays_and_its_target_is_the_cache() {
    let (dir, path) = place();
    let data = dir.path().join("data");
    fs::create_dir(&data).unwrap();
    symlink("data/hop", &path).unwrap();
    symlink("real", data.join("hop")).unwrap();
    build(&path, OLD);
    build(&path, NEW);
    check(&warm(&data.join("real"), NEW), NEW);
    assert_eq!(WarmCache::remove(&path), Ok(true));
    assert!(path.is_symlink());
    assert_eq!(listing(&data), ["hop"]);
}

#[test]
fn a_cache_is_removed_in_any_state() {
    let (dir, path, whole) = place_with_cache();
    for len in [whole.len(), 100, 0] {
        fs::write(&path, &whole[..len]).unwrap();
        assert_eq!((WarmCache::remove(&path), WarmCache::remove(&path)), (Ok(true), Ok(false)));
        assert_eq!(cold(&path, OLD).reason(), Reason::Missing);
    }
    assert_eq!(listing(&dir), [""; 0]);
    assert_eq!(WarmCache::remove(path.join("below")), Ok(false));
}

#[test]
fn a_path_that_cannot_name_a_cache_is_an_error() {
    let (dir, path) = place();
    assert_eq!(open(&path.join("below"), OLD).unwrap_err().kind(), ErrorKind::NotFound);
    symlink("cache", &path).unwrap();
    let inside = ["", "..", "nul\0", "cache", &"x".repeat(256)].map(|name| dir.path().join(name));
    for path in inside.into_iter().chain(["".into()]) {
        assert_eq!(open(&path, OLD).unwrap_err().kind(), ErrorKind::InvalidInput, "{path:?}");
    }
}

#[test]
fn the_longest_name_can_be_replaced() {
    let dir = common::disk_dir();
    let path = dir.path().join("x".repeat(255));
    build(&path, OLD);
    build(&path, NEW);
}

#[test]
fn a_relative_path_means_the_working_directory_at_open() {
    common::alone(|| {
        let (dir, path) = place();
        let (path, first) = (std::path::absolute(path).unwrap(), std::env::current_dir().unwrap());
        std::env::set_current_dir(&dir).unwrap();
        let cold = cold(Path::new("cache"), OLD);
        std::env::set_current_dir(first).unwrap();
        filled(cold, OLD).unwrap().commit().unwrap();
        check(&warm(&path, OLD), OLD);
    });
}
