//! Finds the granules that are wholly free, and keeps the record as the store commits and decommits.

use core::ops::Range;

use super::Ledger;
use crate::Contents;

/// A position in a walk over the free runs. It can be kept while the lock is released: each step looks
/// its run up again.
#[derive(Clone)]
pub(in crate::arena::engine) enum Walk {
    /// At the run that starts here, if there still is one. The top and all others follow.
    First(usize),
    Top,
    /// Among the runs below the top, after this one.
    After(Option<Range<usize>>),
}

impl Ledger {
    #[inline]
    pub(in crate::arena::engine) fn has_surplus(&self) -> bool {
        self.surplus.is_some()
    }

    /// Where to begin giving storage back and the idle bytes to stop at, if there is a surplus.
    pub(in crate::arena::engine) fn take_surplus(&mut self) -> Option<(Walk, usize)> {
        Some((Walk::First(self.surplus.take()?), self.retention.target(self.commits.committed())?))
    }

    pub(in crate::arena::engine) fn idle(&self) -> usize {
        self.retention.idle(self.commits.committed())
    }

    /// Records as uncommitted the next free granules of `walk`, unless the idle bytes are down to `target`.
    pub(in crate::arena::engine) fn take_idle(
        &mut self,
        walk: &mut Walk,
        target: Option<usize>,
    ) -> Option<Range<usize>> {
        let bytes = target.map_or(usize::MAX, |target| self.idle().saturating_sub(target));
        if bytes == 0 {
            return None;
        }
        loop {
            let (run, next) = match walk.clone() {
                Walk::First(start) => (self.space.run_at(start), Walk::Top),
                Walk::Top => (Some(self.space.top()), Walk::After(None)),
                Walk::After(last) => {
                    let run = self.space.walk(last, self.commits.granule())?;
                    (Some(run.clone()), Walk::After(Some(run)))
                }
            };
            // The walk stays at a run until all of its granules are taken.
            match run.and_then(|run| self.commits.remove(self.with_tail(run), bytes)) {
                None => *walk = next,
                granules => return granules,
            }
        }
    }

    /// The offsets of a free `run`. The top includes the unused bytes between the space and the region's end.
    fn with_tail(&self, run: Range<usize>) -> Range<usize> {
        let is_top = run.end == self.space.addresses().end;
        let Range { start, end } = self.offsets(run);
        start..if is_top { self.commits.region_len() } else { end }
    }

    /// Records that the store has committed `hole`.
    pub(in crate::arena::engine) fn add_committed(
        &mut self,
        hole: Range<usize>,
        contents: Contents,
    ) {
        self.retention
            .committed_again(hole.end.min(self.commits.reach()).saturating_sub(hole.start));
        self.commits.add(hole, contents);
        // A run beside it may need less storage now.
        self.hopeless.take_if(|hopeless| hopeless.budget != usize::MAX);
    }

    /// Gives back the RAM of the tables that today's blocks do not need.
    pub(in crate::arena::engine) fn shrink_tables(&mut self) {
        self.space.shrink_tables();
        // The bins may be in another order now.
        self.hopeless = None;
        if let Some(slabs) =
            self.slabs.as_mut().filter(|slabs| cfg!(stowage_hosted) && slabs.have_begun())
        {
            // The records of a shorter run do not fill a page.
            let long = core::iter::successors(self.space.walk(None, 512 << 10), |last| {
                self.space.walk(Some(last.clone()), 0)
            });
            long.chain([self.space.top()]).for_each(|run| slabs.discard(run));
        }
    }
}
