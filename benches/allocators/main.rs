//! stowage beside talc, rlsf, dlmalloc, glibc, mimalloc and bumpalo, on the same traces.
//!
//! ```text
//! cargo bench --bench allocators -- [TABLE]... [--traces DIR] [--publish]
//! ```
//!
//! It prints Markdown tables. `--publish` also writes them into `docs/performance.md`, and redraws
//! the chart.

mod chart;
mod churn;
mod collections;
mod costs;
mod peers;
mod publish;
mod report;
mod space;
mod threads;
mod timing;

use std::{path::PathBuf, process::ExitCode};

use report::Table;

fn main() -> ExitCode {
    let (mut only, mut traces, mut publish) = (Vec::new(), None, false);
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        match arg.as_str() {
            "--bench" => {}
            "--publish" => publish = true,
            "--traces" => traces = args.next().map(PathBuf::from),
            _ => only.push(arg),
        }
    }

    let tables: [(&str, &dyn Fn() -> Option<Table>); 11] = [
        ("churn", &|| Some(churn::table())),
        ("threads", &|| Some(threads::table())),
        ("collections", &|| Some(collections::table())),
        ("scratch", &|| Some(collections::scratch())),
        ("tail", &|| Some(churn::tail())),
        ("scaling", &|| Some(churn::scaling())),
        ("fill", &|| Some(space::fill())),
        ("footprint", &|| traces.as_deref().map(space::footprint)),
        ("dirtied", &|| Some(costs::dirtied())),
        ("reuse", &|| Some(costs::reuse())),
        ("many", &|| Some(costs::many_arenas())),
    ];
    if let Some(unknown) = only.iter().find(|name| tables.iter().all(|table| table.0 != *name)) {
        let names = tables.map(|(name, _)| name).join(", ");
        eprintln!("there is no table `{unknown}`; choose from {names}");
        return ExitCode::FAILURE;
    }

    let mut results = Vec::new();
    for (name, measure) in tables {
        if only.is_empty() || only.iter().any(|chosen| chosen == name) {
            match measure() {
                Some(table) => {
                    println!("\n### {name}\n\n{table:#}");
                    results.push((name, table));
                }
                None => eprintln!("skipping `{name}`, which needs --traces DIR"),
            }
        }
    }
    if publish {
        publish::publish(&results);
    }
    ExitCode::SUCCESS
}
