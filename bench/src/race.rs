//! Runs commands in turn, so that a change in the machine's load falls on all of them alike.

use std::ffi::OsStr;
use std::io;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// A silent command, with its arguments.
pub fn command(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::null());
    command
}

pub fn succeed(command: &mut Command) -> io::Result<()> {
    let status = command
        .status()
        .map_err(|error| io::Error::other(format!("{command:?}: {error}")))?;
    if status.success() {
        Ok(())
    } else {
        Err(io::Error::other(format!("{command:?}: {status}")))
    }
}

/// Prints each entrant's median time, and its ratio to the first's.
pub fn race(title: &str, rounds: usize, entrants: Vec<(&str, Command)>) -> io::Result<()> {
    race_after(title, rounds, || Ok(()), entrants)
}

/// As [`race`], with `prepare` run before each command and not timed.
pub fn race_after(
    title: &str,
    rounds: usize,
    mut prepare: impl FnMut() -> io::Result<()>,
    entrants: Vec<(&str, Command)>,
) -> io::Result<()> {
    let mut lanes: Vec<(&str, Command, Vec<Duration>)> = entrants
        .into_iter()
        .map(|(name, command)| (name, command, Vec::new()))
        .collect();
    let mut order: Vec<usize> = (0..lanes.len()).collect();
    // Round 0 warms the caches.
    for round in 0..=rounds {
        // The kernel tears a sandbox down in the background, so nobody always follows the same one.
        if round % 2 == 0 {
            order.rotate_left(1)
        } else {
            order.reverse()
        }
        for lane in &order {
            let Some((_, command, times)) = lanes.get_mut(*lane) else {
                continue;
            };
            prepare()?;
            let started = Instant::now();
            succeed(command)?;
            times.extend((round > 0).then(|| started.elapsed()));
        }
    }
    report(
        title,
        rounds,
        lanes.into_iter().map(|(name, _, times)| (name, times)),
    );
    Ok(())
}

pub fn report<'a>(
    title: &str,
    rounds: usize,
    lanes: impl Iterator<Item = (&'a str, Vec<Duration>)>,
) {
    println!("\n{title} ({rounds} rounds)");
    let mut peer = None;
    for (name, mut times) in lanes {
        times.sort();
        let millis = |percent: usize| {
            times
                .get(times.len() * percent / 100)
                .map_or(f64::NAN, |time| time.as_secs_f64() * 1e3)
        };
        let ratio = millis(50) / *peer.get_or_insert(millis(50));
        println!(
            "  {name:<34} {ratio:>6.2}x   median {:>9.2} ms   p90 {:>9.2} ms",
            millis(50),
            millis(90)
        );
    }
}
