//! What a recorder writes down.

use std::{
    alloc::Layout,
    cell::Cell,
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    ptr::NonNull,
    rc::Rc,
};

use stowage::{
    AllocError, Allocator, Box, Buffer, LocalArena, Vec,
    allocator_api2::alloc::Global,
    backends::Heap,
    check::Checked,
    plan::{Entry, Recorder, Solver},
};

use crate::{arena, layout};

#[test]
fn sizes_alignments_lifetimes_and_resizes_are_recorded() {
    let recorder = Recorder::new(arena());
    let mut list = Vec::<u16, _>::with_capacity_in(10, &recorder);
    let image = Buffer::<u8, _>::zeroed_aligned_in(100, 64, &recorder).unwrap();
    list.reserve_exact(50);
    drop(image);
    list.shrink_to(20);
    list.shrink_to(15);
    list.shrink_to(1);

    let describe = |entry: &Entry| (entry.lifetime(), entry.layout());
    let entries: std::vec::Vec<_> = recorder.trace().entries().iter().map(describe).collect();
    let expected = [(0..5, layout(100, 2)), (1..3, layout(100, 64)), (4..8, layout(40, 2))];
    assert_eq!(entries, expected);
}

#[test]
fn empty_blocks_are_told_apart_and_refused_ones_are_left_out() {
    let recorder = Recorder::new(arena());
    let [first, second] = [0, 0].map(|len| Buffer::<u8, _>::zeroed_in(len, &recorder).unwrap());
    assert!(Buffer::<u8, _>::zeroed_in(8 << 20, &recorder).is_err());
    drop((second, first));
    let lifetimes: std::vec::Vec<_> =
        recorder.trace().entries().iter().map(Entry::lifetime).collect();
    assert_eq!(lifetimes, [0..3, 1..2]);
}

#[test]
fn scopes_nest_and_end_with_a_panic_too() {
    let recorder = Recorder::new(Global);
    let allocate = || drop(Box::new_in(7, &recorder));
    recorder.scope("encoder", || {
        recorder.scope(3, allocate);
        let fails = || recorder.scope("lost", || resume_unwind(std::boxed::Box::new(())));
        assert!(catch_unwind(AssertUnwindSafe(fails)).is_err());
        allocate();
    });
    allocate();
    let trace = recorder.trace();
    assert!(trace.entries().iter().map(Entry::label).eq(["encoder/3", "encoder", ""]));
}

#[test]
fn an_empty_box_frees_nothing_in_the_inner_allocator() {
    let checked = Checked::new(Global);
    let recorder = Recorder::new(&checked);
    drop(Box::new_in((), &recorder));
    drop(Vec::<u64, _>::new_in(&recorder).into_boxed_slice());
    assert!(recorder.trace().entries().is_empty());
    drop(recorder);
    checked.finish().unwrap();
}

#[test]
fn a_vector_that_shrinks_to_nothing_leaks_nothing() {
    let checked = Checked::new(Global);
    let recorder = Recorder::new(&checked);
    Vec::<u64, _>::with_capacity_in(10, &recorder).shrink_to_fit();
    drop(Vec::<u64, _>::with_capacity_in(10, &recorder).into_boxed_slice());
    drop(recorder);
    checked.finish().unwrap();
}

/// Moves each block that grows, and calls a hook just before or just after.
struct Hooked {
    arena: LocalArena<Heap>,
    before: Hook,
    after: Hook,
}

type Hook = Rc<Cell<Option<std::boxed::Box<dyn FnOnce()>>>>;

// SAFETY: the blocks are the arena's. No test's `after` hook unwinds.
unsafe impl Allocator for Hooked {
    fn allocate(&self, layout: Layout) -> Result<NonNull<[u8]>, AllocError> {
        self.arena.allocate(layout)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { self.arena.deallocate(block, layout) }
    }

    unsafe fn grow(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<[u8]>, AllocError> {
        self.before.take().into_iter().for_each(|hook| hook());
        let moved = self.allocate(new)?;
        // SAFETY: both blocks are live, and the new one is no smaller.
        unsafe { block.copy_to_nonoverlapping(moved.cast(), old.size()) };
        // SAFETY: the caller gives the old block up.
        unsafe { self.deallocate(block, old) };
        self.after.take().into_iter().for_each(|hook| hook());
        Ok(moved)
    }
}

fn lifetimes(recorder: &Recorder<Hooked>) -> std::vec::Vec<std::ops::Range<u64>> {
    let plan = Solver::new().solve(&recorder.trace()).unwrap();
    plan.trace().entries().iter().map(Entry::lifetime).collect()
}

#[test]
fn an_allocator_may_use_its_recorder_in_the_middle_of_a_resize() {
    let (before, after) = (Hook::default(), Hook::default());
    let recorder = Rc::new(Recorder::new(Hooked { arena: arena(), before, after: after.clone() }));
    let mut list = Vec::<u8, _>::with_capacity_in(100, &*recorder);
    let (old, taken) = (list.as_ptr(), Rc::new(Cell::new(None)));
    let (inner, slot) = (recorder.clone(), taken.clone());
    after.set(Some(std::boxed::Box::new(move || {
        slot.set(inner.allocate(layout(100, 1)).ok());
        assert_eq!(lifetimes(&inner), [0..2, 1..2]);
    })));
    list.reserve_exact(1000);
    let taken = taken.take().unwrap().cast::<u8>();
    assert_eq!(taken.as_ptr().cast_const(), old);
    // SAFETY: the hook allocated the block with this layout.
    unsafe { recorder.deallocate(taken, layout(100, 1)) };
    drop(list);
    assert_eq!(lifetimes(&recorder), [0..4, 1..3]);
}

#[test]
fn a_resize_that_fails_or_panics_leaves_the_block_on_record() {
    let (before, after) = (Hook::default(), Hook::default());
    let recorder = Recorder::new(Hooked { arena: arena(), before: before.clone(), after });
    let mut list = Vec::<u8, _>::with_capacity_in(100, &recorder);
    assert!(list.try_reserve(8 << 20).is_err());
    before.set(Some(std::boxed::Box::new(|| resume_unwind(std::boxed::Box::new(())))));
    assert!(catch_unwind(AssertUnwindSafe(|| list.reserve(1000))).is_err());
    drop(list);
    drop(Box::new_in(7, &recorder));
    assert_eq!(lifetimes(&recorder), [0..1, 2..3]);
}
