//! A lock that interrupt handlers may take, on a single core.
//!
//! With the default spinlock, a handler that interrupted the holder would wait for ever.

use core::sync::atomic::{AtomicBool, Ordering};

use cortex_m::{interrupt, register::primask};
use stowage::lock_api::{GuardNoSend, RawMutex};

/// Masks interrupts while it is held. Nested locks are released in reverse order, as an arena does.
pub struct InterruptLock {
    held: AtomicBool,
    /// Whether interrupts were enabled before the lock was taken.
    unmask: AtomicBool,
}

// SAFETY: there is one core, and nothing that can be masked runs while `held` is tested and set.
// The program takes no lock in the NMI or HardFault handler.
unsafe impl RawMutex for InterruptLock {
    const INIT: Self = Self { held: AtomicBool::new(false), unmask: AtomicBool::new(false) };

    type GuardMarker = GuardNoSend;

    fn lock(&self) {
        assert!(self.try_lock(), "the lock's holder took it again");
    }

    fn try_lock(&self) -> bool {
        let unmask = primask::read().is_active();
        interrupt::disable();
        if self.held.load(Ordering::Acquire) {
            return false;
        }
        self.held.store(true, Ordering::Relaxed);
        self.unmask.store(unmask, Ordering::Relaxed);
        true
    }

    unsafe fn unlock(&self) {
        self.held.store(false, Ordering::Release);
        if self.unmask.load(Ordering::Relaxed) {
            // SAFETY: interrupts were enabled when the lock was taken, so this ends no outer
            // critical section.
            unsafe { interrupt::enable() };
        }
    }
}
