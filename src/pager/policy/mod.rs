//! Decides what to load and what to evict. It does no I/O and knows no threads: it hands out
//! [`Job`]s and is told how they ended.
//!
//! A frame is counted from before its load until after its eviction, and a load starts only if it
//! fits, so the budget holds at every moment. Pinned bytes never exceed the budget, so a pinned
//! range can always be loaded once the running jobs have ended.

mod jobs;

use alloc::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    vec::Vec,
};
use core::{
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

pub(super) use jobs::{Job, Next};

use super::{
    Pages,
    frames::{Extent, Frame, Frames, Key, Presence},
    learner::{Learner, is_near},
    order::{Id, Order, Step},
};
use crate::{Error, ErrorKind};

/// A pager's counters. Bytes are counted in whole frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Bytes that count against the budget now.
    pub resident: usize,
    /// The most that `resident` has been.
    pub peak_resident: usize,
    /// Uses that found their range in RAM.
    pub hits: u64,
    /// Uses that had to wait for their range.
    pub stalls: u64,
    /// The time spent in those waits. It stays zero without `std`.
    pub time_stalled: Duration,
    /// Bytes loaded from storage. The kernel skips any that it still had in its cache.
    pub bytes_read: u64,
    /// Bytes evicted after a write guard or before their first eviction. The kernel skips pages
    /// that did not change, and its own write-back of resident pages is not counted.
    pub bytes_written: u64,
}

/// What is known of a frame when a range over it is tracked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// Never written.
    Blank,
    /// Written by its owner, and perhaps not yet to storage.
    Filled,
    /// Part of a read-only file.
    Stored,
}

struct Tracking {
    extent: Extent,
    pins: usize,
}

#[derive(Default)]
pub(super) struct Policy {
    budget: usize,
    look_ahead: u64,
    entries: BTreeMap<Id, Tracking>,
    /// Tells this pager's ids from those of others.
    serial: usize,
    issued: u64,
    frames: Frames,
    /// `None` once an order has been given.
    learner: Option<Learner>,
    latest: Option<Id>,
    /// The bytes that the order's steps bring in, summed up to each step and to the lap's end.
    reach: Vec<u64>,
    /// The steps before this time need no loading ahead.
    scanned: u64,
    hints: VecDeque<Id>,
    /// A failure that no caller has been told of.
    pub error: Option<Error>,
    pub stats: Stats,
    /// Tells the workers to end.
    #[cfg(feature = "std")]
    pub closed: bool,
}

impl Policy {
    pub fn new(budget: usize, look_ahead: usize) -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        let (serial, learner) = (MADE.fetch_add(1, Relaxed), Some(Learner::default()));
        Self { budget, look_ahead: look_ahead as u64, serial, learner, ..Self::default() }
    }

    pub fn stats(&self) -> Stats {
        // A buffer that was filled before it was tracked counts once there is room for it.
        let resident = self.frames.resident.min(self.budget);
        Stats { resident, peak_resident: self.stats.peak_resident.max(resident), ..self.stats }
    }

    pub fn is_busy(&self, extent: &Extent) -> bool {
        self.frames.of(extent).any(|(_, frame)| frame.is_busy())
    }

    /// Whether using `extent` would read from storage.
    pub fn would_read(&self, extent: &Extent) -> bool {
        self.frames.of(extent).any(|(_, frame)| frame.stored && frame.presence == Presence::Absent)
    }

    /// Starts to track `extent`, which is not busy. `origins` has one item for each frame.
    pub fn track(&mut self, extent: &Extent, pages: &Arc<dyn Pages>, origins: &[Origin]) -> Id {
        self.frames.clock += 1;
        let clock = self.frames.clock;
        for (key, &origin) in extent.keys().zip(origins) {
            self.frames.join(key, extent.frame.min(extent.bytes.end - key.1), pages);
            self.frames.update(key, |frame| {
                let is_new = frame.users == 1;
                frame.last_use = clock;
                frame.dirty |= origin == Origin::Filled;
                frame.stored |= origin == Origin::Stored;
                let may_be_cached = origin == Origin::Filled || origin == Origin::Stored && is_new;
                if may_be_cached && frame.presence == Presence::Absent {
                    frame.presence = Presence::Partial;
                }
            });
        }
        self.issued += 1;
        let id = Id(self.serial, self.issued);
        self.entries.insert(id, Tracking { extent: extent.clone(), pins: 0 });
        id
    }

    /// Forgets a range and its leaked guards. Its frames stay counted until they are evicted.
    pub fn untrack(&mut self, id: Id) {
        let Some(Tracking { extent, pins }) = self.entries.remove(&id) else { return };
        self.frames.update_all(&extent, |frame| {
            frame.users -= 1;
            frame.pins -= pins;
        });
        self.hints.retain(|&hint| hint != id);
        if let Some(learner) = &mut self.learner {
            learner.forget(id);
        }
    }

    /// Stops counting the frames of `extent` that no range uses, wherever their bytes are.
    pub fn abandon(&mut self, extent: &Extent) {
        self.frames.update_all(extent, |frame| {
            if frame.users == 0 && !frame.is_busy() {
                frame.presence = Presence::Absent;
            }
        });
    }

    /// Replaces the order for good. Returns false, and changes nothing, if an id is not tracked.
    pub fn set_order(&mut self, ids: &[Id]) -> bool {
        let known = ids.iter().all(|id| self.entries.contains_key(id));
        if known {
            self.learner = None;
            self.latest = None;
            self.install(ids.iter().map(|&id| Step { id, reads: true }).collect());
        }
        known
    }

    fn install(&mut self, steps: Vec<Step>) {
        let order = Order::new(steps);
        let extents: Vec<_> =
            order.steps().iter().map(|step| self.entries[&step.id].extent.clone()).collect();
        self.reach = alloc::vec![0];
        let mut total = 0;
        for (extent, before) in extents.iter().zip(extents.last().into_iter().chain(&extents)) {
            let (own, held) = (&extent.bytes, &before.bytes);
            let shared = own.start.max(held.start)..own.end.min(held.end);
            let shared = if extent.mapping == before.mapping { shared.len() } else { 0 };
            total += (own.len() - shared) as u64;
            self.reach.push(total);
        }
        // The learner renews an order from its latest lap. The frames in RAM are then evenly spaced
        // already, and choosing others to keep would only cost loads.
        let is_new = !is_near(order.lap(), self.frames.order.lap());
        let largest = extents.iter().map(|extent| extent.bytes.len()).max().unwrap_or(0);
        let spare = self.budget.saturating_sub(largest).saturating_sub(self.look_ahead as usize);
        let keep =
            if is_new && self.look_ahead > 0 && total > self.budget as u64 { spare } else { 0 };
        self.frames.set_order(order, &extents, keep);
        self.scanned = 0;
    }

    /// Records a use of a tracked range, and keeps its frames from eviction until [`Self::unpin`].
    pub fn pin(&mut self, step: Step) -> Result<(), Error> {
        let entry = self.entries.get_mut(&step.id).expect("a wrapper's range is tracked");
        let unpinned = self.frames.of(&entry.extent).filter(|(_, frame)| frame.pins == 0);
        if unpinned.map(|(_, frame)| frame.len).sum::<usize>() > self.budget - self.frames.pinned {
            let cause = "the frames under all guards exceed the budget; drop a guard or raise it";
            return Err(Error::new(ErrorKind::OverBudget, "page in", cause));
        }
        entry.pins += 1;
        self.frames.update_all(&entry.extent, |frame| {
            frame.pins += 1;
            frame.hinted = false;
        });
        self.frames.clock += 1;
        self.hints.retain(|&hint| hint != step.id);
        if self.latest.replace(step.id) != Some(step.id) {
            let foretold = self.frames.order.follow(step);
            let learned = self.learner.as_mut().and_then(|it| it.observe(step, foretold));
            if let Some(steps) = learned {
                self.install(steps);
            }
        }
        Ok(())
    }

    pub fn unpin(&mut self, id: Id) {
        let entry = self.entries.get_mut(&id).expect("a guard's range is tracked");
        entry.pins -= 1;
        let clock = self.frames.clock;
        self.frames.update_all(&entry.extent, |frame| {
            frame.pins -= 1;
            frame.last_use = clock;
        });
    }

    pub fn mark_dirty(&mut self, extent: &Extent) {
        self.frames.update_all(extent, |frame| frame.dirty = true);
    }

    /// Notes that `bytes` are gone from RAM and storage, and returns the frames that lie in them.
    pub fn mark_discarded(&mut self, extent: &Extent, bytes: Range<usize>) -> Extent {
        let is_inside = |&((_, start), frame): &(Key, &Frame)| {
            bytes.start <= start && start + frame.len <= bytes.end
        };
        let inside = self.frames.of(extent).filter(is_inside);
        let inside = inside.map(|((_, start), frame)| start..start + frame.len);
        let bytes = inside.reduce(|first, next| first.start..next.end).unwrap_or_default();
        let gone = Extent { bytes, ..*extent };
        self.frames.update_all(&gone, |frame| {
            (frame.dirty, frame.stored) = (false, false);
            if frame.presence == Presence::Resident {
                frame.presence = Presence::Partial;
            }
        });
        gone
    }

    /// Asks for a range to be loaded before the order's steps.
    pub fn hint(&mut self, id: Id, extent: &Extent) {
        let clock = self.frames.clock;
        self.frames.update_all(extent, |frame| (frame.hinted, frame.last_use) = (true, clock));
        if !self.hints.contains(&id) {
            self.hints.push_back(id);
        }
    }
}
