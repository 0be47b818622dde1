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
