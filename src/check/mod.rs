//! The testing kit: tools that test allocators, stores and the code that uses them.
//!
//! | To test | Use |
//! |---|---|
//! | that code survives every failed allocation | [`Sweep`] |
//! | what happens on one chosen failure | [`Failing`] with [`Faults`] |
//! | that unsafe code uses its blocks correctly | [`Checked`] |
//! | an allocator | [`Model`] with [`Op`] |
//! | a [`BackingStore`](crate::BackingStore) | [`conformance`] |
//!
//! Each reports a [`Violation`]. The kit needs `alloc` but not `std`. Its allocators implement the
//! `Allocator` trait of both allocator-api2 lines, and `Api02` lets it take one of the 0.2 line.

#[cfg(feature = "allocator-api2-02")]
mod api02;
mod checked;
mod conformance;
mod failing;
mod faults;
mod guarded;
mod model;
mod op;
mod pattern;
mod sweep;
mod violation;

#[cfg(feature = "allocator-api2-02")]
pub use api02::Api02;
pub use checked::Checked;
pub use conformance::conformance;
pub use failing::Failing;
pub use faults::{Calls, Faults};
pub use model::Model;
pub use op::Op;
pub use sweep::Sweep;
pub use violation::{Violation, ViolationKind};
