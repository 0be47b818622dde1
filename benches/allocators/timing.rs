//! Times the cases of one row with criterion, in interleaved rounds.

use std::{
    fs,
    time::{Duration, Instant},
};

use criterion::{Criterion, SamplingMode};

const ROUNDS: usize = 5;

/// Runs a number of passes and returns the time that they took.
pub type Case<'a> = Box<dyn FnMut(u64) -> Duration + 'a>;

/// A case whose every pass is one call of `pass`.
pub fn case<'a>(mut pass: impl FnMut() + 'a) -> Case<'a> {
    Box::new(move |passes| {
        let start = Instant::now();
        (0..passes).for_each(|_| pass());
        start.elapsed()
    })
}

/// Each case's nanoseconds per operation: the median over the rounds of criterion's median.
pub fn compare<'a>(
    row: &str,
    operations: usize,
    cases: impl IntoIterator<Item = Case<'a>>,
) -> Vec<f64> {
    let mut cases: Vec<_> = cases.into_iter().map(|case| (case, Vec::new())).collect();
    let output = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut criterion = Criterion::default()
        .output_directory(output.path())
        .without_plots()
        .sample_size(10)
        .nresamples(1001)
        .warm_up_time(Duration::from_millis(20))
        .measurement_time(Duration::from_millis(80));
    println!("{row}");
    for round in 0..ROUNDS {
        let mut group = criterion.benchmark_group(format!("round{round}"));
        group.sampling_mode(SamplingMode::Flat);
        for (column, (case, times)) in cases.iter_mut().enumerate() {
            group.bench_function(format!("column{column}"), |timer| timer.iter_custom(&mut *case));
            let file =
                output.path().join(format!("round{round}/column{column}/new/estimates.json"));
            let estimates: serde_json::Value =
                serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
            times.push(estimates["median"]["point_estimate"].as_f64().unwrap());
        }
    }
    cases.into_iter().map(|(_, times)| median(times) / operations as f64).collect()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
