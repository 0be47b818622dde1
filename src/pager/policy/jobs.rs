//! Turns what is wanted into the next load or eviction.

use alloc::sync::Arc;

use super::Policy;
use crate::{
    Error,
    pager::{
        Id, Pages,
        frames::{Extent, Frame, Key, Presence},
    },
};

/// Jobs stop growing at this many bytes, so that threads can share a large range.
const BATCH: usize = 8 << 20;

/// I/O to do without the lock. Its frames are busy until it is given to [`Policy::finish`].
pub(in crate::pager) struct Job {
    pages: Arc<dyn Pages>,
    extent: Extent,
    loads: bool,
}

impl Job {
    pub fn run(&self) -> Result<(), Error> {
        let bytes = self.extent.bytes.clone();
        if self.loads { self.pages.load(bytes) } else { self.pages.evict(bytes) }
    }
}

/// What the caller is to do next. It asks again until the answer is `Done`.
pub(in crate::pager) enum Next {
    Done,
    Run(Job),
    /// Ask again when another thread's job has ended.
    Wait,
}

impl Policy {
    /// The next step in loading all of a pinned `extent`.
    pub fn demand(&mut self, extent: &Extent) -> Next {
        match self.fetch(extent, None) {
            Next::Done if self.is_busy(extent) => Next::Wait,
            next => next,
        }
    }

    /// The next step in getting back under the budget, after a range was tracked that may already be in RAM.
    pub fn settle(&mut self) -> Next {
        let excess = self.frames.resident.saturating_sub(self.budget);
        if excess == 0 {
            self.stats.peak_resident = self.stats().peak_resident;
            return Next::Done;
        }
        self.make_room(excess, None)
    }

    /// The next step in evicting the frames of `extent` that have no guard, or only those that
    /// no range uses. It moves the extent's start past what has been dealt with.
    pub fn evict(&mut self, extent: &mut Extent, only_unused: bool) -> Next {
        let wanted = |frame: &Frame| frame.is_evictable() && !(only_unused && frame.users > 0);
        let first = self.frames.of(extent).find(|(_, frame)| frame.is_busy() || wanted(frame));
        match first {
            None => Next::Done,
            Some((_, frame)) if frame.is_busy() => Next::Wait,
            Some((key, _)) => {
                let stretch = self.stretch_from(key, extent, wanted);
                extent.bytes.start = stretch.bytes.end;
                Next::Run(self.start(stretch, false))
            }
        }
    }

    /// Whether a hinted range or a step within the look-ahead has yet to be loaded.
    pub fn is_behind(&mut self) -> bool {
        self.error.is_none() && self.first_missing().is_some()
    }

    /// The next job towards loading ahead, if there is one and room can be made for it.
    pub fn ahead(&mut self) -> Option<Job> {
        let (extent, distance) = self.first_missing().filter(|_| self.error.is_none())?;
        match self.fetch(&extent, Some(distance)) {
            Next::Run(job) => Some(job),
            Next::Done | Next::Wait => None,
        }
    }

    pub fn finish(&mut self, job: &Job, succeeded: bool) {
        let stats = &mut self.stats;
        self.frames.update_all(&job.extent, |frame| {
            let len = frame.len as u64;
            frame.failed = job.loads && !succeeded;
            frame.presence = match (succeeded, job.loads) {
                (false, _) => Presence::Partial,
                (true, true) => {
                    stats.bytes_read += if frame.stored && !frame.dirty { len } else { 0 };
                    Presence::Resident
                }
                (true, false) => {
                    stats.bytes_written += if frame.dirty { len } else { 0 };
                    frame.stored |= core::mem::take(&mut frame.dirty);
                    Presence::Absent
                }
            };
        });
    }

    /// The frames that should be loaded ahead first, and in how many steps they are needed.
    fn first_missing(&mut self) -> Option<(Extent, u64)> {
        while let Some(&id) = self.hints.front() {
            if let Some(extent) = self.missing(id) {
                return Some((extent, 0));
            }
            self.hints.pop_front();
        }
        let order = &self.frames.order;
        let (now, lap) = (order.now(), order.lap());
        let reach = |time| time / lap * self.reach[lap as usize] + self.reach[order.place(time)];
        self.scanned = self.scanned.max(now);
        while self.scanned < now + lap && reach(self.scanned) - reach(now) < self.look_ahead {
            let step = order.steps()[order.place(self.scanned)];
            if let Some(extent) = self.missing(step.id).filter(|_| step.reads) {
                return Some((extent, self.scanned - now));
            }
            self.scanned += 1;
        }
        None
    }

    /// The frames of a range that is still tracked, if loading it ahead has work left.
    fn missing(&self, id: Id) -> Option<Extent> {
        let extent = &self.entries.get(&id)?.extent;
        let mut frames = self.frames.of(extent).map(|(_, frame)| frame);
        let failed = frames.clone().any(|frame| frame.failed);
        let coming =
            frames.all(|frame| matches!(frame.presence, Presence::Loading | Presence::Resident));
        (!failed && !coming).then(|| extent.clone())
    }

    /// The next step in starting every load of `extent`. It is needed in `distance` uses, or now.
    fn fetch(&mut self, extent: &Extent, distance: Option<u64>) -> Next {
        let wanted = |frame: &Frame| matches!(frame.presence, Presence::Absent | Presence::Partial);
        let Some((first, _)) = self.frames.of(extent).find(|(_, frame)| wanted(frame)) else {
            return Next::Done;
        };
        let stretch = self.stretch_from(first, extent, wanted);
        let absent =
            self.frames.of(&stretch).filter(|(_, frame)| frame.presence == Presence::Absent);
        let needed = self.frames.resident + absent.map(|(_, frame)| frame.len).sum::<usize>();
        if needed > self.budget {
            // A range must not make room for one of its frames by evicting another.
            self.frames.update_all(extent, |frame| frame.pins += 1);
            let next = self.make_room(needed - self.budget, distance);
            self.frames.update_all(extent, |frame| frame.pins -= 1);
            return next;
        }
        self.stats.peak_resident = self.stats.peak_resident.max(needed);
        Next::Run(self.start(stretch, true))
    }

    /// Evicts towards `bytes` of room, but nothing that is needed within `distance` steps.
    fn make_room(&mut self, bytes: usize, distance: Option<u64>) -> Next {
        let bytes = bytes.saturating_sub(self.frames.leaving).min(BATCH);
        let loaded_ahead = self.scanned.saturating_sub(self.frames.order.now());
        let horizon = loaded_ahead.max(distance.unwrap_or(0));
        let mut job: Option<Job> = None;
        while job.as_ref().map_or(0, |job| job.extent.bytes.len()) < bytes {
            let victim = self.frames.furthest(horizon).filter(|&(away, _)| Some(away) > distance);
            let Some((_, key @ (mapping, start))) = victim else { break };
            let len = self.frames.get(key).map_or(0, |frame| frame.len);
            let extent = Extent { mapping, bytes: start..start + len, frame: len };
            if job.as_mut().is_some_and(|job| !job.extent.absorb(&extent)) {
                break;
            }
            job.get_or_insert(self.start(extent, false));
        }
        job.map_or(Next::Wait, Next::Run)
    }

    /// The `wanted` frames of `extent` in a row from `first`, up to a batch.
    fn stretch_from(&self, first: Key, extent: &Extent, wanted: impl Fn(&Frame) -> bool) -> Extent {
        let mut bytes = first.1..first.1;
        while bytes.end < extent.bytes.end && bytes.len() < BATCH {
            match self.frames.get((extent.mapping, bytes.end)) {
                Some(frame) if wanted(frame) => bytes.end += frame.len,
                _ => break,
            }
        }
        Extent { bytes, ..*extent }
    }

    fn start(&mut self, extent: Extent, loads: bool) -> Job {
        let (_, first) = self.frames.of(&extent).next().expect("a job has a frame");
        let pages = first.pages.clone();
        let presence = if loads { Presence::Loading } else { Presence::Evicting };
        self.frames.update_all(&extent, |frame| frame.presence = presence);
        Job { pages, extent, loads }
    }
}
