//! Finds an out-of-memory bug with the testing kit.

fn main() {}
