//! Runs the part of a test that kills its process in a process of its own.

#[path = "../common/mod.rs"]
mod common;

pub use common::alone;

/// Reruns the calling test in a child, which calls `fatal`. Returns the child's standard error.
pub fn stderr_of(fatal: impl FnOnce()) -> String {
    if common::is_rerun() {
        without_core_dumps();
        fatal();
        std::process::exit(0);
    }
    let output = common::rerun().output().unwrap();
    assert!(!output.status.success(), "the child survived");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn without_core_dumps() {
    common::set_limit(libc::RLIMIT_CORE, 0);
}
