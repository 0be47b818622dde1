//! A budget that moves, and one that several models share.

use std::{sync::mpsc::channel, thread};

use fastrand::Rng;
use stowage::{
    Buffer, ErrorKind,
    pager::{Builder, Pager, Pinned},
};

use crate::{
    policy::Rig,
    simulated::{FAULT, FRAME, Simulated},
};

#[test]
fn a_new_budget_keeps_the_ids_and_the_learned_order() {
    let (arena, pass) = (Simulated::arena(64), Vec::from_iter(0..40));
    let rig = Rig::new(&arena, 40, 30, 3);
    rig.run(&pass.repeat(2));
    for frames in [8, 20, 40] {
        rig.pager.set_budget(frames * FRAME).unwrap();
        assert!(arena.store().device().resident.len() <= frames);
        arena.store().device().peak = 0;
        while rig.pager.advance().unwrap() {}
        assert_eq!(rig.run(&pass.repeat(2)).1, 0, "in {frames}");
        assert_eq!((arena.store().device().peak, rig.pager.budget()), (frames, frames * FRAME));
    }
    rig.declare(&pass);
    assert_eq!(rig.pager.set_budget(0).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn guards_over_a_lower_budget_keep_their_frames_until_they_are_dropped() {
    let arena = Simulated::arena(8);
    let rig = Rig::new(&arena, 6, 6, 0);
    let resident = || Vec::from_iter(arena.store().device().resident.clone());
    rig.run(&[3, 4, 5]);
    let mut guards = Vec::from_iter(rig.blocks[..3].iter().map(|block| block.read().unwrap()));
    thread::scope(|threads| drop(threads.spawn(|| rig.pager.set_budget(FRAME).unwrap())));
    assert_eq!((resident(), rig.pager.stats().resident), (vec![0, 1, 2], 3 * FRAME));
    assert_eq!(rig.blocks[3].read().unwrap_err().kind(), ErrorKind::OverBudget);
    assert!(rig.blocks[0].read().is_ok());
    guards.truncate(1);
    assert_eq!(resident(), [0]);
}

#[test]
fn pins_that_end_with_their_tensor_leave_no_more_than_a_lower_budget() {
    let (arena, pager) = (Simulated::arena(8), Builder::new().workers(0).build(4 * FRAME).unwrap());
    let buffer = Buffer::<u8, _>::zeroed_in(3 * FRAME, &arena).unwrap();
    let bytes = [0..100, 100..2 * FRAME + 100, 2 * FRAME + 100..3 * FRAME];
    let mut parts = pager.track_parts(buffer, bytes).unwrap();
    let _pin = Pinned::from(parts[1].read().unwrap());
    pager.set_budget(FRAME).unwrap();
    assert_eq!(pager.stats().resident, 3 * FRAME);
    // Its neighbours still use the frames at its ends.
    drop(parts.remove(1));
    assert_eq!((arena.store().device().resident.len(), pager.stats().resident), (1, FRAME));
}

#[test]
fn a_lower_budget_that_cannot_be_reached_is_an_error_and_can_be_set_again() {
    let arena = Simulated::arena(8);
    let rig = Rig::new(&arena, 4, 4, 0);
    rig.run(&[0, 1, 2, 3]);
    arena.store().device().fails = true;
    assert_eq!((rig.pager.set_budget(FRAME), rig.pager.stats().resident), (Err(FAULT), 4 * FRAME));
    arena.store().device().fails = false;
    rig.pager.set_budget(FRAME).unwrap();
    assert_eq!(arena.store().device().resident.len(), 1);
}

#[test]
fn the_budget_moves_while_other_threads_use_it() {
    let arena = Simulated::arena(64);
    let rig = Rig::with(&arena, 40, Pager::new(20 * FRAME).unwrap());
    thread::scope(|threads| {
        for blocks in rig.blocks.chunks(20) {
            threads
                .spawn(|| blocks.iter().cycle().take(1000).for_each(|it| drop(it.read().unwrap())));
        }
        for frames in [2, 30, 5, 12].repeat(25) {
            rig.pager.set_budget(frames * FRAME).unwrap();
            assert!(arena.store().device().resident.len() <= frames);
        }
    });
}

#[test]
fn of_two_budgets_that_are_set_at_once_the_store_is_prepared_for_the_one_that_holds() {
    let arena = Simulated::arena(8);
    let rig = Rig::new(&arena, 2, 2, 0);
    let other = rig.pager.sibling();
    arena.store().device().after_preparing =
        Some(Box::new(move || other.set_budget(8 * FRAME).unwrap()));
    rig.pager.set_budget(FRAME).unwrap();
    let prepared = arena.store().device().budget;
    assert_eq!(prepared, rig.pager.budget());
}

#[test]
fn two_models_that_interleave_at_random_each_keep_their_order() {
    for given in [[false, false], [true, false], [true, true]] {
        let arena = Simulated::arena(128);
        let first = Rig::new(&arena, 50, 24, 6);
        let second = Rig::with(&arena, 30, first.pager.sibling());
        let (rigs, mut at, mut rng) = ([first, second], [0, 0], Rng::with_seed(1));
        for (rig, _) in rigs.iter().zip(given).filter(|&(_, given)| given) {
            rig.declare(&Vec::from_iter(0..rig.blocks.len()));
        }
        let mut run = |uses| {
            (0..uses).fold((0, 0), |(loads, stalls), _| {
                let model = rng.usize(..2);
                let more = rigs[model].run(&[at[model] % rigs[model].blocks.len()]);
                at[model] += 1;
                (loads + more.0, stalls + more.1)
            })
        };
        run(400);
        let (loads, stalls) = run(1000);
        assert!(stalls == 0 && loads < 850, "{given:?}: {loads} loads, {stalls} stalls");
        assert_eq!(arena.store().device().peak, 24);
    }
}

#[test]
fn a_model_that_rests_leaves_the_budget_to_the_other() {
    let arena = Simulated::arena(128);
    let first = Rig::new(&arena, 40, 20, 4);
    let second = Rig::with(&arena, 20, first.pager.sibling());
    assert!(second.pager.set_order([first.blocks[0].id()]).is_err());
    let pass = Vec::from_iter(0..40);
    first.run(&pass.repeat(3));
    second.run(&pass[..20].repeat(20));
    assert_eq!(second.run(&pass[..20]), (0, 0));
    drop(second);
    assert_eq!(first.run(&pass).1, 1, "only the use that wakes it");
}

#[test]
fn neighbours_that_are_dropped_at_once_leave_no_frame_behind() {
    let (arena, pager) = (Simulated::arena(8), Builder::new().workers(0).build(8 * FRAME).unwrap());
    let block = Buffer::<u8, _>::zeroed_in(4 * FRAME, &arena).unwrap();
    let border = 2 * FRAME + 100;
    let parts = pager.track_parts(block, [0..border, border..4 * FRAME]).unwrap();
    let [low, high] = parts.try_into().unwrap();
    low.read_range(0..1).map(drop).and(high.read().map(drop)).unwrap();

    // `high` passes over the frame that they share, and ends before `low` has come to it.
    let [(start_low, may_start), (low_evicts, may_end), (high_ends, may_go_on)] =
        [(); 3].map(|()| channel());
    arena.store().device().before_evicting = vec![
        Box::new(move || low_evicts.send(()).map(|()| may_go_on.recv().unwrap()).unwrap()),
        Box::new(move || start_low.send(()).map(|()| may_end.recv().unwrap()).unwrap()),
    ];
    thread::scope(|threads| {
        threads.spawn(move || may_start.recv().map(|()| drop(low)).unwrap());
        drop(high);
        high_ends.send(()).unwrap();
    });
    assert_eq!((pager.stats().resident, arena.store().device().resident.len()), (0, 0));
}
