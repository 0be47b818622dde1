//! `Replay` of a `const` table, in a block from a `Bump` on a buffer.
#![no_std]
#![no_main]

use core::mem::MaybeUninit;

use stowage::{
    Bump,
    backends::Slice,
    plan::{Replay, Step, Table},
};

const STEPS: &[Step] = &[Step::allocate(0, 400), Step::allocate(400, 400), Step::free(400)];
const TABLE: Table = match Table::new(STEPS, 4) {
    Ok(table) => table,
    Err(_) => panic!("the steps overlap"),
};

#[cortex_m_rt::entry]
fn main() -> ! {
    let mut memory = [MaybeUninit::uninit(); code_size::CAPACITY];
    let bump = Bump::new(Slice::new(&mut memory)).ok().unwrap();
    code_size::use_allocator(Replay::new(TABLE, bump).ok().unwrap().pass())
}
