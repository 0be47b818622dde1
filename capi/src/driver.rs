//! Registers variables with a device through C's callbacks.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    ptr::NonNull,
};

use stowage::{
    Error, ErrorKind,
    backends::Shm,
    share::{Driver, Registered},
};

/// Makes `size` bytes at `data` visible to a device, and sets where it sees them. Returns 0, or an
/// error number for the message.
pub type stowage_register_fn = Option<
    unsafe extern "C" fn(
        context: *mut c_void,
        data: *mut c_void,
        size: usize,
        device_address: *mut u64,
    ) -> c_int,
>;

/// Undoes a registration. The device must leave the bytes alone afterwards.
pub type stowage_unregister_fn =
    Option<unsafe extern "C" fn(context: *mut c_void, data: *mut c_void, size: usize)>;

pub(crate) type VariableStore = Registered<Shm, Callbacks>;

#[derive(Clone, Copy)]
pub(crate) struct Callbacks {
    pub register: stowage_register_fn,
    pub unregister: stowage_unregister_fn,
    pub context: *mut c_void,
}

// SAFETY: the registry's options say that any thread may call them.
unsafe impl Send for Callbacks {}
// SAFETY: the same.
unsafe impl Sync for Callbacks {}

thread_local! {
    /// A registry prepares its stores through a plain function, which finds the callbacks here.
    static CURRENT: Cell<Option<Callbacks>> = const { Cell::new(None) };
}

impl Callbacks {
    /// Makes these the callbacks of the next variable that this thread allocates.
    pub fn select(self) {
        CURRENT.set(Some(self));
    }

    pub fn prepare(store: Shm) -> Result<VariableStore, Error> {
        let callbacks = CURRENT.take().expect("callbacks are selected before each allocation");
        // SAFETY: the variable's bytes are C's alone, and the callbacks' comments pass the rules on.
        unsafe { Registered::new(store, callbacks) }
    }
}

impl Driver for Callbacks {
    fn register(&mut self, region: NonNull<[u8]>) -> Result<u64, Error> {
        let (Some(register), mut address) = (self.register, 0) else { return Ok(0) };
        // SAFETY: the callback and its context last as long as any variable, as the options require.
        match unsafe {
            register(self.context, region.as_ptr().cast(), region.len(), &raw mut address)
        } {
            0 => Ok(address),
            code => Err(Error::new(ErrorKind::Other, "register a variable", "the driver refused")
                .with_errno(code)),
        }
    }

    fn unregister(&mut self, region: NonNull<[u8]>) {
        if let Some(unregister) = self.unregister {
            // SAFETY: as in `register`.
            unsafe { unregister(self.context, region.as_ptr().cast(), region.len()) };
        }
    }
}
