//! The one check of running out, whatever it is that runs out.

use stowage::{Arena, BackingStore, ErrorKind, Vec as StoreVec};

type Block<'a, S> = StoreVec<u8, &'a Arena<S>>;

/// A block with room for `len` bytes, none of them touched.
pub fn reserve<S: BackingStore>(arena: &Arena<S>, len: usize) -> Option<Block<'_, S>> {
    let mut block = StoreVec::new_in(arena);
    block.try_reserve_exact(len).ok().map(|()| block)
}

/// Sets every byte that `block` has room for.
pub fn fill<S: BackingStore>(block: &mut Block<'_, S>, byte: u8) {
    // SAFETY: the bytes are within the capacity, and are written before they count as items.
    unsafe {
        block.as_mut_ptr().write_bytes(byte, block.capacity());
        block.set_len(block.capacity());
    }
}

/// Whether all of `bytes` are `byte`. Quick in a debug build too.
pub fn all_are(bytes: &[u8], byte: u8) -> bool {
    let expected = [byte; 4096];
    bytes.chunks(expected.len()).all(|chunk| chunk == &expected[..chunk.len()])
}

/// Allocates until `arena` fails with `kind`, calls `meanwhile`, and only then writes the blocks.
///
/// Checks that earlier data is intact, that every byte handed out can be written, and that
/// allocation works again after a free.
pub fn run_out<S: BackingStore>(arena: &Arena<S>, kind: ErrorKind, meanwhile: impl FnOnce()) {
    let mut early = reserve(arena, 100_000).expect("no room for a first block");
    fill(&mut early, 0xea);

    // Odd sizes, so that blocks end inside pages and folios.
    let mut blocks = Vec::new();
    for len in [3_000_017, 150_001, 5_003] {
        while let Some(block) = reserve(arena, len) {
            blocks.push(block);
        }
        assert_eq!(arena.last_error().map(|error| error.kind()), Some(kind));
    }
    assert!(blocks.len() > 2, "it ran out at once");
    assert!(early.try_reserve(3_000_017).is_err(), "growing got past the limit");

    meanwhile();
    blocks.iter_mut().zip(1_usize..).for_each(|(block, byte)| fill(block, byte as u8));
    assert!(blocks.iter().zip(1_usize..).all(|(block, byte)| all_are(block, byte as u8)));

    let len = blocks.swap_remove(0).len();
    let mut again = reserve(arena, len).expect("no room after a free");
    fill(&mut again, 0x11);
    assert!(all_are(&early, 0xea) && all_are(&again, 0x11));
}
