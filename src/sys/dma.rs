//! The three ioctls of `linux/dma-heap.h`, `linux/udmabuf.h` and `linux/dma-buf.h`.
#![allow(unsafe_code, reason = "makes ioctls")]

use core::ffi::c_void;

use rustix::{
    fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    fs::OFlags,
    io::{self, Errno},
    ioctl::{Ioctl, IoctlOutput, Opcode, ioctl, opcode},
};

use crate::{
    Error,
    sys::{self, call},
};

pub(crate) const SYNC_READ: u64 = 1;
pub(crate) const SYNC_READ_WRITE: u64 = 3;
/// Without it, the access starts.
pub(crate) const SYNC_END: u64 = 4;

#[repr(C)]
struct HeapAllocation {
    len: u64,
    fd: u32,
    fd_flags: u32,
    heap_flags: u64,
}

#[repr(C)]
struct UdmabufCreate {
    memfd: u32,
    flags: u32,
    offset: u64,
    size: u64,
}

/// Allocates `len` zeroed bytes from an open dma-heap.
pub(crate) fn allocate(heap: impl AsFd, len: usize) -> Result<OwnedFd, Error> {
    const ALLOC: Opcode = opcode::read_write::<HeapAllocation>(b'H', 0);
    let fd_flags = (OFlags::RDWR | OFlags::CLOEXEC).bits();
    let mut request = HeapAllocation { len: len as u64, fd: 0, fd_flags, heap_flags: 0 };
    // SAFETY: this is the argument of this opcode.
    call("DMA_HEAP_IOCTL_ALLOC", || unsafe { ioctl(&heap, Request(ALLOC, &mut request)) })?;
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(request.fd as i32) })
}

/// Wraps the first `len` bytes of `memfd`, which are whole pages, through the open `/dev/udmabuf`.
pub(crate) fn wrap(device: impl AsFd, memfd: BorrowedFd<'_>, len: usize) -> Result<OwnedFd, Error> {
    const CREATE: Opcode = opcode::write::<UdmabufCreate>(b'u', 0x42);
    const CLOSE_ON_EXEC: u32 = 1;
    let memfd = memfd.as_raw_fd() as u32;
    let mut request = UdmabufCreate { memfd, flags: CLOSE_ON_EXEC, offset: 0, size: len as u64 };
    // SAFETY: this is the argument of this opcode.
    let fd = call("UDMABUF_CREATE", || unsafe { ioctl(&device, Request(CREATE, &mut request)) })?;
    // SAFETY: the kernel has just made this descriptor for us.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Starts or ends CPU access to a dma-buf.
pub(crate) fn sync(dma_buf: BorrowedFd<'_>, mut flags: u64) -> Result<(), Error> {
    const SYNC: Opcode = opcode::write::<u64>(b'b', 0);
    loop {
        // SAFETY: this is the argument of this opcode.
        match unsafe { ioctl(dma_buf, Request(SYNC, &mut flags)) } {
            // The kernel's documentation asks for both to be restarted.
            Err(Errno::INTR | Errno::AGAIN) => {}
            done => return done.map(drop).map_err(|errno| sys::error("DMA_BUF_IOCTL_SYNC", errno)),
        }
    }
}

/// An opcode and its argument. rustix's own patterns drop the return value, which udmabuf needs.
struct Request<'a, T>(Opcode, &'a mut T);

// SAFETY: the pointer is to a live, exclusive `T`, and callers pair it with its opcode.
unsafe impl<T> Ioctl for Request<'_, T> {
    type Output = IoctlOutput;

    const IS_MUTATING: bool = true;

    fn opcode(&self) -> Opcode {
        self.0
    }

    fn as_ptr(&mut self) -> *mut c_void {
        core::ptr::from_mut(self.1).cast()
    }

    unsafe fn output_from_ptr(output: IoctlOutput, _: *mut c_void) -> io::Result<IoctlOutput> {
        Ok(output)
    }
}
