//! The testing kit catches what it says it catches, and passes correct code.

#[cfg(all(stowage_asan, target_os = "linux"))]
mod asan;
mod checked;
#[cfg(target_os = "linux")]
mod child;
mod conformance;
mod failing;
mod global;
mod model;
mod sweep;

use std::alloc::Layout;

fn layout(size: usize, align: usize) -> Layout {
    Layout::from_size_align(size, align).unwrap()
}
