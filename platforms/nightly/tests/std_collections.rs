//! With `--cfg stowage_nightly`, every allocator works with the collections of `std`.
#![feature(allocator_api, btreemap_alloc)]

use std::{alloc::Allocator, collections::BTreeMap, rc::Rc};

use stowage::{Arena, BackingStore, Bump, ErrorKind, LocalArena, StoreAllocator, backends::Heap};

fn heap() -> Heap {
    Heap::new(1 << 20).unwrap()
}

fn holds_std_collections(allocator: impl Allocator + StoreAllocator) {
    let region = allocator.store().region();
    let in_store = |item: &u32| {
        std::ptr::from_ref(item).addr().wrapping_sub(region.addr().get()) < region.len()
    };

    let mut numbers = Vec::new_in(&allocator);
    (0..10_000).for_each(|number| numbers.push(number));
    numbers.truncate(100);
    numbers.shrink_to_fit();
    assert!(numbers.iter().copied().eq(0..100) && in_store(&numbers[99]));

    let mut squares = BTreeMap::new_in(&allocator);
    squares.extend(numbers.iter().map(|&number| (number, number * number)));
    assert!(squares[&12] == 144 && in_store(&squares[&12]));

    assert!(in_store(&Box::new_in(1, &allocator)) && in_store(&Rc::new_in(2, &allocator)));
}

#[test]
fn every_allocator_holds_std_collections() {
    let (arena, local) = (Arena::new(heap()).unwrap(), LocalArena::new(heap()).unwrap());
    holds_std_collections(&arena);
    holds_std_collections(arena.cache());
    holds_std_collections(&local);
    assert_eq!((arena.stats().live, local.stats().live), (0, 0));

    holds_std_collections(arena.into_handle());
    holds_std_collections(local.into_handle());
    let mut bump = Bump::new(heap()).unwrap();
    bump.scope(|scope| holds_std_collections(&*scope));
    holds_std_collections(bump);
}

#[test]
fn std_vec_reports_a_full_arena() {
    let arena = Arena::new(heap()).unwrap();
    assert!(Vec::<u8, _>::new_in(&arena).try_reserve(2 << 20).is_err());
    assert_eq!(arena.last_error().unwrap().kind(), ErrorKind::OutOfSpace);
}

#[test]
fn the_kit_sweeps_std_collections_under_a_quota() {
    let runs = stowage::check::Sweep::new().announce(|_| ()).check(|allocator| {
        let _owned = Box::try_new_in(1, allocator.clone()).map_err(drop)?;
        let _borrowed = Box::try_new_in(2, &*allocator).map_err(drop)?;
        let _unfailing = Box::new_in(3, allocator.inner());
        Box::try_new_in(4, stowage::Quota::new(&allocator, 4)).map(drop).map_err(drop)
    });
    assert_eq!(runs, Ok(3));
}
