//! The paging benchmark.

fn main() {}
