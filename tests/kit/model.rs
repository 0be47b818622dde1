//! The shadow model passes other people's allocators, and catches broken ones.

use std::{alloc::Layout, cell::Cell, ptr::NonNull};

use arbitrary::Unstructured;
use proptest::{
    collection::vec,
    prelude::*,
    test_runner::{Config, RngSeed},
};
use stowage::{
    AllocError, Allocator,
    allocator_api2::alloc::Global,
    check::{Api02, Checked, Failing, Faults, Model, Op, ViolationKind},
};
use talc::{TalcCell, source::Claim};

proptest! {
    #![proptest_config(Config {
        cases: 32,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn talc_keeps_the_contract(ops in vec(Op::strategy(1 << 16), 0..200)) {
        let mut memory = vec![0xff_u8; 1 << 18];
        // SAFETY: the memory outlives talc, and nothing else uses it.
        let talc = TalcCell::new(unsafe { Claim::new(memory.as_mut_ptr(), memory.len()) });
        Model::new(&talc).run(ops)?;
    }

    #[test]
    fn bumpalo_keeps_the_contract(ops in vec(Op::strategy(1 << 16), 0..200)) {
        Model::new(Api02::new(&bumpalo::Bump::new())).run(ops)?;
    }

    #[test]
    fn the_kits_own_allocators_keep_the_contract_of_both_lines(
        ops in vec(Op::strategy(1 << 16), 0..200),
        seed: u64,
    ) {
        for checked in [Checked::new(Global), Checked::strict(Global)] {
            let failing = Failing::new(Api02::new(&checked), Faults::seeded(seed, 5));
            Model::new(Api02::new(&failing)).run(ops.clone())?;
            checked.finish()?;
        }
    }
}

fn ops_from_a_fuzzer(count: usize) -> Vec<Op> {
    let mut bytes = vec![0; count * 8];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let mut input = Unstructured::new(&bytes);
    (0..count).map(|_| input.arbitrary().unwrap()).collect()
}

#[test]
fn generated_layouts_reach_both_ends_of_their_range() {
    let layouts = ops_from_a_fuzzer(5000).into_iter().filter_map(|op| match op {
        Op::Allocate { layout, .. } | Op::Resize { layout, .. } => Some(layout),
        _ => None,
    });
    let sizes = layouts.clone().map(|layout| layout.size());
    let aligns = layouts.map(|layout| layout.align());
    assert_eq!((sizes.clone().min(), sizes.max()), (Some(0), Some(1 << 16)));
    assert_eq!((aligns.clone().min(), aligns.max()), (Some(1), Some(1 << 16)));
}

#[test]
fn any_size_limit_gives_valid_operations() {
    for max_size in [0, 1, 1000, usize::MAX] {
        let op = Op::arbitrary_up_to(&mut Unstructured::new(&[0xff; 8]), max_size).unwrap();
        assert!(matches!(op, Op::Resize { layout, .. } if layout.size() <= max_size));
    }
}

#[test]
fn dropping_the_model_frees_its_blocks() {
    let checked = Checked::new(Global);
    let mut model = Model::new(&checked);
    ops_from_a_fuzzer(200).into_iter().for_each(|op| _ = model.apply(op).unwrap());
    assert!(model.blocks().len() > 10);
    drop(model);
    checked.finish().unwrap();
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    Overlaps,
    Misaligns,
    ReturnsTooLittle,
    SkipsZeroing,
    SkipsZeroingOnGrow,
    CopiesTooLittle,
    DamagesOnRefusal,
    WritesAHeader,
}

/// A bump allocator over junk, with one flaw.
struct Flawed {
    memory: NonNull<u8>,
    next: Cell<usize>,
    flaw: Flaw,
}

const MEMORY: usize = 8 << 20;
type Outcome = Result<NonNull<[u8]>, AllocError>;

// SAFETY: none, on purpose; but all blocks lie in initialised memory that only the model uses.
unsafe impl Allocator for Flawed {
    fn allocate(&self, layout: Layout) -> Outcome {
        let base = self.memory.addr().get();
        let align = if self.flaw == Flaw::Misaligns { 1 } else { layout.align() };
        let offset = (base + self.next.get()).next_multiple_of(align) - base;
        let end = offset + layout.size();
        assert!(end <= MEMORY);
        self.next.set(end - usize::from(self.flaw == Flaw::Overlaps && layout.size() > 0));
        // SAFETY: the offset is in the memory, and above 0.
        let start = unsafe { self.memory.add(offset) };
        if self.flaw == Flaw::WritesAHeader {
            // SAFETY: as above.
            unsafe { start.sub(1).write(0) };
        }
        let len = layout.size().saturating_sub(usize::from(self.flaw == Flaw::ReturnsTooLittle));
        Ok(NonNull::slice_from_raw_parts(start, len))
    }

    fn allocate_zeroed(&self, layout: Layout) -> Outcome {
        let block = self.allocate(layout)?;
        let skipped = usize::from(self.flaw == Flaw::SkipsZeroing);
        // SAFETY: the block has this length.
        unsafe { block.cast::<u8>().write_bytes(0, block.len().saturating_sub(skipped)) };
        Ok(block)
    }

    unsafe fn deallocate(&self, _: NonNull<u8>, _: Layout) {}

    unsafe fn grow_zeroed(&self, start: NonNull<u8>, old: Layout, new: Layout) -> Outcome {
        if self.flaw == Flaw::DamagesOnRefusal && old.size() > 0 {
            // SAFETY: the block is not empty.
            unsafe { start.write(0) };
            return Err(AllocError);
        }
        let block = match self.flaw {
            Flaw::SkipsZeroingOnGrow => self.allocate(new)?,
            _ => self.allocate_zeroed(new)?,
        };
        let len = old.size().saturating_sub(usize::from(self.flaw == Flaw::CopiesTooLittle));
        // SAFETY: both blocks have room for `len` bytes.
        unsafe { block.cast::<u8>().copy_from(start, len) };
        Ok(block)
    }
}

#[test]
fn each_flaw_of_an_allocator_is_caught() {
    for (flaw, expected) in [
        (Flaw::None, None),
        (Flaw::Overlaps, Some(ViolationKind::Overlap)),
        (Flaw::Misaligns, Some(ViolationKind::Misaligned)),
        (Flaw::ReturnsTooLittle, Some(ViolationKind::TooShort)),
        (Flaw::SkipsZeroing, Some(ViolationKind::NotZeroed)),
        (Flaw::SkipsZeroingOnGrow, Some(ViolationKind::NotZeroed)),
        (Flaw::CopiesTooLittle, Some(ViolationKind::ContentsLost)),
        (Flaw::DamagesOnRefusal, Some(ViolationKind::ContentsLost)),
        (Flaw::WritesAHeader, Some(ViolationKind::ContentsLost)),
    ] {
        let mut junk = vec![0xaa_u8; MEMORY];
        let memory = NonNull::from(&mut junk[..]).cast();
        let found =
            Model::new(Flawed { memory, next: Cell::new(1), flaw }).run(ops_from_a_fuzzer(300));
        assert_eq!(found.as_ref().err().map(|v| v.kind()), expected, "{flaw:?}: {found:?}");
    }
}

#[test]
fn a_run_in_which_everything_was_refused_can_be_told_from_a_real_one() {
    use stowage::check::{Failing, Faults};
    let granted = |faults| {
        let mut model = Model::new(Failing::new(stowage::allocator_api2::alloc::Global, faults));
        let allocate = |size| Op::Allocate { layout: crate::layout(size, 1), zeroed: false };
        let resize = Op::Resize { block: 0, extra: 0, layout: crate::layout(99, 1), zeroed: false };
        model.run([allocate(0), allocate(10), resize]).unwrap();
        model.granted()
    };
    assert_eq!([Faults::never(), Faults::past_bytes(0)].map(granted), [2, 0]);
}
