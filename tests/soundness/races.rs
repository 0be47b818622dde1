//! Threads that allocate, free and trim while the store is being called.

use std::{
    ops::Range,
    ptr::NonNull,
    sync::{
        Barrier,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use stowage::{
    Allocator, Arena, BackingStore, Bookkeeping, Builder, Capabilities, Contents, Error,
    backends::Heap,
    check::{Failing, Faults, Model, Op},
};

use crate::{KIB, MIB, assert_whole, layout};

/// A store that ruins what it decommits, and lets other threads run in the middle of each call.
struct Slow {
    heap: Heap,
    /// Makes the next commit meet another thread at `meeting`, twice.
    pause: AtomicBool,
    meeting: Barrier,
}

impl Slow {
    fn new(capacity: usize) -> Self {
        Self { heap: Heap::new(capacity).unwrap(), pause: false.into(), meeting: Barrier::new(2) }
    }

    /// # Safety
    ///
    /// `range` is in the region, and not in use.
    unsafe fn set(&self, range: Range<usize>, byte: u8) {
        thread::yield_now();
        // SAFETY: the caller's contract is the same.
        unsafe { self.region().cast::<u8>().add(range.start).write_bytes(byte, range.len()) };
    }
}

// SAFETY: the region is the heap's, and only ranges that are not in use are written.
unsafe impl BackingStore for Slow {
    fn region(&self) -> NonNull<[u8]> {
        self.heap.region()
    }

    fn granule(&self) -> usize {
        4 * KIB
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::DECOMMIT
    }

    unsafe fn commit(&self, range: Range<usize>) -> Result<Contents, Error> {
        if self.pause.swap(false, SeqCst) {
            self.meeting.wait();
            self.meeting.wait();
        }
        // SAFETY: the range is not committed.
        unsafe { self.set(range, 0) };
        Ok(Contents::Zeroed)
    }

    unsafe fn decommit(&self, range: Range<usize>) -> Result<(), Error> {
        // SAFETY: the range is not in use.
        unsafe { self.set(range, 0xdd) };
        Ok(())
    }

    fn bookkeeping(&self, len: usize) -> Result<Bookkeeping, Error> {
        self.heap.bookkeeping(len)
    }
}

#[test]
fn a_slab_is_not_lost_when_a_block_turns_up_while_it_is_committed() {
    let arena = Arena::new(Slow::new(MIB)).unwrap();
    let block = || stowage::Box::new_in([0_u8; 1024], &arena);
    let mut first_slab: Vec<_> = (0..16).map(|_| block()).collect();
    arena.store().pause.store(true, SeqCst);
    thread::scope(|threads| {
        threads.spawn(block);
        arena.store().meeting.wait();
        first_slab.pop();
        arena.store().meeting.wait();
    });
    drop(first_slab);
    assert_whole(&arena);
}

/// Runs random operations, and now and then `between`.
fn churn(allocator: impl Allocator, seed: u64, between: impl Fn()) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut model = Model::new(allocator);
    for step in 0..2000 {
        let size = random.usize(0..5) << random.u32(4..13);
        let layout = layout(size + random.usize(0..2), 1 << random.u32(0..12));
        let (block, zeroed) = (random.usize(..), random.bool());
        let op = match random.u8(0..8) {
            0..3 => Op::Allocate { layout, zeroed },
            3..6 => Op::Free { block, extra: 0 },
            _ => Op::Resize { block, extra: 0, layout, zeroed },
        };
        model.apply(op).unwrap_or_else(|found| panic!("seed {seed}, step {step}: {found}"));
        if step % 16 == 0 {
            between();
        }
    }
    model.run([]).unwrap();
}

#[test]
fn threads_that_trim_and_meet_failures_keep_contents_and_zeros() {
    for seed in 0..12 {
        let capacity = [16 * KIB, 200 * KIB, MIB][seed as usize % 3];
        let store = Failing::new(Slow::new(capacity), Faults::seeded(seed, 8));
        let retention = if seed % 2 == 0 { 8 * KIB } else { usize::MAX };
        let arena = Builder::new().retention(retention).build(store).unwrap();
        let limit = |bytes| arena.set_commit_limit(bytes);
        thread::scope(|threads| {
            threads.spawn(|| churn(&arena, 4 * seed, || _ = arena.trim()));
            threads.spawn(|| churn(&arena, 4 * seed + 1, || limit(Some(capacity / 4))));
            threads.spawn(|| churn(arena.cache(), 4 * seed + 2, || limit(None)));
            threads.spawn(|| churn(arena.cache(), 4 * seed + 3, thread::yield_now));
        });
        limit(None);
        arena.store().set_faults(Faults::never());
        arena.trim().unwrap();
        assert_eq!(arena.stats().committed, 0, "seed {seed}");
        assert_whole(&arena);
    }
}
