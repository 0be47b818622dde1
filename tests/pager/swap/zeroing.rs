//! Zeroing a recycled block skips what is blank, and nothing else.

use stowage::{Buffer, pager::Pager};

use super::{arena, filled, granule, in_ram};
use crate::{
    common::{MIB, alone, bytes_written},
    seccomp::{self, Calls},
};

#[test]
fn zeroing_a_block_that_was_dropped_or_discarded_touches_nothing() {
    alone(|| {
        let large = granule().max(8 * MIB);
        for (len, discards) in [(large, false), (MIB, true)] {
            let (arena, pager) = (arena(8 * large), Pager::new(3 * large).unwrap());
            let mut old =
                Vec::from_iter((0..4 * large / len).map(|_| filled(&pager, &arena, len, 1)));
            old.iter_mut().filter(|_| discards).for_each(|tensor| tensor.discard().unwrap());
            drop(old);
            let before = bytes_written();
            let new = Buffer::<u64, _>::zeroed_in(large / 2, &arena).unwrap();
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
fn zeroing_still_clears_what_a_peer_wrote_to_a_part_of_a_page() {
    use stowage::share::SharedStore;
    let arena = arena(16 * MIB);
    drop(Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap());
    // SAFETY: free memory is written while nothing is being allocated.
    unsafe { arena.store().export() }.unwrap().write_at(3 * MIB + 5, &[1]).unwrap();
    assert_eq!(Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap()[3 * MIB + 5], 0);
}

#[test]
fn zeroing_still_clears_a_changed_page_that_mincore_misses() {
    alone(|| {
        let arena = arena(16 * MIB);
        let mut old = Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap();
        old[3 * MIB] = 1;
        drop(old);
        // The call then succeeds and reports no page, as it does for one that the kernel is moving.
        seccomp::answer(libc::SYS_mincore, Calls::All, 0);
        assert_eq!(Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap()[3 * MIB], 0);
    });
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_write_error_that_zeroing_meets_is_reported_by_the_next_eviction() {
    alone(|| {
        let arena = arena(16 * MIB);
        drop(Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap());
        let zero = || {
            seccomp::answer(libc::SYS_sync_file_range, Calls::All, libc::EIO);
            Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap()
        };
        let block = std::thread::scope(|threads| threads.spawn(zero).join().unwrap());
        assert_eq!(arena.store().evict(&block[..]).unwrap_err().errno(), Some(libc::EIO));
        arena.store().evict(&block[..]).unwrap();
    });
}
