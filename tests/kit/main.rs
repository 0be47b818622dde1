//! The testing kit catches what it says it catches, and passes correct code.

#[cfg(stowage_asan)]
mod asan;
mod checked;
#[cfg(any(stowage_asan, target_arch = "x86_64"))]
mod child;
mod conformance;
mod failing;
mod model;
mod sweep;

use std::alloc::Layout;

fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}
