//! The corners that safety rests on: odd resizes, extreme layouts, races, and which types may cross threads.

mod bounds;
mod extremes;
mod races;
mod resizes;

use core::alloc::Layout;

use stowage::{Arena, BackingStore, Vec};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}

/// Checks that an arena whose blocks have all been freed has lost nothing.
#[track_caller]
fn assert_whole<S: BackingStore>(arena: &Arena<S>) {
    assert_eq!(arena.verify(), Ok(()));
    let stats = arena.stats();
    assert_eq!(stats.live, 0);
    let all = Vec::<u8, _>::new_in(arena).try_reserve_exact(stats.capacity);
    assert!(all.is_ok(), "the whole capacity no longer fits: {:?}", arena.last_error());
}
