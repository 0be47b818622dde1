//! Variables in a namespace, when there are more of them than descriptors.

use std::{
    fs::{self, File},
    os::fd::{AsFd, AsRawFd},
    ptr::NonNull,
    sync::atomic::{AtomicI32, Ordering::Relaxed},
};

use stowage::{
    Error, ErrorKind,
    share::{Driver, Namespace, Registered, Registry, SharedStore, Variable},
};

use crate::{
    common, in_fork, kind,
    named::{allocate, first_byte, objects, unique_job},
};

/// Lowers the limit on descriptors, and takes half of them.
pub fn make_descriptors_scarce() -> Vec<File> {
    common::set_limit(libc::RLIMIT_NOFILE, 64);
    (0..32).map(|_| File::open("/dev/null").unwrap()).collect()
}

fn exported_byte<S: SharedStore>(variable: &Variable<S>) -> Result<u8, Error> {
    let mut byte = [0];
    // SAFETY: the descriptor is only read from.
    unsafe { variable.export() }?.read_at(0, &mut byte).map(|()| byte[0])
}

fn thousands_fit<S: SharedStore>(registry: Registry<S>) {
    const COUNT: usize = 3000;
    common::set_limit(libc::RLIMIT_NOFILE, 1024);
    let (id, before) = (unique_job(), common::descriptors());
    let job = Namespace::new(&id).unwrap();
    let value = |number: usize| (number % 251) as u8;
    let add = |number: usize| {
        // SAFETY: the variables are accessed only through atomics and descriptors.
        let variable = unsafe { registry.get_or_allocate_in(&job, &number.to_string(), 100) };
        variable.inspect(|it| it.as_atomics()[0].store(value(number), Relaxed)).unwrap()
    };
    let variables: Vec<_> = (0..COUNT).map(add).collect();
    assert!(common::descriptors().len() <= 512, "half of them are the program's");

    // Entering sweeps, and must find that the owner of each object lives.
    let other = Namespace::new(&id).unwrap();
    for number in 0..COUNT {
        assert_eq!(first_byte(&other, &number.to_string()), Ok(value(number)));
    }
    for number in (0..COUNT).step_by(100) {
        assert_eq!(exported_byte(&variables[number]), Ok(value(number)));
    }
    registry.clear();
    assert!(objects(&id).is_empty() && common::descriptors().len() < 600);
    drop(variables);
    assert_eq!(common::descriptors(), before);
    assert!(common::mappings().len() < COUNT);
}

struct NoDevice;

impl Driver for NoDevice {
    fn register(&mut self, _: NonNull<[u8]>) -> Result<u64, Error> {
        Ok(0)
    }

    fn unregister(&mut self, _: NonNull<[u8]>) {}
}

#[test]
fn thousands_of_variables_fit_under_the_usual_limit() {
    common::alone(|| thousands_fit(Registry::new()));
}

#[test]
fn thousands_of_registered_variables_fit_too() {
    // SAFETY: there is no device to write anything.
    let registry =
        Registry::with_stores(|store| unsafe { Registered::new(Box::new(store), NoDevice) });
    common::alone(|| thousands_fit(registry));
}

#[test]
fn a_variable_that_has_its_descriptor_is_exported_without_its_name() {
    common::alone(|| {
        let (job, registry) = (Namespace::new(&unique_job()).unwrap(), Registry::new());
        let early = allocate(&registry, &job, "early").unwrap();
        let _taken = make_descriptors_scarce();
        let [exported, removed] =
            ["exported", "removed"].map(|name| allocate(&registry, &job, name).unwrap());
        exported_byte(&exported).unwrap();
        registry.remove("removed");
        registry.clear();
        for (variable, value) in [early, exported, removed].iter().zip(1..) {
            variable.as_atomics()[0].store(value, Relaxed);
            assert_eq!(exported_byte(variable), Ok(value));
        }
    });
}

#[test]
fn a_variable_that_has_lost_its_name_never_exports_the_next_owners() {
    common::alone(|| {
        let (_taken, id) = (make_descriptors_scarce(), unique_job());
        let (job, first, second) = (Namespace::new(&id).unwrap(), Registry::new(), Registry::new());
        let old = allocate(&first, &job, "w").unwrap();
        fs::remove_file(objects(&id)[0].path()).unwrap();
        assert_eq!(kind(exported_byte(&old)), ErrorKind::NotFound);
        allocate(&second, &job, "w").unwrap();
        assert_eq!(kind(exported_byte(&old)), ErrorKind::NotFound);
    });
}

#[test]
fn an_export_that_cannot_open_the_variable_says_why_and_can_be_repeated() {
    common::alone(|| {
        let _taken = make_descriptors_scarce();
        let (job, registry) = (Namespace::new(&unique_job()).unwrap(), Registry::new());
        let variable = allocate(&registry, &job, "w").unwrap();
        in_fork(|| assert_eq!(kind(exported_byte(&variable)), ErrorKind::Forked));
        let usual = common::set_limit(libc::RLIMIT_NOFILE, 0);
        let refused = exported_byte(&variable);
        common::set_limit(libc::RLIMIT_NOFILE, usual);
        assert_eq!((kind(refused), exported_byte(&variable)), (ErrorKind::DescriptorLimit, Ok(0)));
    });
}

#[test]
fn a_descriptor_that_a_driver_may_have_been_given_stays_open() {
    static GIVEN: AtomicI32 = AtomicI32::new(-1);
    common::alone(|| {
        let _taken = make_descriptors_scarce();
        let registry = Registry::with_stores(|store| {
            // SAFETY: only the descriptor's number is used.
            GIVEN.store(unsafe { store.export() }?.as_fd().as_raw_fd(), Relaxed);
            Ok(store)
        });
        let job = Namespace::new(&unique_job()).unwrap();
        let variable = allocate(&registry, &job, "w").unwrap();
        variable.as_atomics()[0].store(7, Relaxed);
        assert_eq!(fs::read(format!("/proc/self/fd/{}", GIVEN.load(Relaxed))).unwrap()[0], 7);
        assert_eq!((first_byte(&job, "w"), exported_byte(&variable)), (Ok(7), Ok(7)));
    });
}

#[test]
fn variables_and_registries_cross_catch_unwind() {
    let registry = Registry::new();
    let variable = registry.get_or_allocate("step", 8).unwrap();
    assert_eq!(std::panic::catch_unwind(|| variable.len()).unwrap(), 8);
    assert_eq!(std::panic::catch_unwind(move || registry.list().len()).unwrap(), 1);
}
