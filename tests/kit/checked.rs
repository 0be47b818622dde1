//! The checking allocator names each misuse and its block.

use std::{alloc::Layout, ptr::NonNull};

use stowage::{
    Allocator, Vec,
    allocator_api2::alloc::Global,
    check::{Checked, Failing, Faults, ViolationKind as Kind},
};

use crate::layout;

const LAYOUT: Layout = Layout::new::<[u64; 5]>();

/// In both modes, `misuse` of block 1 between two sound blocks must give `kind`.
fn assert_caught(kind: Kind, text: &str, misuse: impl Fn(&Checked, NonNull<u8>, usize)) {
    for checked in [Checked::new(Global), Checked::strict(Global)] {
        let before = stowage::Box::new_in(0, &checked);
        let block = checked.allocate(LAYOUT).unwrap();
        let after = stowage::Box::new_in(0, &checked);
        checked.verify().unwrap();
        misuse(&checked, block.cast(), block.len());
        drop((before, after));
        let found = checked.finish().unwrap_err();
        assert_eq!((found.kind(), found.block()), (kind, Some(1)), "{found}");
        let message = found.to_string();
        assert!(message.starts_with("block 1 (40 bytes") && message.contains(text), "{message}");
    }
}

fn free(checked: &Checked<impl Allocator>, start: NonNull<u8>, layout: Layout) {
    // SAFETY: the checking allocator takes any pointer and layout.
    unsafe { checked.deallocate(start, layout) }
}

fn damage(start: NonNull<u8>, offset: isize) {
    // SAFETY: callers stay within the guard bytes, which are never zero.
    unsafe { start.offset(offset).write(0) }
}

#[test]
fn double_free_is_caught() {
    assert_caught(Kind::DoubleFree, "after it was freed", |checked, start, _| {
        free(checked, start, LAYOUT);
        let _not_a_reuse = Vec::<u64, _>::with_capacity_in(5, checked);
        free(checked, start, LAYOUT);
    });
}

#[test]
fn wrong_layout_is_caught() {
    for wrong in [layout(39, 8), layout(0, 8), layout(400, 8), layout(40, 1), layout(40, 16)] {
        let text = format!("as {} bytes aligned to {}", wrong.size(), wrong.align());
        assert_caught(Kind::WrongLayout, &text, |checked, start, _| free(checked, start, wrong));
    }
    assert_caught(Kind::WrongLayout, "as 400 bytes", |checked, start, _| {
        // SAFETY: the checking allocator takes any layout.
        unsafe { checked.grow(start, layout(400, 8), layout(800, 8)) }.unwrap();
    });
}

#[test]
fn foreign_pointer_is_caught() {
    assert_caught(Kind::ForeignPointer, "by its byte 8", |checked, start, _| {
        free(checked, start.map_addr(|address| address.saturating_add(8)), LAYOUT);
    });
    let checked = Checked::new(Global);
    free(&checked, NonNull::from(&mut [0_u64; 5]).cast(), LAYOUT);
    let found = checked.finish().unwrap_err();
    assert_eq!((found.kind(), found.block()), (Kind::ForeignPointer, None));
}

#[test]
fn overrun_at_either_end_is_caught() {
    for beyond in [0, 31] {
        assert_caught(Kind::Overrun, "outside it", |checked, start, len| {
            damage(start, len as isize + beyond);
            free(checked, start, LAYOUT);
        });
    }
    assert_caught(Kind::Overrun, "at byte -1,", |checked, start, _| {
        damage(start, -1);
        assert!(checked.verify().is_err());
    });
}

#[test]
fn write_after_free_is_caught_also_once_the_block_has_left_the_quarantine() {
    for churn in [0, 3] {
        assert_caught(Kind::WriteAfterFree, "at byte 7,", |checked, start, _| {
            free(checked, start, LAYOUT);
            damage(start, 7);
            (0..churn).for_each(|_| drop(Vec::<u8, _>::with_capacity_in(4 << 20, checked)));
        });
    }
}

#[test]
fn write_through_a_pointer_from_before_a_grow_is_caught() {
    assert_caught(Kind::WriteAfterFree, "at byte 0,", |checked, start, _| {
        // SAFETY: the block is live, and has this layout.
        unsafe { checked.grow(start, LAYOUT, layout(80, 8)) }.unwrap();
        damage(start, 0);
    });
}

#[test]
fn leak_is_caught_and_the_oldest_is_named() {
    assert_caught(Kind::Leak, "was never freed", |_, _, _| ());
    assert_caught(Kind::Leak, "and 1 more", |checked, _, _| _ = checked.allocate(LAYOUT));
}

#[test]
#[should_panic = "was never freed"]
fn forgetting_to_finish_does_not_hide_a_violation() {
    Checked::new(Global).allocate(LAYOUT).unwrap();
}

#[test]
#[should_panic = "cannot resize: block 0"]
fn resizing_a_freed_block_stops_the_test() {
    let checked = Checked::new(Global);
    let start = checked.allocate(LAYOUT).unwrap().cast();
    free(&checked, start, LAYOUT);
    // SAFETY: the checking allocator takes any pointer.
    let _ = unsafe { checked.shrink(start, LAYOUT, LAYOUT) };
}

#[test]
fn strict_mode_grants_nothing_beyond_the_contract() {
    let checked = Checked::strict(Global);
    let mut longer = 0;
    for round in 0..60 {
        let asked = layout(100, 1 << (round % 14));
        let block = checked.allocate(asked).unwrap();
        assert_eq!(block.addr().trailing_zeros(), round % 14);
        // SAFETY: the block is live, and strict mode has filled it.
        assert!(!unsafe { block.as_ref() }.contains(&0));
        longer += usize::from(block.len() > 100);
        // SAFETY: the block is live, and has this layout.
        let moved = unsafe { checked.shrink(block.cast(), asked, asked) }.unwrap();
        assert_ne!(moved.addr(), block.addr());
        free(&checked, moved.cast(), layout(moved.len(), asked.align()));
    }
    assert!((5..40).contains(&longer), "{longer}");
    checked.finish().unwrap();
}

#[test]
fn quarantine_gives_way_when_memory_is_short_and_all_is_returned() {
    let outer = Checked::new(Global);
    let checked = Checked::new(Failing::new(&outer, Faults::past_bytes(2000)));
    for _ in 0..10 {
        Vec::<u8, _>::new_in(&checked).try_reserve_exact(1500).unwrap();
    }
    assert!(checked.allocate(layout(isize::MAX as usize, 1)).is_err());
    checked.allocate(LAYOUT).unwrap();
    assert_eq!(checked.finish().unwrap_err().kind(), Kind::Leak);
    outer.finish().unwrap();
}

#[test]
fn collections_of_both_lines_pass_from_several_threads() {
    let checked = Checked::strict(Global);
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                let mut map = hashbrown::HashMap::new_in(&checked);
                for key in 0..300_u32 {
                    map.entry(key % 50).or_insert_with(|| Vec::new_in(&checked)).push(key);
                }
                drop(stowage::Box::new_in((), &checked));
                assert_eq!(map[&7], [7, 57, 107, 157, 207, 257]);
            });
        }
    });
    checked.finish().unwrap();
}
