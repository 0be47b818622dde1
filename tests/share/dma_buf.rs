//! dma-bufs. The tests that need a device run in the guests of `.ci/platforms`.

use std::os::{fd::OwnedFd, unix::net::UnixStream};

use stowage::{
    Arena, Buffer, Error, ErrorKind,
    share::{Access, Block, Channel, DmaBuf, Frozen, Mapped, Span},
    tensor::{Dtype, Shape, StoreTensor},
};

use crate::{common, describe, in_fork, kind};

/// Not a whole number of pages.
const LEN: usize = 100_000;

fn guards_reach_the_bytes_that_an_importer_sees(mut buffer: DmaBuf) {
    assert!(*buffer.read().unwrap() == [0; LEN]);
    let pair = describe(LEN as u64 - 8, Dtype::F32, &[2]);
    let mut bytes = buffer.write().unwrap();
    pair.view_mut(&mut bytes).unwrap().copy_in(&[1.5_f32, 2.5]).unwrap();
    bytes.finish().unwrap();
    std::mem::forget(buffer.write().unwrap());

    let (ours, theirs) = UnixStream::pair().unwrap();
    // SAFETY: no two guards or views live at once.
    Channel::new(ours).send_span(&unsafe { buffer.export() }).unwrap();
    let span = Channel::new(theirs).receive_span().unwrap();
    assert_eq!(span.access(), Access::READ | Access::WRITE | Access::MAP | Access::DMA_BUF);
    assert_eq!((span.offset(), span.len(), span.can_shrink()), (0, LEN, false));
    assert_eq!(kind(span.reopen()), ErrorKind::Unsupported);
    assert_eq!(kind(Frozen::new(&span)), ErrorKind::PermissionDenied);
    // SAFETY: as above.
    unsafe {
        let mapped = Mapped::new(&span).unwrap();
        assert_eq!(mapped.view::<f32>(&pair).unwrap().as_slice(), [1.5, 2.5]);
    }

    // SAFETY: as above.
    let mut imported = unsafe { DmaBuf::import(span.into_fd()) }.unwrap();
    assert_eq!(imported.len(), LEN.next_multiple_of(common::page_size()));
    imported.write().unwrap()[0] = 7;
    drop(imported);
    let bytes = buffer.read().unwrap();
    assert_eq!(bytes[0], 7);
    bytes.finish().unwrap();
}

fn stores_hold_an_arena_or_one_tensor(mut first: DmaBuf, second: DmaBuf) {
    first.write().unwrap().fill(0xff);
    // SAFETY: each access is bracketed, and nothing else has the buffers.
    let [first, second] = [first, second].map(|buffer| unsafe { buffer.into_store() }.unwrap());
    first.start_cpu_access().unwrap();
    second.start_cpu_access().unwrap();

    let arena = Arena::new(first).unwrap();
    let blocks = [(); 2].map(|()| Buffer::<u8, _>::zeroed_in(40_000, &arena).unwrap());
    assert!(blocks.iter().all(|block| **block == [0; 40_000]));
    let shape = Shape::new(Dtype::U8, &[LEN]).unwrap();
    let tensor = StoreTensor::<u8, _>::in_store(shape, second).unwrap();
    arena.store().end_cpu_access().unwrap();
    tensor.store().end_cpu_access().unwrap();

    // SAFETY: the descriptors are not used.
    let (block, whole) = unsafe { (blocks[1].export().unwrap(), tensor.export().unwrap()) };
    assert!(block.access().contains(Access::DMA_BUF) && block.offset() >= 40_000);
    assert_eq!((whole.offset(), whole.len()), (0, LEN));
}

fn a_forked_child_gets_the_descriptor_but_no_guard(buffer: DmaBuf) {
    in_fork(|| {
        assert_eq!(kind(buffer.read()), ErrorKind::Forked);
        // SAFETY: the descriptor is only inspected.
        let span = Span::new(unsafe { buffer.export() }, 0, LEN).unwrap();
        assert!(span.access().contains(Access::DMA_BUF | Access::WRITE));
    });
}

fn exercise(make: fn(usize) -> Result<DmaBuf, Error>) {
    guards_reach_the_bytes_that_an_importer_sees(make(LEN).unwrap());
    stores_hold_an_arena_or_one_tensor(make(LEN).unwrap(), make(LEN).unwrap());
    a_forked_child_gets_the_descriptor_but_no_guard(make(LEN).unwrap());
    // SAFETY: no device uses the buffer, so the CPU's view needs no syncing.
    let store = unsafe { make(common::MIB).unwrap().into_store() }.unwrap();
    stowage::check::conformance(store).unwrap();
}

#[test]
#[ignore = "needs /dev/dma_heap/system"]
fn dma_heap_buffers_are_shared_and_become_stores() {
    common::alone(|| exercise(|len| DmaBuf::from_heap("system", len)));
}

#[test]
#[ignore = "needs /dev/udmabuf"]
fn udmabuf_buffers_are_shared_and_become_stores() {
    common::alone(|| exercise(DmaBuf::from_udmabuf));
}

#[test]
fn bad_requests_are_refused_without_a_device() {
    assert_eq!(kind(DmaBuf::from_heap("stowage-has-no-such-heap", 1)), ErrorKind::NotFound);
    for (name, len) in [("system", 0), ("system", usize::MAX), ("", 1), ("a/b", 1)] {
        assert_eq!(kind(DmaBuf::from_heap(name, len)), ErrorKind::InvalidInput);
    }
    assert_eq!(kind(DmaBuf::from_udmabuf(0)), ErrorKind::InvalidInput);
    let plain = OwnedFd::from(tempfile::tempfile().unwrap());
    // SAFETY: it fails before it maps.
    assert_eq!(kind(unsafe { DmaBuf::import(plain) }), ErrorKind::Unsupported);
}
