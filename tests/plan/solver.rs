//! The solver's plans, against an overlap check and an optimum that share no code with it.

use fastrand::Rng;
use stowage::{
    ErrorKind,
    plan::{Solver, Trace},
};

use crate::{Row, collide, layout, solved, trace_of};

/// Draws only fixed-width numbers, so that a seed gives the same rows on every machine.
fn random_rows(rng: &mut Rng, count: u64, longest: u64, largest: u32, aligns: u32) -> Vec<Row> {
    let row = |_| {
        let start = rng.u64(..count.div_ceil(2));
        (start..start + rng.u64(1..=longest), rng.u32(1..=largest) as usize, 1 << rng.u32(..aligns))
    };
    (0..count).map(row).collect()
}

/// Cuts a rectangle into about `count` pieces, so that a plan without any waste exists.
fn jigsaw(rng: &mut Rng, count: usize, height: u32) -> Vec<Row> {
    let (mut rows, mut ends) = (Vec::new(), vec![(0, height)]);
    // `ends` has the start time and the size of each open piece, from the bottom up. At each tick
    // two neighbours end, and their room is divided anew.
    let mut now = 0;
    while rows.len() + ends.len() < count {
        now += 1;
        let first = rng.u32(..ends.len() as u32) as usize;
        let ended: Vec<_> = ends.drain(first..ends.len().min(first + 2)).collect();
        rows.extend(ended.iter().map(|&(start, size)| (start..now, size as usize, 1)));
        let mut room: u32 = ended.iter().map(|&(_, size)| size).sum();
        for _ in 0..if ends.len() < 5 { 2 } else { 1 } {
            if room > 1 {
                let size = rng.u32(1..room);
                ends.insert(first, (now, size));
                room -= size;
            }
        }
        ends.insert(first, (now, room));
    }
    rows.extend(ends.iter().map(|&(start, size)| (start..now + 1, size as usize, 1)));
    rows
}

/// Whether the rows after those at `offsets` fit in `height`. It tries every offset of each.
fn fits(rows: &[Row], offsets: &mut Vec<usize>, height: usize) -> bool {
    let Some(row) = rows.get(offsets.len()) else { return true };
    (0..(height + 1).saturating_sub(row.1)).step_by(row.2).any(|offset| {
        if rows.iter().zip(&*offsets).any(|(other, &at)| collide((row, offset), (other, at))) {
            return false;
        }
        offsets.push(offset);
        let found = fits(rows, offsets, height);
        offsets.pop();
        found
    })
}

fn peak(rows: &[Row]) -> usize {
    let live_at = |time| rows.iter().filter(|row| row.0.contains(&time)).map(|row| row.1).sum();
    rows.iter().map(|row| live_at(row.0.start)).max().unwrap_or(0)
}

/// No plan reaches the peak of 4 here.
const NO_PERFECT_PLAN: [Row; 8] = [
    (0..1, 2, 1),
    (0..2, 2, 1),
    (1..3, 1, 1),
    (1..4, 1, 1),
    (2..4, 1, 1),
    (2..3, 1, 1),
    (3..5, 2, 1),
    (4..5, 2, 1),
];

#[test]
fn small_traces_get_the_brute_force_optimum() {
    let (mut rng, mut above_bound, mut beyond_greedy) = (Rng::with_seed(1), 0, 0);
    for case in 0..1500 {
        let mut rows = random_rows(&mut rng, 3 + case % 6, 3, 4, 1 + case as u32 / 6 % 3);
        // With one alignment of 1, no size is rounded.
        rows[0].2 = 1;
        let plan = solved(Solver::new(), &rows);
        assert_eq!(plan.lower_bound(), peak(&rows));
        if plan.footprint() > plan.lower_bound() {
            assert!(!fits(&rows, &mut Vec::new(), plan.footprint() - 1), "{rows:?}");
            above_bound += 1;
        }
        beyond_greedy +=
            u32::from(solved(Solver::new().effort(0), &rows).footprint() > plan.footprint());
    }
    assert!(above_bound > 50 && beyond_greedy > 50, "too easy: {above_bound}, {beyond_greedy}");
}

/// In these a dead end depends on an earlier ban, and through it on sections further away. A search
/// that jumped back without following that link would call a worse plan the best.
#[test]
fn jumping_back_from_a_dead_end_skips_no_plan() {
    #[rustfmt::skip]
    let cases: [&[Row]; 2] = [
        &[(0..1, 1, 4), (0..3, 3, 1), (2..4, 2, 2), (1..2, 2, 2), (2..4, 1, 4), (1..2, 3, 2),
          (2..3, 1, 4), (3..6, 2, 1)],
        &[(0..2, 3, 1), (3..4, 1, 1), (2..4, 2, 1), (2..5, 1, 1), (2..5, 1, 4), (0..3, 2, 4),
          (0..1, 1, 4), (3..4, 3, 1), (1..2, 4, 4)],
    ];
    for rows in cases {
        assert!(!fits(rows, &mut Vec::new(), solved(Solver::new(), rows).footprint() - 1));
    }
}

#[test]
fn the_search_solves_jigsaws_that_the_greedy_pass_cannot() {
    let (mut rng, mut beyond_greedy) = (Rng::with_seed(2), 0);
    for _ in 0..30 {
        let rows = jigsaw(&mut rng, 40, 1000);
        assert_eq!(solved(Solver::new(), &rows).footprint(), 1000, "{rows:?}");
        beyond_greedy += u32::from(solved(Solver::new().effort(0), &rows).footprint() > 1000);
    }
    assert!(beyond_greedy > 20, "too easy: {beyond_greedy}");
}

#[test]
fn the_search_ends_on_proving_that_the_bound_is_out_of_reach() {
    assert!(!fits(&NO_PERFECT_PLAN, &mut Vec::new(), 4));
    // This effort would last for days if it were spent.
    let plan = solved(Solver::new().effort(u32::MAX), &NO_PERFECT_PLAN);
    assert_eq!((plan.lower_bound(), plan.footprint()), (4, 5));
}

#[test]
fn long_traces_with_wide_valleys_improve_on_the_greedy_plan() {
    let rows = random_rows(&mut Rng::with_seed(3), 1500, 10, 5000, 1);
    let (greedy, plan) = (solved(Solver::new().effort(0), &rows), solved(Solver::new(), &rows));
    assert!(plan.footprint() == plan.lower_bound() && plan.footprint() < greedy.footprint());
}

#[test]
fn parts_that_share_no_buffer_are_solved_one_by_one() {
    let (mut rng, mut rows) = (Rng::with_seed(8), Vec::new());
    for start in (0..2500).step_by(100) {
        let later = |(time, size, align): Row| (start + time.start..start + time.end, size, align);
        rows.extend(jigsaw(&mut rng, 40, 1000).into_iter().map(later));
    }
    assert_eq!(solved(Solver::new().effort(10), &rows).footprint(), 1000);
}

#[test]
fn more_effort_is_never_worse() {
    let rows = jigsaw(&mut Rng::with_seed(4), 150, 100_000);
    let footprints =
        [0, 1, 2].map(|effort| solved(Solver::new().effort(effort), &rows).footprint());
    assert!(footprints[0] > footprints[1] && footprints[1] >= footprints[2], "{footprints:?}");
}

#[test]
fn the_order_of_the_rows_changes_no_offset() {
    let mut rng = Rng::with_seed(5);
    let mut rows = jigsaw(&mut rng, 40, 1000);
    let mut placed = || {
        rng.shuffle(&mut rows);
        let plan = solved(Solver::new(), &rows);
        let placed = rows.iter().zip(plan.offsets());
        let mut placed: Vec<_> =
            placed.map(|(row, &at)| (row.0.start, row.0.end, row.1, at)).collect();
        placed.sort();
        placed
    };
    assert_eq!(placed(), placed());
}

/// The suites also run on 32-bit and ARM targets. A change to the solver may change the figures.
#[test]
fn a_plan_is_the_same_on_every_machine() {
    let plan =
        solved(Solver::new().effort(1), &random_rows(&mut Rng::with_seed(6), 60, 12, 900, 4));
    let digest = plan.offsets().iter().fold(0_u32, |sum, &at| sum.wrapping_mul(31) ^ at as u32);
    assert_eq!((plan.footprint(), digest), (7107, 97_497_484));
}

#[test]
fn a_capacity_stops_the_solver_at_the_first_plan_that_fits() {
    let rows = jigsaw(&mut Rng::with_seed(7), 40, 1000);
    let greedy = solved(Solver::new().effort(0), &rows).footprint();
    assert!(solved(Solver::new().capacity(usize::MAX), &rows).footprint() >= greedy);
    assert!(solved(Solver::new().capacity(greedy - 1), &rows).footprint() < greedy);
    assert_eq!(solved(Solver::new().capacity(1000), &rows).footprint(), 1000);
}

#[test]
fn a_capacity_that_is_not_met_is_an_error_that_says_why() {
    let cause = |solver: Solver| {
        let error = solver.solve(&trace_of(&NO_PERFECT_PLAN)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfSpace);
        error.to_string()
    };
    assert!(cause(Solver::new().capacity(3)).contains("live at the peak"));
    assert!(cause(Solver::new().capacity(4)).contains("no plan fits"));
    assert!(cause(Solver::new().capacity(4).effort(0)).contains("raise the effort"));
}

#[test]
fn sizes_are_rounded_to_the_smallest_alignment() {
    let rows = [(0..2, 1, 64), (1..3, 65, 128)];
    let plan = solved(Solver::new(), &rows);
    assert_eq!((plan.lower_bound(), plan.footprint()), (192, 192));
    assert!(Solver::new().capacity(191).solve(&trace_of(&rows)).is_err());
}

#[test]
fn empty_buffers_and_empty_traces_take_no_room() {
    assert_eq!(solved(Solver::new().capacity(0), &[]).footprint(), 0);
    assert_eq!(solved(Solver::new(), &[(0..1, 0, 8)]).footprint(), 0);
    assert_eq!(solved(Solver::new(), &[(0..9, 0, 4096), (0..u64::MAX, 7, 1)]).footprint(), 7);
}

#[test]
fn a_buffer_that_ends_before_it_starts_is_refused() {
    for (start, end) in [(5, 5), (5, 4)] {
        let error = Trace::new().add(start..end, layout(1, 1), "").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    }
}

#[test]
fn sizes_that_overflow_are_refused() {
    let (mut trace, half) = (Trace::new(), layout(isize::MAX as usize / 2 + 1, 1));
    let added = (0..2).try_for_each(|_| trace.add(0..1, half, ""));
    // A 32-bit machine can add them up, and fails at the footprint.
    let error = added.and_then(|()| Solver::new().solve(&trace)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
}

#[test]
fn the_largest_sizes_are_planned_without_overflow() {
    let scale = isize::MAX as usize / 13;
    let rows = NO_PERFECT_PLAN.map(|(lifetime, size, align)| (lifetime, size * scale, align));
    assert_eq!(solved(Solver::new(), &rows).footprint(), 5 * scale);
}

#[test]
fn a_trace_refuses_the_buffer_past_its_limit() {
    let mut trace = Trace::new();
    let error = (0..).try_for_each(|_: u64| trace.add(0..1, layout(1, 1), "")).unwrap_err();
    assert_eq!((trace.entries().len(), error.kind()), (1 << 20, ErrorKind::InvalidInput));
}
