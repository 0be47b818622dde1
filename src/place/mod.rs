//! Decides where a block goes. It deals in offsets from the region's start and has no pointer to the
//! region, so it cannot touch a block.
//!
//! Placement never depends on spare capacity: a search that succeeds gives the same answer in every
//! region of the same [tier](plan) that is long enough to hold it.

mod bitmap;
mod bits;
mod commits;
mod ledger;
mod plan;
mod pool;
mod runs;
mod slabs;
mod stacks;
mod table;
mod tags;
#[cfg(feature = "check")]
mod verify;

pub(crate) use ledger::{Ledger, Search};
pub(crate) use plan::Plan;
pub(crate) use stacks::{CacheSlots, Class, Classes, Stacks};
pub(crate) use table::Table;

/// The bytes from `address` up to the next multiple of `align`, a power of two.
#[inline]
pub(crate) const fn padding(address: usize, align: usize) -> usize {
    address.wrapping_neg() & (align - 1)
}
