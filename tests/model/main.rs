//! One property suite, with the kit's shadow model, over every store and every kind of allocator.

#[cfg(target_os = "linux")]
#[path = "../common/mod.rs"]
mod common;
mod harness;
mod placement;
mod stores;

use std::{
    cell::Cell,
    env,
    ops::{Range, RangeInclusive},
};

use harness::{Audited, Options, Step};
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed, TestRunner},
};
use stowage::check::Op;

const KIB: usize = 1 << 10;

/// The capacities of each way that an arena places blocks.
const GEOMETRIES: [RangeInclusive<usize>; 3] =
    [KIB..=16 * KIB, 16 * KIB + 1..=256 * KIB, 256 * KIB + 1..=1024 * KIB];

/// Checks `property` on `cases` inputs. They are the same on each run, unless `PROPTEST_CASES` or
/// `PROPTEST_RNG_SEED` is set, and differ between calls and between tests.
fn check<S: Strategy>(cases: u32, inputs: S, property: impl Fn(S::Value)) {
    thread_local!(static CALLS: Cell<u64> = const { Cell::new(0) });
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    let seed = if let RngSeed::Fixed(seed) = config.rng_seed { seed } else { 0 };
    let stir = |seed: u64, byte| seed.wrapping_mul(31).wrapping_add(u64::from(byte));
    let seed = std::thread::current().name().unwrap_or_default().bytes().fold(seed, stir);
    config.rng_seed = RngSeed::Fixed(seed.wrapping_add(CALLS.replace(CALLS.get() + 1)));
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        property(input);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}

/// Mostly odd capacities, but also whole pages and both ends of the range.
fn capacities(range: RangeInclusive<usize>) -> impl Strategy<Value = usize> {
    let (least, most) = range.clone().into_inner();
    prop_oneof![
        3 => range.clone(),
        1 => range.prop_map(|capacity| capacity.next_multiple_of(4 * KIB)),
        1 => prop_oneof![Just(least), Just(most)],
    ]
}

fn options() -> impl Strategy<Value = Options> {
    any::<[u8; 4]>().prop_map(Options::decode)
}

/// Half of the blocks are kept near the size classes.
fn steps(max_size: usize, count: Range<usize>) -> impl Strategy<Value = Vec<Step>> {
    let ops = prop_oneof![Op::strategy(max_size.min(2 * KIB)), Op::strategy(max_size)];
    vec((any::<[u8; 2]>(), ops).prop_map(Step::decode), count)
}

/// Runs the suite in each geometry, on stores that `make` creates with a given capacity.
fn run_suite(cases: u32, make: impl Fn(usize, &mut dyn FnMut(Audited<'_>))) {
    for geometry in GEOMETRIES {
        let steps = steps(geometry.end() / 4, 0..200);
        check(cases, (capacities(geometry), options(), steps), |(capacity, options, steps)| {
            make(capacity, &mut |store| harness::run_arena(store, options, &steps).unwrap());
            make(capacity, &mut |store| harness::run_bump(store, &steps).unwrap());
        });
    }
}
