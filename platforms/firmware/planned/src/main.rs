//! Firmware that takes its activations from a plan, with no heap and no `alloc` crate. `build.rs`
//! makes the plan, and the compiler checks it. It checks itself, and reports by semihosting.
#![no_std]
#![no_main]

mod network;

use core::{hint::black_box, mem::MaybeUninit, panic::PanicInfo};

// It provides the critical section.
use cortex_m as _;
use cortex_m_rt::entry;
use cortex_m_semihosting::{debug, heprintln, hprintln};
use stowage::{
    Bump, Error,
    backends::Slice,
    plan::{Replay, Table},
};

use crate::network::{LONGEST, score};

const TABLE: Table = include!(concat!(env!("OUT_DIR"), "/table.rs"));
const SCORE_ON_HOST: i32 = include!(concat!(env!("OUT_DIR"), "/score.rs"));

/// The plan's block, and room to align it.
const BYTES: usize = TABLE.layout().size() + TABLE.layout().align() - 1;

#[entry]
fn main() -> ! {
    match run() {
        Ok(()) => exit(debug::EXIT_SUCCESS),
        Err(error) => panic!("{error}"),
    }
}

fn run() -> Result<(), Error> {
    let mut memory = [MaybeUninit::uninit(); BYTES];
    let mut replay = Replay::new(TABLE, Bump::new(Slice::new(&mut memory))?)?;

    // A shorter sound stays on the plan. A longer one is an error, since there is no fallback.
    score(black_box(LONGEST / 2), replay.pass())?;
    assert!(score(black_box(LONGEST + 1), replay.pass()).is_err());
    assert!(score(black_box(LONGEST), replay.pass())? == SCORE_ON_HOST);

    let stats = replay.stats();
    assert!(stats.strayed == 0 && stats.refused == 1);
    hprintln!("planned: {} passes in {} bytes", stats.passes, BYTES);
    Ok(())
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    heprintln!("{}", info);
    exit(debug::EXIT_FAILURE)
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}
