//! The conformance suite catches broken stores.

use std::{
    cell::{Cell, UnsafeCell},
    ops::Range,
    ptr::NonNull,
};

use stowage::{
    BackingStore, Bookkeeping, Capabilities, Contents, Error, ErrorKind,
    backends::Heap,
    check::{Calls, Failing, Faults, ViolationKind as Kind, conformance},
};

const GRANULE: usize = 4096;
const LEN: usize = 100 * GRANULE + 123;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    None,
    /// Zero when new, but decommitting keeps the bytes.
    ClaimsZerosFalsely,
    ForgetsToZeroThePartialGranule,
    MovesOnCommit,
    DamagesTheNextOnDecommit,
    DamagesThePreviousOnDecommit,
    DamagesTheNextOnCommit,
    OddGranule,
    CannotDecommit,
    ClearsExposed,
    ShortBookkeeping,
    DirtyBookkeeping,
    BookkeepingInASharedRegion,
}

struct Flawed {
    memory: Heap,
    commits: Cell<usize>,
    flaw: Flaw,
}

impl Flawed {
    fn new(flaw: Flaw) -> Self {
        Self { memory: Heap::new(2 * LEN).unwrap(), commits: Cell::new(0), flaw }
    }

    fn zero(&self, range: Range<usize>) {
        // SAFETY: the memory is twice as long as the region.
        unsafe { self.region().cast::<u8>().add(range.start).write_bytes(0, range.len()) }
    }
}

// SAFETY: none, on purpose; but the region always lies in initialised memory that it owns.
unsafe impl BackingStore for Flawed {
    fn region(&self) -> NonNull<[u8]> {
        let moved = self.flaw == Flaw::MovesOnCommit && self.commits.get() > 5;
        // SAFETY: the memory is twice as long as the region.
        let start = unsafe { self.memory.region().cast::<u8>().add(usize::from(moved) * GRANULE) };
        NonNull::slice_from_raw_parts(start, LEN)
    }

    fn granule(&self) -> usize {
        if self.flaw == Flaw::OddGranule { 3000 } else { GRANULE }
    }

    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::DECOMMIT;
        capabilities.set(
            Capabilities::EXPOSED,
            self.flaw == Flaw::ClearsExposed && self.commits.get() == 3,
        );
        capabilities
    }

    unsafe fn commit(&self, range: Range<usize>) -> Result<Contents, Error> {
        self.commits.set(self.commits.get() + 1);
        if self.flaw == Flaw::DamagesTheNextOnCommit {
            self.zero(range.start..range.end + 1);
        }
        Ok(Contents::Zeroed)
    }

    unsafe fn decommit(&self, Range { start, end }: Range<usize>) -> Result<(), Error> {
        match self.flaw {
            Flaw::CannotDecommit => {
                return Err(Error::new(ErrorKind::Unsupported, "decommit", "no"));
            }
            Flaw::ClaimsZerosFalsely => {}
            Flaw::ForgetsToZeroThePartialGranule => self.zero(start..end - end % GRANULE),
            Flaw::DamagesTheNextOnDecommit => self.zero(start..end + 1),
            Flaw::DamagesThePreviousOnDecommit => self.zero(start.saturating_sub(1)..end),
            _ => self.zero(start..end),
        }
        Ok(())
    }

    fn bookkeeping(&self, len: usize) -> Result<Bookkeeping, Error> {
        match self.flaw {
            Flaw::ShortBookkeeping => Bookkeeping::heap(len - 1),
            Flaw::BookkeepingInASharedRegion => Ok(Bookkeeping::in_region()),
            Flaw::DirtyBookkeeping => {
                let offset = LEN.next_multiple_of(GRANULE);
                // SAFETY: this lies in the spare half of the memory, which outlives the suite's use.
                unsafe {
                    let start = self.memory.region().cast::<u8>().add(offset);
                    Ok(Bookkeeping::from_raw(NonNull::slice_from_raw_parts(start, len), drop))
                }
            }
            _ => Bookkeeping::heap(len),
        }
    }
}

#[test]
fn each_flaw_of_a_store_is_caught() {
    for (flaw, kind, text) in [
        (Flaw::ClaimsZerosFalsely, Kind::NotZeroed, "commit(0..4096) claims zeros"),
        (Flaw::ForgetsToZeroThePartialGranule, Kind::NotZeroed, "byte 409600"),
        (Flaw::MovesOnCommit, Kind::Moved, "changed region"),
        (Flaw::DamagesTheNextOnDecommit, Kind::ContentsLost, "decommit(0..4096) changed byte 4096"),
        (Flaw::DamagesThePreviousOnDecommit, Kind::ContentsLost, "changed byte 4095"),
        (Flaw::DamagesTheNextOnCommit, Kind::ContentsLost, "commit("),
        (Flaw::OddGranule, Kind::InvalidStore, "power of two"),
        (Flaw::CannotDecommit, Kind::InvalidStore, "claims DECOMMIT"),
        (Flaw::ClearsExposed, Kind::InvalidStore, "cleared EXPOSED"),
        (Flaw::ShortBookkeeping, Kind::TooShort, "bookkeeping("),
        (Flaw::DirtyBookkeeping, Kind::NotZeroed, "bookkeeping("),
        (Flaw::BookkeepingInASharedRegion, Kind::InvalidStore, "PRIVATE"),
    ] {
        let found = conformance(Flawed::new(flaw)).expect_err(&format!("{flaw:?}"));
        assert!(found.kind() == kind && found.to_string().contains(text), "{flaw:?}: {found:?}");
    }
}

#[test]
fn a_sound_store_passes_even_when_it_refuses_some_calls() {
    conformance(Flawed::new(Flaw::None)).unwrap();
    for seed in 0..5 {
        conformance(Failing::new(Flawed::new(Flaw::None), Faults::seeded(seed, 3))).unwrap();
    }
}

#[test]
fn a_store_that_commits_nothing_does_not_pass() {
    let store = Failing::new(Flawed::new(Flaw::None), Faults::past_bytes(0));
    assert!(conformance(store).unwrap_err().to_string().contains("nothing could be committed"));
}

#[test]
fn a_store_that_refuses_all_bookkeeping_or_every_decommit_does_not_pass() {
    for (calls, text) in [(Calls::BOOKKEEPING, "no bookkeeping"), (Calls::DECOMMIT, "decommitted")]
    {
        let store =
            Failing::new(Flawed::new(Flaw::None), Faults::nth(0).from_then_on().only(calls));
        let found = conformance(store).unwrap_err().to_string();
        assert!(found.contains(text) && found.contains("injected"), "{found}");
    }
}

#[test]
fn a_store_that_holds_its_memory_inline_is_caught_moving() {
    struct Inline(UnsafeCell<[u8; 1024]>);

    // SAFETY: none, on purpose: the region moves with the value.
    unsafe impl BackingStore for Inline {
        fn region(&self) -> NonNull<[u8]> {
            NonNull::new(self.0.get()).unwrap()
        }

        fn granule(&self) -> usize {
            128
        }

        fn capabilities(&self) -> Capabilities {
            Capabilities::PRIVATE
        }

        unsafe fn commit(&self, _: Range<usize>) -> Result<Contents, Error> {
            Ok(Contents::Zeroed)
        }

        fn bookkeeping(&self, _: usize) -> Result<Bookkeeping, Error> {
            Ok(Bookkeeping::in_region())
        }
    }

    assert_eq!(conformance(Inline(UnsafeCell::new([0; 1024]))).unwrap_err().kind(), Kind::Moved);
}
