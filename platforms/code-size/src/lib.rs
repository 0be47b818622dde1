//! What the programs in `bin` share. Each calls every method of one allocator, with arguments that
//! the compiler cannot see. Their sizes are compared with that of `baseline`.
#![no_std]

use core::{
    alloc::{GlobalAlloc, Layout},
    hint::black_box,
    panic::PanicInfo,
    ptr,
};

// It provides the critical section.
use cortex_m as _;
use stowage::Allocator;

/// The bytes that each allocator manages.
pub const CAPACITY: usize = 8192;

fn layouts() -> [Layout; 2] {
    black_box([Layout::new::<[u32; 10]>(), Layout::new::<[u32; 100]>()])
}

/// Calls each method of `GlobalAlloc`.
pub fn use_global(allocator: &impl GlobalAlloc) -> ! {
    let (allocator, [small, large]) = (black_box(allocator), layouts());
    loop {
        // SAFETY: no layout is empty, and the block is passed back with its layout unless it is null.
        unsafe {
            black_box(allocator.alloc_zeroed(large));
            let block = allocator.alloc(small);
            assert!(!block.is_null());
            let block = allocator.realloc(block, small, large.size());
            assert!(!block.is_null());
            allocator.dealloc(block, large);
        }
    }
}

/// Calls each method of `Allocator`.
pub fn use_allocator(allocator: &impl Allocator) -> ! {
    let (allocator, [small, large]) = (black_box(allocator), layouts());
    loop {
        black_box(allocator.allocate_zeroed(large).ok());
        let block = allocator.allocate(small).ok().unwrap().cast();
        // SAFETY: each call gets the block that the one before returned, with its layout.
        unsafe {
            let block = allocator.grow(block, small, large).ok().unwrap().cast();
            let block = allocator.shrink(block, large, small).ok().unwrap().cast();
            let block = allocator.grow_zeroed(block, small, large).ok().unwrap().cast();
            allocator.deallocate(block, large);
        }
    }
}

/// An allocator that has nothing to give.
pub struct Empty;

// SAFETY: every allocation fails.
unsafe impl GlobalAlloc for Empty {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        ptr::null_mut()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

// talc links the `alloc` crate, which asks for one. It is never called.
#[global_allocator]
static UNUSED: Empty = Empty;

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    cortex_m::asm::udf()
}
