//! Makes a standard `Vec` of weights that are in a file already.

use alloc::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    vec::Vec,
};

use bytemuck::Pod;
use rustix::fd::BorrowedFd;

use super::{
    blocks::{Block, Source},
    routes,
};
use crate::{
    Error,
    arena::detour::LEAST,
    collections::fallible,
    sys::{
        file,
        memory::{self, page_size},
        private_pages,
    },
    weights::Weights,
};

impl<T: Pod> Weights<T> {
    /// The items as a standard `Vec`, with nothing copied, read or written. It is for engines that take
    /// no other kind of tensor, and needs a [`GlobalArena`](crate::GlobalArena) as the global allocator.
    ///
    /// ```
    /// use stowage::{GlobalArena, backends::Anon, weights::WeightFile};
    ///
    /// #[global_allocator]
    /// static HEAP: GlobalArena<Anon> = GlobalArena::new(|| Anon::new(1 << 30));
    ///
    /// fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// #   let file = tempfile::NamedTempFile::new()?;
    /// #   let path = file.path();
    ///     std::fs::write(path, [7_u8; 1 << 16])?;
    ///     // SAFETY: nothing changes the file while it, or the `Vec`, is in use.
    ///     let file = unsafe { WeightFile::open(path) }?;
    ///     let mut items: Vec<u8> = file.view(0, 1 << 16)?.into_vec()?;
    ///     items[0] = 1;
    ///     assert_eq!((items[0], items[1], std::fs::read(path)?[0]), (1, 7, 7));
    ///     Ok(())
    /// }
    /// ```
    ///
    /// The kernel reads its pages when they are used, and drops them when RAM is short. Writing to it changes
    /// only this process's copy, and it moves to RAM when it grows. Less than 4 KiB is copied at once.
    ///
    /// The `Vec` counts as a view: the file must not change until it has been freed.
    ///
    /// # Errors
    ///
    /// [`Unsupported`](crate::ErrorKind::Unsupported) when the global allocator is not a `GlobalArena`, and
    /// [`OutOfMemory`](crate::ErrorKind::OutOfMemory) when the process has run out of addresses or mappings.
    pub fn into_vec(self) -> Result<Vec<T>, Error> {
        routes::open()?;
        let (len, size, (fd, offset)) = (self.len(), size_of_val(&*self), self.place_in_file());
        if size < LEAST || align_of::<T>() > page_size() {
            return fallible::to_vec(&self);
        }
        let identity = file::identity(fd)?;
        let source = routes::locked(|routes| routes.files.source_of(fd, identity))?;
        let lead = (offset % page_size() as u64) as usize;
        let offset = offset - lead as u64;
        let pages = private_pages::reserve(offset, (lead + size).next_multiple_of(page_size()))?;
        // SAFETY: the pages have room for the items after the lead.
        let items = unsafe { memory::part(pages, lead..lead + size) };
        // SAFETY: the pages are new, and the view is aligned at the same place in its page.
        unsafe { routes::allocate_at(items, align_of::<T>()) }
            // SAFETY: they have not been handed out.
            .inspect_err(|_| unsafe { memory::unmap(pages) })?;
        routes::locked(|routes| {
            routes.blocks.insert(Block { pages, source, offset, is_shared: false, copied: 0 })
        });
        // SAFETY: the global allocator has handed the block out with the layout of `len` items.
        let mut vec = unsafe { Vec::from_raw_parts(items.as_ptr().cast(), 0, len) };
        // The lock keeps two threads from counting on the same spare mappings.
        // SAFETY: only the empty `Vec` has the pages.
        routes::locked(|_| unsafe { private_pages::map_over(pages, fd, offset) })?;
        // SAFETY: any bytes are items, and whoever opened the file has promised that it does not change.
        unsafe { vec.set_len(len) };
        Ok(vec)
    }
}

/// The files that such `Vec`s lie in, by device and inode. Each takes one descriptor for all of them.
pub(super) struct Files(BTreeMap<(u64, u64), Weak<Source>>);

impl Files {
    pub(super) const fn new() -> Self {
        Self(BTreeMap::new())
    }

    fn source_of(
        &mut self,
        fd: BorrowedFd<'_>,
        identity: (u64, u64),
    ) -> Result<Arc<Source>, Error> {
        if let Some(source) = self.0.get(&identity).and_then(Weak::upgrade) {
            return Ok(source);
        }
        self.0.retain(|_, source| source.strong_count() > 0);
        let source = Source::new(file::duplicate(fd)?, false);
        self.0.insert(identity, Arc::downgrade(&source));
        Ok(source)
    }
}
