//! Turns what is wanted into the next load or eviction.

use alloc::sync::Arc;

use super::Policy;
use crate::{
    Error,
    pager::{
        Id, Pages,
        frames::{Frame, Key, Span, State},
    },
};

/// Jobs stop growing at this many bytes, so that threads can share a large range.
const BATCH: usize = 8 << 20;

/// I/O to do without the lock. Its frames are busy until it is given to [`Policy::finish`].
pub(in crate::pager) struct Job {
    pages: Arc<dyn Pages>,
    span: Span,
    loads: bool,
}

impl Job {
    pub fn run(&self) -> Result<(), Error> {
        let bytes = self.span.bytes.clone();
        if self.loads { self.pages.load(bytes) } else { self.pages.evict(bytes) }
    }
}

/// The way towards a goal.
pub(in crate::pager) enum Next {
    Done,
    Run(Job),
    /// Ask again when another thread's job has ended.
    Wait,
}

impl Policy {
    /// The way to having all of a pinned `span` in RAM.
    pub fn demand(&mut self, span: &Span) -> Next {
        match self.fetch(span, None) {
            Next::Done if self.is_busy(span) => Next::Wait,
            next => next,
        }
    }

    /// The way back under the budget, after a range was tracked that may already be in RAM.
    pub fn settle(&mut self) -> Next {
        let excess = self.frames.resident.saturating_sub(self.budget);
        if excess == 0 {
            self.stats.peak_resident = self.stats().peak_resident;
            return Next::Done;
        }
        self.make_room(excess, None)
    }

    /// The way to having evicted the frames of `span` that have no guard, or only those that
    /// no range uses. It moves the span's start past what has been dealt with.
    pub fn shed(&mut self, span: &mut Span, only_unused: bool) -> Next {
        let wanted = |frame: &Frame| frame.is_evictable() && !(only_unused && frame.users > 0);
        let first = self.frames.of(span).find(|(_, frame)| frame.is_busy() || wanted(frame));
        match first {
            None => Next::Done,
            Some((_, frame)) if frame.is_busy() => Next::Wait,
            Some((key, _)) => {
                let run = self.run_from(key, span, wanted);
                span.bytes.start = run.bytes.end;
                Next::Run(self.start(run, false))
            }
        }
    }

    /// Whether a hinted range or a step within the look-ahead has yet to be loaded.
    pub fn is_behind(&mut self) -> bool {
        self.error.is_none() && self.first_missing().is_some()
    }

    /// The next job towards loading ahead, if there is one and room can be made for it.
    pub fn ahead(&mut self) -> Option<Job> {
        let (span, distance) = self.first_missing().filter(|_| self.error.is_none())?;
        match self.fetch(&span, Some(distance)) {
            Next::Run(job) => Some(job),
            Next::Done | Next::Wait => None,
        }
    }

    pub fn finish(&mut self, job: &Job, succeeded: bool) {
        let stats = &mut self.stats;
        self.frames.update_all(&job.span, |frame| {
            let len = frame.len as u64;
            frame.failed = job.loads && !succeeded;
            frame.state = match (succeeded, job.loads) {
                (false, _) => State::Partial,
                (true, true) => {
                    stats.bytes_read += if frame.stored && !frame.dirty { len } else { 0 };
                    State::Resident
                }
                (true, false) => {
                    stats.bytes_written += if frame.dirty { len } else { 0 };
                    frame.stored |= core::mem::take(&mut frame.dirty);
                    State::Absent
                }
            };
        });
    }

    /// The frames that should be loaded ahead first, and in how many steps they are needed.
    fn first_missing(&mut self) -> Option<(Span, u64)> {
        while let Some(&id) = self.hints.front() {
            if let Some(span) = self.missing(id) {
                return Some((span, 0));
            }
            self.hints.pop_front();
        }
        let order = &self.frames.order;
        let (now, lap) = (order.now(), order.lap());
        let reach = |time| time / lap * self.reach[lap as usize] + self.reach[order.place(time)];
        self.scanned = self.scanned.max(now);
        while self.scanned < now + lap && reach(self.scanned) - reach(now) < self.look_ahead {
            let step = order.steps()[order.place(self.scanned)];
            if let Some(span) = self.missing(step.id).filter(|_| step.reads) {
                return Some((span, self.scanned - now));
            }
            self.scanned += 1;
        }
        None
    }

    /// The frames of a range that is still tracked, if loading it ahead has work left.
    fn missing(&self, id: Id) -> Option<Span> {
        let span = &self.entries.get(&id)?.span;
        let mut frames = self.frames.of(span).map(|(_, frame)| frame);
        let failed = frames.clone().any(|frame| frame.failed);
        let coming = frames.all(|frame| matches!(frame.state, State::Loading | State::Resident));
        (!failed && !coming).then(|| span.clone())
    }

    /// The way to having started every load of `span`, which is needed in `distance` steps, or now.
    fn fetch(&mut self, span: &Span, distance: Option<u64>) -> Next {
        let wanted = |frame: &Frame| matches!(frame.state, State::Absent | State::Partial);
        let Some((first, _)) = self.frames.of(span).find(|(_, frame)| wanted(frame)) else {
            return Next::Done;
        };
        let run = self.run_from(first, span, wanted);
        let absent = self.frames.of(&run).filter(|(_, frame)| frame.state == State::Absent);
        let needed = self.frames.resident + absent.map(|(_, frame)| frame.len).sum::<usize>();
        if needed > self.budget {
            // A range must not make room for one of its frames by evicting another.
            self.frames.update_all(span, |frame| frame.pins += 1);
            let next = self.make_room(needed - self.budget, distance);
            self.frames.update_all(span, |frame| frame.pins -= 1);
            return next;
        }
        self.stats.peak_resident = self.stats.peak_resident.max(needed);
        Next::Run(self.start(run, true))
    }

    /// Evicts towards `bytes` of room, but nothing that is needed within `distance` steps.
    fn make_room(&mut self, bytes: usize, distance: Option<u64>) -> Next {
        let bytes = bytes.saturating_sub(self.frames.leaving).min(BATCH);
        let loaded_ahead = self.scanned.saturating_sub(self.frames.order.now());
        let horizon = loaded_ahead.max(distance.unwrap_or(0));
        let mut job: Option<Job> = None;
        while job.as_ref().map_or(0, |job| job.span.bytes.len()) < bytes {
            let victim = self.frames.furthest(horizon).filter(|&(away, _)| Some(away) > distance);
            let Some((_, key @ (mapping, start))) = victim else { break };
            let len = self.frames.get(key).map_or(0, |frame| frame.len);
            let span = Span { mapping, bytes: start..start + len, frame: len };
            if job.as_mut().is_some_and(|job| !job.span.absorb(&span)) {
                break;
            }
            job.get_or_insert(self.start(span, false));
        }
        job.map_or(Next::Wait, Next::Run)
    }

    /// The `wanted` frames of `span` in a row from `first`, up to a batch.
    fn run_from(&self, first: Key, span: &Span, wanted: impl Fn(&Frame) -> bool) -> Span {
        let mut bytes = first.1..first.1;
        while bytes.end < span.bytes.end && bytes.len() < BATCH {
            match self.frames.get((span.mapping, bytes.end)) {
                Some(frame) if wanted(frame) => bytes.end += frame.len,
                _ => break,
            }
        }
        Span { bytes, ..*span }
    }

    fn start(&mut self, span: Span, loads: bool) -> Job {
        let (_, first) = self.frames.of(&span).next().expect("a job has a frame");
        let pages = first.pages.clone();
        let state = if loads { State::Loading } else { State::Evicting };
        self.frames.update_all(&span, |frame| frame.state = state);
        Job { pages, span, loads }
    }
}
