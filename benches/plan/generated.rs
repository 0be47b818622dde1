//! Large traces of several shapes, from a fixed seed.

use std::{alloc::Layout, ops::Range};

use fastrand::Rng;
use stowage::plan::Trace;

/// Gives the lifetime of buffer `index` of `count`.
type Shape = fn(index: u64, count: u64, rng: &mut Rng) -> Range<u64>;

pub const SHAPES: [(&str, Shape); 5] = [
    ("A chain with skip connections", |index, _, rng| {
        index..index + if rng.u8(..10) == 0 { rng.u64(3..40) } else { rng.u64(2..4) }
    }),
    ("Decoding: temporaries and a cache", |index, _, rng| {
        index..index + if index % 25 == 0 { 1510 } else { rng.u64(2..8) }
    }),
    ("Training: a quarter kept for the way back", |index, count, rng| {
        let is_kept = index < count / 2 && index % 2 == 0;
        index..if is_kept { count - index + rng.u64(..4) } else { index + rng.u64(2..6) }
    }),
    ("Random, about 100 live", |index, _, rng| index..index + rng.u64(1..200)),
    ("Random, about a third live", |index, count, rng| index..rng.u64(index + 1..=count)),
];

/// Sizes are log-uniform from 1 KiB to 1 MiB.
pub fn trace(shape: Shape, count: u64) -> Trace {
    let (mut trace, mut rng) = (Trace::new(), Rng::with_seed(count));
    for index in 0..count {
        let least = 1024_u32 << rng.u32(..10);
        let layout = Layout::from_size_align(rng.u32(least..2 * least) as usize, 64).unwrap();
        trace.add(shape(index, count, &mut rng), layout, "").unwrap();
    }
    trace
}
