//! Runs a trace on an ordinary arena, to show what planning saves.

use std::ptr::NonNull;

use anyhow::{Context, Result};
use stowage::{
    Allocator, LocalArena,
    backends::Anon,
    plan::{Recorder, Trace},
};

/// The allocations and frees of a trace in order, as (time, whether it allocates, entry).
pub fn events(trace: &Trace) -> Vec<(u64, bool, usize)> {
    let mut events = Vec::new();
    for (buffer, entry) in trace.entries().iter().enumerate() {
        if entry.layout().size() != 0 {
            events.extend([
                (entry.lifetime().start, true, buffer),
                (entry.lifetime().end, false, buffer),
            ]);
        }
    }
    events.sort_unstable();
    events
}

/// The span of addresses that the smallest kind of arena that suffices uses, and a recording of it.
pub fn on_arena(trace: &Trace, peak: usize) -> Result<(usize, Trace)> {
    // A small arena packs small blocks more tightly than a large one.
    let roomy = peak.saturating_mul(4).saturating_add(64 << 20).min(isize::MAX as usize);
    run(trace, 16 << 10).or_else(|_| run(trace, 256 << 10)).or_else(|_| run(trace, roomy))
}

fn run(trace: &Trace, capacity: usize) -> Result<(usize, Trace)> {
    let arena = LocalArena::new(Anon::new(capacity)?)?;
    let recorder = Recorder::new(&arena);
    let mut blocks = vec![NonNull::dangling(); trace.entries().len()];
    let (mut lowest, mut highest) = (usize::MAX, 0);
    for (_, allocates, buffer) in events(trace) {
        let entry = &trace.entries()[buffer];
        if allocates {
            let block = recorder.scope(entry.label(), || recorder.allocate(entry.layout()));
            blocks[buffer] = block.ok().context("the arena is full")?.cast();
            lowest = lowest.min(blocks[buffer].addr().get());
            highest = highest.max(blocks[buffer].addr().get() + entry.layout().size());
        } else {
            // SAFETY: the buffer's allocation came earlier, with this layout.
            unsafe { recorder.deallocate(blocks[buffer], entry.layout()) };
        }
    }
    Ok((highest.saturating_sub(lowest), recorder.trace()))
}
