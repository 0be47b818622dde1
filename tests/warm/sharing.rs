//! Readers and writers at the same time, in one process and in several.

use std::{
    env,
    io::{BufRead, BufReader, Read},
    path::PathBuf,
    process::Stdio,
    thread,
};

use stowage::{ErrorKind, warm::WarmCache};

use crate::{common, sample::*};

#[test]
fn a_reader_keeps_a_cache_that_is_replaced_and_removed() {
    let (_dir, path, _) = place_with_cache();
    let old = warm(&path, OLD);
    let bias = warm(&path, OLD).bytes("bias").unwrap();
    build(&path, NEW);
    let new = warm(&path, NEW);
    assert_eq!(WarmCache::remove(&path), Ok(true));
    check(&old, OLD);
    check(&new, NEW);
    drop(old);
    assert_eq!(*bias, contents(OLD, "bias", 66));
}

#[test]
fn processes_that_start_cold_together_all_end_with_a_correct_cache() {
    const READY: &str = "ready to commit";
    if common::is_rerun() {
        let path = PathBuf::from(env::var_os("CACHE").unwrap());
        let draft = filled(cold(&path, NEW), NEW).unwrap();
        println!("{READY}");
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        check(&draft.commit().unwrap(), NEW);
        return check(&warm(&path, NEW), NEW);
    }
    for round in 0..6 {
        let (dir, path) = place();
        if round % 2 == 1 {
            build(&path, OLD);
        }
        let spawn = |_| {
            let mut command = common::rerun();
            command.env("CACHE", &path).stdin(Stdio::piped()).stdout(Stdio::piped());
            let mut child = command.spawn().unwrap();
            let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
            assert!(lines.any(|line| line.unwrap().ends_with(READY)));
            child
        };
        let mut children: Vec<_> = (0..2 + round / 2).map(spawn).collect();
        children.iter_mut().for_each(|child| drop(child.stdin.take()));
        assert!(children.iter_mut().all(|child| child.wait().unwrap().success()));
        assert_eq!((survivor(&path), listing(&dir)), (Some(NEW), vec!["cache".into()]));
    }
}

#[test]
fn writers_with_other_fingerprints_never_see_a_gap_or_each_others_tensors() {
    let (dir, path, _) = place_with_cache();
    thread::scope(|scope| {
        for fingerprint in [OLD, NEW, "engine 3", "engine 4"] {
            let path = &path;
            scope.spawn(move || {
                for _ in 0..20 {
                    check(&start(path, fingerprint).unwrap(), fingerprint);
                    assert_eq!(
                        cold(path, "none").reason(),
                        stowage::warm::Reason::OtherFingerprint
                    );
                }
            });
        }
    });
    assert_eq!(listing(&dir), ["cache"]);
}

#[test]
fn a_forked_child_cannot_use_or_spoil_its_parents_draft() {
    common::alone(|| {
        let (_dir, path) = place();
        let mut draft = filled(cold(&path, OLD), OLD).unwrap();
        // SAFETY: the process's other thread only waits for this one.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let errors = [draft.bytes_mut("bias").err(), draft.commit().err()];
            let refused = errors.map(|it| it.map(|it| it.kind())) == [Some(ErrorKind::Forked); 2];
            // SAFETY: ending the process is always safe.
            unsafe { libc::_exit(i32::from(!refused)) };
        }
        let mut status = -1;
        // SAFETY: the call only fills `status` in.
        assert_eq!((unsafe { libc::waitpid(child, &mut status, 0) }, status), (child, 0));
        assert_eq!(survivor(&path), None);
        check(&draft.commit().unwrap(), OLD);
    });
}
