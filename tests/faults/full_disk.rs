//! A filesystem that is really full. `.ci/filesystems` makes small ones and runs these on each.
//!
//! `STOWAGE_FULL_DIR` is a directory on a filesystem of at most 1 GiB that nothing else uses.

use std::{
    fs::File,
    io::{self, Seek, Write},
    path::{Path, PathBuf},
    sync::Mutex,
};

use stowage::{
    Arena, BackingStore, Buffer, Capabilities, ErrorKind,
    backends::{Swap, TmpFile},
};

use crate::{
    common::{self, MIB},
    exhaustion::{all_are, fill, reserve, run_out},
};

const CAPACITY: usize = 1 << 30;

/// Runs `test` on each store that the directory can hold, one test at a time.
fn on_the_small_filesystem(test: impl Fn(&Arena<Box<dyn BackingStore>>, &Path)) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let dir = PathBuf::from(std::env::var_os("STOWAGE_FULL_DIR").expect("set STOWAGE_FULL_DIR"));
    let run = |store: Box<dyn BackingStore>| {
        test(&Arena::new(store).unwrap(), &dir);
        settle(&dir);
    };
    run(Box::new(TmpFile::new_in(&dir, CAPACITY).unwrap()));
    if !common::is_ram(&dir) {
        run(Box::new(Swap::new_in(&dir, CAPACITY).unwrap()));
    }
}

/// Writes everything out, and waits for the space that xfs and btrfs free in the background.
fn settle(dir: &Path) {
    let dir = File::open(dir).unwrap();
    for _ in 0..2 {
        // SAFETY: the call touches no memory.
        let synced = unsafe { libc::syncfs(std::os::fd::AsRawFd::as_raw_fd(&dir)) };
        assert_eq!(synced, 0, "write-back failed: {}", io::Error::last_os_error());
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
}

/// A file that takes all but about `len` bytes of the filesystem.
fn leave_only(len: usize, dir: &Path) -> File {
    let mut file = tempfile::tempfile_in(dir).unwrap();
    take_the_rest(&file);
    file.set_len(file.metadata().unwrap().len().saturating_sub(len as u64)).unwrap();
    file.seek(io::SeekFrom::End(0)).unwrap();
    settle(dir);
    file
}

/// Takes every byte that is left for `file`, as another program would.
fn take_the_rest(mut file: &File) {
    let data: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(MIB).collect();
    // Syncing frees what the filesystem had set aside for the worst case.
    for len in [MIB, 4096, 4096] {
        let error = (0..CAPACITY / len).find_map(|_| file.write_all(&data[..len]).err());
        assert_eq!(error.expect("the filesystem is too large").kind(), io::ErrorKind::StorageFull);
        let _ = file.sync_all();
    }
}

/// Drops the clean pages of the store's file, so that the next read comes from the disk.
fn forget_pages(store: &dyn BackingStore) {
    let region = store.region();
    let file = File::open(common::file_at(region.as_ptr())).unwrap();
    file.sync_all().unwrap();
    // SAFETY: the file keeps the contents of a shared mapping.
    unsafe {
        libc::madvise(region.as_ptr().cast(), region.len(), libc::MADV_DONTNEED);
        libc::posix_fadvise(
            std::os::fd::AsRawFd::as_raw_fd(&file),
            0,
            0,
            libc::POSIX_FADV_DONTNEED,
        );
    }
}

#[test]
#[ignore = "fills a filesystem; run by .ci/filesystems"]
fn full_disk_is_an_error_not_a_signal() {
    on_the_small_filesystem(|arena, dir| {
        // Every page fault on a full btrfs waits for a flush, so leave the arena few pages.
        let other = leave_only(arena.store().granule().max(8 * MIB) * 2, dir);
        run_out(arena, ErrorKind::StorageFull, || take_the_rest(&other));
        assert_eq!(arena.last_error().unwrap().errno(), Some(libc::ENOSPC));
    });
}

#[test]
#[ignore = "fills a filesystem; run by .ci/filesystems"]
fn blocks_between_holes_can_be_rewritten_after_another_writer_fills_the_disk() {
    on_the_small_filesystem(|arena, dir| {
        // Trimming the gaps puts a hole as close to each block as the store ever allows.
        let gap = 2 * arena.store().granule() + 12_345;
        let pairs = [5_000, 300_000, 70_000].map(|len| (reserve(arena, len), reserve(arena, gap)));
        let mut blocks = pairs.map(|(block, _)| block.unwrap());
        assert!(arena.trim().unwrap() > 0);

        let other = tempfile::tempfile_in(dir).unwrap();
        for byte in 1..4 {
            take_the_rest(&other);
            blocks.iter_mut().for_each(|block| fill(block, byte));
            forget_pages(arena.store());
            assert!(blocks.iter().all(|block| all_are(block, byte)));
        }
    });
}

#[test]
#[ignore = "fills a filesystem; run by .ci/filesystems"]
fn trimmed_storage_is_reserved_again_before_it_is_reused() {
    on_the_small_filesystem(|arena, dir| {
        let len = arena.store().granule().max(4 * MIB);
        fill(&mut reserve(arena, len).unwrap(), 0xff);
        assert_eq!(arena.trim(), Ok(len));
        settle(dir);

        let other = tempfile::tempfile_in(dir).unwrap();
        take_the_rest(&other);
        assert!(reserve(arena, len).is_none());
        assert_eq!(arena.last_error().unwrap().kind(), ErrorKind::StorageFull);
        assert_eq!(arena.stats().committed, 0);

        other.set_len(0).unwrap();
        (&other).rewind().unwrap();
        settle(dir);
        let mut again = Buffer::<u8, _>::zeroed_in(len, arena).unwrap();
        take_the_rest(&other);
        assert!(all_are(&again, 0));
        again.fill(1);
        forget_pages(arena.store());
        assert!(all_are(&again, 1));
    });
}

#[test]
#[ignore = "needs to know the filesystem; run by .ci/filesystems"]
fn capabilities_say_what_the_filesystem_guarantees() {
    on_the_small_filesystem(|arena, dir| {
        let mounts = std::fs::read_to_string("/proc/self/mounts").unwrap();
        let dir = dir.canonicalize().unwrap();
        let mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let above = mounts.filter(|mount| dir.starts_with(mount[1]));
        let expected = match above.max_by_key(|mount| mount[1].len()).unwrap()[2] {
            "tmpfs" => Capabilities::RESERVES | Capabilities::RAM,
            "ext2" | "ext4" | "xfs" | "f2fs" => Capabilities::RESERVES,
            _ => Capabilities::empty(),
        };
        assert_eq!(arena.store().capabilities(), expected | Capabilities::DECOMMIT);
    });
}
