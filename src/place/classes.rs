//! The size classes of small blocks.

use core::alloc::Layout;

pub(super) const CLASSES: usize = 64;
/// The distance between classes, and the least alignment of any block.
const STEP: usize = 16;

/// One of the sizes 16, 32, ... 1024.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Class(usize);

impl Class {
    pub(super) fn all() -> impl DoubleEndedIterator<Item = Self> {
        (0..CLASSES).map(Self)
    }

    #[inline]
    pub(super) const fn index(self) -> usize {
        self.0 % CLASSES
    }

    #[inline]
    pub(crate) const fn size(self) -> usize {
        (self.0 + 1) * STEP
    }
}

/// How an arena maps layouts to classes.
///
/// A size is rounded up to its alignment, so each block of a slab is aligned for every layout of
/// its class.
#[derive(Clone, Copy)]
pub(crate) struct Classes {
    /// One less than the least alignment.
    min_mask: usize,
    /// The same, or all ones if no layout has a class.
    round_mask: usize,
    /// The greatest alignment that has classes.
    max_align: usize,
}

impl Classes {
    /// Classes for alignments up to `max_align`. If that is 1, no layout has a class.
    pub(crate) fn new(min_align: usize, max_align: usize) -> Self {
        let min_mask = min_align.max(STEP) - 1;
        let round_mask = if min_mask < max_align { min_mask } else { usize::MAX };
        Self { min_mask, round_mask, max_align }
    }

    /// The class of `layout`, unless it is empty, large or highly aligned.
    #[inline]
    pub(crate) fn of(self, layout: Layout) -> Option<Class> {
        let mut last = layout.size().wrapping_sub(1) | self.round_mask;
        if layout.align() > STEP {
            cold_path();
            last |= if layout.align() <= self.max_align { layout.align() - 1 } else { usize::MAX };
        }
        if last >= CLASSES * STEP {
            cold_path();
            return None;
        }
        Some(Class(last / STEP))
    }

    /// The alignment that a request for `align` gets.
    #[inline]
    pub(crate) fn align(self, align: usize) -> usize {
        ((align - 1) | self.min_mask) + 1
    }

    /// The bytes that a block of `layout` takes up.
    #[inline]
    pub(crate) fn footprint(self, layout: Layout) -> usize {
        self.of(layout).map_or(layout.size(), Class::size)
    }

    /// The largest size whose footprint fits in `room` aligned bytes.
    pub(super) fn largest_in(self, room: usize) -> usize {
        match Layout::from_size_align(room, 1) {
            Ok(layout) if self.footprint(layout) > room => room & !self.min_mask,
            _ => room,
        }
    }
}

/// Moves the calling branch out of the straight line.
#[cold]
#[inline]
fn cold_path() {}
