//! The Linux stores, judged by the kernel's numbers.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;
#[path = "../common/exhaustion.rs"]
mod exhaustion;

mod files;
mod huge_pages;
mod inputs;
mod limits;
mod memory;
mod swap;

use stowage::{
    BackingStore, Error,
    backends::{Anon, Shm, Swap, TmpFile},
};

type AnyStore = Box<dyn BackingStore>;
type Make = fn(usize) -> Result<AnyStore, Error>;

/// The stores that have a file. A file outlives the directory that it was made in.
const FILE_STORES: [(&str, Make); 4] = [
    ("Shm", |capacity| Ok(Box::new(Shm::new(capacity)?))),
    ("TmpFile in RAM", |capacity| {
        Ok(Box::new(TmpFile::new_in(common::ram_dir().path(), capacity)?))
    }),
    ("TmpFile", |capacity| Ok(Box::new(TmpFile::new_in(common::disk_dir().path(), capacity)?))),
    ("Swap", |capacity| Ok(Box::new(Swap::new_in(common::disk_dir().path(), capacity)?))),
];

fn every_store() -> impl Iterator<Item = (&'static str, Make)> {
    let anon: Make = |capacity| Ok(Box::new(Anon::new(capacity)?));
    [("Anon", anon)].into_iter().chain(FILE_STORES)
}

/// Gives up root's right to pass permissions and limits while `body` runs. For use in `alone`.
fn unprivileged<T>(body: impl FnOnce() -> T) -> T {
    // SAFETY: these calls touch no memory. They fail, and change nothing, for anyone but root.
    unsafe {
        let user = libc::geteuid();
        libc::seteuid(65_534);
        let result = body();
        libc::seteuid(user);
        result
    }
}
