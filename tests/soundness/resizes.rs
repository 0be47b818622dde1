//! Resizes between layouts that the arena keeps in different ways.

use stowage::{
    Builder,
    backends::Heap,
    check::{Model, Op},
};

use crate::{KIB, MIB, assert_whole, layout};

/// A small block of a high alignment has no size class, though it may be as long as one that has.
/// Among 16 neighbours, some happen to be aligned for the new layout where they are.
#[test]
fn every_resize_among_small_layouts_keeps_the_neighbours() {
    let sizes = [16, 250, 256, 500, 512, 1024, 1025];
    let layouts = sizes.map(|size| [8, 256, 512, 1024].map(|align| layout(size, align)));
    let layouts = layouts.as_flattened();
    for (capacity, min_align) in [(16 * KIB, 1), (128 * KIB, 1), (MIB, 1), (MIB, 64)] {
        let store = Heap::new(capacity).unwrap();
        let arena = Builder::new().min_align(min_align).build(store).unwrap();
        for (old, new) in layouts.iter().flat_map(|&old| layouts.iter().map(move |&new| (old, new)))
        {
            let allocate = (0..16).map(|_| Op::Allocate { layout: old, zeroed: false });
            let resize =
                (0..8).map(|block| Op::Resize { block, extra: 0, layout: new, zeroed: true });
            let free = (0..4).map(|_| Op::Free { block: 11, extra: 0 });
            let reuse = (0..4).map(|_| Op::Allocate { layout: new, zeroed: true });
            let outcome = Model::new(&arena).run(allocate.chain(resize).chain(free).chain(reuse));
            assert_eq!(outcome.map_err(|found| found.to_string()), Ok(()), "{old:?} to {new:?}");
            assert_eq!(arena.verify(), Ok(()), "{old:?} to {new:?}");
        }
        assert_whole(&arena);
    }
}

#[test]
fn a_full_arena_without_slabs_still_shrinks_a_small_block() {
    for capacity in [8 * KIB, 64 * KIB, 256 * KIB] {
        let arena = Builder::new().build(Heap::new(capacity).unwrap()).unwrap();
        let mut model = Model::new(&arena);
        for size in [1000, 16] {
            while model.apply(Op::Allocate { layout: layout(size, 1), zeroed: false }).unwrap() {}
        }
        let shrink = Op::Resize { block: 0, extra: 0, layout: layout(100, 1), zeroed: false };
        assert!(model.apply(shrink).unwrap(), "refused in {capacity} bytes");
        model.run([]).unwrap();
        assert_whole(&arena);
    }
}
