//! Counts what each thread takes from the global allocator.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// The bytes that were allocated, less those that were freed.
    pub held: isize,
    /// The most that `held` has been. Growing a block counts as making a copy of it.
    pub peak: isize,
    /// The bytes of all allocations.
    pub total: usize,
}

thread_local! {
    static USAGE: Cell<Usage> = const { Cell::new(Usage { held: 0, peak: 0, total: 0 }) };
}

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

fn count(bytes: isize) {
    let Usage { held, peak, total } = USAGE.get();
    let total = total.wrapping_add(bytes.max(0) as usize);
    USAGE.set(Usage { held: held + bytes, peak: peak.max(held + bytes), total });
}

// SAFETY: every call goes to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Runs `work`, and tells what it took on this thread.
pub fn measure<R>(work: impl FnOnce() -> R) -> (R, Usage) {
    USAGE.set(Usage::default());
    (work(), USAGE.get())
}
