//! The warm-start cache: opening one, and building one after a cold start.

use std::{
    ffi::{CString, c_char, c_void},
    mem::{self, MaybeUninit},
    ptr::{NonNull, null, null_mut},
};

use stowage::warm::{Builder, Cold, Draft, Start, Verify, WarmCache};

use crate::{
    arguments::{address, alignment, array, output, required, string, text},
    shape::stowage_shape,
    status::{Failure, Result, call, destroy, stowage_status},
    weights::stowage_weights,
};

/// Verify: check each tensor's checksum when it is first taken. A wrong one is
/// `STOWAGE_INVALID_DATA`, and makes the next start cold.
pub const STOWAGE_VERIFY_FIRST_USE: u32 = 0;
/// Verify: check all the tensors at once. A wrong one makes this start cold.
pub const STOWAGE_VERIFY_AT_OPEN: u32 = 1;
/// Verify: check only the header and the length.
pub const STOWAGE_VERIFY_NEVER: u32 = 2;

/// A warm cache that is being built: declare every tensor, fill each, and commit.
pub struct stowage_draft {
    reason: CString,
    stage: Stage,
}

enum Stage {
    Declaring(Cold),
    Filling(Box<Draft>),
    /// It has been committed, or has failed to be made or committed.
    Over,
}

const OVER: Failure =
    Failure::Argument("draft", "has been committed or has failed; open the cache again");

impl stowage_draft {
    /// Takes the file out, after making it if there is none yet.
    fn take_file(&mut self) -> Result<Box<Draft>> {
        match mem::replace(&mut self.stage, Stage::Over) {
            Stage::Declaring(cold) => Ok(Box::new(cold.create()?)),
            Stage::Filling(draft) => Ok(draft),
            Stage::Over => Err(OVER),
        }
    }
}

/// Opens the cache of repacked weights at `path`. The fingerprint is any bytes, with all that the
/// tensors depend on: the model, the engine's version, the device. `verify` is a `STOWAGE_VERIFY_`.
///
/// If the cache is whole and has this fingerprint, `*weights` has its tensors by name. Otherwise
/// `*draft` is there to build it. The other one is null. Only stowage may write to the path, and a
/// file there that is no cache is `STOWAGE_ALREADY_EXISTS`.
///
/// Ownership: end `*weights` with `stowage_weights_destroy`, and `*draft` with `stowage_draft_destroy`.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_warm_open(
    path: *const c_char,
    fingerprint: *const c_void,
    fingerprint_size: usize,
    verify: u32,
    weights: Option<&mut MaybeUninit<Option<Box<stowage_weights>>>>,
    draft: Option<&mut MaybeUninit<Option<Box<stowage_draft>>>>,
) -> stowage_status {
    call("stowage_warm_open", || {
        let (weights, draft) = (output(weights, "weights", None), output(draft, "draft", None));
        let (weights, draft) = (weights?, draft?);
        // SAFETY: the conventions cover the string and the array.
        let (path, fingerprint) = unsafe {
            (
                string(path, "path")?,
                array(fingerprint.cast::<u8>(), fingerprint_size, "fingerprint")?,
            )
        };
        let builder = Builder::new().verify(match verify {
            STOWAGE_VERIFY_FIRST_USE => Verify::FirstUse,
            STOWAGE_VERIFY_AT_OPEN => Verify::AtOpen,
            STOWAGE_VERIFY_NEVER => Verify::Never,
            _ => return Err(Failure::Argument("verify", "is no choice that this version knows")),
        });
        // SAFETY: the caller vouches for the path.
        match unsafe { builder.open(path, fingerprint) }? {
            Start::Warm(cache) => *weights = Some(stowage_weights::warm(cache)),
            Start::Cold(cold) => {
                let reason =
                    CString::new(cold.reason().to_string()).expect("a reason is plain text");
                *draft = Some(Box::new(stowage_draft { reason, stage: Stage::Declaring(cold) }));
            }
        }
        Ok(())
    })
}

/// Removes the cache at `path`, if there is one. Those who have it open keep it.
///
/// Ownership: unchanged.
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_warm_remove(path: *const c_char) -> stowage_status {
    call("stowage_warm_remove", || {
        // SAFETY: the conventions cover the string.
        WarmCache::remove(unsafe { string(path, "path") }?)?;
        Ok(())
    })
}

/// Why the start is cold, in English.
///
/// Ownership: `*reason` lasts as long as `draft`.
/// Threads: one at a time for a draft.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_draft_reason(
    draft: Option<&stowage_draft>,
    reason: Option<&mut MaybeUninit<*const c_char>>,
) -> stowage_status {
    call("stowage_draft_reason", || {
        let reason = output(reason, "reason", null())?;
        *reason = required(draft, "draft")?.reason.as_ptr();
        Ok(())
    })
}

/// Adds a tensor, at a multiple of 64 bytes and of `align`, which is 0 or a power of two up to 2 MiB.
/// Tensors lie in the file in this order. Declare all before the first `stowage_draft_tensor`.
///
/// Ownership: unchanged.
/// Threads: one at a time for a draft.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_draft_declare(
    draft: Option<&mut stowage_draft>,
    name: *const c_char,
    shape: Option<&stowage_shape>,
    align: usize,
) -> stowage_status {
    call("stowage_draft_declare", || {
        // SAFETY: the conventions cover the string.
        let (name, shape) = (unsafe { text(name, "name") }?, required(shape, "shape")?.checked()?);
        match &mut required(draft, "draft")?.stage {
            Stage::Declaring(cold) => {
                Ok(cold.declare_aligned(name, shape, alignment(align, "align")?)?)
            }
            Stage::Filling(_) => {
                Err(Failure::Argument("draft", "is being filled; declare all tensors first"))
            }
            Stage::Over => Err(OVER),
        }
    })
}

/// The bytes of the tensor `name`, to fill. They start as zeros, and may be larger than RAM. The
/// first call makes the file and reserves all its storage; if that fails, the draft is over.
///
/// Ownership: `*data` lasts until the draft's commit or end.
/// Threads: one at a time for a draft. Any may fill the bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_draft_tensor(
    draft: Option<&mut stowage_draft>,
    name: *const c_char,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> stowage_status {
    call("stowage_draft_tensor", || {
        let (data, draft) = (output(data, "data", null_mut())?, required(draft, "draft")?);
        // SAFETY: the conventions cover the string.
        let name = unsafe { text(name, "name") }?;
        let mut file = draft.take_file()?;
        let bytes = file.bytes_mut(name).map(NonNull::from);
        draft.stage = Stage::Filling(file);
        *data = address(bytes?);
        Ok(())
    })
}

/// Makes the draft the cache at its path, atomically and durably, and opens that. A tensor that was
/// never taken to be filled is an error. After a failure the old cache stays.
///
/// Ownership: ends the draft's bytes, even if it fails, but not `draft`. End `*weights` with
/// `stowage_weights_destroy`.
/// Threads: one at a time for a draft.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_draft_commit(
    draft: Option<&mut stowage_draft>,
    weights: Option<&mut MaybeUninit<Option<Box<stowage_weights>>>>,
) -> stowage_status {
    call("stowage_draft_commit", || {
        let weights = output(weights, "weights", None)?;
        let cache = required(draft, "draft")?.take_file()?.commit()?;
        *weights = Some(stowage_weights::warm(cache));
        Ok(())
    })
}

/// Ends a draft. One that was not committed leaves nothing behind.
///
/// Ownership: ends `draft` and its bytes.
/// Threads: no other call may be using `draft`.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_draft_destroy(draft: Option<Box<stowage_draft>>) {
    destroy("stowage_draft_destroy", draft);
}
