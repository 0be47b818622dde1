//! A small U-Net with made-up weights. It knows nothing of plans: it only takes an allocator, and
//! names its layers for the picture.

use stowage::{Allocator, Buffer, Error, plan::Planner};

/// The channels at each resolution.
const WIDTHS: [usize; 4] = [4, 8, 16, 32];

/// Square planes of pixels, one for each channel.
struct Image<'a, A: Allocator> {
    side: usize,
    pixels: Buffer<f32, &'a Planner<A>>,
}

/// Runs the network on a test card of `side` by `side` pixels, and returns the mean of the output.
pub fn forward<A: Allocator + Clone>(side: usize, pass: &Planner<A>) -> Result<f32, Error> {
    let card = |channel, y: usize, x: usize| ((x ^ y) % (5 + channel)) as f32;
    let input = pass.scope("input", || Image::from_fn(3, side, pass, card))?;
    let output = descend(input, 0, pass)?;
    Ok(output.pixels.iter().sum::<f32>() / output.pixels.len() as f32)
}

/// Handles one resolution and all below it. Its features wait for the lower ones to come back.
fn descend<'a, A: Allocator + Clone>(
    input: Image<'a, A>,
    level: usize,
    pass: &Planner<A>,
) -> Result<Image<'a, A>, Error> {
    let skip = pass.scope(format_args!("down {level}"), || input.block(WIDTHS[level]))?;
    if level + 1 == WIDTHS.len() {
        return Ok(skip);
    }
    let pooled = pass.scope(format_args!("down {level}"), || skip.pool())?;
    let below = descend(pooled, level + 1, pass)?;
    pass.scope(format_args!("up {level}"), || skip.join(below)?.block(WIDTHS[level]))
}

impl<'a, A: Allocator> Image<'a, A> {
    fn from_fn(
        channels: usize,
        side: usize,
        pass: &'a Planner<A>,
        pixel: impl Fn(usize, usize, usize) -> f32,
    ) -> Result<Self, Error> {
        let mut pixels = Buffer::zeroed_aligned_in(channels * side * side, 64, pass)?;
        for (index, value) in pixels.iter_mut().enumerate() {
            *value = pixel(index / (side * side), index / side % side, index % side);
        }
        Ok(Self { side, pixels })
    }

    fn channels(&self) -> usize {
        self.pixels.len() / (self.side * self.side)
    }

    /// Coordinates wrap around at the edges.
    fn at(&self, channel: usize, y: usize, x: usize) -> f32 {
        self.pixels[(channel * self.side + y % self.side) * self.side + x % self.side]
    }

    /// An inverted bottleneck: widen, filter each channel, and narrow to `channels`.
    fn block(self, channels: usize) -> Result<Self, Error> {
        self.mix(2 * channels)?.filter()?.mix(channels)
    }

    /// A 1 × 1 convolution and a ReLU.
    fn mix(self, channels: usize) -> Result<Self, Error> {
        Self::from_fn(channels, self.side, self.pixels.allocator(), |to, y, x| {
            let term = |from| ((from * 7 + to * 3) % 5) as f32 * self.at(from, y, x) - 1.0;
            ((0..self.channels()).map(term).sum::<f32>() / self.channels() as f32).max(0.0)
        })
    }

    /// A 3 × 3 mean of each channel.
    fn filter(self) -> Result<Self, Error> {
        Self::from_fn(self.channels(), self.side, self.pixels.allocator(), |channel, y, x| {
            (0..9).map(|tap| self.at(channel, y + tap / 3, x + tap % 3)).sum::<f32>() / 9.0
        })
    }

    /// The largest of each 2 × 2 pixels.
    fn pool(&self) -> Result<Self, Error> {
        Self::from_fn(self.channels(), self.side / 2, self.pixels.allocator(), |channel, y, x| {
            (0..4).map(|tap| self.at(channel, 2 * y + tap / 2, 2 * x + tap % 2)).fold(0.0, f32::max)
        })
    }

    /// These channels, and then those of an image of half the size.
    fn join(self, small: Self) -> Result<Self, Error> {
        let own = self.channels();
        Self::from_fn(
            own + small.channels(),
            self.side,
            self.pixels.allocator(),
            |channel, y, x| {
                if channel < own {
                    self.at(channel, y, x)
                } else {
                    small.at(channel - own, y / 2, x / 2)
                }
            },
        )
    }
}
