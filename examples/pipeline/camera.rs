//! The process that owns the tensors: it captures frames, hands out the jobs and checks them.

use std::{
    env,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command},
    time::{Duration, Instant},
};

use stowage::{
    Arena,
    backends::Shm,
    share::{Channel, Loan, SharedStore},
    tensor::{Dtype, Shape, Tensor},
};

use crate::{
    Result,
    workers::{self, LEVELS, luma},
};

const FRAMES: usize = 30;
const HEIGHT: usize = 1080;
const WIDTH: usize = 1920;

pub fn run() -> Result<()> {
    let arena = Arena::new(Shm::with_label("pipeline", 64 << 20)?)?;
    let (mut mapper, mut reader) =
        (Worker::start(workers::GREY)?, Worker::start(workers::HISTOGRAM)?);
    // SAFETY: the arena holds only plain data, and the workers write only what is lent to them.
    let store = unsafe { arena.store().export() }?;
    mapper.channel.send_span(&store)?;

    let mut frame = Tensor::<u8, _>::zeroed_in(&[HEIGHT, WIDTH, 3], &arena)?;
    let padded = Shape::new(Dtype::U8, &[HEIGHT, WIDTH])?.with_row_align(256)?;
    let mut grey = Tensor::<u8, _>::with_shape_in(padded, &arena)?;
    let mut counts = Tensor::<u32, _>::zeroed_in(&[LEVELS], &arena)?;

    // The second worker gets a descriptor for each tensor, with a file position of its own.
    let input = store.locate(&grey.description())?.reopen()?;
    let output = store.locate(&counts.description())?.reopen()?;
    reader.channel.send_span(&input)?;
    reader.channel.send_span(&output)?;

    let mut in_workers = Duration::ZERO;
    for number in 0..FRAMES {
        capture(number, frame.as_mut_slice());
        let start = Instant::now();
        let (lent_grey, lent_counts) = (Loan::new(grey), Loan::new(counts));

        mapper.channel.send(&frame.description())?;
        mapper.channel.send(&lent_grey.description())?;
        mapper.channel.receive()?;

        input.rewind()?;
        output.rewind()?;
        reader.channel.send(&lent_grey.description())?;
        reader.channel.receive()?;

        (grey, counts) = (lent_grey.reclaim(), lent_counts.reclaim());
        in_workers += start.elapsed();
        if !is_right(frame.as_slice(), grey.rows(), counts.as_slice()) {
            return Err(format!("the results for frame {number} are wrong").into());
        }
    }
    mapper.stop()?;
    reader.stop()?;
    println!("{FRAMES} frames of {WIDTH}x{HEIGHT}x3 went through two processes, and all are right");
    println!("time in the workers: {:.1?} a frame", in_workers / FRAMES as u32);
    Ok(())
}

/// Stands in for a camera: noise that differs from frame to frame.
fn capture(number: usize, pixels: &mut [u8]) {
    fastrand::Rng::with_seed(number as u64).fill(pixels);
}

/// Does both jobs again in this process.
fn is_right<'a>(frame: &[u8], grey: impl Iterator<Item = &'a [u8]>, counts: &[u32]) -> bool {
    let mut expected = [0; LEVELS];
    let levels = frame.chunks(3).map(luma).inspect(|&level| expected[usize::from(level)] += 1);
    levels.eq(grey.flatten().copied()) && expected == counts
}

/// This program again, with one end of a socket as its standard input.
struct Worker {
    process: Child,
    channel: Channel<UnixStream>,
}

impl Worker {
    fn start(role: &str) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let process =
            Command::new(env::current_exe()?).arg(role).stdin(OwnedFd::from(theirs)).spawn()?;
        Ok(Self { process, channel: Channel::new(ours) })
    }

    fn stop(mut self) -> Result<()> {
        drop(self.channel);
        match self.process.wait()? {
            status if status.success() => Ok(()),
            status => Err(format!("a worker ended with {status}").into()),
        }
    }
}
