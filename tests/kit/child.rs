//! Runs the part of a test that kills its process in a process of its own.

use std::{env, process::Command, thread};

/// Reruns the calling test in a child, which calls `fatal`. Returns the child's standard error.
pub fn stderr_of(fatal: impl FnOnce()) -> String {
    const IN_CHILD: &str = "STOWAGE_KIT_CHILD";
    if env::var_os(IN_CHILD).is_some() {
        fatal();
        std::process::exit(0);
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(IN_CHILD, "1")
        .current_dir(env!("CARGO_TARGET_TMPDIR"))
        .output()
        .unwrap();
    assert!(!output.status.success(), "the child survived");
    String::from_utf8_lossy(&output.stderr).into_owned()
}
