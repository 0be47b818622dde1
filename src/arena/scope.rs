//! Nested lifetimes in a scratch allocator.

use core::{fmt, marker::PhantomData, mem::ManuallyDrop, ptr::NonNull};

use bytemuck::Zeroable;

use super::{Bump, Stats};
use crate::{BackingStore, Buffer, Error, unwind::OnDrop};

impl<S: BackingStore> Bump<S> {
    /// Runs `work`, and then frees everything that it allocated from the scope.
    #[inline]
    pub fn scope<R>(&mut self, work: impl FnOnce(&mut Scope<'_, S>) -> R) -> R {
        Scope { bump: self, life: PhantomData }.scope(work)
    }
}

/// A part of a [`Bump`] that is freed when its closure returns.
///
/// Each scope is an allocator of its own: a block is resized and freed only through the scope that
/// it came from.
pub struct Scope<'a, S> {
    bump: &'a Bump<S>,
    /// Invariant, so that no scope can stand in for one that lives longer or shorter.
    life: PhantomData<&'a mut &'a ()>,
}

impl<'a, S: BackingStore> Scope<'a, S> {
    /// Runs `work` in a nested scope, and then frees everything that it allocated from that one.
    #[inline]
    pub fn scope<R>(&mut self, work: impl FnOnce(&mut Scope<'_, S>) -> R) -> R {
        let (bump, mark) = (self.bump, self.bump.used());
        let _rewind = OnDrop(|| bump.rewind(mark));
        work(&mut Scope { bump, life: PhantomData })
    }

    /// Allocates `len` zeroed items that last to the end of this scope. Unlike a collection, they
    /// do not borrow the scope, so they can be used in nested ones.
    ///
    /// # Errors
    ///
    /// As [`Buffer::zeroed_in`].
    pub fn zeroed<T: Zeroable + Copy>(&self, len: usize) -> Result<&'a mut [T], Error> {
        let mut buffer = ManuallyDrop::new(Buffer::zeroed_in(len, self.bump)?);
        // SAFETY: the buffer is never dropped, so its block stays until the scope ends. `'a` is
        // chosen by `scope`, and the closure cannot let it escape.
        Ok(unsafe { NonNull::from(&mut **buffer).as_mut() })
    }

    /// The allocator's counters.
    pub fn stats(&self) -> Stats {
        self.bump.stats()
    }

    /// Why the latest failed allocation failed.
    pub fn last_error(&self) -> Option<Error> {
        self.bump.last_error()
    }
}

impl_store_allocator!([S: BackingStore] Scope<'_, S>, |self| self.bump, self.bump.store());

impl<S: BackingStore> fmt::Debug for Scope<'_, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.stats()).finish()
    }
}
