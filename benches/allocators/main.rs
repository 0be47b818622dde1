//! The allocators benchmark.

fn main() {}
