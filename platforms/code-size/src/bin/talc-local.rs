//! `TalcCell` on a buffer.
#![no_std]
#![no_main]

use talc::{TalcCell, source::Claim};

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut memory = [0_u8; code_size::CAPACITY];
    // SAFETY: nothing else uses the memory, and this function never returns.
    code_size::use_allocator(&TalcCell::new(unsafe { Claim::array(&raw mut memory) }))
}
