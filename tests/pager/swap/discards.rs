//! Contents that are given up: by discarding, by overwriting, and by dropping.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use stowage::{
    Arena, BackingStore, Buffer,
    backends::Swap,
    pager::{Builder, Pager},
};

use super::{Tensor, arena, filled, holds, in_ram};
use crate::common::{KIB, MIB, alone, bytes_read, bytes_written, proc_field};

/// The bytes that the process has sent to storage, or still will.
fn bytes_stored() -> u64 {
    bytes_written() - proc_field("/proc/self/io", "cancelled_write_bytes")
}

/// What the second step of training writes, with 48 MiB of activations under 24 MiB.
fn training_step(len: usize, discards: bool) -> u64 {
    let (arena, pager) = (arena(64 * MIB), Builder::new().workers(0).build(24 * MIB).unwrap());
    let fresh = |_| pager.track(Buffer::zeroed_in(len, &arena).unwrap());
    let mut activations: Vec<Tensor> = (0..48 * MIB / len).map(fresh).collect();
    let mut step = || {
        let before = bytes_stored();
        for (n, tensor) in activations.iter_mut().enumerate() {
            tensor.overwrite().unwrap().fill(n as u8);
        }
        for (n, tensor) in activations.iter_mut().enumerate().rev() {
            assert!(holds(tensor, n as u8));
            if discards {
                tensor.discard().unwrap();
            }
        }
        bytes_stored() - before
    };
    step();
    step()
}

#[test]
fn discarding_small_tensors_saves_as_much_as_discarding_large_ones() {
    alone(|| {
        let without = training_step(MIB, false);
        for len in [256 * KIB, 300_000, MIB, 4 * MIB] {
            let with = training_step(len, true);
            assert!(with * 10 <= without * 6, "{len}: {with} against {without}");
        }
    });
}

#[test]
fn a_granule_is_punched_only_when_all_of_it_is_discarded() {
    let granule = arena(MIB).store().granule();
    let (arena, pager) = (arena(4 * granule), Pager::new(24 * granule).unwrap());
    let mut quarters =
        Vec::from_iter((1..=4).map(|byte| filled(&pager, &arena, granule / 4, byte)));
    quarters[..3].iter_mut().for_each(|quarter| quarter.discard().unwrap());
    // Using a tensor takes its discard back.
    quarters[0].write().unwrap().fill(5);
    quarters[3].discard().unwrap();
    assert!(in_ram(&arena) == granule && holds(&quarters[0], 5));
    // So does handing it back, or freeing it for another owner.
    let third = quarters.remove(2).into_inner().unwrap();
    quarters[0].discard().unwrap();
    assert!(third.iter().all(|&byte| byte == 3));
    quarters.push(pager.track(third));
    quarters[3].discard().unwrap();
    assert_eq!((in_ram(&arena), pager.stats().resident), (0, 0));
    assert!(arena.store().storage_bytes().unwrap() >= granule as u64, "still reserved");
}

#[test]
fn overwriting_a_small_tensor_reads_little_and_spares_its_neighbours() {
    alone(|| {
        for (budget, len) in [(24 * MIB, 256 * KIB), (24 * MIB, MIB + 100), (4 * MIB, 300_000)] {
            let (arena, pager) =
                (arena(16 * MIB), Builder::new().workers(0).build(budget).unwrap());
            let mut tensors = Vec::from_iter((0..8).map(|byte| filled(&pager, &arena, len, byte)));
            tensors.iter().for_each(|tensor| tensor.evict().unwrap());
            let before = (pager.stats().bytes_read, bytes_read());
            tensors.iter_mut().step_by(2).for_each(|tensor| tensor.overwrite().unwrap().fill(9));
            let (counted, read) = (pager.stats().bytes_read - before.0, bytes_read() - before.1);
            assert!(read <= 4 * 128 * KIB as u64 && counted <= read, "{len}: {counted}, {read}");
            assert_eq!(in_ram(&arena), pager.stats().resident);
            tensors.iter().for_each(|tensor| tensor.evict().unwrap());
            assert_eq!(in_ram(&arena), 0);
            assert!((0..).zip(&tensors).all(|(n, it)| holds(it, if n % 2 == 0 { 9 } else { n })));
        }
    });
}

#[test]
fn zeroing_a_block_that_was_dropped_or_discarded_touches_nothing() {
    alone(|| {
        for (len, discards) in [(8 * MIB, false), (MIB, true)] {
            let (arena, pager) = (arena(64 * MIB), Pager::new(24 * MIB).unwrap());
            let mut old =
                Vec::from_iter((0..32 * MIB / len).map(|_| filled(&pager, &arena, len, 1)));
            old.iter_mut().filter(|_| discards).for_each(|tensor| tensor.discard().unwrap());
            drop(old);
            let before = bytes_written();
            let new = Buffer::<u64, _>::zeroed_in(4 * MIB, &arena).unwrap();
            assert!(in_ram(&arena) == 0 && bytes_written() - before < MIB as u64, "{len}");
            assert!(new.iter().step_by(512).all(|&word| word == 0));
        }
    });
}

#[test]
fn zeroing_still_clears_what_is_only_in_ram_or_only_on_storage() {
    let arena = arena(16 * MIB);
    let mut old = Buffer::<u8, _>::zeroed_in(8 * MIB, &arena).unwrap();
    old[3 * MIB] = 1;
    arena.store().evict(&old[..]).unwrap();
    old[8 * MIB - 1] = 1;
    drop(old);
    assert!(Buffer::<u8, _>::zeroed_in(8 * MIB, &arena).unwrap()[..] == vec![0; 8 * MIB]);
}

#[test]
#[ignore = "fills a filesystem; run by .ci/filesystems"]
fn full_disk_makes_neither_a_discard_fail_nor_a_drop_leak() {
    let dir = std::env::var_os("STOWAGE_FULL_DIR").expect("set STOWAGE_FULL_DIR");
    if crate::common::is_ram(dir.as_ref()) {
        return assert!(Swap::new_in(&dir, MIB).is_err());
    }
    let arena = Arena::new(Swap::new_in(&dir, 32 * MIB).unwrap()).unwrap();
    let pager = Pager::new(24 * MIB).unwrap();
    let lens = [4 * MIB, MIB, MIB].repeat(5);
    let mut tensors = Vec::from_iter(lens.into_iter().map(|len| filled(&pager, &arena, len, 1)));
    let (mut log, stop) = (tempfile::tempfile_in(&dir).unwrap(), AtomicBool::new(false));
    while log.write(&[1; 64 * KIB]).is_ok() {}
    // A logger takes whatever space comes free.
    let discards = thread::scope(|threads| {
        threads.spawn(|| {
            while !stop.load(Relaxed) {
                _ = log.write(&[1; 64 * KIB]);
            }
        });
        let discards = tensors[..6].iter_mut().try_for_each(Tensor::discard);
        drop(tensors);
        stop.store(true, Relaxed);
        discards
    });
    assert_eq!((discards, arena.stats().live), (Ok(()), 0));
}

#[test]
fn zeroing_still_clears_what_a_peer_wrote_to_a_part_of_a_page() {
    use stowage::share::SharedStore;
    let arena = arena(16 * MIB);
    drop(Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap());
    // SAFETY: free memory is written while nothing is being allocated.
    unsafe { arena.store().export() }.unwrap().write_at(3 * MIB + 5, &[1]).unwrap();
    assert_eq!(Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap()[3 * MIB + 5], 0);
}
