//! How a region is divided, worked out from its length before anything is placed.
//!
//! There are three tiers. Within one, the same requests get the same places whatever the capacity,
//! which is what lets an arena name a capacity that suffices.

use core::{ops::Range, ptr::NonNull};

use super::Ledger;
use crate::{
    BackingStore, Bookkeeping, Builder, Capabilities, Contents, Error,
    commit::{self, Commits},
    place::{Classes, MAX_DEPTH, Method, Space, Stacks, padding},
    region::Region,
    table::Cutter,
};

/// Units are numbered in 32 bits.
const MAX_CAPACITY: u64 = 1 << 40;

#[derive(Clone, Copy)]
struct Tier {
    min_capacity: usize,
    method: Method,
    stack_depth: usize,
}

const TINY: Tier = Tier { min_capacity: 1, method: Method::Bitmap, stack_depth: 0 };
const SMALL: Tier = Tier { min_capacity: (16 << 10) + 1, method: Method::Bitmap, stack_depth: 4 };
const LARGE: Tier =
    Tier { min_capacity: (256 << 10) + 1, method: Method::Runs, stack_depth: MAX_DEPTH };

pub(super) struct Geometry {
    tier: Tier,
    region: Region,
    granule: usize,
    /// Whether the tables are at the front of the region.
    inside: bool,
}

impl Geometry {
    /// Divides a new store, gets the memory for the tables, and makes an empty ledger in it.
    ///
    /// # Safety
    ///
    /// The caller owns the store, which has nothing committed. It keeps the store and the returned
    /// [`Bookkeeping`] for as long as it uses the ledger.
    pub(super) unsafe fn set_up(
        store: &dyn BackingStore,
        options: &Builder,
    ) -> Result<(Self, Ledger, Bookkeeping), Error> {
        if !options.min_align.is_power_of_two() {
            return Err(refusal("the minimum alignment is not a power of two"));
        }
        let (region, granule) = Region::of(store)?;
        if region.len() as u64 > MAX_CAPACITY {
            return Err(refusal("the capacity is over 1 TiB"));
        }
        let tier = [LARGE, SMALL].into_iter().find(|tier| region.len() >= tier.min_capacity);
        let mut geometry =
            Self { tier: tier.unwrap_or(TINY), region, granule, inside: false }.checked()?;
        let tables = store.bookkeeping(geometry.table_bytes())?;
        let capabilities = store.capabilities();
        let mut committed = 0;
        let memory = match tables.memory() {
            Some(memory) if memory.len() >= geometry.table_bytes() => memory,
            Some(_) => return Err(refusal("the store gave too little bookkeeping memory")),
            None if capabilities.contains(Capabilities::PRIVATE) => {
                geometry = Self { inside: true, ..geometry }.checked()?;
                let range = geometry.tables_inside();
                // SAFETY: the store is new, and `checked` has found room for the tables in it.
                committed = unsafe { commit::zeroed_front(store, range.clone()) }?;
                region.poison(range.end.next_multiple_of(8)..committed);
                // SAFETY: the tables are inside the region.
                NonNull::slice_from_raw_parts(unsafe { region.pointer(range.start) }, range.len())
            }
            None => return Err(refusal("only a private store may hold the arena's tables")),
        };
        // SAFETY: the memory is zeroed and aligned, the caller keeps it, and no block is placed on it.
        let cutter = &mut unsafe { Cutter::new(memory) };
        let stacks = Stacks::cut(cutter, geometry.stack_depth());
        let mut commits = Commits::new(cutter, region.len(), granule);
        commits.add(0..committed, Contents::Unknown);
        commits.set_limit(options.commit_limit);
        if capabilities.contains(Capabilities::DECOMMIT) {
            commits.set_retention(options.retention);
        }
        let blocks = geometry.origin()..geometry.origin() + geometry.room(region.len());
        let space = Space::new(cutter, geometry.tier.method, region.address(), blocks);
        Ok((geometry, Ledger::new(stacks, space, commits), tables))
    }

    fn checked(self) -> Result<Self, Error> {
        if self.room(self.capacity()) == 0 {
            return Err(refusal("the store is too small to hold the arena's tables and a block"));
        }
        Ok(self)
    }

    pub(super) fn region(&self) -> Region {
        self.region
    }

    pub(super) fn address(&self) -> usize {
        self.region.address()
    }

    pub(super) fn capacity(&self) -> usize {
        self.region.len()
    }

    fn tables_inside(&self) -> Range<usize> {
        let start = padding(self.address(), Bookkeeping::ALIGN);
        start..start + self.table_bytes()
    }

    /// The bytes that the tables take in the worst case.
    fn table_bytes(&self) -> usize {
        self.table_bytes_for(self.capacity())
    }

    fn table_bytes_for(&self, capacity: usize) -> usize {
        let space = self.tier.method.table_bytes(capacity);
        space + self.stack_bytes() + Commits::table_bytes(capacity, self.granule)
    }

    fn stack_bytes(&self) -> usize {
        Stacks::table_bytes(self.tier.stack_depth)
    }

    /// The alignment of the first block. After tables it is generous, so that placement does not
    /// depend on their size or on where the caller's buffer happens to lie.
    fn origin_align(&self) -> usize {
        match self.tier.method {
            method if !self.inside => method.unit(),
            Method::Runs => 4096,
            Method::Bitmap => 64,
        }
    }

    /// The offset of the first block.
    fn origin(&self) -> usize {
        let start = if self.inside { self.tables_inside().end } else { 0 };
        start + padding(self.address().wrapping_add(start), self.origin_align())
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
    pub(super) fn capacity_for(&self, reach: usize) -> usize {
        let room = reach.saturating_sub(self.origin()).max(1);
        let (mut low, mut enough) = (self.tier.min_capacity, self.capacity());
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

    /// An upper bound on the bytes that the tables have cost while blocks stayed below `reach`.
    pub(super) fn table_bytes_in_use(&self, space: &Space, reach: usize) -> usize {
        if self.inside {
            return self.capacity() - self.room(self.capacity());
        }
        let space = space.table_bytes_in_use(reach);
        space + self.stack_bytes() + Commits::table_bytes(reach, self.granule)
    }

    #[inline]
    pub(super) fn has_slabs(&self) -> bool {
        self.tier.method == Method::Runs
    }

    pub(super) fn stack_depth(&self) -> usize {
        self.tier.stack_depth
    }

    pub(super) fn classes(&self, min_align: usize) -> Classes {
        let max_align = match self.tier {
            Tier { stack_depth: 0, .. } => 1,
            Tier { method: Method::Runs, .. } => Method::Runs.unit(),
            // Without slabs, a recycled block has only the alignment that all blocks have.
            Tier { method: Method::Bitmap, .. } => min_align.max(Method::Bitmap.unit()),
        };
        Classes::new(min_align, max_align)
    }
}

fn refusal(cause: &'static str) -> Error {
    Error::invalid_input("create an arena", cause)
}
