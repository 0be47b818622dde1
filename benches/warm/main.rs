//! A cold build of a warm cache against a warm open, and the cost of its checksums.
//!
//! `cargo bench --bench warm -- MODEL.safetensors`. Without a model it makes one of GPT-2's size.

#[cfg(target_os = "linux")]
mod starts;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `cargo test --benches` runs this without the flag.
    if std::env::args().any(|argument| argument == "--bench") {
        #[cfg(target_os = "linux")]
        starts::run(std::env::args().skip(1).find(|argument| !argument.starts_with('-')))?;
    }
    Ok(())
}
