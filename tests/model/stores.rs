//! The property suite and the conformance suite on each store.

use std::alloc::Layout;

use proptest::prelude::any;
use stowage::{Allocator, BackingStore, Builder, LocalArena, backends::Heap, check::conformance};

use crate::{
    KIB, check,
    harness::{Audited, Simulated, run_in_slice, with_slice},
    options, run_suite, steps,
};

fn assert_conforms<S: BackingStore>(make: impl Fn(usize) -> S) {
    let granule = make(1).granule();
    for capacity in [1, granule, 9 * granule + 1234] {
        conformance(make(capacity)).unwrap_or_else(|found| panic!("at {capacity} bytes: {found}"));
    }
}

fn check_store<S: BackingStore>(cases: u32, make: impl Fn(usize) -> S) {
    assert_conforms(&make);
    run_suite(cases, |capacity, run| run(Audited::new(make(capacity), 1)));
}

#[test]
fn granules_of_4_kib_satisfy_the_model() {
    check_store(32, |capacity| Simulated::new(capacity, 4 * KIB));
}

#[test]
fn granules_of_16_kib_satisfy_the_model() {
    check_store(16, |capacity| Simulated::new(capacity, 16 * KIB));
}

#[test]
fn granules_of_64_kib_satisfy_the_model() {
    check_store(16, |capacity| Simulated::new(capacity, 64 * KIB));
}

#[test]
fn granules_smaller_than_a_block_satisfy_the_model() {
    check_store(8, |capacity| Simulated::new(capacity, 256));
}

#[test]
fn the_largest_free_block_fits_when_alignment_starts_it_inside_a_granule() {
    // The stores are kept, so that they lie at different addresses.
    let builder = Builder::new().min_align(32 * KIB).commit_limit(128 * KIB);
    let arenas =
        [(); 8].map(|()| builder.build_local(Simulated::new(260 * KIB, 64 * KIB)).unwrap());
    for arena in &arenas {
        let largest = arena.stats().largest_free;
        assert!((96 * KIB..=128 * KIB).contains(&largest), "{largest}");
        arena.allocate(Layout::array::<u8>(largest).unwrap()).unwrap();
    }
}

#[test]
fn the_largest_free_block_fits_in_a_region_that_is_not_aligned() {
    let store = Simulated::skewed(1024 * KIB, 4 * KIB, 16);
    let arena = Builder::new().commit_limit(8 * KIB).build_local(store).unwrap();
    // Blocks start at the next multiple of 256.
    assert_eq!(arena.stats().largest_free, 8 * KIB - 240);
    arena.allocate(Layout::new::<[u8; 8 * KIB - 240]>()).unwrap();
}

#[test]
fn trim_gives_back_the_last_granule_of_a_region_that_holds_the_tables() {
    let arena = LocalArena::new(Simulated::new(1024 * KIB, 64 * KIB).holding_tables()).unwrap();
    let empty = arena.stats();
    drop(stowage::Vec::<u8, _>::with_capacity_in(empty.largest_free, &arena));
    arena.trim().unwrap();
    assert_eq!(arena.stats().committed, empty.committed);
}

#[test]
fn a_region_that_is_not_aligned_satisfies_the_model() {
    run_suite(8, |capacity, run| run(Audited::new(Simulated::skewed(capacity, 4 * KIB, 16), 1)));
}

#[test]
fn a_region_that_decommits_and_holds_the_tables_satisfies_the_model() {
    let store = |capacity| Simulated::new(capacity, 4 * KIB).holding_tables();
    run_suite(8, |capacity, run| run(Audited::new(store(capacity), 1)));
}

#[test]
fn heap_satisfies_the_model() {
    check_store(8, |capacity| Heap::new(capacity).unwrap());
}

#[test]
fn heap_in_another_arena_satisfies_the_model() {
    let parent = LocalArena::new(Heap::new(2048 * KIB).unwrap()).unwrap();
    check_store(4, |capacity| Heap::with_parent(capacity, &parent).unwrap());
}

#[test]
fn slice_satisfies_the_model() {
    with_slice(10_000, 3, |slice| conformance(slice).unwrap());
    run_suite(16, |len, run| {
        with_slice(len, (len % 251) as u8, |slice| run(Audited::new(slice, 1)))
    });
}

#[test]
fn tiny_slices_are_refused_or_satisfy_the_model() {
    let inputs = (0..400_usize, any::<u8>(), options(), steps(128, 0..40));
    check(200, inputs, |(len, skew, options, steps)| run_in_slice(len, skew, options, &steps));
}

#[test]
fn every_allocator_satisfies_the_model_in_a_small_slice() {
    let inputs = (KIB..20 * KIB, any::<u8>(), options(), steps(4 * KIB, 0..100));
    check(24, inputs, |(len, skew, options, steps)| run_in_slice(len, skew, options, &steps));
}

/// Such a slice is soon full, so most of the steps search among its gaps.
#[test]
fn a_slice_that_runs_full_satisfies_the_model() {
    let inputs = (256 * KIB + 1..300 * KIB, any::<u8>(), options(), steps(24 * KIB, 100..300));
    check(24, inputs, |(len, skew, options, steps)| run_in_slice(len, skew, options, &steps));
}

#[cfg(target_os = "linux")]
mod linux {
    use std::ptr::NonNull;

    use stowage::{
        Error,
        backends::{Anon, Shm, Swap, TmpFile},
        share::{Driver, Registered},
    };

    use super::*;
    use crate::common::{disk_dir, ram_dir};

    #[test]
    fn anon_satisfies_the_model() {
        check_store(6, |capacity| Anon::new(capacity).unwrap());
    }

    #[test]
    fn shm_satisfies_the_model() {
        check_store(6, |capacity| Shm::new(capacity).unwrap());
    }

    #[cfg(target_pointer_width = "64")]
    #[test]
    fn stores_conform_past_4_gib() {
        let capacity = (5 << 30) + 1234;
        conformance(Anon::new(capacity).unwrap()).unwrap();
        conformance(Shm::new(capacity).unwrap()).unwrap();
        conformance(Swap::new_in(disk_dir().path(), capacity).unwrap()).unwrap();
    }

    #[test]
    fn prefaulted_shm_with_larger_granules_satisfies_the_model() {
        let make = |capacity| Shm::new(capacity).unwrap().prefault().unwrap();
        assert_conforms(make);
        for granule in [16 * KIB, 64 * KIB] {
            run_suite(2, |capacity, run| run(Audited::new(make(capacity), granule)));
        }
    }

    #[test]
    fn a_store_registered_with_a_driver_satisfies_the_model() {
        struct Idle;

        impl Driver for Idle {
            fn register(&mut self, _: NonNull<[u8]>) -> Result<u64, Error> {
                Ok(0x8000_0000)
            }

            fn unregister(&mut self, _: NonNull<[u8]>) {}
        }

        // SAFETY: this device never touches the region.
        check_store(3, |len| unsafe { Registered::new(Shm::new(len).unwrap(), Idle) }.unwrap());
    }

    #[test]
    fn tmp_file_satisfies_the_model_in_ram() {
        let dir = ram_dir();
        check_store(4, |capacity| TmpFile::new_in(dir.path(), capacity).unwrap());
    }

    /// Granules on a disk are larger than the usual capacities, so this adds some of several.
    fn check_disk_store<S: BackingStore>(make: impl Fn(usize) -> S) {
        check_store(3, &make);
        let capacity = 4 * make(1).granule().min(4096 * KIB) + 1234;
        check(3, (options(), steps(capacity / 2, 60..100)), |(options, steps)| {
            crate::harness::run_arena(Audited::new(make(capacity), 1), options, &steps).unwrap();
        });
    }

    #[test]
    fn tmp_file_satisfies_the_model_on_disk() {
        let dir = disk_dir();
        check_disk_store(|capacity| TmpFile::new_in(dir.path(), capacity).unwrap());
    }

    #[test]
    fn swap_satisfies_the_model() {
        let dir = disk_dir();
        check_disk_store(|capacity| Swap::new_in(dir.path(), capacity).unwrap());
    }
}
