//! What works and what is refused under Android's policy for apps, as `platforms/android-policy`
//! imitates it on Linux. Each test also shows that one of its rules is in force.
#![cfg(target_os = "linux")]

mod common;

use std::{fmt::Debug, fs, os::fd::AsFd, os::unix::fs::MetadataExt};

use common::MIB;
use stowage::{
    Error, ErrorKind,
    backends::{Shm, TmpFile},
    share::{Namespace, SharedStore},
    tensor::{Dtype, Shape, StoreTensor},
    warm::{Builder, Start},
};

#[track_caller]
fn assert_names_android<T: Debug>(result: Result<T, Error>, kind: ErrorKind) {
    let error = result.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains("Android"), "{error:?}");
}

#[test]
#[ignore = "needs Android's refusals; .ci/platforms android-policy runs it"]
fn shm_keeps_the_kernels_mode_and_can_still_be_frozen() {
    let shape = Shape::new(Dtype::U8, &[3]).unwrap();
    let mut tensor = StoreTensor::<u8, _>::in_store(shape, Shm::new(3).unwrap()).unwrap();
    tensor.copy_in(&[1, 2, 3]).unwrap();
    let frozen = tensor.freeze().unwrap();
    let file = fs::File::from(frozen.span().as_fd().try_clone_to_owned().unwrap());
    assert_eq!((file.metadata().unwrap().mode() & 0o666, &*frozen), (0o666, &[1, 2, 3][..]));
}

#[test]
#[ignore = "needs Android's refusals; .ci/platforms android-policy runs it"]
fn a_tmp_file_can_be_reopened_and_a_shm_says_why_not() {
    let (shm, file) = (Shm::new(MIB).unwrap(), TmpFile::new(MIB).unwrap());
    // SAFETY: the descriptors are not used.
    let (shm, file) = unsafe { (shm.export().unwrap(), file.export().unwrap()) };
    assert_names_android(shm.reopen(), ErrorKind::PermissionDenied);
    assert_eq!(file.reopen().unwrap().len(), MIB);
}

#[test]
#[ignore = "needs Android's refusals; .ci/platforms android-policy runs it"]
fn a_namespace_says_that_there_is_no_dev_shm() {
    assert_names_android(Namespace::new("job"), ErrorKind::NotFound);
}

#[test]
#[ignore = "needs Android's refusals; .ci/platforms android-policy runs it"]
fn a_tmp_file_without_tmpdir_says_that_there_is_no_tmp() {
    common::alone(|| {
        // SAFETY: the only other thread waits for this one.
        unsafe { std::env::remove_var("TMPDIR") };
        assert_names_android(TmpFile::new(MIB), ErrorKind::NotFound);
    });
}

#[test]
#[ignore = "needs Android's refusals; .ci/platforms android-policy runs it"]
fn a_warm_cache_is_built_and_replaced_without_hard_links() {
    let dir = common::disk_dir();
    let path = dir.path().join("cache");
    for fingerprint in ["old", "new"] {
        // SAFETY: nothing else has the directory.
        let open = || unsafe { Builder::new().mode(0o640).open(&path, fingerprint) }.unwrap();
        let Start::Cold(cold) = open() else { panic!("{fingerprint} is warm already") };
        cold.create().unwrap().commit().unwrap();
        assert!(matches!(open(), Start::Warm(_)));
    }
    let refused = fs::hard_link(&path, dir.path().join("link")).unwrap_err();
    assert_eq!(refused.raw_os_error(), Some(libc::EACCES));
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}
