//! Typed tensors with shapes and pitches.
