//! One load or eviction, which runs without the pager's lock.
#![allow(unsafe_code, reason = "replaces bytes that their owner has given up")]

use alloc::{sync::Arc, vec::Vec};
use core::ops::Range;

use super::{Pages, grid::overlap};
use crate::Error;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Action {
    /// Loads large frames.
    Load,
    /// Loads small frames, which must not share a folio.
    LoadPages,
    Evict,
}

/// The policy's frames over `bytes` are busy until the job is given back to it.
pub(super) struct Job {
    pub pages: Arc<dyn Pages>,
    pub mapping: usize,
    pub bytes: Range<usize>,
    pub action: Action,
    /// Pages that a load replaces rather than reads, and the largest folio that it may make for them.
    pub skip: Option<(GivenUp, usize)>,
    /// In the pager's own memory, the parts to read, or those that are yet to be written.
    pub copies: Vec<Range<usize>>,
    /// The length of the frames that it loads.
    pub frame: usize,
}

impl Job {
    pub fn run(&mut self) -> Result<(), Error> {
        let (bytes, cache) = (self.bytes.clone(), self.pages.page_cache());
        if let Some(memory) = self.pages.own_memory() {
            if self.action != Action::Evict {
                // SAFETY: these frames are not resident, so their guards wait for this job.
                return unsafe { memory.fill(bytes, self.frame, &self.copies) };
            }
            // SAFETY: only frames without a guard are evicted, and a new one waits for this job.
            self.copies.iter().try_for_each(|part| unsafe { memory.save(part.clone()) })?;
            self.copies.clear();
            // SAFETY: as above, and the file has all that has changed.
            return unsafe { memory.empty(bytes) };
        }
        if let (Some(cache), Some((GivenUp(pages), folio))) = (cache, &self.skip) {
            // SAFETY: whoever made the `GivenUp` has these bytes to itself until this job has ended.
            unsafe { cache.fill_with_zeros(pages.clone(), *folio) };
        }
        match (self.action, cache) {
            (Action::Evict, _) => self.pages.evict(bytes),
            (Action::LoadPages, Some(cache)) => cache.load_pages(bytes),
            (Action::Load | Action::LoadPages, _) => self.pages.load(bytes),
        }
    }
}

/// Proof that the contents of some bytes may be replaced.
pub(super) struct GivenUp(Range<usize>);

impl GivenUp {
    /// # Safety
    ///
    /// `bytes` is plain data in the mapping that is loaded with this proof, and nothing else can
    /// reach it until that load returns.
    pub unsafe fn new(bytes: Range<usize>) -> Self {
        Self(bytes)
    }

    pub fn bytes(&self) -> &Range<usize> {
        &self.0
    }

    pub fn within(&self, bytes: &Range<usize>) -> Self {
        Self(overlap(&self.0, bytes))
    }
}
