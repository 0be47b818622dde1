//! AddressSanitizer sees misuse inside an arena, as it does on the system heap.

use std::ptr::NonNull;

use stowage::{
    Allocator, Arena, Buffer, Bump, LocalArena,
    backends::{Heap, Swap},
    pager::Pager,
};

use crate::{
    child::{alone, stderr_of},
    layout,
};

fn heap() -> Heap {
    Heap::new(1 << 20).unwrap()
}

/// The child must get through `prepare`, and die on reading the byte that it returns.
fn assert_poisoned<T>(owner: impl FnOnce() -> T, prepare: impl FnOnce(&mut T) -> NonNull<u8>) {
    let report = stderr_of(|| {
        let mut owner = owner();
        let byte = prepare(&mut owner);
        std::io::Write::write_all(&mut std::io::stderr(), b"prepared\n").unwrap();
        // SAFETY: not in a block, on purpose, but in the store's memory.
        unsafe { byte.read_volatile() };
    });
    let (_, after) = report.split_once("prepared").expect(&report);
    assert!(after.contains("AddressSanitizer: use-after-poison"), "{report}");
}

fn written(allocator: impl Allocator, size: usize) -> NonNull<[u8]> {
    let block = allocator.allocate(layout(size, 8)).unwrap();
    // SAFETY: the block is live, and has this length.
    unsafe { block.cast::<u8>().write_bytes(1, block.len()) };
    block
}

fn freed(allocator: impl Allocator, size: usize) -> NonNull<u8> {
    let block = written(&allocator, size).cast();
    // SAFETY: the block is live, and has this layout.
    unsafe { allocator.deallocate(block, layout(size, 8)) };
    block
}

fn past_the_end(allocator: impl Allocator, size: usize) -> NonNull<u8> {
    let block = written(allocator, size);
    // SAFETY: one past the end of a block.
    unsafe { block.cast::<u8>().add(block.len()) }
}

fn cut_off(allocator: impl Allocator, size: usize) -> NonNull<u8> {
    let block = written(&allocator, size).cast();
    // SAFETY: the block is live with the first layout, and the result is its old last byte.
    unsafe {
        allocator.shrink(block, layout(size, 8), layout(size / 8, 8)).unwrap();
        block.add(size - 1)
    }
}

macro_rules! reported {
    ($($name:ident: $owner:ident, $prepare:expr;)*) => {$(
        #[test]
        fn $name() {
            assert_poisoned(|| $owner::new(heap()).unwrap(), $prepare);
        }
    )*};
}

reported! {
    use_after_free_of_a_small_block_is_reported: Arena, |arena| freed(&*arena, 40);
    use_after_free_of_a_large_block_is_reported: LocalArena, |arena| freed(&*arena, 50_000);
    use_after_free_through_a_cache_is_reported: Arena, |arena| {
        let cache = arena.cache();
        let block = freed(&cache, 40);
        std::mem::forget(cache);
        block
    };
    overrun_of_a_small_block_is_reported: LocalArena, |arena| past_the_end(&*arena, 40);
    overrun_of_a_large_block_is_reported: Arena, |arena| past_the_end(&*arena, 50_000);
    use_of_a_shrunk_blocks_tail_is_reported: Arena, |arena| cut_off(&*arena, 50_000);
    overrun_in_a_bump_is_reported: Bump, |bump| past_the_end(&*bump, 40);
    use_after_a_bump_reset_is_reported: Bump, |bump| {
        let block = written(&*bump, 40).cast();
        bump.reset();
        block
    };
}

#[test]
fn a_dropped_arena_leaves_no_poison_where_a_tracked_block_was() {
    unsafe extern "C" {
        safe fn __asan_address_is_poisoned(address: *const u8) -> i32;
    }
    // No other test may map these addresses in the meantime.
    alone(|| {
        let arena =
            Arena::new(Swap::new_in(env!("CARGO_TARGET_TMPDIR"), 1 << 26).unwrap()).unwrap();
        let block = Buffer::<u8, _>::zeroed_in(1 << 25, &arena).unwrap();
        let first = block.as_ptr();
        drop(Pager::new(1 << 20).unwrap().track(block));
        assert_eq!(__asan_address_is_poisoned(first), 1);
        drop(arena);
        assert_eq!(__asan_address_is_poisoned(first), 0);
    });
}
