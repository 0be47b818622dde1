//! Lends NV12 camera frames from a fixed pool to two worker processes, kills the first of them 100
//! times, and checks that every result is right and that nothing grows.
//!
//! ```text
//! cargo run --release --example pipeline
//! ```
//!
//! The consumer maps the arena, and turns a corner of each frame into an RGB picture. The service
//! counts that picture's levels with `read` and `write` at the file position, as Axis larod does. The
//! picture is the first one's output and the second one's input, and this process owns it throughout.

#[cfg(target_os = "linux")]
mod camera;
#[cfg(target_os = "linux")]
mod nv12;
#[cfg(target_os = "linux")]
mod pool;
#[cfg(target_os = "linux")]
mod process;
#[cfg(target_os = "linux")]
mod workers;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[cfg(target_os = "linux")]
fn main() -> Result<()> {
    match std::env::args().nth(1).as_deref() {
        None => camera::run(),
        Some(workers::CONSUMER) => workers::consumer(),
        Some(workers::SERVICE) => workers::service(),
        Some(_) => Err("the example takes no arguments".into()),
    }
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<()> {
    Err("the example needs Linux".into())
}
