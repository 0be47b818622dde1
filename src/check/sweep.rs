//! Reruns code with each of its allocations failing in turn.

use core::panic::Location;

use allocator_api2::alloc::Global;

use super::{Checked, Failing, Faults, Violation, ViolationKind};

/// Runs a closure once with no failure, and then once for each allocation, `grow` and `shrink` that
/// it made, with that call failing.
///
/// Each run gets a fresh [strict](Checked::strict) allocator. The sweep stops at the first run that
/// leaks, misuses a block or panics. What the closure returns is ignored, so it can use `?`. It
/// should make the same calls each time.
///
/// ```
/// use stowage::{Box, AllocError, check::Sweep};
///
/// let calls = Sweep::new().run(|allocator| {
///     let inner = Box::try_new_in([0_u8; 100], allocator)?;
///     let _outer = Box::try_new_in(inner, allocator)?;
///     Ok::<(), AllocError>(())
/// })?;
/// assert_eq!(calls, 2);
/// # Ok::<(), stowage::check::Violation>(())
/// ```
///
/// Code that cannot handle a failure often aborts, which leaves no chance to report. So with `std`
/// the sweep names each call on standard error before it makes it fail, past the test harness's
/// capture, and the last one named is the culprit. Without `std`, use [`announce`](Self::announce);
/// panics are then not caught either.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sweep {
    lasting: bool,
    replay: Option<u64>,
    announce: Option<fn(u64)>,
}

impl Sweep {
    /// A sweep in which one call fails in each run.
    pub const fn new() -> Self {
        Self { lasting: false, replay: None, announce: None }
    }

    /// In each run, every call after the failing one fails too.
    #[must_use]
    pub const fn from_then_on(self) -> Self {
        Self { lasting: true, ..self }
    }

    /// Makes only the run in which `call` fails.
    #[must_use]
    pub const fn replay(self, call: u64) -> Self {
        Self { replay: Some(call), ..self }
    }

    /// Before each run, gives `announce` the call that will fail, and prints nothing.
    #[must_use]
    pub const fn announce(self, announce: fn(u64)) -> Self {
        Self { announce: Some(announce), ..self }
    }

    /// Runs the sweep, and returns how many runs had a call fail.
    ///
    /// # Errors
    ///
    /// The first violation. Its [`failed_call`](Violation::failed_call) is `None` if the closure
    /// goes wrong with no failure at all.
    #[track_caller]
    pub fn run<R>(&self, mut test: impl FnMut(&Failing<Checked>) -> R) -> Result<u64, Violation> {
        let calls = match self.replay {
            Some(call) => call..call.saturating_add(1),
            None => 0..run_once(Faults::never(), &mut test)?.calls,
        };
        let mut failed_runs = 0;
        for call in calls {
            let _notice = match self.announce {
                Some(announce) => {
                    announce(call);
                    None
                }
                None => Some(host::Notice::show(Location::caller(), call)),
            };
            let once = Faults::nth(call);
            let faults = if self.lasting { once.from_then_on() } else { once };
            let run = run_once(faults, &mut test).map_err(|v| v.after_failing(Some(call)))?;
            failed_runs += u64::from(run.failures > 0);
        }
        Ok(failed_runs)
    }
}

struct Run {
    calls: u64,
    failures: u64,
}

fn run_once<R>(
    faults: Faults,
    test: &mut impl FnMut(&Failing<Checked>) -> R,
) -> Result<Run, Violation> {
    let allocator = Failing::new(Checked::strict(Global), faults);
    let outcome = host::catch_panic(|| drop(test(&allocator)));
    let run = Run { calls: allocator.calls(), failures: allocator.failures() };
    match (allocator.into_inner().finish(), outcome) {
        // Misuse tends to be the cause of a panic, and a leak its effect.
        (Err(misuse), _) if misuse.kind() != ViolationKind::Leak => Err(misuse),
        (leak, panic) => panic.and(leak).map(|()| run),
    }
}

#[cfg(feature = "std")]
mod host {
    use core::panic::{AssertUnwindSafe, Location};
    use std::{
        format,
        io::{IsTerminal, Write, stderr},
        string::String,
    };

    use super::{Violation, ViolationKind};

    pub fn catch_panic(test: impl FnOnce()) -> Result<(), Violation> {
        std::panic::catch_unwind(AssertUnwindSafe(test)).map_err(|payload| {
            let formatted = payload.downcast_ref::<String>().map(String::as_str);
            let text = formatted.or(payload.downcast_ref::<&str>().copied());
            Violation::new(ViolationKind::Panic, format!("panicked: {}", text.unwrap_or("no text")))
        })
    }

    /// A line that names the failing call. On a terminal it is erased if the process lives.
    pub struct Notice {
        erase: bool,
    }

    impl Notice {
        pub fn show(sweep: &Location<'_>, call: u64) -> Self {
            let erase = stderr().is_terminal();
            print(&format!(
                "sweep at {sweep}: failing call {call}{}",
                if erase { ' ' } else { '\n' }
            ));
            Self { erase }
        }
    }

    impl Drop for Notice {
        fn drop(&mut self) {
            if self.erase {
                print("\r\x1b[K");
            }
        }
    }

    /// `eprint!` would go to the test harness's buffer, which an abort loses.
    fn print(text: &str) {
        // A closed standard error is no fault of the code under test.
        let _ = stderr().write_all(text.as_bytes());
    }
}

#[cfg(not(feature = "std"))]
mod host {
    pub fn catch_panic(test: impl FnOnce()) -> Result<(), super::Violation> {
        test();
        Ok(())
    }

    pub struct Notice;

    impl Notice {
        pub fn show(_: &core::panic::Location<'_>, _: u64) -> Self {
            Self
        }
    }
}
