//! One model on one allocator, with the checks that need the store's own record.

use std::{alloc::Layout, ops::Range, ptr::NonNull};

use stowage::{
    BackingStore, Capabilities, ErrorKind, Extent,
    check::{Faults, Model, Op},
};

use super::{Audited, Step, Subject};

/// How far from a small block its slab can reach.
const SLAB: usize = 16 << 10;

pub struct Session<'s, 'a> {
    subject: &'s dyn Subject<'a>,
    model: Model<&'s dyn Subject<'a>>,
    min_align: usize,
    records_sizes: bool,
    /// The bytes at the region's start that an arena committed for its tables.
    tables: usize,
    largest_when_empty: usize,
    has_shrunk: bool,
}

impl<'s, 'a> Session<'s, 'a> {
    pub fn new(subject: &'s dyn Subject<'a>, min_align: usize) -> Self {
        let limit = subject.stats().commit_limit;
        subject.set_commit_limit(None);
        let stats = subject.stats();
        subject.set_commit_limit(limit);
        let tables = if subject.is_arena() { stats.committed } else { 0 };
        let model = Model::new(subject);
        let largest_when_empty = stats.largest_free;
        Self {
            subject,
            model,
            min_align,
            records_sizes: false,
            tables,
            largest_when_empty,
            has_shrunk: false,
        }
    }

    pub fn recording(self, records_sizes: bool) -> Self {
        Self { records_sizes, ..self }
    }

    /// Allocates thousands of small blocks, and frees all but the last few.
    pub fn crowd(&mut self) {
        let layout = Layout::new::<u8>();
        _ = (0..4100).all(|_| self.model.apply(Op::Allocate { layout, zeroed: false }).unwrap());
        while self.model.blocks().len() > 8 {
            self.model.apply(Op::Free { block: 4, extra: 0 }).unwrap();
        }
    }

    pub fn run(&mut self, steps: &[Step]) {
        for steps in steps.chunks(8) {
            steps.iter().for_each(|&step| self.step(step));
            self.verify();
        }
        self.model.verify().unwrap();
        if self.subject.is_arena() {
            self.verify_extents();
        }
    }

    /// The extents alternate without a gap, and the live ones hold the blocks and little else.
    fn verify_extents(&self) {
        self.subject.flush();
        let extents = self.subject.extents();
        for pair in extents.windows(2) {
            let ([Extent::Live(low), Extent::Free(high)] | [Extent::Free(low), Extent::Live(high)]) =
                pair
            else {
                panic!("{pair:?} are of one kind")
            };
            assert_eq!(low.end, high.start);
        }
        let mut blocks: Vec<_> = self.live().collect();
        blocks.sort_by_key(|block| block.start);
        let mut blocks = blocks.into_iter().peekable();
        for extent in extents {
            let Extent::Live(live) = extent else { continue };
            let mut next = live.start;
            while let Some(block) = blocks.next_if(|block| block.end <= live.end) {
                assert!(next <= block.start, "{block:?} is said to be free");
                next = block.end;
            }
            // A block that has shrunk in its slab leaves a tail.
            let may_be_tail = self.has_shrunk && self.live().next().is_some();
            assert!(
                live.end - next < 1024 && next > live.start || may_be_tail,
                "{live:?} is not live"
            );
        }
        assert_eq!(blocks.next(), None, "a block is in no extent");
    }

    /// Frees everything, after which the arena must be as new.
    pub fn finish_arena(mut self) {
        self.model.run([]).unwrap();
        self.subject.flush();
        self.verify();
        self.subject.set_commit_limit(None);
        let stats = self.subject.stats();
        assert_eq!((stats.live, stats.largest_free), (0, self.largest_when_empty));
        let aligned = self.store().region().addr().get().is_multiple_of(self.min_align.max(256));
        if self.tables == 0 && aligned {
            // A block whose size is recorded has its padding in the region too.
            let odd =
                if self.records_sizes { stats.capacity % self.min_align.clamp(16, 256) } else { 0 };
            assert_eq!(stats.largest_free, stats.capacity - odd, "the whole capacity does not fit");
        }
        self.fill_and_empty(Layout::array::<u8>(stats.largest_free).unwrap());
    }

    /// With limits and faults lifted, `layout` must fit, and its storage must go back afterwards.
    pub fn fill_and_empty(mut self, layout: Layout) {
        self.subject.store().set_faults(Faults::never());
        self.subject.set_commit_limit(None);
        assert!(self.apply(Op::Allocate { layout, zeroed: true }), "{layout:?} does not fit");
        self.model.run([]).unwrap();
        self.trim();
        self.verify();
    }

    fn store(&self) -> &'s Audited<'a> {
        self.subject.store().inner()
    }

    fn offsets(&self, block: NonNull<[u8]>) -> Range<usize> {
        let start = block.addr().get().wrapping_sub(self.store().region().addr().get());
        start..start.saturating_add(block.len())
    }

    fn live(&self) -> impl Iterator<Item = Range<usize>> {
        self.model.blocks().filter(|block| !block.is_empty()).map(|block| self.offsets(block))
    }

    fn step(&mut self, step: Step) {
        match step {
            Step::Repeat(op, times) => _ = (0..times).all(|_| self.apply(op)),
            Step::TakeLargest => self.take_largest(),
            Step::Trim => self.trim(),
            Step::SetLimit(share) => {
                let capacity = self.store().region().len();
                self.subject.set_commit_limit(share.map(|share| share.of(capacity)));
            }
            Step::Fail(calls, one_in) => {
                let seed = self.model.blocks().len() as u64;
                self.subject.store().set_faults(Faults::seeded(seed, one_in.into()).only(calls));
            }
            Step::Scribble => self.scribble(),
            Step::Switch(front) => self.subject.switch(front.into()),
            Step::FlushCaches => self.subject.flush(),
            Step::Enter | Step::Leave => {}
        }
        self.store().assert_no_breach();
    }

    fn apply(&mut self, op: Op) -> bool {
        let had_blocks = self.model.blocks().len() > 0;
        let before = self.subject.last_error();
        self.has_shrunk |= matches!(op, Op::Resize { layout, .. } if layout.size() <= 1024);
        let done = self.model.apply(op).unwrap();
        assert!(!done || self.subject.last_error() == before, "a success was recorded: {op:?}");
        match op {
            Op::Allocate { .. } | Op::Resize { .. } if done => {
                let block = self.model.blocks().next_back().unwrap();
                if !block.is_empty() {
                    assert_eq!(block.addr().get() % self.min_align, 0, "under min_align: {op:?}");
                    self.assert_backed(self.offsets(block));
                }
            }
            Op::Resize { .. } if !had_blocks => {}
            Op::Allocate { layout, .. } | Op::Resize { layout, .. } => {
                use ErrorKind::{CommitLimit, OutOfSpace, StorageFull};
                self.store().assert_no_breach();
                let refusal = self.subject.last_error().unwrap();
                let expected = matches!(refusal.kind(), OutOfSpace | CommitLimit | StorageFull);
                assert!(expected && refusal.layout().unwrap() == layout, "{refusal}");
            }
            _ => {}
        }
        done
    }

    fn assert_backed(&self, block: Range<usize>) {
        assert!(block.end <= self.store().region().len(), "{block:?} is outside the region");
        assert!(self.store().is_committed(block.clone()), "{block:?} is not committed");
    }

    fn take_largest(&mut self) {
        let failures = self.subject.store().failures();
        let layout = Layout::array::<u8>(self.subject.stats().largest_free).unwrap();
        if self.apply(Op::Allocate { layout, zeroed: false }) {
            let block = self.model.blocks().len() - 1;
            self.apply(Op::Free { block, extra: 0 });
        } else {
            // Only an arena counts its limit.
            let is_limited = self.store().limit().is_some() && !self.subject.is_arena();
            let excused = is_limited || self.subject.store().failures() > failures;
            assert!(excused, "the largest free block, {layout:?}, does not fit");
        }
    }

    fn trim(&mut self) {
        self.subject.flush();
        let (before, failures) = (self.store().committed(), self.subject.store().failures());
        let Some(result) = self.subject.trim() else { return };
        self.model.verify().unwrap();
        let Ok(released) = result else {
            return assert!(self.subject.store().failures() > failures, "{result:?}");
        };
        assert_eq!(released, before - self.store().committed(), "trim miscounted");
        if !self.store().capabilities().contains(Capabilities::DECOMMIT) {
            return;
        }

        let skew = self.store().region().addr().get() % 256;
        let padded = |offset: usize| (skew + offset).next_multiple_of(256) - skew;
        let held = |block: Range<usize>| match block.len() {
            ..=1024 => block.start.saturating_sub(SLAB)..block.end + SLAB,
            _ => block.start..padded(block.end),
        };
        // What precedes an arena's first place is never free: its tables, or padding.
        let front = self.tables.max(padded(0));
        let needed: Vec<_> = match self.subject.is_arena() {
            true => self.live().map(held).chain(std::iter::once(0..front)).collect(),
            false => std::iter::once(0..self.subject.stats().live).collect(),
        };
        for granule in self.store().committed_granules() {
            let overlaps =
                |range: &Range<usize>| range.start < granule.end && granule.start < range.end;
            assert!(needed.iter().any(overlaps), "trim left {granule:?} committed");
        }
    }

    fn scribble(&mut self) {
        // Tables in the region are private, a bump's outer scopes have blocks that this model does
        // not know, and AddressSanitizer would rightly report the writes.
        if self.tables > 0 || !self.subject.is_arena() || cfg!(stowage_asan) {
            return;
        }
        self.store().expose();
        let mut live: Vec<_> = self.live().collect();
        live.sort_by_key(|block| block.start);
        let base = self.store().region().cast::<u8>();
        for Range { mut start, end } in self.store().committed_granules() {
            let first = live.partition_point(|block| block.end <= start);
            let inside = live[first..].iter().take_while(|block| block.start < end).cloned();
            for block in inside.chain(std::iter::once(end..end)) {
                if start < block.start {
                    // SAFETY: these bytes are committed, and in no block.
                    unsafe { base.add(start).write_bytes(0x5c, block.start - start) };
                }
                start = block.end;
            }
        }
    }

    /// Each block has its usable bytes to itself, and they are committed.
    fn verify_usable_sizes(&self) {
        let usable = |block: NonNull<[u8]>| {
            let size = self.subject.usable_size(block.cast()).unwrap();
            assert!(size >= block.len(), "{size} of {} bytes are usable", block.len());
            self.offsets(NonNull::slice_from_raw_parts(block.cast(), size))
        };
        let mut blocks: Vec<_> =
            self.model.blocks().filter(|block| !block.is_empty()).map(usable).collect();
        blocks.sort_by_key(|block| block.start);
        assert!(blocks.windows(2).all(|pair| pair[0].end <= pair[1].start), "usable bytes overlap");
        blocks.into_iter().for_each(|block| self.assert_backed(block));
    }

    fn verify(&self) {
        self.store().assert_no_breach();
        self.subject.verify().unwrap();
        self.live().for_each(|block| self.assert_backed(block));
        if self.records_sizes {
            self.verify_usable_sizes();
        }
        let stats = self.subject.stats();
        assert_eq!(stats.committed, self.store().committed(), "the store counts otherwise");
        let requested: usize = self.live().map(|block| block.len()).sum();
        assert!(requested <= stats.live && stats.live <= stats.committed, "{requested}, {stats:?}");
        assert!(stats.live <= stats.peak_live && stats.peak_live <= stats.capacity, "{stats:?}");
    }
}
