//! Runs the network once on the host, and writes its plan and its result for the firmware.

#[path = "src/network.rs"]
mod network;

use std::{env, error::Error, fs, path::Path};

use stowage::{
    allocator_api2::alloc::Global,
    plan::{Recorder, Solver},
};

/// The RAM that the firmware can spare for activations. The build fails if they do not fit.
const CAPACITY: usize = 8 << 10;

fn main() -> Result<(), Box<dyn Error>> {
    let recorder = Recorder::new(Global);
    let score = network::score(network::LONGEST, &recorder)?;
    let plan = Solver::new().capacity(CAPACITY).solve(&recorder.trace())?;

    let directory = env::var("OUT_DIR")?;
    fs::write(Path::new(&directory).join("table.rs"), plan.to_rust()?)?;
    fs::write(Path::new(&directory).join("score.rs"), score.to_string())?;
    println!("cargo::rerun-if-changed=src/network.rs");
    Ok(())
}
