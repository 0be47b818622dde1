//! Puts tensors in every store, computes on them, evicts the swapped ones and reads them all back.
//!
//! ```text
//! cargo run --release --example tensors                       # generated tensors
//! cargo run --release --example tensors -- FILE.safetensors   # every tensor of a model
//! ```
//!
//! It exits with status 1 if any store gives back something other than what went in.

#[cfg(target_os = "linux")]
mod source;
#[cfg(target_os = "linux")]
mod tour;

use std::process::ExitCode;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "usage: tensors [FILE.safetensors]";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let result = match &arguments[..] {
        [] => run(None),
        [flag] if flag == "-h" || flag == "--help" => {
            println!("{USAGE}");
            Ok(())
        }
        [path] => run(Some(path.as_ref())),
        _ => Err(USAGE.into()),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("tensors: {error}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(target_os = "linux")]
fn run(path: Option<&std::path::Path>) -> Result<()> {
    let Some(path) = path else { return tour::run(&source::generate()) };
    let name = path.display();
    let file = std::fs::read(path).map_err(|error| format!("{name}: {error}"))?;
    let sources = source::parse(&file);
    tour::run(&sources.map_err(|error| format!("{name} is not a valid safetensors file: {error}"))?)
}

#[cfg(not(target_os = "linux"))]
fn run(_: Option<&std::path::Path>) -> Result<()> {
    Err("this example needs Linux, where the file, shared and swap stores are".into())
}
