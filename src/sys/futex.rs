//! Sleeping on a word of this process's memory.
//!
//! On 32 bits, rustix's libc backend makes the call `futex_time64`, which came with Linux 5.1. On an
//! older kernel it can sleep but not wake, and an Android that does not know the call kills the
//! process. So the old call is made through libc where that is known to be linked.

pub(crate) use calls::{wait, wake_one};

#[cfg(all(
    any(target_arch = "arm", target_arch = "x86"),
    any(feature = "std", target_os = "android")
))]
#[allow(unsafe_code, reason = "calls C")]
mod calls {
    use core::{
        ffi::{c_int, c_long, c_void},
        ptr,
        sync::atomic::AtomicU32,
    };

    /// The same on both architectures.
    const SYS_FUTEX: c_long = 240;
    const WAIT_PRIVATE: c_int = 128;
    const WAKE_PRIVATE: c_int = 129;

    // SAFETY: this is its signature in every libc for Linux.
    unsafe extern "C" {
        fn syscall(number: c_long, ...) -> c_long;
    }

    fn futex(word: &AtomicU32, operation: c_int, value: u32) {
        // SAFETY: the word is alive, both operations at most read it, and there is no time-out.
        unsafe { syscall(SYS_FUTEX, word.as_ptr(), operation, value, ptr::null::<c_void>()) };
    }

    /// Sleeps if `word` is `value`. A signal or a changed word ends the wait, so callers look again.
    pub fn wait(word: &AtomicU32, value: u32) {
        futex(word, WAIT_PRIVATE, value);
    }

    /// Wakes one thread that sleeps on `word`.
    #[cold]
    pub fn wake_one(word: &AtomicU32) {
        futex(word, WAKE_PRIVATE, 1);
    }
}

#[cfg(not(all(
    any(target_arch = "arm", target_arch = "x86"),
    any(feature = "std", target_os = "android")
)))]
mod calls {
    use core::sync::atomic::AtomicU32;

    use rustix::thread::futex::{self, Flags, Timespec};

    /// How long a thread sleeps that no one can wake.
    const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

    /// Sleeps if `word` is `value`. The wait can end early, so callers look again.
    pub fn wait(word: &AtomicU32, value: u32) {
        let can_be_woken = cfg!(target_pointer_width = "64")
            || futex::wake(&AtomicU32::new(0), Flags::PRIVATE, 1).is_ok();
        let _ = futex::wait(word, Flags::PRIVATE, value, (!can_be_woken).then_some(&NAP));
    }

    /// Wakes one thread that sleeps on `word`.
    #[cold]
    pub fn wake_one(word: &AtomicU32) {
        // Where this fails, sleepers wake by themselves.
        let _ = futex::wake(word, Flags::PRIVATE, 1);
    }
}
