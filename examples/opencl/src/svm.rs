//! A store in OpenCL's shared virtual memory, so that an arena can recycle scratch tensors in it.

use std::{ops::Range, ptr::NonNull};

use opencl3::{
    context::Context,
    memory::{CL_MEM_READ_WRITE, CL_MEM_SVM_FINE_GRAIN_BUFFER, svm_alloc, svm_free},
};
use stowage::{BackingStore, Bookkeeping, Capabilities, Contents, Error, ErrorKind};

/// One fine-grained allocation, which the host and the device use at the same addresses.
pub struct Svm<'a> {
    context: &'a Context,
    region: NonNull<[u8]>,
}

impl<'a> Svm<'a> {
    pub fn new(context: &'a Context, capacity: usize) -> Result<Self, Error> {
        let flags = CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER;
        // SAFETY: the context is alive. An alignment of 0 is that of the largest vector type.
        let start = unsafe { svm_alloc(context.get(), flags, capacity, 0) }.ok();
        let cause = "the device has no shared virtual memory of that size";
        let refused = Error::new(ErrorKind::OutOfMemory, "clSVMAlloc", cause);
        let start = start.and_then(NonNull::new).ok_or(refused)?;
        Ok(Self { context, region: NonNull::slice_from_raw_parts(start.cast(), capacity) })
    }
}

// SAFETY: the allocation is the store's alone until it is dropped, and the host may use fine-grained
// memory without mapping it.
unsafe impl BackingStore for Svm<'_> {
    fn region(&self) -> NonNull<[u8]> {
        self.region
    }

    fn granule(&self) -> usize {
        4096
    }

    fn capabilities(&self) -> Capabilities {
        // A kernel can write anywhere in it.
        Capabilities::RESERVES | Capabilities::EXPOSED
    }

    unsafe fn commit(&self, _: Range<usize>) -> Result<Contents, Error> {
        Ok(Contents::Unknown)
    }

    fn bookkeeping(&self, len: usize) -> Result<Bookkeeping, Error> {
        Bookkeeping::heap(len)
    }

    fn device_address(&self, offset: usize) -> Option<u64> {
        (offset < self.region.len()).then(|| (self.region.addr().get() + offset) as u64)
    }
}

impl Drop for Svm<'_> {
    fn drop(&mut self) {
        // SAFETY: it came from this context, and every kernel has been waited for.
        let _ = unsafe { svm_free(self.context.get(), self.region.as_ptr().cast()) };
    }
}

#[cfg(test)]
mod tests {
    use super::Svm;
    use crate::device::Device;

    #[test]
    #[ignore = "needs an OpenCL device; .ci/opencl installs one"]
    fn the_store_passes_the_conformance_suite() {
        let device = Device::open().unwrap();
        for capacity in [1 << 20, 100_000] {
            stowage::check::conformance(Svm::new(&device.context, capacity).unwrap()).unwrap();
        }
    }
}
