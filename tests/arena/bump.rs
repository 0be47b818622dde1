//! The scratch allocator and its scopes.

use std::panic::{AssertUnwindSafe, catch_unwind};

use stowage::{Buffer, Bump, ErrorKind, backends::Heap};

use crate::{Block, KIB, MIB};

fn bump() -> Bump<Heap> {
    Bump::new(Heap::new(MIB).unwrap()).unwrap()
}

#[test]
fn only_the_latest_block_grows_in_place() {
    let bump = bump();
    let mut first = Block::new(&bump, 10, 1);
    first.fill(1);
    assert!(first.resize(100 * KIB, 1) && first.resize(20, 1));
    assert_eq!(bump.stats().live, 20);
    let _second = Block::new(&bump, 10, 1);
    assert!(!first.resize(21, 1) && first.starts_with(10, 1));
}

#[test]
fn a_scope_frees_its_own_blocks_and_no_others() {
    let mut bump = bump();
    bump.scope(|outer| {
        let kept = outer.zeroed::<u8>(100).unwrap();
        kept.fill(7);
        for _ in 0..3 {
            outer.scope(|inner| {
                let scratch = inner.zeroed::<u8>(500 * KIB).unwrap();
                assert!(scratch == vec![0; 500 * KIB]);
                scratch.fill(9);
            });
            assert_eq!(outer.stats().live, 100);
        }
        assert_eq!(kept, [7; 100]);
    });
    assert_eq!((bump.stats().live, bump.stats().needed_capacity), (0, 500 * KIB + 100));
}

#[test]
fn a_scope_that_panics_is_freed() {
    let mut bump = bump();
    let scope = || bump.scope(|scope| panic!("{}", scope.zeroed::<u8>(100).unwrap().len()));
    assert!(catch_unwind(AssertUnwindSafe(scope)).is_err());
    assert_eq!(bump.stats().live, 0);
}

#[test]
fn after_a_reset_the_whole_capacity_fits_and_is_zeroed_again() {
    let mut bump = bump();
    for _ in 0..2 {
        let mut all = Buffer::<u8, _>::zeroed_in(MIB, &bump).unwrap();
        assert!(*all == vec![0; MIB]);
        all.fill(1);
        std::mem::forget(all);
        assert!(Block::try_new(&bump, 1, 1).is_none());
        assert_eq!(bump.last_error().unwrap().kind(), ErrorKind::OutOfSpace);
        bump.reset();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn trim_gives_back_what_is_above_the_latest_block() {
    use stowage::{BackingStore, backends::Shm};

    let bump = Bump::new(Shm::new(64 * MIB).unwrap()).unwrap();
    let granule = bump.store().granule();
    let mut kept = Block::new(&bump, 100, 1);
    kept.fill(5);
    drop(Block::new(&bump, 3 * granule, 1));
    assert_eq!(bump.trim(), Ok(3 * granule));
    assert_eq!(bump.store().storage_bytes(), Ok(granule as u64));
    assert!(kept.starts_with(100, 5));

    bump.set_commit_limit(Some(granule));
    assert!(Block::try_new(&bump, granule, 1).is_none());
    assert_eq!(bump.last_error().unwrap().kind(), ErrorKind::CommitLimit);
}
