//! The persistent tensor cache.
