//! Who may use a cache: the mode, owner and group that a new file gets before it takes the name.
//!
//! A rebuild must not lock out those who read the old file, nor let in anyone else.

use rustix::{
    fd::OwnedFd,
    fs::{self, Gid, Mode, Stat, Uid},
    io::Errno,
};

use crate::{
    Error, ErrorKind,
    sys::{self, call, explain},
};

const ALL: u32 = 0o777;
const OWNER_READS: u32 = 0o400;
const GROUP: u32 = 0o070;
const OTHERS: u32 = 0o007;

/// Refuses a mode that no cache can have.
pub(super) fn check(mode: u32) -> Result<(), Error> {
    if mode & !ALL != 0 || mode & OWNER_READS == 0 {
        let cause =
            "the mode is over 0o777, or does not let the owner read; give one such as 0o644";
        return Err(Error::invalid_input("open a warm cache", cause));
    }
    Ok(())
}

/// Gives `file` the `chosen` mode or else that of `old`, and as far as this process may, the owner
/// and group of `old`.
pub(super) fn set(file: &OwnedFd, chosen: Option<u32>, old: Option<&Stat>) -> Result<(), Error> {
    let new = call("fstat", || fs::fstat(file))?;
    let old = old.unwrap_or(&new);
    let mut kept = old.st_mode & ALL;
    if old.st_gid != new.st_gid && !give(file, None, Some(Gid::from_raw(old.st_gid)))? {
        // The group's rights were meant for another group.
        kept = kept & !GROUP | (kept & OTHERS) << 3;
    }
    let mode = chosen.unwrap_or(kept);
    if mode != new.st_mode & ALL {
        let cause =
            "the filesystem or a security policy refuses this mode; choose another, or none";
        call("fchmod", || fs::fchmod(file, Mode::from_raw_mode(mode as fs::RawMode)))
            .map_err(explain(ErrorKind::PermissionDenied, cause))?;
    }
    // This comes last, since only the owner can set the mode.
    if old.st_uid != new.st_uid {
        give(file, Some(Uid::from_raw(old.st_uid)), None)?;
    }
    Ok(())
}

/// Changes the owner or the group, and returns whether this process may.
fn give(file: &OwnedFd, owner: Option<Uid>, group: Option<Gid>) -> Result<bool, Error> {
    match call("fchown", || fs::fchown(file, owner, group)) {
        // The last is for an id that this user namespace lacks.
        Err(error) if sys::failed_with(&error, &[Errno::PERM, Errno::ACCESS, Errno::INVAL]) => {
            Ok(false)
        }
        given => given.map(|()| true),
    }
}
