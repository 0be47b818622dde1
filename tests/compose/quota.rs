//! A quota is exact.

use std::{alloc::Layout, thread};

use proptest::{collection::vec, prop_assert_eq, proptest};
use stowage::{
    Allocator, Box, Quota, Shortage, Vec,
    allocator_api2::alloc::Global,
    check::{Checked, Failing, Faults, Model, Op},
};

use crate::{KIB, MIB, arena};

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(32))]

    #[test]
    fn it_counts_exactly_the_live_bytes(ops in vec(Op::strategy(4 * KIB), 0..100), seed: u64) {
        let inner = Failing::new(Checked::strict(Global), Faults::seeded(seed, 5));
        let quota = Quota::new(inner, 8 * KIB);
        let (mut model, mut peak) = (Model::new(&quota), 0);
        for op in ops {
            model.apply(op)?;
            let live = model.blocks().map(|block| block.len()).sum();
            peak = peak.max(live);
            prop_assert_eq!((quota.used(), quota.peak()), (live, peak.min(8 * KIB)));
        }
    }
}

#[test]
fn threads_together_get_every_byte_and_no_more() {
    let arena = arena(MIB);
    let quota = Quota::new(&arena, 30_001);
    let take_all = || std::iter::from_fn(|| quota.allocate(Layout::new::<[u8; 3]>()).ok()).count();
    let blocks: usize = thread::scope(|threads| {
        [(); 4].map(|()| threads.spawn(take_all)).into_iter().map(|t| t.join().unwrap()).sum()
    });
    assert_eq!((blocks, quota.used()), (10_000, 30_000));
    let refusal = quota.last_refusal().unwrap();
    assert_eq!(
        (refusal.shortage, refusal.layout.size(), refusal.free),
        (Shortage::OverLimit, 3, 1)
    );
}

#[test]
fn under_a_lowered_limit_blocks_shrink_but_do_not_grow() {
    let quota = Quota::new(Global, 1000);
    let mut bytes = Vec::<u8, _>::with_capacity_in(1000, &quota);
    quota.set_limit(10);
    bytes.shrink_to(500);
    assert_eq!((quota.used(), quota.limit(), quota.last_refusal()), (500, 10, None));
    assert!(bytes.try_reserve_exact(501).is_err());
    drop(Box::new_in((), &quota));
    assert_eq!(quota.used(), 500);
}

#[test]
fn a_refusal_of_the_outer_quota_is_not_blamed_on_the_inner() {
    let outer = Quota::new(Global, 100);
    let inner = Quota::new(&outer, 1000);
    assert!(Box::try_new_in([0_u8; 101], &inner).is_err());
    let shortages = [inner.last_refusal(), outer.last_refusal()].map(|r| r.unwrap().shortage);
    assert_eq!(shortages, [Shortage::Other, Shortage::OverLimit]);
    assert_eq!((inner.used(), inner.peak()), (0, 0));
}
