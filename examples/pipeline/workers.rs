//! The two worker processes. Each answers a job by sending its last description back.

use std::{
    fs::File,
    io::{Read, Stdin, Write, stdin},
};

use stowage::{
    ErrorKind,
    share::{Channel, Mapped},
    tensor::{Description, View},
};

use crate::Result;

pub const GREY: &str = "--grey-worker";
pub const HISTOGRAM: &str = "--histogram-worker";
pub const LEVELS: usize = 256;

/// The brightness of a red, green and blue pixel, by the weights of BT.601.
pub fn luma(pixel: &[u8]) -> u8 {
    let [red, green, blue] = [pixel[0], pixel[1], pixel[2]].map(u16::from);
    ((77 * red + 150 * green + 29 * blue) >> 8) as u8
}

/// Maps the store once, and then works on its tensors in place.
pub fn grey() -> Result<()> {
    let mut channel = Channel::new(stdin());
    let span = channel.receive_span()?;
    if span.can_shrink() {
        return Err("the store could be cut short under the mapping".into());
    }
    // SAFETY: it cannot shrink, and only the camera's live tensors are touched.
    let store = unsafe { Mapped::new(&span) }?;
    while let Some(input) = next_job(&mut channel)? {
        let output = channel.receive()?;
        let &[height, width, 3] = input.shape().dims() else {
            return Err("the input is not a colour image".into());
        };
        if output.shape().dims() != [height, width]
            || !input.shape().is_dense()
            || input.overlaps(&output)
        {
            return Err("the output does not suit the input".into());
        }
        // SAFETY: they do not overlap, and their owner writes neither until it has the answer.
        let (frame, mut grey) = unsafe { (store.view(&input)?, store.view_mut::<u8>(&output)?) };
        for (row, line) in grey.rows_mut().zip(frame.as_slice().chunks(3 * width.max(1))) {
            row.iter_mut()
                .zip(line.chunks_exact(3))
                .for_each(|(level, pixel)| *level = luma(pixel));
        }
        channel.send(&output)?;
    }
    Ok(())
}

/// Maps nothing. It reads and writes wherever the descriptors stand, and leaves them advanced.
pub fn histogram() -> Result<()> {
    let mut channel = Channel::new(stdin());
    let (input, output) = (channel.receive_span()?, channel.receive_span()?);
    let mut bytes = vec![0_u8; input.len()];
    let (mut input, mut output) = (File::from(input.into_fd()), File::from(output.into_fd()));
    while let Some(job) = next_job(&mut channel)? {
        input.read_exact(&mut bytes)?;
        let mut counts = [0_u32; LEVELS];
        let grey = View::new(*job.shape(), &bytes)?;
        grey.rows().flatten().for_each(|&level| counts[usize::from(level)] += 1);
        output.write_all(counts.map(u32::to_ne_bytes).as_flattened())?;
        channel.send(&job)?;
    }
    Ok(())
}

/// The next description, or `None` once the camera has hung up.
fn next_job(channel: &mut Channel<Stdin>) -> Result<Option<Description>> {
    match channel.receive() {
        Err(error) if error.kind() == ErrorKind::Disconnected => Ok(None),
        received => Ok(Some(received?)),
    }
}
