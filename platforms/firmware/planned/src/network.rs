//! A small residual network over a sound, with made-up weights. The host and the firmware both run
//! it. Its buffers hold `i16`s, so their layouts are the same on both.

use stowage::{Allocator, Buffer, Error};

/// The most samples that a sound has.
pub const LONGEST: usize = 800;

/// Runs the network on a test signal of `len` samples.
pub fn score(len: usize, allocator: &impl Allocator) -> Result<i32, Error> {
    let mut signal = layer(len, allocator, |at| (at * at % 251) as i16)?;
    for _ in 0..4 {
        let len = signal.len();
        let wide = layer(2 * len, allocator, |at| signal[at / 2] - signal[at / 3])?;
        let mixed = layer(len, allocator, |at| (wide[2 * at] + wide[at]).max(0) / 2)?;
        drop(wide);
        signal = layer(len / 2, allocator, |at| signal[2 * at] / 2 + mixed[2 * at + 1])?;
    }
    Ok(signal.iter().copied().map(i32::from).sum())
}

fn layer<A: Allocator>(
    len: usize,
    allocator: A,
    value: impl Fn(usize) -> i16,
) -> Result<Buffer<i16, A>, Error> {
    let mut output = Buffer::zeroed_in(len, allocator)?;
    output.iter_mut().enumerate().for_each(|(at, item)| *item = value(at));
    Ok(output)
}
