//! The time of one call, when the same loop runs a trace on each allocator.

use std::{alloc::Layout, hint::black_box, ptr::NonNull, time::Instant};

use anyhow::{Result, ensure};
use stowage::{
    Allocator, BackingStore, LocalArena,
    backends::{Anon, Heap},
    plan::{Planner, Solver, Trace},
};

use crate::unplanned::events;

pub const COLUMNS: [&str; 4] = ["`Replay`", "`Planner`", "`LocalArena`", "rlsf"];
const ROUNDS: usize = 15;
const CALLS_IN_A_ROUND: usize = 1_000_000;

struct Call {
    allocates: bool,
    buffer: u32,
    layout: Layout,
}

/// A trace's calls, and the blocks that they have returned.
struct Workload {
    calls: Vec<Call>,
    blocks: Vec<NonNull<u8>>,
}

impl Workload {
    /// `free` gets only live blocks of `allocate`, with their layouts.
    #[inline(never)]
    fn run<A>(
        &mut self,
        mut allocator: A,
        allocate: impl Fn(&mut A, Layout) -> NonNull<u8>,
        free: impl Fn(&mut A, NonNull<u8>, Layout),
    ) {
        for call in &self.calls {
            let block = &mut self.blocks[call.buffer as usize];
            if call.allocates {
                *block = allocate(&mut allocator, call.layout);
            } else {
                free(&mut allocator, *block, call.layout);
            }
        }
    }

    fn run_on(&mut self, allocator: &impl Allocator) {
        self.run(
            black_box(allocator),
            |allocator, layout| allocator.allocate(layout).unwrap().cast(),
            // SAFETY: the block is live, with this layout.
            |allocator, block, layout| unsafe { allocator.deallocate(block, layout) },
        );
    }
}

/// Nanoseconds a call for each of [`COLUMNS`]: the median of interleaved rounds.
pub fn measure(trace: &Trace) -> Result<[f64; 4]> {
    let call = |(_, allocates, buffer): (u64, bool, usize)| Call {
        allocates,
        buffer: buffer as u32,
        layout: trace.entries()[buffer].layout(),
    };
    let mut workload = Workload {
        calls: events(trace).into_iter().map(call).collect(),
        blocks: vec![NonNull::dangling(); trace.entries().len()],
    };
    ensure!(!workload.calls.is_empty(), "the trace has no buffers");

    let solver = Solver::new().effort(0);
    let plan = solver.solve(trace)?;
    let capacity = 4 * plan.footprint() + (1 << 20);
    let new_arena = || LocalArena::new(Anon::new(capacity)?);
    let (mut replay, arena, under_planner) =
        (plan.replay(new_arena()?)?, new_arena()?, new_arena()?);
    let mut planner = Planner::with_solver(&under_planner, solver);
    let (pool, mut rlsf) = (Heap::new(capacity)?, Box::new(rlsf::Tlsf::<u32, u32, 28, 32>::new()));
    // SAFETY: a heap store's memory is always usable. It outlives rlsf, and has no other user.
    unsafe { rlsf.insert_free_block_ptr(pool.region()) };

    let mut cases: [&mut dyn FnMut(&mut Workload); 4] = [
        &mut |workload| workload.run_on(replay.pass()),
        &mut |workload| workload.run_on(planner.pass().unwrap()),
        &mut |workload| workload.run_on(&arena),
        &mut |workload| {
            workload.run(
                black_box(&mut *rlsf),
                |rlsf, layout| rlsf.allocate(layout).unwrap(),
                // SAFETY: the block is live, with this alignment.
                |rlsf, block, layout| unsafe { rlsf.deallocate(block, layout.align()) },
            );
        },
    ];
    let passes = CALLS_IN_A_ROUND.div_ceil(workload.calls.len());
    let mut times = [[0.0; ROUNDS]; 4];
    for round in 0..ROUNDS {
        for (case, times) in cases.iter_mut().zip(&mut times) {
            // In the first round these passes also record, plan and commit.
            (0..2).for_each(|_| case(&mut workload));
            let start = Instant::now();
            (0..passes).for_each(|_| case(&mut workload));
            times[round] =
                start.elapsed().as_nanos() as f64 / (passes * workload.calls.len()) as f64;
        }
    }
    ensure!(replay.stats().strayed + planner.stats().strayed == 0, "a pass left the plan");
    Ok(times.map(|mut times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1))
}
