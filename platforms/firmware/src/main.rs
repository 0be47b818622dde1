//! Firmware for a Cortex-M with 16 KiB of RAM: a global heap that an interrupt handler shares, a
//! tensor in an arena on the stack, and scratch memory. It checks itself, and reports by semihosting.
#![no_std]
#![no_main]

extern crate alloc;

mod lock;

use alloc::{collections::VecDeque, vec};
use core::{
    hint::black_box,
    mem::MaybeUninit,
    panic::PanicInfo,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use cortex_m::peripheral::{SYST, syst::SystClkSource};
use cortex_m_rt::{ExceptionFrame, entry, exception};
use cortex_m_semihosting::{debug, heprintln, hprintln};
use stowage::{
    Bump, Error, ErrorKind, GlobalArena, LocalArena,
    backends::{Slice, StaticBuffer},
    tensor::Tensor,
};

use crate::lock::InterruptLock;

static MEMORY: StaticBuffer<4096> = StaticBuffer::new();

#[global_allocator]
static HEAP: GlobalArena<Slice, InterruptLock> = GlobalArena::new(|| MEMORY.take());

static TICKS: AtomicU32 = AtomicU32::new(0);

#[entry]
fn main() -> ! {
    let timer = cortex_m::Peripherals::take().unwrap().SYST;
    match share_the_heap(timer).and_then(|()| fill_an_arena()).and_then(|()| use_scratch()) {
        Ok(()) => exit(debug::EXIT_SUCCESS),
        Err(error) => panic!("{error}"),
    }
}

/// Keeps a queue of messages on the heap while a timer's handler allocates from it too.
fn share_the_heap(mut timer: SYST) -> Result<(), Error> {
    let heap = HEAP.arena()?;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(5000);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();

    let mut queue = VecDeque::new();
    for len in (1..=u8::MAX).cycle().take_while(|_| TICKS.load(Relaxed) < 1000) {
        queue.push_back(vec![len; len.into()]);
        if queue.len() > 6 {
            let message = queue.pop_front().unwrap();
            assert!(message.iter().all(|&byte| usize::from(byte) == message.len()));
        }
    }
    timer.disable_interrupt();
    drop(queue);

    assert_eq!(heap.stats().live, 0);
    hprintln!("heap: shared with {} interrupts", TICKS.load(Relaxed));
    Ok(())
}

#[exception]
fn SysTick() {
    // No message is made of zeros, so a block that both sides were given would be noticed.
    black_box(vec![0_u8; 100]);
    TICKS.store(TICKS.load(Relaxed) + 1, Relaxed);
}

/// Runs out of memory, which is an error and leaves the other blocks as they were.
fn fill_an_arena() -> Result<(), Error> {
    let mut memory = [MaybeUninit::uninit(); 2048];
    let arena = LocalArena::new(Slice::new(&mut memory))?;
    let mut image = Tensor::<i8, _>::zeroed_in(&[24, 24], &arena)?;
    image.as_mut_slice().fill(-3);

    let mut samples = stowage::Vec::<u16, _>::new_in(&arena);
    while samples.try_reserve_exact(8).is_ok() {
        samples.extend([u16::MAX; 8]);
    }
    assert_eq!(arena.last_error().map(|error| error.kind()), Some(ErrorKind::OutOfSpace));
    assert!(image.as_slice().iter().all(|&pixel| pixel == -3));

    let live = arena.stats().live;
    assert!(live > 1800);
    hprintln!("arena: {} of 2048 bytes live when full", live);
    Ok(())
}

/// Runs many layers in the memory of one.
fn use_scratch() -> Result<(), Error> {
    let mut memory = [MaybeUninit::uninit(); 1024];
    let mut scratch = Bump::new(Slice::new(&mut memory))?;
    let total = scratch.scope(|frame| {
        let sums = frame.zeroed::<i32>(20)?;
        for sum in &mut *sums {
            *sum = frame.scope(|layer| {
                let partial = layer.zeroed::<i32>(200)?;
                partial.iter_mut().for_each(|value| *value += 1);
                Ok::<i32, Error>(partial.iter().sum())
            })?;
        }
        Ok::<i32, Error>(sums.iter().sum())
    })?;
    assert_eq!(total, 20 * 200);
    hprintln!("scratch: 20 layers in {} bytes", scratch.stats().needed_capacity);
    Ok(())
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    heprintln!("{}", info);
    exit(debug::EXIT_FAILURE)
}

#[exception]
unsafe fn HardFault(frame: &ExceptionFrame) -> ! {
    panic!("hard fault at {:#x}", frame.pc())
}

fn exit(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}
