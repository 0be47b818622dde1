//! One run of the code under test, with each of the three ways to give it an allocator.

use allocator_api2::alloc::Global;

use super::host;
use crate::check::{Checked, Failing, Faults, Violation, ViolationKind, origin::Tracing};

/// A run that broke no rule.
pub struct Run {
    pub calls: u64,
    pub failures: u64,
    /// Whether the code under test said that it had failed.
    pub is_err: bool,
}

/// Lends a reference, and ignores what `test` returns.
pub fn borrowing<R>(
    faults: Faults,
    test: &mut impl FnMut(&Failing<Checked>) -> R,
) -> Result<Run, Violation> {
    let allocator = Failing::new(Checked::strict(Global), faults);
    let outcome = host::catch_panic(|| drop(test(&allocator)));
    let (calls, failures) = (allocator.calls(), allocator.failures());
    judge(allocator.into_inner().finish(), outcome.map(|()| Run { calls, failures, is_err: false }))
}

/// Lends an owned allocator.
#[cfg(target_has_atomic = "ptr")]
pub fn owning<T, E>(
    faults: Faults,
    tracing: Tracing,
    test: &mut impl FnMut(crate::check::Lent) -> Result<T, E>,
) -> Result<Run, Violation> {
    use alloc::sync::Arc;
    let allocator = Arc::new(Failing::new(Checked::strict(Global).tracing(tracing), faults));
    let outcome = host::catch_panic(|| test(crate::check::Lent(allocator.clone())).is_err());
    let (calls, failures) = (allocator.calls(), allocator.failures());
    let verdict = match Arc::try_unwrap(allocator) {
        Ok(allocator) => allocator.into_inner().finish(),
        // A clone is still out. It keeps its blocks, and must not report them again when it is dropped.
        Err(allocator) => allocator.inner().verdict().inspect_err(|_| core::mem::forget(allocator)),
    };
    judge(verdict, outcome.map(|is_err| Run { calls, failures, is_err }))
}

/// Arms the global allocator.
#[cfg(feature = "std")]
pub fn global<T, E>(
    faults: Faults,
    tracing: Tracing,
    test: &mut impl FnMut() -> Result<T, E>,
) -> Result<Run, Violation> {
    host::catch_panic(|| {
        let mut is_err = false;
        let (progress, verdict) =
            crate::check::global::armed(faults, tracing, || is_err = test().is_err());
        verdict.map(|()| Run { calls: progress.calls, failures: progress.failures, is_err })
    })?
}

/// Makes a run, and if that blames a block, makes it again with a backtrace for that block alone.
///
/// With `forgiving`, a leak that does not come again is none. It was a static or a thread-local that
/// was filled on first use.
#[cfg(target_has_atomic = "ptr")]
pub fn traced(
    forgiving: bool,
    mut run: impl FnMut(Tracing) -> Result<Run, Violation>,
) -> Result<Run, Violation> {
    let mut outcome = run(Tracing::Only(None));
    if forgiving && outcome.as_ref().is_err_and(|found| found.block().is_some()) {
        // It traces nothing yet: without what the first run set up, the blocks have other numbers.
        outcome = run(Tracing::Only(None));
    }
    outcome.map_err(|found| match found.block() {
        None => found,
        block => run(Tracing::Only(block)).err().unwrap_or(found),
    })
}

fn judge(
    verdict: Result<(), Violation>,
    outcome: Result<Run, Violation>,
) -> Result<Run, Violation> {
    match (verdict, outcome) {
        // Misuse tends to be the cause of a panic, and a leak its effect.
        (Err(misuse), _) if misuse.kind() != ViolationKind::Leak => Err(misuse),
        (leak, run) => run.and_then(|run| leak.map(|()| run)),
    }
}
