//! The frames under the tracked ranges: their state, their cost, and which one to evict next.
//!
//! The kernel keeps or drops a folio whole, so the budget counts frames and not ranges, and ranges
//! that share a frame pay for it once. Every change goes through [`Frames::update`], which keeps
//! the totals and the queues true.

use alloc::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    vec::Vec,
};
use core::ops::Range;

use super::{Pages, order::Order};

/// A frame's mapping, by the address of its owner, and its offset in it.
pub(super) type Key = (usize, usize);

/// Whole frames of one mapping, in a row.
#[derive(Clone, Debug, Default)]
pub(super) struct Extent {
    pub mapping: usize,
    pub bytes: Range<usize>,
    pub frame: usize,
}

impl Extent {
    pub fn keys(&self) -> impl Iterator<Item = Key> + use<> {
        let mapping = self.mapping;
        self.bytes.clone().step_by(self.frame.max(1)).map(move |offset| (mapping, offset))
    }

    /// Grows over `other` if that lies right before or behind it.
    pub fn absorb(&mut self, other: &Self) -> bool {
        let (own, new) = (&self.bytes, &other.bytes);
        let adjoins =
            self.mapping == other.mapping && (own.end == new.start || new.end == own.start);
        if adjoins {
            self.bytes = own.start.min(new.start)..own.end.max(new.end);
            // Only the last frame of a mapping is short.
            self.frame = self.frame.max(other.frame);
        }
        adjoins
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Presence {
    Absent,
    /// Some of it may be in RAM, so it is counted, but it must still be loaded.
    Partial,
    Loading,
    Resident,
    Evicting,
}

#[derive(Clone, Copy)]
enum Queue {
    Due(u64),
    Kept(u64),
    Idle(u64),
}

pub(super) struct Frame {
    pub pages: Arc<dyn Pages>,
    pub len: usize,
    pub presence: Presence,
    /// The tracked ranges that overlap it.
    pub users: usize,
    /// The guards on those ranges.
    pub pins: usize,
    /// Evicting it writes.
    pub dirty: bool,
    /// Loading it reads.
    pub stored: bool,
    /// Its last load failed, so only a use tries again.
    pub failed: bool,
    /// It was asked for out of order, so recency decides until it is used.
    pub hinted: bool,
    pub last_use: u64,
    /// The ascending indices of the order's steps that use it.
    pub places: Vec<usize>,
    /// It is evicted last during the order's first lap.
    kept: bool,
    queue: Option<Queue>,
}

impl Frame {
    pub fn is_busy(&self) -> bool {
        matches!(self.presence, Presence::Loading | Presence::Evicting)
    }

    pub fn is_evictable(&self) -> bool {
        self.pins == 0 && matches!(self.presence, Presence::Partial | Presence::Resident)
    }

    /// Its share of the resident, pinned and leaving bytes.
    fn cost(&self) -> [usize; 3] {
        [self.presence != Presence::Absent, self.pins > 0, self.presence == Presence::Evicting]
            .map(|counts| if counts { self.len } else { 0 })
    }
}

#[derive(Default)]
pub(super) struct Frames {
    frames: BTreeMap<Key, Frame>,
    /// The evictable frames that the order uses, by the time of their next use.
    due: BTreeSet<(u64, Key)>,
    /// Those of them that are kept, instead.
    kept: BTreeSet<(u64, Key)>,
    /// The other evictable frames, by their last use.
    idle: BTreeSet<(u64, Key)>,
    pub order: Order,
    /// Counts all uses, in the order or not.
    pub clock: u64,
    /// Bytes that are or may be in RAM.
    pub resident: usize,
    /// Bytes under guards.
    pub pinned: usize,
    /// Resident bytes that are being evicted.
    pub leaving: usize,
}

impl Frames {
    pub fn get(&self, key: Key) -> Option<&Frame> {
        self.frames.get(&key)
    }

    /// The frames of `extent` that exist.
    pub fn of(&self, extent: &Extent) -> impl Iterator<Item = (Key, &Frame)> + Clone {
        let keys = (extent.mapping, extent.bytes.start)..(extent.mapping, extent.bytes.end);
        self.frames.range(keys).map(|(&key, frame)| (key, frame))
    }

    /// Adds a user to a frame, which is absent if it is new.
    pub fn join(&mut self, key: Key, len: usize, pages: &Arc<dyn Pages>) {
        let new = || Frame {
            pages: pages.clone(),
            len,
            presence: Presence::Absent,
            users: 0,
            pins: 0,
            dirty: false,
            stored: false,
            failed: false,
            hinted: false,
            last_use: 0,
            places: Vec::new(),
            kept: false,
            queue: None,
        };
        self.frames.entry(key).or_insert_with(new).users += 1;
    }

    /// Changes a frame. One that is left absent and without users is removed.
    pub fn update(&mut self, key: Key, change: impl FnOnce(&mut Frame)) {
        let Some(frame) = self.frames.get_mut(&key) else { return };
        match frame.queue.take() {
            Some(Queue::Due(time)) => self.due.remove(&(time, key)),
            Some(Queue::Kept(time)) => self.kept.remove(&(time, key)),
            Some(Queue::Idle(time)) => self.idle.remove(&(time, key)),
            None => false,
        };
        let before = frame.cost();
        change(frame);
        let totals = [&mut self.resident, &mut self.pinned, &mut self.leaving];
        for ((total, before), after) in totals.into_iter().zip(before).zip(frame.cost()) {
            *total = *total - before + after;
        }
        if frame.is_evictable() {
            let next_use = self.order.times(&frame.places).next().filter(|_| !frame.hinted);
            let is_kept = frame.kept && self.order.now() < self.order.lap();
            let (queue, set, time) = match next_use {
                Some(time) if is_kept => (Queue::Kept(time), &mut self.kept, time),
                Some(time) => (Queue::Due(time), &mut self.due, time),
                None => (Queue::Idle(frame.last_use), &mut self.idle, frame.last_use),
            };
            frame.queue = Some(queue);
            set.insert((time, key));
        } else if frame.users == 0 && frame.presence == Presence::Absent {
            self.frames.remove(&key);
        }
    }

    pub fn update_all(&mut self, extent: &Extent, mut change: impl FnMut(&mut Frame)) {
        extent.keys().for_each(|key| self.update(key, &mut change));
    }

    /// Replaces the order. `extents` has the frames of each of its steps.
    ///
    /// Evicting by next use keeps the same frames in RAM from lap to lap: whichever stayed in the
    /// first. Left alone those are all in a row, so the storage idles in one part of each pass and
    /// cannot keep up in the rest. To prevent that, `keep` bytes' worth of frames are chosen at even
    /// distances along the order, and are evicted last during the first lap.
    pub fn set_order(&mut self, order: Order, extents: &[Extent], keep: usize) {
        self.order = order;
        for frame in self.frames.values_mut() {
            frame.places.clear();
            frame.kept = false;
        }
        let (mut used, mut total) = (Vec::new(), 0);
        for (place, extent) in extents.iter().enumerate() {
            for key in extent.keys() {
                let Some(frame) = self.frames.get_mut(&key) else { continue };
                if frame.places.is_empty() {
                    used.push(key);
                    total += frame.len as u64;
                }
                frame.places.push(place);
            }
        }
        let (keep, mut credit) = (total.min(keep as u64), 0);
        for key in used {
            credit += keep;
            self.frames.entry(key).and_modify(|frame| frame.kept = credit >= total);
            credit %= total;
        }
        let queued = self.due.iter().chain(&self.idle).chain(&self.kept);
        let queued: Vec<_> = queued.map(|&(_, key)| key).collect();
        queued.into_iter().for_each(|key| self.update(key, |_| ()));
    }

    /// The evictable frame whose next use is furthest away, and how many steps away that is. A kept
    /// frame is taken only if all others are needed within `horizon` steps.
    ///
    /// A frame outside the order is expected to stay unused for as long as it has been.
    pub fn furthest(&mut self, horizon: u64) -> Option<(u64, Key)> {
        let now = self.order.now();
        while let Some(&(_, key)) = self.kept.first().filter(|_| now >= self.order.lap()) {
            self.update(key, |_| ());
        }
        // Steps that were skipped come up again in the next lap.
        while let Some(&(_, key)) = self.due.first().filter(|&&(time, _)| time < now) {
            self.update(key, |_| ());
        }
        let [due, kept] = [&self.due, &self.kept]
            .map(|queue| queue.last().map(|&(time, key)| (time.saturating_sub(now), key)));
        let other = due.max(self.idle.first().map(|&(time, key)| (self.clock - time, key)));
        other.filter(|&(away, _)| away > horizon).or(other.max(kept))
    }
}
