//! Turns any bytes into pager operations, and checks each against a model. The fuzzer runs it too.

use std::{collections::BTreeSet, mem, ops::Range};

use stowage::{
    Arena, Buffer, Error, ErrorKind,
    pager::{Builder, Pager},
};

use crate::simulated::{Block, FAULT, FRAME, Simulated};

struct Slot<'a> {
    block: Block<'a>,
    frames: Range<usize>,
    /// Every byte of it, unless they are unspecified.
    byte: Option<u8>,
    /// A guard on it has been leaked.
    leaked: bool,
}

struct Model<'a> {
    arena: &'a Arena<Simulated>,
    pager: Pager,
    slots: Vec<Slot<'a>>,
    /// In frames.
    budget: usize,
    /// The device has failed, or a buffer was taken back, so frames may have escaped the count.
    escaped: bool,
}

pub fn run(choices: &[u8]) {
    let [budget, look_ahead, choices @ ..] = choices else { return };
    let (arena, frames) = (Simulated::arena(256), usize::from(budget % 16) + 1);
    let builder = Builder::new().workers(0).look_ahead(usize::from(*look_ahead) * 256);
    let pager = builder.build(frames * FRAME).unwrap();
    let mut model = Model { arena: &arena, pager, slots: vec![], budget: frames, escaped: false };
    for &[operation, argument] in choices.as_chunks().0 {
        // Half of the runs are free of failures, and must account for every frame.
        model.apply(operation % if *budget < 128 { 14 } else { 16 }, argument);
        model.check();
    }
    arena.store().device().fails = false;
    model.slots.clear();
    assert_eq!(model.pager.stats().resident, 0);
    assert!(model.escaped || arena.store().device().resident.is_empty() && arena.stats().live == 0);
}

impl Model<'_> {
    fn apply(&mut self, operation: u8, argument: u8) {
        let count = self.slots.len();
        let index = usize::from(argument) % count.max(1);
        match operation {
            0 | 1 if count < 24 => self.track(usize::from(argument).pow(2) / 3),
            _ if count == 0 => {}
            0..=2 => self.read(index, argument >= 240),
            // Passes, so that an order is learned.
            3 => (0..count).for_each(|index| self.read(index, false)),
            4 | 5 => self.fill(index, argument, operation == 5),
            6 => {
                self.slots[index].byte = None;
                let result = self.slots[index].block.discard();
                self.check_io(result);
            }
            7 => drop(self.slots.swap_remove(index)),
            8 => {
                let order = (0..usize::from(argument % 32)).map(|step| step * index % count);
                self.pager.set_order(order.map(|index| self.slots[index].block.id())).unwrap();
            }
            9 => self.slots[index].block.prefetch(),
            10 if self.slots[index].frames.len() <= self.budget => {
                self.check_io(self.slots[index].block.evict());
            }
            10 | 11 => self.check_io(self.pager.advance().map(drop)),
            12 | 13 => {
                let busy = (0..10_000).take_while(|_| self.pager.advance() == Ok(true)).count();
                assert!(busy < 10_000, "loading ahead never ends");
            }
            14 => {
                self.escaped = true;
                self.arena.store().device().fails = argument < 64;
            }
            _ => {
                self.escaped = true;
                let Slot { block, byte, .. } = self.slots.swap_remove(index);
                self.check_io(block.into_inner().map(|bytes| check_bytes(&bytes, byte)));
            }
        }
    }

    fn track(&mut self, len: usize) {
        let Ok(buffer) = Buffer::zeroed_in(len, self.arena) else { return };
        let start = self.arena.offset_of(buffer.as_ptr()).unwrap_or(0);
        let frames = if len == 0 { 0..0 } else { start / FRAME..(start + len).div_ceil(FRAME) };
        let block = self.pager.track(buffer);
        self.slots.push(Slot { block, frames, byte: Some(0), leaked: false });
    }

    fn read(&mut self, index: usize, leak: bool) {
        let slot = &self.slots[index];
        let result = slot.block.read().map(|guard| {
            check_bytes(&guard, slot.byte);
            if leak {
                mem::forget(guard);
            }
        });
        self.check_use(index, result);
        self.slots[index].leaked |= leak && result.is_ok();
    }

    fn fill(&mut self, index: usize, byte: u8, overwrite: bool) {
        let slot = &mut self.slots[index];
        let guard = if overwrite { slot.block.overwrite() } else { slot.block.write() };
        let result = guard.map(|mut guard| guard.fill(byte));
        match result {
            Ok(()) => slot.byte = Some(byte),
            Err(FAULT) if overwrite => slot.byte = None,
            Err(_) => {}
        }
        self.check_use(index, result);
    }

    /// A use is over the budget exactly when its frames and the leaked ones are.
    fn check_use(&self, index: usize, result: Result<(), Error>) {
        let own = self.slots[index].frames.clone();
        let leaked = self.slots.iter().filter(|slot| slot.leaked);
        let held: BTreeSet<_> =
            leaked.flat_map(|it| it.frames.clone()).chain(own.clone()).collect();
        match result.map_err(|error| error.kind()) {
            Ok(()) => {
                assert!(held.len() <= self.budget);
                let device = self.arena.store().device();
                assert!(own.into_iter().all(|frame| device.resident.contains(&frame)));
            }
            Err(ErrorKind::OverBudget) => assert!(held.len() > self.budget),
            Err(_) => self.check_io(result),
        }
    }

    fn check_io(&self, result: Result<(), Error>) {
        assert!(result.is_ok() || self.escaped, "{result:?}");
    }

    fn check(&self) {
        let (device, counted) = (self.arena.store().device(), self.pager.stats().resident / FRAME);
        assert!(self.escaped || device.peak <= self.budget && device.resident.len() <= counted);
        // Discarding drops the frames under a leaked guard, and leaves the contents unspecified.
        for slot in self.slots.iter().filter(|slot| slot.leaked && slot.byte.is_some()) {
            assert!(slot.frames.clone().all(|frame| device.resident.contains(&frame)));
        }
    }
}

fn check_bytes(bytes: &[u8], byte: Option<u8>) {
    assert!(byte.is_none_or(|byte| bytes == vec![byte; bytes.len()]));
}
