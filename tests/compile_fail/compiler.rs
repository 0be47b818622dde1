//! Compiles snippets against the crate, and judges them by their error codes, which outlast wording.

use std::{
    env,
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
    sync::LazyLock,
};

const SCRATCH: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/compile_fail");

const PRELUDE: &str = "
    use std::{mem::MaybeUninit, thread};
    use stowage::{backends::*, *};
    fn heap() -> Heap { Heap::new(1 << 20).unwrap() }
";

/// The metadata of the crate with its default features, fresh from the source.
static CRATE: LazyLock<PathBuf> = LazyLock::new(|| {
    let output = Command::new(env!("CARGO"))
        .args(["check", "--offline", "-p", "stowage", "--target-dir", SCRATCH])
        .arg("--message-format=json-render-diagnostics")
        .current_dir(env!("CARGO_MANIFEST_DIR"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let messages = String::from_utf8(output.stdout).unwrap();
    let is_it = |text: &&str| text.contains("libstowage-") && text.ends_with(".rmeta");
    messages.split('"').find(is_it).unwrap().into()
});

/// Compiles `body` as a function's. Returns the compiler's messages if it refuses.
fn compile(name: &str, body: &str) -> Result<(), String> {
    let mut compiler = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        .args(["-", "--edition=2024", "--crate-type=lib", "--emit=metadata", "--cap-lints=allow"])
        .args(["--error-format=short", "--color=never", "--crate-name", name, "--out-dir", SCRATCH])
        .arg(format!("--extern=stowage={}", CRATE.display()))
        .arg(format!("-Ldependency={}", CRATE.parent().unwrap().display()))
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    write!(compiler.stdin.take().unwrap(), "{PRELUDE} pub fn case() {{ {body} }}").unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
}

/// Asserts that `right` compiles, and that `wrong` fails with the error `code` and no other.
pub fn assert_refused(name: &str, code: &str, wrong: &str, right: &str) {
    if let Err(messages) = compile(name, right) {
        panic!("the correct program does not compile:\n{messages}");
    }
    let messages = compile(name, wrong).expect_err("the misuse compiles");
    let mut codes: Vec<_> = messages.split("error[").skip(1).map(|rest| &rest[..5]).collect();
    codes.dedup();
    assert_eq!(codes, [code], "{messages}");
}
