//! Answers a system call in place of the kernel.

use std::{io, mem::offset_of};

use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_JSET, BPF_LD, BPF_RET, BPF_W, c_long, c_ulong, seccomp_data,
};

/// Which calls to answer. A pair is the index of an argument, and a flag in it.
pub enum Calls {
    All,
    With(usize, i32),
    Without(usize, i32),
}

/// From now on, these `calls` of this thread do nothing and fail with `errno`, or succeed if it is 0.
pub fn answer(number: c_long, calls: Calls, errno: i32) {
    // The last two are the instructions to skip if the flag is set, and if it is not.
    let (argument, flag, set, clear) = match calls {
        Calls::All => (0, 0, 0, 0),
        Calls::With(argument, flag) => (argument, flag, 0, 1),
        Calls::Without(argument, flag) => (argument, flag, 1, 0),
    };
    let op = |code: u32, k: u32, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| op(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let mut filter = [
        load(offset_of!(seccomp_data, nr)),
        op(BPF_JMP | BPF_JEQ, number as u32, 0, 3),
        load(offset_of!(seccomp_data, args) + argument * size_of::<u64>() + low_half),
        op(BPF_JMP | BPF_JSET, flag as u32, set, clear),
        op(BPF_RET, libc::SECCOMP_RET_ERRNO | errno as u32, 0, 0),
        op(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (on, unused, mode): (c_ulong, c_ulong, c_ulong) = (1, 0, libc::SECCOMP_MODE_FILTER.into());
    // SAFETY: the calls only read `program`.
    let installed = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused);
        libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program)
    };
    assert_eq!(installed, 0, "seccomp: {}", io::Error::last_os_error());
}
