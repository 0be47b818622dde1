//! Structs that can grow. Each starts with the size that the caller's header gives it.

use std::ptr;

use crate::{
    arguments::required,
    status::{Failure, Result, STOWAGE_UNSUPPORTED},
};

/// # Safety
///
/// The type is `repr(C)`, starts with a `usize`, and has no padding. Zeros are a valid value of it,
/// and so are any bytes that C can put in its fields.
pub(crate) unsafe trait Growable: Copy {}

/// A larger size is taken for one that was never set.
const LARGEST: usize = 4096;

/// # Safety
///
/// `first` is null, or points to a `usize`.
unsafe fn declared_size<T>(first: *const T, name: &'static str) -> Result<usize> {
    // SAFETY: the caller's contract is the same.
    let size = *required(unsafe { first.cast::<usize>().as_ref() }, name)?;
    let word = size_of::<usize>();
    if size <= word || size > LARGEST || !size.is_multiple_of(word) {
        return Err(Failure::Argument(name, "needs its `struct_size` set to the struct's size"));
    }
    Ok(size)
}

/// Copies the caller's options. Fields that its header lacks are 0, and those that only its header
/// has must be.
///
/// # Safety
///
/// `options` is null, or points to as many bytes as its first word says.
pub(crate) unsafe fn read<T: Growable>(options: *const T) -> Result<T> {
    // SAFETY: the caller's contract covers the callee's.
    let size = unsafe { declared_size(options, "options") }?;
    // SAFETY: the caller's contract is the same.
    let bytes = unsafe { std::slice::from_raw_parts(options.cast::<u8>(), size) };
    let (known, newer) = bytes.split_at(size.min(size_of::<T>()));
    if newer.iter().any(|&byte| byte != 0) {
        let cause = "an option is set that this version does not know; install a newer library";
        return Err(Failure::Refused(STOWAGE_UNSUPPORTED, cause));
    }
    let mut copy = defaults::<T>();
    // SAFETY: `known` is no longer than a `T`, and ends on a word, so no pointer is cut in two.
    unsafe { ptr::copy_nonoverlapping(known.as_ptr(), (&raw mut copy).cast(), known.len()) };
    Ok(copy)
}

/// As [`read`], where null stands for the defaults.
///
/// # Safety
///
/// As [`read`].
pub(crate) unsafe fn read_optional<T: Growable>(options: *const T) -> Result<T> {
    // SAFETY: the caller's contract is the same.
    if options.is_null() { Ok(defaults()) } else { unsafe { read(options) } }
}

fn defaults<T: Growable>() -> T {
    // SAFETY: zeros are a valid value of a growable struct.
    unsafe { std::mem::zeroed() }
}

/// Fills the fields of the caller's struct, but for its size. Those that only its header has become 0.
///
/// # Safety
///
/// `target` is null, or points to as many writable bytes as its first word says.
pub(crate) unsafe fn write<T: Growable>(target: *mut T, name: &'static str, value: T) -> Result {
    // SAFETY: the caller's contract covers the callee's.
    let size = unsafe { declared_size(target, name) }?;
    // SAFETY: the target has `size` bytes, which are more than a word, and `value` has no padding.
    unsafe {
        target.cast::<u8>().write_bytes(0, size);
        target.cast::<u8>().copy_from((&raw const value).cast(), size.min(size_of::<T>()));
        target.cast::<usize>().write(size);
    }
    Ok(())
}
