//! Other processes that write what they should not, or die at the wrong time.

use std::{
    io::stdin,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Stdio},
};

use stowage::{
    Arena, Buffer, ErrorKind,
    backends::Shm,
    share::{Block, Channel, Loan, Mapped, SharedStore},
    tensor::{Dtype, Tensor},
};

use crate::{
    common::{self, MIB},
    describe, kind, shm_arena,
};

const CAPACITY: usize = 8 * MIB;

/// Runs the calling test again in a new process, and sends it the arena's store.
fn start_peer(arena: &Arena<Shm>) -> (Child, Channel<UnixStream>) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let peer = common::rerun().stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn().unwrap();
    let mut channel = Channel::new(ours);
    // SAFETY: the blocks are plain bytes, and this process waits while the peer writes.
    channel.send_span(&unsafe { arena.store().export() }.unwrap()).unwrap();
    (peer, channel)
}

/// The peer: overwrites each tensor that it is told about, and says so.
fn scribble() {
    let mut channel = Channel::new(stdin());
    // SAFETY: the store is a `Shm`.
    let store = unsafe { Mapped::new(&channel.receive_span().unwrap()) }.unwrap();
    while let Ok(target) = channel.receive() {
        // SAFETY: the owner waits for the reply.
        unsafe { store.view_mut::<u8>(&target) }.unwrap().as_mut_slice().fill(0xa5);
        channel.send(&target).unwrap();
    }
}

/// Checks the heap's invariants, and that new blocks are zero, disjoint and can use all the room.
fn assert_sound(arena: &Arena<Shm>) {
    arena.verify().unwrap();
    let sizes = (0..300).map(|nth| 1 << (nth % 16));
    let mut blocks: Vec<_> =
        sizes.map(|len| Buffer::<u8, _>::zeroed_in(len, arena).unwrap()).collect();
    for block in &mut blocks {
        assert!(block.iter().all(|&byte| byte == 0));
        block.fill(1);
    }
    drop(blocks);
    assert!(*Buffer::<u8, _>::zeroed_in(CAPACITY, arena).unwrap() == *vec![0; CAPACITY]);
    arena.verify().unwrap();
}

#[test]
fn a_peer_that_overwrites_the_whole_store_leaves_the_allocator_sound() {
    if common::is_rerun() {
        return scribble();
    }
    let arena = shm_arena(CAPACITY);
    // Live, freed, trimmed and never used memory are all there when the peer writes.
    let sizes = (0..100).map(|nth| 16 << (nth % 14));
    let mut blocks: Vec<_> =
        sizes.map(|len| Buffer::<u8, _>::zeroed_in(len, &arena).unwrap()).collect();
    blocks.retain(|block| block.len().ilog2() % 2 == 0);
    arena.trim().unwrap();
    let loans: Vec<_> = blocks.into_iter().map(Loan::new).collect();

    let (mut peer, mut channel) = start_peer(&arena);
    let mut overwrite_everything = || {
        channel.send(&describe(0, Dtype::U8, &[CAPACITY])).unwrap();
        channel.receive().unwrap();
    };
    overwrite_everything();
    assert!(loans.into_iter().all(|loan| loan.reclaim().iter().all(|&byte| byte == 0xa5)));
    assert_sound(&arena);

    assert_eq!(arena.trim(), Ok(CAPACITY));
    overwrite_everything();
    assert_sound(&arena);
    drop(channel);
    assert!(peer.wait().unwrap().success());
}

#[test]
fn a_peer_that_is_killed_mid_frame_leaves_the_allocator_sound() {
    if common::is_rerun() {
        return scribble();
    }
    let arena = shm_arena(CAPACITY);
    let frame = Tensor::<u8, _>::zeroed_in(&[2, MIB], &arena).unwrap();
    let first_half = describe(frame.store_range().start as u64, Dtype::U8, &[MIB]);
    let loan = Loan::new(frame);
    let (mut peer, mut channel) = start_peer(&arena);
    channel.send(&first_half).unwrap();
    channel.receive().unwrap();

    peer.kill().unwrap();
    assert_eq!(kind(channel.receive()), ErrorKind::Disconnected);
    peer.wait().unwrap();
    let frame = loan.reclaim();
    assert_eq!((frame.get(&[0, MIB - 1]), frame.get(&[1, 0])), (Some(&0xa5), Some(&0)));
    drop(frame);
    assert_sound(&arena);
}
