//! What an arena costs the system: file pages, files, and its own creation.

use std::{
    alloc::Layout,
    convert::identity,
    fs::{self, File},
    hint::black_box,
    os::fd::AsRawFd,
    ptr::NonNull,
    time::Instant,
};

use stowage::{
    Allocator, Arena, BackingStore, Error, LocalArena,
    backends::{Anon, Heap, Shm, TmpFile},
};

use crate::{
    churn::{CAPACITY, Churn, Trace},
    peers::{NAMES, Peer, Region, local, with_peers},
    report::Table,
    timing::{case, compare},
};

fn map(file: &File, len: usize) -> Region {
    file.set_len(len as u64).unwrap();
    Region::map(len, libc::MAP_SHARED, file.as_raw_fd())
}

/// A figure of `/proc/self/status`, in KiB.
pub fn status(name: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    line.trim_matches([':', ' ', '\t', 'k', 'B']).parse().unwrap()
}

/// The KiB of shared pages that one pass of tensor churn maps in, with no write by the user.
fn touched_by<P: Peer>(peer: P) -> f64 {
    let (trace, before) = (Trace::tensor(), status("RssShmem"));
    let mut churn = Churn::new(peer, &trace);
    churn.pass(|_| ());
    status("RssShmem") - before
}

pub fn dirtied() -> Table {
    let sparse = || map(&tempfile::tempfile_in("/dev/shm").unwrap(), CAPACITY);
    let mut row = with_peers!(sparse(), identity, |peer| touched_by(peer));
    let ours = touched_by(local(TmpFile::new_in("/dev/shm", CAPACITY)));
    row.insert(0, ours);
    let mut table = Table::new("KiB of file pages touched", &NAMES[..4]);
    table.row("100,000 tensor steps on tmpfs", row).target("0", ours, ours == 0.0);
    table
}

pub fn reuse() -> Table {
    const BYTES: usize = 150_000;
    let write = |block: NonNull<u8>| {
        // SAFETY: every block here has `BYTES` bytes.
        unsafe { block.write_bytes(1, BYTES) };
        black_box(block);
    };
    let mut table = Table::new("µs per 150 KB tensor", &["warm arena", "new file"]);
    let disk = env!("CARGO_TARGET_TMPDIR");
    for (title, directory) in [("On tmpfs", "/dev/shm"), ("On disk", disk)] {
        let arena = Arena::new(TmpFile::new_in(directory, 64 << 20).unwrap()).unwrap();
        let layout = Layout::from_size_align(BYTES, 64).unwrap();
        let ours = case(|| {
            let block = arena.allocate(layout).unwrap().cast();
            write(block);
            // SAFETY: the block has just been allocated with this layout.
            unsafe { arena.deallocate(block, layout) };
        });
        let theirs = case(|| {
            let region = map(&tempfile::tempfile_in(directory).unwrap(), BYTES);
            write(NonNull::new(region.start()).unwrap());
        });
        let times = compare(title, 1000, [ours, theirs]);
        let speed_up = times[1] / times[0];
        table.row(title, times).target("≥ 20 × faster", speed_up, speed_up >= 20.0);
    }
    table
}

/// Makes 10,000 arenas, with one written block in each.
fn many<S: BackingStore>(store: impl Fn() -> Result<S, Error>) -> Vec<f64> {
    const COUNT: usize = 10_000;
    let memory = || status("VmRSS") + status("VmPTE");
    #[cfg(target_env = "gnu")]
    // SAFETY: it only gives free memory back, which would otherwise hide what the arenas take.
    unsafe {
        libc::malloc_trim(0)
    };
    let (before, start) = (memory(), Instant::now());
    let new = |_| {
        let arena = LocalArena::new(store().unwrap()).unwrap();
        stowage::Box::leak(stowage::Box::new_in([1_u8; 64], &arena));
        arena
    };
    let arenas: Vec<_> = (0..COUNT).map(new).collect();
    let (making, taken, start) = (start.elapsed(), memory() - before, Instant::now());
    drop(arenas);
    let totals = [making.as_secs_f64() * 1e6, start.elapsed().as_secs_f64() * 1e6, taken];
    totals.map(|total| total / COUNT as f64).to_vec()
}

pub fn many_arenas() -> Table {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: both calls get a valid `rlimit`.
    unsafe {
        libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
        limit.rlim_cur = limit.rlim_max;
        libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
    }
    let mut table =
        Table::new("Each of 10,000 arenas", &["µs to make", "µs to drop", "KiB of RSS"]);
    table.row("4 KiB `Heap`", many(|| Heap::new(4 << 10)));
    table.row("64 KiB `Anon`", many(|| Anon::new(64 << 10)));
    table.row("1 MiB `Anon`", many(|| Anon::new(1 << 20)));
    table.row("64 KiB `Shm`", many(|| Shm::new(64 << 10)));
    table
}
