//! `TinyArena`. `tests/model` checks it against the model.

use std::{alloc::GlobalAlloc, mem::MaybeUninit, thread};

use stowage::{
    ErrorKind, TinyArena,
    backends::{Slice, StaticBuffer},
};

use crate::{Block, KIB, fill_up, layout};

#[test]
fn all_but_a_sixty_fourth_of_the_buffer_holds_blocks() {
    let mut memory = [MaybeUninit::uninit(); 4 * KIB + 7];
    let start = memory.as_ptr().addr().wrapping_neg() % 8;
    let arena = TinyArena::new(Slice::new(&mut memory[start..][..4 * KIB])).unwrap();
    assert_eq!(fill_up(&arena, 5).len(), 504);
    assert_eq!(fill_up(&arena, 4032).len(), 1);
}

#[test]
fn a_buffer_without_room_for_a_block_is_refused() {
    let error = TinyArena::new(Slice::new(&mut [MaybeUninit::uninit(); 15])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn a_block_shrinks_in_a_full_arena_and_grows_back_in_place() {
    let mut memory = [MaybeUninit::uninit(); KIB];
    let arena = TinyArena::new(Slice::new(&mut memory)).unwrap();
    let mut block = Block::new(&arena, 200, 8);
    let _ballast = fill_up(&arena, 1);
    assert!(block.resize(1, 8) && block.resize(200, 8) && !block.try_resize(201, 8));
}

#[test]
fn threads_share_a_lazy_arena_and_a_second_one_on_its_buffer_fails() {
    static MEMORY: StaticBuffer<{ 16 * KIB }> = StaticBuffer::new();
    static FIRST: TinyArena = TinyArena::lazy(|| MEMORY.take());
    static SECOND: TinyArena = TinyArena::lazy(|| MEMORY.take());
    let work = |byte: u8| {
        for size in 1..500 {
            let mut block = Block::new(&FIRST, size, 1);
            block.fill(byte);
            block.resize(2 * size, 1);
            assert!(block.starts_with(size, byte));
        }
    };
    thread::scope(|threads| (0..3).for_each(|byte| _ = threads.spawn(move || work(byte))));
    // SAFETY: the layout is not empty.
    assert!(unsafe { SECOND.alloc(layout(1, 1)) }.is_null());
}
