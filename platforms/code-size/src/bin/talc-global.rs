//! `TalcLock` with the same spinlock as `GlobalArena`.
#![no_std]
#![no_main]

use stowage::DefaultLock;
use talc::{TalcLock, source::Claim};

static mut MEMORY: [u8; code_size::CAPACITY] = [0; code_size::CAPACITY];
// SAFETY: nothing else uses the memory.
static HEAP: TalcLock<DefaultLock, Claim> = TalcLock::new(unsafe { Claim::array(&raw mut MEMORY) });

#[cortex_m_rt::entry]
fn main() -> ! {
    code_size::use_global(&HEAP)
}
