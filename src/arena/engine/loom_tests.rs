//! The commit protocol under loom: two threads allocate, free and trim over a store that knows what
//! is committed. Loom reports any use of a granule that is not ordered with the store's calls on it.

use core::{alloc::Layout, ops::Range, ptr::NonNull};
use std::{sync::Arc, vec::Vec};

use loom::cell::Cell;

use crate::{
    Allocator, Arena, BackingStore, Bookkeeping, Builder, Capabilities, Contents, Error, ErrorKind,
    backends::Heap,
};

const GRANULE: usize = 64 << 10;

struct Mock {
    memory: Heap,
    committed: Vec<Cell<bool>>,
    /// Every call writes it, so two calls that are not ordered are a race.
    calls: Cell<usize>,
    /// The number of the call that fails.
    failing: usize,
}

// SAFETY: loom checks that no two threads race on the cells.
unsafe impl Sync for Mock {}

impl Mock {
    fn change(&self, range: Range<usize>, committed: bool) -> Result<(), Error> {
        if self.calls.replace(self.calls.get() + 1) == self.failing {
            return Err(Error::new(ErrorKind::StorageFull, "change", "planned"));
        }
        for granule in &self.committed[range.start / GRANULE..range.end / GRANULE] {
            assert_ne!(granule.replace(committed), committed, "a call repeats an earlier one");
        }
        let junk = if committed { 0 } else { 0xdd };
        // SAFETY: the range is in the region, and the arena says that it is not in use.
        unsafe { self.region().cast::<u8>().add(range.start).write_bytes(junk, range.len()) };
        Ok(())
    }
}

// SAFETY: the heap keeps the region valid, and only the ranges of calls are written.
unsafe impl BackingStore for Mock {
    fn region(&self) -> NonNull<[u8]> {
        self.memory.region()
    }

    fn granule(&self) -> usize {
        GRANULE
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities::DECOMMIT
    }

    unsafe fn commit(&self, range: Range<usize>) -> Result<Contents, Error> {
        self.change(range, true).map(|()| Contents::Zeroed)
    }

    unsafe fn decommit(&self, range: Range<usize>) -> Result<(), Error> {
        self.change(range, false)
    }

    fn bookkeeping(&self, len: usize) -> Result<Bookkeeping, Error> {
        Bookkeeping::heap(len)
    }
}

/// Allocates a zeroed block, uses it and frees it. A refusal must be the store's planned one.
fn cycle(arena: &Arena<Mock>, size: usize) {
    let layout = Layout::array::<u8>(size).unwrap();
    let Ok(block) = arena.allocate_zeroed(layout) else {
        return assert_eq!(arena.last_error().unwrap().kind(), ErrorKind::StorageFull);
    };
    let (block, offset) = (block.cast::<u8>(), arena.offset_of(block.as_ptr()).unwrap());
    for at in [0, size - 1] {
        assert!(arena.store().committed[(offset + at) / GRANULE].get(), "a block is in a hole");
        // SAFETY: the byte is in the block, which is this thread's.
        assert_eq!(unsafe { block.add(at).replace(1) }, 0, "a zeroed block is not zero");
    }
    // SAFETY: the block has this layout.
    unsafe { arena.deallocate(block, layout) };
}

/// Runs `ours` and `theirs` side by side in every order, on an arena with one idle granule.
fn check(options: Builder, failing: usize, ours: fn(&Arena<Mock>), theirs: fn(&Arena<Mock>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let options = options.clone();
        let spawn = |work| loom::thread::Builder::new().stack_size(1 << 20).spawn(work).unwrap();
        let run = move || {
            let committed = (0..6).map(|_| Cell::new(false)).collect();
            let memory = Heap::new(6 * GRANULE).unwrap();
            let arena = Arc::new(
                options.build(Mock { memory, committed, calls: Cell::new(0), failing }).unwrap(),
            );
            cycle(&arena, GRANULE);
            let shared = arena.clone();
            let other =
                loom::thread::Builder::new().stack_size(1 << 20).spawn(move || theirs(&shared));
            ours(&arena);
            other.unwrap().join().unwrap();

            arena.verify().unwrap();
            let granules = arena.store().committed.iter().filter(|granule| granule.get()).count();
            assert_eq!((arena.stats().live, arena.stats().committed), (0, granules * GRANULE));
        };
        spawn(run).join().unwrap();
    });
}

fn trim(arena: &Arena<Mock>) {
    assert!(arena.trim().is_ok() || arena.store().failing != NEVER);
}

const NEVER: usize = usize::MAX;

#[test]
fn two_threads_commit_a_shared_granule_once() {
    check(
        Builder::new(),
        NEVER,
        |arena| cycle(arena, GRANULE + 2000),
        |arena| cycle(arena, 80_000),
    );
}

#[test]
fn a_trim_takes_nothing_from_a_block() {
    let both = |arena: &Arena<Mock>| {
        cycle(arena, GRANULE + 2000);
        trim(arena);
    };
    check(Builder::new(), NEVER, both, both);
}

#[test]
fn a_trim_takes_nothing_from_a_slab() {
    let small = |arena: &Arena<Mock>| {
        trim(arena);
        cycle(arena, 64);
    };
    check(Builder::new(), NEVER, small, small);
}

#[test]
fn shedding_takes_nothing_from_a_block() {
    check(
        Builder::new().retention(0),
        NEVER,
        |arena| cycle(arena, 80_000),
        |arena| cycle(arena, 2000),
    );
}

#[test]
fn a_failed_call_leaves_the_ledger_true() {
    for failing in 1..4 {
        check(Builder::new(), failing, trim, |arena| cycle(arena, GRANULE + 2000));
    }
}
