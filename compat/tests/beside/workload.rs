//! Sequences of calls that any allocator can replay.

use std::{alloc::Layout, fs, ops::RangeInclusive, path::Path, ptr::NonNull};

use fastrand::Rng;
use today::Allocator;

/// Blocks are numbered in the order of their allocation.
#[derive(Clone, Copy, Debug)]
pub enum Call {
    Allocate(Layout),
    Free(usize),
    Resize(usize, usize),
}

fn allocate(size: usize, align: usize) -> Call {
    Call::Allocate(Layout::from_size_align(size, align).unwrap())
}

/// Makes `calls` up to the first that is refused, and returns how many succeeded.
pub fn replay(allocator: &impl Allocator, calls: &[Call]) -> usize {
    let mut blocks: Vec<(NonNull<u8>, Layout)> = Vec::new();
    let mut make = |call| {
        match call {
            Call::Allocate(layout) => {
                blocks.push((allocator.allocate(layout).ok()?.cast(), layout))
            }
            // SAFETY: a workload frees each block once.
            Call::Free(id) => unsafe { allocator.deallocate(blocks[id].0, blocks[id].1) },
            Call::Resize(id, size) => {
                let (block, old) = blocks[id];
                let new = Layout::from_size_align(size, old.align()).unwrap();
                let resize = if size < old.size() { Allocator::shrink } else { Allocator::grow };
                // SAFETY: a workload resizes only live blocks.
                blocks[id] = (unsafe { resize(allocator, block, old, new) }.ok()?.cast(), new);
            }
        }
        Some(())
    };
    calls.iter().map_while(|&call| make(call)).count()
}

/// Random calls with log-uniform sizes, whose live blocks slowly grow in number.
pub fn seeded(
    seed: u64,
    count: usize,
    sizes: RangeInclusive<usize>,
    aligns: &[usize],
) -> Vec<Call> {
    let mut rng = Rng::with_seed(seed);
    let (low, high) = (*sizes.start() as f64, *sizes.end() as f64);
    let (mut live, mut made) = (Vec::new(), 0);
    let next = |_| {
        let size = (low * (high / low).powf(rng.f64())) as usize;
        match if live.is_empty() { 0 } else { rng.u32(..100) } {
            ..50 => {
                live.push(made);
                made += 1;
                allocate(size, aligns[rng.usize(..aligns.len())])
            }
            50..85 => Call::Free(live.swap_remove(rng.usize(..live.len()))),
            _ => Call::Resize(live[rng.usize(..live.len())], size),
        }
    };
    (0..count).map(next).collect()
}

/// The pattern with the most runs for its bytes: the shortest slabs, none of them full, with the
/// shortest gaps between them. It ends by filling every gap again.
pub fn densest(slabs: usize) -> Vec<Call> {
    const GROUP: usize = 33;
    let group = |slab| {
        let spacer = [allocate(2048, 8), Call::Resize(slab * GROUP, 256)];
        spacer.into_iter().chain([allocate(16, 8); GROUP - 1])
    };
    let gaps = (0..slabs).map(|slab| Call::Free(slab * GROUP + 1));
    let spacers = (0..slabs).map(|slab| Call::Free(slab * GROUP));
    let fillers = (0..slabs).map(|_| allocate(256, 8));
    (0..slabs).flat_map(group).chain(gaps).chain(spacers).chain(fillers).collect()
}

/// The calls of a file whose rows are `id,lower,upper,size`: buffers that live from step `lower`
/// until before step `upper`.
pub fn recorded(path: &Path) -> Vec<Call> {
    let mut events = Vec::new();
    for (row, line) in fs::read_to_string(path).unwrap().lines().skip(1).enumerate() {
        let fields: Vec<usize> = line.split(',').skip(1).map(|n| n.parse().unwrap()).collect();
        let [lower, upper, size] = fields[..] else { panic!("expected id,lower,upper,size") };
        events.extend([(lower, true, row, size), (upper, false, row, size)]);
    }
    events.sort_unstable();
    let (mut ids, mut made) = (vec![0; events.len()], 0..);
    let call = |(_, begins, row, size): (usize, bool, usize, usize)| {
        if begins {
            ids[row] = made.next().unwrap();
            allocate(size, 64)
        } else {
            Call::Free(ids[row])
        }
    };
    events.into_iter().map(call).collect()
}
