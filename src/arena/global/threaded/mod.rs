//! The constructor for programs with threads, and the proof that its arena is static.

mod member;

use core::{ptr, sync::atomic::AtomicBool};

use lock_api::RawMutex;
use member::Member;

use super::{Builder, GlobalArena};
use crate::{Error, GlobalStore};

/// The retention limit, unless the options have one.
const RETENTION: usize = 32 << 20;

pub(super) struct Threaded<S, L> {
    pub(super) member: Member,
    home: Option<Home<S, L>>,
}

struct Home<S, L> {
    /// A field of the static that the arena claims to be.
    started: &'static AtomicBool,
    /// [`join`], which only the constructor has the bounds to name.
    join: unsafe fn(*const GlobalArena<S, L>) -> Result<(), Error>,
}

impl<S, L> Threaded<S, L> {
    #[expect(clippy::declare_interior_mutable_const, reason = "each arena gets a copy")]
    pub(super) const NOT: Self = Self { member: Member::new(), home: None };
}

impl<S: GlobalStore + 'static> GlobalArena<S> {
    /// Prepares an arena for a program with threads. `this` is the static that is being defined.
    ///
    /// ```
    /// use stowage::{Builder, GlobalArena, backends::Anon};
    ///
    /// #[global_allocator]
    /// static HEAP: GlobalArena<Anon> =
    ///     GlobalArena::threaded(&HEAP, Builder::new(), || Anon::new(1 << 30));
    ///
    /// fn main() {
    ///     let text = std::thread::spawn(|| "a cache of its own".to_owned()).join().unwrap();
    ///     assert!(HEAP.arena().unwrap().contains(text.as_ptr()));
    /// }
    /// ```
    ///
    /// - Each thread gets a [`Cache`](crate::Cache), which goes back to the arena when the thread
    ///   ends. In a program with several such arenas, it is for the first that the thread uses.
    /// - A child that is forked while other threads allocate can allocate. A `pthread_atfork` handler
    ///   that allocates must be installed after the arena has [started](Self::arena).
    /// - The [retention limit](Builder::retention) is 32 MiB, unless `options` has another.
    ///
    /// If the result is put anywhere but in `this`, every allocation fails, and
    /// [`arena`](Self::arena) says why. A shared library that has such an arena must not be unloaded.
    pub const fn threaded(
        this: &'static Self,
        options: Builder,
        make_store: fn() -> Result<S, Error>,
    ) -> Self {
        let options =
            if options.retention.is_some() { options } else { options.retention(RETENTION) };
        let mut arena = Self::with_options(options, make_store);
        arena.threaded.home = Some(Home { started: &this.started, join: join::<S> });
        arena
    }
}

/// # Safety
///
/// `global` is static, and as [`GlobalArena::join_threads`] requires.
unsafe fn join<S: GlobalStore + 'static>(global: *const GlobalArena<S>) -> Result<(), Error> {
    // SAFETY: the caller's contract is the same.
    let global: &'static GlobalArena<S> = unsafe { &*global };
    // SAFETY: the cell is written again only if this call fails, and nothing keeps the reference then.
    let Some(Ok(arena)) = (unsafe { &*global.arena.get() }) else { return Ok(()) };
    // SAFETY: an arena starts once.
    unsafe { global.threaded.member.join(arena) }
}

impl<S: GlobalStore, L: RawMutex> GlobalArena<S, L> {
    /// Finishes the start of a threaded arena. A failure replaces the arena.
    ///
    /// # Safety
    ///
    /// The caller is starting the arena: it has written the cell, and has not set `started`.
    pub(super) unsafe fn join_threads(&self) {
        let Some(home) = &self.threaded.home else { return };
        let joined = if ptr::eq(home.started, &self.started) {
            // SAFETY: a static reference leads to this very arena.
            unsafe { (home.join)(self) }
        } else {
            let cause = "it is not in the static that it was given; pass the one that it defines";
            Err(Error::invalid_input("start a threaded global arena", cause))
        };
        if let Err(error) = joined {
            // SAFETY: nothing else reads or writes the cell before `started` is set.
            unsafe { *self.arena.get() = Some(Err(error)) };
        }
    }
}
