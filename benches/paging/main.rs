//! A cyclic scan of 1 GiB and a decode loop, under a memory cap that includes the page cache, and
//! what the pager's own operations cost.
//!
//! `cargo bench --bench paging [-- FILTER...]` runs the cases whose name, such as
//! `read/16MiB/256/mmap`, `emmc`, `decode` or `operations`, contains a filter. Each capped case runs in a
//! process and a cgroup of its own, so this needs the right to make one. The data goes to
//! `STOWAGE_BENCH_DIR`, or the target directory.

#[cfg(target_os = "linux")]
mod cgroup;
#[cfg(target_os = "linux")]
mod decode;
#[cfg(target_os = "linux")]
mod methods;
#[cfg(target_os = "linux")]
#[path = "../../tests/common/old_kernel.rs"]
mod old_kernel;
#[cfg(target_os = "linux")]
mod operations;
#[cfg(target_os = "linux")]
mod report;
#[cfg(target_os = "linux")]
mod scan;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> std::process::ExitCode {
    #[cfg(target_os = "linux")]
    let result = report::run();
    #[cfg(not(target_os = "linux"))]
    let result: Result<()> = Err("this benchmark needs Linux".into());
    result.inspect_err(|error| eprintln!("paging: {error}")).map_or(1, |()| 0).into()
}
