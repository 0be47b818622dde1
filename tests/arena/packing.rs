//! Tables that make way for blocks, and runs that turn into a bitmap.

use std::{iter, mem::MaybeUninit};

use stowage::{
    Arena, Builder, LocalArena,
    backends::{Heap, Slice},
};

use crate::{Block, KIB, MIB, arena, fill_up};

fn largest_in(memory: &mut [MaybeUninit<u8>]) -> usize {
    LocalArena::new(Slice::new(memory)).map_or(0, |arena| arena.stats().largest_free)
}

#[test]
fn a_larger_buffer_never_holds_a_smaller_block() {
    let mut memory = Box::new_uninit_slice(9 * MIB);
    // Tables grow a little at each KiB, and change at the other places.
    let steps = [0, 16 * KIB, 18 * KIB, 64 * KIB, 256 * KIB, 384 * KIB, MIB, 2 * MIB];
    let near =
        |step: usize| step.saturating_sub(20)..step + if step < 256 * KIB { 1200 } else { 90 };
    let far = (1..64).map(|n| n * 133 * KIB + n);
    let mut lens: Vec<_> = steps.into_iter().flat_map(near).chain(far).collect();
    lens.sort_unstable();
    let mut before = 0;
    for len in lens {
        let largest = largest_in(&mut memory[len % 61..][..len]);
        assert!(largest >= before, "{len} bytes hold {largest}, and fewer hold {before}");
        assert!(
            len < 64 * KIB || largest > len - len / 16 - 42 * KIB,
            "{len} bytes hold {largest}"
        );
        before = largest;
    }
}

#[test]
fn a_block_that_fits_by_giving_up_tables_also_fits_in_one_more_byte() {
    for len in [16 * KIB, 17 * KIB, 256 * KIB, 257 * KIB, 384 * KIB, MIB] {
        let mut memory = Box::new_uninit_slice(len + 1);
        let mut fits = |len: usize, size| {
            Block::try_new(&LocalArena::new(Slice::new(&mut memory[..len])).unwrap(), size, 1)
                .is_some()
        };
        let sizes: Vec<_> = (len - len / 50 - 3 * KIB..=len).collect();
        let largest = sizes[sizes.partition_point(|&size| fits(len, size)) - 1];
        assert!(fits(len + 1, largest), "{largest} bytes fit in {len}, but not in one more");
    }
}

#[test]
fn the_largest_block_of_an_empty_slice_fits_and_small_ones_still_do_afterwards() {
    for len in [1100, 16 * KIB + 1, 17 * KIB + 75, 256 * KIB, 256 * KIB + 1, 2 * MIB] {
        let mut memory = Box::new_uninit_slice(len);
        let arena = Arena::new(Slice::new(&mut memory)).unwrap();
        let (cache, largest) = (arena.cache(), arena.stats().largest_free);
        Block::new(&arena, largest, 1).fill(0xff);
        assert!(fill_up(&arena, 256).len() >= largest / 256);
        assert!(fill_up(&cache, 256).len() >= largest / 256);
        drop(cache);
        arena.verify().unwrap();
        assert_eq!((arena.stats().live, arena.stats().largest_free), (0, largest));
    }
}

#[test]
fn a_full_slice_gives_its_tables_and_its_half_empty_slabs_to_blocks() {
    let rng = &mut fastrand::Rng::with_seed(5);
    for (len, builder) in [(320 * KIB, Builder::new()), (MIB, Builder::new().record_sizes())] {
        let mut memory = Box::new_uninit_slice(len);
        let arena = builder.build_local(Slice::new(&mut memory)).unwrap();
        let empty = arena.stats().largest_free;
        let next = || {
            let size = if rng.u8(..50) == 0 { rng.usize(1025..3000) } else { rng.usize(1..=512) };
            let mut block = Block::try_new(&arena, size, 8)?;
            block.fill(size as u8);
            Some(block)
        };
        let blocks: Vec<_> = iter::from_fn(next).collect();
        arena.verify().unwrap();
        let stats = arena.stats();
        assert!(stats.live > len * 93 / 100 && stats.needed_capacity == len, "{stats:?}");
        for block in blocks {
            assert!(block.starts_with(block.layout.size(), block.layout.size() as u8));
        }
        Block::new(&arena, empty, 1).fill(1);
        arena.verify().unwrap();
    }
}

#[test]
fn the_padding_of_a_block_never_reaches_into_the_next() {
    let mut memory = Box::new_uninit_slice(MIB);
    let arena = LocalArena::new(Slice::new(&mut memory)).unwrap();
    let mut starts: Vec<_> = fill_up(&arena, 1040).iter().map(Block::address).collect();
    starts.sort_unstable();
    let closest = starts.windows(2).map(|pair| pair[1] - pair[0]).min().unwrap();
    assert!(closest < 1280, "the runs have turned into a bitmap");
    assert!(stowage::StoreAllocator::padded_len(&arena, 1040) <= closest);
}

#[test]
fn a_request_that_fails_leaves_later_ones_their_places() {
    let mut memory = Box::new_uninit_slice(MIB);
    let arena = LocalArena::new(Slice::new(&mut memory)).unwrap();
    let [large, _wall, small, _rest] =
        [400, 2, 200, 300].map(|kib| Block::new(&arena, kib * KIB, 1));
    drop((large, small));
    let before = arena.stats();
    assert!(Block::try_new(&arena, 550 * KIB, 1).is_none());
    assert_eq!(arena.stats(), before);
    drop([200, 400].map(|kib| Block::new(&arena, kib * KIB, 1)));
}

#[test]
fn the_largest_block_of_an_empty_slice_can_be_shared_among_several() {
    for len in [8 * KIB, 64 * KIB, 256 * KIB, 320 * KIB, MIB + 77, 8 * MIB] {
        let mut memory = Box::new_uninit_slice(len);
        let arena = LocalArena::new(Slice::new(&mut memory)).unwrap();
        let half = arena.stats().largest_free / 2 / 256 * 256;
        drop([half; 2].map(|size| Block::new(&arena, size, 1)));
    }
}

#[test]
fn a_call_that_succeeds_by_packing_records_no_error() {
    let mut memory = Box::new_uninit_slice(MIB);
    let arena = LocalArena::new(Slice::new(&mut memory)).unwrap();
    let _most = Block::new(&arena, 900 * KIB, 1);
    // More than is left above it, and less than the tables give up, with words of either size.
    let _rest = Block::new(&arena, 56 * KIB, 1);
    assert_eq!((arena.stats().needed_capacity, arena.last_error()), (MIB, None));
}

#[test]
fn blocks_in_a_packed_slice_are_aligned_although_their_stack_is_not() {
    let mut memory = Box::new_uninit_slice(MIB);
    let arena = LocalArena::new(Slice::new(&mut memory)).unwrap();
    drop(Block::new(&arena, MIB - 20 * KIB, 1));
    let mut odd: Vec<_> = (0..400).map(|n| Block::new(&arena, [48, 128][n % 2], 1)).collect();
    odd.retain(|block| block.layout.size() == 48);
    let aligned: Vec<_> = (0..300).map(|_| Block::new(&arena, 100, 128)).collect();
    assert!(aligned.iter().all(|block| block.address() % 128 == 0));
    arena.verify().unwrap();
}

#[test]
fn a_packed_slice_at_its_commit_limit_finds_the_committed_place() {
    let mut memory = Box::new_uninit_slice(4 * MIB);
    let arena = LocalArena::new(Slice::new(&mut memory)).unwrap();
    let [freed, kept] = [3 * MIB, 4 * KIB].map(|size| Block::new(&arena, size, 1));
    drop(freed);
    let mut packing = Block::new(&arena, 3 * MIB + 8 * KIB, 1);
    assert!(packing.resize(3 * MIB, 1));
    arena.set_commit_limit(Some(0));
    assert!(Block::try_new(&arena, 400 * KIB, 1).is_none());
    let [first, second] = [100 * KIB; 2].map(|size| Block::new(&arena, size, 1));
    assert!(first.address() < kept.address() && second.address() < kept.address());
}

type Blocks<'a> = Vec<Block<'a, LocalArena<Heap>>>;

/// Up to `count` of the shortest runs, and the blocks of the shortest slabs between them. With the runs
/// freed, they take two nodes for three units.
fn densest(arena: &LocalArena<Heap>, count: usize) -> (Blocks<'_>, Blocks<'_>) {
    let (mut gaps, mut small) = (Vec::new(), Vec::new());
    for mut gap in iter::from_fn(|| Block::try_new(arena, 2 * KIB, 1)).take(count) {
        assert!(gap.resize(256, 1));
        gaps.push(gap);
        small.extend((0..32).map(|_| Block::new(arena, 16, 1)));
    }
    (gaps, small)
}

#[test]
fn freeing_works_when_there_are_more_runs_than_nodes() {
    let arena = arena(MIB);
    let (gaps, mut small) = densest(&arena, usize::MAX);
    small.iter_mut().for_each(|block| block.fill(3));
    assert!(arena.stats().needed_capacity < MIB);
    let count = gaps.len();
    drop(gaps);
    arena.verify().unwrap();
    assert_eq!(arena.stats().needed_capacity, MIB, "the nodes have not run out");
    let mut again = fill_up(&arena, 256);
    again.iter_mut().for_each(|block| block.fill(4));
    assert!(again.len() >= count && small.iter().all(|block| block.starts_with(16, 3)));
    drop((again, small));
    drop(Block::new(&arena, MIB, 1));
}

#[test]
fn the_needed_capacity_has_enough_nodes_too() {
    let run = |capacity| {
        let arena = arena(capacity);
        let (gaps, _small) = densest(&arena, 600);
        drop(gaps);
        arena.stats().needed_capacity
    };
    let needed = run(4 * MIB);
    assert!(needed > 600 * 768 && run(needed + 4 * KIB) == needed, "{needed}");
}
