//! For authors of runtimes: a collection of your own, in an arena that each script owns, with a
//! quota. A script that passes its quota gets an error, and the others go on.

use std::{alloc::Layout, ptr::NonNull};

use stowage::{Allocator, Builder, Error, LocalHandle, backends::Heap};

/// A script's memory. The handle is one word, and needs no lifetime.
type Memory = LocalHandle<Heap>;

/// A script's string, which grows by exactly what is appended.
struct Text {
    bytes: NonNull<u8>,
    layout: Layout,
    memory: Memory,
}

impl Text {
    fn new(memory: Memory) -> Self {
        Self { bytes: NonNull::dangling(), layout: Layout::new::<()>(), memory }
    }

    /// On failure the text is unchanged.
    fn append(&mut self, more: &str) -> Result<(), Error> {
        let len = self.layout.size();
        let longer = Layout::array::<u8>(len + more.len()).expect("both parts are in memory");
        let block = if len == 0 {
            self.memory.allocate(longer)
        } else {
            // SAFETY: the block is this allocator's, and has this layout.
            unsafe { self.memory.grow(self.bytes, self.layout, longer) }
        };
        let why = |_| self.memory.last_error().expect("a failure is recorded");
        (self.bytes, self.layout) = (block.map_err(why)?.cast(), longer);
        // SAFETY: the block now has room for `more` after the old text.
        unsafe { self.bytes.add(len).as_ptr().copy_from(more.as_ptr(), more.len()) };
        Ok(())
    }
}

impl Drop for Text {
    fn drop(&mut self) {
        if self.layout.size() > 0 {
            // SAFETY: the block is this allocator's, and has this layout.
            unsafe { self.memory.deallocate(self.bytes, self.layout) };
        }
    }
}

fn main() -> Result<(), Error> {
    for (script, lines) in [("modest", 100), ("greedy", 1_000_000)] {
        let arena = Builder::new().commit_limit(256 << 10).build_local(Heap::new(16 << 20)?)?;
        let memory = arena.into_handle();
        let mut text = Text::new(memory.clone());
        let outcome = (0..lines).try_for_each(|_| text.append("another line\n"));
        let live = memory.stats().live;
        match outcome {
            Ok(()) => println!("{script}: finished with {live} bytes"),
            Err(error) => println!("{script}: stopped at {live} bytes: {error}"),
        }
    }
    Ok(())
}
