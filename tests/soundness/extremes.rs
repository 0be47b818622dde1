//! Every alignment with the least and the greatest sizes. A debug build panics on any overflow.

use stowage::{
    Allocator, Builder, Bump,
    backends::Heap,
    check::{Model, Op},
};

use crate::{KIB, MIB, layout};

/// Asks for each extreme layout, both anew and by resizing.
fn ask_for_extremes(allocator: impl Allocator) {
    let mut model = Model::new(allocator);
    for align in (0..usize::BITS).map(|shift| 1 << shift) {
        let greatest = isize::MAX as usize - (align - 1);
        for size in [0, 1, 2000, greatest / 2, greatest].map(|size| size.min(greatest)) {
            let (first, layout) = (layout(1500, 1), layout(size, align));
            model
                .run([
                    Op::Allocate { layout: first, zeroed: true },
                    Op::Resize { block: 0, extra: 0, layout, zeroed: true },
                    Op::Allocate { layout, zeroed: true },
                ])
                .unwrap_or_else(|found| panic!("{layout:?}: {found}"));
        }
    }
}

#[test]
fn extreme_layouts_are_served_or_refused() {
    for capacity in [1, 4 * KIB + 1, 64 * KIB - 1, MIB + 1] {
        let store = || Heap::new(capacity).unwrap();
        ask_for_extremes(Bump::new(store()).unwrap());
        for min_align in [1, 512, MIB, 1 << (usize::BITS - 1)] {
            let arena = Builder::new().min_align(min_align).build(store()).unwrap();
            ask_for_extremes(&arena);
            ask_for_extremes(arena.cache());
            assert_eq!((arena.verify(), arena.stats().live), (Ok(()), 0));
        }
    }
}
