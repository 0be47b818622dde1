//! How much of a region holds live data. These figures are exact and do not depend on the machine.

use std::{alloc::Layout, convert::identity, fs, ops::RangeInclusive, path::Path, ptr::NonNull};

use fastrand::Rng;
use stowage::backends::{Heap, Slice};

use crate::{
    churn::log_uniform,
    peers::{NAMES, Peer, Region, local, with_peers},
    report::Table,
};

const SEEDS: u64 = 5;

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, 8).unwrap()
}

/// The bytes that are live at the first failure, in steps that are 45% allocations, 35% frees and
/// 20% resizes.
fn live_at_failure(peer: &impl Peer, sizes: &RangeInclusive<usize>, seed: u64) -> f64 {
    let rng = &mut Rng::with_seed(seed);
    let mut live: Vec<(NonNull<u8>, Layout)> = Vec::new();
    let mut step = || {
        let (choice, new) = (rng.u32(..100), layout(log_uniform(rng, sizes)));
        if choice < 45 || live.is_empty() {
            live.push((peer.alloc(new)?, new));
            return Some(());
        }
        let slot = rng.usize(..live.len());
        let (block, old) = live[slot];
        if choice < 80 {
            live.swap_remove(slot);
            // SAFETY: the slot held a live block and its layout.
            unsafe { peer.free(block, old) };
        } else {
            // SAFETY: the slot holds a live block and its layout.
            live[slot] = (unsafe { peer.resize(block, old, new) }?, new);
        }
        Some(())
    };
    while step().is_some() {}
    live.iter().map(|block| block.1.size()).sum::<usize>() as f64
}

/// The mean of each column.
fn means(rows: &[Vec<f64>]) -> Vec<f64> {
    let mean = |column| rows.iter().map(|row| row[column]).sum::<f64>() / rows.len() as f64;
    (0..rows[0].len()).map(mean).collect()
}

/// Each allocator's fill in percent. On `Heap`, stowage's tables are added to the capacity. In a
/// `Slice` they come out of it, as the peers' headers do.
fn fill_row(capacity: usize, sizes: &RangeInclusive<usize>, slice: bool) -> Vec<f64> {
    let run = |seed| {
        let ours = if slice {
            let mut memory = Box::new_uninit_slice(capacity);
            live_at_failure(&local(Ok(Slice::new(&mut memory))), sizes, seed) / capacity as f64
        } else {
            let arena = local(Heap::new(capacity));
            live_at_failure(&arena, sizes, seed) / (capacity + arena.0.stats().bookkeeping) as f64
        };
        let peers = with_peers!(Region::anonymous(capacity), identity, |peer| {
            live_at_failure(&peer, sizes, seed) / capacity as f64
        });
        [ours].into_iter().chain(peers).map(|fill| 100.0 * fill).collect()
    };
    means(&(0..SEEDS).map(run).collect::<Vec<_>>())
}

pub fn fill() -> Table {
    let mut table = Table::against_peers("% live at first failure", &NAMES[..4], f64::max);
    let mixes = [
        ("16–512 B", 16..=512),
        ("16 B–64 KiB", 16..=64 << 10),
        ("1 KiB–1 MiB", 1 << 10..=1 << 20),
    ];
    let rows = mixes.each_ref().map(|(_, sizes)| fill_row(64 << 20, sizes, false));
    for ((title, _), row) in mixes.iter().zip(&rows) {
        let lead = row[0] - row[1];
        table.row(&format!("64 MiB, {title}"), row.clone());
        table.target("lead over talc > −2", lead, lead > -2.0);
    }
    let mean = means(&rows);
    let lead = mean[0] - mean[1];
    table.row("64 MiB, mean of the three", mean).target("lead over talc > 0", lead, lead > 0.0);

    let row = fill_row(64 << 10, &mixes[0].1, true);
    let ours = row[0];
    table.row("64 KiB `Slice`, 16–512 B", row).target("≥ 75", ours, ours >= 75.0);
    table.row("512 KiB `Slice`, 16–512 B", fill_row(512 << 10, &mixes[0].1, true));
    table.row("64 MiB `Slice`, 16 B–64 KiB", fill_row(64 << 20, &mixes[1].1, true));
    table
}

/// The buffers of one file as events in order: the buffer's number, its size and whether it begins.
fn read_events(path: &Path) -> Vec<(usize, usize, bool)> {
    let mut events = Vec::new();
    for (id, line) in fs::read_to_string(path).unwrap().lines().skip(1).enumerate() {
        let fields: Vec<usize> = line.split(',').skip(1).map(|n| n.parse().unwrap()).collect();
        let [lower, upper, size] = fields[..] else { panic!("expected id,lower,upper,size") };
        events.extend([(lower, true, id, size), (upper, false, id, size)]);
    }
    events.sort_unstable();
    events.into_iter().map(|(_, begins, id, size)| (id, size, begins)).collect()
}

/// The span of addresses that the blocks took, and the peak of live bytes.
fn replay(peer: &impl Peer, events: &[(usize, usize, bool)]) -> (f64, f64) {
    let mut blocks = vec![NonNull::dangling(); events.len()];
    let (mut low, mut high, mut live, mut peak) = (usize::MAX, 0, 0, 0);
    for &(id, size, begins) in events {
        if begins {
            blocks[id] = peer.alloc(layout(size)).unwrap();
            low = low.min(blocks[id].addr().get());
            high = high.max(blocks[id].addr().get() + size);
            live += size;
            peak = peak.max(live);
        } else {
            // SAFETY: the buffer began earlier with this size.
            unsafe { peer.free(blocks[id], layout(size)) };
            live -= size;
        }
    }
    ((high - low) as f64, peak as f64)
}

pub fn footprint(directory: &Path) -> Table {
    const CAPACITY: usize = 64 << 20;
    let (mut spans, mut with_tables) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(directory).expect("the directory of traces") {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "csv") {
            let (events, arena) = (&read_events(&path), local(Heap::new(CAPACITY)));
            let (span, peak) = replay(&arena, events);
            let mut row = with_peers!(Region::anonymous(CAPACITY), identity, |peer| {
                replay(&peer, events).0 / peak
            });
            row.insert(0, span / peak);
            spans.push(row.clone());
            row[0] += arena.0.stats().bookkeeping as f64 / peak;
            with_tables.push(row);
        }
    }
    let mut table = Table::against_peers("Footprint over peak live bytes", &NAMES[..4], f64::min);
    table.row(&format!("Mean of {} traces", spans.len()), means(&spans)).at_most(1.0, &["talc"]);
    table.row("The same with stowage's tables", means(&with_tables));
    table
}
