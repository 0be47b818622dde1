//! What an app lacks on Android, of the things that stowage uses.
#![allow(non_upper_case_globals, reason = "libc names the system calls")]

use std::{
    ffi::CStr,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::Path,
};

use libc::{
    EACCES, ENOENT, SYS_fchmod, SYS_ioctl, SYS_link, SYS_linkat, SYS_mkdir, SYS_open, SYS_openat,
    c_long, seccomp_notif,
};

pub const WATCHED: [c_long; 7] =
    [SYS_fchmod, SYS_ioctl, SYS_link, SYS_linkat, SYS_mkdir, SYS_open, SYS_openat];

/// Android allows only the ioctls that its policy lists for a kind of file.
const FIEMAP: u32 = 0xc020_660b;

/// The errno with which Android would answer the call, if it would refuse it.
pub fn refusal(call: &seccomp_notif) -> Option<i32> {
    let (thread, [first, second, ..]) = (call.pid, call.data.args);
    match c_long::from(call.data.nr) {
        SYS_link | SYS_linkat => Some(EACCES),
        SYS_fchmod => is_memfd(thread, first).then_some(EACCES),
        SYS_ioctl => (second as u32 == FIEMAP).then_some(EACCES),
        SYS_openat => path_refusal(thread, second),
        _ => path_refusal(thread, first),
    }
}

fn path_refusal(thread: u32, address: u64) -> Option<i32> {
    // The read ends early at the end of a mapping, and the zeros end a path that is longer.
    let mut bytes = [0; 257];
    File::open(format!("/proc/{thread}/mem")).ok()?.read_at(&mut bytes[..256], address).ok()?;
    let path = CStr::from_bytes_until_nul(&bytes).ok()?.to_string_lossy();
    if ["/tmp", "/dev/shm"].iter().any(|missing| Path::new(&*path).starts_with(missing)) {
        return Some(ENOENT);
    }
    let (_, fd) = path.strip_prefix("/proc/")?.split_once("/fd/")?;
    is_memfd(thread, fd.parse().ok()?).then_some(EACCES)
}

fn is_memfd(thread: u32, fd: u64) -> bool {
    let file = fs::read_link(format!("/proc/{thread}/fd/{fd}"));
    file.is_ok_and(|name| name.to_string_lossy().starts_with("/memfd:"))
}
