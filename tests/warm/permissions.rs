//! The mode, owner and group of a cache, and what a rebuild keeps of them.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::Path,
    thread,
};

use stowage::{
    Error, ErrorKind,
    warm::{Builder, Reason, Start},
};

use crate::{common, sample::*};

const SERVICE: u32 = 65_534;
const STRANGERS: u32 = 65_533;

fn open_with_mode(path: &Path, fingerprint: &str, mode: u32) -> Result<Start, Error> {
    // SAFETY: the tests change a file only while nothing has it open.
    unsafe { Builder::new().mode(mode).open(path, fingerprint) }
}

fn build_with_mode(path: &Path, fingerprint: &str, mode: u32) {
    let Start::Cold(cold) = open_with_mode(path, fingerprint, mode).unwrap() else { panic!() };
    check(&filled(cold, fingerprint).unwrap().commit().unwrap(), fingerprint);
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn owners(path: &Path) -> (u32, u32) {
    path.metadata().map(|it| (it.uid(), it.gid())).unwrap()
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Runs `body` on a thread whose files are those of `SERVICE`, and which lacks root's rights to others.
fn as_the_service(body: impl FnOnce() + Send) {
    let run = || {
        // SAFETY: the calls touch no memory, and bind only this thread.
        unsafe { (libc::setfsgid(SERVICE), libc::setfsuid(SERVICE)) };
        body();
    };
    thread::scope(|scope| scope.spawn(run).join()).unwrap();
}

#[test]
fn a_chosen_mode_beats_the_umask_and_the_old_file() {
    common::alone(|| {
        // SAFETY: the call touches no memory.
        unsafe { libc::umask(0o077) };
        let (_dir, path) = place();
        for (fingerprint, chosen) in [(OLD, 0o644), (NEW, 0o440), (OLD, 0o600)] {
            build_with_mode(&path, fingerprint, chosen);
            assert_eq!(mode(&path), chosen);
        }
        assert_eq!((reason(open_with_mode(&path, OLD, 0o644)), mode(&path)), (None, 0o600));
    });
}

#[test]
fn a_rebuild_keeps_the_mode_that_the_old_file_has_at_the_commit() {
    let (_dir, path, _) = place_with_cache();
    let draft = filled(cold(&path, NEW), NEW).unwrap();
    set_mode(&path, 0o4640);
    draft.commit().unwrap();
    assert_eq!(mode(&path), 0o640);
}

#[test]
fn the_mode_outlives_damage() {
    let (_dir, path, mut bytes) = place_with_cache();
    let at = data_start(&bytes);
    bytes[at] ^= 1;
    fs::write(&path, bytes).unwrap();
    set_mode(&path, 0o644);
    assert_eq!(warm(&path, OLD).bytes("weight").unwrap_err().kind(), ErrorKind::InvalidData);
    assert_eq!((cold(&path, OLD).reason(), mode(&path)), (Reason::Damaged, 0o644));
    build(&path, OLD);
    assert_eq!(mode(&path), 0o644);
}

#[test]
fn impossible_modes_are_refused() {
    let (_dir, path) = place();
    for mode in [0, 0o244, 644, 0o4644, u32::MAX] {
        assert_eq!(open_with_mode(&path, OLD, mode).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
}

/// Enters `dir`, since the service may have no right to the directories above it.
fn enter(dir: &Path) -> &'static Path {
    std::env::set_current_dir(dir).unwrap();
    Path::new("cache")
}

#[test]
#[ignore = "needs root, to act as another user"]
fn root_builds_and_rebuilds_another_users_cache() {
    common::alone(|| {
        let (dir, _) = place();
        let path = enter(dir.path());
        set_mode(dir.path(), 0o755);
        build(path, OLD);
        as_the_service(|| {
            assert_eq!(open(path, OLD).unwrap_err().kind(), ErrorKind::PermissionDenied)
        });
        build_with_mode(path, NEW, 0o644);
        as_the_service(|| check(&warm(path, NEW), NEW));

        for (fingerprint, owner, kept) in [(OLD, 0, 0o640), (NEW, SERVICE, 0o600)] {
            chown(path, Some(owner), Some(SERVICE)).unwrap();
            set_mode(path, kept);
            build(path, fingerprint);
            assert_eq!((owners(path), mode(path)), ((owner, SERVICE), kept));
            as_the_service(|| check(&warm(path, fingerprint), fingerprint));
        }
    });
}

#[test]
#[ignore = "needs root, to act as another user"]
fn another_users_rebuild_gives_its_own_group_no_more_than_others() {
    common::alone(|| {
        let (dir, ..) = place_with_cache();
        let path = enter(dir.path());
        set_mode(dir.path(), 0o777);
        chown(path, None, Some(STRANGERS)).unwrap();
        set_mode(path, 0o664);
        as_the_service(|| build(path, NEW));
        assert_eq!((owners(path), mode(path)), ((SERVICE, SERVICE), 0o644));
    });
}

#[test]
#[ignore = "needs root, to act as another user"]
fn another_users_dead_draft_is_swept_though_it_is_read_only() {
    common::alone(|| {
        let (dir, ..) = place_with_cache();
        let path = enter(dir.path());
        set_mode(dir.path(), 0o777);
        set_mode(path, 0o444);
        let slot = format!(".stowage-{:016x}-0", twox_hash::XxHash3_64::oneshot(b"cache"));
        fs::copy(path, slot).unwrap();
        as_the_service(|| check(&warm(path, OLD), OLD));
        assert_eq!(listing(&dir), ["cache"]);
    });
}
