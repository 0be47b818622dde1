//! Programs have sized their buffers by the released `needed_capacity`.

use std::{alloc::Layout, env, fs, mem::MaybeUninit, ptr::NonNull};

use crate::{
    outside::Outside,
    workload::{self, Call, replay},
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Replays calls in a new arena. Gives the number that succeeded, and the arena.
macro_rules! run {
    ($library:ident, $store:expr, $calls:expr) => {{
        let arena = $library::LocalArena::new($store).unwrap();
        (replay(&arena, $calls), arena)
    }};
}

/// Measures the calls that succeed on the released `$store`, whose `$len` is `$capacity`, and gives
/// them with the capacity that they needed.
macro_rules! measure {
    ($calls:expr, $capacity:expr, |$len:ident| $store:expr) => {{
        let $len = $capacity;
        let calls = &$calls[..run!(released, $store, $calls).0];
        let needed = run!(released, $store, calls).1.stats().needed_capacity;
        // The figure is documented not to cover the padding of some highly aligned blocks.
        let $len = needed;
        (&calls[..run!(released, $store, calls).0], needed)
    }};
}

/// Checks each kind of store. The calls are measured in `capacity`, as far as they fit there.
fn assert_still_fits(name: &str, all: &[Call], capacity: usize) {
    let mut memory = Box::<[u8]>::new_uninit_slice(capacity + 8 * KIB);
    // Both libraries get the same address, so that blocks need the same padding.
    let start = memory.as_ptr().addr().wrapping_neg() % (4 * KIB) + all.len() % 200;
    let memory: &mut [MaybeUninit<u8>] = &mut memory[start..];

    let (calls, needed) =
        measure!(all, capacity, |len| released::backends::Heap::new(len).unwrap());
    assert!(!calls.is_empty(), "{name} does nothing in {capacity} bytes");
    let (done, _) = run!(today, today::backends::Heap::new(needed).unwrap(), calls);
    assert_eq!(done, calls.len(), "{name} on a Heap of {needed} bytes");

    let (calls, needed) =
        measure!(all, capacity, |len| released::backends::Slice::new(&mut memory[..len]));
    let (done, _) = run!(today, today::backends::Slice::new(&mut memory[..needed]), calls);
    assert_eq!(done, calls.len(), "{name} on a Slice of {needed} bytes");

    let base = NonNull::from(memory).cast();
    // SAFETY: each arena is done with the memory before the next is made, and it outlives them all.
    let outside =
        |len, most| unsafe { Outside::new(NonNull::slice_from_raw_parts(base, len), most) };
    let (calls, needed) = measure!(all, capacity, |len| outside(len, usize::MAX));
    let allowance = run!(released, outside(needed, usize::MAX), &[]).1.store().asked();
    let (done, _) = run!(today, outside(needed, allowance), calls);
    assert_eq!(done, calls.len(), "{name} on an outside store of {needed} bytes");
}

#[test]
fn seeded_workloads_fit_in_the_capacity_that_the_release_reported() {
    for seed in 0..4 {
        for capacity in [9_000, 16 * KIB, 100_001, 256 * KIB, 320 * KIB, MIB + 77, 16 * MIB] {
            let mixes = [
                ("small blocks", 1..=512, &[1, 8, 16][..]),
                ("mixed blocks", 16..=capacity / 32, &[8, 64]),
                ("tensors", KIB..=capacity / 4, &[64]),
                ("aligned blocks", 1..=2 * KIB, &[8, 128, 256, 512, 1024]),
                ("sectors", 1..=256, &[512]),
            ];
            for (name, sizes, aligns) in mixes {
                // The short one leaves room to spare, and the long one runs until it is refused.
                for count in [200 + seed, 6000 + seed] {
                    let calls = workload::seeded(seed as u64, count, sizes.clone(), aligns);
                    assert_still_fits(&format!("{name}, seed {seed}"), &calls, capacity);
                }
            }
        }
    }
}

#[test]
fn the_densest_pattern_fits_in_the_capacity_that_the_release_reported() {
    assert_still_fits("the densest pattern", &workload::densest(8000), 16 * MIB);
}

/// Their number depends on where the first block lies, and not only on the room.
#[test]
fn a_small_slice_holds_as_many_aligned_blocks_as_in_the_release() {
    let mut memory = Box::<[u8]>::new_uninit_slice(68 * KIB);
    let start = memory.as_ptr().addr().wrapping_neg() % (4 * KIB);
    for (len, size) in
        (KIB..64 * KIB).step_by(KIB).flat_map(|len| [(len + 16, 256), (len + 16, 4096)])
    {
        let calls = [Call::Allocate(Layout::from_size_align(size, size).unwrap()); 256];
        let before =
            run!(released, released::backends::Slice::new(&mut memory[start..][..len]), &calls).0;
        let now = run!(today, today::backends::Slice::new(&mut memory[start..][..len]), &calls).0;
        assert!(now >= before, "{len} bytes hold {now} blocks of {size}, and held {before}");
    }
}

#[test]
#[ignore = "needs STOWAGE_TRACES, folders of recorded traces; .ci/released runs it"]
fn recorded_traces_fit_in_the_capacity_that_the_release_reported() {
    for folder in env::split_paths(&env::var_os("STOWAGE_TRACES").expect("set STOWAGE_TRACES")) {
        let paths = fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path());
        let traces: Vec<_> =
            paths.filter(|path| path.extension() == Some("csv".as_ref())).collect();
        assert!(!traces.is_empty(), "{} has no .csv file", folder.display());
        for path in traces {
            assert_still_fits(&path.display().to_string(), &workload::recorded(&path), 4096 * MIB);
        }
    }
}
