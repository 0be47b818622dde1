//! What the kit reports.

use alloc::string::String;
use core::fmt;

/// A broken rule: which one, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    kind: ViolationKind,
    message: String,
    block: Option<u64>,
    failed_call: Option<u64>,
}

/// The rules whose breach is a [`Violation`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ViolationKind {
    /// Two blocks share bytes, or a store's bookkeeping memory is not separate.
    Overlap,
    /// Memory is less aligned than was asked for.
    Misaligned,
    /// Memory is shorter than was asked for.
    TooShort,
    /// Bytes that were in use have changed, or a resize lost them.
    ContentsLost,
    /// Memory that should be zero is not.
    NotZeroed,
    /// A store's region or granule has changed.
    Moved,
    /// A store's granule or capabilities are impossible or untrue, or it commits nothing.
    InvalidStore,
    /// A freed block was freed or resized.
    DoubleFree,
    /// A block was freed or resized with a layout that does not fit it.
    WrongLayout,
    /// A pointer that is not the start of one of the allocator's blocks was freed or resized.
    ForeignPointer,
    /// Bytes just before or after a block were written.
    Overrun,
    /// A freed block was written.
    WriteAfterFree,
    /// A block was never freed.
    Leak,
    /// The code under test panicked.
    Panic,
}

impl Violation {
    pub(super) fn new(kind: ViolationKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), block: None, failed_call: None }
    }

    pub(super) fn in_block(self, block: u64) -> Self {
        Self { block: Some(block), ..self }
    }

    pub(super) fn after_failing(self, failed_call: Option<u64>) -> Self {
        Self { failed_call, ..self }
    }

    /// The rule that was broken.
    pub fn kind(&self) -> ViolationKind {
        self.kind
    }

    /// The block concerned. Each allocation and resize takes the next number, from 0.
    pub fn block(&self) -> Option<u64> {
        self.block
    }

    /// The call that a [`Sweep`](super::Sweep) made fail, to pass to its `replay`.
    pub fn failed_call(&self) -> Option<u64> {
        self.failed_call
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(call) = self.failed_call {
            write!(f, "with call {call} failing: ")?;
        }
        f.write_str(&self.message)
    }
}

impl core::error::Error for Violation {}

/// Names a block in a message.
#[derive(Clone, Copy, Debug)]
pub(super) struct Label {
    pub number: u64,
    pub address: usize,
    pub layout: core::alloc::Layout,
}

impl Label {
    /// The violation that reads "block 3 (...) `what`".
    pub fn blame(self, kind: ViolationKind, what: impl fmt::Display) -> Violation {
        Violation::new(kind, alloc::format!("{self} {what}")).in_block(self.number)
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { number, address, layout } = self;
        let (size, align) = (layout.size(), layout.align());
        write!(f, "block {number} ({size} bytes aligned to {align}, at {address:#x})")
    }
}
