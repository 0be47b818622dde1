//! Keeps memory that holds nothing out of core dumps.
//!
//! All of this is advice. If the kernel refuses it, a dump is larger or lacks a part, and the program
//! runs the same.
#![allow(unsafe_code, reason = "advises on mapped memory")]

use core::{
    ops::Range,
    ptr::NonNull,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use rustix::mm::Advice;

use super::memory::{self, HUGE_PAGE};

/// Memory of no more than this is dumped whole, which spares small arenas the system calls.
const SMALL: usize = 2 * HUGE_PAGE;

/// Leaves the whole pages of `memory` out of dumps, or puts them back, unless it is small.
///
/// # Safety
///
/// The caller owns `memory`.
pub(crate) unsafe fn set_dumped(memory: NonNull<[u8]>, dumped: bool) {
    if memory.len() > SMALL {
        // SAFETY: the caller's contract is the same.
        unsafe { advise(memory, dumped) };
    }
}

/// # Safety
///
/// The caller owns `memory`.
unsafe fn advise(memory: NonNull<[u8]>, dumped: bool) {
    // Miri, which can run a `Heap`, has no such call.
    if !cfg!(miri)
        && let Some(pages) = memory::whole_pages(memory)
    {
        let advice = if dumped { Advice::LinuxDoDump } else { Advice::LinuxDontDump };
        // SAFETY: the pages are the caller's, and the advice keeps their contents.
        let _ = unsafe { memory::advise(pages, advice) };
    }
}

/// Which parts of a store's region are dumped: those that are committed, in large steps.
#[derive(Debug)]
pub(crate) struct Dumped {
    /// Everything below this offset is dumped.
    below: AtomicUsize,
}

impl Dumped {
    /// For a region that is dumped whole, whatever is committed.
    pub(crate) const fn always() -> Self {
        Self { below: AtomicUsize::new(usize::MAX) }
    }

    /// Leaves `region` out of dumps until parts of it are [added](Self::add).
    ///
    /// # Safety
    ///
    /// The caller owns `region`, and passes it to every other method.
    pub(crate) unsafe fn new(region: NonNull<[u8]>) -> Self {
        if region.len() <= SMALL {
            return Self::always();
        }
        // SAFETY: the caller's contract is the same.
        unsafe { advise(region, false) };
        Self { below: AtomicUsize::new(0) }
    }

    /// # Safety
    ///
    /// `range` is in `region`. No other call is running.
    pub(crate) unsafe fn add(&self, region: NonNull<[u8]>, range: Range<usize>) {
        let (below, step) = (self.below.load(Relaxed), memory::advice_step(region));
        if range.end > below {
            let start = range.start / step * step;
            let end = range.end.next_multiple_of(step).min(region.len());
            // A `Heap` need not start on a page, and then a page lies across each end.
            let reach = memory::page_size() - 1;
            let around = start.saturating_sub(reach)..region.len().min(end + reach);
            // SAFETY: this lies in the caller's region.
            unsafe { advise(memory::part(region, around), true) };
            if start <= below {
                self.below.store(end, Relaxed);
            }
        }
    }

    /// # Safety
    ///
    /// As [`add`](Self::add).
    pub(crate) unsafe fn remove(&self, region: NonNull<[u8]>, range: Range<usize>) {
        let step = memory::advice_step(region);
        let steps = range.start.next_multiple_of(step)..range.end / step * step;
        if !steps.is_empty() && self.below.load(Relaxed) != usize::MAX {
            self.below.fetch_min(steps.start, Relaxed);
            // SAFETY: this lies in the caller's region.
            unsafe { advise(memory::part(region, steps), false) };
        }
    }
}
