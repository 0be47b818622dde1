//! The arena behind `Arena`, `LocalArena` and `GlobalArena`: its state, its lock and its fast paths.
//!
//! The lock is held only for work on the tables, never while the store is called or a block is
//! written. So a slow `fallocate` delays no thread that can be served from committed memory, and a
//! store that panics or allocates finds the tables consistent.

use core::{alloc::Layout, cell::UnsafeCell, ops::Range, ptr::NonNull};

use lock_api::RawMutex;

use super::{
    Builder, Stats,
    raw::{Fill, RawAlloc, dangling},
    region::Region,
    unwind::{OnDrop, no_unwind},
};
use crate::{
    BackingStore, Bookkeeping, Capabilities, Contents, Error,
    place::{Class, Classes, Ledger, Plan, Stacks, Table},
};

pub(super) struct State {
    pub(super) stacks: Stacks<Table<usize>>,
    pub(super) ledger: Ledger,
    pub(super) commit_limit: usize,
    pub(super) last_error: Option<Error>,
    /// The thread that is calling the store, if that can be told.
    pub(super) in_store: Option<usize>,
}

pub(super) struct Engine<S, L> {
    lock: L,
    state: UnsafeCell<State>,
    /// Held while the store commits or decommits. Taken before `lock`.
    pub(super) gate: L,
    /// Whether only one thread can reach the engine.
    pub(super) local: bool,
    pub(super) region: Region,
    pub(super) classes: Classes,
    pub(super) plan: Plan,
    pub(super) store: S,
    _tables: Bookkeeping,
}

// SAFETY: `lock` guards the state, which is `Send`, and the store is used through `&S`.
unsafe impl<S: Sync, L: RawMutex + Sync> Sync for Engine<S, L> {}

impl<S: BackingStore, L: RawMutex> Engine<S, L> {
    pub(super) fn new(store: S, options: &Builder, local: bool) -> Result<Self, Error> {
        let refuse = |cause| Err(Error::invalid_input("create an arena", cause));
        if !options.min_align.is_power_of_two() {
            return refuse("the minimum alignment is not a power of two");
        }
        let (region, granule) = Region::of(&store)?;
        let mut plan = Plan::new(region.address(), region.len(), granule)?;
        let tables = store.bookkeeping(plan.table_bytes())?;
        let capabilities = store.capabilities();
        let mut front = 0..0;
        let memory = match tables.memory() {
            Some(memory) if memory.len() >= plan.table_bytes() => memory,
            Some(_) => return refuse("the store gave too little bookkeeping memory"),
            None if capabilities.contains(Capabilities::PRIVATE) => {
                let range;
                (plan, range) = plan.with_tables_inside()?;
                front.end = range.end.next_multiple_of(granule).min(region.len());
                // SAFETY: these are whole granules of a new store, which no one else will get.
                let contents = unsafe { store.commit(front.clone()) }?;
                if contents != Contents::Zeroed {
                    // SAFETY: the range has just been committed.
                    unsafe { region.zero(range.clone()) };
                }
                region.poison(range.end.next_multiple_of(8)..front.end);
                // SAFETY: the plan keeps the tables inside the region.
                NonNull::slice_from_raw_parts(unsafe { region.pointer(range.start) }, range.len())
            }
            None => return refuse("only a private store may hold the arena's tables"),
        };
        // SAFETY: the memory is zeroed and aligned. The engine owns it through `tables` or `store`,
        // and the plan places no block on it.
        let (mut ledger, stacks) = unsafe { plan.build(memory) };
        ledger.commits.add(front, Contents::Unknown);
        if capabilities.contains(Capabilities::DECOMMIT) {
            ledger.retention = options.retention;
        }
        let commit_limit = options.commit_limit;
        let state = State { stacks, ledger, commit_limit, last_error: None, in_store: None };
        Ok(Self {
            lock: L::INIT,
            state: UnsafeCell::new(state),
            gate: L::INIT,
            local,
            region,
            classes: plan.classes(options.min_align),
            plan,
            store,
            _tables: tables,
        })
    }

    /// Runs `work` on the state. It must not call the store or anything else outside the crate.
    #[inline]
    pub(super) fn locked<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        self.lock.lock();
        // SAFETY: the lock was taken just above.
        let _unlock = OnDrop(|| no_unwind(|| unsafe { self.lock.unlock() }));
        // SAFETY: the lock keeps other threads out, and `work` cannot re-enter on this one.
        work(unsafe { &mut *self.state.get() })
    }

    /// Runs `work`, which frees something, and then keeps to the retention limit.
    #[inline]
    pub(super) fn freeing<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        let (result, surplus) = self.locked(|state| (work(state), state.ledger.has_surplus()));
        if surplus {
            self.shed_surplus();
        }
        result
    }

    #[cold]
    fn refill(&self, class: Class) -> Option<usize> {
        self.supply_small(class, |state| state.stacks.pop_refilling(class, &mut state.ledger))
    }

    #[cold]
    fn flush(&self, class: Class, offset: usize) {
        self.freeing(|state| state.stacks.push_flushing(class, offset, &mut state.ledger));
    }

    /// Allocates a block that has no class.
    #[inline(never)]
    pub(super) fn alloc_run(&self, layout: Layout, fill: Fill) -> Option<NonNull<u8>> {
        if layout.size() == 0 {
            return Some(dangling(layout));
        }
        let offset = self.supply_run(layout.size(), self.classes.align(layout.align()), fill)?;
        // SAFETY: the block has been placed and committed for this caller.
        Some(unsafe { self.region.hand_out(offset, layout.size(), Fill::Any) })
    }

    /// Frees a block that has no class.
    #[inline(never)]
    pub(super) fn free_run(&self, offset: usize, size: usize) {
        if size != 0 {
            self.freeing(|state| state.ledger.release(offset, size));
        }
    }

    /// Makes `block` take up `size` bytes where it is, if it can.
    fn resize_run(&self, block: Range<usize>, size: usize, fill: Fill) -> bool {
        let (offset, old) = (block.start, block.len());
        if size < old {
            self.region.poison(offset + size..block.end);
            return self.freeing(|state| state.ledger.resize(offset, old, size));
        }
        let tail = block.end..offset.saturating_add(size);
        let Some(zeros) = self.locked(|State { ledger, .. }| {
            ledger.resize(offset, old, size).then(|| ledger.commits.hand_out(tail.clone()))
        }) else {
            return false;
        };
        let undo = |ledger: &mut Ledger| _ = ledger.resize(offset, size, old);
        self.prepare(tail, zeros, fill, undo).map_err(|error| self.fail(error)).is_ok()
    }

    #[cold]
    pub(super) fn fail(&self, error: Error) {
        self.locked(|state| state.last_error = Some(error));
    }

    pub(super) fn stats(&self) -> Stats {
        self.locked(|State { stacks, ledger, .. }| {
            let live = ledger.live - stacks.bytes();
            // With nothing live, draining the stacks would free everything.
            let largest = ledger.largest_free(self.region.address(), self.classes, live == 0);
            Stats {
                capacity: self.region.len(),
                live,
                committed: ledger.commits.committed,
                largest_free: largest.max(stacks.largest()),
                bookkeeping: self.plan.table_bytes_in_use(ledger),
                needed_capacity: self.plan.capacity_for(ledger.commits.reach),
            }
        })
    }
}

impl<S: BackingStore, L: RawMutex> RawAlloc for Engine<S, L> {
    #[inline]
    fn alloc(&self, layout: Layout, fill: Fill) -> Option<NonNull<u8>> {
        let Some(class) = self.classes.of(layout) else { return self.alloc_run(layout, fill) };
        let offset = self.locked(|state| state.stacks.pop(class)).or_else(|| self.refill(class))?;
        // SAFETY: stacked blocks are committed, and this one is now the caller's.
        Some(unsafe { self.region.hand_out(offset, layout.size(), fill) })
    }

    #[inline]
    unsafe fn free(&self, block: NonNull<u8>, layout: Layout) {
        let offset = self.region.take_back(block, layout.size());
        let Some(class) = self.classes.of(layout) else {
            return self.free_run(offset, layout.size());
        };
        if !self.locked(|state| state.stacks.push(class, offset)) {
            self.flush(class, offset);
        }
    }

    #[inline]
    unsafe fn resize_in_place(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        fill: Fill,
    ) -> bool {
        let offset = self.region.offset(block.as_ptr());
        let (from, to) = (self.classes.footprint(old), self.classes.footprint(new));
        let stays = match (self.classes.of(old), self.classes.of(new)) {
            // Where there are slabs, a small block is nearly always in one and has to move.
            (Some(old), Some(new)) if old == new || self.plan.has_slabs() => old == new,
            // Also at the same size: a block without a class is freed as a run, so it must be one.
            _ => self.resize_run(offset..offset + from, to, fill),
        };
        if !stays {
            self.region.unpoison(offset..offset + old.size());
            return false;
        }
        let slack = old.size()..new.size().min(from);
        if fill == Fill::Zeros && !slack.is_empty() {
            // SAFETY: these bytes are in the block's footprint, which is committed.
            unsafe { self.region.zero(offset + slack.start..offset + slack.end) };
        }
        self.region.poison(offset..offset + to);
        self.region.unpoison(offset..offset + new.size());
        true
    }
}

/// The memory outlives the arena, as the caller's buffer or as addresses that get reused.
#[cfg(stowage_asan)]
impl<S, L> Drop for Engine<S, L> {
    fn drop(&mut self) {
        let commits = &self.state.get_mut().ledger.commits;
        let mut rest = 0..self.region.len();
        while let Some(span) = commits.first_within(rest.clone()) {
            rest.start = span.end;
            self.region.unpoison(span);
        }
    }
}
