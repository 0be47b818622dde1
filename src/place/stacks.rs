//! The stacks of free small blocks that stand in front of a [`Space`].
//!
//! To the space a block on a stack is live. Stacks move blocks to and from it half a stack at a
//! time, so most small allocations are one pop.

use core::ops::{Deref, DerefMut};

use super::{Class, Space, classes::CLASSES};
use crate::table::{Cutter, Table, table_bytes};

pub(crate) const MAX_DEPTH: usize = 64;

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

impl Stacks<Table<usize>> {
    pub(crate) const fn table_bytes(depth: usize) -> usize {
        table_bytes::<usize>(CLASSES * depth)
    }

    pub(crate) fn cut(cutter: &mut Cutter, depth: usize) -> Self {
        Self::new(cutter.cut(CLASSES * depth))
    }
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

    /// The number of blocks that move to or from the space at a time.
    fn batch(&self) -> usize {
        self.slots.end() / CLASSES / 2
    }

    /// Pops a block, after refilling an empty stack from the space's slabs.
    pub(crate) fn pop_refilling(&mut self, class: Class, space: &mut Space) -> Option<usize> {
        self.pop(class).or_else(|| {
            let batch = self.batch();
            let slots = self.slots[class.index()..].iter_mut().step_by(CLASSES).take(batch);
            self.tops[class.index()] += (space.take_small(class, slots) * CLASSES) as u32;
            self.pop(class)
        })
    }

    pub(crate) fn is_full(&self, class: Class) -> bool {
        self.tops[class.index()] as usize >= self.slots.end()
    }

    /// Passes the blocks in the upper half of a stack to `release`, until that returns something.
    #[inline]
    pub(crate) fn halve<R>(
        &mut self,
        class: Class,
        release: impl FnMut(usize) -> Option<R>,
    ) -> Option<R> {
        self.spill(class, self.batch(), release)
    }

    /// Passes every block to `release`, until that returns something.
    pub(crate) fn drain<R>(
        &mut self,
        mut release: impl FnMut(Class, usize) -> Option<R>,
    ) -> Option<R> {
        Class::all().find_map(|class| self.spill(class, 0, |offset| release(class, offset)))
    }

    /// Passes the blocks from level `keep` upwards to `release`, until that returns something.
    #[inline]
    fn spill<R>(
        &mut self,
        class: Class,
        keep: usize,
        mut release: impl FnMut(usize) -> Option<R>,
    ) -> Option<R> {
        let (top, slots) = (self.tops[class.index()] as usize, &mut *self.slots);
        let mut end = top.min(keep * CLASSES + class.index());
        let mut above = (end..top).step_by(CLASSES);
        let stop = above.find_map(|slot| release(slots[slot]));
        for slot in above {
            slots[end] = slots[slot];
            end += CLASSES;
        }
        self.tops[class.index()] = end as u32;
        stop
    }

    /// Moves one batch to `other`, if this stack has that many blocks and the other has room.
    pub(crate) fn pass_batch(&mut self, class: Class, other: &mut Stacks<impl Slots>) {
        let batch = self.batch();
        if self.len(class) >= batch && other.len(class) <= batch {
            let stride = batch * CLASSES;
            self.tops[class.index()] -= stride as u32;
            let from = self.slots[self.tops[class.index()] as usize..].iter().step_by(CLASSES);
            let to = other.slots[other.tops[class.index()] as usize..].iter_mut().step_by(CLASSES);
            to.zip(from).take(batch).for_each(|(to, from)| *to = *from);
            other.tops[class.index()] += stride as u32;
        }
    }

    fn len(&self, class: Class) -> usize {
        self.tops[class.index()] as usize / CLASSES
    }

    /// Every stacked block.
    #[cfg(feature = "check")]
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (Class, usize)> {
        Class::all().flat_map(move |class| {
            (0..self.len(class))
                .map(move |level| (class, self.slots[level * CLASSES + class.index()]))
        })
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
