//! Failure injection refuses exactly the calls that its plan names.

use stowage::{
    Allocator, BackingStore, ErrorKind, Vec,
    allocator_api2::alloc::Global,
    backends::Heap,
    check::{Calls, Checked, Failing, Faults, Model, Op},
};

use crate::layout;

/// Which of `count` allocations fail.
fn failures(faults: Faults, count: usize) -> std::vec::Vec<usize> {
    let failing = Failing::new(Global, faults);
    let fails = |_: &usize| stowage::Box::try_new_in(0_u64, &failing).is_err();
    let failed: std::vec::Vec<_> = (0..count).filter(fails).collect();
    assert_eq!((failing.calls(), failing.failures()), (count as u64, failed.len() as u64));
    failed
}

#[test]
fn a_chosen_call_fails_once_or_from_then_on() {
    assert!(failures(Faults::never().from_then_on(), 5).is_empty());
    assert_eq!(failures(Faults::nth(2), 5), [2]);
    assert_eq!(failures(Faults::nth(2).from_then_on(), 5), [2, 3, 4]);
}

#[test]
fn fuzzer_bytes_choose_one_call_per_bit() {
    assert_eq!(failures(Faults::from_bytes(&[0b101, 0b1000_0000]), 40), [0, 2, 15]);
}

#[test]
fn a_seed_always_gives_the_same_failures_at_the_rate_asked_for() {
    // Users keep seeds in their tests, so these must never change.
    let recorded = [1, 8, 12, 13, 14, 15, 18];
    assert_eq!(failures(Faults::seeded(0, 4), 20), recorded);
    assert_ne!(failures(Faults::seeded(1, 4), 20), recorded);
    assert!((200..300).contains(&failures(Faults::seeded(7, 8), 2000).len()));
    assert!(failures(Faults::seeded(7, 0), 20).is_empty());
}

#[test]
fn every_kind_of_resize_can_fail_and_leaves_the_block_intact() {
    let resize = |size, zeroed| Op::Resize { block: 0, extra: 0, layout: layout(size, 1), zeroed };
    let allocate = |zeroed| Op::Allocate { layout: layout(50, 1), zeroed };
    let ops = [resize(100, false), resize(200, true), resize(10, false), allocate(true)];
    for (calls, expected) in [
        (Calls::GROW, [false, false, true, true]),
        (Calls::SHRINK, [true, true, false, true]),
        (Calls::ALLOCATE, [true, true, true, false]),
    ] {
        let mut model = Model::new(Failing::new(Global, Faults::never()));
        model.apply(allocate(false)).unwrap();
        model.allocator().set_faults(Faults::nth(0).from_then_on().only(calls));
        assert_eq!(ops.map(|op| model.apply(op).unwrap()), expected, "{calls:?}");
    }
}

#[test]
fn a_byte_limit_follows_growth_shrinking_and_frees() {
    let failing = Failing::new(Global, Faults::past_bytes(100));
    let (mut first, mut second) = (Vec::<u8, _>::new_in(&failing), Vec::<u8, _>::new_in(&failing));
    first.try_reserve_exact(60).unwrap();
    first.try_reserve_exact(100).unwrap();
    first.try_reserve_exact(101).unwrap_err();
    second.try_reserve_exact(1).unwrap_err();
    first.shrink_to(30);
    second.try_reserve_exact(71).unwrap_err();
    second.try_reserve_exact(70).unwrap();
    drop(first);
    second.try_reserve_exact(100).unwrap();
}

#[test]
fn freeing_with_the_returned_size_does_not_raise_a_byte_limit() {
    let mut model = Model::new(Failing::new(Checked::strict(Global), Faults::past_bytes(100)));
    let allocate = |size| Op::Allocate { layout: layout(size, 1), zeroed: false };
    assert!(model.apply(allocate(50)).unwrap());
    for _ in 0..30 {
        assert!(model.apply(allocate(50)).unwrap());
        model.apply(Op::Free { block: 1, extra: usize::MAX }).unwrap();
    }
    assert!(model.allocator().allocate(layout(51, 1)).is_err());
}

#[test]
fn a_store_refuses_each_kind_of_call_with_its_own_error() {
    let store = Failing::new(Heap::new(1 << 16).unwrap(), Faults::past_bytes(8192));
    // SAFETY: whole granules, each committed before it is decommitted, and never used.
    unsafe {
        store.commit(0..8192).unwrap();
        assert_eq!(store.commit(8192..12288).unwrap_err().kind(), ErrorKind::StorageFull);
        store.set_faults(Faults::nth(0).from_then_on());
        assert_eq!(store.decommit(0..4096).unwrap_err().kind(), ErrorKind::Other);
    }
    store.bookkeeping(8).unwrap();
    store.set_faults(Faults::nth(0).only(Calls::BOOKKEEPING));
    assert_eq!(store.bookkeeping(8).unwrap_err().kind(), ErrorKind::OutOfMemory);
}
