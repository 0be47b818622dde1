//! Experts and rows in both modes, judged by the kernel's numbers.

use std::{fs::File, ops::Range};

use fastrand::Rng;
use stowage::{
    Arena, BackingStore, Buffer,
    backends::{Anon, Swap},
    pager::{Builder, Direct, Pager, Trackable, Tracked},
    weights::{WeightFile, Weights},
};
use tempfile::TempDir;

use crate::{
    common::{KIB, MIB, alone, bytes_read, disk_dir, page_faults, page_size, proc_field, resident},
    policy::by_recency,
    seccomp::{Calls, answer},
    swap::is_close,
    weights::{cold_file_of, noise},
};

/// Tracks some bytes of a file.
pub type Mode<B> = fn(&WeightFile, &Pager, Range<usize>) -> Tracked<B>;

pub const MAPPED: Mode<Weights<u8>> =
    |file, pager, bytes| pager.track(file.view(bytes.start as u64, bytes.len()).unwrap());

pub fn direct(file: &WeightFile, pager: &Pager, bytes: Range<usize>) -> Direct<u8> {
    file.direct(pager, bytes.start as u64, bytes.len(), 1).unwrap()
}

fn by_hand(budget: usize) -> Pager {
    Builder::new().workers(0).build(budget).unwrap()
}

/// The bytes that `work` reads from storage.
fn reading(work: impl FnOnce()) -> usize {
    let before = bytes_read();
    work();
    (bytes_read() - before) as usize
}

/// A file that is one hole, and so takes no time to write.
pub fn hole_of(len: usize) -> (WeightFile, TempDir) {
    let dir = disk_dir();
    File::create(dir.path().join("hole")).unwrap().set_len(len as u64).unwrap();
    // SAFETY: nothing changes the file.
    (unsafe { WeightFile::open(dir.path().join("hole")) }.unwrap(), dir)
}

#[test]
fn a_cold_tensor_or_row_reads_only_its_own_pages() {
    fn check<B: Trackable<Target = [u8]>>(track: Mode<B>) {
        const LEN: usize = 408 * KIB;
        let bytes = noise(64 * LEN);
        let ((file, _dir), pager) = (cold_file_of(&bytes), Pager::new(48 * MIB).unwrap());
        let places =
            [7, 20, 5, 31, 12, 25, 0, 15].map(|index| index * LEN + 32..(index + 1) * LEN + 32);
        let tensors = places.clone().map(|place| track(&file, &pager, place));
        let table = track(&file, &pager, 40 * LEN..64 * LEN);
        let read = reading(|| {
            for (tensor, place) in tensors.iter().zip(places) {
                assert!(*tensor.read().unwrap() == bytes[place]);
            }
        });
        assert!((8 * LEN..8 * (LEN + 3 * page_size())).contains(&read), "{read}");
        let rows = (0..60).map(|row| row * 160_000..row * 160_000 + 160);
        let is_right =
            |row: Range<usize>| *table.read_range(row.clone()).unwrap() == bytes[40 * LEN..][row];
        let read = reading(|| assert!(rows.clone().all(is_right)));
        assert!((60 * page_size()..90 * page_size()).contains(&read), "{read}");
    }
    alone(|| {
        check(MAPPED);
        check(direct);
    });
}

#[test]
fn experts_read_less_than_an_exact_cache_by_recency() {
    fn check<B: Trackable<Target = [u8]>>(track: Mode<B>, as_ranges: bool) {
        const LEN: usize = 400_032;
        const BUDGET: usize = 24 * MIB;
        let (bytes, mut rng) = (noise(240 * LEN), Rng::with_seed(1));
        let ((file, _dir), pager) = (cold_file_of(&bytes), Pager::new(BUDGET).unwrap());
        let mut ranks = Vec::from_iter(0..240);
        rng.shuffle(&mut ranks);
        let uses = Vec::from_iter((0..1500).map(|_| ranks[241_f64.powf(rng.f64()) as usize - 1]));
        let place = |expert: usize| expert * LEN..(expert + 1) * LEN;
        let experts = Vec::from_iter((0..240).map(|expert| track(&file, &pager, place(expert))));
        let all = track(&file, &pager, 0..bytes.len());
        let read = reading(|| {
            for &expert in &uses {
                let guard =
                    if as_ranges { all.read_range(place(expert)) } else { experts[expert].read() };
                assert!(*guard.unwrap() == bytes[place(expert)]);
            }
        });
        let recency = by_recency(&uses, BUDGET / LEN) * LEN;
        assert!(
            read <= recency && is_close(pager.stats().bytes_read, read as u64),
            "{read} {recency}"
        );
    }
    alone(|| {
        for as_ranges in [false, true] {
            check(MAPPED, as_ranges);
            check(direct, as_ranges);
        }
    });
}

#[test]
fn tensors_get_large_frames_once_their_order_is_known_and_only_where_it_fills_them() {
    fn check<B: Trackable<Target = [u8]>>(track: Mode<B>) {
        const LEN: usize = 256 * KIB;
        let ((file, _dir), pager) = (hole_of(16 * MIB), by_hand(48 * MIB));
        let starts = (0..8).chain([20, 40]).map(|index| index * LEN);
        let tensors = Vec::from_iter(starts.map(|start| track(&file, &pager, start..start + LEN)));
        let holding = |index: usize| {
            tensors.iter().for_each(|tensor| tensor.evict().unwrap());
            drop(tensors[index].read().unwrap());
            pager.stats().resident
        };
        assert_eq!([3, 8].map(holding), [LEN, LEN]);
        pager.set_order(tensors.iter().map(Tracked::id)).unwrap();
        assert_eq!([3, 8].map(holding), [2 * MIB, LEN]);
        pager.set_order([]).unwrap();
        assert_eq!([3, 8].map(holding), [LEN, LEN]);
    }
    check(MAPPED);
    check(direct);
}

#[test]
fn a_first_pass_that_goes_through_the_file_gets_large_frames_after_a_while() {
    const LEN: usize = 256 * KIB;
    let ((file, _dir), pager) = (hole_of(24 * MIB), by_hand(48 * MIB));
    let tensors = Vec::from_iter((0..96).map(|at| MAPPED(&file, &pager, at * LEN..(at + 1) * LEN)));
    tensors.iter().for_each(|tensor| drop(tensor.read().unwrap()));
    assert_eq!((pager.stats().stalls, pager.stats().resident), (64 + 4, 24 * MIB));
}

#[test]
fn a_guard_on_a_row_holds_none_of_the_tensor_around_it() {
    fn check<B: Trackable<Target = [u8]>>(track: Mode<B>) {
        let bytes = noise(4 * MIB);
        let ((file, _dir), pager) = (cold_file_of(&bytes), by_hand(48 * MIB));
        let tensor = track(&file, &pager, 0..MIB);
        drop(tensor.read().unwrap());
        let row = tensor.read_range(MIB / 2..MIB / 2 + 160).unwrap();
        tensor.evict().unwrap();
        let all = std::ptr::slice_from_raw_parts(row.as_ptr().wrapping_sub(MIB / 2), MIB);
        assert_eq!((pager.stats().resident, resident(all)), (page_size(), page_size()));
        assert!(*row == bytes[MIB / 2..][..160] && *tensor.read().unwrap() == bytes[..MIB]);
    }
    alone(|| {
        check(MAPPED);
        check(direct);
    });
}

#[test]
fn a_dropped_tensor_leaves_only_the_pages_that_others_have() {
    fn check<B: Trackable<Target = [u8]>>(track: Mode<B>) {
        let ((file, _dir), pager) = (hole_of(4 * MIB), by_hand(48 * MIB));
        let places = [100..MIB + 100, MIB / 2..MIB / 2 + 9, MIB + 100..MIB + 200];
        let [large, inside, after] = places.map(|place| track(&file, &pager, place));
        drop(large.read().unwrap());
        drop(large);
        assert_eq!(pager.stats().resident, 2 * page_size());
        drop((inside.read().unwrap(), after.read().unwrap()));
        drop((inside, after));
        assert_eq!((pager.stats().resident, pager.stats().page_tables), (0, 0));
    }
    check(MAPPED);
    check(direct);
}

/// Prefetches rows, and returns how many steps and how many calls of `read` loading them took.
fn batch<B: Trackable<Target = [u8]>>(track: Mode<B>, start: usize) -> (usize, u64) {
    let bytes = noise(40 * MIB + 100);
    let ((file, _dir), pager) = (cold_file_of(&bytes), by_hand(24 * MIB));
    let (table, bytes) = (track(&file, &pager, start..bytes.len()), &bytes[start..]);
    // The last row ends with the file, inside a page.
    let mut ends = Vec::from_iter((0..256).map(|row| bytes.len() - row * 160_000));
    Rng::with_seed(1).shuffle(&mut ends);
    table.prefetch_ranges(ends.iter().map(|&end| end - 160..end)).unwrap();
    let calls = || proc_field("/proc/self/io", "syscr");
    let before = calls();
    let steps = (0..).take_while(|_| pager.advance().unwrap()).count();
    let calls = calls() - before;
    let is_right =
        |&end: &usize| *table.read_range(end - 160..end).unwrap() == bytes[end - 160..end];
    assert!(ends.iter().all(is_right) && pager.stats().stalls == 0);
    (steps, calls)
}

#[test]
fn prefetched_rows_are_read_many_at_a_time() {
    alone(|| {
        let shifted: Mode<_> = |file, pager, bytes| {
            file.direct::<u8>(pager, bytes.start as u64, bytes.len(), 64).unwrap()
        };
        for (steps, calls) in [batch(MAPPED, 0), batch(direct, 0), batch(shifted, 3)] {
            assert!(steps <= 20 && calls < 128, "{steps} steps, {calls} calls");
        }
        answer(libc::SYS_io_setup, Calls::All, libc::ENOSYS);
        assert!(batch(direct, 0).1 >= 256, "a sandbox can leave only plain reads");
    });
}

#[cfg(target_pointer_width = "64")]
fn scattered_rows<B: Trackable<Target = [u8]>>(track: Mode<B>) {
    const BUDGET: usize = 4 * MIB;
    const LEN: usize = 30 << 30;
    let ((file, _dir), pager) = (hole_of(LEN), Pager::new(BUDGET).unwrap());
    let (table, mut rng) = (track(&file, &pager, 0..LEN), Rng::with_seed(1));
    let tables = || proc_field("/proc/self/status", "VmPTE") as usize * KIB;
    let before = (tables(), crate::common::mappings().len());
    for _ in 0..6000 {
        let start = rng.usize(..LEN - 160);
        assert_eq!(table.read_range(start..start + 160).unwrap()[159], 0);
    }
    let (stats, tables) = (pager.stats(), tables() - before.0);
    assert!(stats.resident + tables <= BUDGET + BUDGET / 10, "{stats:?}, {tables} in tables");
    assert!(stats.resident >= BUDGET / 3 && stats.page_tables.abs_diff(tables) <= BUDGET / 10);
    assert!(crate::common::mappings().len() <= before.1 + 4200);
}

#[test]
#[cfg(target_pointer_width = "64")]
fn the_page_tables_of_scattered_rows_stay_inside_the_budget() {
    alone(|| {
        scattered_rows(MAPPED);
        scattered_rows(direct);
    });
}

fn report_an_old_version() {
    const UNAME26: libc::c_ulong = 0x0002_0000;
    // SAFETY: the call touches no memory.
    assert_ne!(unsafe { libc::personality(UNAME26) }, -1);
}

#[test]
#[cfg(target_pointer_width = "64")]
fn page_tables_are_freed_where_advice_is_not_known_to_free_them() {
    alone(|| {
        report_an_old_version();
        scattered_rows(MAPPED);
        scattered_rows(direct);
        answer(libc::SYS_mremap, Calls::With(3, libc::MREMAP_DONTUNMAP), libc::EINVAL);
        scattered_rows(MAPPED);
    });
}

fn evict_rows_without_moving_page_tables() {
    answer(libc::SYS_mremap, Calls::With(3, libc::MREMAP_DONTUNMAP), libc::EINVAL);
    let bytes = noise(9 * MIB);
    let ((file, _dir), pager) = (cold_file_of(&bytes), by_hand(24 * MIB));
    let (untracked, table) =
        (file.view::<u8>(7, 9 * MIB - 7).unwrap(), MAPPED(&file, &pager, 0..9 * MIB));
    for start in (0..9 * MIB).step_by(700_001) {
        assert!(*table.read_range(start..start + 160).unwrap() == bytes[start..][..160]);
        table.evict().unwrap();
        assert_eq!(resident(&*untracked), 0);
    }
    assert!(*untracked == bytes[7..]);
}

#[test]
fn weights_that_are_mapped_again_to_free_a_page_table_keep_their_bytes() {
    alone(|| {
        report_an_old_version();
        evict_rows_without_moving_page_tables();
    });
}

#[test]
fn a_sandbox_that_does_not_tell_the_version_or_the_ram_stops_nothing() {
    alone(|| {
        answer(libc::SYS_uname, Calls::All, libc::EPERM);
        answer(libc::SYS_sysinfo, Calls::All, libc::EPERM);
        evict_rows_without_moving_page_tables();
        let store = Anon::new(MIB).unwrap().prefault().unwrap();
        assert_eq!(resident(store.region().as_ptr()), MIB);
    });
}

#[test]
fn a_direct_scan_reuses_the_pages_of_the_frames_that_it_evicts() {
    alone(|| {
        let (on, unused): (libc::c_ulong, libc::c_ulong) = (1, 0);
        // SAFETY: the call touches no memory.
        assert_eq!(unsafe { libc::prctl(libc::PR_SET_THP_DISABLE, on, unused, unused, unused) }, 0);
        let bytes = noise(72 * MIB);
        let ((file, _dir), pager) = (cold_file_of(&bytes), by_hand(24 * MIB));
        let places = (0..24).map(|index| index * 3 * MIB..(index + 1) * 3 * MIB);
        let tensors = Vec::from_iter(places.map(|it| (direct(&file, &pager, it.clone()), it)));
        pager.set_order(tensors.iter().map(|(tensor, _)| tensor.id())).unwrap();
        let pass = || {
            let before = (page_faults(), pager.stats().bytes_read);
            for (tensor, place) in &tensors {
                assert!(*tensor.read().unwrap() == bytes[place.clone()]);
                while pager.advance().unwrap() {}
            }
            (page_faults() - before.0, (pager.stats().bytes_read - before.1) / page_size() as u64)
        };
        pass();
        let (faults, pages) = pass();
        // On 32 bits the frames at the ends of a mapping are short, and take fresh pages.
        assert!(faults < pages / 10, "{faults} faults for {pages} pages");
        answer(libc::SYS_mremap, Calls::With(3, libc::MREMAP_DONTUNMAP), libc::EINVAL);
        let (faults, pages) = pass();
        assert!(faults >= pages, "an old kernel clears fresh pages: {faults} for {pages}");
    });
}

#[test]
fn what_lies_between_the_parts_of_a_buffer_leaves_ram() {
    alone(|| {
        for budget in [8 * MIB, 24 * MIB] {
            let parts = || (0..8).map(|layer| layer * 6 * MIB + 100..(layer * 6 + 2) * MIB);
            let arena = Arena::new(Swap::new_in(disk_dir().path(), 64 * MIB).unwrap()).unwrap();
            let pager = by_hand(budget);
            let _earlier = pager.track(Buffer::<u8, _>::zeroed_in(4096, &arena).unwrap());
            let mut buffer = Buffer::<u8, _>::zeroed_in(48 * MIB, &arena).unwrap();
            buffer.fill(1);
            let swapped = pager.track_parts(buffer, parts()).unwrap();
            let (file, _dir) = crate::weights::file_of(&vec![1; 48 * MIB]);
            let whole = file.view::<u8>(0, 48 * MIB).unwrap();
            let weights = pager.track_parts(whole.clone(), parts()).unwrap();
            let held = resident(arena.store().region().as_ptr()) + resident(&*whole);
            assert!(held <= pager.stats().resident + budget / 20, "{held}, {:?}", pager.stats());
            for (part, weights) in swapped.iter().zip(&weights) {
                assert!(*part.read().unwrap() == *weights.read().unwrap());
            }
        }
    });
}
