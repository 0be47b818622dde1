//! The warm benchmark.

fn main() {}
