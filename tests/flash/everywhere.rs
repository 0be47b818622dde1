//! What holds on UBIFS, FAT and exFAT alike.

use stowage::{
    Arena, Buffer,
    backends::{Swap, TmpFile},
    pager::Pager,
    tensor::{Dtype, Shape},
    warm::{Builder, Start, Verify, WarmCache},
};

use crate::{
    common::{self, MIB},
    directory, fill, free_space, holds, write_and_read_back,
};

#[test]
#[ignore = "needs a small filesystem; .ci/platforms flash runs it"]
fn the_stores_pass_the_conformance_suite() {
    stowage::check::conformance(TmpFile::new_in(directory(), 17 * MIB).unwrap()).unwrap();
    stowage::check::conformance(Swap::new_in(directory(), 17 * MIB).unwrap()).unwrap();
    assert_eq!(directory().read_dir().unwrap().count(), 0);
}

#[test]
#[ignore = "needs a small filesystem; .ci/platforms flash runs it"]
fn one_block_can_take_most_of_the_free_space() {
    let len = free_space() / 4 * 3;
    let arena = Arena::new(Swap::new_in(directory(), len).unwrap()).unwrap();
    let block = Buffer::<u8, _>::zeroed_in(len, &arena).map_err(|_| arena.last_error());
    write_and_read_back(arena.store(), &mut block.unwrap(), 1);
}

#[test]
#[ignore = "needs a small filesystem; .ci/platforms flash runs it"]
fn load_brings_in_every_page() {
    let arena = Arena::new(Swap::new_in(directory(), 8 * MIB).unwrap()).unwrap();
    let mut block = Buffer::<u8, _>::zeroed_in(8 * MIB, &arena).unwrap();
    fill(&mut block, 2);
    arena.store().evict(&block[..]).unwrap();
    assert_eq!(common::resident(&block[..]), 0);
    arena.store().load(&block[..6 * MIB]).unwrap();
    assert_eq!(common::resident(&block[..6 * MIB]), 6 * MIB);
    assert!(holds(&block, 2));
}

#[test]
#[ignore = "needs a small filesystem; .ci/platforms flash runs it"]
fn a_pager_has_a_pinned_tensor_in_ram_and_keeps_its_budget() {
    let arena = Arena::new(Swap::new_in(directory(), 16 * MIB).unwrap()).unwrap();
    let pager = Pager::new(6 * MIB).unwrap();
    let track = |_| pager.track(Buffer::<u8, _>::zeroed_in(2 * MIB, &arena).unwrap());
    let mut tensors: Vec<_> = (0..8).map(track).collect();
    tensors.iter_mut().zip(0..).for_each(|(it, seed)| fill(&mut it.write().unwrap(), seed));
    for (tensor, seed) in tensors.iter().zip(0..) {
        let bytes = tensor.read().unwrap();
        assert_eq!(common::resident(&bytes[..]), 2 * MIB);
        assert!(holds(&bytes, seed));
    }
    drop(tensors.pop());
    assert!(common::resident(stowage::BackingStore::region(arena.store()).as_ptr()) <= 8 * MIB);
}

#[test]
#[ignore = "needs a small filesystem; .ci/platforms flash runs it"]
fn a_warm_cache_can_take_most_of_the_free_space_and_replace_another() {
    let path = directory().join("cache");
    for (fingerprint, len) in [("small", MIB), ("large", free_space() / 4 * 3)] {
        let options = Builder::new().verify(Verify::AtOpen);
        // SAFETY: nothing else uses the directory.
        let open = || unsafe { options.open(&path, fingerprint) }.unwrap();
        let Start::Cold(mut cold) = open() else { panic!("{fingerprint} is warm already") };
        cold.declare("weight", Shape::new(Dtype::U8, &[len]).unwrap()).unwrap();
        let mut draft = cold.create().unwrap();
        fill(draft.bytes_mut("weight").unwrap(), 3);
        drop(draft.commit().unwrap());
        let Start::Warm(cache) = open() else { panic!("{fingerprint} is still cold") };
        assert!(holds(&cache.bytes("weight").unwrap(), 3));
    }
    assert_eq!(WarmCache::remove(&path), Ok(true));
    assert_eq!(directory().read_dir().unwrap().count(), 0);
}
