//! What the pager itself takes of the heap, and how its work grows with the number of tensors.
//!
//! The bytes that it allocates stand for its work. The paging benchmark has the times.

use fastrand::Rng;
use stowage::{Arena, Buffer, pager::Builder};

use crate::{
    heap,
    simulated::{Block, FRAME, Simulated},
};

type Work<'a> = &'a dyn Fn(&[Block]);

/// Tracks `count` tensors of `len` bytes under `budget`, and has `work` use them.
fn measure(count: usize, len: usize, budget: usize, work: impl Fn(&[Block])) -> [heap::Usage; 2] {
    let arena: Arena<_> = Simulated::arena((count * len).div_ceil(FRAME) + 100);
    let buffers = Vec::from_iter((0..count).map(|_| Buffer::zeroed_in(len, &arena).unwrap()));
    let (pager, mut blocks) = (Builder::new().workers(0).build(budget).unwrap(), vec![]);
    blocks.reserve_exact(count);
    let mut buffers = buffers.into_iter();
    let ((), tracking) =
        heap::measure(|| blocks.extend(buffers.by_ref().map(|it| pager.track(it))));
    let ((), mut using) = heap::measure(|| work(&blocks));
    // The device's own records are not the pager's.
    let (_, records) = heap::measure(|| *arena.store().device() = Default::default());
    using.held += records.held;
    [tracking, using]
}

fn read(block: &Block) {
    drop(block.read().unwrap());
}

#[test]
fn the_heap_stays_under_512_bytes_a_tensor() {
    const COUNT: usize = 1000;
    let scans = |blocks: &[Block]| (0..20).for_each(|_| blocks.iter().for_each(read));
    let picks = |blocks: &[Block]| {
        let mut rng = Rng::with_seed(1);
        (0..20 * COUNT).for_each(|_| read(&blocks[rng.usize(..COUNT)]));
    };
    let ranges = |blocks: &[Block]| {
        blocks.iter().cycle().take(20 * COUNT).for_each(|it| drop(it.read_range(0..9).unwrap()));
    };
    let works: [(&str, Work); 3] = [("scans", &scans), ("picks", &picks), ("ranges", &ranges)];
    for (name, work) in works {
        let [tracking, using] = measure(COUNT, FRAME, COUNT * 9 / 10 * FRAME, work);
        let each = (tracking.held + using.held) / COUNT as isize;
        assert!((32..512).contains(&each), "{name}: {each} bytes");
        let briefly = (tracking.held + using.peak) / COUNT as isize;
        assert!(briefly < 1024, "{name}: {briefly} bytes while learning");
    }
}

#[test]
fn ten_times_the_tensors_take_no_more_work_for_each_operation() {
    let hints = |blocks: &[Block]| blocks.iter().cycle().take(4000).for_each(Block::prefetch);
    let experts = |blocks: &[Block]| {
        let mut rng = Rng::with_seed(2);
        (0..200).flat_map(|_| (0..20).chain([rng.usize(20..60)])).for_each(|at| read(&blocks[at]));
    };
    // Each run repeats an earlier one, and so proposes a new order that is as long as the history.
    let runs = |blocks: &[Block]| {
        let mut rng = Rng::with_seed(3);
        (0..blocks.len() / 4)
            .for_each(|_| rng.choice(blocks.chunks(12)).unwrap().iter().for_each(read));
    };
    let works: [(&str, Work, bool); 3] =
        [("hints", &hints, false), ("experts", &experts, false), ("runs", &runs, true)];
    for (name, work, scales) in works {
        let [few, many] = [400, 4000].map(|count| {
            let [tracking, using] = measure(count, 256, count * FRAME, work);
            tracking.total / count + using.total / if scales { 3 * count } else { 4000 }
        });
        assert!(many <= 2 * few, "{name}: {few} and {many} bytes for each");
    }
}
