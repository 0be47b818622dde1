//! Tells the process that made something from its forked children.
//!
//! The process id is not enough: the first process of every PID namespace is 1, and a child can
//! get the id of an ancestor that has ended. So each process also takes a generation number, and
//! keeps it in a page that `fork` wipes. Before Linux 4.14 nothing is wiped, and only the id counts.
#![allow(unsafe_code, reason = "keeps a number in a page of its own")]

use core::{
    ptr,
    sync::atomic::{
        AtomicPtr, AtomicUsize,
        Ordering::{Relaxed, SeqCst},
    },
};

use rustix::{
    mm::Advice,
    process::{Pid, getpid},
};

use super::memory;
use crate::{Error, sys};

/// One process. A child has a copy of the value, for which `is_current` is false.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Process {
    id: Pid,
    generation: usize,
    slot: &'static AtomicUsize,
}

impl Process {
    pub(crate) fn current() -> Result<Self, Error> {
        // A child inherits this count, so its number is above those of all its ancestors.
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        let slot = wiped_slot()?;
        if slot.load(SeqCst) == 0 {
            // If another thread comes first, its number is as good.
            let _ = slot.compare_exchange(0, TAKEN.fetch_add(1, SeqCst) + 1, SeqCst, SeqCst);
        }
        Ok(Self { id: getpid(), generation: slot.load(SeqCst), slot })
    }

    pub(crate) fn is_current(&self) -> bool {
        self.has_this_memory() && self.id == getpid()
    }

    /// As `is_current`, in one load. Before Linux 4.14 it is also true in a child.
    #[inline]
    pub(crate) fn has_this_memory(&self) -> bool {
        // The number was set before this value was made, and changes only in a child.
        self.slot.load(Relaxed) == self.generation
    }
}

/// The one number of the process that is 0 again in a forked child.
fn wiped_slot() -> Result<&'static AtomicUsize, Error> {
    static SLOT: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::null_mut());
    if SLOT.load(SeqCst).is_null() {
        let page = memory::map_private(ptr::null_mut(), memory::page_size())?;
        // SAFETY: the page is ours, and nothing uses it yet.
        let advised = unsafe { memory::advise(page, Advice::LinuxWipeOnFork) }
            .or_else(|error| if sys::is_missing(&error) { Ok(()) } else { Err(error) });
        let publish =
            || SLOT.compare_exchange(ptr::null_mut(), page.as_ptr().cast(), SeqCst, SeqCst);
        if advised.is_err() || publish().is_err() {
            // SAFETY: no one else has seen the page.
            unsafe { memory::unmap(page) };
        }
        advised?;
    }
    // SAFETY: a published page is aligned, began as zeros, and is never unmapped.
    Ok(unsafe { &*SLOT.load(SeqCst) })
}
