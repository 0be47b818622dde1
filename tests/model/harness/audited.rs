//! A store's own record of what is committed, which holds the allocator to the trait's contract.

use std::{
    cell::{Cell, RefCell},
    ops::Range,
    ptr::NonNull,
};

use stowage::{BackingStore, Bookkeeping, Capabilities, Contents, Error, ErrorKind};

pub struct Audited<'a> {
    inner: Box<dyn BackingStore + 'a>,
    granule: usize,
    granules: RefCell<Vec<bool>>,
    committed: Cell<usize>,
    limit: Cell<Option<usize>>,
    exposed: Cell<bool>,
    /// Kept for later, since an arena survives a store that panics.
    breach: RefCell<Option<String>>,
}

impl<'a> Audited<'a> {
    /// Wraps a new store, and raises its granule to at least `granule`.
    pub fn new(store: impl BackingStore + 'a, granule: usize) -> Self {
        let granule = granule.max(store.granule());
        Self {
            granules: RefCell::new(vec![false; store.region().len().div_ceil(granule)]),
            inner: Box::new(store),
            granule,
            committed: Cell::new(0),
            limit: Cell::new(None),
            exposed: Cell::new(false),
            breach: RefCell::new(None),
        }
    }

    pub fn committed(&self) -> usize {
        self.committed.get()
    }

    pub fn is_committed(&self, range: Range<usize>) -> bool {
        !self.granules.borrow()[self.touched(&range)].contains(&false)
    }

    pub fn committed_granules(&self) -> Vec<Range<usize>> {
        let (granules, len) = (self.granules.borrow(), self.region().len());
        let starts = (0..len).step_by(self.granule).filter(|start| granules[start / self.granule]);
        starts.map(|start| start..len.min(start + self.granule)).collect()
    }

    pub fn limit(&self) -> Option<usize> {
        self.limit.get()
    }

    /// From now on, a commit that passes `limit` is a breach.
    pub fn expect_limit(&self, limit: Option<usize>) {
        self.limit.set(limit);
    }

    pub fn expose(&self) {
        self.exposed.set(true);
    }

    pub fn assert_no_breach(&self) {
        assert_eq!(*self.breach.borrow(), None);
    }

    fn touched(&self, range: &Range<usize>) -> Range<usize> {
        range.start / self.granule..range.end.div_ceil(self.granule)
    }

    /// Passes on a call that makes `range` committed or not, if it keeps the contract.
    fn change<T>(
        &self,
        range: Range<usize>,
        commit: bool,
        call: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (len, granule) = (self.region().len(), self.granule);
        let whole = |offset: usize| offset.is_multiple_of(granule) || offset == len;
        let breach = if range.is_empty() || range.end > len {
            "is empty or out of bounds"
        } else if !whole(range.start) || !whole(range.end) {
            "is not of whole granules"
        } else if self.granules.borrow()[self.touched(&range)].contains(&commit) {
            "repeats an earlier call"
        } else if commit && self.limit().is_some_and(|limit| self.committed() + range.len() > limit)
        {
            "passes the commit limit"
        } else if !commit && !self.capabilities().contains(Capabilities::DECOMMIT) {
            "needs a capability that the store lacks"
        } else {
            let result = call()?;
            self.granules.borrow_mut()[self.touched(&range)].fill(commit);
            let before = self.committed();
            self.committed.set(if commit { before + range.len() } else { before - range.len() });
            return Ok(result);
        };
        let name = if commit { "commit" } else { "decommit" };
        self.breach.borrow_mut().get_or_insert(format!("{name}({range:?}) {breach}"));
        Err(Error::new(ErrorKind::InvalidInput, name, breach))
    }
}

// SAFETY: calls go to the inner store or are refused, and a larger granule is a multiple of its own.
unsafe impl BackingStore for Audited<'_> {
    fn region(&self) -> NonNull<[u8]> {
        self.inner.region()
    }

    fn granule(&self) -> usize {
        self.granule
    }

    fn capabilities(&self) -> Capabilities {
        let exposed =
            if self.exposed.get() { Capabilities::EXPOSED } else { Capabilities::empty() };
        self.inner.capabilities() | exposed
    }

    unsafe fn commit(&self, range: Range<usize>) -> Result<Contents, Error> {
        // SAFETY: `change` has checked the range.
        self.change(range.clone(), true, || unsafe { self.inner.commit(range) })
    }

    unsafe fn decommit(&self, range: Range<usize>) -> Result<(), Error> {
        // SAFETY: `change` has checked the range, and the caller no longer uses it.
        self.change(range.clone(), false, || unsafe { self.inner.decommit(range) })
    }

    fn bookkeeping(&self, len: usize) -> Result<Bookkeeping, Error> {
        self.inner.bookkeeping(len)
    }
}
