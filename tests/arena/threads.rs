//! Caches, and one arena under many threads.

use std::{iter, mem::ManuallyDrop, sync::mpsc, thread};

use stowage::{Allocator, Arena, Box, Buffer, Builder, backends::Heap};

use crate::{Block, CAPACITIES, KIB, MIB};

#[test]
fn a_cache_returns_what_it_holds_when_flushed_or_dropped() {
    let arena = Arena::new(Heap::new(MIB).unwrap()).unwrap();
    let cache = arena.cache();
    drop(Block::new(&cache, 100, 1));
    assert!(arena.stats().live > 0);
    cache.flush();
    assert_eq!(arena.stats().live, 0);
    drop(Block::new(&cache, 100, 1));
    drop(cache);
    assert_eq!(arena.stats().live, 0);
    assert!(Block::try_new(&arena, MIB, 1).is_some());
}

#[test]
fn a_cache_gives_up_its_own_blocks_before_it_fails() {
    for capacity in CAPACITIES {
        let arena = Arena::new(Heap::new(capacity).unwrap()).unwrap();
        let cache = arena.cache();
        drop(iter::from_fn(|| Block::try_new(&cache, 500, 1)).collect::<Vec<_>>());
        assert!(Block::try_new(&cache, capacity, 1).is_some());
    }
}

#[test]
fn leaking_a_cache_costs_only_its_blocks() {
    let arena = Arena::new(Heap::new(MIB).unwrap()).unwrap();
    let cache = ManuallyDrop::new(arena.cache());
    drop(Block::new(&*cache, 100, 1));
    arena.trim().unwrap();
    arena.verify().unwrap();
    assert!(arena.stats().largest_free > MIB - 8 * KIB);
}

#[test]
fn a_raw_block_may_be_freed_through_any_cache_or_the_arena() {
    let arena = &Arena::new(Heap::new(64 * MIB).unwrap()).unwrap();
    let (sender, receiver) = mpsc::sync_channel::<Box<[usize; 5], _>>(300);
    thread::scope(|threads| {
        threads.spawn(move || {
            let cache = arena.cache();
            for n in 0..20_000 {
                let (block, _) = Box::into_raw_with_allocator(Box::new_in([n; 5], &cache));
                // SAFETY: the cache's blocks are the arena's.
                sender.send(unsafe { Box::from_raw_in(block, arena) }).unwrap();
            }
        });
        let cache = arena.cache();
        for (n, block) in receiver.into_iter().enumerate() {
            assert_eq!(*block, [n; 5]);
            if n % 7 > 0 {
                // SAFETY: the arena's blocks may be freed through its caches.
                drop(unsafe { Box::from_raw_in(Box::into_raw_with_allocator(block).0, &cache) });
            }
        }
    });
    assert_eq!(arena.stats().live, 0);
    assert!(arena.stats().needed_capacity < 300 * KIB, "freed blocks were reused");
    arena.verify().unwrap();
}

/// Keeps a few buffers that are filled with `mark`, and replaces them at random.
fn churn(allocator: &impl Allocator, mark: u8, between: impl Fn()) {
    let rng = &mut fastrand::Rng::with_seed(mark.into());
    let mut live: [Option<Buffer<u8, _>>; 8] = Default::default();
    for _ in 0..400 {
        let len = 1 << rng.usize(..18);
        let mut new = Buffer::zeroed_in(rng.usize(len..2 * len), allocator).unwrap();
        assert!(*new == vec![0; new.len()]);
        new.fill(mark);
        if let Some(old) = live[rng.usize(..8)].replace(new) {
            assert!(*old == vec![mark; old.len()]);
        }
        between();
    }
}

fn stress<S, L>(arena: &Arena<S, L>)
where
    S: stowage::BackingStore + Sync,
    L: stowage::lock_api::RawMutex + Sync,
{
    thread::scope(|threads| {
        for mark in [1, 4] {
            threads.spawn(move || churn(arena, mark, || ()));
            threads.spawn(move || churn(&arena.cache(), mark + 1, || ()));
            threads.spawn(move || churn(arena, mark + 2, || _ = arena.trim().unwrap()));
        }
    });
    arena.verify().unwrap();
    assert_eq!(arena.stats().live, 0);
}

#[test]
#[cfg(target_os = "linux")]
fn threads_that_allocate_and_trim_at_once_keep_their_data() {
    let store = || stowage::backends::Anon::new(64 * MIB).unwrap();
    stress(&Arena::new(store()).unwrap());
    stress(&Builder::new().retention(128 * KIB).build(store()).unwrap());
}

#[test]
fn another_lock_can_guard_an_arena() {
    let store = Heap::new(64 * MIB).unwrap();
    stress(&Builder::new().build_with_lock::<spin::mutex::SpinMutex<()>, _>(store).unwrap());
}
