//! What a recorder writes down.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use stowage::{
    Box, Buffer, Vec,
    allocator_api2::alloc::Global,
    check::Checked,
    plan::{Entry, Recorder},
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

    let describe = |entry: &Entry| (entry.lifetime(), entry.layout(), entry.sizes().collect());
    let entries: std::vec::Vec<_> = recorder.trace().entries().iter().map(describe).collect();
    let expected = [
        (0..5, layout(100, 2), vec![(0, 20), (2, 100)]),
        (1..3, layout(100, 64), vec![(1, 100)]),
        (4..8, layout(40, 2), vec![(4, 40), (6, 30), (7, 2)]),
    ];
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
