//! Timers, `fork`, `exec` and `kill -9`.

use std::{
    alloc::Layout,
    fs,
    io::{self, BufRead, BufReader, Read},
    os::unix::process::{CommandExt, ExitStatusExt},
    panic::{self, AssertUnwindSafe},
    path::Path,
    process::{Command, Stdio},
    ptr::NonNull,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use stowage::{
    Allocator, Arena, BackingStore, Buffer, Builder, Bump, DefaultLock, ErrorKind,
    backends::{Anon, Shm, Swap, TmpFile},
    check::{Failing, Faults},
    lock_api::{GuardNoSend, RawMutex},
};

use crate::{
    common::{self, MIB, alone},
    exhaustion::{all_are, fill, reserve},
};

fn file_arenas(dir: &Path, capacity: usize) -> [Arena<Box<dyn BackingStore>>; 3] {
    let stores: [Box<dyn BackingStore>; 3] = [
        Box::new(Shm::new(capacity).unwrap()),
        Box::new(TmpFile::new_in(dir, capacity).unwrap()),
        Box::new(Swap::new_in(dir, capacity).unwrap()),
    ];
    stores.map(|store| Arena::new(store).unwrap())
}

/// Runs `body` on a forked child's copy of `state`, and returns the parent's. For use in `alone`.
fn in_forked_child<T>(state: T, body: impl FnOnce(T)) -> T {
    let mut status = 0;
    // SAFETY: the only other thread waits for this one, and the child never returns from here.
    unsafe {
        match libc::fork() {
            0 => libc::_exit(panic::catch_unwind(AssertUnwindSafe(|| body(state))).is_err().into()),
            child => assert_eq!(libc::waitpid(child, &mut status, 0), child),
        }
    }
    assert_eq!(status, 0, "the child failed");
    state
}

#[test]
fn a_large_commit_finishes_under_a_fast_timer() {
    static TICKS: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn tick(_: i32) {
        TICKS.fetch_add(1, Relaxed);
    }

    // A child has one thread, so every tick interrupts the commit's own.
    let commit = |()| {
        let every = libc::timeval { tv_sec: 0, tv_usec: 1000 };
        let timer = libc::itimerval { it_interval: every, it_value: every };
        let dir = common::disk_dir();
        let arenas = file_arenas(dir.path(), 256 * MIB);
        // SAFETY: the handler only counts. No `SA_RESTART`, so that calls do fail with `EINTR`.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = tick as extern "C" fn(i32) as usize;
            assert_eq!(libc::sigaction(libc::SIGALRM, &action, std::ptr::null_mut()), 0);
            assert_eq!(libc::setitimer(libc::ITIMER_REAL, &timer, std::ptr::null_mut()), 0);
        }
        for arena in arenas {
            let block = reserve(&arena, 256 * MIB).unwrap();
            assert!(common::stored_bytes(block.as_ptr()) >= 256 * MIB);
        }
        assert!(TICKS.load(Relaxed) > 0);
    };
    alone(|| in_forked_child((), commit));
}

#[test]
fn a_forked_child_that_frees_trims_and_drops_leaves_the_parents_data() {
    alone(|| {
        for arena in file_arenas(common::disk_dir().path(), 256 * MIB) {
            let arena = arena.into_handle();
            let mut block = Buffer::<u8, _>::zeroed_in(4 * MIB, arena.clone()).unwrap();
            block.fill(0x77);
            let (_, block) = in_forked_child((arena, block), |(arena, block)| {
                let own = map_at(block.as_ptr());
                drop(block);
                assert_eq!(arena.trim().unwrap_err().kind(), ErrorKind::Forked);
                assert!(stowage::Vec::<u8, _>::new_in(&arena).try_reserve(200 * MIB).is_err());
                assert_eq!(arena.last_error().unwrap().kind(), ErrorKind::Forked);
                drop(arena);
                // SAFETY: the page is the child's own, unless the drop has wrongly unmapped it.
                assert_eq!(unsafe { own.read_volatile() }, 1);
            });
            assert!(all_are(&block, 0x77));
        }
    });
}

/// A lock that counts how often it is taken.
struct Counted(DefaultLock);

static LOCKINGS: AtomicUsize = AtomicUsize::new(0);

// SAFETY: a real lock does the excluding.
unsafe impl RawMutex for Counted {
    const INIT: Self = Self(DefaultLock::INIT);

    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        LOCKINGS.fetch_add(1, Relaxed);
        self.0.lock();
    }

    fn try_lock(&self) -> bool {
        self.0.try_lock()
    }

    unsafe fn unlock(&self) {
        // SAFETY: the caller holds the lock.
        unsafe { self.0.unlock() }
    }
}

/// Leaves free blocks in committed memory, and returns live ones.
fn used<A: Allocator>(allocator: &A) -> [stowage::Vec<u8, &A>; 2] {
    let blocks = || [100, 5000].map(|size| stowage::Vec::with_capacity_in(size, allocator));
    let [live, _freed] = [blocks(), blocks()];
    live
}

fn assert_refuses(allocator: &impl Allocator) {
    for size in [100, 5000] {
        let layout = Layout::array::<u8>(size).unwrap();
        assert!(allocator.allocate(layout).is_err() && allocator.allocate_zeroed(layout).is_err());
    }
}

/// Any thread that the child lacks may have held a lock, so taking one could hang.
#[test]
fn a_forked_child_is_refused_every_block_and_takes_no_lock() {
    alone(|| {
        let store: Box<dyn BackingStore> = Box::new(Shm::new(MIB).unwrap());
        let store = Failing::new(store, Faults::never());
        let arena = Builder::new().record_sizes().build_with_lock::<Counted, _>(store).unwrap();
        let (cache, bump) = (arena.cache(), Bump::new(Shm::new(MIB).unwrap()).unwrap());
        let blocks = (used(&arena), used(&cache), used(&bump));
        in_forked_child(blocks, |(mut own, cached, mut bumped)| {
            let lockings = LOCKINGS.load(Relaxed);
            assert_refuses(&arena);
            assert_refuses(&cache);
            assert_refuses(&bump);
            assert!(own[1].try_reserve(5001).is_err() && bumped[1].try_reserve(5001).is_err());
            own[0].shrink_to(10);
            let sized = arena.usable_size(NonNull::from(&own[1][..]).cast()).err();
            drop((own, cached, bumped));
            cache.flush();
            arena.set_commit_limit(None);
            assert_eq!(arena.stats().largest_free, 0);
            let (trimmed, verified) = (arena.trim().err(), arena.verify().err());
            for error in [arena.last_error(), bump.last_error(), sized, trimmed, verified] {
                assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Forked));
            }
            assert_eq!(LOCKINGS.load(Relaxed), lockings);
        });
    });
}

/// Forks into a new PID namespace, where the child has the id 1.
fn as_process_1<T>(state: T, body: impl FnOnce(T)) -> T {
    // SAFETY: the call touches no memory.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWPID) }, 0, "{}", io::Error::last_os_error());
    in_forked_child(state, |state| {
        assert_eq!(std::process::id(), 1);
        body(state);
    })
}

#[test]
#[ignore = "needs root to make PID namespaces"]
fn a_child_with_its_parents_process_id_leaves_the_parents_data() {
    let parent = |()| {
        let arena = Arena::new(Shm::new(4 * MIB).unwrap()).unwrap();
        let mut block = reserve(&arena, MIB).unwrap();
        fill(&mut block, 0x77);
        let block = as_process_1(block, |block| {
            // A store of its own works, and does not make it the owner of the other.
            fill(&mut reserve(&Arena::new(Shm::new(MIB).unwrap()).unwrap(), MIB).unwrap(), 1);
            drop(block);
            assert_eq!(arena.trim().map_err(|error| error.kind()), Err(ErrorKind::Forked));
        });
        assert!(all_are(&block, 0x77));
    };
    // A process whose namespace for children has ended can start nothing more.
    alone(|| in_forked_child((), |()| as_process_1((), parent)));
}

/// Maps a page at `address`, which must be free, and sets its first byte to 1.
fn map_at(address: *const u8) -> *mut u8 {
    let (prot, flags) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: without `MAP_FIXED` the kernel takes only unused addresses, and the write is to them.
    unsafe {
        let page = libc::mmap(address as _, 1, prot, flags, -1, 0).cast::<u8>();
        assert_eq!(page.cast_const(), address, "the child has inherited the mapping");
        page.write(1);
        page
    }
}

#[test]
fn evicting_in_a_forked_child_leaves_its_own_memory_alone() {
    alone(|| {
        let arena = Arena::new(Swap::new_in(common::disk_dir().path(), MIB).unwrap()).unwrap();
        let block = reserve(&arena, MIB).unwrap();
        in_forked_child((), |()| {
            // SAFETY: the page is the child's own.
            let own = unsafe { &*map_at(block.as_ptr()) };
            assert_eq!(arena.store().evict(own).unwrap_err().kind(), ErrorKind::Forked);
            assert_eq!(arena.store().load(own).unwrap_err().kind(), ErrorKind::Forked);
            assert_eq!(*std::hint::black_box(own), 1);
        });
    });
}

#[test]
fn a_forked_child_gets_a_working_copy_of_anon() {
    alone(|| {
        let arena = Arena::new(Anon::new(16 * MIB).unwrap()).unwrap();
        let mut block = reserve(&arena, 4 * MIB).unwrap();
        fill(&mut block, 0x77);
        let block = in_forked_child(block, |block| {
            assert!(all_are(&block, 0x77));
            drop(block);
            assert_eq!(arena.trim(), Ok(4 * MIB));
            fill(&mut reserve(&arena, 16 * MIB).unwrap(), 1);
        });
        assert!(all_are(&block, 0x77));
    });
}

#[test]
fn a_spawned_command_works_and_inherits_no_store() {
    let dir = common::disk_dir();
    let arenas = file_arenas(dir.path(), MIB);
    let mut blocks = arenas.each_ref().map(|arena| reserve(arena, MIB).unwrap());
    blocks.iter_mut().for_each(|block| fill(block, 5));
    for forks in [false, true] {
        let mut command = Command::new("ls");
        command.args(["-l", "/proc/self/fd/"]).env("PATH", std::env::var_os("PATH").unwrap());
        if forks {
            // SAFETY: the hook does nothing. Having one makes `std` use `fork`.
            unsafe { command.pre_exec(|| Ok(())) };
        }
        let output = command.output().unwrap();
        let listing = String::from_utf8_lossy(&output.stdout);
        assert!(listing.contains("pipe:"), "{output:?}");
        assert!(
            !listing.contains("memfd:stowage") && !listing.contains(dir.path().to_str().unwrap())
        );
    }
    assert!(blocks.iter().all(|block| all_are(block, 5)));
}

#[test]
fn kill_9_leaves_no_file() {
    const DIR: &str = "STOWAGE_TEST_VICTIM_DIR";
    if let Some(dir) = std::env::var_os(DIR) {
        let arenas = file_arenas(dir.as_ref(), MIB);
        arenas.iter().for_each(|arena| fill(&mut reserve(arena, MIB).unwrap(), 1));
        println!("ready");
        // The pipe closes only if the parent has failed.
        let _ = io::stdin().read(&mut [0]);
        panic!("not killed");
    }
    let dir = common::disk_dir();
    let mut command = common::rerun();
    command.env(DIR, dir.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));

    let open = fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap();
    let open = open.filter_map(|fd| fd.unwrap().path().read_link().ok());
    let home = dir.path().canonicalize().unwrap();
    assert_eq!(open.filter(|file| file.starts_with(&home)).count(), 2);

    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGKILL));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
}
