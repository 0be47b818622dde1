//! What a pager knows about the bytes of one mapping, whether they are in RAM or not.

use alloc::{collections::BTreeMap, sync::Arc};
use core::ops::Range;

use super::{Pages, grid::Grid, levels::Levels};

/// The mappings that have tracked tensors, by the address of their owner.
pub(super) type Sources = BTreeMap<usize, Source>;

pub(super) struct Source {
    pub pages: Arc<dyn Pages>,
    pub grid: Grid,
    /// Whether it is a file in RAM, which cannot be evicted and so gets no frames.
    pub in_ram: bool,
    pub writable: bool,
    /// The tensors that are tracked in it, or are still giving their frames back.
    pub tensors: usize,
    /// How many tracked tensors have each byte.
    pub users: Levels,
    /// How many hinted tensors, which have not been used since, have each byte.
    pub hinted: Levels,
    /// The bytes that take no reading to load.
    pub blank: Levels,
    /// The bytes that take writing to evict.
    pub dirty: Levels,
    /// The bytes whose contents were given up, with the levels of `policy::discards`.
    pub discarded: Levels,
    /// The bytes that a thread is discarding at this moment.
    pub discarding: Option<Range<usize>>,
}

impl Source {
    pub fn new(pages: Arc<dyn Pages>, grid: Grid, in_ram: bool, writable: bool) -> Self {
        let mut blank = Levels::default();
        if writable && pages.own_memory().is_some() {
            blank.set(0..grid.len, 1);
        }
        Self {
            pages,
            grid,
            in_ram,
            writable,
            tensors: 0,
            users: Levels::default(),
            hinted: Levels::default(),
            blank,
            dirty: Levels::default(),
            discarded: Levels::default(),
            discarding: None,
        }
    }

    /// Whether the page cache may hold folios of it that are larger than a frame, left by whoever
    /// read the file before. Those could never be evicted frame by frame.
    pub fn needs_clearing(&self) -> bool {
        !self.writable && !self.in_ram && !self.grid.large_is_folio
    }
}
