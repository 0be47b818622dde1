//! Makes the kernel answer as one without huge pages, `MADV_POPULATE_READ` or `PR_GET_AUXV` does.

use std::{io, mem::offset_of};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

/// Refuses `prctl`, huge pages and advice newer than Linux 4.14, for this thread and its children.
pub fn pretend() {
    const FIRST_NEW_ADVICE: u32 = 20;
    let op = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| op(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let mut filter = [
        load(offset_of!(seccomp_data, nr)),
        op(BPF_JMP | BPF_JEQ, libc::SYS_prctl as u32, 4, 0),
        op(BPF_JMP | BPF_JEQ, libc::SYS_madvise as u32, 0, 4),
        load(offset_of!(seccomp_data, args) + 2 * size_of::<u64>() + low_half),
        op(BPF_JMP | BPF_JEQ, libc::MADV_HUGEPAGE as u32, 1, 0),
        op(BPF_JMP | BPF_JGE, FIRST_NEW_ADVICE, 0, 1),
        op(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EINVAL as u32, 0, 0),
        op(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (on, unused, mode): (libc::c_ulong, libc::c_ulong, libc::c_ulong) =
        (1, 0, libc::SECCOMP_MODE_FILTER.into());
    // SAFETY: the calls only read `program`, and advice on an empty range does nothing.
    unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused);
        let installed = libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program);
        assert_eq!(installed, 0, "seccomp: {}", io::Error::last_os_error());
        assert_eq!(libc::madvise(std::ptr::null_mut(), 0, libc::MADV_POPULATE_READ), -1);
    }
}
