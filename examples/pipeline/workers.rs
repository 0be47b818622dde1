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

use crate::{Result, nv12};

pub const CONSUMER: &str = "--consumer";
pub const SERVICE: &str = "--service";
pub const LEVELS: usize = 256;

/// Maps the store once, and then works on its tensors in place.
pub fn consumer() -> Result<()> {
    let mut channel = Channel::new(stdin());
    let span = channel.receive_span()?;
    if span.can_shrink() {
        return Err("the store could be cut short under the mapping".into());
    }
    // SAFETY: it cannot shrink, and only the camera's live tensors are touched.
    let store = unsafe { Mapped::new(&span) }?;
    while let Some(input) = next_job(&mut channel)? {
        let output = channel.receive()?;
        if *input.shape() != nv12::frame_shape()?
            || *output.shape() != nv12::picture_shape()?
            || input.overlaps(&output)
        {
            return Err("the job is not a frame and a picture".into());
        }
        // SAFETY: they do not overlap, and their owner writes neither until it has the answer.
        let (frame, mut picture) = unsafe { (store.view(&input)?, store.view_mut(&output)?) };
        for (pixel, rgb) in picture.rows_mut().zip(nv12::corner(&frame)?) {
            pixel.copy_from_slice(&rgb);
        }
        channel.send(&output)?;
    }
    Ok(())
}

/// Maps nothing. It reads and writes wherever the descriptors stand, and leaves them advanced.
pub fn service() -> Result<()> {
    let mut channel = Channel::new(stdin());
    let mut output = File::from(channel.receive_span()?.into_fd());
    while let Some(job) = next_job(&mut channel)? {
        let input = channel.receive_span()?;
        let mut bytes = vec![0_u8; input.len()];
        File::from(input.into_fd()).read_exact(&mut bytes)?;
        let counts = histogram(&View::new(*job.shape(), &bytes)?);
        output.write_all(counts.map(u32::to_ne_bytes).as_flattened())?;
        channel.send(&job)?;
    }
    Ok(())
}

/// How often each level occurs in `picture`.
pub fn histogram(picture: &View<'_, u8>) -> [u32; LEVELS] {
    let mut counts = [0; LEVELS];
    picture.rows().flatten().for_each(|&level| counts[usize::from(level)] += 1);
    counts
}

/// The next description, or `None` once the camera has hung up.
fn next_job(channel: &mut Channel<Stdin>) -> Result<Option<Description>> {
    match channel.receive() {
        Err(error) if error.kind() == ErrorKind::Disconnected => Ok(None),
        received => Ok(Some(received?)),
    }
}
