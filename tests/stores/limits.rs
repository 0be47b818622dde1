//! Limits of the process and of the arena are typed errors, never signals.

use stowage::{
    Arena, Builder, ErrorKind,
    backends::{Anon, Shm, TmpFile},
};

use crate::{
    FILE_STORES, Make,
    common::{self, KIB, MIB, alone, set_limit},
    every_store,
    exhaustion::{fill, reserve, run_out},
    unprivileged,
};

/// A limit that a few granules fit under, and that is no multiple of a page.
fn limit_for(make: Make) -> usize {
    make(1).unwrap().granule().max(8 * MIB) + 12_345
}

#[test]
fn the_commit_limit_is_an_error_and_is_never_passed() {
    alone(|| {
        for (name, make) in every_store() {
            let limit = limit_for(make);
            // The pages are counted after their blocks have been freed.
            let builder = Builder::new().commit_limit(limit).retention(usize::MAX);
            let arena = builder.build(make(4 * limit).unwrap()).unwrap();
            run_out(&arena, ErrorKind::CommitLimit, || ());
            assert!(common::resident(arena.store().region().as_ptr()) > limit / 2, "{name}");
            assert!(arena.stats().committed <= limit, "{name}");
        }
    });
}

#[test]
fn a_file_size_limit_is_an_error_not_a_signal() {
    alone(|| {
        for (name, make) in FILE_STORES {
            let limit = limit_for(make);
            let made_earlier = make(4 * limit).unwrap();
            let usual = set_limit(libc::RLIMIT_FSIZE, limit as _);
            for store in [made_earlier, make(4 * limit).unwrap()] {
                let arena = Arena::new(store).unwrap();
                run_out(&arena, ErrorKind::FileSizeLimit, || ());
                assert!(arena.last_error().unwrap().to_string().contains("RLIMIT_FSIZE"), "{name}");
            }
            set_limit(libc::RLIMIT_FSIZE, usual);
        }
    });
}

#[test]
fn a_file_grows_once_its_size_limit_is_raised() {
    alone(|| {
        for (name, make) in FILE_STORES {
            let usual = set_limit(libc::RLIMIT_FSIZE, 0);
            let arena = Arena::new(make(4 * MIB).unwrap()).unwrap();
            let refused = reserve(&arena, 1).is_none();
            set_limit(libc::RLIMIT_FSIZE, usual);
            assert!(refused, "{name}");
            fill(&mut reserve(&arena, 4 * MIB).unwrap(), 1);
        }
    });
}

#[test]
fn a_lock_limit_is_a_typed_error() {
    alone(|| {
        let dir = common::ram_dir();
        for limit in [32 * KIB, 0] {
            let (anon, shm) = (Anon::new(MIB).unwrap(), Shm::new(MIB).unwrap());
            let file = TmpFile::new_in(dir.path(), MIB).unwrap();
            set_limit(libc::RLIMIT_MEMLOCK, limit as _);
            for error in unprivileged(|| [anon.lock().err(), shm.lock().err(), file.lock().err()]) {
                assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::LockLimit));
                let figures = format!("{} more than the limit of {limit})", MIB - limit);
                assert!(error.unwrap().to_string().contains(&figures), "{error:?}");
            }
        }
    });
}

#[test]
fn a_descriptor_limit_is_a_typed_error() {
    alone(|| {
        let dir = common::disk_dir();
        let usual = set_limit(libc::RLIMIT_NOFILE, 0);
        let errors = [Shm::new(1).err(), TmpFile::new_in(dir.path(), 1).err()];
        set_limit(libc::RLIMIT_NOFILE, usual);
        for error in errors {
            assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::DescriptorLimit));
        }
    });
}
