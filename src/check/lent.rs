//! The owned allocator that a sweep lends to each run.
#![allow(unsafe_code, reason = "implements an allocator")]

use alloc::sync::Arc;
use core::ops::Deref;

use super::{Checked, Failing};

/// The allocator of one run of [`Sweep::check`](super::Sweep::check).
///
/// It is `'static`, `Clone`, `Send` and `Sync`, so it can go into a struct with no lifetime or to
/// another thread. A block that is still live when the run ends is a leak.
#[derive(Clone, Debug)]
pub struct Lent(pub(super) Arc<Failing<Checked>>);

impl Deref for Lent {
    type Target = Failing<Checked>;

    fn deref(&self) -> &Failing<Checked> {
        &self.0
    }
}

bridge!(allocator_api2 => allocator_api2 for [] Lent, |self| &*self.0);
bridge_to_others!([] Lent);
