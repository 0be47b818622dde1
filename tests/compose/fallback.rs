//! Each block goes back to the allocator that it came from.

use std::{alloc::Layout, cell::Cell, iter, panic, ptr::NonNull};

use proptest::{collection::vec, prop_assert, prop_assert_eq, proptest};
use stowage::{
    AllocError, Allocator, Arena, Bank, Box, ErrorKind, Fallback, Quota, Vec,
    allocator_api2::alloc::Global,
    backends::Heap,
    check::{Checked, Model, Op},
};

use crate::{KIB, MIB, SLOW, arena};

proptest! {
    #![proptest_config(proptest::test_runner::Config::with_cases(32))]

    /// `Checked` reports a block that reaches the wrong side, or none.
    #[test]
    fn nested_banks_keep_the_contract_in_any_order(
        ops in vec(Op::strategy(8 * KIB), 0..150),
        split in 0..16 * KIB,
        outer_first: bool,
    ) {
        let outer = arena(32 * KIB);
        let inner = Arena::new(Heap::with_parent(8 * KIB, &outer)?)?;
        let banks = [&inner as &dyn Bank, &outer].map(Checked::strict);
        let (first, second) = (&banks[usize::from(outer_first)], &banks[usize::from(!outer_first)]);
        let all = Fallback::new(Fallback::new(first, second).split_at(split), Checked::new(arena(MIB)));
        let mut model = Model::new(&all);
        let layout = Layout::new::<u8>();
        model.run(iter::once(Op::Allocate { layout, zeroed: false }).chain(ops))?;
        prop_assert!(model.granted() > 0);
        prop_assert_eq!(all.error(), None);
    }
}

#[test]
fn a_reserve_that_was_cut_from_the_first_arena_serves_when_that_is_full() {
    let main = arena(64 * KIB);
    let reserve = Arena::new(Heap::with_parent(16 * KIB, &main).unwrap()).unwrap();
    let both = Fallback::new(&main, &reserve);
    let blocks: std::vec::Vec<_> =
        iter::from_fn(|| Box::try_new_in([0_u8; 4 * KIB], &both).ok()).collect();
    assert_eq!((blocks.len(), reserve.stats().live), (16, 16 * KIB));
    drop(blocks);
    assert_eq!((main.stats().live, reserve.stats().live), (16 * KIB, 0));
}

#[test]
fn a_block_that_shrinks_moves_back_if_there_is_room_and_else_stays() {
    let (fast, slow) = (arena(4 * KIB), arena(MIB));
    let both = Fallback::new(&fast, &slow).split_at(4 * KIB);
    let shrunk = || {
        let mut bytes = Vec::with_capacity_in(8 * KIB, &both);
        bytes.resize(3 * KIB, 7_u8);
        bytes.into_boxed_slice()
    };
    let (first, second) = (shrunk(), shrunk());
    assert!(fast.contains(first.as_ptr()) && slow.contains(second.as_ptr()));
    assert!(*first == [7; 3 * KIB] && first == second);
}

#[test]
fn two_allocators_over_one_range_are_refused_at_once() {
    fn assert_refused(pair: Fallback<impl Bank, impl Bank>) {
        assert_eq!(pair.error(), None);
        assert!(pair.allocate(Layout::new::<[u8; 100]>()).is_err());
        assert_eq!(pair.error().unwrap().kind(), ErrorKind::InvalidInput);
    }
    let arena = arena(MIB);
    assert_refused(Fallback::new(Quota::new(&arena, 1000), &arena));
    assert_eq!(arena.stats().live, 0);
    assert_refused(Fallback::new(Quota::new(Global, 1000), Global));
    // Here the global allocator takes its blocks from the first one.
    assert_refused(Fallback::new(&SLOW, Global).split_at(0));
}

/// A bank that panics after its first free.
struct Fragile {
    arena: Arena<Heap>,
    /// Whether it panics in that free, or else when it is next asked for a range.
    panics_at_once: bool,
    frees: Cell<u32>,
}

// SAFETY: the blocks are those of the arena, which keeps them until it is dropped.
unsafe impl Allocator for Fragile {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.arena.allocate(layout)
    }

    unsafe fn deallocate(&self, _: NonNull<u8>, _: Layout) {
        if self.frees.replace(self.frees.get() + 1) == 0 && self.panics_at_once {
            panic::resume_unwind(std::boxed::Box::new("the free failed"));
        }
    }
}

// SAFETY: the answer is that of the arena.
unsafe impl Bank for Fragile {
    fn range_len(&self, address: NonNull<u8>) -> Option<usize> {
        if !self.panics_at_once && self.frees.get() == 1 {
            self.frees.set(2);
            panic::resume_unwind(std::boxed::Box::new("the answer failed"));
        }
        self.arena.range_len(address)
    }
}

/// If it did, the vector would free its old block a second time.
#[test]
fn a_resize_does_not_unwind_once_its_old_block_is_gone() {
    for (panics_at_once, len) in [(true, 10), (false, 200)] {
        let fragile = Fragile { arena: arena(4 * KIB), panics_at_once, frees: Cell::new(0) };
        let both = Fallback::new(arena(4 * KIB), &fragile).split_at(100);
        let mut bytes = Vec::with_capacity_in(300, &both);
        bytes.resize(len, 7_u8);
        bytes.shrink_to_fit();
        assert!(bytes.capacity() == len && bytes.iter().all(|&byte| byte == 7));
    }
}
