//! `TinyArena` as a global allocator, with its default spinlock.
#![no_std]
#![no_main]

use stowage::{TinyArena, backends::StaticBuffer};

static MEMORY: StaticBuffer<{ code_size::CAPACITY }> = StaticBuffer::new();
static HEAP: TinyArena = TinyArena::lazy(|| MEMORY.take());

#[cortex_m_rt::entry]
fn main() -> ! {
    code_size::use_global(&HEAP)
}
