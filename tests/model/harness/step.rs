//! What a test can do to an allocator, made from numbers that proptest or a fuzzer chooses.

use stowage::check::{Calls, Op};

/// A part of the capacity, in 256ths.
#[derive(Clone, Copy, Debug)]
pub struct Share(u8);

impl Share {
    pub fn of(self, capacity: usize) -> usize {
        (capacity as u64 * u64::from(self.0) / 256) as usize
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub local: bool,
    pub record_sizes: bool,
    pub min_align: usize,
    pub retention: Option<Share>,
    pub commit_limit: Option<Share>,
}

impl Options {
    pub fn decode([local, align, retention, limit]: [u8; 4]) -> Self {
        Self {
            local: local < 96,
            record_sizes: local % 4 == 3,
            min_align: [1, 1, 1, 1, 32, 64, 256, 1024][usize::from(align / 32)],
            retention: retention.checked_sub(128).map(|share| Share(share.saturating_sub(48))),
            commit_limit: limit.checked_sub(192).map(|share| Share(share * 4)),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// Applies an operation a number of times. Many fill and empty slabs and stacks.
    Repeat(Op, u8),
    /// Allocates the largest free block that the statistics report, and frees it.
    TakeLargest,
    Trim,
    SetLimit(Option<Share>),
    /// Makes one in so many of these calls to the store fail, or none with 0.
    Fail(Calls, u8),
    /// Plays another process, which writes to all free memory.
    Scribble,
    /// Goes on through the arena or one of its caches. Blocks may be freed through any.
    Switch(u8),
    FlushCaches,
    /// Enters a `Bump`'s scope.
    Enter,
    Leave,
}

impl Step {
    pub fn decode(([choice, number], op): ([u8; 2], Op)) -> Self {
        let calls = [Calls::COMMIT, Calls::DECOMMIT, Calls::COMMIT | Calls::DECOMMIT];
        match choice {
            0..176 => Self::Repeat(op, 1),
            176..196 => Self::Repeat(op, number / 2),
            196..200 => Self::TakeLargest,
            200..216 => Self::Trim,
            216..219 => Self::SetLimit(number.checked_sub(128).map(|share| Share(share * 2))),
            219..225 => Self::Fail(calls[usize::from(number % 3)], number.saturating_sub(64) / 48),
            225 => Self::Scribble,
            226..238 => Self::Switch(number),
            238..242 => Self::FlushCaches,
            242..249 => Self::Enter,
            249.. => Self::Leave,
        }
    }
}
