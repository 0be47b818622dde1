//! Stands in for `threaded` where there are no thread caches or fork hooks, and does nothing.

use core::marker::PhantomData;

use lock_api::RawMutex;

use super::GlobalArena;
use crate::{Arena, Cache, GlobalStore};

pub(super) struct Threaded<S, L> {
    pub(super) member: Member,
    types: PhantomData<fn() -> (S, L)>,
}

impl<S, L> Threaded<S, L> {
    pub(super) const NOT: Self = Self { member: Member, types: PhantomData };
}

pub(super) struct Member;

impl Member {
    pub(super) unsafe fn cache<S: GlobalStore, L: RawMutex>(&self) -> Option<&Cache<'_, S, L>> {
        None
    }

    pub(super) unsafe fn offer_cache<S, L>(&self, _: &Arena<S, L>) {}
}

impl<S, L> GlobalArena<S, L> {
    pub(super) unsafe fn join_threads(&self) {}
}
