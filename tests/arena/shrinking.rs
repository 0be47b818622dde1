//! Giving memory back never fails.

use stowage::{
    Builder, LocalArena, Vec,
    backends::{Heap, Slice},
};

use crate::{Block, CAPACITIES, KIB, MIB, arena, fill_up};

fn builders() -> [Builder; 3] {
    [Builder::new(), Builder::new().record_sizes(), Builder::new().min_align(64)]
}

#[test]
fn every_block_can_shrink_in_a_full_arena() {
    let sizes = [5000, 1025, 1024, 1000, 300, 100, 17, 1];
    for (capacity, limit) in
        CAPACITIES.map(|c| (c.min(512 * KIB), usize::MAX)).into_iter().chain([(MIB, 128 * KIB)])
    {
        for builder in builders() {
            let arena = builder.commit_limit(limit).build(Heap::new(capacity).unwrap()).unwrap();
            for (first, align) in (0..sizes.len()).flat_map(|first| [(first, 1), (first, 32)]) {
                let cache = arena.cache();
                let mut block = Block::new(&cache, sizes[first], align);
                block.fill(9);
                let mut ballast = vec![];
                for &size in &sizes[first + 1..] {
                    ballast.extend([4096, 1024, size, 16].map(|size| fill_up(&cache, size)));
                    assert!(block.try_resize(size, align) && block.starts_with(size, 9));
                }
                drop((block, ballast));
                drop(cache);
                assert_eq!(arena.stats().live, 0);
            }
            arena.verify().unwrap();
        }
    }
}

#[test]
fn a_vec_becomes_a_boxed_slice_in_a_full_arena() {
    let arena = arena(512 * KIB);
    let mut bytes = Vec::<u8, _>::with_capacity_in(1000, &arena);
    bytes.push(1);
    let _ballast = fill_up(&arena, 16);
    let (live, error) = (arena.stats().live, arena.last_error());
    let bytes = bytes.into_boxed_slice();
    assert_eq!((&*bytes, arena.stats().live), (&[1][..], live - 1008 + 16));
    assert_eq!(arena.last_error(), error);
}

#[test]
fn a_block_that_shrank_in_its_slab_is_not_given_to_a_request_that_it_does_not_suit() {
    let arena = arena(512 * KIB);
    let mut blocks: std::vec::Vec<_> = (0..4).map(|_| Block::new(&arena, 80, 1)).collect();
    let ballast = [fill_up(&arena, 64), fill_up(&arena, 16)];
    assert!(blocks.iter_mut().all(|block| block.resize(64, 1)));
    assert!(blocks.iter().any(|block| block.address() % 64 != 0));
    drop(ballast);
    arena.trim().unwrap();
    // They are now on top of the stack for 64 bytes.
    drop(blocks);
    let aligned: std::vec::Vec<_> = (0..200).map(|_| Block::new(&arena, 64, 64)).collect();
    assert!(aligned.iter().all(|block| block.address() % 64 == 0));
}

#[test]
fn what_a_block_left_in_its_slab_comes_back_after_packing() {
    let mut memory = Box::new_uninit_slice(512 * KIB);
    let arena = LocalArena::new(Slice::new(&mut memory)).unwrap();
    let mut block = Block::new(&arena, 1000, 1);
    arena.set_commit_limit(Some(0));
    let ballast = fill_up(&arena, 16);
    assert!(block.resize(16, 1));
    arena.set_commit_limit(None);
    drop((fill_up(&arena, 4096), ballast, block));
    drop(Block::new(&arena, 500 * KIB, 1));
    arena.verify().unwrap();
}
