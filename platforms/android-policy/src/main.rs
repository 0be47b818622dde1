//! Runs a command on x86-64 Linux, with the calls refused that Android refuses an app.
//!
//! ```text
//! android-policy COMMAND [ARGUMENT...]
//! ```
//!
//! seccomp hands those calls to a thread of this process, which looks at their arguments.

mod rules;

use std::{
    env, io, mem,
    process::{Command, ExitCode},
    sync::OnceLock,
    thread,
};

fn main() -> io::Result<ExitCode> {
    let mut arguments = env::args_os().skip(1);
    let program = arguments.next().ok_or(io::Error::other("give a command to run"))?;
    // Started first, so that it does not inherit the filter.
    static LISTENER: OnceLock<i32> = OnceLock::new();
    thread::spawn(|| supervise(*LISTENER.wait()));
    let listener = install()?;
    LISTENER.get_or_init(|| listener);
    let status = Command::new(program).args(arguments).status()?;
    Ok(if status.success() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Filters this thread and its children, and returns the descriptor at which their calls arrive.
fn install() -> io::Result<i32> {
    let op = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for number in rules::WATCHED {
        filter.push(op(libc::BPF_JMP | libc::BPF_JEQ, number as u32, 1));
        filter.push(op(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0));
    }
    filter.push(op(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the calls only read `program`.
    let listener = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize);
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    };
    if listener < 0 { Err(io::Error::last_os_error()) } else { Ok(listener as i32) }
}

fn supervise(listener: i32) -> ! {
    loop {
        // SAFETY: zeros are a valid notification.
        let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: the call only fills it in. It fails if the caller has died or had a signal.
        if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } != 0 {
            continue;
        }
        let (error, flags) = match rules::refusal(&call) {
            Some(errno) => (-errno, 0),
            None => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        };
        let reply = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the call only reads `reply`.
        unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &reply) };
    }
}
