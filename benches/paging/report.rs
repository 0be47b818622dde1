//! Runs each case in a capped process of its own, and prints the tables.

use std::{
    env,
    path::Path,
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

/// The method, whether it modifies, the tensors' length, the work, the budget, the data, the cgroup.
type Case = (usize, bool, usize, u32, usize, String, Option<String>);

pub fn run() -> Result<()> {
    if let Ok(case) = env::var(CASE) {
        return run_case(serde_json::from_str(&case)?);
    }
    if let Ok(case) = env::var(DECODE_CASE) {
        let (method, weights, cgroup): (usize, String, String) = serde_json::from_str(&case)?;
        cgroup::join(cgroup.as_ref())?;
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
    for (workload, modifies) in [("read", false), ("modify", true)] {
        for (size, tensor_len) in [("16MiB", 16 * MIB), ("300KB", 300_000)] {
            for cap in [256, 768] {
                let group = format!("{workload}/{size}/{cap}");
                let is_chosen = |&method: &usize| {
                    let name = format!("{group}/{}", METHODS[method].0);
                    is_wanted(&name) && !(modifies && name.ends_with("weights"))
                };
                let methods: Vec<_> = (1..METHODS.len()).filter(is_chosen).collect();
                if !methods.is_empty() {
                    groups.push((group, modifies, tensor_len, cap * MIB, methods));
                }
            }
        }
    }
    if groups.is_empty() {
        return Ok(());
    }

    outlive_interrupts();
    drop(Cgroup::new(HEADROOM)?);
    let data = NamedTempFile::new_in(directory)?;
    let work = scan::create_and_calibrate(data.path())?;
    for (group, modifies, tensor_len, cap, methods) in groups {
        let scan = Scan { modifies, tensor_len, work: work[usize::from(modifies)] };
        println!(
            "\n### {group}: a cap of {} MiB, a budget of {}\n",
            cap / MIB,
            (cap - HEADROOM) / MIB
        );
        println!("| Method | ms a pass | × RAM | MiB read | MiB written | Peak MiB resident |");
        println!("|---|--:|--:|--:|--:|--:|");
        let mut in_ram = None;
        for method in [0].into_iter().chain(methods) {
            let (time, read, written, peak, checksum) = spawn_case(method, scan, cap, &data)?;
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
        let case = serde_json::to_string(&(method, weights.path(), group.path()))?;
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
fn spawn_case(method: usize, scan: Scan, cap: usize, data: &NamedTempFile) -> Result<Outcome> {
    scan::uncache(data.as_file())?;
    let group = (method != 0).then(|| Cgroup::new(cap)).transpose()?;
    let text = |path: &Path| path.to_string_lossy().into_owned();
    let (path, cgroup) = (text(data.path()), group.as_ref().map(|group| text(group.path())));
    let Scan { modifies, tensor_len, work } = scan;
    let case: Case = (method, modifies, tensor_len, work, cap - HEADROOM, path, cgroup);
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
    if let Some(cgroup) = cgroup {
        cgroup::join(cgroup.as_ref())?;
    }
    let outcome = METHODS[method].2(Scan { modifies, tensor_len, work }, path.as_ref(), budget)?;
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
