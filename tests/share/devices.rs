//! Stores that are registered with a driver.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    ptr::NonNull,
    sync::{Arc, Mutex},
};

use stowage::{
    Arena, Buffer, Builder, Error, ErrorKind,
    backends::Shm,
    share::{Block, Driver, Loan, Registered, Registry},
    tensor::Tensor,
};

use crate::{
    common::{self, MIB},
    in_fork, kind,
};

const BASE: u64 = 0x40_0000_0000;
const REFUSED: Error = Error::new(ErrorKind::Busy, "register", "the device has no window left");

/// Records each call, with the storage that the kernel has behind the region at that moment.
#[derive(Clone, Debug, Default)]
struct Mock(Arc<Mutex<Vec<(&'static str, usize)>>>);

impl Mock {
    fn record(&self, call: &'static str, region: NonNull<[u8]>) {
        self.0.lock().unwrap().push((call, common::stored_bytes(region.as_ptr())));
    }

    fn calls(&self) -> Vec<(&'static str, usize)> {
        self.0.lock().unwrap().clone()
    }

    fn attach(&self, store: Shm) -> Result<Registered<Shm, Self>, Error> {
        // SAFETY: there is no device to write anything.
        unsafe { Registered::new(store, self.clone()) }
    }
}

impl Driver for Mock {
    fn register(&mut self, region: NonNull<[u8]>) -> Result<u64, Error> {
        self.record("register", region);
        if region.len() > 4 * MIB { Err(REFUSED) } else { Ok(BASE) }
    }

    fn unregister(&mut self, region: NonNull<[u8]>) {
        self.record("unregister", region);
    }
}

#[test]
fn nothing_is_decommitted_while_registered() {
    let driver = Mock::default();
    let store = driver.attach(Shm::new(4 * MIB).unwrap()).unwrap();
    let arena = Builder::new().retention(0).build(store).unwrap();
    Buffer::<u8, _>::zeroed_in(3 * MIB, &arena).unwrap().fill(1);
    assert_eq!(arena.trim().unwrap_or(0), 0);
    assert!(*Buffer::<u8, _>::zeroed_in(4 * MIB, &arena).unwrap() == *vec![0; 4 * MIB]);
    drop(Buffer::<u8, _>::zeroed_in(MIB, &arena));
    drop(arena);
    assert_eq!(driver.calls(), [("register", 4 * MIB), ("unregister", 4 * MIB)]);
}

#[test]
fn blocks_loans_and_variables_pass_device_addresses_on() {
    let arena = Arena::new(Mock::default().attach(Shm::new(MIB).unwrap()).unwrap()).unwrap();
    let [first, second] = [(); 2].map(|()| Tensor::<f32, _>::zeroed_in(&[5000], &arena).unwrap());
    // SAFETY: the descriptor is not used.
    let offset = unsafe { second.export() }.unwrap().offset();
    assert_ne!(first.device_address(), second.device_address());
    assert_eq!(second.device_address(), Some(BASE + offset));
    assert_eq!(arena.device_address(second.as_slice().as_ptr()), Some(BASE + offset));
    assert_eq!(Loan::new(second).device_address(), Some(BASE + offset));
    assert_eq!(stowage::Vec::<u8, _>::new_in(&arena).device_address(), None);

    static VARIABLES: Registry<Registered<Shm, Mock>> =
        Registry::with_stores(|store| Mock::default().attach(store));
    assert_eq!(VARIABLES.get_or_allocate("w", 100).unwrap().device_address(), Some(BASE));
    assert_eq!(kind(VARIABLES.get_or_allocate("large", 5 * MIB)), ErrorKind::Busy);
    assert_eq!(VARIABLES.list().len(), 1);
}

#[test]
fn a_failed_registration_leaks_nothing() {
    common::alone(|| {
        let (driver, before) = (Mock::default(), common::descriptors());
        let refused = driver.attach(Shm::with_label("refused", 5 * MIB).unwrap());
        assert_eq!(refused.unwrap_err(), REFUSED);
        assert_eq!(driver.calls(), [("register", 5 * MIB)]);
        assert_eq!(common::descriptors(), before);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:refused"));
    });
}

/// Panics in `register` if it holds true, and otherwise in `unregister`.
struct Panicking(bool);

impl Driver for Panicking {
    fn register(&mut self, _: NonNull<[u8]>) -> Result<u64, Error> {
        assert!(!self.0, "the driver was told to panic");
        Ok(BASE)
    }

    fn unregister(&mut self, _: NonNull<[u8]>) {
        panic!("the driver was told to panic");
    }
}

#[test]
fn memory_that_a_panicking_driver_may_still_have_stays_mapped() {
    for (label, at_once) in [("half-registered", true), ("half-unregistered", false)] {
        let store = Shm::with_label(label, 4096).unwrap();
        // SAFETY: there is no device to write anything.
        let life = || drop(unsafe { Registered::new(store, Panicking(at_once)) });
        assert!(catch_unwind(AssertUnwindSafe(life)).is_err());
        assert!(std::fs::read_to_string("/proc/self/maps").unwrap().contains(label), "{label}");
    }
}

#[test]
fn a_forked_child_does_not_unregister() {
    common::alone(|| {
        let driver = Mock::default();
        let store = driver.attach(Shm::new(MIB).unwrap()).unwrap();
        let mut arena = Some(Arena::new(store).unwrap());
        in_fork(|| {
            let arena = arena.take().unwrap();
            assert!(Buffer::<u8, _>::zeroed_in(MIB, &arena).is_err());
            drop(arena);
            assert_eq!(driver.calls().len(), 1);
        });
    });
}
