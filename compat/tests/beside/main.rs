//! What the released library stored, sent or measured still holds in today's.

mod capacity;
mod outside;
mod socket;
mod warm;
mod workload;
