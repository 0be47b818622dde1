//! The record of an arena's blocks and storage.
//!
//! It is plain `&mut` code. It takes no lock and never calls the store, but says when that is needed.
//! Blocks are named by their addresses, and granules by their offsets.
//!
//! This file places and frees runs. [`small`] serves the stacks, [`idle`] finds storage to give back, and
//! [`figures`] answers questions.

mod figures;
mod idle;
mod small;

use core::{cell::Cell, num::NonZero, ops::Range};

pub(super) use figures::Stacked;
pub(super) use idle::Walk;
pub(super) use small::Placed;

use crate::{
    Error,
    arena::place::{Change, Class, ClassMap, Footprint, Search, Slabs, Space, Stacks},
    commit::{Claim, Commits, Retention},
    raw::refusal::OUT_OF_SPACE,
};

pub(super) struct Ledger {
    space: Space,
    slabs: Option<Slabs>,
    pub(super) commits: Commits,
    pub(super) retention: Retention,
    /// The address of offset 0.
    base: usize,
    /// The bytes in blocks that are handed out or on a stack. A block counts once it has storage.
    live: usize,
    /// The most that `live` has been.
    peak: usize,
    /// Set while storage is to be given back, to the start of the free run to begin with.
    surplus: Option<usize>,
    /// The latest thorough search that has failed.
    hopeless: Option<Hopeless>,
    /// The most that has been live with the stacks just emptied, and the rises that are not to empty them.
    most_unstacked: usize,
    rises_to_skip: usize,
    /// Whether a block has ever had to shrink in its slab. It then takes more than its class says.
    has_shrunk: bool,
    last_error: Option<Error>,
}

/// Why a block could not be handed out at once.
#[derive(Clone, Copy)]
pub(in crate::arena) enum Miss {
    NoPlace,
    /// It has been placed at this address, but lacks storage.
    Uncommitted(NonZero<usize>),
}

/// How hard to look for a place.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Effort {
    Quick,
    /// Through every free run, for a place that needs at most `budget` bytes to be committed.
    Thorough {
        budget: usize,
    },
}

/// A request that no free run could serve, as they were after so many [changes](Space::changes).
#[derive(Clone, Copy)]
struct Hopeless {
    footprint: Footprint,
    align: usize,
    budget: usize,
    changes: usize,
}

impl Ledger {
    pub(super) fn new(
        base: usize,
        space: Space,
        slabs: Option<Slabs>,
        commits: Commits,
        retention: Retention,
    ) -> Self {
        let (surplus, hopeless, last_error) = (None, None, None);
        Self {
            space,
            slabs,
            commits,
            retention,
            base,
            live: 0,
            peak: 0,
            surplus,
            hopeless,
            most_unstacked: 0,
            rises_to_skip: 0,
            has_shrunk: false,
            last_error,
        }
    }

    /// Bare metal has no slabs, and this leaves their code out.
    #[inline(always)]
    fn slabs(&self) -> Option<&Slabs> {
        self.slabs.as_ref().filter(|_| cfg!(stowage_hosted))
    }

    #[inline(always)]
    fn slabs_mut(&mut self) -> Option<&mut Slabs> {
        self.slabs.as_mut().filter(|_| cfg!(stowage_hosted))
    }

    pub(super) fn class_map(&self) -> ClassMap {
        self.slabs().map_or(ClassMap::default(), Slabs::class_map)
    }

    #[inline(always)]
    fn offsets(&self, addresses: Range<usize>) -> Range<usize> {
        addresses.start - self.base..addresses.end - self.base
    }

    #[inline(always)]
    fn add_live(&mut self, bytes: usize) {
        self.live += bytes;
        // A branch that is seldom taken costs less than a store on every call.
        if self.live > self.peak {
            self.peak = self.live;
        }
    }

    #[inline(always)]
    fn note_taken(&mut self, Change { block, run }: Change) -> usize {
        if self.retention.is_on() {
            self.retention.taken(self.offsets(block.clone()), self.offsets(run));
        }
        block.start
    }

    #[inline(always)]
    fn note_freed(&mut self, Change { block, run }: Change) {
        if self.retention.is_on()
            && self.retention.freed(
                self.offsets(block),
                self.offsets(run.clone()),
                self.commits.committed(),
            )
        {
            self.surplus = Some(run.start);
        }
    }

    /// A quick search that does not raise the high-water mark.
    #[inline(always)]
    fn below_the_mark(&self, footprint: Footprint, align: usize) -> Search<'static> {
        Search { bound: self.base + self.commits.reach(), ..Search::quick(footprint, align) }
    }

    /// [`take_run`](Self::take_run), with the usual case inlined.
    #[inline(always)]
    pub(super) fn take_tensor(
        &mut self,
        footprint: Footprint,
        align: usize,
        is_flat: bool,
    ) -> Result<usize, Miss> {
        if !self.space.is_plain() {
            return self.take_run(footprint, align, is_flat);
        }
        let change = self.space.take(&self.below_the_mark(footprint, align));
        self.claim_run(change.ok_or(Miss::NoPlace)?, footprint.len, is_flat)
    }

    /// Hands a run out, if that is quickly done. `is_flat` is the store's constant, for the compiler's sake.
    #[inline(never)]
    pub(super) fn take_run(
        &mut self,
        footprint: Footprint,
        align: usize,
        is_flat: bool,
    ) -> Result<usize, Miss> {
        let search = self.below_the_mark(footprint, align);
        let change = if cfg!(stowage_hosted) {
            self.space.take(&search)
        } else {
            self.space.take_slowly(&search)
        };
        self.claim_run(change.ok_or(Miss::NoPlace)?, footprint.len, is_flat)
    }

    #[inline(always)]
    fn claim_run(&mut self, change: Change, len: usize, is_flat: bool) -> Result<usize, Miss> {
        let address = self.note_taken(change);
        let block = self.offsets(address..address + len);
        if !(self.commits.is_settled(block.end) || !is_flat && self.commits.claim_whole(block)) {
            return Err(NonZero::new(address).map_or(Miss::NoPlace, Miss::Uncommitted));
        }
        self.add_live(len);
        Ok(address)
    }

    fn take(&mut self, search: &Search<'_>) -> Option<usize> {
        self.space.take_slowly(search).map(|change| self.note_taken(change))
    }

    /// Places a run, which must be [claimed](Self::claim) next.
    pub(super) fn place_run(
        &mut self,
        footprint: Footprint,
        align: usize,
        stacks: &mut Stacks<'_>,
        effort: Effort,
    ) -> Result<usize, Error> {
        self.space.provide()?;
        let address = match effort {
            Effort::Quick if self.uses_slabs() => self.take(&Search::quick(footprint, align)),
            Effort::Quick => self.take(&self.below_the_mark(footprint, align)).or_else(|| {
                self.drain_before_rising(footprint, stacks);
                self.take(&Search::quick(footprint, align))
            }),
            Effort::Thorough { budget } => self.search_thoroughly(Hopeless {
                footprint,
                align,
                budget,
                changes: self.space.changes(),
            }),
        };
        address.ok_or(OUT_OF_SPACE)
    }

    /// Searches every free run, except those that an earlier search for no more has found wanting. So an
    /// arena that keeps being asked for what it lacks answers in constant time.
    fn search_thoroughly(&mut self, wanted: Hopeless) -> Option<usize> {
        let known = self.hopeless.filter(|known| {
            known.footprint.len <= wanted.footprint.len
                && known.align == wanted.align
                && known.budget >= wanted.budget
        });
        let changed =
            known.map(|known| wanted.changes.wrapping_sub(known.changes).saturating_mul(3));
        // Returns the block if it `takes` one, and else whether there is a place.
        let mut search = |request: Hopeless, takes: bool| {
            let (commits, base, is_found) = (&self.commits, self.base, Cell::new(false));
            let choose = |first: usize, last: usize| {
                let Hopeless { footprint, align, budget, .. } = request;
                let starts = first - base..=last - base;
                let start = commits.affordable_start(starts, align, footprint.len, budget)?;
                is_found.set(true);
                takes.then_some(base + start)
            };
            let probes = changed.unwrap_or(usize::MAX);
            let search = Search {
                probes,
                choose: Some(&choose),
                ..Search::quick(request.footprint, request.align)
            };
            self.space.take_slowly(&search).ok_or(is_found.get())
        };
        if let Ok(change) = search(wanted, true) {
            return Some(self.note_taken(change));
        }
        // The more modest request is the more useful one to remember.
        let modest = known.filter(|&known| matches!(search(known, false), Err(false)));
        let hopeless = Hopeless { changes: wanted.changes, ..modest.unwrap_or(wanted) };
        // If the tables have refused it, nothing has been learnt about the runs.
        self.hopeless = Some(hopeless).filter(|_| !self.space.is_out_of_tables());
        None
    }

    /// As [`Commits::claim`], for the offsets of bytes that have been placed. Once they all have storage,
    /// `live` more bytes count as live.
    pub(super) fn claim(&mut self, bytes: Range<usize>, live: usize) -> Claim {
        let claim = self.commits.claim(bytes);
        if claim.hole.is_none() {
            self.add_live(live);
        }
        claim
    }

    /// The same for a store that is always committed, where only the limit can be in the way.
    pub(super) fn claim_flat(&mut self, end: usize, live: usize) -> Result<(), Error> {
        self.commits.check_limit(self.commits.missing_flat(end))?;
        self.commits.claim_flat(end);
        self.add_live(live);
        Ok(())
    }

    /// [`release_run`](Self::release_run), with the usual case inlined.
    #[inline(always)]
    pub(super) fn release_tensor(&mut self, address: usize, footprint: Footprint) -> bool {
        if self.space.is_plain() {
            self.release(address, footprint)
        } else {
            self.release_run(address, footprint)
        }
    }

    /// Frees a run. Returns whether there is a [surplus](Self::has_surplus).
    #[inline(never)]
    pub(super) fn release_run(&mut self, address: usize, footprint: Footprint) -> bool {
        self.release(address, footprint)
    }

    #[inline(always)]
    fn release(&mut self, address: usize, footprint: Footprint) -> bool {
        self.live -= footprint.len;
        let change = self.space.give(address..address + footprint.extent);
        self.note_freed(change);
        self.retention.is_on() && self.has_surplus()
    }

    /// Whether the block at `address` is to stay where it is as it changes from `old` to `new`, which has
    /// `class`. If it is a run, it is then to be [grown](Self::grow) or [shrunk](Self::shrink).
    ///
    /// A small block belongs in a slab of its own class, so it stays elsewhere only if it `must`.
    pub(super) fn stay(
        &mut self,
        address: usize,
        old: Footprint,
        class: Option<Class>,
        must: bool,
    ) -> Stay {
        let slab = self
            .slabs()
            .filter(|_| old.extent <= Class::LARGEST.size())
            .and_then(|it| it.class_at(address));
        match (slab, class) {
            (Some(slab), Some(class)) if must && class.size() <= slab.size() => {
                self.has_shrunk = true;
                Stay::InSlab
            }
            (Some(_), _) => Stay::No,
            (None, Some(_)) if !must && self.uses_slabs() => Stay::No,
            (None, _) => Stay::AsRun,
        }
    }

    /// Gives a run a footprint that is in no way smaller, if there is room. The new bytes must be claimed.
    pub(super) fn grow(&mut self, address: usize, old: Footprint, new: Footprint) -> bool {
        let Some(change) = self.space.grow(address..address + old.extent, new) else {
            return false;
        };
        self.note_taken(change);
        true
    }

    /// Gives a run a footprint that is in no way larger.
    pub(super) fn shrink(&mut self, address: usize, old: Footprint, new: Footprint) {
        self.live -= old.len - new.len;
        if new.extent < old.extent {
            let change = self.space.shrink(address..address + old.extent, new.extent);
            self.note_freed(change);
        }
    }

    /// The footprint of the run at `address`, if there is one and sizes are recorded.
    pub(super) fn recorded(&self, address: usize) -> Option<Footprint> {
        self.space.recorded(address).map(Footprint::whole)
    }
}

/// Whether a block can be resized where it is.
#[derive(PartialEq, Eq)]
pub(super) enum Stay {
    No,
    /// It keeps its place in its slab, and nothing else is to be done.
    InSlab,
    AsRun,
}
