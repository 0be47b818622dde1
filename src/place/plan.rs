//! How a region is divided, worked out from its length before anything is placed.
//!
//! There are three tiers. Within one, the same requests get the same places whatever the capacity,
//! which is what lets an arena name a capacity that suffices.
#![allow(unsafe_code, reason = "hands raw bookkeeping memory to the tables")]

use core::{ops::Range, ptr::NonNull};

use super::{
    Classes, Ledger, Stacks, Table,
    bitmap::{self, Bitmap},
    commits::Commits,
    ledger::Space,
    padding,
    runs::{self, Runs},
    stacks::{CLASSES, MAX_DEPTH},
    table::{Cutter, table_bytes},
};
use crate::{Bookkeeping, Error};

/// Units are numbered in 32 bits.
const MAX_CAPACITY: u64 = 1 << 40;

#[derive(Clone, Copy)]
struct Tier {
    min_capacity: usize,
    /// Whether blocks go in runs and slabs, or else in a bitmap.
    runs: bool,
    stack_depth: usize,
}

const TINY: Tier = Tier { min_capacity: 1, runs: false, stack_depth: 0 };
const SMALL: Tier = Tier { min_capacity: (16 << 10) + 1, runs: false, stack_depth: 4 };
const LARGE: Tier = Tier { min_capacity: (256 << 10) + 1, runs: true, stack_depth: MAX_DEPTH };

pub(crate) struct Plan {
    tier: Tier,
    address: usize,
    capacity: usize,
    granule: usize,
    /// Whether the tables are at the front of the region.
    inside: bool,
}

impl Plan {
    const OPERATION: &str = "create an arena";

    /// A plan with the tables outside the region.
    pub(crate) fn new(address: usize, capacity: usize, granule: usize) -> Result<Self, Error> {
        if capacity as u64 > MAX_CAPACITY {
            return Err(Error::invalid_input(Self::OPERATION, "the capacity is over 1 TiB"));
        }
        let tier = [LARGE, SMALL].into_iter().find(|tier| capacity >= tier.min_capacity);
        Self { tier: tier.unwrap_or(TINY), address, capacity, granule, inside: false }.checked()
    }

    /// Moves the tables into the region, and returns where they go.
    pub(crate) fn with_tables_inside(self) -> Result<(Self, Range<usize>), Error> {
        let plan = Self { inside: true, ..self }.checked()?;
        let tables = plan.tables_inside();
        Ok((plan, tables))
    }

    fn checked(self) -> Result<Self, Error> {
        if self.room(self.capacity) == 0 {
            let cause = "the store is too small to hold the arena's tables and a block";
            return Err(Error::invalid_input(Self::OPERATION, cause));
        }
        Ok(self)
    }

    fn tables_inside(&self) -> Range<usize> {
        let start = padding(self.address, Bookkeeping::ALIGN);
        start..start + self.table_bytes()
    }

    /// The bytes that the tables take in the worst case.
    pub(crate) fn table_bytes(&self) -> usize {
        self.table_bytes_for(self.capacity)
    }

    fn table_bytes_for(&self, capacity: usize) -> usize {
        let space = if self.tier.runs { Runs::bytes(capacity) } else { Bitmap::bytes(capacity) };
        space + self.stack_bytes() + Commits::bytes(capacity, self.granule)
    }

    fn stack_bytes(&self) -> usize {
        table_bytes::<usize>(CLASSES * self.tier.stack_depth)
    }

    /// The alignment of the first block. After tables it is generous, so that placement does not
    /// depend on their size or on where the caller's buffer happens to lie.
    fn origin_align(&self) -> usize {
        match (self.tier.runs, self.inside) {
            (true, true) => 4096,
            (false, true) => 64,
            (true, false) => runs::UNIT,
            (false, false) => bitmap::UNIT,
        }
    }

    /// The offset of the first block.
    fn origin(&self) -> usize {
        let start = if self.inside { self.tables_inside().end } else { 0 };
        start + padding(self.address.wrapping_add(start), self.origin_align())
    }

    /// The bytes that a region of `capacity` leaves for blocks.
    fn room(&self, capacity: usize) -> usize {
        let worst_padding = Bookkeeping::ALIGN + self.origin_align();
        let taken = if self.inside {
            self.table_bytes_for(capacity) + worst_padding
        } else {
            self.origin()
        };
        capacity.saturating_sub(taken)
    }

    /// A capacity of this tier in which blocks can extend to `reach`, and close to the least one.
    pub(crate) fn capacity_for(&self, reach: usize) -> usize {
        let room = reach.saturating_sub(self.origin()).max(1);
        let (mut low, mut enough) = (self.tier.min_capacity, self.capacity);
        while low < enough {
            let middle = low.midpoint(enough);
            if self.room(middle) >= room {
                enough = middle;
            } else {
                low = middle + 1;
            }
        }
        enough
    }

    /// An upper bound on the bytes that `ledger`'s tables have cost so far.
    pub(crate) fn table_bytes_in_use(&self, ledger: &Ledger) -> usize {
        let reach = ledger.commits.reach;
        let space = match &ledger.space {
            _ if self.inside => return self.capacity - self.room(self.capacity),
            Space::Runs(runs) => runs.bytes_in_use(reach),
            Space::Bitmap(_) => Bitmap::bytes(reach),
        };
        space + self.stack_bytes() + Commits::bytes(reach, self.granule)
    }

    pub(crate) fn has_slabs(&self) -> bool {
        self.tier.runs
    }

    pub(crate) fn stack_depth(&self) -> usize {
        self.tier.stack_depth
    }

    pub(crate) fn classes(&self, min_align: usize) -> Classes {
        let max_align = match self.tier {
            Tier { stack_depth: 0, .. } => 1,
            Tier { runs: true, .. } => runs::UNIT,
            // Without slabs, a recycled block has only the alignment that all blocks have.
            Tier { runs: false, .. } => min_align.max(bitmap::UNIT),
        };
        Classes::new(min_align, max_align)
    }

    /// Makes an empty ledger and the arena's own stacks.
    ///
    /// # Safety
    ///
    /// `memory` is zeroed and aligned to [`Bookkeeping::ALIGN`]. It stays valid, and nothing else
    /// accesses it, while the results are in use.
    pub(crate) unsafe fn build(&self, memory: NonNull<[u8]>) -> (Ledger, Stacks<Table<usize>>) {
        // SAFETY: the caller's contract is the same.
        let cutter = &mut unsafe { Cutter::new(memory) };
        let stacks = Stacks::new(cutter.cut(CLASSES * self.stack_depth()));
        let commits = Commits::new(cutter, self.capacity, self.granule);
        let (address, room) = (self.address + self.origin(), self.room(self.capacity));
        let space = if self.tier.runs {
            Space::Runs(Runs::new(cutter, address, room))
        } else {
            Space::Bitmap(Bitmap::new(cutter, address, room))
        };
        (Ledger::new(space, commits, self.origin()), stacks)
    }
}
