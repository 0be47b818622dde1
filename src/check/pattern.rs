//! Known contents for memory under test.
//!
//! Writing and comparing go through `memcpy` and `memcmp`, so they are quick in a debug build too.
#![allow(unsafe_code, reason = "reads and writes raw memory")]

use core::{ops::Range, ptr::NonNull, slice};

/// A prime, so that a copy shifted by any power of two differs.
const PERIOD: usize = 2039;

/// Two periods of noise without a zero, so that a whole period starts at every phase.
static NOISE: [u8; 2 * PERIOD] = {
    let mut noise = [0; 2 * PERIOD];
    let mut index = 0;
    while index < noise.len() {
        noise[index] = (mix((index % PERIOD) as u64) % 255) as u8 + 1;
        index += 1;
    }
    noise
};

static ZEROS: [u8; PERIOD] = [0; PERIOD];

/// SplitMix64's output for the state `value`. Seeds replay only as long as this stays the same.
pub(super) const fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ (value >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ (value >> 31)
}

/// A byte for every offset from a base pointer.
#[derive(Clone, Copy, Debug)]
pub(super) enum Pattern {
    Zeros,
    /// Never zero, and different for nearby seeds.
    Noise(u64),
}

impl Pattern {
    /// `range` in pieces: the offset of each, and its bytes.
    fn pieces(self, range: Range<usize>) -> impl Iterator<Item = (usize, &'static [u8])> {
        let period = match self {
            Self::Zeros => &ZEROS[..],
            Self::Noise(seed) => {
                let phase = (seed % PERIOD as u64) as usize + range.start % PERIOD;
                &NOISE[phase % PERIOD..][..PERIOD]
            }
        };
        let end = range.end;
        range.step_by(PERIOD).map(move |offset| (offset, &period[..PERIOD.min(end - offset)]))
    }

    /// # Safety
    ///
    /// `range` of `base` is valid for writes.
    pub unsafe fn write(self, base: NonNull<u8>, range: Range<usize>) {
        for (offset, bytes) in self.pieces(range) {
            // SAFETY: the piece lies in `range`, and the source is a static.
            unsafe { base.add(offset).as_ptr().copy_from(bytes.as_ptr(), bytes.len()) };
        }
    }

    /// The first offset in `range` that does not hold the pattern.
    ///
    /// # Safety
    ///
    /// `range` of `base` is initialised and valid for reads.
    pub unsafe fn mismatch(self, base: NonNull<u8>, range: Range<usize>) -> Option<usize> {
        self.pieces(range).find_map(|(offset, expected)| {
            // SAFETY: the piece lies in `range`.
            let found = unsafe { slice::from_raw_parts(base.add(offset).as_ptr(), expected.len()) };
            if found == expected {
                return None;
            }
            found.iter().zip(expected).position(|(a, b)| a != b).map(|index| offset + index)
        })
    }
}
