//! Lends tensors and a named variable to `client.py`, and checks that NumPy changed them in place.
//!
//! ```text
//! cargo run --example python [INTERPRETER]   # python3 unless given; it needs NumPy
//! ```

#[cfg(target_os = "linux")]
mod host;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

#[cfg(target_os = "linux")]
fn main() -> Result<()> {
    host::run(&std::env::args_os().nth(1).unwrap_or("python3".into()))
}

#[cfg(not(target_os = "linux"))]
fn main() -> Result<()> {
    Err("sharing tensors needs Linux".into())
}
