//! `kill -9` at seeded moments. `injected` also kills at each system call.

use std::{
    env, fs, mem,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::{common, sample::*};

/// After declaring, creating and filling each tensor.
const STEPS: usize = 7;
/// From here on no timer is set, so these runs finish their commit however slow the machine is.
const AFTER_COMMIT: usize = 4 * STEPS - 2;

#[test]
fn kill_9_at_200_points_leaves_the_old_cache_the_new_one_or_none() {
    if common::is_rerun() {
        let number = |name| env::var(name).unwrap().parse().unwrap();
        let path = PathBuf::from(env::var_os("CACHE").unwrap());
        return build_and_die(
            &path,
            number("STEP") as usize,
            Duration::from_nanos(number("DELAY")),
        );
    }
    let (dir, path, old) = place_with_cache();
    let mut outcomes = Vec::new();
    let mut commit_time = Duration::from_millis(1);
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let before = random.bool().then_some(OLD);
        fs::remove_file(&path).unwrap();
        if before.is_some() {
            fs::write(&path, &old).unwrap();
        }
        // Some die before the commit, most inside it, and some after it.
        let step = random.usize(..4 * STEPS);
        let delay = match step {
            AFTER_COMMIT.. => 0,
            _ => commit_time.mul_f64(random.f64() * 1.5).as_nanos().min(50_000_000) + 1,
        };
        let mut child = common::rerun();
        child.env("CACHE", &path).env("STEP", step.to_string()).env("DELAY", delay.to_string());
        let output = child.output().unwrap();
        assert_eq!(output.status.signal(), Some(libc::SIGKILL), "seed {seed}: {output:?}");

        let after = survivor(&path);
        let allowed = match step {
            ..STEPS => [before; 2],
            STEPS..AFTER_COMMIT => [before, Some(NEW)],
            AFTER_COMMIT.. => [Some(NEW); 2],
        };
        assert!(allowed.contains(&after), "seed {seed}: {after:?}");
        outcomes.push(after);
        let began = Instant::now();
        check(&start(&path, NEW).unwrap(), NEW);
        if after != Some(NEW) {
            commit_time = began.elapsed();
        }
        assert_eq!(listing(&dir), ["cache"], "seed {seed}");
    }
    for outcome in [None, Some(OLD), Some(NEW)] {
        assert!(outcomes.contains(&outcome), "no kill left {outcome:?}");
    }
}

/// Dies after `step`. If there is no such step it dies `delay` into the commit, or else after it.
/// A delay of zero sets no timer.
fn build_and_die(path: &Path, step: usize, delay: Duration) {
    let mut steps = 0..;
    // SAFETY: ending the process is always safe.
    let die = || unsafe { libc::raise(libc::SIGKILL) };
    let mut step_done = || (steps.next() == Some(step)).then(die);
    let cold = declared(cold(path, NEW));
    step_done();
    let mut draft = cold.create().unwrap();
    step_done();
    for (name, _) in tensors() {
        fill(&mut draft, NEW, name);
        step_done();
    }
    // SAFETY: zeros are valid in all these structures, and the calls only use what they are given.
    unsafe {
        let (mut event, mut timer, mut time): (libc::sigevent, _, libc::itimerspec) = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_SIGNAL, libc::SIGKILL);
        time.it_value.tv_nsec = delay.subsec_nanos() as _;
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &time, std::ptr::null_mut()), 0);
    }
    draft.commit().unwrap();
    die();
}
