//! No allocator: the start-up code, and the copying and zeroing that every program has.
#![no_std]
#![no_main]

use core::hint::black_box;

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut buffers = [[0_u8; 64]; 2];
    let [from, to] = black_box(buffers.each_mut().map(|buffer| &mut buffer[..]));
    from.fill(0);
    to.copy_from_slice(from);
    black_box(to);
    code_size::use_global(&code_size::Empty)
}
