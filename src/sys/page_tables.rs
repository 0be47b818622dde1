//! Frees page tables, and moves pages from one address to another by way of them.
//!
//! A page table stays when the pages that it maps are dropped one by one. For rows that are scattered
//! over a huge file, those tables would take as much RAM as the rows.
#![allow(unsafe_code, reason = "moves and drops pages")]

use core::{
    ops::Range,
    ptr::{self, NonNull},
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

use rustix::{
    io::Errno,
    mm::{self, Advice, MapFlags, ProtFlags},
};

use super::{
    Filesystem, Mapping, Protection, call, libc,
    map_over::map_over,
    memory::{self, page_size},
};
use crate::Error;

/// The bytes that one page table maps. A table takes a page.
pub(crate) fn reach() -> usize {
    page_size() * (page_size() / 8)
}

/// Unmaps what is in `pages`, and frees their table if they are all that it maps. Returns false if such
/// a table may have stayed, as it does before Linux 5.13, and for private memory before 5.7.
///
/// # Safety
///
/// The caller owns `pages`. If they are private memory, their contents do not matter.
pub(crate) unsafe fn free(pages: NonNull<[u8]>) -> bool {
    if pages.len() != reach() {
        return true;
    }
    // SAFETY: the caller's contract is the same, and nothing points to the pages' new place.
    unsafe {
        if !advice_frees_tables() && detach(pages).map(|moved| memory::unmap(moved)).is_ok() {
            return true;
        }
        let _ = memory::advise(pages, Advice::LinuxDontNeed);
    }
    advice_frees_tables()
}

/// Frees the table of `range` where [`free`] cannot, by mapping the same bytes over it. They then have only
/// the given `advice`, which must keep their contents.
///
/// It does nothing unless the mapping is read-only and on a local disk. On FUSE, for one, each new mapping
/// can empty the file's cache, and never joins its neighbours.
pub(crate) fn replace(
    mapping: &Mapping,
    range: Range<usize>,
    advice: &[Advice],
) -> Result<(), Error> {
    use Filesystem::{Btrfs, Reserving, Ubifs};
    let protection = mapping.protection();
    static IS_SAFE: Fact = Fact::new();
    // On these versions, `mremap` leaves a hole if the process is out of mappings.
    if !IS_SAFE.holds(|| Some(version().is_some_and(|it| !([3, 0]..[5, 1]).contains(&it))))
        || protection == Protection::ReadWrite
        || !matches!(mapping.filesystem(), Reserving | Btrfs | Ubifs)
    {
        return Ok(());
    }
    let (pages, offset) = mapping.pages(range, "evict")?;
    // Where it is aligned it shares no table with other mappings, and so takes none along.
    let hint = memory::hint_aligned_to(pages.len(), pages.len());
    // SAFETY: the pages have the same bytes, which nobody writes, and the advice keeps them.
    unsafe { map_over(pages, (mapping.fd(), offset), protection.flags(), advice, hint) }
}

/// A fact about the system, which is found out once.
struct Fact(AtomicU8);

impl Fact {
    const UNKNOWN: u8 = 2;

    const fn new() -> Self {
        Self(AtomicU8::new(Self::UNKNOWN))
    }

    /// If `find_out` cannot tell, the answer is false for this once.
    fn holds(&self, find_out: impl FnOnce() -> Option<bool>) -> bool {
        if self.0.load(Relaxed) == Self::UNKNOWN {
            find_out().inspect(|&holds| self.0.store(holds.into(), Relaxed));
        }
        self.0.load(Relaxed) == 1
    }
}

/// The kernel's major and minor version, unless it does not tell.
fn version() -> Option<[u32; 2]> {
    let release = libc::kernel_release().ok()?;
    let mut numbers = release.split(|it| !it.is_ascii_digit());
    let mut next = || core::str::from_utf8(numbers.next()?).ok()?.parse().ok();
    Some([next()?, next()?])
}

/// Whether `MADV_DONTNEED` is known to free a table that it empties, as on x86-64 from Linux 6.14 on.
fn advice_frees_tables() -> bool {
    static FACT: Fact = Fact::new();
    FACT.holds(|| Some(cfg!(target_arch = "x86_64") && version() >= Some([6, 14])))
}

/// False under qemu-user, which accepts `MREMAP_DONTUNMAP` and unmaps the old addresses all the same. It
/// shows itself by accepting advice that every kernel refuses for private memory.
fn can_detach() -> bool {
    static FACT: Fact = Fact::new();
    FACT.holds(|| {
        let page = memory::map_private(ptr::null_mut(), page_size()).ok()?;
        // SAFETY: the page is ours, and has no other use.
        unsafe {
            let is_refused = memory::advise(page, Advice::LinuxRemove).is_err();
            memory::unmap(page);
            Some(is_refused)
        }
    })
}

/// Moves `pages`, and their table if they have one to themselves, to a new mapping. Their old addresses
/// stay mapped, and are empty.
///
/// # Safety
///
/// As [`free`].
unsafe fn detach(pages: NonNull<[u8]>) -> Result<NonNull<[u8]>, Error> {
    if !can_detach() {
        return Err(super::error("mremap", Errno::INVAL));
    }
    let hint = memory::hint_aligned_to(pages.len(), pages.len());
    // SAFETY: without `MREMAP_FIXED` the kernel takes only unused addresses.
    memory::mapped(pages.len(), || unsafe { libc::mremap(pages, libc::KEEP_MAPPED, hint) })
}

/// Moves the private pages `from` to `to`, which is faster than having the kernel free them and clear
/// fresh ones. `to` is a mapping of its own afterwards, with the advice of `from`.
///
/// # Safety
///
/// The caller owns both, they are equally long and from [`memory::map_private`], and the contents of
/// neither matter.
pub(crate) unsafe fn transplant(from: NonNull<[u8]>, to: NonNull<[u8]>) -> Result<(), Error> {
    // Moving them there at once would unmap `to` before the kernel finds a reason to refuse.
    // SAFETY: the caller's contract is the same.
    let moved = unsafe { detach(from) }?;
    let (start, len) = (to.as_ptr().cast(), to.len());
    // SAFETY: this replaces only `to`.
    let result = call("mremap", || unsafe { libc::mremap(moved, libc::REPLACE, start) });
    result.map(drop).inspect_err(|_| {
        // rustix has no name for it on Android.
        const FIXED_NOREPLACE: MapFlags = MapFlags::from_bits_retain(0x10_0000);
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | FIXED_NOREPLACE;
        // SAFETY: nothing points to the moved pages. Only a kernel that has no memory for its own records
        // leaves a hole at `to`, and this fills nothing but a hole.
        unsafe {
            memory::unmap(moved);
            if mm::mmap_anonymous(start, len, ProtFlags::READ | ProtFlags::WRITE, flags).is_ok() {
                let _ = memory::advise(to, Advice::LinuxDontFork);
            }
        }
    })
}
