//! The llm example.

fn main() {}
