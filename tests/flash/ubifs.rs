//! UBIFS compresses, cannot punch holes, and needs free space to rewrite a page.

use stowage::{Arena, Buffer, ErrorKind, backends::Swap};

use crate::{common::MIB, directory, fill, free_space, holds};

#[test]
#[ignore = "needs UBIFS; .ci/platforms flash runs it"]
fn a_commit_takes_its_space_though_zeros_would_compress() {
    let arena = Arena::new(Swap::new_in(directory(), 1 << 30).unwrap()).unwrap();
    let before = free_space();
    let _block = Buffer::<u8, _>::zeroed_in(8 * MIB, &arena).unwrap();
    assert!(before - free_space() >= 7 * MIB);
}

#[test]
#[ignore = "needs UBIFS; .ci/platforms flash runs it"]
fn all_that_is_handed_out_before_the_volume_is_full_can_be_rewritten() {
    let before = free_space();
    let arena = Arena::new(Swap::new_in(directory(), 1 << 30).unwrap()).unwrap();
    let mut blocks = Vec::new();
    for len in [20 * MIB, 7 * MIB, MIB] {
        blocks.extend(std::iter::from_fn(|| Buffer::<u8, _>::zeroed_in(len, &arena).ok()));
        assert_eq!(arena.last_error().unwrap().kind(), ErrorKind::StorageFull);
    }
    let handed_out = arena.stats().live;
    println!("{handed_out} bytes were handed out of {before}, and {} are free", free_space());
    assert!((before / 4 * 3..before).contains(&handed_out));
    for seed in 0..3 {
        blocks.iter_mut().for_each(|block| fill(block, seed));
        blocks.iter().for_each(|block| arena.store().evict(&block[..]).unwrap());
        assert!(blocks.iter().all(|block| holds(block, seed)));
    }
}
