//! The handoff benchmark.

fn main() {}
