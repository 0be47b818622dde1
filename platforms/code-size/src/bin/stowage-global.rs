//! `GlobalArena` with its default spinlock.
#![no_std]
#![no_main]

use stowage::{
    GlobalArena,
    backends::{Slice, StaticBuffer},
};

static MEMORY: StaticBuffer<{ code_size::CAPACITY }> = StaticBuffer::new();
static HEAP: GlobalArena<Slice> = GlobalArena::new(|| MEMORY.take());

#[cortex_m_rt::entry]
fn main() -> ! {
    code_size::use_global(&HEAP)
}
