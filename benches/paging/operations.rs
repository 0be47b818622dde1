//! What the pager's own operations cost, at two numbers of tensors. All of them fit in the budget.

use std::{path::Path, time::Instant};

use stowage::{pager::Builder, weights::WeightFile};
use tempfile::NamedTempFile;

use crate::Result;

const ROW: usize = 1024;
const COUNTS: [usize; 2] = [10_000, 100_000];
const NAMES: [&str; 6] = [
    "track",
    "use in a steady order",
    "use at random",
    "use in an order with every other use at random",
    "hint",
    "drop",
];

pub fn report(directory: &Path) -> Result<()> {
    let [few, many] = [measure(directory, COUNTS[0])?, measure(directory, COUNTS[1])?];
    println!("\n### operations: microseconds for each\n");
    println!("| Operation | {} tensors | {} tensors |\n|---|--:|--:|", COUNTS[0], COUNTS[1]);
    for (name, (few, many)) in NAMES.iter().zip(few.into_iter().zip(many)) {
        println!("| {name} | {few:.1} | {many:.1} |");
    }
    Ok(())
}

/// The mean time of `calls` calls, in microseconds.
fn time(calls: usize, call: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..calls).try_for_each(call)?;
    Ok(start.elapsed().as_secs_f64() * 1e6 / calls as f64)
}

fn measure(directory: &Path, count: usize) -> Result<[f64; 6]> {
    let data = NamedTempFile::new_in(directory)?;
    data.as_file().set_len((count * ROW) as u64)?;
    // SAFETY: nothing changes the file.
    let file = unsafe { WeightFile::open(data.path()) }?;
    let pager = Builder::new().workers(0).build(2 * count * ROW + (24 << 20))?;
    let (mut rows, mut rng) = (Vec::with_capacity(count), fastrand::Rng::with_seed(1));
    let track = time(count, |row| {
        rows.push(pager.track(file.view::<u8>((row * ROW) as u64, ROW)?));
        Ok(())
    })?;
    let read = |row: usize| Ok(rows[row].read().map(drop)?);
    (0..count).try_for_each(read)?;
    // These include learning, and learning again.
    let steady = time(4 * count, |step| read(step % count))?;
    let random = time(4 * count, |_| read(rng.usize(..count)))?;
    let half = count / 2;
    let mixed = time(8 * count, |step| read([step / 2 % half, rng.usize(half..count)][step % 2]))?;
    let hint = time(count, |row| {
        rows[row].prefetch();
        Ok(())
    })?;
    let drop = time(count, |_| rows.pop().map(drop).ok_or_else(|| "a row is missing".into()))?;
    Ok([track, steady, random, mixed, hint, drop])
}
