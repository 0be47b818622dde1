//! The mirrors of one file. Tensors share one where they can, and so share its frames.

use alloc::{
    sync::{Arc, Weak},
    vec::Vec,
};
use core::{alloc::Layout, ops::Range};

use bytemuck::Pod;
use rustix::{fd::BorrowedFd, fs::OFlags};
use spin::mutex::SpinMutex;

use super::{
    Direct,
    mirror::{Mirror, Window},
    swap::Block,
};
use crate::{
    Error,
    pager::{Pager, trackable::Location},
    sys::{memory::page_size, uncached::UncachedFile},
};

/// Mirrors start and end on multiples of this. With 64-bit addresses one holds the whole file.
const STEP: u64 = if cfg!(target_pointer_width = "64") { 1 << 44 } else { 32 << 20 };
/// The largest alignment, which is the smallest page.
const MOST_ALIGNED: usize = 4096;

pub(super) const OPERATION: &str = "make a direct tensor";

/// The list is locked only to be searched, since opening and mapping can sleep.
#[derive(Default)]
pub(crate) struct Mirrors(SpinMutex<Vec<(PagerSerial, Weak<Mirror>)>>);

type PagerSerial = usize;

impl Mirrors {
    /// Tracks the items in `range` of a read-only file with `file_len` bytes.
    pub(crate) fn track<T: Pod>(
        &self,
        pager: &Pager,
        (fd, file_len): (BorrowedFd<'_>, u64),
        range: Range<u64>,
        align: usize,
    ) -> Result<Direct<T>, Error> {
        if !align.is_power_of_two() || align > MOST_ALIGNED {
            let cause = "the alignment is not a power of two of at most 4,096";
            return Err(Error::invalid_input(OPERATION, cause));
        }
        let shift = (range.start % align.max(layout_of::<T>().align()) as u64) as usize;
        let (location, bypasses) =
            self.locate::<T>(pager, (fd, file_len), range, shift, OFlags::RDONLY)?;
        Ok(Direct::new(pager, location, bypasses, None))
    }

    /// Tracks the first `size` bytes of a block of a swap file, as items.
    pub(super) fn track_block<T: Pod>(
        &self,
        pager: &Pager,
        file: (BorrowedFd<'_>, u64),
        block: Block,
        size: usize,
    ) -> Result<Direct<T>, Error> {
        let range = block.offset()..block.offset() + size as u64;
        let (mut location, bypasses) = self.locate::<T>(pager, file, range, 0, OFlags::RDWR)?;
        location.owned = location.bytes.start..location.bytes.end.next_multiple_of(page_size());
        location.writable = true;
        Ok(Direct::new(pager, location, bypasses, Some(block)))
    }

    /// Finds or makes a mirror that has `range`. Also returns whether it bypasses the page cache.
    fn locate<T>(
        &self,
        pager: &Pager,
        (fd, file_len): (BorrowedFd<'_>, u64),
        range: Range<u64>,
        shift: usize,
        access: OFlags,
    ) -> Result<(Location, bool), Error> {
        let serial = pager.serial();
        let upgrade = |(own, mirror): &(_, Weak<_>)| Some((*own, mirror.upgrade()?));
        let live: Vec<_> = self.0.lock().iter().filter_map(upgrade).collect();
        let fits = |(own, mirror): &&(PagerSerial, Arc<Mirror>)| {
            let Window { bytes, shift: own_shift } = &mirror.window;
            (*own, *own_shift) == (serial, shift)
                && bytes.start <= range.start
                && range.end <= bytes.end
        };
        let mirror = match live.iter().find(fits) {
            Some((_, mirror)) => mirror.clone(),
            // Two threads may each make one here, which costs only the sharing of frames.
            None => {
                let file = match live.first() {
                    Some((_, mirror)) => mirror.file.clone(),
                    None => Arc::new(UncachedFile::new(fd, access)?),
                };
                let bytes =
                    range.start / STEP * STEP..range.end.next_multiple_of(STEP).min(file_len);
                let mirror = Arc::new(Mirror::new(file, Window { bytes, shift })?);
                let mut list = self.0.lock();
                list.retain(|(_, mirror)| mirror.strong_count() > 0);
                list.push((serial, Arc::downgrade(&mirror)));
                mirror
            }
        };
        let start = (range.start - mirror.window.bytes.start) as usize - shift;
        let size = (range.end - range.start) as usize;
        let (region, bypasses) = (mirror.region(), mirror.file.is_direct());
        let location = Location {
            pages: mirror,
            region,
            bytes: start..start + size,
            len: size / layout_of::<T>().size(),
            owned: 0..0,
            granule: 1,
            writable: false,
            resizable: false,
            discardable: false,
        };
        Ok((location, bypasses))
    }
}

const fn layout_of<T>() -> Layout {
    const {
        let is_fit = size_of::<T>() > 0 && align_of::<T>() <= MOST_ALIGNED;
        assert!(is_fit, "items must have a size, and an alignment of at most 4,096");
    }
    Layout::new::<T>()
}
