//! The map from a unit to the node that describes it: one 4-byte tag for each unit.

use core::ops::Range;

use super::NodeId;
use crate::table::{Cutter, Table, table_bytes};

/// Set in the tags of a slab.
const SLAB: u32 = 1 << 31;

pub(super) struct Tags(Table<u32>);

impl Tags {
    /// Node ids must stay below this.
    pub(super) const MAX_NODES: u32 = SLAB;

    pub(super) const fn bytes(units: usize) -> usize {
        table_bytes::<u32>(units)
    }

    pub(super) fn new(cutter: &mut Cutter, units: usize) -> Self {
        Self(cutter.cut(units))
    }

    /// The free run that begins or ends at `unit`, which may be out of range.
    #[inline]
    pub(super) fn run(&self, unit: usize) -> Option<NodeId> {
        self.0.get(unit).copied().filter(|tag| (1..SLAB).contains(tag))
    }

    /// Records that the free run `run` begins or ends at `unit`, or with 0 that none does.
    #[inline]
    pub(super) fn set_run(&mut self, unit: usize, run: NodeId) {
        self.0[unit] = run;
    }

    /// The slab that `unit` is part of.
    #[inline]
    pub(super) fn slab(&self, unit: usize) -> Option<NodeId> {
        self.0[unit].checked_sub(SLAB)
    }

    pub(super) fn set_slab(&mut self, units: Range<usize>, slab: Option<NodeId>) {
        self.0[units].fill(slab.map_or(0, |id| id | SLAB));
    }
}
