//! Size classes, and the stacks of free small blocks that stand in front of the ledger.
//!
//! To the ledger a block on a stack is live. Stacks move blocks to and from it half a stack at a
//! time, so most small allocations are one pop.

use core::{
    alloc::Layout,
    ops::{Deref, DerefMut},
};

use super::Ledger;

pub(super) const CLASSES: usize = 64;
pub(super) const MAX_DEPTH: usize = 64;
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
    /// One less than the greatest alignment that has classes.
    max_mask: usize,
}

impl Classes {
    /// Classes for alignments up to `max_align`. If that is 1, no layout has a class.
    pub(super) fn new(min_align: usize, max_align: usize) -> Self {
        Self { min_mask: min_align.max(STEP) - 1, max_mask: max_align - 1 }
    }

    /// The class of `layout`, unless it is empty, large or highly aligned.
    #[inline]
    pub(crate) fn of(self, layout: Layout) -> Option<Class> {
        let mask = self.align(layout.align()) - 1;
        let last = layout.size().wrapping_sub(1) | mask;
        (last < CLASSES * STEP && mask <= self.max_mask).then_some(Class(last / STEP))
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

/// The room for a cache's stacks, which it holds inline.
pub(crate) struct CacheSlots([usize; CLASSES * MAX_DEPTH]);

impl CacheSlots {
    pub(crate) const EMPTY: Self = Self([0; CLASSES * MAX_DEPTH]);
}

impl Deref for CacheSlots {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for CacheSlots {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

/// A stack of offsets for each class.
pub(crate) struct Stacks<M> {
    lens: [u32; CLASSES],
    depth: usize,
    slots: M,
}

impl<M: DerefMut<Target = [usize]>> Stacks<M> {
    #[inline]
    pub(crate) fn new(slots: M, depth: usize) -> Self {
        Self { lens: [0; CLASSES], depth, slots }
    }

    #[inline]
    pub(crate) fn pop(&mut self, class: Class) -> Option<usize> {
        let len = self.lens[class.index()].checked_sub(1)?;
        self.lens[class.index()] = len;
        Some(self.slots[class.index() * self.depth + len as usize])
    }

    /// Returns whether there was room.
    #[inline]
    pub(crate) fn push(&mut self, class: Class, offset: usize) -> bool {
        let len = self.lens[class.index()];
        let room = (len as usize) < self.depth;
        if room {
            self.lens[class.index()] = len + 1;
            self.slots[class.index() * self.depth + len as usize] = offset;
        }
        room
    }

    /// Pops a block, after refilling an empty stack from the ledger's slabs.
    pub(crate) fn pop_refilling(&mut self, class: Class, ledger: &mut Ledger) -> Option<usize> {
        if self.lens[class.index()] == 0 {
            let batch = &mut self.slots[class.index() * self.depth..][..self.depth / 2];
            let count = ledger.take_blocks(class, batch);
            // Consecutive allocations then get rising addresses.
            batch[..count].reverse();
            self.lens[class.index()] = count as u32;
        }
        self.pop(class)
    }

    /// Pushes a block, after giving the older half of a full stack back to the ledger.
    pub(crate) fn push_flushing(&mut self, class: Class, offset: usize, ledger: &mut Ledger) {
        while !self.push(class, offset) {
            let half = self.depth / 2;
            let stack = &mut self.slots[class.index() * self.depth..][..self.depth];
            ledger.release_blocks(class, &stack[..half]);
            stack.copy_within(half.., 0);
            self.lens[class.index()] -= half as u32;
        }
    }

    /// Gives every block back to the ledger.
    pub(crate) fn drain(&mut self, ledger: &mut Ledger) {
        for class in Class::all() {
            ledger.release_blocks(class, self.blocks(class));
        }
        self.lens = [0; CLASSES];
    }

    pub(super) fn blocks(&self, class: Class) -> &[usize] {
        &self.slots[class.index() * self.depth..][..self.lens[class.index()] as usize]
    }

    /// The bytes in all stacked blocks.
    pub(crate) fn bytes(&self) -> usize {
        Class::all().map(|class| self.blocks(class).len() * class.size()).sum()
    }

    /// The size of the largest stacked block.
    pub(crate) fn largest(&self) -> usize {
        Class::all().rfind(|&class| !self.blocks(class).is_empty()).map_or(0, Class::size)
    }
}
