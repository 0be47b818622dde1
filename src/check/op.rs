//! The operations on an allocator, and their generation from random numbers.

use core::alloc::Layout;

/// One call to an allocator, for a [`Model`](super::Model) to make.
///
/// Every sequence is valid, so a fuzzer can mutate one and proptest can shrink it. `block` picks a
/// live block, modulo their number. The call states the size that the block was requested with plus
/// `extra`, or the size that was returned if that is less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Op {
    /// `allocate` or `allocate_zeroed`.
    Allocate {
        /// What to ask for.
        layout: Layout,
        /// Whether to ask for zeros.
        zeroed: bool,
    },
    /// `grow`, `grow_zeroed` or `shrink`, as the sizes require.
    Resize {
        /// The block to resize.
        block: usize,
        /// Added to the block's stated size.
        extra: usize,
        /// What to ask for. The alignment may differ from the block's.
        layout: Layout,
        /// Whether to ask for zeros when growing.
        zeroed: bool,
    },
    /// `deallocate`.
    Free {
        /// The block to free.
        block: usize,
        /// Added to the block's stated size.
        extra: usize,
    },
}

#[cfg(any(feature = "proptest", feature = "arbitrary"))]
impl Op {
    /// Turns uniform numbers into an operation. Smaller numbers give a simpler one.
    fn decode([call, scale, align, block]: [u8; 4], digits: u32, max_size: usize) -> Self {
        let max_size = max_size.min(isize::MAX as usize / 2);
        let max_bits = (usize::BITS - max_size.leading_zeros()) as usize;

        // Each power of two is as likely as the next. Half of the sizes are within a byte of a round
        // number, where size classes and pages end.
        let bits = (usize::from(scale) * (max_bits + 1)) >> 8;
        let top = (1_usize << bits) >> 1;
        let fraction = ((top as u128 * u128::from(digits >> 3)) >> 29) as usize;
        let round = top + (fraction & !(top / 4).saturating_sub(1));
        let size = match digits & 7 {
            0..4 => top + fraction,
            4 | 5 => round,
            6 => round + 1,
            _ => round.saturating_sub(1),
        };

        let align_bits = match usize::from(align) {
            usual @ 0..192 => usual * 5 / 192,
            rare => (rare - 192) * max_bits / 64,
        };
        let layout = Layout::from_size_align(size.min(max_size), 1 << align_bits)
            .expect("both are at most half of isize::MAX");

        let (block, zeroed) = (usize::from(block), call & 1 == 1);
        let extra = [0, 0, 1, usize::MAX][usize::from(call >> 1) & 3];
        match call {
            0..120 => Self::Allocate { layout, zeroed },
            120..200 => Self::Free { block, extra },
            _ => Self::Resize { block, extra, layout, zeroed },
        }
    }

    /// A proptest strategy for operations of up to `max_size` bytes.
    ///
    /// Sizes are log-uniform, from 0, and favour round numbers and their neighbours. A quarter of
    /// the alignments range up to `max_size`, and the rest up to 16.
    #[cfg(feature = "proptest")]
    pub fn strategy(max_size: usize) -> impl proptest::strategy::Strategy<Value = Self> + Clone {
        use proptest::prelude::{Strategy, any};
        any::<([u8; 4], u32)>()
            .prop_map(move |(choices, digits)| Self::decode(choices, digits, max_size))
    }

    /// Makes an operation of up to `max_size` bytes from 8 bytes of a fuzzer's input.
    ///
    /// # Errors
    ///
    /// Those of `input`.
    #[cfg(feature = "arbitrary")]
    pub fn arbitrary_up_to(
        input: &mut arbitrary::Unstructured<'_>,
        max_size: usize,
    ) -> arbitrary::Result<Self> {
        Ok(Self::decode(input.arbitrary()?, input.arbitrary()?, max_size))
    }
}

/// Operations of up to 64 KiB.
#[cfg(feature = "arbitrary")]
impl arbitrary::Arbitrary<'_> for Op {
    fn arbitrary(input: &mut arbitrary::Unstructured<'_>) -> arbitrary::Result<Self> {
        Self::arbitrary_up_to(input, 1 << 16)
    }

    fn size_hint(_: usize) -> (usize, Option<usize>) {
        (8, Some(8))
    }
}
