//! Size classes, and the stacks of free small blocks that stand in front of the ledger.
//!
//! To the ledger a block on a stack is live. Stacks move blocks to and from it half a stack at a
//! time, so most small allocations are one pop.

use core::{
    alloc::Layout,
    ops::{Deref, DerefMut},
};

use super::{Ledger, Table};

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
    /// The same, or all ones if no layout has a class.
    round_mask: usize,
    /// The greatest alignment that has classes.
    max_align: usize,
}

impl Classes {
    /// Classes for alignments up to `max_align`. If that is 1, no layout has a class.
    pub(super) fn new(min_align: usize, max_align: usize) -> Self {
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

/// The room for a set of stacks.
pub(crate) trait Slots: DerefMut<Target = [usize]> {
    /// The number of slots that may be used.
    #[inline]
    fn end(&self) -> usize {
        self.len()
    }
}

impl Slots for Table<usize> {}

/// The room for a cache's stacks, which it holds inline.
pub(crate) struct CacheSlots {
    end: usize,
    slots: [usize; CLASSES * MAX_DEPTH],
}

impl CacheSlots {
    #[inline]
    pub(crate) fn new(depth: usize) -> Self {
        Self { end: CLASSES * depth, slots: [0; CLASSES * MAX_DEPTH] }
    }
}

impl Slots for CacheSlots {
    #[inline]
    fn end(&self) -> usize {
        self.end
    }
}

impl Deref for CacheSlots {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.slots
    }
}

impl DerefMut for CacheSlots {
    #[inline]
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.slots
    }
}

/// A stack of offsets for each class.
///
/// The stacks are interleaved: level `n` of a class is slot `n * CLASSES + class`. So one bounds
/// check finds an empty or a full stack, and shallow stacks touch few pages.
pub(crate) struct Stacks<M> {
    /// Each class's first unused slot.
    tops: [u32; CLASSES],
    slots: M,
}

impl<M: Slots> Stacks<M> {
    #[inline]
    pub(crate) fn new(slots: M) -> Self {
        Self { tops: core::array::from_fn(|class| class as u32), slots }
    }

    #[inline]
    pub(crate) fn pop(&mut self, class: Class) -> Option<usize> {
        let top = self.tops[class.index()].wrapping_sub(CLASSES as u32);
        let offset = *self.slots.get(top as usize)?;
        self.tops[class.index()] = top;
        Some(offset)
    }

    /// Returns whether there was room.
    #[inline]
    pub(crate) fn push(&mut self, class: Class, offset: usize) -> bool {
        let top = self.tops[class.index()];
        if top as usize >= self.slots.end() {
            return false;
        }
        self.slots[top as usize] = offset;
        self.tops[class.index()] = top + CLASSES as u32;
        true
    }

    /// The number of blocks that move to or from the ledger at a time.
    fn batch(&self) -> usize {
        self.slots.end() / CLASSES / 2
    }

    /// Pops a block, after refilling an empty stack from the ledger's slabs.
    pub(crate) fn pop_refilling(&mut self, class: Class, ledger: &mut Ledger) -> Option<usize> {
        self.pop(class).or_else(|| {
            let batch = self.batch();
            let slots = self.slots[class.index()..].iter_mut().step_by(CLASSES).take(batch);
            self.tops[class.index()] += (ledger.take_blocks(class, slots) * CLASSES) as u32;
            self.pop(class)
        })
    }

    /// Pushes a block, after giving half of a full stack back to the ledger.
    pub(crate) fn push_flushing(&mut self, class: Class, offset: usize, ledger: &mut Ledger) {
        while !self.push(class, offset) {
            ledger.release_blocks(class, self.blocks(class).skip(self.batch()));
            self.tops[class.index()] = (self.batch() * CLASSES + class.index()) as u32;
        }
    }

    /// Moves one batch to `other`, if this stack has that many blocks and the other has room.
    pub(crate) fn pass_batch(&mut self, class: Class, other: &mut Stacks<impl Slots>) {
        let batch = self.batch();
        if self.len(class) >= batch && other.len(class) <= batch {
            let span = batch * CLASSES;
            self.tops[class.index()] -= span as u32;
            let from = self.slots[self.tops[class.index()] as usize..].iter().step_by(CLASSES);
            let to = other.slots[other.tops[class.index()] as usize..].iter_mut().step_by(CLASSES);
            to.zip(from).take(batch).for_each(|(to, from)| *to = *from);
            other.tops[class.index()] += span as u32;
        }
    }

    /// Gives every block back to the ledger.
    pub(crate) fn drain(&mut self, ledger: &mut Ledger) {
        for class in Class::all() {
            ledger.release_blocks(class, self.blocks(class));
            self.tops[class.index()] = class.index() as u32;
        }
    }

    fn len(&self, class: Class) -> usize {
        self.tops[class.index()] as usize / CLASSES
    }

    pub(super) fn blocks(&self, class: Class) -> impl Iterator<Item = usize> {
        (0..self.len(class)).map(move |level| self.slots[level * CLASSES + class.index()])
    }

    /// The bytes in all stacked blocks.
    pub(crate) fn bytes(&self) -> usize {
        Class::all().map(|class| self.len(class) * class.size()).sum()
    }

    /// The size of the largest stacked block.
    pub(crate) fn largest(&self) -> usize {
        Class::all().rfind(|&class| self.len(class) > 0).map_or(0, Class::size)
    }
}
