//! Properties that need a second run or an exact figure.

use std::{alloc::Layout, mem::MaybeUninit};

use proptest::{collection::vec, prelude::*};
use stowage::{
    BackingStore, Buffer, Builder, LocalArena,
    backends::{Heap, Slice},
    check::{Calls, Failing, Faults, Model, Op},
};

use crate::{GEOMETRIES, KIB, capacities, check, harness::Simulated};

fn bytes(size: usize) -> Layout {
    Layout::array::<u8>(size).unwrap()
}

fn allocate(size: usize) -> Op {
    Op::Allocate { layout: bytes(size), zeroed: true }
}

/// Applies `ops` up to the first refusal. Returns how many that was, and the capacity they needed.
fn run_until_refused(store: impl BackingStore, ops: &[Op]) -> (usize, usize) {
    let arena = LocalArena::new(store).unwrap();
    let mut model = Model::new(&arena);
    let done = ops.iter().take_while(|&&op| {
        let lacks_a_block = model.blocks().len() == 0 && !matches!(op, Op::Allocate { .. });
        lacks_a_block || model.apply(op).unwrap()
    });
    (done.count(), arena.stats().needed_capacity)
}

#[test]
fn a_workload_fits_again_in_the_capacity_that_it_needed() {
    // More alignment than this can need other padding at another address.
    let modest = |op: &Op| match op {
        Op::Allocate { layout, .. } | Op::Resize { layout, .. } => layout.align() <= 64,
        _ => true,
    };
    for geometry in GEOMETRIES {
        let ops = vec(Op::strategy(geometry.end() / 4), 0..300);
        check(24, (capacities(geometry), ops), |(capacity, mut ops)| {
            ops.retain(modest);
            let on_heap = |len, ops: &[Op]| run_until_refused(Heap::new(len).unwrap(), ops);
            let on_slice = |len: usize, ops: &[Op]| {
                let mut memory = vec![MaybeUninit::uninit(); len + len % 61];
                run_until_refused(Slice::new(&mut memory[len % 61..]), ops)
            };
            for run in [&on_heap as &dyn Fn(usize, &[Op]) -> _, &on_slice] {
                let ops = &ops[..run(capacity, &ops).0];
                let (done, needed) = run(capacity, ops);
                assert!(done == ops.len() && needed <= capacity);
                assert_eq!(run(needed, ops).0, done, "refused in {needed} bytes");
            }
        });
    }
}

/// Sizes of every scale seldom fit a gap exactly or miss by one unit. A few nearby ones do so often.
#[test]
fn blocks_that_nearly_fit_their_gaps_satisfy_the_model() {
    for (geometry, unit) in GEOMETRIES.into_iter().zip([16, 16, 256]) {
        let layouts = (1..12_usize, 0..2_usize)
            .prop_map(move |(units, short)| bytes(KIB + units * unit - short * (unit - 1)));
        let op = (0..4, any::<u8>(), layouts, any::<bool>()).prop_map(
            |(call, block, layout, zeroed)| {
                let (block, extra) = (usize::from(block), 0);
                match call {
                    0 => Op::Allocate { layout, zeroed },
                    1 => Op::Free { block, extra },
                    _ => Op::Resize { block, extra, layout, zeroed },
                }
            },
        );
        let capacity = *geometry.start()..geometry.start() + 8 * KIB;
        check(16, (capacity, vec(op, 300)), |(capacity, ops)| {
            // One block takes all but the end of the region, so that the others run into it.
            let ballast = capacity.saturating_sub(16 * KIB);
            let arena = LocalArena::new(Simulated::new(capacity, 4 * KIB)).unwrap();
            let _ballast = Buffer::<u8, _>::zeroed_in(ballast, &arena).unwrap();
            let mut model = Model::new(&arena);
            for op in ops {
                model.apply(op).unwrap();
                let ends = model
                    .blocks()
                    .map(|block| arena.offset_of(block.as_ptr()).unwrap() + block.len());
                assert!(ends.max().unwrap_or(0) <= capacity, "a block ends past the region");
            }
            arena.verify().unwrap();
        });
    }
}

#[test]
fn freeing_keeps_to_the_retention_limit_and_no_lower() {
    for capacity in GEOMETRIES.map(|geometry| *geometry.end()) {
        check(8, (0..4_usize, any::<[u8; 8]>()), |(granules, order)| {
            let (granule, retention) = (capacity / 8, granules * capacity / 8);
            let builder = Builder::new().retention(retention);
            let arena = builder.build_local(Simulated::new(capacity, granule)).unwrap();
            let mut model = Model::new(&arena);
            (0..8).for_each(|_| assert!(model.apply(allocate(granule)).unwrap()));
            for (freed, &block) in (1..).zip(&order) {
                model.apply(Op::Free { block: block.into(), extra: 0 }).unwrap();
                let stats = arena.stats();
                assert_eq!(stats.committed - stats.live, retention.min(freed * granule));
            }
        });
    }
}

#[test]
fn zeroed_is_zero_after_reuse_after_trim_and_after_a_failed_punch() {
    for granule in [4 * KIB, 16 * KIB, 64 * KIB] {
        for size in [100, granule, 3 * granule + 100] {
            let store = Failing::new(Simulated::new(8 * granule, granule), Faults::never());
            let arena = LocalArena::new(store).unwrap();
            // The model checks the zeros, and then dirties the block.
            let cycle = || {
                let mut model = Model::new(&arena);
                assert!(model.apply(allocate(size)).unwrap());
            };
            cycle();
            cycle();
            assert_eq!(arena.trim(), Ok(size.next_multiple_of(granule)));
            cycle();
            arena.store().set_faults(Faults::nth(0).only(Calls::DECOMMIT));
            arena.trim().unwrap_err();
            cycle();
            assert_eq!(arena.stats().committed, size.next_multiple_of(granule));
        }
    }
}
