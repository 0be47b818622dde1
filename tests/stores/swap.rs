//! Evicting and loading blocks at fixed addresses.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use stowage::{Arena, Buffer, ErrorKind, backends::Swap};

use crate::{
    common::{self, MIB, alone, page_size, resident},
    exhaustion::{all_are, fill, reserve},
};

fn arena(capacity: usize) -> Arena<Swap> {
    Arena::new(Swap::new_in(common::disk_dir().path(), capacity).unwrap()).unwrap()
}

#[test]
fn a_directory_in_ram_is_refused_by_name() {
    let error = Swap::new_in(common::ram_dir().path(), MIB).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::RamBacked);
    assert!(error.to_string().contains("tmpfs"), "{error}");
}

#[test]
fn evicting_drops_rss_and_page_cache_and_loading_brings_them_back() {
    alone(|| {
        const LEN: usize = 16 * MIB;
        let arena = arena(LEN);
        let mut block = reserve(&arena, LEN).unwrap();
        fill(&mut block, 0x5a);
        let with_block = common::rss();

        arena.store().evict(&block[..]).unwrap();
        assert_eq!(resident(&block[..]), 0);
        assert!(common::rss() < with_block - LEN + MIB);

        let read = common::bytes_read();
        arena.store().load(&block[..]).unwrap();
        assert_eq!(resident(&block[..]), LEN);
        assert!(common::bytes_read() - read >= LEN as u64);
        assert!(all_are(&block, 0x5a));

        let written = common::bytes_written();
        arena.store().evict(&block[..]).unwrap();
        assert!(all_are(&block, 0x5a), "touching it loads it too");
        assert_eq!(common::bytes_written(), written, "a clean block was written again");
    });
}

#[test]
fn a_block_of_any_size_leaves_ram_and_its_neighbours_keep_their_contents() {
    // Alone, because the kernel skips a folio that another thread's fork or fault holds just then.
    alone(|| {
        let arena = arena(32 * MIB);
        let lens = [100, 300_000, 5_000, 3 * MIB + 17, 150_528, 7 * MIB, 40_000, 300_000];
        let mut blocks = lens.map(|len| reserve(&arena, len).unwrap());
        for round in 0..3 {
            for index in 0..blocks.len() {
                // In the last round the blocks are clean, and were loaded in large folios.
                if round < 2 {
                    blocks.iter_mut().zip(round..).for_each(|(block, byte)| fill(block, byte));
                }
                let block = &blocks[index][..];
                arena.store().evict(block).unwrap();
                assert_eq!(resident(block), 0, "{} bytes, round {round}", block.len());
                if round == 2 {
                    let region = stowage::BackingStore::region(arena.store()).as_ptr();
                    assert!(resident(region) > 2 * MIB, "the neighbours left too");
                }
                arena.store().load(block).unwrap();
                assert!(resident(block) >= block.len());
                let mut expected = blocks.iter().zip(round.min(1)..);
                assert!(expected.all(|(block, byte)| all_are(block, byte)));
            }
        }
    });
}

#[test]
fn a_block_that_is_cached_but_not_mapped_leaves_ram_too() {
    alone(|| {
        let arena = arena(4 * MIB);
        let mut block = reserve(&arena, 4 * MIB).unwrap();
        fill(&mut block, 9);
        let start = block.as_mut_ptr().cast();
        // SAFETY: the file keeps the contents of a shared mapping.
        assert_eq!(unsafe { libc::madvise(start, 4 * MIB, libc::MADV_DONTNEED) }, 0);
        let part = &block[MIB..MIB + 300_000];
        arena.store().evict(part).unwrap();
        assert_eq!(resident(part), 0);
        assert!(all_are(&block, 9));
    });
}

#[test]
fn a_foreign_range_is_an_error_and_an_empty_one_is_nothing() {
    let (ours, other) = (arena(MIB), arena(MIB));
    let mut theirs = reserve(&other, 10_000).unwrap();
    fill(&mut theirs, 3);
    let on_heap = vec![4_u8; 4 * page_size()];
    for call in [Swap::evict::<[u8]>, Swap::load] {
        for foreign in [&theirs[..], &on_heap[..], b"static"] {
            assert_eq!(call(ours.store(), foreign).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        assert_eq!(call(ours.store(), &[]), Ok(()));
    }
    assert!(all_are(&theirs, 3) && all_are(&on_heap, 4));
    // The `Vec` itself is on the stack.
    assert!(other.store().evict(&theirs).unwrap_err().to_string().contains("&v[..]"));
}

#[test]
fn evicting_while_another_thread_writes_loses_nothing() {
    use std::sync::atomic::AtomicU32;

    let arena = arena(MIB);
    let mut counters = Buffer::<u32, _>::zeroed_in(64 * 1024, &arena).unwrap();
    // SAFETY: the types have one layout, and the borrow is exclusive.
    let counters = unsafe { &*(&raw mut counters[..] as *const [AtomicU32]) };
    let done = AtomicBool::new(false);
    let mut passes = 0;
    thread::scope(|scope| {
        scope.spawn(|| {
            let evicted = (0..30).try_for_each(|_| arena.store().evict(counters));
            done.store(true, Relaxed);
            evicted.unwrap();
        });
        while passes == 0 || !done.load(Relaxed) {
            counters.iter().step_by(256).for_each(|counter| _ = counter.fetch_add(1, Relaxed));
            passes += 1;
        }
    });
    assert!(counters.iter().step_by(256).all(|counter| counter.load(Relaxed) == passes));
}
