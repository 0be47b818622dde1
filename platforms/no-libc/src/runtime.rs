//! What libc would provide: an entry point, an exit, output, and the functions that the compiler calls.

use core::{
    arch::{asm, naked_asm},
    ffi::{CStr, c_char},
    fmt::{self, Write},
    panic::PanicInfo,
};

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("this runtime is written for Linux on x86-64");

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn _start() -> ! {
    naked_asm!("mov rdi, [rsp]", "lea rsi, [rsp + 8]", "call {}", sym start)
}

unsafe extern "C" fn start(count: usize, arguments: *const *const c_char) -> ! {
    assert!(count == 2, "usage: no-libc SWAP_DIRECTORY");
    // SAFETY: the kernel passes `count` strings, which stay on the stack.
    let dir = unsafe { CStr::from_ptr(*arguments.add(1)) };
    match crate::run(dir) {
        Ok(()) => exit(0),
        Err(error) => fail(format_args!("{error}")),
    }
}

fn exit(status: i32) -> ! {
    const EXIT_GROUP: usize = 231;
    // SAFETY: the call ends the process.
    unsafe { asm!("syscall", in("rax") EXIT_GROUP, in("rdi") status, options(noreturn)) }
}

fn fail(message: fmt::Arguments<'_>) -> ! {
    report(message);
    exit(1)
}

/// Writes a line to standard error.
pub fn report(line: fmt::Arguments<'_>) {
    // There is nowhere to report a failure to report.
    let _ = writeln!(Stderr, "{line}");
}

struct Stderr;

impl Write for Stderr {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: the program never closes the descriptor.
        let stderr = unsafe { rustix::stdio::stderr() };
        rustix::io::write(stderr, text.as_bytes()).map(drop).map_err(|_| fmt::Error)
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    fail(format_args!("{info}"))
}

/// The prebuilt `core` names it, although a panic never unwinds here.
#[unsafe(no_mangle)]
extern "C" fn rust_eh_personality() {}

// These are in assembly because the compiler would turn their loops into calls to themselves.

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn memcpy(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    naked_asm!("mov rax, rdi", "mov rcx, rdx", "rep movsb", "ret")
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn memmove(to: *mut u8, from: *const u8, len: usize) -> *mut u8 {
    naked_asm!(
        "cmp rdi, rsi",
        "jbe {}",
        "mov rax, rdi",
        "mov rcx, rdx",
        "lea rdi, [rdi + rdx - 1]",
        "lea rsi, [rsi + rdx - 1]",
        "std",
        "rep movsb",
        "cld",
        "ret",
        sym memcpy,
    )
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn memset(to: *mut u8, byte: i32, len: usize) -> *mut u8 {
    naked_asm!("mov r8, rdi", "mov eax, esi", "mov rcx, rdx", "rep stosb", "mov rax, r8", "ret")
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn strlen(text: *const c_char) -> usize {
    naked_asm!("xor eax, eax", "mov rcx, -1", "repne scasb", "mov rax, -2", "sub rax, rcx", "ret")
}

#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn bcmp(left: *const u8, right: *const u8, len: usize) -> i32 {
    naked_asm!("xor eax, eax", "mov rcx, rdx", "repe cmpsb", "setne al", "ret")
}
