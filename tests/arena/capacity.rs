//! Capacity means capacity, down to the smallest slice.

use std::{iter, mem::MaybeUninit};

use stowage::{
    Builder, ErrorKind, LocalArena,
    backends::{Heap, Slice},
};

use crate::{Block, CAPACITIES, KIB, arena};

#[test]
fn tiny_slices_at_every_misalignment_are_refused_or_correct() {
    const GUARD: u8 = 0xa5;
    let mut served = 0;
    for (skew, len) in (0..64).flat_map(|skew| (0..=256).map(move |len| (skew, len))) {
        let mut memory = [MaybeUninit::new(GUARD); 64 + 256 + 16];
        match LocalArena::new(Slice::new(&mut memory[skew..skew + len])) {
            Ok(arena) => {
                let largest = arena.stats().largest_free;
                Block::new(&arena, largest, 1).fill(1);
                let mut blocks: Vec<_> = iter::from_fn(|| Block::try_new(&arena, 5, 1)).collect();
                blocks.iter_mut().for_each(|block| block.fill(2));
                served += blocks.len();
                arena.verify().unwrap();
            }
            Err(error) => assert!(error.kind() == ErrorKind::InvalidInput && len < 128),
        }
        let mut outside = memory[..skew].iter().chain(&memory[skew + len..]);
        // SAFETY: these bytes were initialised, and were not lent to the arena.
        assert!(outside.all(|byte| unsafe { byte.assume_init() } == GUARD));
    }
    assert!(served > 10_000);
}

#[test]
fn a_4_kib_slice_holds_120_blocks_of_32_bytes() {
    let mut memory = [MaybeUninit::uninit(); 4 * KIB];
    let arena = LocalArena::new(Slice::new(&mut memory)).unwrap();
    let blocks: Vec<_> = iter::from_fn(|| Block::try_new(&arena, 32, 8)).collect();
    assert!(blocks.len() >= 120, "{}", blocks.len());
}

#[test]
fn the_largest_free_block_can_be_allocated_until_none_is_left() {
    let rng = &mut fastrand::Rng::with_seed(3);
    for (capacity, align) in CAPACITIES.into_iter().flat_map(|c| [(c - 7, 1), (c - 7, 64)]) {
        let arena = Builder::new().min_align(align).build_local(Heap::new(capacity).unwrap());
        let arena = arena.unwrap();
        let size = |rng: &mut fastrand::Rng| rng.usize(1..capacity / 1024 + 600);
        let mut blocks: Vec<_> = iter::from_fn(|| Block::try_new(&arena, size(rng), 1)).collect();
        blocks.retain(|_| rng.u8(..10) > 0);
        while let size @ 1.. = arena.stats().largest_free {
            blocks.push(Block::new(&arena, size, 1));
        }
        assert!(arena.stats().live > capacity * 3 / 4);
        drop(blocks);
        assert_eq!(arena.stats().largest_free, capacity);
        assert_eq!(arena.offset_of(Block::new(&arena, capacity, 1).start.as_ptr()), Some(0));
    }
}

#[test]
fn the_needed_capacity_is_the_high_water_mark() {
    let arena = arena(4096 * KIB);
    let blocks = [Block::new(&arena, 512 * KIB, 1), Block::new(&arena, 100_001, 1)];
    drop(blocks);
    let _later = Block::new(&arena, 2000, 1);
    assert_eq!(arena.stats().needed_capacity, 512 * KIB + 100_001);
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn more_than_a_terabyte_is_refused() {
    let error = LocalArena::new(stowage::backends::Anon::new((1 << 40) + 1).unwrap()).unwrap_err();
    assert!(error.to_string().contains("over 1 TiB"), "{error}");
}

#[test]
fn a_block_may_end_on_the_last_byte_and_not_one_further() {
    for capacity in CAPACITIES.into_iter().flat_map(|capacity| [capacity, capacity - 77]) {
        let arena = arena(capacity);
        let _first = Block::new(&arena, 4 * KIB, 1);
        assert!(Block::try_new(&arena, capacity - 4 * KIB + 1, 1).is_none(), "{capacity}");
        assert_eq!(arena.last_error().unwrap().kind(), ErrorKind::OutOfSpace);
        assert!(Block::try_new(&arena, capacity - 4 * KIB, 1).is_some(), "{capacity}");
    }
}

/// Keeps about `target` bytes live in blocks of up to `largest`, and replaces them at random. Returns the
/// capacity that was needed, unless a block was refused.
fn churn(store: impl stowage::BackingStore, target: usize, largest: usize) -> Option<usize> {
    let (arena, mut rng) = (stowage::Arena::new(store).ok()?, fastrand::Rng::with_seed(4));
    let (mut blocks, mut live) = (Vec::new(), 0);
    for _ in 0..3000 + 3 * target / largest {
        if live < target {
            blocks.push(Block::try_new(&arena, rng.usize(1..largest), 8)?);
            live += blocks.last()?.layout.size();
        } else {
            live -= blocks.swap_remove(rng.usize(..blocks.len())).layout.size();
        }
    }
    Some(arena.stats().needed_capacity)
}

#[test]
fn a_margin_on_the_needed_capacity_is_safe_across_every_tier() {
    type Run = fn(usize, usize, usize) -> Option<usize>;
    let on_heap: Run = |len, target, largest| churn(Heap::new(len).unwrap(), target, largest);
    let on_slice: Run =
        |len, target, largest| churn(Slice::new(&mut Box::new_uninit_slice(len)), target, largest);
    let workloads =
        [(16, 11, 300), (44, 30, 500), (256, 180, 60), (256, 170, 1000), (256, 150, 5000)];
    for (run, (capacity, target, largest)) in
        workloads.into_iter().flat_map(|it| [(on_heap, it), (on_slice, it)])
    {
        let needed = run(capacity * KIB, target * KIB, largest).unwrap();
        for percent in [100, 110, 125, 150, 200, 400] {
            let fits = run(needed * percent / 100, target * KIB, largest).is_some();
            assert!(
                fits,
                "{target} KiB in blocks of up to {largest} need {needed}, but not {percent}% of it"
            );
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn the_largest_free_block_is_the_largest_that_a_commit_limit_allows() {
    let store = stowage::backends::Anon::new(64 << 20).unwrap();
    let arena = Builder::new().commit_limit(1024 * KIB).build(store).unwrap();
    assert_eq!(arena.stats().largest_free, 1024 * KIB);
    // The storage of the first block has to go back for the largest to fit.
    let [freed, _wall] = [256 * KIB, 64 * KIB].map(|size| Block::new(&arena, size, 1));
    drop(freed);
    assert_eq!(arena.stats().largest_free, 960 * KIB);
    assert!(Block::try_new(&arena, 960 * KIB + 1, 1).is_none());
    drop(Block::new(&arena, 960 * KIB, 1));
}

#[test]
#[cfg(target_os = "linux")]
fn a_block_fits_under_a_commit_limit_after_its_place_has_merged_with_a_hole() {
    let arena = LocalArena::new(stowage::backends::Anon::new(64 << 20).unwrap()).unwrap();
    let [hole, stacked, place, _wall] =
        [256 * KIB, 16, 60 * KIB, 2 * KIB].map(|size| Block::new(&arena, size, 1));
    drop(hole);
    arena.trim().unwrap();
    drop((stacked, place));
    arena.set_commit_limit(Some(arena.stats().committed));
    assert_eq!(arena.stats().largest_free, 60 * KIB);
    // A refusal frees the stacked block, which kept the two apart.
    assert!(Block::try_new(&arena, 61 * KIB, 1).is_none());
    let _block = Block::new(&arena, 60 * KIB, 1);
    assert_eq!(arena.stats().committed, 64 * KIB);
}

#[test]
fn blocks_that_outnumber_the_tables_are_refused_and_can_all_be_freed() {
    let arena = arena(1024 * KIB);
    // These leave gaps too short for a slab, so the small blocks become runs.
    let mut walls = crate::fill_up(&arena, 8 * KIB);
    walls.retain(|wall| wall.address() & (8 * KIB) == 0);
    let mut small = crate::fill_up(&arena, 16);
    assert_eq!(walls.len() + small.len(), 2048 + 4096);
    assert_eq!((arena.stats().largest_free, arena.stats().needed_capacity), (0, 1024 * KIB));
    small.retain(|block| block.address() & 16 == 0);
    arena.trim().unwrap();
    arena.verify().unwrap();
    drop((walls, small));
    drop(Block::new(&arena, 1024 * KIB, 1));
}
