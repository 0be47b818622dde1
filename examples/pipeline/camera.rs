//! The process that owns the frames: it captures them, hands out the jobs and checks them.

use std::{fs, os::fd::BorrowedFd};

use stowage::{
    Arena, ErrorKind,
    backends::Shm,
    share::{Loan, SharedStore, Span},
    tensor::Tensor,
};

use crate::{
    Result,
    nv12::{self, HEIGHT, WIDTH},
    pool::{Pool, Slot},
    process::Worker,
    workers::{self, LEVELS},
};

const SLOTS: usize = 4;
const KILLS: usize = 100;
/// The frames of the last consumer, which is not killed.
const LAST_FRAMES: usize = 30;

pub fn run() -> Result<()> {
    let arena = Arena::new(Shm::with_label("pipeline", 32 << 20)?)?;
    let mut camera = Camera::new(&arena)?;
    let before = holdings(&arena)?;

    for kill in 0..KILLS {
        let mut consumer = camera.start_consumer()?;
        // Some die before their first frame, and others with the whole pool.
        camera.feed(&mut consumer, kill % (2 * SLOTS))?;
        consumer.process.kill()?;
        // A real camera is not told, and finds out as this one does.
        match camera.feed(&mut consumer, usize::MAX) {
            Err(error) if !is_disconnected(&*error) => return Err(error),
            _ => camera.recover(consumer)?,
        }
        if camera.pool.free() != SLOTS || holdings(&arena)? != before {
            return Err(format!("consumer {kill} has left something behind").into());
        }
    }

    let mut consumer = camera.start_consumer()?;
    camera.feed(&mut consumer, LAST_FRAMES)?;
    while camera.pool.free() < SLOTS {
        camera.finish_oldest(&mut consumer)?;
    }
    consumer.stop()?;
    let Camera { service, counts, checked, lost, .. } = camera;
    service.stop()?;
    counts.reclaim();
    let [live, storage, descriptors] = before;
    println!("{checked} NV12 frames of {WIDTH}x{HEIGHT} went through two processes, all right");
    println!("{KILLS} consumers were killed, and the {lost} frames that they held came back");
    println!("after each: {live} bytes live, {storage} of storage, {descriptors} descriptors");
    Ok(())
}

/// What a leak would raise: live bytes, the kernel's count of the store's bytes, and descriptors.
fn holdings(arena: &Arena<Shm>) -> Result<[u64; 3]> {
    let descriptors = fs::read_dir("/proc/self/fd")?.count() as u64;
    Ok([arena.stats().live as u64, arena.store().storage_bytes()?, descriptors])
}

fn is_disconnected(error: &(dyn std::error::Error + 'static)) -> bool {
    error.downcast_ref::<stowage::Error>().is_some_and(|it| it.kind() == ErrorKind::Disconnected)
}

struct Camera<'a> {
    store: Span<BorrowedFd<'a>>,
    pool: Pool<'a>,
    /// Stands in for the sensor. Each frame is another part of it.
    noise: Vec<u8>,
    service: Worker,
    /// The service's output, which stays lent, and a descriptor that stands at it.
    counts: Loan<Tensor<u32, &'a Arena<Shm>>>,
    output: Span,
    checked: usize,
    lost: usize,
}

impl<'a> Camera<'a> {
    fn new(arena: &'a Arena<Shm>) -> Result<Self> {
        // SAFETY: the arena holds only plain data, and the workers write only what is lent to them.
        let store = unsafe { arena.store().export() }?;
        let counts = Loan::new(Tensor::zeroed_in(&[LEVELS], arena)?);
        let output = store.locate(&counts.description())?.reopen()?;
        let mut service = Worker::start(workers::SERVICE)?;
        service.channel.send_span(&output)?;
        let mut noise = vec![0; 2 * nv12::frame_shape()?.byte_len()];
        fastrand::fill(&mut noise);
        let pool = Pool::new(SLOTS, arena)?;
        Ok(Self { store, pool, noise, service, counts, output, checked: 0, lost: 0 })
    }

    fn start_consumer(&self) -> Result<Worker> {
        let mut consumer = Worker::start(workers::CONSUMER)?;
        consumer.channel.send_span(&self.store)?;
        Ok(consumer)
    }

    /// Captures this many frames, and lends them to `consumer`.
    fn feed(&mut self, consumer: &mut Worker, frames: usize) -> Result<()> {
        for _ in 0..frames {
            // Back-pressure: a slow consumer slows the camera down, and never makes it allocate.
            if self.pool.free() == 0 {
                self.finish_oldest(consumer)?;
            }
            let capture = |frame: &mut [u8]| {
                frame.copy_from_slice(&self.noise[fastrand::usize(..frame.len())..][..frame.len()]);
            };
            for description in self.pool.lend(capture).ok_or("no frame is free")? {
                consumer.channel.send(&description)?;
            }
        }
        Ok(())
    }

    /// Takes back what a consumer that has hung up still holds. Its pictures may be half made.
    fn recover(&mut self, consumer: Worker) -> Result<()> {
        consumer.end()?;
        while self.pool.reclaim().is_some() {
            self.lost += 1;
        }
        Ok(())
    }

    /// Waits for the consumer's next answer, passes that picture on, and does both jobs again here.
    fn finish_oldest(&mut self, consumer: &mut Worker) -> Result<()> {
        consumer.channel.receive()?;
        let Slot { frame, picture } = self.pool.reclaim().ok_or("an answer without a job")?;

        // The service gets a descriptor for each tensor, with a file position of its own.
        self.output.rewind()?;
        self.service.channel.send(&picture.description())?;
        self.service.channel.send_span(&self.store.locate(&picture.description())?.reopen()?)?;
        self.service.channel.receive()?;
        let mut counts = [0_u32; LEVELS];
        self.output.read_at(0, stowage::bytemuck::cast_slice_mut(&mut counts))?;

        if !picture.rows().eq(nv12::corner(&frame.view())?)
            || counts != workers::histogram(&picture.view())
        {
            return Err(format!("the results for frame {} are wrong", self.checked).into());
        }
        self.checked += 1;
        Ok(())
    }
}
