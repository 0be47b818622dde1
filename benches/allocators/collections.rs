//! Ordinary collections, and scratch allocation.

use std::{alloc::Layout, convert::identity, hint::black_box, iter::once, ptr::NonNull};

use stowage::{Allocator, Bump, backends::Heap};

use crate::{
    churn::{CAPACITY, Trace, UNIT},
    peers::{NAMES, Peer, local, with_all_peers},
    report::Table,
    timing::{Case, case, compare},
};

/// A peer as the allocator of a collection. stowage goes through it too.
struct Adapter<P>(P);

type Block = Result<NonNull<[u8]>, allocator_api2_02::alloc::AllocError>;

fn sized(block: Option<NonNull<u8>>, layout: Layout) -> Block {
    let block = block.ok_or(allocator_api2_02::alloc::AllocError)?;
    Ok(NonNull::slice_from_raw_parts(block, layout.size()))
}

// SAFETY: the peers are correct allocators for the collections here, which never ask for 0 bytes
// or change an alignment.
unsafe impl<P: Peer> allocator_api2_02::alloc::Allocator for Adapter<P> {
    #[inline]
    fn allocate(&self, layout: Layout) -> Block {
        sized(self.0.alloc(layout), layout)
    }

    #[inline]
    unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { self.0.free(block, layout) }
    }

    #[inline]
    unsafe fn grow(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Block {
        // SAFETY: the caller's contract is the same.
        sized(unsafe { self.0.resize(block, old, new) }, new)
    }
}

/// The items in all the collections of one pass.
const ITEMS: usize = 1 << 16;

/// Pushes to `Vec`s in turn, so that they get in each other's way, until each has `len` items.
fn vectors<'a>(peer: impl Peer + 'a, len: usize) -> Case<'a> {
    let allocator = Adapter(peer);
    case(move || {
        let new = |_| allocator_api2_02::vec::Vec::new_in(&allocator);
        for _ in 0..ITEMS / len / 4 {
            let mut vectors: [_; 4] = std::array::from_fn(new);
            for item in 0..len as u64 {
                vectors.iter_mut().for_each(|vector| vector.push(item));
            }
            black_box(&vectors);
        }
    })
}

fn maps<'a>(peer: impl Peer + 'a, len: usize) -> Case<'a> {
    let allocator = Adapter(peer);
    case(move || {
        for _ in 0..ITEMS / len {
            let mut map = hashbrown::HashMap::new_in(&allocator);
            for key in 0..len as u64 {
                map.insert(key, key);
            }
            black_box(&map);
        }
    })
}

pub fn table() -> Table {
    let mut table = Table::against_peers("ns per item", &NAMES, f64::min);
    macro_rules! row {
        ($title:expr, $case:ident, $len:expr) => {
            let peers = with_all_peers!(CAPACITY, identity, |peer| $case(peer, $len));
            let cases = once($case(local(Heap::new(CAPACITY)), $len)).chain(peers);
            table.row($title, compare($title, ITEMS, cases)).at_most(1.05, &NAMES[1..]);
        };
    }
    row!("`Vec`s grown to 64 items", vectors, 64);
    row!("`Vec`s grown to 16,384 items", vectors, 16_384);
    row!("hashbrown maps of 64 items", maps, 64);
    row!("hashbrown maps of 16,384 items", maps, 16_384);
    table
}

/// Allocates each of `layouts` through `alloc`, and writes to it.
#[inline(always)]
fn frame(layouts: impl Iterator<Item = Layout>, alloc: impl Fn(Layout) -> NonNull<u8>) {
    for layout in layouts {
        // SAFETY: every block has at least one byte.
        unsafe { alloc(layout).write_volatile(1) };
    }
}

pub fn scratch() -> Table {
    const BLOCKS: usize = 1000;
    let mut table = Table::against_peers(UNIT, &["stowage", "bumpalo"], f64::min);
    let trace = Trace::small(1);
    let mixed: Vec<_> = trace.steps[..BLOCKS].iter().map(|step| trace.layout(step.1)).collect();
    macro_rules! row {
        ($title:expr, $layouts:expr) => {
            let mut ours = Bump::new(Heap::new(1 << 20).unwrap()).unwrap();
            let mut theirs = bumpalo::Bump::with_capacity(1 << 20);
            let cases = [
                case(|| {
                    let bump = black_box(&ours);
                    frame($layouts, |layout| bump.allocate(layout).unwrap().cast());
                    ours.reset();
                }),
                case(|| {
                    let bump = black_box(&theirs);
                    frame($layouts, |layout| bump.alloc_layout(layout));
                    theirs.reset();
                }),
            ];
            table.row($title, compare($title, BLOCKS, cases)).at_most(1.05, &["bumpalo"]);
        };
    }
    row!("16 to 512 bytes", mixed.iter().copied());
    row!("One 24-byte type", std::iter::repeat_n(Layout::new::<[u64; 3]>(), BLOCKS));
    table
}
