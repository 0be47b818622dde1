//! The opencl example.

fn main() {}
