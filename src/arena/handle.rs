//! Owned handles, for collections that cannot borrow their arena.

use core::{fmt, ops::Deref};

use super::LocalArena;
use crate::BackingStore;
#[cfg(target_has_atomic = "ptr")]
use {super::Arena, crate::DefaultLock, lock_api::RawMutex};

/// A clonable, one-word owner of an [`Arena`], and an allocator itself.
///
/// The arena and its store are dropped with the last handle.
///
/// ```
/// use stowage::{Arena, Handle, Vec, backends::Heap};
///
/// struct Layer {
///     weights: Vec<f32, Handle<Heap>>,
/// }
///
/// let arena = Arena::new(Heap::new(1 << 20)?)?.into_handle();
/// let mut layer = Layer { weights: Vec::new_in(arena.clone()) };
/// std::thread::spawn(move || layer.weights.push(1.0)).join().unwrap();
/// assert_eq!(arena.stats().live, 0);
/// # Ok::<(), stowage::Error>(())
/// ```
#[cfg(target_has_atomic = "ptr")]
pub struct Handle<S, L = DefaultLock>(alloc::sync::Arc<Arena<S, L>>);

/// A clonable, one-word owner of a [`LocalArena`], and an allocator itself. It stays on its thread.
pub struct LocalHandle<S>(alloc::rc::Rc<LocalArena<S>>);

macro_rules! impl_handle {
    ([$($generics:tt)*] $name:ident, $handle:ty, $arena:ty) => {
        impl<$($generics)*> $arena {
            /// Moves the arena to the global heap, behind a handle that can be cloned.
            pub fn into_handle(self) -> $handle {
                $name(self.into())
            }
        }

        impl<$($generics)*> Clone for $handle {
            fn clone(&self) -> Self {
                Self(self.0.clone())
            }
        }

        impl<$($generics)*> Deref for $handle {
            type Target = $arena;

            fn deref(&self) -> &$arena {
                &self.0
            }
        }

        impl<$($generics)*> fmt::Debug for $handle {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($name)).field(&self.0).finish()
            }
        }

        impl_store_allocator!([$($generics)*] $handle, |self| self.0.engine, self.0.store());
    };
}

#[cfg(target_has_atomic = "ptr")]
impl_handle!([S: BackingStore, L: RawMutex] Handle, Handle<S, L>, Arena<S, L>);
impl_handle!([S: BackingStore] LocalHandle, LocalHandle<S>, LocalArena<S>);
