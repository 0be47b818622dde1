//! The ways in which memory could escape the budget, and a budget that changes its frames.

use stowage::{
    BackingStore, Buffer,
    pager::{Builder, Pager},
    weights::WeightFile,
};

use super::{arena, filled, holds, in_ram, traces::advice};
use crate::{
    common::{KIB, MIB, alone, page_size, ram_dir, resident},
    weights::{file_of, noise},
};

#[test]
fn the_old_block_of_a_vec_that_grew_while_untracked_leaves_ram() {
    for (budget, len, count) in [(24 * MIB, 2 * MIB, 5), (4 * MIB, 100 * KIB, 12)] {
        let (arena, pager) = (arena(256 * MIB), Builder::new().workers(0).build(budget).unwrap());
        let (ones, empty) = (vec![1_u8; len], |_| pager.track(stowage::Vec::new_in(&arena)));
        let mut vectors = Vec::from_iter((0..count).map(empty));
        for round in 1..=4 {
            let grow = |tracked: stowage::pager::Tracked<_>| {
                let mut items: stowage::Vec<u8, _> = tracked.into_inner().unwrap();
                items.reserve_exact(len);
                items.extend_from_slice(&ones);
                let tracked = pager.track(items);
                assert!(in_ram(&arena) <= budget + budget / 20, "{} in {budget}", in_ram(&arena));
                tracked
            };
            vectors = vectors.into_iter().map(grow).collect();
            assert!(vectors[0].read().unwrap()[..] == ones.repeat(round));
        }
    }
}

#[test]
fn the_old_block_of_a_vec_leaves_ram_whatever_is_tracked_in_the_meantime() {
    let (arena, pager) = (arena(64 * MIB), Builder::new().workers(0).build(24 * MIB).unwrap());
    let ones = |len| {
        let mut items = stowage::Vec::with_capacity_in(len, &arena);
        items.extend_from_slice(&vec![1_u8; len]);
        items
    };
    let mut items = pager.track(ones(MIB)).into_inner().unwrap();
    // This one is also in the way of growing in place.
    let other = pager.track(ones(MIB));
    other.evict().unwrap();
    items.extend_from_slice(&vec![1; 4 * MIB]);
    let items = pager.track(items);
    assert!(in_ram(&arena) <= pager.stats().resident, "{}, {:?}", in_ram(&arena), pager.stats());
    assert!(items.read().unwrap()[..] == vec![1; 5 * MIB]);
}

#[test]
fn what_the_kernel_is_still_reading_when_a_buffer_is_tracked_does_not_stay() {
    alone(|| {
        let (arena, pager) = (arena(64 * MIB), Builder::new().workers(0).build(24 * MIB).unwrap());
        // This leaves data on storage, which takes time to read.
        drop(filled(&pager, &arena, 12 * MIB, 1).into_inner().unwrap());
        let (file, _dir) = file_of(&noise(4 * MIB));
        let other = Pager::new(24 * MIB).unwrap().track(file.view::<u8>(0, 4 * MIB).unwrap());
        let check = |when| {
            // Earlier reads end while this one is made.
            other.evict().unwrap();
            drop(other.read().unwrap());
            assert_eq!(in_ram(&arena), pager.stats().resident, "{when}");
        };
        let fresh = || pager.track(Buffer::<u8, _>::zeroed_in(64 * KIB, &arena).unwrap());
        for _ in 0..10 {
            // The read-ahead is still on while the first of these is zeroed.
            let [first, second] = [fresh(), fresh()];
            check("at first");
            // With a small frame in the way, a fault does not wait for the part that lies behind it.
            drop(first);
            second.evict().unwrap();
            drop(second.read_range(0..1).unwrap());
            let _first = fresh();
            check("before a small frame");
        }
    });
}

#[test]
fn a_folio_that_was_read_ahead_and_never_touched_is_evicted_in_parts() {
    let (arena, pager) = (arena(16 * MIB), Builder::new().workers(0).build(MIB).unwrap());
    let mut buffer = Buffer::<u8, _>::zeroed_in(9 * MIB, &arena).unwrap();
    buffer[0] = 1;
    let untouched = [2 * MIB + 64 * KIB..3 * MIB, 3 * MIB..3 * MIB + 512 * KIB];
    let _first = pager.track(Buffer::<u8, _>::zeroed_in(0, &arena).unwrap());
    let parts = pager.track_parts(buffer, untouched).unwrap();
    for part in &parts {
        part.evict().unwrap();
    }
    let region = arena.store().region().as_ptr().cast::<u8>();
    let evicted = std::ptr::slice_from_raw_parts(region.wrapping_add(3 * MIB), 512 * KIB);
    assert_eq!((resident(evicted), pager.stats().resident), (0, 0));
}

#[test]
fn a_buffer_that_is_handed_back_gives_its_ram_back() {
    let (arena, pager) = (arena(8 * MIB), Pager::new(24 * MIB).unwrap());
    let buffer = filled(&pager, &arena, 3 * MIB, 1).into_inner().unwrap();
    assert!(in_ram(&arena) == 0 && buffer[3 * MIB - 1] == 1);
}

#[test]
fn weights_in_ram_are_known_as_such_and_leave_less_to_the_others() {
    alone(|| {
        let dir = ram_dir();
        std::fs::write(dir.path().join("weights"), noise(3 * MIB)).unwrap();
        // SAFETY: nothing changes the file.
        let file = unsafe { WeightFile::open(dir.path().join("weights")) }.unwrap();
        assert!(file.is_ram() && !file_of(&[1]).0.is_ram());
        let (arena, pager) = (arena(8 * MIB), Builder::new().workers(0).build(4 * MIB).unwrap());
        let tensors = Vec::from_iter((0..8).map(|byte| filled(&pager, &arena, 512 * KIB, byte)));
        let view = |start: usize| pager.track(file.view::<u8>(start as u64, 2 * MIB).unwrap());
        let weights = [view(0), view(MIB)];
        let before = pager.stats();
        assert_eq!((before.unevictable, before.resident, in_ram(&arena)), (3 * MIB, 4 * MIB, MIB));
        weights[0].evict().unwrap();
        assert!(weights[0].read().unwrap()[MIB..] == *weights[1].read_range(0..MIB).unwrap());
        assert_eq!(
            (pager.stats().bytes_read, pager.stats().stalls),
            (before.bytes_read, before.stalls)
        );

        // They may exceed the budget, and the others still work.
        pager.set_budget(MIB).unwrap();
        assert!((0..).zip(&tensors).all(|(byte, tensor)| holds(tensor, byte)));
        assert_eq!((pager.stats().resident, in_ram(&arena)), (3 * MIB, 0));
        drop(weights);
        assert_eq!((pager.stats().unevictable, pager.stats().resident), (0, 0));
    });
}

#[test]
fn the_frames_follow_the_budget_down_and_up() {
    alone(|| {
        let bytes = noise(16 * MIB);
        let (file, _dir) = file_of(&bytes);
        let (arena, whole) = (arena(32 * MIB), file.view::<u8>(0, bytes.len()).unwrap());
        let pager = Builder::new().workers(0).build(32 * MIB).unwrap();
        let ranges = (0..64).map(|part| part * 256 * KIB..(part + 1) * 256 * KIB);
        let weights = pager.track_parts(whole.clone(), ranges).unwrap();
        let tensors = Vec::from_iter((0..64).map(|byte| filled(&pager, &arena, 256 * KIB, byte)));
        for budget in [MIB, 24 * MIB, 4 * MIB] {
            let check = || {
                let held = in_ram(&arena) + resident(&*whole);
                assert!(held <= budget && held == pager.stats().resident, "{held} in {budget}");
            };
            pager.set_budget(budget).unwrap();
            check();
            for (n, (weights, tensor)) in weights.iter().zip(&tensors).enumerate() {
                let guard = weights.read().unwrap();
                assert!(holds(tensor, n as u8) && *guard == bytes[n * 256 * KIB..][..256 * KIB]);
            }
            check();
        }
    });
}

#[test]
fn copying_from_a_file_that_is_being_paged_leaves_its_frames_as_they_are() {
    alone(|| {
        let bytes = noise(16 * MIB);
        let (file, _dir) = file_of(&bytes);
        let (whole, pager) =
            (file.view::<u8>(0, bytes.len()).unwrap(), Pager::new(24 * MIB).unwrap());
        drop(pager.track(whole.clone()));
        let tensor = pager.track(whole.slice(2 * MIB..4 * MIB).unwrap());
        let (_guard, mut copy) = (tensor.read().unwrap(), vec![0_u8; 3 * MIB + 5]);
        file.read_into(1001, &mut copy).unwrap();
        assert!(copy == bytes[1001..][..copy.len()]);
        assert_eq!((resident(&*whole), resident(&whole[2 * MIB..4 * MIB])), (2 * MIB, 2 * MIB));
    });
}

#[test]
fn huge_pages_are_off_around_a_weight_files_header_and_index() {
    let ((file, _dir), pager) = (file_of(&noise(12 * MIB + 100)), Pager::new(24 * MIB).unwrap());
    let whole = file.view::<u8>(0, 12 * MIB + 100).unwrap();
    let _tensor = pager.track(file.view::<u8>(4 * MIB as u64, MIB).unwrap());
    for offset in [0, 12 * MIB - 1] {
        assert!(!advice(whole.as_ptr().addr() + offset).contains(&"hg".into()), "{offset}");
    }
}

/// Where the advice stands, khugepaged reads the rest of each huge page within minutes.
#[test]
fn huge_pages_are_off_around_small_frames_and_on_for_large_ones() {
    for budget in [24 * MIB, 8 * MIB] {
        let (arena, (file, _dir)) = (arena(8 * MIB), file_of(&noise(8 * MIB)));
        let (pager, view) = (Pager::new(budget).unwrap(), file.view::<u8>(0, 8 * MIB).unwrap());
        let starts = [arena.store().region().addr().get(), view.as_ptr().addr()];
        let are_huge = |offset| starts.map(|start| advice(start + offset).contains(&"hg".into()));
        let has_huge_pages = are_huge(0)[0] && page_size() == 4 * KIB && !cfg!(target_arch = "x86");
        let block = pager.track(Buffer::<u8, _>::zeroed_in(8 * MIB, &arena).unwrap());
        let weights = pager.track(view);
        weights.evict().unwrap();
        let read = |range: std::ops::Range<usize>| {
            drop((block.read_range(range.clone()).unwrap(), weights.read_range(range).unwrap()));
        };

        read(3 * MIB..3 * MIB + 100);
        pager.set_budget(24 * MIB).unwrap();
        read(4 * MIB..6 * MIB);
        assert_eq!([2, 3].map(|mib| are_huge(mib * MIB)), [[false; 2]; 2], "{budget}");
        assert_eq!(are_huge(4 * MIB), [has_huge_pages; 2], "{budget}");

        block.evict().and(weights.evict()).unwrap();
        read(2 * MIB..4 * MIB);
        assert_eq!(are_huge(3 * MIB), [has_huge_pages; 2], "{budget}");
    }
}
