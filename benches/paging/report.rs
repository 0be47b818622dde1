//! Runs each case in a capped process of its own, and prints the tables.

use std::{
    env,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use tempfile::NamedTempFile;

use crate::{
    Result,
    cgroup::{self, Cgroup},
    decode,
    methods::METHODS,
    operations,
    scan::{self, MIB, Outcome, Scan},
};

/// What the pager's budget leaves of the cap for the rest of the process.
const HEADROOM: usize = 32 * MIB;
/// The variable that tells a child its case, as JSON.
const CASE: &str = "STOWAGE_BENCH_CASE";
/// The same for a case of the decode loop.
const DECODE_CASE: &str = "STOWAGE_BENCH_DECODE_CASE";

/// The method, whether it modifies, the tensors' length, the work, the budget, the data, the cgroups.
type Case = (usize, bool, usize, u32, usize, PathBuf, Vec<PathBuf>);

/// The bytes a second that eMMC reads, and the methods that are run at that rate.
const EMMC: usize = 200_000_000;
const ON_EMMC: [&str; 4] = ["pager-weights", "old-kernel", "direct-weights", "mmap"];

#[derive(Clone, Copy)]
struct Limits {
    cap: usize,
    read_rate: Option<usize>,
}

pub fn run() -> Result<()> {
    if let Ok(case) = env::var(CASE) {
        return run_case(serde_json::from_str(&case)?);
    }
    if let Ok(case) = env::var(DECODE_CASE) {
        let (method, weights, cgroup): (usize, String, Vec<_>) = serde_json::from_str(&case)?;
        cgroup::join(&cgroup)?;
        let outcome = decode::METHODS[method].1(weights.as_ref())?;
        return Ok(serde_json::to_writer(std::io::stdout(), &outcome)?);
    }
    let (flags, filters): (Vec<_>, Vec<_>) = env::args().skip(1).partition(|a| a.starts_with('-'));
    // `cargo test --benches` runs this too, and does not pass the flag.
    if !flags.iter().any(|flag| flag == "--bench") {
        return Ok(());
    }
    let is_wanted = |name: &str| filters.is_empty() || filters.iter().any(|it| name.contains(it));
    let directory = env::var_os("STOWAGE_BENCH_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    if is_wanted("operations") {
        operations::report(directory.as_ref())?;
    }
    if is_wanted("decode") {
        report_decode(directory.as_ref())?;
    }

    let mut groups = Vec::new();
    let mut add = |group: String, modifies: bool, tensor_len, limits: Limits| {
        let is_chosen = |&method: &usize| {
            let name = METHODS[method].0;
            is_wanted(&format!("{group}/{name}"))
                && !(modifies && name.ends_with("weights"))
                && (limits.read_rate.is_none() || ON_EMMC.contains(&name))
        };
        let methods: Vec<_> = (1..METHODS.len()).filter(is_chosen).collect();
        if !methods.is_empty() {
            groups.push((group, modifies, tensor_len, limits, methods));
        }
    };
    for (workload, modifies) in [("read", false), ("modify", true)] {
        for (size, tensor_len) in [("16MiB", 16 * MIB), ("300KB", 300_000)] {
            for cap in [256, 768] {
                let limits = Limits { cap: cap * MIB, read_rate: None };
                add(format!("{workload}/{size}/{cap}"), modifies, tensor_len, limits);
            }
        }
    }
    add("emmc".into(), false, 16 * MIB, Limits { cap: 256 * MIB, read_rate: Some(EMMC) });
    if groups.is_empty() {
        return Ok(());
    }

    outlive_interrupts();
    drop(Cgroup::new(HEADROOM)?);
    let data = NamedTempFile::new_in(directory)?;
    let calibration = scan::create_and_calibrate(data.path())?;
    for (group, modifies, tensor_len, limits @ Limits { cap, read_rate }, methods) in groups {
        let scan = Scan { modifies, tensor_len, work: calibration.work(modifies, read_rate) };
        println!(
            "\n### {group}: a cap of {} MiB, a budget of {}\n",
            cap / MIB,
            (cap - HEADROOM) / MIB
        );
        println!("| Method | ms a pass | × RAM | MiB read | MiB written | Peak MiB resident |");
        println!("|---|--:|--:|--:|--:|--:|");
        let mut in_ram = None;
        for method in [0].into_iter().chain(methods) {
            let (time, read, written, peak, checksum) = spawn_case(method, scan, limits, &data)?;
            let (name, &mut (base, expected)) =
                (METHODS[method].1, in_ram.get_or_insert((time, checksum)));
            if checksum != expected {
                return Err(format!("{name} saw the wrong data").into());
            }
            let ratio = time / base;
            println!("| {name} | {time:.0} | {ratio:.2} | {read:.0} | {written:.0} | {peak:.0} |");
        }
    }
    Ok(())
}

fn report_decode(directory: &Path) -> Result<()> {
    outlive_interrupts();
    let weights = NamedTempFile::new_in(directory)?;
    decode::create_weights(weights.as_file())?;
    println!(
        "\n### decode: a cap of {} MiB, a budget of {}\n",
        decode::CAP / MIB,
        decode::BUDGET / MIB
    );
    println!("| Method | ms a token | MiB read | KiB written | × appended | MiB resident |");
    println!("|---|--:|--:|--:|--:|--:|");
    let mut expected = None;
    for (method, (name, _)) in decode::METHODS.iter().enumerate() {
        scan::uncache(weights.as_file())?;
        let group = Cgroup::new(decode::CAP)?;
        let case = serde_json::to_string(&(method, weights.path(), group.paths()))?;
        let (time, read, written, peak, checksum) = spawn(name, DECODE_CASE, case)?;
        if checksum != *expected.get_or_insert(checksum) {
            return Err(format!("{name} saw other data").into());
        }
        let (kib, times) = (written * 1024.0, written * MIB as f64 / decode::APPENDED as f64);
        println!("| {name} | {time:.0} | {read:.0} | {kib:.0} | {times:.1} | {peak:.0} |");
    }
    Ok(())
}

/// Method 0 runs without the cap.
fn spawn_case(method: usize, scan: Scan, limits: Limits, data: &NamedTempFile) -> Result<Outcome> {
    scan::uncache(data.as_file())?;
    let mut group = (method != 0).then(|| Cgroup::new(limits.cap)).transpose()?;
    if let (Some(group), Some(rate)) = (&mut group, limits.read_rate) {
        group.throttle(data.path(), rate)?;
    }
    let (path, cgroup) = (data.path().into(), group.iter().flat_map(Cgroup::paths).collect());
    let Scan { modifies, tensor_len, work } = scan;
    let case: Case = (method, modifies, tensor_len, work, limits.cap - HEADROOM, path, cgroup);
    spawn(METHODS[method].1, CASE, serde_json::to_string(&case)?)
}

/// Runs this program again, with `case` in the environment's `variable`.
fn spawn(name: &str, variable: &str, case: String) -> Result<Outcome> {
    let mut child = Command::new(env::current_exe()?);
    let output = child.env(variable, case).stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err(format!("{name} ended with {}", output.status).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn run_case((method, modifies, tensor_len, work, budget, path, cgroup): Case) -> Result<()> {
    cgroup::join(&cgroup)?;
    let outcome = METHODS[method].2(Scan { modifies, tensor_len, work }, &path, budget)?;
    Ok(serde_json::to_writer(std::io::stdout(), &outcome)?)
}

/// An interrupt then ends only the child, and this process removes the cgroup and the data.
fn outlive_interrupts() {
    extern "C" fn ignore(_: i32) {}
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler does nothing. Unlike `SIG_IGN`, children do not inherit it.
        unsafe { libc::signal(signal, ignore as *const () as libc::sighandler_t) };
    }
}
