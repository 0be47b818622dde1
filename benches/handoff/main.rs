//! Times handing a frame to another process: `cargo bench --bench handoff`.
//!
//! For each frame the sender writes every byte, the receiver sums every byte, and the sender checks
//! the sum that comes back. The routes take turns in each round, and the table has the medians.

#[cfg(target_os = "linux")]
mod routes;

#[cfg(target_os = "linux")]
fn main() -> routes::Result<()> {
    use routes::{ROUTES, Route, Sender};

    /// The bytes of a frame, and the frames in a round.
    const SIZES: [(usize, u32); 3] = [(1024, 1000), (224 * 224 * 3, 400), (1920 * 1080 * 3, 40)];
    const ROUNDS: usize = 9;

    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if let [flag, route, len] = &arguments[..]
        && flag == routes::RECEIVE
    {
        return routes::receive(ROUTES[route.parse::<usize>()?], len.parse()?);
    }
    // Without this flag it is `cargo test` that runs us, and one checked frame each is enough.
    let timing = arguments.iter().any(|argument| argument == "--bench");
    let rounds = if timing { ROUNDS } else { 1 };

    let mut columns = Vec::new();
    for (len, frames) in SIZES {
        let frames = if timing { frames } else { 1 };
        let senders = (0..ROUTES.len()).map(|route| Sender::start(route, len));
        let mut senders = senders.collect::<routes::Result<Vec<_>>>()?;
        let mut times = ROUTES.map(|_| Vec::new());
        for _ in 0..rounds {
            for (sender, times) in senders.iter_mut().zip(&mut times) {
                times.push(sender.microseconds_per_frame(frames)?);
            }
        }
        senders.into_iter().try_for_each(Sender::stop)?;
        columns.push(times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[rounds / 2]
        }));
    }

    println!("Microseconds a frame, and the speed against the faster socket.\n");
    println!("| Route |{}", SIZES.map(|(len, _)| format!(" {len} B |")).concat());
    println!("|---|{}", "---:|".repeat(SIZES.len()));
    for (row, route) in ROUTES.into_iter().enumerate() {
        let cells = columns.iter().map(|times| {
            let socket = times[Route::Socket as usize].min(times[Route::LargeSocket as usize]);
            format!(" {:.1} ({:.2}×) |", times[row], socket / times[row])
        });
        println!("| {} |{}", route.label(), cells.collect::<String>());
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    eprintln!("the hand-off benchmark needs Linux");
}
