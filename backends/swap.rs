//! The store in a sparse file on real storage, whose blocks can leave RAM.

use rustix::fd::AsFd;

use super::file_store::{FileStore, impl_store};
use crate::{
    Error, ErrorKind,
    sys::{Filesystem, path::AsPath, unnamed},
};

/// A pager's entries keep the mapping alive, and a pager needs `alloc`.
#[cfg(feature = "alloc")]
type SwapFile = alloc::sync::Arc<FileStore>;
#[cfg(not(feature = "alloc"))]
type SwapFile = FileStore;

/// A store for more tensors than fit in RAM, on a system with no kernel swap.
///
/// It is a sparse file without a name. Addresses never move: an evicted block stays valid, and comes
/// back when it is loaded or touched. So a wrong [`evict`](Self::evict) costs time, never data.
///
/// ```
/// use stowage::{Arena, Vec, backends::Swap};
///
/// # let dir = std::env::current_dir().unwrap();
/// let arena = Arena::new(Swap::new_in(dir, 1 << 28)?)?;
/// let mut weights = Vec::new_in(&arena);
/// weights.resize(1 << 20, 0.25_f32);
/// arena.store().evict(&weights[..])?; // on disk, and out of RAM
/// arena.store().load(&weights[..])?; // back in one read; touching it would do too
/// assert_eq!(weights[12_345], 0.25);
/// # Ok::<(), stowage::Error>(())
/// ```
pub struct Swap {
    pub(crate) file: SwapFile,
}

impl Swap {
    /// Makes a sparse file of `capacity` bytes in `dir`.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::RamBacked`] when `dir` is on tmpfs or ramfs, where evicting would free nothing.
    /// Otherwise as [`TmpFile::new_in`](super::TmpFile::new_in).
    pub fn new_in(dir: impl AsPath, capacity: usize) -> Result<Self, Error> {
        let fd = unnamed::create(&dir)?;
        if Filesystem::of(fd.as_fd())? == Filesystem::Ram {
            let cause = "the swap directory is on tmpfs or ramfs, which is RAM; \
                         choose a directory on real storage";
            return Err(Error::new(ErrorKind::RamBacked, "create a swap store", cause));
        }
        let file = FileStore::new(fd, capacity)?;
        file.mapping().default_to_large_folios();
        Ok(Self { file: SwapFile::from(file) })
    }

    /// Writes `block` out if it has changed, and drops it from RAM and from the page cache.
    ///
    /// `block` is any value in this store, such as `&vec[..]` or a part of it. Neighbours that share
    /// its first or last page, and at times that granule, leave RAM too and keep their contents.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] when `block` is not in this store, or the error of the write.
    pub fn evict<T: ?Sized>(&self, block: &T) -> Result<(), Error> {
        let range = self.file.mapping().range_of(block, "evict")?;
        self.file.mapping().evict(range.clone())?;
        self.file.mapping().evict_remains(range)
    }

    /// Reads `block` into RAM, and waits until it is there.
    ///
    /// # Errors
    ///
    /// [`ErrorKind::InvalidInput`] when `block` is not in this store, or the error of the read,
    /// which would be `SIGBUS` if the block were touched instead.
    pub fn load<T: ?Sized>(&self, block: &T) -> Result<(), Error> {
        self.file.mapping().load(self.file.mapping().range_of(block, "load")?)
    }
}

impl_store!(Swap);
