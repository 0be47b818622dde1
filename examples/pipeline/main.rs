//! Sends camera frames through two worker processes, and checks the results.
//!
//! ```text
//! cargo run --release --example pipeline
//! ```
//!
//! One worker maps the arena and turns each frame grey. The other counts the grey levels with
//! `read` and `write` at the file position, as Axis larod does. The grey image is the first one's
//! output and the second one's input, and this process owns it throughout.

#[cfg(target_os = "linux")]
mod camera;
#[cfg(target_os = "linux")]
mod workers;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[cfg(target_os = "linux")]
fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => camera::run(),
        Some(workers::GREY) => workers::grey(),
        Some(workers::HISTOGRAM) => workers::histogram(),
        Some(_) => Err("the example takes no arguments".into()),
    }
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<()> {
    Err("sharing tensors needs Linux".into())
}
