//! This program again as a worker, with one end of a socket as its standard input.

use std::{
    env,
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command},
};

use stowage::share::Channel;

use crate::Result;

pub struct Worker {
    pub process: Child,
    pub channel: Channel<UnixStream>,
}

impl Worker {
    pub fn start(role: &str) -> Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        let process =
            Command::new(env::current_exe()?).arg(role).stdin(OwnedFd::from(theirs)).spawn()?;
        Ok(Self { process, channel: Channel::new(ours) })
    }

    /// Makes sure that it writes nothing more, which a closed socket does not show.
    pub fn end(mut self) -> Result<()> {
        self.process.kill()?;
        self.process.wait()?;
        Ok(())
    }

    /// Hangs up, and waits for it to finish.
    pub fn stop(mut self) -> Result<()> {
        drop(self.channel);
        match self.process.wait()? {
            status if status.success() => Ok(()),
            status => Err(format!("a worker ended with {status}").into()),
        }
    }
}
