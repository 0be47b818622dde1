//! `TinyArena` on a buffer.
#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use stowage::{TinyArena, backends::Slice};

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut memory = [MaybeUninit::uninit(); code_size::CAPACITY];
    code_size::use_allocator(&TinyArena::new(Slice::new(&mut memory)).ok().unwrap())
}
