//! The `Allocator` contract, handles, addresses and options.

use stowage::{
    Allocator, Arena, BackingStore, Buffer, Builder, Bump, ErrorKind, Handle, LocalHandle, Vec,
    backends::Heap,
};

use crate::{Block, CAPACITIES, KIB, MIB, arena, layout};

#[test]
fn one_arena_serves_both_lines_of_allocator_api2() {
    let arena = Arena::new(Heap::new(MIB).unwrap()).unwrap();
    let mut map = hashbrown::HashMap::new_in(&arena);
    for key in 0..100_usize {
        let mut values = Vec::new_in(&arena);
        values.resize(key, key);
        map.insert(key, values);
    }
    assert!(arena.contains(&map[&70]) && arena.contains(map[&70].as_ptr()));
    assert_eq!(map[&70][..], [70; 70]);
    drop(map);
    assert_eq!(arena.stats().live, 0);
}

#[test]
fn an_empty_block_is_aligned_and_takes_nothing() {
    let arena = arena(MIB);
    for align in (0..usize::BITS - 1).map(|shift| 1 << shift) {
        assert_eq!(Block::new(&arena, 0, align).address() % align, 0);
    }
    assert_eq!(arena.stats().committed, 0);

    let mut block = Block::new(&arena, 0, 8);
    block.resize(100, 8);
    assert!(arena.contains(block.start.as_ptr()));
    block.resize(0, 64);
    assert_eq!((block.address() % 64, arena.stats().live), (0, 0));
}

#[test]
fn alignments_above_a_page_are_kept_and_their_padding_is_reused() {
    let arena = arena(16 * MIB);
    let _first = Block::new(&arena, 2000, 1);
    let blocks = [8 * KIB, 64 * KIB, 2 * MIB, 2 * MIB].map(|align| Block::new(&arena, 10, align));
    assert!(blocks.iter().all(|block| block.address() % block.layout.align() == 0));
    assert!(Block::new(&arena, MIB, 1).address() < blocks[3].address());
}

#[test]
fn a_block_grows_and_shrinks_in_place_when_it_can() {
    for capacity in CAPACITIES {
        let arena = arena(capacity);
        let mut block = Block::new(&arena, 2000, 8);
        block.fill(7);
        assert!(block.resize(4000, 8), "into untouched memory");
        let (gap, _wall) = (Block::new(&arena, 2000, 8), Block::new(&arena, 2000, 8));
        drop(gap);
        assert!(block.resize(6000, 8), "into a freed neighbour");
        assert!(block.resize(1500, 8) && block.resize(90, 8), "shrinking, even to a small size");
        assert!(block.resize(96, 8), "within a class");
        assert!(block.resize(5000, 8), "back into what it gave up");
        assert!(!block.resize(7000, 8), "past a live neighbour");
        assert!(block.starts_with(90, 7));
    }
}

#[test]
fn a_full_arena_without_slabs_shrinks_a_small_block() {
    for capacity in &CAPACITIES[..2] {
        let arena = arena(*capacity);
        let mut block = Block::new(&arena, 1000, 8);
        let _rest: std::vec::Vec<_> =
            std::iter::from_fn(|| Block::try_new(&arena, 16, 8)).collect();
        assert!(block.resize(100, 8));
    }
}

#[test]
fn a_resize_may_change_the_alignment() {
    let arena = arena(MIB);
    let _first = Block::new(&arena, 1100, 1);
    let mut block = Block::new(&arena, 3000, 1);
    block.fill(9);
    for (size, align) in [(3000, 4096), (2000, 65536), (40, 1), (48, 256), (5000, 2)] {
        block.resize(size, align);
        assert!(block.address().is_multiple_of(align) && block.starts_with(40, 9));
    }
}

#[test]
fn a_block_is_as_long_as_asked_so_one_layout_frees_it() {
    let arena = arena(MIB);
    for size in [0, 1, 17, 1024, 1025, 70_000] {
        assert_eq!(arena.allocate(layout(size, 8)).unwrap().len(), size);
    }
}

#[test]
fn absurd_layouts_fail_and_leave_the_block_alone() {
    fn check(allocator: &impl Allocator) {
        let mut block = Block::new(allocator, 2000, 8);
        block.fill(3);
        let (most, top) = (isize::MAX as usize, 1 << (usize::BITS - 2));
        for (size, align) in [(most, 1), (most - 4095, 4096), (top, top), (2000, top)] {
            // A 32-bit region can happen to hold a multiple of the largest alignment.
            if size > 2000 || usize::BITS > 32 {
                assert!(Block::try_new(allocator, size, align).is_none());
                assert!(!block.try_resize(size, align));
            }
        }
        assert!(block.starts_with(2000, 3));
    }
    for capacity in CAPACITIES {
        let (arena, bump) = (arena(capacity), Bump::new(Heap::new(capacity).unwrap()).unwrap());
        check(&arena);
        check(&bump);
        let kinds = [arena.last_error(), bump.last_error()].map(|error| error.unwrap().kind());
        assert_eq!(kinds, [ErrorKind::OutOfSpace; 2]);
        arena.verify().unwrap();
    }
}

#[test]
fn a_buffer_refuses_bad_sizes_and_alignments() {
    let arena = arena(MIB);
    let kind =
        |len, align| Buffer::<f32, _>::zeroed_aligned_in(len, align, &arena).unwrap_err().kind();
    assert_eq!(kind(usize::MAX / 2, 4), ErrorKind::InvalidInput);
    assert_eq!(kind(10, 24), ErrorKind::InvalidInput);
    assert_eq!(kind(MIB, 4), ErrorKind::OutOfSpace);
}

#[test]
fn a_handle_is_one_word_and_keeps_its_arena_alive() {
    assert_eq!(size_of::<Option<Handle<Heap>>>(), size_of::<usize>());
    assert_eq!(size_of::<Option<LocalHandle<Heap>>>(), size_of::<usize>());

    let parent = arena(MIB);
    let store: Box<dyn BackingStore> = Box::new(Heap::with_parent(64 * KIB, &parent).unwrap());
    let handle = Arena::new(store).unwrap().into_handle();
    let mut items = Vec::new_in(handle.clone());
    drop(handle);
    items.extend(0..1000);
    assert_eq!(parent.stats().live, 64 * KIB);
    drop(items);
    assert_eq!(parent.stats().live, 0);
}

#[test]
fn pointers_and_offsets_convert_inside_the_store_only() {
    let arena = arena(MIB);
    let blocks = [Block::new(&arena, 4096, 1), Block::new(&arena, 4096, 1)];
    assert_eq!(arena.offset_of(blocks[1].start.as_ptr()), Some(4096));
    assert_eq!(arena.pointer_at(4096), Some(blocks[1].start));
    let last = arena.pointer_at(MIB - 1).unwrap().as_ptr();
    assert!(arena.contains(last) && !arena.contains(last.wrapping_add(1)));
    assert!(!arena.contains(blocks[0].start.as_ptr().wrapping_sub(1)));
    assert_eq!((arena.pointer_at(MIB), arena.device_address(last)), (None, None));
}

#[test]
fn the_minimum_alignment_applies_to_every_block() {
    for (capacity, align) in CAPACITIES.into_iter().flat_map(|c| [(c, 64), (c, 1024)]) {
        let arena = Builder::new().min_align(align).build_local(Heap::new(capacity).unwrap());
        let arena = arena.unwrap();
        let blocks = [1, 4, 70, 1000, 1030, 3000].map(|size| Block::new(&arena, size, 4));
        assert!(blocks.iter().all(|block| block.address() % align == 0));
    }
    for align in [0, 48] {
        let error = Builder::new().min_align(align).build(Heap::new(MIB).unwrap()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn the_commit_limit_changes_at_run_time() {
    let arena = Builder::new().commit_limit(64 * KIB).build(Heap::new(MIB).unwrap()).unwrap();
    assert!(Block::try_new(&arena, 65 * KIB, 1).is_none());
    assert_eq!(arena.last_error().unwrap().kind(), ErrorKind::CommitLimit);
    assert!(arena.stats().needed_capacity < 512 * KIB, "a failure does not raise the mark");
    arena.set_commit_limit(None);
    drop(Block::new(&arena, 512 * KIB, 1));
    arena.set_commit_limit(Some(0));
    assert!(Block::try_new(&arena, 512 * KIB, 1).is_some(), "committed memory stays usable");
    assert!(Block::try_new(&arena, 513 * KIB, 1).is_none());
}
