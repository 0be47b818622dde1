//! Which types may cross threads, and that a leaked block keeps its owner.

use std::{marker::PhantomData, rc::Rc};

use stowage::{
    Arena, Box, Buffer, Bump, Cache, Handle, LocalArena, LocalHandle, Scope, Vec,
    backends::{Heap, Slice},
    check::{Checked, Failing, Model},
};

use crate::MIB;

/// Its own constants exist only where their bound holds, and then hide those of `Otherwise`.
struct Probe<T>(PhantomData<T>);

impl<T: Send> Probe<T> {
    const SEND: bool = true;
}

impl<T: Sync> Probe<T> {
    const SYNC: bool = true;
}

trait Otherwise {
    const SEND: bool = false;
    const SYNC: bool = false;
}

impl<T> Otherwise for Probe<T> {}

macro_rules! assert_send_sync {
    ($($type:ty => $expected:expr,)+) => {$(
        assert_eq!((Probe::<$type>::SEND, Probe::<$type>::SYNC), $expected, stringify!($type));
    )+};
}

#[test]
fn send_and_sync_follow_the_store_the_lock_and_the_items() {
    // It frees through its parent when dropped, and only then.
    type Nested = Heap<LocalHandle<Heap>>;
    assert_send_sync! {
        Arena<Heap> => (true, true),
        Arena<Slice<'_>> => (true, true),
        Arena<Nested> => (false, true),
        Arena<std::boxed::Box<dyn stowage::BackingStore>> => (false, false),
        Arena<std::boxed::Box<dyn stowage::BackingStore + Send>> => (true, false),
        LocalArena<Heap> => (true, false),
        LocalArena<Nested> => (false, false),
        Handle<Heap> => (true, true),
        Handle<Nested> => (false, false),
        LocalHandle<Heap> => (false, false),
        Cache<'_, Heap> => (true, false),
        Cache<'_, std::boxed::Box<dyn stowage::BackingStore + Send>> => (false, false),
        Bump<Heap> => (true, false),
        Bump<Nested> => (false, false),
        Scope<'_, Heap> => (false, false),
        Buffer<u8, &Arena<Heap>> => (true, true),
        Buffer<u8, &LocalArena<Heap>> => (false, false),
        Buffer<Option<Rc<u8>>, &Arena<Heap>> => (false, false),
        Checked<LocalArena<Heap>> => (true, false),
        Failing<LocalArena<Heap>> => (true, false),
        Model<&LocalArena<Heap>> => (false, false),
    }
}

/// This rests on allocator-api2 forgetting the allocator, which its documentation does not promise.
#[test]
fn a_leaked_block_keeps_the_arena_that_it_owns() {
    let parent = Arena::new(Heap::new(4 * MIB).unwrap()).unwrap();
    let arena = || Arena::new(Heap::with_parent(4096, &parent).unwrap()).unwrap();
    let one = Box::leak(Box::new_in(1_u8, arena()));
    let mut two = Vec::new_in(arena().into_handle());
    two.push(2_u8);
    let two = two.leak();
    assert_eq!(parent.stats().live, 2 * 4096);
    assert_eq!((*one, two[0]), (1, 2));
}
