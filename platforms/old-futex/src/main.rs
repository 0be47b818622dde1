//! A thread that sleeps on the default lock must get it, where the call `futex_time64` is missing.
//!
//! With stowage's `std` the call kills the process, as it does on an older Android. Without, it fails
//! as it does before Linux 5.1. Build this for 32-bit x86 or ARM.

use std::{fs, io, sync::mpsc, thread};

use stowage::{DefaultLock, lock_api::Mutex};

const FUTEX_TIME64: u32 = 422;

fn refuse_the_new_call() {
    let missing = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
    let answer = if cfg!(feature = "std") { libc::SECCOMP_RET_KILL_PROCESS } else { missing };
    let op = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        op(libc::BPF_JMP | libc::BPF_JEQ, FUTEX_TIME64, 1),
        op(libc::BPF_RET, answer, 0),
        op(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the calls only read `program`.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
        libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER as usize, &raw const program)
    };
    assert_eq!(installed, 0, "seccomp: {}", io::Error::last_os_error());
}

fn main() {
    assert_eq!(usize::BITS, 32, "only 32-bit programs have two futex calls");
    // SAFETY: the call touches no memory. Its signal ends a run in which the sleeper never wakes.
    unsafe { libc::alarm(30) };
    refuse_the_new_call();

    static COUNT: Mutex<DefaultLock, u32> = Mutex::new(0);
    for _ in 0..100 {
        let (held, (tell, told)) = (COUNT.lock(), mpsc::channel());
        let sleeper = thread::spawn(move || {
            tell.send(fs::canonicalize("/proc/thread-self/stat").unwrap()).unwrap();
            *COUNT.lock() += 1;
        });
        let stat = told.recv().unwrap();
        while !fs::read_to_string(&stat).unwrap().contains(") S ") {
            thread::yield_now();
        }
        drop(held);
        sleeper.join().unwrap();
    }
    println!("{} sleepers got the lock", *COUNT.lock());
}
