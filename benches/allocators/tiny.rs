//! `TinyArena` beside talc, in the buffers of a microcontroller. Each allocator's own tables come
//! out of its buffer.

use std::{mem::MaybeUninit, ops::RangeInclusive};

use stowage::{TinyArena, backends::Slice};

use crate::{
    churn::{Trace, UNIT, untouched},
    peers::{Ours, Region, locked, talc},
    report::Table,
    space::live_at_failure,
    timing::compare,
};

const KIBS: [usize; 4] = [4, 8, 16, 64];

/// A small buffer fails after few blocks, so one run says little.
const SEEDS: u64 = 200;

fn tiny(memory: &mut [MaybeUninit<u8>]) -> Ours<TinyArena<'_>> {
    Ours(TinyArena::new(Slice::new(memory)).unwrap())
}

/// The mean fill in percent of a `TinyArena` and of talc.
fn fill_row(capacity: usize, sizes: &RangeInclusive<usize>) -> [f64; 2] {
    let mut memory = Box::new_uninit_slice(capacity);
    let (mut ours, mut theirs) = (0.0, 0.0);
    for seed in 0..SEEDS {
        ours += live_at_failure(&tiny(&mut memory), sizes, seed);
        theirs += live_at_failure(&talc(Region::anonymous(capacity)), sizes, seed);
    }
    [ours, theirs].map(|live| 100.0 * live / SEEDS as f64 / capacity as f64)
}

pub fn fill() -> Table {
    let mut table =
        Table::against_peers("% live at first failure", &["`TinyArena`", "talc"], f64::max);
    for sizes in [16..=512, 4..=64] {
        for kib in KIBS {
            let [ours, theirs] = fill_row(kib << 10, &sizes);
            let title = format!("{kib} KiB, {}–{} B", sizes.start(), sizes.end());
            table.row(&title, vec![ours, theirs]);
            table.target("lead over talc ≥ 0", ours - theirs, ours >= theirs);
        }
    }
    table
}

/// Churn in a buffer that is about a quarter full. A `TinyArena` always locks, so talc runs both ways.
/// talc's own tables take half of the smallest buffer, so that one is left out.
pub fn speed() -> Table {
    let mut table = Table::against_peers(UNIT, &["`TinyArena`", "talc, locked", "talc"], f64::min);
    for &kib in &KIBS[1..] {
        let (capacity, live) = (kib << 10, kib);
        let (trace, mut memory) = (&Trace::small(live), Box::new_uninit_slice(capacity));
        let cases = [
            untouched(tiny(&mut memory), trace),
            untouched(locked(talc(Region::anonymous(capacity))), trace),
            untouched(talc(Region::anonymous(capacity)), trace),
        ];
        let title = format!("{live} small blocks in {kib} KiB");
        table.row(&title, compare(&title, trace.operations(), cases));
    }
    table
}
