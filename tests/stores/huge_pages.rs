//! With transparent huge pages always on, the kernel fills the holes around a live page by itself.

use std::{fs, ptr, thread, time::Duration};

use stowage::{
    Arena, BackingStore, Buffer,
    backends::{Anon, Shm},
};

use crate::common::{KIB, MIB, resident};

const HUGE: usize = 2 * MIB;
const COUNT: usize = 8;

/// Returns once the kernel has refilled a plain mapping, and has looked at all others too.
fn let_the_kernel_refill() {
    let scans = || {
        let count = fs::read_to_string("/sys/kernel/mm/transparent_hugepage/khugepaged/full_scans");
        count.unwrap().trim().parse::<u64>().unwrap()
    };
    let wait = |done: &dyn Fn() -> bool| {
        let pause = |_: &_| thread::sleep(Duration::from_millis(10));
        assert!((0..12_000).inspect(pause).any(|_| done()), "khugepaged is not at work");
    };
    let mut control = vec![1_u8; 2 * HUGE];
    let start = control.as_ptr().align_offset(HUGE);
    let hole = ptr::from_mut(&mut control[start + 64 * KIB..start + HUGE]);
    // SAFETY: these are whole pages of the vector, in which zeros are valid.
    assert_eq!(unsafe { libc::madvise(hole.cast(), hole.len(), libc::MADV_DONTNEED) }, 0);
    wait(&|| resident(hole) == hole.len());
    let before = scans();
    wait(&|| scans() >= before + 2);
}

fn trimmed_memory_stays_out(store: impl BackingStore) {
    let arena = Arena::new(store).unwrap();
    let (region, granule) = (arena.store().region().as_ptr(), arena.store().granule());
    let written = |len| {
        let mut block = Buffer::<u8, _>::zeroed_in(len, &arena).unwrap();
        block.fill(1);
        block
    };
    let pairs: Vec<_> = (0..COUNT).map(|_| (written(granule), written(HUGE - granule))).collect();
    let kept: Vec<_> = pairs.into_iter().map(|(small, _)| small).collect();
    arena.trim().unwrap();
    let_the_kernel_refill();
    assert_eq!(resident(region), kept.len() * granule);
}

#[test]
#[ignore = "needs transparent huge pages always on; .ci/platforms huge-pages runs it"]
fn what_anon_has_trimmed_stays_out_of_ram() {
    trimmed_memory_stays_out(Anon::new(COUNT * HUGE).unwrap());
}

#[test]
#[ignore = "needs transparent huge pages always on; .ci/platforms huge-pages runs it"]
fn what_shm_has_trimmed_stays_out_of_ram() {
    trimmed_memory_stays_out(Shm::new(COUNT * HUGE).unwrap());
}

#[test]
#[ignore = "needs transparent huge pages always on; .ci/platforms huge-pages runs it"]
fn only_memory_that_was_never_trimmed_gets_huge_pages() {
    let arena = Arena::new(Anon::new(2 * HUGE).unwrap()).unwrap();
    drop(Buffer::<u8, _>::zeroed_in(HUGE, &arena).unwrap());
    arena.trim().unwrap();
    let mut block = Buffer::<u8, _>::zeroed_in(2 * HUGE, &arena).unwrap();
    (block[0], block[HUGE]) = (1, 1);
    assert_eq!([resident(&block[..HUGE]), resident(&block[HUGE..])], [4 * KIB, HUGE]);
}
